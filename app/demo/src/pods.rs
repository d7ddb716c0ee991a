//! The demo's pods: when they run, and what they ask for.

use super::fleet::{DemoPlacement, DemoRequest, RunPattern};
use super::{ClusterHistory, labels};
use slicebook_model::accelerator::nvidia::{self, GPU, MIG_PREFIX};
use slicebook_model::cluster::{
    AllocatedDevice, ClusterObject, Node, ObjectMeta, OwnerReference, Pod, ResourceClaim,
    ResourceRequests, Resources,
};
use slicebook_model::text::Text;
use slicebook_model::time::{DAY, HOUR, Span, Timestamp};

pub fn is_weekend(time: Timestamp) -> bool {
    // 1970 began on a Thursday.
    matches!(time / DAY % 7, 2 | 3)
}

impl ClusterHistory {
    /// Runs pods one after another on the same devices. `place` is the node's and the lane's number.
    pub(super) fn run_lane(
        &mut self,
        lane: &DemoPlacement,
        node: &Node,
        place: (u32, usize),
        usable: Span,
    ) {
        let active = Span::new(self.days_ago(lane.days_ago.0), self.days_ago(lane.days_ago.1));
        let Some(span) = usable.overlap(active) else { return };
        let mut free_from = span.start + self.random.i64(60..600);
        while free_from < span.end {
            let run = self.next_run(lane.workload.pattern, free_from);
            if let Some(life) = run.overlap(span) {
                self.add_pod(lane, node, place, life);
            }
            free_from = run.end;
        }
    }

    fn next_run(&mut self, rhythm: RunPattern, from: Timestamp) -> Span {
        let random = &mut self.random;
        let next_at = |hour: i64| (from - hour * HOUR).div_euclid(DAY) * DAY + DAY + hour * HOUR;
        let (start, seconds) = match rhythm {
            RunPattern::Service => (from + random.i64(20..90), random.i64(2 * DAY..9 * DAY)),
            RunPattern::Forgotten => (from, 100 * DAY),
            RunPattern::Jobs { hours, busy_percent } => {
                let usual_pause = hours * HOUR * (100 - busy_percent) / busy_percent;
                // Few people start a job at the weekend.
                let pause = random.i64(0..=2 * usual_pause)
                    + if is_weekend(from) { random.i64(0..14 * HOUR) } else { 0 };
                (from + pause, random.i64(hours * HOUR / 3..hours * HOUR * 5 / 3))
            }
            RunPattern::Nightly => (next_at(1), random.i64(3 * HOUR..7 * HOUR)),
            RunPattern::OfficeHours => {
                let mut morning = next_at(7);
                while random.u8(0..100) >= if is_weekend(morning) { 8 } else { 75 } {
                    morning += DAY;
                }
                (morning + random.i64(0..3 * HOUR), random.i64(5 * HOUR..13 * HOUR))
            }
        };
        Span::new(start, start + seconds)
    }

    fn add_pod(
        &mut self,
        lane: &DemoPlacement,
        node: &Node,
        (node_number, lane_number): (u32, usize),
        life: Span,
    ) {
        let tenant = lane.workload;
        let hash = self.suffix(9);
        let suffix = self.suffix(5);
        let workload = tenant.name;
        let mut labels = labels([("app", workload), ("env", tenant.environment)]);
        let (kind, owner, name) = match tenant.pattern {
            RunPattern::Service => {
                labels.insert("pod-template-hash".into(), hash.as_str().into());
                ("ReplicaSet", format!("{workload}-{hash}"), format!("{workload}-{hash}-{suffix}"))
            }
            RunPattern::Nightly => (
                "Job",
                format!("{workload}-{}", life.start / 60),
                format!("{workload}-{}-{suffix}", life.start / 60),
            ),
            RunPattern::Jobs { .. } => ("Job", workload.into(), format!("{workload}-{suffix}")),
            RunPattern::OfficeHours | RunPattern::Forgotten => (
                "StatefulSet",
                workload.into(),
                format!("{workload}-{}", node_number as usize * 100 + lane_number),
            ),
        };
        let mut meta = ObjectMeta {
            namespace: tenant.namespace.into(),
            labels,
            ..self.meta(name.into(), life.start)
        };
        let mut claims = Vec::new();
        let (devices, cpus): (Vec<(Text, u64)>, u64) = match lane.request {
            DemoRequest::Gpus(count) => (vec![(GPU.into(), count)], 6 * count),
            DemoRequest::Part => (vec![(GPU.into(), 1)], 1),
            DemoRequest::Mig(profile) => (vec![(format!("{MIG_PREFIX}{profile}").into(), 1)], 1),
            DemoRequest::HamiMib(mib) => {
                (vec![(GPU.into(), 1), ("nvidia.com/gpumem".into(), mib)], 2)
            }
            DemoRequest::Other(resource, count) => (vec![(resource.into(), count)], 4 * count),
            DemoRequest::Fraction(fraction) => {
                meta.annotations.insert("gpu-fraction".into(), fraction.into());
                (Vec::new(), 2)
            }
            DemoRequest::Claim => {
                let device = AllocatedDevice {
                    driver: nvidia::DRIVER.into(),
                    pool: node.meta.name.clone(),
                    device: format!("gpu-{lane_number}").into(),
                    ..AllocatedDevice::default()
                };
                let claim = ObjectMeta {
                    namespace: meta.namespace.clone(),
                    ..self.meta(format!("{}-gpu", meta.name).into(), life.start)
                };
                claims.push(claim.name.clone());
                self.objects.push((
                    life,
                    ClusterObject::Claim(ResourceClaim {
                        meta: claim,
                        allocation: Some(vec![device]),
                        pods: vec![meta.uid.clone()],
                    }),
                ));
                (Vec::new(), 6)
            }
        };
        let host = [("cpu".into(), cpus), ("memory".into(), (3 * cpus) << 30)];
        let resources: Resources =
            devices.into_iter().chain(host).map(|(name, count)| (name, count * 1000)).collect();
        let pod = Pod {
            meta,
            node: node.meta.name.clone(),
            controller: Some(OwnerReference {
                kind: kind.into(),
                name: owner.into(),
                ..OwnerReference::default()
            }),
            scheduled: Some(life.start),
            requests: ResourceRequests {
                containers: vec![resources],
                ..ResourceRequests::default()
            },
            claims,
            ..Pod::default()
        };
        self.objects.push((life, ClusterObject::Pod(pod)));
    }
}
