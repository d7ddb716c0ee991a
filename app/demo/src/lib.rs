//! A synthetic fleet to try Slicebook on. It is made of the same batches that real clusters give,
//! and from a fixed seed, so that it is the same all day.

mod devices;
mod fleet;
mod hardware;
mod incidents;
mod pods;
mod usage;

use std::collections::BTreeSet;

use fastrand::Rng;

use fleet::{CLUSTERS, DemoCluster, DemoPool, NodeFault, Scaling};
use slicebook_accounting::cost_model::{CostModel, Provenance};
use slicebook_accounting::price::{PriceEdit, PriceSettings, read_price_file};
use slicebook_model::cluster::{
    Batch, BatchSource, ClusterObject, Facts, Labels, Node, ObjectMeta, Pod, PodTermination,
};
use slicebook_model::text::Text;
use slicebook_model::time::{DAY, HOUR, Span, Timestamp};
pub use usage::with_usage;

const DAYS: i64 = 90;
const SEED: u64 = 7;

/// The demo's books for the 90 days up to `now`.
pub fn cost_model(now: Timestamp) -> CostModel {
    let mut facts = Facts::history();
    batches(now)
        .into_iter()
        .try_for_each(|batch| facts.add_batch(batch))
        .expect("the demo's clusters share no node");
    let rows = read_price_file(fleet::PRICES.as_bytes()).expect("the demo's price file is sound");
    let prices = PriceSettings::default()
        .edited(&PriceEdit::Add(rows))
        .expect("the demo's prices are in dollars");
    CostModel::open(facts, prices, Provenance::Demo).expect("the demo is within every limit")
}

pub fn batches(now: Timestamp) -> Vec<Batch> {
    let tonight = (now / DAY + 1) * DAY;
    // The whole of today is drawn, so that the hour of asking changes nothing that came before it.
    let drawn = Span::new(tonight - (DAYS + 1) * DAY, tonight);
    CLUSTERS
        .iter()
        .zip(SEED..)
        .flat_map(|(cluster, seed)| {
            ClusterHistory::draw(cluster, drawn, Rng::with_seed(seed)).dumps(now)
        })
        .chain([incidents::batch(Span::new(drawn.start, now))])
        .collect()
}

type DatedMishap = (Timestamp, NodeFault);

/// All that happens in one cluster.
struct ClusterHistory {
    cluster: &'static DemoCluster,
    drawn: Span,
    random: Rng,
    nodes: Vec<(Span, Node, Option<DatedMishap>)>,
    /// Pods, claims and slices, each with its life.
    objects: Vec<(Span, ClusterObject)>,
}

fn labels<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Labels {
    pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect()
}

/// In the shape of a UUID, as a process's cgroup has it.
fn uid(number: u64) -> Text {
    format!("00000000-0000-0000-{:04x}-{:012x}", number >> 48, number << 16 >> 16).into()
}

impl ClusterHistory {
    fn draw(cluster: &'static DemoCluster, drawn: Span, random: Rng) -> ClusterHistory {
        let mut world =
            ClusterHistory { cluster, drawn, random, nodes: Vec::new(), objects: Vec::new() };
        for pool in cluster.pools {
            for index in 0..pool.nodes {
                for life in world.lives(pool, index) {
                    world.add_node(pool, index, life);
                }
            }
        }
        let tenants =
            cluster.pools.iter().flat_map(|pool| pool.placements).map(|lane| lane.workload);
        for (namespace, team) in
            tenants.map(|tenant| (tenant.namespace, tenant.team)).collect::<BTreeSet<_>>()
        {
            let meta = ObjectMeta {
                labels: labels(team.map(|team| ("team", team))),
                ..world.meta(namespace.into(), drawn.start)
            };
            world.objects.push((drawn, ClusterObject::Namespace(meta)));
        }
        world
    }

    fn days_ago(&self, days: i64) -> Timestamp {
        self.drawn.end - (days + 1) * DAY
    }

    fn meta(&mut self, name: Text, created: Timestamp) -> ObjectMeta {
        ObjectMeta {
            name,
            uid: uid(self.random.u64(..)),
            created: Some(created),
            ..ObjectMeta::default()
        }
    }

    /// Characters such as Kubernetes appends to names.
    fn suffix(&mut self, length: usize) -> String {
        (0..length)
            .filter_map(|_| self.random.choice(*b"bcdfghjklmnpqrstvwxz2456789"))
            .map(char::from)
            .collect()
    }

