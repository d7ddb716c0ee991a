//! Asks the kubelet's pod-resources service which container each device is allocated to.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use prost::Message;
use slicebook_model::accelerator::nvidia;
use slicebook_model::cluster::PhysicalGpu;
use slicebook_model::usage::device_id::resolve;
use slicebook_model::usage::{CollectorError, ContainerAllocation};
use tonic::client::Grpc;
use tonic::transport::Endpoint;
use tonic_prost::ProstCodec;

const TIMEOUT: Duration = Duration::from_secs(5);
const REPLY_BYTES_MAX: usize = 16 << 20;

/// The reply of `v1.PodResourcesLister/List`, with only the fields that are needed.
#[derive(Clone, Message)]
pub struct PodResources {
    #[prost(message, repeated, tag = "1")]
    pods: Vec<ListedPod>,
}

#[derive(Clone, Message)]
struct ListedPod {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    namespace: String,
    #[prost(message, repeated, tag = "3")]
    containers: Vec<ListedContainer>,
}

#[derive(Clone, Message)]
struct ListedContainer {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, repeated, tag = "2")]
    devices: Vec<PluginDevices>,
    #[prost(message, repeated, tag = "5")]
    claims: Vec<ListedClaim>,
}

#[derive(Clone, Message)]
struct PluginDevices {
    #[prost(string, tag = "1")]
    resource: String,
    #[prost(string, repeated, tag = "2")]
    ids: Vec<String>,
}

#[derive(Clone, Message)]
struct ListedClaim {
    #[prost(message, repeated, tag = "4")]
    devices: Vec<ClaimedDevice>,
}

#[derive(Clone, Message)]
struct ClaimedDevice {
    #[prost(string, tag = "2")]
    driver: String,
    #[prost(string, tag = "4")]
    name: String,
}

/// `None` on a host without a kubelet. It connects anew each time, since a restarted kubelet makes
/// a new socket.
pub async fn list(socket: &Path) -> Result<Option<PodResources>, CollectorError> {
    if let Some(folder) = socket.parent()
        && matches!(folder.try_exists(), Ok(false))
    {
        return Ok(None);
    }
    let reply = tokio::time::timeout(TIMEOUT, call_list(socket)).await;
    match reply.context("it does not answer").flatten() {
        Ok(resources) => Ok(Some(resources)),
        Err(error) => Err(CollectorError {
            part: format!("The kubelet at {}", socket.display()),
            cause: format!("{}.", error.root_cause()),
            remedy: "Run as root, with the socket's folder mounted. \
                     If the kubelet keeps it elsewhere, name it with --kubelet-socket."
                .into(),
        }),
    }
}

async fn call_list(socket: &Path) -> Result<PodResources> {
    let channel = Endpoint::from_shared(format!("unix://{}", socket.display()))?.connect().await?;
    let mut client = Grpc::new(channel).max_decoding_message_size(REPLY_BYTES_MAX);
    client.ready().await?;
    let method = "/v1.PodResourcesLister/List".parse()?;
    let reply = client.unary(tonic::Request::new(()), method, ProstCodec::default()).await?;
    Ok(reply.into_inner())
}

impl ListedContainer {
    /// From the device plugin, and from DRA claims.
    fn nvidia_device_ids(&self) -> impl Iterator<Item = &String> {
        let from_plugin = self
            .devices
            .iter()
            .filter(|devices| nvidia::is_device_resource(&devices.resource))
            .flat_map(|devices| &devices.ids);
        let from_claims = self
            .claims
            .iter()
            .flat_map(|claim| &claim.devices)
            .filter(|device| device.driver == nvidia::DRIVER)
            .map(|device| &device.name);
        from_plugin.chain(from_claims)
    }
}

impl PodResources {
    /// Sorted. `gpus` tells which device each id means.
    pub fn allocations(&self, gpus: &[PhysicalGpu]) -> Vec<ContainerAllocation> {
        let mut allocations = BTreeSet::new();
        for pod in &self.pods {
            for container in &pod.containers {
                for id in container.nvidia_device_ids() {
                    allocations.insert(ContainerAllocation {
                        namespace: pod.namespace.as_str().into(),
                        pod: pod.name.as_str().into(),
                        container: container.name.as_str().into(),
                        device: resolve(id, gpus),
                        granted: Some(id.into()),
                    });
                }
            }
        }
        allocations.into_iter().collect()
    }
}
