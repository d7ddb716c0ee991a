//! One field of every holder as small numbers, so that a query judges each distinct value once.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use lasso::Key;
use rayon::prelude::*;

use super::PodVersion;
use slicebook_model::cluster::{Facts, Symbol};
use slicebook_model::text::Text;

/// Columns are built when first asked for, since most label keys never are. This many stay.
const CACHED_MAX: usize = 32;
/// As many values as are worth a thread's turn.
const PART: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PodField {
    Namespace,
    Workload,
    Pod,
    /// The pod's label, else its namespace's. `None` for a key that nothing has.
    Label(Option<Symbol>),
}

pub struct PodColumn {
    /// For each holder, 0 for no value, else one more than the value's place in `values`.
    pub codes: Vec<u32>,
    pub values: Vec<Symbol>,
    heads: OnceLock<Vec<u64>>,
}

/// The first eight bytes of a text, the earliest lowest.
fn head(text: &str) -> u64 {
    text.bytes().take(8).rev().fold(0, |head, byte| head << 8 | u64::from(byte))
}

/// As a column, but of names that facts need not hold.
pub struct OwnerColumn {
    pub column: Arc<PodColumn>,
    pub names: Vec<Text>,
}

impl OwnerColumn {
    /// With its code.
    pub fn owner_of(&self, pod_version: u32) -> Option<(&str, usize)> {
        let code = self.column.codes[pod_version as usize] as usize;
        Some((&self.names[code.checked_sub(1)?], code))
    }
}

impl PodColumn {
    pub fn new(codes: Vec<u32>, values: Vec<Symbol>) -> PodColumn {
        PodColumn { codes, values, heads: OnceLock::new() }
    }

    /// The codes of all values that begin with `start`, and of few others. It reads no text but the first time.
    pub fn codes_with_prefix(&self, facts: &Facts, start: &str) -> Vec<usize> {
        let heads = self
            .heads
            .get_or_init(|| self.values.iter().map(|&value| head(facts.text(value))).collect());
        let wanted = head(start);
        let mask = !u64::MAX.unbounded_shl(8 * start.len().min(8) as u32);
        let of_part = |(part, heads): (usize, &[u64])| -> Vec<usize> {
            (part * PART + 1..)
                .zip(heads)
                .filter(|&(_, head)| head & mask == wanted)
                .map(|(code, _)| code)
                .collect()
        };
        heads.par_chunks(PART).enumerate().flat_map_iter(of_part).collect()
    }

    pub(super) fn build(facts: &Facts, holders: &[PodVersion], field: PodField) -> PodColumn {
        let of_namespace = |key| {
            let value = |seen: &slicebook_model::cluster::Observed<
                slicebook_model::cluster::ObjectMeta,
            >| { facts.symbols.get(seen.object.label(facts.text(key))?) };
            facts.namespaces.iter().map(value).collect()
        };
        let inherited: Vec<Option<Symbol>> =
            if let PodField::Label(Some(key)) = field { of_namespace(key) } else { Vec::new() };
        let value = |pod_version: &PodVersion| {
            let pod = &facts.pods[pod_version.pod_index as usize];
            match field {
                PodField::Namespace => Some(pod.namespace),
                PodField::Workload => Some(pod.workload),
                PodField::Pod => Some(pod.name),
                PodField::Label(key) => {
                    let key = key?;
                    let own =
                        facts.labels(pod).iter().find(|label| label.0 == key).map(|label| label.1);
                    own.or_else(|| inherited[pod_version.namespace_index()? as usize])
                }
            }
        };
        let mut code_of = vec![0_u32; facts.symbols.count()];
        let mut values = Vec::new();
        let code = |pod_version| {
            let Some(symbol) = value(pod_version) else { return 0 };
            let code = &mut code_of[symbol.into_usize()];
            if *code == 0 {
                values.push(symbol);
                *code = values.len() as u32;
            }
            *code
        };
        let codes = holders.iter().map(code).collect();
        PodColumn::new(codes, values)
    }
}

/// The most recently used columns, newest last.
#[derive(Default)]
pub struct ColumnCache(Mutex<VecDeque<(PodField, Arc<PodColumn>)>>);

impl ColumnCache {
    pub fn get(&self, field: PodField, build: impl FnOnce() -> PodColumn) -> Arc<PodColumn> {
        let lock = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let cached =
            lock().iter().find(|(known, _)| *known == field).map(|(_, column)| column.clone());
        let column = cached.unwrap_or_else(|| Arc::new(build()));
        let mut columns = lock();
        columns.retain(|(known, _)| *known != field);
        if columns.len() == CACHED_MAX {
            columns.pop_front();
        }
        columns.push_back((field, column.clone()));
        column
    }
}
