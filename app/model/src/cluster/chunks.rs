//! An append-only list that is cheap to clone, so that adding to large facts copies little.

use std::ops::{Index, Range};
use std::sync::Arc;

const CHUNK_LENGTH: usize = 4096;

/// An append-only list whose clones share all but the last chunk.
#[derive(Clone)]
pub struct Chunks<T> {
    full: Vec<Arc<[T]>>,
    last: Vec<T>,
}

impl<T> Chunks<T> {
    pub(super) fn new() -> Self {
        Chunks { full: Vec::new(), last: Vec::new() }
    }

    /// Appends items that stay in one chunk, and returns the range by which [`Chunks::run`] finds
    /// them. Indexes are consecutive only if every run is of one item.
    pub(super) fn push_run(&mut self, run: impl IntoIterator<Item = T>) -> Range<u32> {
        if self.last.len() >= CHUNK_LENGTH {
            self.full.push(self.last.drain(..).collect());
        }
        let start = self.next_index();
        self.last.extend(run);
        start as u32..self.next_index() as u32
    }

    /// The index after the last item's.
    pub fn next_index(&self) -> usize {
        self.full.len() * CHUNK_LENGTH + self.last.len()
    }

    #[inline]
    fn chunk(&self, index: usize) -> &[T] {
        self.full.get(index / CHUNK_LENGTH).map_or(&self.last, |chunk| chunk)
    }

    #[inline]
    pub(super) fn run(&self, indexes: &Range<u32>) -> &[T] {
        let start = indexes.start as usize;
        &self.chunk(start)[start % CHUNK_LENGTH..][..indexes.len()]
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.full.iter().flat_map(|chunk| chunk.iter()).chain(&self.last)
    }
}

impl<T> Index<usize> for Chunks<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: usize) -> &T {
        &self.chunk(index)[index % CHUNK_LENGTH]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_of_any_length_come_back_whole_and_a_clone_grows_alone() {
        let mut list = Chunks::new();
        let lengths = [0, CHUNK_LENGTH - 1, 3, 0, 1, 3 * CHUNK_LENGTH, 0, CHUNK_LENGTH, 0, 2];
        let runs = lengths.map(|length| list.push_run(0..length));
        let mut clone = list.clone();
        let added = clone.push_run([7]);
        for (indexes, length) in runs.iter().zip(lengths) {
            let expected = Vec::from_iter(0..length);
            assert_eq!(list.run(indexes), expected);
            assert_eq!(clone.run(indexes), expected);
        }
        assert_eq!(clone[added.start as usize], 7);
        assert_eq!(list.iter().count(), lengths.iter().sum::<usize>());
    }
}
