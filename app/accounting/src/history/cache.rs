//! Keeps the decoded parts of segments in memory, and evicts the least recently used.
//!
//! A scan of more than fits would evict each part just before the next scan needs it. So a part that
//! comes back may only evict those that nothing has used since it was last asked for.

use std::any::Any;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;

use super::store::{SegmentError, SegmentId, SegmentStore};
use crate::report::Dimension;

/// The last uses of so many absent values are remembered.
const ABSENT_MAX: usize = 10_000;

/// What is cached. Each number is a hash of all else that the value depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum CacheKey {
    Sums(SegmentId, u64),
    Rows(SegmentId, u64),
    Column(SegmentId, u64, Dimension),
    Curves(SegmentId, u64),
    FinishedRuns(SegmentId),
    Assembly { hash: u64, has_head: bool },
}

/// A store of segments, and what has been read of them.
pub struct SegmentCache {
    pub(super) store: Arc<dyn SegmentStore>,
    budget_bytes: usize,
    entries: Mutex<Entries>,
    /// An assembly can be large, so they are made one at a time.
    pub(super) assembling: Mutex<()>,
}

#[derive(Default)]
struct Entries {
    by_key: HashMap<CacheKey, Entry>,
    bytes: usize,
    uses: u64,
    /// The last use of each value that was evicted or not let in.
    absent: HashMap<CacheKey, u64>,
}

struct Entry {
    value: Arc<dyn Any + Send + Sync>,
    bytes: usize,
    last_use: u64,
}

impl SegmentCache {
    pub fn new(store: Arc<dyn SegmentStore>, budget_bytes: usize) -> Arc<SegmentCache> {
        Arc::new(SegmentCache {
            store,
            budget_bytes,
            entries: Mutex::default(),
            assembling: Mutex::default(),
        })
    }

    pub fn store(&self) -> &dyn SegmentStore {
        &*self.store
    }

    /// About how much memory it holds.
    pub fn bytes(&self) -> usize {
        self.lock().bytes
    }

    fn lock(&self) -> MutexGuard<'_, Entries> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn get<T: Any + Send + Sync>(&self, key: &CacheKey) -> Option<Arc<T>> {
        let entries = &mut *self.lock();
        let entry = entries.by_key.get_mut(key)?;
        entries.uses += 1;
        entry.last_use = entries.uses;
        entry.value.clone().downcast().ok()
    }

    /// A value that is larger than the whole budget is not kept.
    pub(super) fn insert<T: Any + Send + Sync>(&self, key: CacheKey, value: Arc<T>, bytes: usize) {
        if bytes > self.budget_bytes || !self.admits(&key, bytes) {
            return;
        }
        let evicted = self.make_room(bytes);
        let entries = &mut *self.lock();
        entries.uses += 1;
        entries.bytes += bytes;
        if let Some(old) =
            entries.by_key.insert(key, Entry { value, bytes, last_use: entries.uses })
        {
            entries.bytes -= old.bytes;
        }
        drop(evicted);
    }

    fn admits(&self, key: &CacheKey, bytes: usize) -> bool {
        let entries = &mut *self.lock();
        if entries.by_key.contains_key(key) {
            return false;
        }
        let Some(last_use) = entries.absent.remove(key) else { return true };
        // Sums are small and answer most requests, and an assembly has had its room made.
        if !matches!(key, CacheKey::Rows(..) | CacheKey::Column(..) | CacheKey::Curves(..)) {
            return true;
        }
        let used_since = entries.by_key.values().filter(|entry| entry.last_use > last_use);
        let fits = used_since.map(|entry| entry.bytes).sum::<usize>() + bytes <= self.budget_bytes;
        if !fits {
            entries.absent.insert(key.clone(), entries.uses);
        }
        fits
    }

    /// Evicts until `bytes` more would fit. What it returns is freed outside the lock.
    pub(super) fn make_room(&self, bytes: usize) -> impl Sized + use<> {
        let entries = &mut *self.lock();
        let mut evicted = Vec::new();
        while entries.bytes + bytes > self.budget_bytes {
            let oldest = entries.by_key.iter().min_by_key(|(_, entry)| entry.last_use);
            let Some(key) = oldest.map(|(key, _)| key.clone()) else { break };
            let entry = entries.by_key.remove(&key).expect("it was just found");
            entries.bytes -= entry.bytes;
            if entries.absent.len() == ABSENT_MAX {
                entries.absent.clear();
            }
            entries.absent.insert(key, entry.last_use);
            evicted.push(entry);
        }
        evicted
    }

    /// Frees what was made from heads, once one of those has changed.
    pub(super) fn forget_heads(&self) {
        let is_of_head = |key: &CacheKey, _: &mut Entry| {
            matches!(key, CacheKey::Assembly { has_head: true, .. })
        };
        let mut entries = self.lock();
        let forgotten: Vec<_> = entries.by_key.extract_if(is_of_head).collect();
        entries.bytes -= forgotten.iter().map(|(_, entry)| entry.bytes).sum::<usize>();
        drop(entries);
    }

    /// `make` gives the value and its size. It runs outside the lock, so that other queries go on.
    pub(super) fn get_or_make<T: Any + Send + Sync>(
        &self,
        key: CacheKey,
        make: impl FnOnce() -> Result<(T, usize), SegmentError>,
    ) -> Result<Arc<T>, SegmentError> {
        if let Some(value) = self.get(&key) {
            return Ok(value);
        }
        let (value, bytes) = make()?;
        let value = Arc::new(value);
        self.insert(key, value.clone(), bytes);
        Ok(value)
    }
}