    fn lives(&mut self, pool: &DemoPool, index: u32) -> Vec<Span> {
        match pool.scaling {
            Scaling::Fixed => vec![self.drawn],
            Scaling::AddedDaysAgo(days) => {
                vec![Span::new(self.days_ago(days) + 10 * HOUR, self.drawn.end)]
            }
            // The first node never goes, and each further one is needed for fewer hours of the day.
            Scaling::WithTraffic if index == 0 => vec![self.drawn],
            Scaling::WithTraffic => {
                let days = (self.drawn.start..self.drawn.end).step_by(DAY as usize);
                let life = |day: Timestamp| {
                    let hours = if pods::is_weekend(day) {
                        9 - 3 * i64::from(index)
                    } else {
                        18 - 2 * i64::from(index)
                    };
                    let start = day + 14 * HOUR - hours * HOUR / 2 + self.random.i64(0..HOUR);
                    Span::new(start, start + hours * HOUR + self.random.i64(-HOUR..0))
                };
                days.map(life).filter(|life| life.seconds() > HOUR).collect()
            }
        }
    }

    fn add_node(&mut self, pool: &'static DemoPool, index: u32, life: Span) {
        let suffix = if pool.scaling == Scaling::WithTraffic {
            self.suffix(5)
        } else {
            format!("{:02}", index + 1)
        };
        let meta = self.meta(format!("{}-{suffix}", pool.name).into(), life.start);
        let node = hardware::node(self.cluster, pool, meta);
        let slice_meta = self.meta(node.meta.name.clone(), life.start);
        self.objects.extend(
            hardware::slice(pool, slice_meta).map(|slice| (life, ClusterObject::Slice(slice))),
        );
        let mishap = pool
            .fault
            .filter(|_| index + 1 == pool.nodes)
            .map(|(days, mishap)| (self.days_ago(days) + 9 * HOUR, mishap));
        let usable = match mishap {
            Some((since, NodeFault::Cordoned)) => Span::new(life.start, since),
            _ => life,
        };
        let lanes = pool.placements.iter().filter(|lane| lane.nodes.contains(&index));
        for (device, lane) in
            lanes.flat_map(|lane| std::iter::repeat_n(lane, lane.copies)).enumerate()
        {
            self.run_lane(lane, &node, (index, device), usable);
        }
        self.nodes.push((life, node, mishap));
    }

    /// One dump for each period in which no node changed, as the cluster stood at its end.
    fn dumps(self, now: Timestamp) -> Vec<Batch> {
        let outage = self
            .cluster
            .outage_days_ago
            .map(|days| Span::new(self.days_ago(days) + 3 * HOUR, self.days_ago(days - 2)));
        let mishaps = self.nodes.iter().filter_map(|(_, _, mishap)| Some(mishap.as_ref()?.0));
        let periods = Span::new(self.drawn.start, now)
            .cut(mishaps.chain(outage.into_iter().flat_map(|span| [span.start, span.end])));
        let dump = |covered: Span| {
            let ended = |life: &Span| Some(life.end).filter(|&end| end <= covered.end);
            let nodes = self.nodes.iter().filter(|(life, ..)| life.overlap(covered).is_some()).map(
                |(life, node, mishap)| {
                    let mut node = Node {
                        meta: ObjectMeta { deleted: ended(life), ..node.meta.clone() },
                        ..node.clone()
                    };
                    for &(_, mishap) in mishap.iter().filter(|(since, _)| *since <= covered.start) {
                        hardware::apply_fault(&mut node, mishap);
                    }
                    ClusterObject::Node(node)
                },
            );
            let others =
                self.objects.iter().filter(|(life, _)| life.overlap(covered).is_some()).map(
                    |(life, object)| match object {
                        ClusterObject::Pod(pod) => ClusterObject::Pod(Pod {
                            finish: ended(life).map(|end| PodTermination {
                                containers: Some(end),
                                ..PodTermination::default()
                            }),
                            ..pod.clone()
                        }),
                        other => other.clone(),
                    },
                );
            Batch {
                objects: nodes.chain(others).collect(),
                ..Batch::new(self.cluster.name, BatchSource::Files, covered)
            }
        };
        periods
            .into_iter()
            .filter(|period| outage.is_none_or(|outage| outage.overlap(*period).is_none()))
            .map(dump)
            .collect()
    }
}
