//! Makes the demo's nodes, labelled as the vendors' stacks and the clouds label real ones.

use slicebook_model::accelerator::nvidia::{self, GPU, MIG_PREFIX};
use slicebook_model::cluster::{DraDevice, Labels, Node, ObjectMeta, ResourceSlice};
use slicebook_model::gpu::{self, AcceleratorModel};
use slicebook_model::text::Text;

use crate::blueprint::{DemoCluster, DemoPool, DemoSharing, NodeFault, Scaling};
use crate::objects::{labels, resources};

/// HAMi offers each GPU as this many devices.
const HAMI_SLOTS: u64 = 10;

pub fn node(cluster: &DemoCluster, pool: &DemoPool, mut meta: ObjectMeta) -> Node {
    let model = gpu::matching_models(pool.product)[0];
    meta.labels = match pool.sharing {
        DemoSharing::GkePartitions(profile) => labels([
            ("cloud.google.com/gke-accelerator", pool.product),
            ("cloud.google.com/gke-gpu-partition-size", profile),
        ]),
        DemoSharing::Other(product_label, _) => labels([(product_label, pool.product)]),
        _ => feature_discovery_labels(pool, model),
    };
    meta.labels.extend(labels([
        ("node.kubernetes.io/instance-type", pool.instance_type),
        ("topology.kubernetes.io/region", cluster.region),
        (cluster.pool_label, pool.name),
    ]));
    if pool.scaling == Scaling::WithTraffic {
        meta.labels.insert("karpenter.sh/capacity-type".into(), "spot".into());
    }
    if let DemoSharing::Hami = pool.sharing {
        meta.annotations.insert("hami.io/node-nvidia-register".into(), hami_registry(pool, model));
    }
    let capacity = resources(offered_devices(pool, model), pool.cpus, pool.gib);
    Node { meta, allocatable: capacity.clone(), capacity, ..Node::default() }
}

/// The labels that NVIDIA's GPU Feature Discovery sets.
fn feature_discovery_labels(pool: &DemoPool, model: &AcceleratorModel) -> Labels {
    let mut labels = Labels::default();
    let mut set = |key: &str, value: String| {
        labels.insert(format!("{}{key}", nvidia::PREFIX).into(), value.into());
    };
    set("gpu.product", pool.product.into());
    set("gpu.count", pool.gpus.to_string());
    set("gpu.memory", model.memory_mib().to_string());
    match pool.sharing {
        DemoSharing::Replicas(strategy, replicas) => {
            set("gpu.replicas", replicas.to_string());
            set("gpu.sharing-strategy", strategy.into());
        }
        DemoSharing::MigSingle(profile) => {
            let memory_mib = model.profile(profile).and_then(|profile| profile.usable_mib);
            set("mig.strategy", "single".into());
            set("gpu.product", format!("{}-MIG-{profile}", pool.product));
            set("gpu.count", (pool.gpus * instances_per_gpu(model, profile)).to_string());
            set("gpu.memory", memory_mib.unwrap_or(0).to_string());
        }
        DemoSharing::MigMixed(layout) => {
            set("mig.strategy", "mixed".into());
            for &(profile, count, replicas) in layout {
                set(&format!("mig-{profile}.count"), (count * pool.gpus).to_string());
                set(&format!("mig-{profile}.replicas"), replicas.to_string());
            }
        }
        _ => {}
    }
    labels
}

/// The extended resources that a node offers, each with its count.
fn offered_devices(pool: &DemoPool, model: &AcceleratorModel) -> Vec<(Text, u64)> {
    let per_gpu: Vec<(Text, u64)> = match pool.sharing {
        DemoSharing::Whole => vec![(GPU.into(), 1)],
        DemoSharing::Dra => Vec::new(),
        DemoSharing::Replicas(_, replicas) => vec![(GPU.into(), replicas)],
        DemoSharing::Hami => vec![(GPU.into(), HAMI_SLOTS)],
        DemoSharing::MigSingle(profile) | DemoSharing::GkePartitions(profile) => {
            vec![(GPU.into(), instances_per_gpu(model, profile))]
        }
        DemoSharing::MigMixed(layout) => layout
            .iter()
            .map(|&(profile, count, replicas)| {
                (format!("{MIG_PREFIX}{profile}").into(), count * replicas)
            })
            .collect(),
        DemoSharing::Other(_, resources) => {
            resources.iter().map(|&(name, count)| (name.into(), count)).collect()
        }
    };
    per_gpu.into_iter().map(|(name, count)| (name, count * pool.gpus)).collect()
}

fn instances_per_gpu(model: &AcceleratorModel, profile: &str) -> u64 {
    model.profile(profile).map_or(1, |profile| u64::from(profile.max_per_gpu))
}

fn hami_registry(pool: &DemoPool, model: &AcceleratorModel) -> Text {
    let details = format!("{HAMI_SLOTS},{},100,NVIDIA-{},0,true", model.memory_mib(), pool.product);
    (0..pool.gpus).map(|index| format!("GPU-synthetic-{index},{details}:")).collect()
}

/// A DRA node's ResourceSlice, named as the node is.
pub fn resource_slice(pool: &DemoPool, meta: ObjectMeta) -> Option<ResourceSlice> {
    let DemoSharing::Dra = pool.sharing else { return None };
    let devices = (0..pool.gpus).map(|index| DraDevice {
        name: format!("gpu-{index}").into(),
        attributes: labels([("productName", pool.product)]),
        ..DraDevice::default()
    });
    Some(ResourceSlice {
        driver: nvidia::DRIVER.into(),
        node: meta.name.clone(),
        pool: meta.name.clone(),
        generation: 1,
        devices: devices.collect(),
        meta,
    })
}

pub fn apply_fault(node: &mut Node, fault: NodeFault) {
    match fault {
        NodeFault::Cordoned => node.cordoned = true,
        NodeFault::UnhealthyGpu => {
            if let Some(thousandths) = node.allocatable.get_mut(GPU) {
                *thousandths -= 1000;
            }
        }
    }
}
