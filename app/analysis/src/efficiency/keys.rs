//! The keys by which the efficiency scan groups its totals.

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use slicebook_model::cluster::{Facts, Symbol};
use slicebook_model::text::Text;

/// Iterates in order of insertion, so floating-point sums over it are the same on every run.
pub type OrderedMap<K, V> = IndexMap<K, V, RandomState>;

/// The full name of a workload or a pod.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct QualifiedName<'a> {
    pub cluster: &'a Text,
    pub namespace: Symbol,
    pub name: Symbol,
}

/// Identifies a workload by its cluster, namespace and name.
pub type WorkloadKey<'a> = QualifiedName<'a>;
/// Identifies a pod by its cluster, namespace and name.
pub type PodKey<'a> = QualifiedName<'a>;

impl<'a> QualifiedName<'a> {
    /// Cluster, namespace and name as text.
    pub fn parts(&self, facts: &'a Facts) -> [&'a str; 3] {
        [self.cluster, facts.text(self.namespace), facts.text(self.name)]
    }
}
