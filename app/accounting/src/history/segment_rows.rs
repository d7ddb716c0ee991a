//! A segment's ledger without its facts: rows, and a column for each dimension that is asked for.
//!
//! That takes a tenth of the memory, and is all that a report needs.

use std::sync::Arc;

use slicebook_model::cluster::{Node, ObjectMeta};
use slicebook_model::text::Text;

use super::cache::CacheKey;
use super::priced::History;
use super::segment::Segment;
use super::store::SegmentError;
use crate::cost_model::CostModel;
use crate::ledger::{Ledger, PodColumn};
use crate::price::CostCurve;
use crate::report::Dimension;
use crate::report::row_keys::{DimensionTable, ledger_profiles, node_value};

/// These are small and often asked for, so they are made whenever the facts have been read.
const USUAL_COLUMNS: [Dimension; 3] = [Dimension::Owner, Dimension::Namespace, Dimension::Workload];

/// What a scan of one segment's rows reads.
pub(crate) struct SegmentRows {
    pub ledger: Arc<Ledger>,
    pub curves: Arc<Vec<CostCurve>>,
    /// A node label's codes are by node period, and all others by pod version.
    columns: Vec<(Dimension, Arc<PodColumn>)>,
}

fn has_column(dimension: &Dimension) -> bool {
    dimension.describes_pods() || matches!(dimension, Dimension::NodeLabel(_))
}

impl History {
    pub fn rows(
        &self,
        cluster: &Text,
        segment: &Segment,
        dimensions: &[&Dimension],
    ) -> Result<SegmentRows, SegmentError> {
        let index_key = segment.source.index_key;
        let column_key = |dimension: &Dimension| {
            CacheKey::Column(segment.source.id, index_key, dimension.clone())
        };
        let wanted: Vec<&Dimension> =
            dimensions.iter().copied().filter(|it| has_column(it)).collect();
        let cached_columns: Option<Vec<_>> =
            wanted.iter().map(|&it| Some((it.clone(), self.cache.get(&column_key(it))?))).collect();
        let cached_ledger = self.cache.get(&CacheKey::Rows(segment.source.id, index_key));

        let (ledger, columns) = match cached_ledger.zip(cached_columns) {
            Some(cached) => cached,
            None => {
                let model = segment.source.read_model(&self.settings.settings, &self.cache)?;
                let mut columns = Vec::new();
                for dimension in USUAL_COLUMNS
                    .iter()
                    .filter(|it| !wanted.contains(it))
                    .chain(wanted.iter().copied())
                {
                    let column = column(&model, dimension);
                    self.cache.insert(column_key(dimension), column.clone(), column.bytes());
                    columns.push((dimension.clone(), column));
                }
                let ledger = Arc::new(without_facts(model.into_ledger()));
                self.cache.insert(
                    CacheKey::Rows(segment.source.id, index_key),
                    ledger.clone(),
                    ledger.bytes(),
                );
                (ledger, columns)
            }
        };
        let curves = self.cache.get_or_make(
            CacheKey::Curves(segment.source.id, self.curves_key(segment)),
            || {
                let curves = self.curves(&ledger, &[(cluster.clone(), segment.source.span)].into());
                let bytes = curves.iter().map(CostCurve::bytes).sum();
                Ok((curves, bytes))
            },
        )?;
        Ok(SegmentRows { ledger, curves, columns })
    }
}

fn column(model: &CostModel, dimension: &Dimension) -> Arc<PodColumn> {
    if dimension.describes_pods() {
        return model.pod_column(dimension);
    }
    Arc::new(PodColumn::of_values(model.node_periods().iter().map(|it| node_value(it, dimension))))
}

/// Keeps of each node only what its price depends on.
fn without_facts(mut ledger: Ledger) -> Ledger {
    let mut previous: Option<(Arc<Node>, Arc<Node>)> = None;
    for period in &mut ledger.node_periods {
        let slim = match &previous {
            Some((full, slim)) if Arc::ptr_eq(full, &period.node) => slim.clone(),
            _ => Arc::new(slim_node(&period.node)),
        };
        previous = Some((std::mem::replace(&mut period.node, slim.clone()), slim));
        period.pods_without_requests = Vec::new();
        period.idle_runs.shrink_to_fit();
    }
    ledger.node_periods.shrink_to_fit();
    ledger.forget_pods();
    ledger
}

fn slim_node(node: &Node) -> Node {
    let ObjectMeta { created, deleted, deletion_pending, .. } = node.meta;
    let mut capacity = node.capacity.clone();
    capacity.retain(|name, _| matches!(name.as_str(), "cpu" | "memory"));
    Node {
        meta: ObjectMeta { created, deleted, deletion_pending, ..ObjectMeta::default() },
        provider_id: node.provider_id.clone(),
        capacity,
        ..Node::default()
    }
}

impl SegmentRows {
    fn column(&self, dimension: &Dimension) -> &Arc<PodColumn> {
        let found = self.columns.iter().find(|(known, _)| known == dimension);
        &found.expect("the columns of a query are loaded for it").1
    }
}

impl DimensionTable for SegmentRows {
    fn node_count(&self) -> usize {
        self.ledger.node_periods.len()
    }

    fn node_values(&self, dimension: &Dimension) -> Vec<Option<&str>> {
        if has_column(dimension) {
            let column = self.column(dimension);
            return (0..self.node_count()).map(|index| column.value_of(index)).collect();
        }
        self.ledger.node_periods.iter().map(|it| node_value(it, dimension)).collect()
    }

    fn profiles(&self) -> [Vec<Option<&str>>; 2] {
        ledger_profiles(&self.ledger)
    }

    fn pod_column(&self, dimension: &Dimension) -> Arc<PodColumn> {
        self.column(dimension).clone()
    }
}
