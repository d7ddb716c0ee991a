//! A read-only Kubernetes client that lists and watches the kinds that matter to cost.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use axum::http;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use kube::Client;
use kube::client::Body;
use kube::config::{Config, KubeConfigOptions, Kubeconfig};
use kube::core::params::{ListParams, WatchParams};
use kube::core::{Request, WatchEvent};
use serde_json::Value;
use slicebook_model::cluster::ClusterObject;
use slicebook_model::usage::CollectorError;

use super::inference::InferenceScraper;
use super::unreadable::UnreadableObjects;
use crate::clock::SyncedClock;

const OBJECTS_PER_PAGE: u32 = 500;
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);
pub const REPLY_TIMEOUT: Duration = Duration::from_secs(10);
const NO_CLUSTER: &str = "there is no Kubernetes cluster to watch. \
    Set KUBECONFIG, or check that `kubectl get nodes` works";

/// A kind of Kubernetes object that is watched.
pub struct ResourceKind {
    plural: &'static str,
    list_kind: &'static str,
    /// The first that the server has is used.
    api_paths: &'static [&'static str],
    /// Clusters without Dynamic Resource Allocation lack it.
    pub is_optional: bool,
}

const CORE: &[&str] = &["api/v1"];
const DRA: &[&str] =
    &["apis/resource.k8s.io/v1", "apis/resource.k8s.io/v1beta2", "apis/resource.k8s.io/v1beta1"];
const POD_LIST: &str = "PodList";

pub static KINDS: [ResourceKind; 5] = [
    ResourceKind { plural: "nodes", list_kind: "NodeList", api_paths: CORE, is_optional: false },
    ResourceKind {
        plural: "namespaces",
        list_kind: "NamespaceList",
        api_paths: CORE,
        is_optional: false,
    },
    ResourceKind {
        plural: "resourceslices",
        list_kind: "ResourceSliceList",
        api_paths: DRA,
        is_optional: true,
    },
    ResourceKind {
        plural: "resourceclaims",
        list_kind: "ResourceClaimList",
        api_paths: DRA,
        is_optional: true,
    },
    ResourceKind { plural: "pods", list_kind: POD_LIST, api_paths: CORE, is_optional: false },
];

/// How far one kind has been read.
pub struct WatchCursor {
    kind: &'static ResourceKind,
    path: String,
    pub resource_version: String,
}

/// One event of a watch.
pub struct ObjectEvent {
    /// `None` for a bookmark, and for an object that does not matter to cost.
    pub object: Option<ClusterObject>,
    pub is_deletion: bool,
    pub resource_version: String,
}

/// A connection to one cluster's API server.
#[derive(Clone)]
pub struct KubernetesApi {
    client: Client,
    pub url: String,
    /// The cluster's name in the kubeconfig. `None` inside a pod.
    pub cluster: Option<String>,
    pub(super) unreadable: UnreadableObjects,
    /// `None` if inference servers are not scraped.
    pub(super) inference: Option<InferenceScraper>,
}

