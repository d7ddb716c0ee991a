//! Lists and watches the kinds that accounting needs. It only reads.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use axum::http;
use futures_util::stream::{BoxStream, StreamExt, TryStreamExt};
use kube::Client;
use kube::client::Body;
use kube::config::{Config, KubeConfigOptions, Kubeconfig};
use kube::core::params::{ListParams, WatchParams};
use kube::core::{Request, WatchEvent};
use serde_json::Value;
use slicebook_model::cluster::{ClusterObject, read_item};
use slicebook_model::usage::CollectorError;

use super::inference::InferenceScraper;
use crate::clock::SyncedClock;

const PAGE_OBJECTS: u32 = 500;
const UNREADABLE_NAMED_MAX: usize = 10;
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);
pub const REPLY_TIMEOUT: Duration = Duration::from_secs(10);

pub struct ResourceKind {
    pub plural: &'static str,
    list_kind: &'static str,
    /// The first that the server has is used.
    groups: &'static [&'static str],
    /// Clusters without Dynamic Resource Allocation lack it.
    pub is_optional: bool,
}

const CORE: &[&str] = &["api/v1"];
const DRA: &[&str] =
    &["apis/resource.k8s.io/v1", "apis/resource.k8s.io/v1beta2", "apis/resource.k8s.io/v1beta1"];

pub static KINDS: [ResourceKind; 5] = [
    ResourceKind { plural: "nodes", list_kind: "NodeList", groups: CORE, is_optional: false },
    ResourceKind {
        plural: "namespaces",
        list_kind: "NamespaceList",
        groups: CORE,
        is_optional: false,
    },
    ResourceKind {
        plural: "resourceslices",
        list_kind: "ResourceSliceList",
        groups: DRA,
        is_optional: true,
    },
    ResourceKind {
        plural: "resourceclaims",
        list_kind: "ResourceClaimList",
        groups: DRA,
        is_optional: true,
    },
    ResourceKind { plural: "pods", list_kind: "PodList", groups: CORE, is_optional: false },
];

/// How far one kind has been read.
pub struct WatchCursor {
    kind: &'static ResourceKind,
    path: String,
    pub version: String,
}

pub struct ObjectEvent {
    /// `None` for a bookmark, and for an object that accounting does not keep.
    pub object: Option<ClusterObject>,
    pub is_deletion: bool,
    pub version: String,
}

#[derive(Clone)]
pub struct KubernetesApi {
    client: Client,
    pub url: String,
    /// Its name in the kubeconfig. `None` inside a pod.
    pub cluster: Option<String>,
    pub(super) unreadable: UnreadableObjects,
    /// `None` if inference servers are not scraped.
    pub(super) servers: Option<InferenceScraper>,
}

/// The objects that could not be read, by UID. Anyone who can make a pod could otherwise stop the watch.
#[derive(Clone, Default)]
pub struct UnreadableObjects(Arc<Mutex<BTreeMap<String, CollectorError>>>);

impl UnreadableObjects {
    fn all(&self) -> MutexGuard<'_, BTreeMap<String, CollectorError>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn read(&self, item: &Value, list_kind: &str, is_deletion: bool) -> Option<ClusterObject> {
        let field = |name: &str| item["metadata"][name].as_str().unwrap_or_default();
        let read = read_item(item, list_kind);
        self.all().remove(field("uid"));
        if let (Err(error), false) = (&read, is_deletion) {
            let path = format!("{}/{}", field("namespace"), field("name"));
            let trouble = CollectorError {
                part: format!(
                    "{} {}",
                    list_kind.trim_end_matches("List"),
                    path.trim_start_matches('/')
                ),
                cause: format!("it cannot be read, and is not counted: {error}"),
                remedy: "Correct or delete it.".into(),
            };
            self.all().insert(field("uid").into(), trouble);
        }
        read.ok().flatten()
    }

    pub fn troubles(&self) -> Vec<CollectorError> {
        self.all().values().take(UNREADABLE_NAMED_MAX).cloned().collect()
    }

    pub fn forget(&self) {
        self.all().clear();
    }
}

