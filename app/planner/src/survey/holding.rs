//! Real pods as planned workloads. Without measurements, each needs what it holds.

use slicebook_accounting::report::shown_owners;
use std::collections::BTreeMap;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::Ground;
use super::constraints::Constraints;
use crate::fit::DeviceSize;
use crate::scenario::{MILLION, PlanWorkload, SHARED_PROFILE, WHOLE_PROFILE};
use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::display::COLOURS;
use slicebook_accounting::ledger::LedgerRow;
pub use slicebook_analysis::efficiency::{MeasuredNeed, MeasuredNeeds};
use slicebook_model::cluster::Symbol;
use slicebook_model::text::Text;
use slicebook_model::time::{Span, Timestamp};
use slicebook_model::units::Share;

/// Beyond this many, the workloads that are only in the history are gathered by team and needs.
const NAMED_MAX: usize = 300;

/// What makes pods one workload: its name, team and home, then its device, cards, compute, CPU, RAM and constraints.
type Key<'a> = ([Symbol; 2], u32, (&'a Text, &'static str, &'static str), DeviceSize, [u64; 5]);

/// One pod's devices of one size.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Piece {
    pod_version: u32,
    span: Span,
    size: DeviceSize,
    /// Each replica's, of a shared card.
    share: Share,
    replicas: u64,
    /// Each replica's, where it has several.
    cards: u64,
}

impl Piece {
    fn compute(&self, ground: &Ground) -> u64 {
        if self.size == DeviceSize::SHARED {
            self.share.0 * MILLION / Share::ONE.0
        } else {
            ground.geometry.compute(self.size)
        }
    }
}

/// It never needs more than it holds, since it ran on that.
fn measured(held: PlanWorkload, need: Option<&Result<MeasuredNeed, String>>) -> PlanWorkload {
    match need {
        Some(Ok(need)) => PlanWorkload {
            gpu_mib: held.gpu_mib.min(need.gpu_mib.into()),
            compute: held.compute.min((need.compute * MILLION as f64 + 1e-3) as u64),
            is_unmeasured: false,
            evidence: Some(need.evidence.clone()),
            ..held
        },
        other => {
            PlanWorkload { evidence: other.and_then(|need| need.as_ref().err().cloned()), ..held }
        }
    }
}

pub struct Holdings<'a> {
    cost_model: &'a CostModel,
    needs: &'a MeasuredNeeds<'a>,
    pub constraints: Constraints<'a>,
    workloads: IndexMap<Key<'a>, PlanWorkload, RandomState>,
}

impl<'a> Holdings<'a> {
    pub fn new(
        cost_model: &'a CostModel,
        needs: &'a MeasuredNeeds<'a>,
        constraints: Constraints<'a>,
    ) -> Self {
        Holdings { cost_model, needs, constraints, workloads: IndexMap::default() }
    }

    /// The replicas of each pod on a node in a window. Several MIG instances count as as many replicas.
    fn pieces(&self, ground: &Ground, window: Span) -> Vec<Piece> {
        let piece = |(row, span): (&LedgerRow, Span)| {
            let hold = Some(self.cost_model.allocation(row))
                .filter(|hold| hold.requested[0] > Share::ZERO)?;
            let (size, replicas, share) = match ground.devices_of(hold, self.cost_model) {
                Some((size, count)) => (size, count, Share::ZERO),
                None => (DeviceSize::SHARED, hold.charged[0].whole_gpus().max(1), hold.charged[0]),
            };
            Some(Piece {
                pod_version: row.pod_version,
                span,
                size,
                share: share.scale(1, replicas),
                replicas,
                cards: 0,
            })
        };
        let mut pieces: Vec<Piece> = ground.node_period.rows_in(window).filter_map(piece).collect();
        // A claim gives a row for each of its devices.
        pieces.sort_unstable();
        pieces.dedup_by(|later, first| {
            let is_alike = (later.pod_version, later.span, later.size, later.share)
                == (first.pod_version, first.span, first.size, first.share);
            first.replicas += if is_alike { later.replicas } else { 0 };
            is_alike
        });
        for piece in
            pieces.iter_mut().filter(|piece| piece.size == DeviceSize::WHOLE && piece.replicas > 1)
        {
            piece.cards = piece.replicas;
            piece.replicas = 1;
        }
        pieces
    }

    pub fn pods_in(&self, ground: &Ground, window: Span) -> usize {
        self.pieces(ground, window).iter().map(|piece| piece.replicas as usize).sum()
    }

    /// The millionths of a card that are held of each size of device, and when.
    pub fn held(&self, ground: &Ground, window: Span) -> Vec<(DeviceSize, i64, Span)> {
        let amount =
            |piece: &Piece| (piece.compute(ground) * piece.replicas * piece.cards.max(1)) as i64;
        self.pieces(ground, window)
            .iter()
            .map(|piece| (piece.size, amount(piece), piece.span))
            .collect()
    }

