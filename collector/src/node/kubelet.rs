//! Which container holds which device, from the kubelet's pod-resources service.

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

// The fields of `v1.PodResourcesLister` that are read.

#[derive(Clone, Message)]
pub struct PodResources {
    #[prost(message, repeated, tag = "1")]
    pods: Vec<Pod>,
}

#[derive(Clone, Message)]
struct Pod {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    namespace: String,
    #[prost(message, repeated, tag = "3")]
    containers: Vec<Container>,
}

#[derive(Clone, Message)]
struct Container {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, repeated, tag = "2")]
    devices: Vec<Devices>,
    #[prost(message, repeated, tag = "5")]
    claims: Vec<Claim>,
}

#[derive(Clone, Message)]
struct Devices {
    #[prost(string, tag = "1")]
    resource: String,
    #[prost(string, repeated, tag = "2")]
    ids: Vec<String>,
}

#[derive(Clone, Message)]
struct Claim {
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

/// `None` on a host without a kubelet. It connects anew each time, since a restarted kubelet makes a new socket.
pub async fn list(socket: &Path) -> Result<Option<PodResources>, CollectorError> {
    if socket.parent().is_some_and(|folder| folder.try_exists().is_ok_and(|exists| !exists)) {
        return Ok(None);
    }
    let listing =
        tokio::time::timeout(TIMEOUT, call(socket)).await.context("it does not answer").flatten();
    listing.map(Some).map_err(|error| CollectorError {
        part: format!("The kubelet at {}", socket.display()),
        cause: format!("{}.", error.root_cause()),
        remedy: "Run as root, with the socket's folder mounted. If the kubelet keeps it elsewhere, name it with --kubelet-socket.".into(),
    })
}

async fn call(socket: &Path) -> Result<PodResources> {
    let channel = Endpoint::from_shared(format!("unix://{}", socket.display()))?.connect().await?;
    let mut client = Grpc::new(channel).max_decoding_message_size(REPLY_BYTES_MAX);
    client.ready().await?;
    let reply = client.unary(
        tonic::Request::new(()),
        "/v1.PodResourcesLister/List".parse()?,
        ProstCodec::default(),
    );
    Ok(reply.await?.into_inner())
}

impl PodResources {
    pub fn holders(&self, cards: &[PhysicalGpu]) -> Vec<ContainerAllocation> {
        let mut holders = BTreeSet::new();
        for (pod, container) in self
            .pods
            .iter()
            .flat_map(|pod| pod.containers.iter().map(move |container| (pod, container)))
        {
            let of_plugin = container
                .devices
                .iter()
                .filter(|devices| nvidia::is_device_resource(&devices.resource));
            let claimed = container
                .claims
                .iter()
                .flat_map(|claim| &claim.devices)
                .filter(|device| device.driver == nvidia::DRIVER);
            holders.extend(
                of_plugin
                    .flat_map(|devices| &devices.ids)
                    .chain(claimed.map(|device| &device.name))
                    .map(|id| ContainerAllocation {
                        namespace: pod.namespace.as_str().into(),
                        pod: pod.name.as_str().into(),
                        container: container.name.as_str().into(),
                        device: resolve(id, cards),
                        granted: Some(id.into()),
                    }),
            );
        }
        holders.into_iter().collect()
    }
}
