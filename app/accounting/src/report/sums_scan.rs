//! Scans a segment's daily sums in place of its rows, where they give the same answer.
//!
//! They do if they have the query's dimensions, and every bin and price begins at midnight in UTC.

use std::sync::Arc;

use slicebook_model::text::TextList;
use slicebook_model::time::{DAY, Span};
use slicebook_model::units::{CostCategory, IdleReason};

use super::accumulator::{NodeKeys, ScanAccumulator};
use super::basis::{BasisDetail, ScanBasis, price_problem};
use super::bins::BinEdges;
use super::dimension::Dimension;
use super::error::ReportError;
use super::named_totals::NamedTotals;
use super::node_scan::needs_category;
use super::row_keys::{DimensionTable, RowKeys, machine_value};
use super::rows_scan::any_idle_passes;
use super::scan::{CountedNodes, Scan};
use super::shared_idle::Pools;
use crate::history::{DailySums, History, NodeClass, Segment, SegmentSummary, Series, Subject};
use crate::ledger::PodColumn;
use crate::note::DataProblem;
use crate::price::{CostCurve, PriceStep};

struct SumsTable<'a> {
    summary: &'a SegmentSummary,
    sums: &'a DailySums,
}

impl SumsTable<'_> {
    fn column(&self, dimension: &Dimension) -> Option<&Arc<PodColumn>> {
        self.sums.columns.iter().find(|(summed, _)| summed == dimension).map(|(_, column)| column)
    }

    fn has(&self, dimension: &Dimension) -> bool {
        let is_unused_label = matches!(dimension, Dimension::Label(key) if !self.summary.label_keys.contains_key(key));
        !dimension.describes_pods() || is_unused_label || self.column(dimension).is_some()
    }
}

impl DimensionTable for SumsTable<'_> {
    fn node_count(&self) -> usize {
        self.summary.classes.len()
    }

    fn node_values(&self, dimension: &Dimension) -> Vec<Option<&str>> {
        self.summary.classes.iter().map(|class| machine_value(&class.machine, dimension)).collect()
    }

    fn profiles(&self) -> [Vec<Option<&str>>; 2] {
        [
            self.sums.profiles.iter().map(Option::as_deref).collect(),
            self.summary.classes.iter().map(|class| class.idle_profile.as_deref()).collect(),
        ]
    }

    fn pod_column(&self, dimension: &Dimension) -> Arc<PodColumn> {
        match self.column(dimension) {
            Some(column) => column.clone(),
            None => Arc::new(PodColumn::new(vec![0; self.sums.series.len()], TextList::default())),
        }
    }
}

/// Whole days that lie in one bin, and in which a class has one price.
struct Piece<'a> {
    bin: usize,
    first_day: u32,
    end_day: u32,
    price: &'a PriceStep,
}

/// `None` if a bin or a price begins within a day.
fn pieces<'a>(class: &NodeClass, curve: &'a CostCurve, bins: &BinEdges) -> Option<Vec<Piece<'a>>> {
    let mut pieces = Vec::new();
    for (step, price) in curve.steps_in(bins.window()) {
        for (bin, span) in bins.cut(step) {
            // A class has nothing before its first node and after its last.
            let begins_day = span.start % DAY == 0 || span.start == class.hull.start;
            let ends_day = span.end % DAY == 0 || span.end == class.hull.end;
            if !begins_day || !ends_day {
                return None;
            }
            let first_day = (span.start / DAY) as u32;
            pieces.push(Piece {
                bin,
                first_day,
                end_day: ((span.end + DAY - 1) / DAY) as u32,
                price,
            });
        }
    }
    Some(pieces)
}

/// One node class in a scan.
struct ClassScan<'a> {
    sums: &'a DailySums,
    keys: &'a RowKeys<'a>,
    index: usize,
    has_gpus: bool,
    node: NodeKeys,
    pieces: Vec<Piece<'a>>,
}