/// The HTTP status, if the error is the API server's answer.
pub fn status_code(error: &anyhow::Error) -> Option<u16> {
    match error.downcast_ref()? {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

impl KubernetesApi {
    /// Connects through the kubeconfig if there is one, and otherwise as the pod's service account.
    pub async fn connect(context: Option<String>) -> Result<KubernetesApi> {
        let named_by_variable = Kubeconfig::from_env().context(NO_CLUSTER)?;
        let Some(kubeconfig) = named_by_variable.or_else(|| Kubeconfig::read().ok()) else {
            let config = Config::infer().await.map_err(|_| anyhow!(NO_CLUSTER))?;
            return KubernetesApi::new(config, None);
        };
        let cluster = cluster_name(&kubeconfig, context.as_ref());
        let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
        let config =
            Config::from_custom_kubeconfig(kubeconfig, &options).await.context(NO_CLUSTER)?;
        KubernetesApi::new(config, cluster)
    }

    fn new(config: Config, cluster: Option<String>) -> Result<KubernetesApi> {
        Ok(KubernetesApi {
            url: config.cluster_url.to_string(),
            client: config.try_into()?,
            cluster,
            unreadable: UnreadableObjects::default(),
            inference: None,
        })
    }

    /// Makes a watch also scrape the inference servers that it finds.
    pub fn with_inference_scraping(self, is_enabled: bool) -> KubernetesApi {
        let is_on_this_host = self
            .url
            .parse::<http::Uri>()
            .is_ok_and(|url| url.host().is_some_and(crate::http::is_loopback));
        KubernetesApi {
            inference: is_enabled.then(|| InferenceScraper::new(is_on_this_host)),
            ..self
        }
    }

    /// Fails if a required kind cannot be listed. Returns an error for each optional one that
    /// cannot.
    pub async fn check_permissions(&self) -> Result<Vec<CollectorError>, CollectorError> {
        let mut errors = Vec::new();
        for kind in &KINDS {
            match self.list_pages(kind, true, drop).await {
                Ok(_) => {}
                Err(error) if kind.is_optional => errors.push(self.explain(&error)),
                Err(error) => return Err(self.explain(&error)),
            }
        }
        Ok(errors)
    }

    /// Sets the clock to the API server's. Objects are dated by that, so observations must be too.
    pub async fn sync_clock(&self, clock: &SyncedClock) -> Result<()> {
        let reply = self.client.send(http::Request::get("/version").body(Body::empty())?);
        let reply =
            tokio::time::timeout(REPLY_TIMEOUT, reply).await.context("it does not answer")??;
        clock.sync_from_headers(reply.headers());
        // A connection is reused only once its reply has been read.
        _ = tokio::time::timeout(REPLY_TIMEOUT, reply.into_body().collect_bytes()).await;
        Ok(())
    }

    /// Passes every object of a kind to `on_object`. `None` if the server does not have the kind.
    pub(super) async fn list(
        &self,
        kind: &'static ResourceKind,
        on_object: impl FnMut(ClusterObject),
    ) -> Result<Option<WatchCursor>> {
        self.list_pages(kind, false, on_object).await
    }

    async fn list_pages(
        &self,
        kind: &'static ResourceKind,
        only_first_object: bool,
        mut on_object: impl FnMut(ClusterObject),
    ) -> Result<Option<WatchCursor>> {
        let page_size = if only_first_object { 1 } else { OBJECTS_PER_PAGE };
        'api_versions: for api_path in kind.api_paths {
            let path = format!("/{api_path}/{}", kind.plural);
            let mut parameters = ListParams::default().limit(page_size);
            loop {
                let reply = self.client.request::<Value>(Request::new(&path).list(&parameters)?);
                let reply = tokio::time::timeout(PAGE_TIMEOUT, reply)
                    .await
                    .context("it does not answer")?;
                let page = match reply {
                    Err(kube::Error::Api(status)) if status.code == 404 && kind.is_optional => {
                        continue 'api_versions;
                    }
                    reply => reply?,
                };
                for item in page["items"].as_array().into_iter().flatten() {
                    if let Some(object) = self.parse(item, kind, false) {
                        on_object(object);
                    }
                }
                let next_page = page["metadata"]["continue"].as_str().unwrap_or_default();
                if only_first_object || next_page.is_empty() {
                    let resource_version = resource_version(&page)?;
                    return Ok(Some(WatchCursor { kind, path, resource_version }));
                }
                parameters.continue_token = Some(next_page.into());
            }
        }
        Ok(None)
    }

    /// The events after the cursor, until the server ends the watch after `seconds`.
    pub(super) fn watch(
        &self,
        cursor: &WatchCursor,
        seconds: u32,
    ) -> BoxStream<'static, Result<ObjectEvent>> {
        let parameters = WatchParams::default().timeout(seconds);
        let request = Request::new(&cursor.path).watch(&parameters, &cursor.resource_version);
        let api = self.clone();
        let kind = cursor.kind;
        let opening = async move {
            let events = api.client.request_events::<Value>(request?).await?;
            anyhow::Ok(events.map(move |event| api.parse_event(event?, kind)))
        };
        stream::once(opening).try_flatten().boxed()
    }

    fn parse_event(&self, event: WatchEvent<Value>, kind: &ResourceKind) -> Result<ObjectEvent> {
        let is_deletion = matches!(event, WatchEvent::Deleted(_));
        match event {
            WatchEvent::Added(item) | WatchEvent::Modified(item) | WatchEvent::Deleted(item) => {
                Ok(ObjectEvent {
                    object: self.parse(&item, kind, is_deletion),
                    is_deletion,
                    resource_version: resource_version(&item)?,
                })
            }
            WatchEvent::Bookmark(bookmark) => Ok(ObjectEvent {
                object: None,
                is_deletion,
                resource_version: bookmark.metadata.resource_version,
            }),
            WatchEvent::Error(status) => Err(kube::Error::Api(status).into()),
        }
    }

    /// Also shows each pod to the inference scraper, which needs fields that are not kept.
    fn parse(&self, item: &Value, kind: &ResourceKind, is_deletion: bool) -> Option<ClusterObject> {
        let object = self.unreadable.parse(item, kind.list_kind, is_deletion);
        if kind.list_kind == POD_LIST
            && let Some(inference) = &self.inference
        {
            let is_gpu_pod =
                matches!(&object, Some(ClusterObject::Pod(pod)) if pod.wants_accelerator());
            inference.observe_pod(item, is_gpu_pod && !is_deletion);
        }
        object
    }

    /// Puts a failed request in plain words, with what to do about it.
    pub(super) fn explain(&self, error: &anyhow::Error) -> CollectorError {
        let remedy = match status_code(error) {
            Some(401) => "Renew the credentials, as for kubectl.",
            Some(403) => {
                "Grant list and watch on nodes, pods, namespaces, resourceslices and \
                 resourceclaims in all namespaces."
            }
            _ => "Check that `kubectl get nodes` works from here.",
        };
        let cause = match error.downcast_ref() {
            Some(kube::Error::Api(status)) if status.message.is_empty() => {
                format!("it answers with status {}", status.code)
            }
            Some(kube::Error::Api(status)) => status.message.clone(),
            _ => error.root_cause().to_string(),
        };
        CollectorError {
            part: format!("The Kubernetes API at {}", self.url),
            cause: format!("{cause}."),
            remedy: remedy.into(),
        }
    }
}

/// The cluster of `context`, or of the current context.
fn cluster_name(kubeconfig: &Kubeconfig, context: Option<&String>) -> Option<String> {
    let name = context.or(kubeconfig.current_context.as_ref())?;
    let named = kubeconfig.contexts.iter().find(|named| named.name == *name)?;
    Some(named.context.as_ref()?.cluster.clone())
}

fn resource_version(object: &Value) -> Result<String> {
    let version = object["metadata"]["resourceVersion"].as_str();
    Ok(version.context("its reply has no resourceVersion")?.into())
}