pub fn status_code(error: &anyhow::Error) -> Option<u16> {
    match error.downcast_ref()? {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

impl KubernetesApi {
    /// Through the kubeconfig if there is one, else as the pod's service account.
    pub async fn connect(context: Option<String>) -> Result<KubernetesApi> {
        let missing = "there is no Kubernetes cluster to watch. Set KUBECONFIG, or check that `kubectl get nodes` works";
        let (config, cluster) = match Kubeconfig::read()
            .ok()
            .into_iter()
            .chain(Kubeconfig::from_env().context(missing)?)
            .last()
        {
            Some(file) => {
                let name = context.as_ref().or(file.current_context.as_ref());
                let used = file.contexts.iter().find(|known| Some(&known.name) == name);
                let cluster = used.and_then(|used| Some(used.context.as_ref()?.cluster.clone()));
                let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
                (Config::from_custom_kubeconfig(file, &options).await.context(missing)?, cluster)
            }
            None => (Config::infer().await.map_err(|_| anyhow!(missing))?, None),
        };
        Ok(KubernetesApi {
            url: config.cluster_url.to_string(),
            client: config.try_into()?,
            cluster,
            unreadable: UnreadableObjects::default(),
            servers: None,
        })
    }

    /// With it, a watch also scrapes the inference servers that it finds.
    pub fn with_inference_scraping(self, is_wanted: bool) -> KubernetesApi {
        let is_on_this_host = self
            .url
            .parse::<http::Uri>()
            .is_ok_and(|url| url.host().is_some_and(crate::http::is_loopback));
        KubernetesApi { servers: is_wanted.then(|| InferenceScraper::new(is_on_this_host)), ..self }
    }

    fn read(&self, item: &Value, list_kind: &str, is_deletion: bool) -> Option<ClusterObject> {
        let object = self.unreadable.read(item, list_kind, is_deletion);
        if let Some(servers) = self.servers.as_ref().filter(|_| list_kind == "PodList") {
            servers.see(
                item,
                !is_deletion
                    && matches!(&object, Some(ClusterObject::Pod(pod)) if pod.wants_accelerator()),
            );
        }
        object
    }

    /// Objects are dated by the control plane, so observations are too.
    pub async fn sync_clock(&self, clock: &SyncedClock) -> Result<()> {
        let reply = self.client.send(http::Request::get("/version").body(Body::empty())?);
        let reply =
            tokio::time::timeout(REPLY_TIMEOUT, reply).await.context("it does not answer")??;
        clock.sync_from_headers(reply.headers());
        // A connection serves again only once its reply has been read.
        _ = tokio::time::timeout(REPLY_TIMEOUT, reply.into_body().collect_bytes()).await;
        Ok(())
    }

    /// Hands over every object, or with `is_trial` only one. `None` if the server does not have the kind.
    pub async fn list(
        &self,
        kind: &'static ResourceKind,
        is_trial: bool,
        mut take: impl FnMut(ClusterObject),
    ) -> Result<Option<WatchCursor>> {
        'groups: for group in kind.groups {
            let path = format!("/{group}/{}", kind.plural);
            let mut page = ListParams::default().limit(if is_trial { 1 } else { PAGE_OBJECTS });
            loop {
                let reply = self.client.request::<Value>(Request::new(&path).list(&page)?);
                let list = match tokio::time::timeout(PAGE_TIMEOUT, reply)
                    .await
                    .context("it does not answer")?
                {
                    Err(kube::Error::Api(status)) if status.code == 404 && kind.is_optional => {
                        continue 'groups;
                    }
                    reply => reply?,
                };
                for item in list["items"].as_array().into_iter().flatten() {
                    self.read(item, kind.list_kind, false).into_iter().for_each(&mut take);
                }
                page.continue_token = list["metadata"]["continue"]
                    .as_str()
                    .filter(|token| !token.is_empty())
                    .map(Into::into);
                if is_trial || page.continue_token.is_none() {
                    return Ok(Some(WatchCursor { kind, path, version: version(&list)? }));
                }
            }
        }
        Ok(None)
    }

    /// What changed after the cursor, until the server ends the watch after `seconds`.
    pub fn watch(
        &self,
        cursor: &WatchCursor,
        seconds: u32,
    ) -> BoxStream<'static, Result<ObjectEvent>> {
        let request = Request::new(&cursor.path)
            .watch(&WatchParams::default().timeout(seconds), &cursor.version);
        let client = self.client.clone();
        let api = self.clone();
        let list_kind = cursor.kind.list_kind;
        let events = async move {
            anyhow::Ok(
                client.request_events::<Value>(request?).await?.map(|event| anyhow::Ok(event?)),
            )
        };
        let change = move |event: WatchEvent<Value>| {
            let is_deletion = matches!(event, WatchEvent::Deleted(_));
            match event {
                WatchEvent::Added(item)
                | WatchEvent::Modified(item)
                | WatchEvent::Deleted(item) => Ok(ObjectEvent {
                    object: api.read(&item, list_kind, is_deletion),
                    is_deletion,
                    version: version(&item)?,
                }),
                WatchEvent::Bookmark(mark) => Ok(ObjectEvent {
                    object: None,
                    is_deletion,
                    version: mark.metadata.resource_version,
                }),
                WatchEvent::Error(status) => Err(kube::Error::Api(status).into()),
            }
        };
        futures_util::stream::once(events).try_flatten().map(move |event| change(event?)).boxed()
    }

    pub fn trouble(&self, error: &anyhow::Error) -> CollectorError {
        let remedy = match status_code(error) {
            Some(401) => "Renew the credentials, as for kubectl.",
            Some(403) => {
                "Grant list and watch on nodes, pods, namespaces, resourceslices and resourceclaims in all namespaces."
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

fn version(object: &Value) -> Result<String> {
    Ok(object["metadata"]["resourceVersion"]
        .as_str()
        .context("its reply has no resourceVersion")?
        .into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::UnreadableObjects;

    #[test]
    fn an_unreadable_object_is_named_until_it_goes() {
        let metadata = json!({"name": "odd", "namespace": "lab", "uid": "1"});
        let pod = json!({"metadata": metadata, "spec": {"containers": [{"resources": {"requests": {"cpu": "lots"}}}]}});
        let unreadable = UnreadableObjects::default();
        assert!(unreadable.read(&pod, "PodList", false).is_none());
        assert_eq!(unreadable.troubles()[0].part, "Pod lab/odd");
        unreadable.read(&pod, "PodList", true);
        assert_eq!(unreadable.troubles(), []);
    }
}
