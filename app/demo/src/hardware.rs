//! The demo's nodes, labelled as the vendors' stacks and the clouds label real ones.

use super::fleet::{DemoCluster, DemoPool, DemoSharing, NodeFault, Scaling};
use super::labels;
use slicebook_model::accelerator::nvidia::{self, GPU, MIG_PREFIX};
use slicebook_model::cluster::{DraDevice, Node, ObjectMeta, ResourceSlice, Resources};
use slicebook_model::gpu;

pub fn node(cluster: &DemoCluster, pool: &DemoPool, mut meta: ObjectMeta) -> Node {
    let cards = pool.gpus;
    let model = gpu::matching_models(pool.product)[0];
    let mut discovered = vec![
        ("gpu.product".to_owned(), pool.product.to_owned()),
        ("gpu.count".into(), cards.to_string()),
        ("gpu.memory".into(), model.memory_mib().to_string()),
    ];
    let mut discover =
        |key: &str, value: &dyn ToString| discovered.push((key.into(), value.to_string()));
    let per_card =
        |profile| model.profile(profile).map_or(1, |profile| u64::from(profile.max_per_gpu));
    let mut offered = vec![(GPU.to_owned(), cards)];
    match pool.sharing {
        DemoSharing::Whole => {}
        DemoSharing::Dra => offered.clear(),
        DemoSharing::Replicas(strategy, replicas) => {
            discover("gpu.replicas", &replicas);
            discover("gpu.sharing-strategy", &strategy);
            offered[0].1 *= replicas;
        }
        DemoSharing::MigSingle(profile) => {
            offered[0].1 *= per_card(profile);
            discover("mig.strategy", &"single");
            discover("gpu.product", &format!("{}-MIG-{profile}", pool.product));
            discover("gpu.count", &offered[0].1);
            discover(
                "gpu.memory",
                &model.profile(profile).and_then(|profile| profile.usable_mib).unwrap_or(0),
            );
        }
        DemoSharing::MigMixed(layout) => {
            discover("mig.strategy", &"mixed");
            offered.clear();
            for &(profile, count, replicas) in layout {
                discover(&format!("mig-{profile}.count"), &(count * cards));
                discover(&format!("mig-{profile}.replicas"), &replicas);
                offered.push((format!("{MIG_PREFIX}{profile}"), count * cards * replicas));
            }
        }
        DemoSharing::GkePartitions(profile) => {
            discovered.clear();
            meta.labels = labels([
                ("cloud.google.com/gke-accelerator", pool.product),
                ("cloud.google.com/gke-gpu-partition-size", profile),
            ]);
            offered[0].1 *= per_card(profile);
        }
        DemoSharing::Other(product_label, resources) => {
            discovered.clear();
            meta.labels = labels([(product_label, pool.product)]);
            offered =
                resources.iter().map(|&(name, per_card)| (name.into(), per_card * cards)).collect();
        }
        DemoSharing::Hami => {
            let card = |card| {
                format!(
                    "GPU-synthetic-{card},10,{},100,NVIDIA-{},0,true:",
                    model.memory_mib(),
                    pool.product
                )
            };
            meta.annotations
                .insert("hami.io/node-nvidia-register".into(), (0..cards).map(card).collect());
            offered[0].1 *= 10;
        }
    }
    meta.labels.extend(
        discovered
            .into_iter()
            .map(|(key, value)| (format!("{}{key}", nvidia::PREFIX).into(), value.into())),
    );
    meta.labels.extend(labels([
        ("node.kubernetes.io/instance-type", pool.instance_type),
        ("topology.kubernetes.io/region", cluster.region),
        (cluster.pool_label, pool.name),
    ]));
    meta.labels.extend(labels(
        (pool.scaling == Scaling::WithTraffic).then_some(("karpenter.sh/capacity-type", "spot")),
    ));
    let host = [("cpu".to_owned(), pool.cpus), ("memory".into(), pool.gib << 30)];
    let capacity: Resources =
        offered.into_iter().chain(host).map(|(name, count)| (name.into(), count * 1000)).collect();
    Node { meta, allocatable: capacity.clone(), capacity, ..Node::default() }
}

/// A DRA node's ResourceSlice, named as the node is.
pub fn slice(pool: &DemoPool, meta: ObjectMeta) -> Option<ResourceSlice> {
    let device = |card| DraDevice {
        name: format!("gpu-{card}").into(),
        attributes: labels([("productName", pool.product)]),
        ..DraDevice::default()
    };
    let devices = (0..pool.gpus).map(device).collect();
    matches!(pool.sharing, DemoSharing::Dra).then(|| ResourceSlice {
        driver: nvidia::DRIVER.into(),
        node: meta.name.clone(),
        pool: meta.name.clone(),
        generation: 1,
        devices,
        meta,
    })
}

pub fn apply_fault(node: &mut Node, mishap: NodeFault) {
    match mishap {
        NodeFault::Cordoned => node.cordoned = true,
        NodeFault::UnhealthyGpu => {
            _ = node.allocatable.entry(GPU.into()).and_modify(|thousandths| *thousandths -= 1000)
        }
    }
}