    /// Shows each replica in a window, with its workload's number, its size and its pod.
    pub fn visit(
        &mut self,
        ground: &Ground<'a>,
        window: Span,
        mut visit: impl FnMut(usize, DeviceSize, Span, u32),
    ) {
        let facts = self.cost_model.facts();
        for of_pod in self
            .pieces(ground, window)
            .chunk_by(|a, b| (a.pod_version, a.span) == (b.pod_version, b.span))
        {
            let pod_version = of_pod[0].pod_version as usize;
            let pod = self.cost_model.pod(pod_version as u32);
            let owner = shown_owners(self.cost_model).owner_of(pod_version as u32);
            let replicas: u64 = of_pod.iter().map(|piece| piece.replicas).sum();
            let asked = |resource| {
                facts.demands[pod.demand as usize].requests.effective(resource) / replicas
            };
            let cpu_milli = asked("cpu");
            let ram_mib = (asked("memory") / 1000) >> 20;
            let constraints = self.constraints.of(ground, pod_version as u32);
            for piece in of_pod {
                let Piece { size, cards, .. } = *piece;
                let compute = piece.compute(ground);
                let entry = self.workloads.entry((
                    [pod.namespace, pod.workload],
                    owner.map_or(0, |(_, code)| code as u32),
                    ground.home(),
                    size,
                    [cards, compute, cpu_milli, ram_mib, constraints.into()],
                ));
                for _ in 0..piece.replicas {
                    visit(entry.index(), size, piece.span, piece.pod_version);
                }
                let held = || PlanWorkload {
                    name: format!("{}/{}", facts.text(pod.namespace), facts.text(pod.workload))
                        .into(),
                    team: owner.map(|(name, _)| name.into()),
                    colour: owner.map(|(_, code)| ((code - 1) % COLOURS) as u8),
                    gpu_mib: ground.geometry.mib(size)
                        * if size == DeviceSize::SHARED { compute } else { MILLION }
                        / MILLION,
                    compute,
                    whole_gpus: cards as u32,
                    cpu_milli,
                    ram_mib,
                    allocation: Some(match (size, cards) {
                        (DeviceSize::SHARED, _) => {
                            format!("{} {SHARED_PROFILE}", piece.share).into()
                        }
                        (_, 2..) => format!("{cards} {WHOLE_PROFILE}").into(),
                        _ => ground.geometry.size_name(size).into(),
                    }),
                    allocated_gpus: cards as u32,
                    is_unmeasured: true,
                    constraints,
                    cluster: Some(ground.node_period.machine.cluster.clone()),
                    capacity_type: Some(ground.node_period.machine.capacity_type),
                    model: Some(ground.geometry),
                    ..PlanWorkload::default()
                };
                let profile = size.is_mig().then(|| ground.geometry.size_name(size));
                let key = (
                    &ground.node_period.machine.cluster,
                    pod.namespace,
                    pod.workload,
                    ground.geometry.model.name,
                    profile,
                );
                let has_one_device = replicas == 1 && cards == 0 && size != DeviceSize::SHARED;
                let not_its_own = || {
                    Err("It shares its device or has several, so it keeps what it holds.".into())
                };
                entry.or_insert_with(|| {
                    if has_one_device || self.needs.is_empty() {
                        measured(held(), self.needs.get(&key))
                    } else {
                        measured(held(), Some(&not_its_own()))
                    }
                });
            }
        }
    }

    /// The replicas on a node at a moment, the largest first.
    pub fn on(&mut self, ground: &Ground<'a>, time: Timestamp) -> Vec<(usize, DeviceSize)> {
        let mut replicas = Vec::new();
        self.visit(ground, Span::new(time, time + 1), |workload, size, _, _| {
            replicas.push((workload, size))
        });
        replicas.sort_by_key(|&(workload, _)| std::cmp::Reverse(self.workloads[workload].compute));
        replicas
    }

    /// Adds a node's replicas of one size at a moment to the demand.
    pub fn count(&mut self, ground: &Ground<'a>, size: DeviceSize, time: Timestamp) {
        let replicas = self.on(ground, time).into_iter().filter(|replica| replica.1 == size);
        for (workload, _) in replicas {
            self.workloads[workload].replicas += 1;
        }
    }

    /// The workloads in order of name, and the place among them of each number given out so far.
    pub fn into_workloads(self) -> (Vec<PlanWorkload>, Vec<usize>) {
        let gathers = self.workloads.len() > NAMED_MAX;
        let mut places = vec![0; self.workloads.len()];
        let mut named: BTreeMap<_, (PlanWorkload, Vec<usize>)> = BTreeMap::new();
        for (number, ((_, _, home, size, needs), mut workload)) in
            self.workloads.into_iter().enumerate()
        {
            if gathers && workload.replicas == 0 {
                workload.name =
                    format!("{}: other jobs", workload.team.as_deref().unwrap_or("No team")).into();
                workload.evidence = None;
            }
            named
                .entry((
                    workload.name.clone(),
                    workload.team.clone(),
                    home,
                    size,
                    needs,
                    workload.gpu_mib,
                    workload.compute,
                ))
                .or_insert((workload, Vec::new()))
                .1
                .push(number);
        }
        let mut workloads: Vec<PlanWorkload> = Vec::new();
        for (workload, numbers) in named.into_values() {
            for number in numbers {
                places[number] = workloads.len();
            }
            workloads.push(workload);
        }
        for namesakes in
            workloads.chunk_by_mut(|a, b| a.name == b.name).filter(|namesakes| namesakes.len() > 1)
        {
            for (workload, number) in namesakes.iter_mut().zip(1..) {
                workload.name = format!("{} #{number}", workload.name).into();
            }
        }
        (workloads, places)
    }
}