impl Scan<'_> {
    /// `None` if the rows must be read.
    pub(super) fn of_sums(
        self,
        history: &History,
        segment: &Segment,
        first_bin: usize,
    ) -> Result<Option<NamedTotals>, ReportError> {
        let dimensions = self.dimensions();
        let is_never_summed = |it: &&Dimension| {
            matches!(it, Dimension::Pod | Dimension::Node | Dimension::NodeLabel(_))
        };
        if history.is_too_large
            || !segment.is_priced_by_class()
            || dimensions.iter().any(is_never_summed)
        {
            return Ok(None);
        }
        let summary = &*segment.summary;
        let sums = history.sums(segment)?;
        let table = SumsTable { summary, sums: &sums };
        if !dimensions.iter().all(|dimension| table.has(dimension)) {
            return Ok(None);
        }

        let keys = RowKeys::of_table(&table, self.filter, self.group_by, self.kept_values)?;
        let bins = BinEdges::new(self.window, self.bins);
        let mut pools = Pools::default();
        if self.share_idle {
            pools = Pools::new(
                summary.classes.iter().map(|it| (&it.machine, it.has_gpus())),
                self.filter,
            );
        }
        let mut out = ScanAccumulator::new(&keys, self.is_unrestricted());
        let mut basis = ScanBasis::default();
        for (index, (class, curve)) in
            summary.classes.iter().zip(&segment.prices.curves).enumerate()
        {
            let has_gpus = class.has_gpus();
            let node = NodeKeys {
                key: keys.node_periods[index],
                idle_profile: keys.idle_profiles[index],
                pool: pools.of_node(index),
                may_pass: CostCategory::ALL.map(|category| keys.may_pass(index, category)),
            };
            let is_needed = |category| {
                needs_category(&node, has_gpus, category)
                    && (has_gpus || category != CostCategory::Gpu)
            };
            if (!has_gpus && self.nodes == CountedNodes::WithGpus)
                || !CostCategory::ALL.into_iter().any(is_needed)
            {
                continue;
            }
            let Some(pieces) = pieces(class, curve, &bins) else { return Ok(None) };
            let class_scan = ClassScan { sums: &sums, keys: &keys, index, has_gpus, node, pieces };
            let mut contributes = false;
            for category in CostCategory::ALL
                .into_iter()
                .filter(|&it| is_needed(it) && curve.meter(it).is_some())
            {
                contributes |= class_scan.add(category, &mut out)?;
            }
            if contributes && !self.add_to_basis(&table, index, curve, &mut basis) {
                return Ok(None);
            }
            if self.detail >= BasisDetail::Problems
                && !has_gpus
                && !class_scan.add_unpriced(&mut basis)
            {
                return Ok(None);
            }
        }
        Ok(Some(NamedTotals::new(out.totals, &keys, &pools, first_bin, basis)))
    }

    /// Returns false if a note must name just those nodes on which some pods ran.
    fn add_to_basis(
        self,
        table: &SumsTable,
        index: usize,
        curve: &CostCurve,
        basis: &mut ScanBasis,
    ) -> bool {
        let class = &table.summary.classes[index];
        let names_in = |window: Span| {
            let members = table.sums.classes[index].members.iter();
            let present = members.filter(move |(_, span)| span.overlap(window).is_some());
            present.map(|&(node, _)| &table.summary.nodes[node as usize].name)
        };
        basis.add_cluster(&class.machine.cluster);
        if self.detail >= BasisDetail::Problems {
            basis.add_occurrences(&class.problems, self.window, self.is_unrestricted());
            if class.is_unobserved {
                for name in names_in(self.window) {
                    basis.add_problem(&DataProblem::Unobserved, name);
                }
            }
            for (span, quote) in curve.origins_in(self.window) {
                let Some(problem) = price_problem(quote, &class.machine, class.has_gpus()) else {
                    continue;
                };
                if !self.filter.tests_only_nodes() {
                    return false;
                }
                for name in names_in(span) {
                    basis.add_problem(&problem, name);
                }
            }
        }
        if self.detail >= BasisDetail::Nodes {
            for name in names_in(self.window) {
                basis.add_node(&class.machine.cluster, name);
            }
            for (span, quote) in curve.origins_in(self.window) {
                if quote.is_ok() && names_in(span).next().is_some() {
                    basis.add_price_origins(curve, span);
                }
            }
        }
        true
    }
}

