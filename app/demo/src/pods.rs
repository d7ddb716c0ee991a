//! Makes the demo's pods, named and labelled as their controllers would.

use fastrand::Rng;
use slicebook_model::accelerator::nvidia::{self, GPU, MIG_PREFIX};
use slicebook_model::cluster::{
    AllocatedDevice, ClusterObject, Node, ObjectMeta, OwnerReference, Pod, ResourceClaim,
    ResourceRequests, Resources,
};
use slicebook_model::time::Timestamp;

use crate::blueprint::{DemoPlacement, DemoRequest, RunPattern};
use crate::objects::{labels, name_suffix, random_meta, resources};

/// Some devices of one node, on which a workload's pods run one after another.
pub struct PodSlot<'a> {
    pub placement: &'a DemoPlacement,
    pub node: &'a Node,
    /// The node's index in its pool.
    pub node_index: u32,
    /// The slot's index on its node.
    pub index: usize,
}

impl PodSlot<'_> {
    /// A new pod, after its ResourceClaim if it has one.
    pub fn pod_objects(&self, start: Timestamp, random: &mut Rng) -> Vec<ClusterObject> {
        let mut pod = self.pod(start, random);
        let mut objects = Vec::new();
        if let DemoRequest::Fraction(fraction) = self.placement.request {
            pod.meta.annotations.insert("gpu-fraction".into(), fraction.into());
        }
        if let DemoRequest::Claim = self.placement.request {
            let claim = self.claim(&pod.meta, start, random);
            pod.claims.push(claim.meta.name.clone());
            objects.push(ClusterObject::Claim(claim));
        }
        objects.push(ClusterObject::Pod(pod));
        objects
    }

    fn pod(&self, start: Timestamp, random: &mut Rng) -> Pod {
        let workload = self.placement.workload;
        let app = workload.name;
        let hash = name_suffix(9, random);
        let mut suffix = name_suffix(5, random);
        let mut labels = labels([("app", app), ("env", workload.environment)]);
        let (kind, controller) = match workload.pattern {
            RunPattern::Service => {
                labels.insert("pod-template-hash".into(), hash.as_str().into());
                ("ReplicaSet", format!("{app}-{hash}"))
            }
            // A CronJob names each Job by its minute.
            RunPattern::Nightly => ("Job", format!("{app}-{}", start / 60)),
            RunPattern::Jobs { .. } => ("Job", app.into()),
            RunPattern::OfficeHours | RunPattern::Forgotten => {
                suffix = (self.node_index as usize * 100 + self.index).to_string();
                ("StatefulSet", app.into())
            }
        };
        let meta = random_meta(format!("{controller}-{suffix}").into(), start, random);
        Pod {
            meta: ObjectMeta { namespace: workload.namespace.into(), labels, ..meta },
            node: self.node.meta.name.clone(),
            controller: Some(OwnerReference {
                kind: kind.into(),
                name: controller.into(),
                ..OwnerReference::default()
            }),
            scheduled: Some(start),
            requests: ResourceRequests {
                containers: vec![container_requests(&self.placement.request)],
                ..ResourceRequests::default()
            },
            ..Pod::default()
        }
    }

    fn claim(&self, pod: &ObjectMeta, start: Timestamp, random: &mut Rng) -> ResourceClaim {
        let device = AllocatedDevice {
            driver: nvidia::DRIVER.into(),
            pool: self.node.meta.name.clone(),
            device: format!("gpu-{}", self.index).into(),
            ..AllocatedDevice::default()
        };
        let meta = random_meta(format!("{}-gpu", pod.name).into(), start, random);
        ResourceClaim {
            meta: ObjectMeta { namespace: pod.namespace.clone(), ..meta },
            allocation: Some(vec![device]),
            pods: vec![pod.uid.clone()],
        }
    }
}

fn container_requests(request: &DemoRequest) -> Resources {
    let (devices, cpus) = match *request {
        DemoRequest::Gpus(count) => (vec![(GPU.into(), count)], 6 * count),
        DemoRequest::Part => (vec![(GPU.into(), 1)], 1),
        DemoRequest::Mig(profile) => (vec![(format!("{MIG_PREFIX}{profile}").into(), 1)], 1),
        DemoRequest::HamiMib(mib) => (vec![(GPU.into(), 1), ("nvidia.com/gpumem".into(), mib)], 2),
        DemoRequest::Other(resource, count) => (vec![(resource.into(), count)], 4 * count),
        DemoRequest::Fraction(_) => (Vec::new(), 2),
        DemoRequest::Claim => (Vec::new(), 6),
    };
    resources(devices, cpus, 3 * cpus)
}
