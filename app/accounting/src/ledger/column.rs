//! Dictionary-encoded fields of pod versions, so that a query tests each distinct value only once.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use foldhash::HashSet;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use lasso::Key;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use slicebook_model::cluster::{Facts, Symbol};
use slicebook_model::text::{Text, TextList};

use super::pod_version::PodVersion;

const CACHED_COLUMNS_MAX: usize = 32;
/// Fewer values than this are not worth another thread.
const VALUES_PER_TASK: usize = 1 << 16;

/// A field of pods that a query can filter or group by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PodField {
    Namespace,
    Workload,
    Pod,
    /// The pod's label, or else its namespace's. `None` for a key that nothing has.
    Label(Option<Symbol>),
}

/// One field of every pod version, as small codes.
#[derive(Serialize, Deserialize)]
pub(crate) struct PodColumn {
    /// For each pod version, 0 for no value, or else one more than the value's index in `values`.
    pub codes: Vec<u32>,
    pub values: TextList,
    /// The [`packed_prefix`] of each value.
    #[serde(skip)]
    prefixes: OnceLock<Vec<u64>>,
}

/// The team of every pod version. Ownership rules can name teams that the facts do not contain.
pub struct OwnerColumn {
    /// Its codes refer to `names`.
    pub(crate) column: Arc<PodColumn>,
    pub names: Vec<Text>,
}

impl OwnerColumn {
    /// A pod version's team, and that team's code.
    pub fn owner_of(&self, pod_version: u32) -> Option<(&str, usize)> {
        let code = self.column.codes[pod_version as usize] as usize;
        Some((&self.names[code.checked_sub(1)?], code))
    }
}

impl PodColumn {
    pub fn new(codes: Vec<u32>, mut values: TextList) -> PodColumn {
        values.shrink_to_fit();
        PodColumn { codes, values, prefixes: OnceLock::new() }
    }

    pub fn of_values<'a>(values: impl Iterator<Item = Option<&'a str>>) -> PodColumn {
        let mut distinct = IndexSet::<&str, RandomState>::default();
        let codes = values.map(|value| value.map_or(0, |it| distinct.insert_full(it).0 as u32 + 1));
        PodColumn::new(codes.collect(), distinct.into_iter().collect())
    }

    pub fn value_of(&self, index: usize) -> Option<&str> {
        Some(self.values.get((self.codes[index] as usize).checked_sub(1)?))
    }

    /// About the memory that it takes, once it has been searched.
    pub fn bytes(&self) -> usize {
        size_of_val(&self.codes[..]) + self.values.bytes() + size_of::<u64>() * self.values.len()
    }

    pub(super) fn build(facts: &Facts, pod_versions: &[PodVersion], field: PodField) -> PodColumn {
        let namespace_labels = match field {
            PodField::Label(Some(key)) => namespace_labels(facts, key),
            _ => Vec::new(),
        };
        let mut code_by_symbol = vec![0_u32; facts.symbols.count()];
        let mut values = TextList::default();
        let mut codes = Vec::with_capacity(pod_versions.len());
        for &version in pod_versions {
            let Some(value) = field_value(facts, version, field, &namespace_labels) else {
                codes.push(0);
                continue;
            };
            let code = &mut code_by_symbol[value.into_usize()];
            if *code == 0 {
                values.push(facts.text(value));
                *code = values.len() as u32;
            }
            codes.push(*code);
        }
        PodColumn::new(codes, values)
    }

    /// The codes of the values whose first eight bytes match `prefix`.
    pub fn codes_with_prefix(&self, prefix: &str) -> Vec<usize> {
        let wanted = packed_prefix(prefix);
        let mask = !u64::MAX.unbounded_shl(8 * prefix.len().min(8) as u32);
        self.codes_where(|packed| packed & mask == wanted)
    }

    /// The codes of these values, and of any others that begin with the same eight bytes.
    pub fn codes_near(&self, values: &[&str]) -> Vec<usize> {
        let wanted: HashSet<u64> = values.iter().map(|value| packed_prefix(value)).collect();
        self.codes_where(|packed| wanted.contains(&packed))
    }

    /// After the first call this reads no text.
    fn codes_where(&self, is_wanted: impl Fn(u64) -> bool + Sync) -> Vec<usize> {
        let prefixes =
            self.prefixes.get_or_init(|| self.values.iter().map(packed_prefix).collect());
        let tasks = prefixes.par_chunks(VALUES_PER_TASK).enumerate();
        tasks
            .flat_map_iter(|(task, prefixes)| {
                let coded = (task * VALUES_PER_TASK + 1..).zip(prefixes);
                let matching = coded.filter(|&(_, &packed)| is_wanted(packed));
                matching.map(|(code, _)| code).collect::<Vec<usize>>()
            })
            .collect()
    }
}

/// The first eight bytes of a text, as a little-endian number.
fn packed_prefix(text: &str) -> u64 {
    text.bytes().take(8).rev().fold(0, |packed, byte| packed << 8 | u64::from(byte))
}

/// The value of one label in each of `Facts::namespaces`.
fn namespace_labels(facts: &Facts, key: Symbol) -> Vec<Option<Symbol>> {
    let key = facts.text(key);
    facts.namespaces.iter().map(|copy| facts.symbols.get(copy.object.label(key)?)).collect()
}

#[inline]
fn field_value(
    facts: &Facts,
    version: PodVersion,
    field: PodField,
    namespace_labels: &[Option<Symbol>],
) -> Option<Symbol> {
    let pod = &facts.pods[version.pod_index as usize];
    match field {
        PodField::Namespace => Some(pod.namespace),
        PodField::Workload => Some(pod.workload),
        PodField::Pod => Some(pod.name),
        PodField::Label(None) => None,
        PodField::Label(Some(wanted)) => {
            match facts.labels(pod).iter().find(|&&(key, _)| key == wanted) {
                Some(&(_, value)) => Some(value),
                None => namespace_labels[version.namespace_index()? as usize],
            }
        }
    }
}

type CachedColumns = VecDeque<(PodField, Arc<PodColumn>)>;

/// The most recently used columns, newest last. They are built on demand, since most label keys are
/// never asked for.
#[derive(Default)]
pub(super) struct ColumnCache(Mutex<CachedColumns>);

impl ColumnCache {
    /// The lock is not held during `build`, so that other queries go on.
    pub fn get(&self, field: PodField, build: impl FnOnce() -> PodColumn) -> Arc<PodColumn> {
        let cached = self.lock().iter().find(|(known, _)| *known == field).cloned();
        let column = match cached {
            Some((_, column)) => column,
            None => Arc::new(build()),
        };
        let mut columns = self.lock();
        columns.retain(|(known, _)| *known != field);
        if columns.len() == CACHED_COLUMNS_MAX {
            columns.pop_front();
        }
        columns.push_back((field, column.clone()));
        column
    }

    fn lock(&self) -> MutexGuard<'_, CachedColumns> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