impl ClassScan<'_> {
    /// Each series of the class, with its index.
    fn series(&self) -> impl Iterator<Item = (usize, &Series)> {
        let indexes = self.sums.classes[self.index].series.clone();
        indexes.clone().zip(&self.sums.series[indexes])
    }

    #[inline(always)]
    fn time(&self, series: &Series, category: CostCategory, piece: &Piece) -> u128 {
        let before = |day| self.sums.time_before(series, category as usize, day);
        before(piece.end_day) - before(piece.first_day)
    }

    /// Returns whether the class contributes to the report.
    fn add(&self, category: CostCategory, out: &mut ScanAccumulator) -> Result<bool, ReportError> {
        let needs_parts = self.keys.distinguishes_rows() || self.node.pool.is_some();
        let mut contributes = false;
        for (index, series) in self.series() {
            contributes |= match series.subject {
                // All of it falls into one group, so it may as well count as unallocated.
                Subject::Total if !needs_parts => {
                    return self.add_idle(series, category, IdleReason::Free, out);
                }
                Subject::Total => false,
                Subject::Idle(reason) => self.add_idle(series, category, reason, out)?,
                Subject::Allocated { profile } => {
                    self.add_allocated(index, series, profile, category, out)?
                }
            };
        }
        Ok(contributes)
    }

    fn add_idle(
        &self,
        series: &Series,
        category: CostCategory,
        reason: IdleReason,
        out: &mut ScanAccumulator,
    ) -> Result<bool, ReportError> {
        let mut contributes = false;
        for piece in &self.pieces {
            let figures = piece.price.meter(category).read(self.time(series, category, piece));
            contributes |= out.add_idle(&self.node, category, reason, piece.bin, figures)?;
        }
        Ok(contributes)
    }

    #[inline(always)]
    fn add_allocated(
        &self,
        index: usize,
        series: &Series,
        profile: u32,
        category: CostCategory,
        out: &mut ScanAccumulator,
    ) -> Result<bool, ReportError> {
        let pod_key = self.keys.pod_version(index as u32);
        let key = self.node.key | pod_key | self.keys.allocated(Some(profile));
        let passes = out.filter_results.of(self.keys, key)[category as usize];
        if !passes && self.node.pool.is_none() {
            return Ok(false);
        }
        let grouped = &mut out.totals.grouped;
        let mut group = None;
        let mut weight = 0;
        for piece in &self.pieces {
            let time = self.time(series, category, piece);
            if time == 0 {
                continue;
            }
            let figures = piece.price.meter(category).read(time);
            weight += if self.has_gpus { figures.gpu_time } else { figures.cost };
            if passes {
                let new_group = || {
                    grouped.group_index(key.group | self.keys.categories[category as usize].group)
                };
                let group = *group.get_or_insert_with(new_group);
                grouped.add(group, piece.bin, figures)?;
            }
        }
        if let Some(pool) = self.node.pool {
            out.totals.sharing.add_allocated(pool, pod_key, weight);
        }
        Ok(group.is_some())
    }

    /// Notes a class without GPUs that would be in the report if it had a price. Returns false if
    /// the note must name single nodes.
    fn add_unpriced(&self, basis: &mut ScanBasis) -> bool {
        for piece in &self.pieces {
            let Err(problem) = &piece.price.quote else { continue };
            if CostCategory::HOST.into_iter().any(|category| self.would_contribute(category, piece))
            {
                let DataProblem::NoPrice { node_type } = problem else { return false };
                basis.add_unpriced_without_gpus(problem, node_type);
            }
        }
        true
    }

    fn would_contribute(&self, category: CostCategory, piece: &Piece) -> bool {
        let keys = self.keys;
        let node_key = self.node.key | keys.categories[category as usize];
        let mut present =
            self.series().filter(|(_, series)| self.time(series, category, piece) > 0);
        self.node.may_pass[category as usize]
            && present.any(|(index, series)| match series.subject {
                Subject::Total => any_idle_passes(keys, self.index, category),
                Subject::Idle(_) => false,
                Subject::Allocated { profile } => keys.passes(
                    node_key | keys.pod_version(index as u32) | keys.allocated(Some(profile)),
                ),
            })
    }
}
