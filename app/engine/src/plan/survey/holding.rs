//! Real pods as planned workloads. Without measurements, each needs what it holds.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::Ground;
use crate::answer::owner_column;
use crate::books::Books;
use crate::cluster::Symbol;
use crate::ledger::{Column, Row};
use crate::plan::fit::Size;
use crate::plan::scenario::{MILLION, SHARED, WHOLE, Workload};
use crate::report::{Inquiry, ReportError};
use crate::text::Text;
use crate::time::{Second, Span};
use crate::units::Share;

/// Beyond this many, the workloads that are only in the history are gathered by team and needs.
const NAMED_MAX: usize = 300;

/// What makes pods one workload: its name, team and home, then its device, cards, compute, CPU and RAM.
type Key<'a> = ([Symbol; 2], u32, (&'a Text, &'static str, &'static str), Size, [u64; 4]);

pub struct Holdings<'a> {
    books: &'a Books,
    owners: Arc<Column>,
    workloads: IndexMap<Key<'a>, Workload, RandomState>,
}

impl<'a> Holdings<'a> {
    pub fn new(inquiry: &Inquiry<'a>, now: Second) -> Result<Self, ReportError> {
        Ok(Holdings { books: inquiry.books, owners: owner_column(inquiry, now)?.1, workloads: IndexMap::default() })
    }

    /// A row's size of device, its replicas, and each one's cards and compute. Several instances count as as many replicas.
    fn shape(&self, ground: &Ground, row: &Row) -> (Size, u64, [u64; 2]) {
        let hold = self.books.ledger.holds.of(row);
        match ground.devices_of(hold, self.books) {
            _ if hold.asked[0] == Share::ZERO => (Size::PART, 0, [0; 2]),
            Some((Size::WHOLE, cards @ 2..)) => (Size::WHOLE, 1, [cards, MILLION]),
            Some((size, count)) => (size, count, [0, ground.geometry.compute(size)]),
            None => {
                let share = hold.shares[0].max(Share(1));
                let compute =
                    u128::from(share.0) * u128::from(MILLION) / u128::from(Share::cards(share.whole_cards()).0);
                (Size::PART, share.whole_cards(), [0, compute as u64])
            }
        }
    }

    pub fn pods_in(&self, ground: &Ground, window: Span) -> usize {
        ground.site.rows_in(window).map(|(row, _)| self.shape(ground, row).1 as usize).sum()
    }

    /// Shows each replica in a window, with its workload's number and its size.
    pub fn visit(&mut self, ground: &Ground<'a>, window: Span, mut visit: impl FnMut(usize, Size, Span)) {
        let (facts, ledger) = (&self.books.facts, &self.books.ledger);
        for (row, span) in ground.site.rows_in(window) {
            let (size, replicas @ 1.., [cards, compute]) = self.shape(ground, row) else { continue };
            let (pod, hold) = (&facts.pods[ledger.holders[row.holder as usize].copy as usize], ledger.holds.of(row));
            // CPU and RAM go with a pod's first hold.
            let asked = |resource, category: usize| match hold.asked[category] {
                Share::ZERO => 0,
                _ => facts.demands[pod.demand as usize].requests.effective(resource) / replicas,
            };
            let (cpu_milli, ram_mib, owner) =
                (asked("cpu", 1), (asked("memory", 2) / 1000) >> 20, self.owners.codes[row.holder as usize]);
            let entry = self.workloads.entry((
                [pod.namespace, pod.workload],
                owner,
                ground.home(),
                size,
                [cards, compute, cpu_milli, ram_mib],
            ));
            (0..replicas).for_each(|_| visit(entry.index(), size, span));
            entry.or_insert_with(|| Workload {
                name: format!("{}/{}", facts.text(pod.namespace), facts.text(pod.workload)).into(),
                team: owner.checked_sub(1).map(|code| facts.text(self.owners.values[code as usize]).into()),
                gpu_mib: ground.geometry.mib(size) * if size == Size::PART { compute } else { MILLION } / MILLION,
                compute,
                whole_gpus: cards as u32,
                cpu_milli,
                ram_mib,
                holds: Some(match (size, cards) {
                    (Size::PART, _) => format!("{} {SHARED}", hold.shares[0].scale(1, replicas)).into(),
                    (_, 2..) => format!("{cards} {WHOLE}").into(),
                    _ => ground.geometry.size_name(size).into(),
                }),
                is_unmeasured: true,
                cluster: Some(ground.site.machine.cluster.clone()),
                capacity_type: Some(ground.site.machine.capacity_type),
                model: Some(ground.geometry),
                ..Workload::default()
            });
        }
    }

    /// The replicas on a node at a moment, the largest first.
    pub fn on(&mut self, ground: &Ground<'a>, time: Second) -> Vec<(usize, Size)> {
        let mut replicas = Vec::new();
        self.visit(ground, Span::new(time, time + 1), |workload, size, _| replicas.push((workload, size)));
        replicas.sort_by_key(|&(workload, _)| std::cmp::Reverse(self.workloads[workload].compute));
        replicas
    }

    /// Adds the replicas on a node at a moment to the demand.
    pub fn count(&mut self, ground: &Ground<'a>, time: Second) {
        self.on(ground, time).into_iter().for_each(|(workload, _)| self.workloads[workload].replicas += 1);
    }

    /// The workloads in order of name, and the place among them of each number given out so far.
    pub fn into_workloads(self) -> (Vec<Workload>, Vec<usize>) {
        let (gathers, mut places) = (self.workloads.len() > NAMED_MAX, vec![0; self.workloads.len()]);
        let mut named: BTreeMap<_, (Workload, Vec<usize>)> = BTreeMap::new();
        for (number, ((_, _, home, size, needs), mut workload)) in self.workloads.into_iter().enumerate() {
            if gathers && workload.replicas == 0 {
                workload.name = format!("{}: other jobs", workload.team.as_deref().unwrap_or("No team")).into();
            }
            named
                .entry((workload.name.clone(), workload.team.clone(), home, size, needs))
                .or_insert((workload, Vec::new()))
                .1
                .push(number);
        }
        let mut workloads: Vec<Workload> = Vec::new();
        for (workload, numbers) in named.into_values() {
            numbers.into_iter().for_each(|number| places[number] = workloads.len());
            workloads.push(workload);
        }
        for namesakes in workloads.chunk_by_mut(|a, b| a.name == b.name).filter(|namesakes| namesakes.len() > 1) {
            namesakes
                .iter_mut()
                .zip(1..)
                .for_each(|(workload, number)| workload.name = format!("{} #{number}", workload.name).into());
        }
        (workloads, places)
    }
}
