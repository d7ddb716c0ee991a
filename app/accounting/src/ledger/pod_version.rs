//! The ledger's reference to a pod and to its namespace.

use std::num::NonZeroU32;

/// A pod for as long as its labels and its namespace's labels stayed the same.
#[derive(Clone, Copy)]
pub struct PodVersion {
    /// Its index in `Facts::pods`.
    pub(crate) pod_index: u32,
    /// One more than the namespace's index, which keeps this struct to eight bytes.
    namespace_number: Option<NonZeroU32>,
}

impl PodVersion {
    pub(super) fn new(pod_index: u32, namespace_index: Option<u32>) -> PodVersion {
        let namespace_number = namespace_index.and_then(|index| NonZeroU32::new(index + 1));
        PodVersion { pod_index, namespace_number }
    }

    /// Its namespace's index in `Facts::namespaces`, if the namespace was observed.
    #[inline]
    pub fn namespace_index(self) -> Option<u32> {
        self.namespace_number.map(|number| number.get() - 1)
    }
}
