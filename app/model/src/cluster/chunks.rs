//! A list that only grows. Its copies share all but their last few items, so that adding to large facts copies little.

use std::ops::{Index, Range};
use std::sync::Arc;

const CHUNK: usize = 4096;

#[derive(Clone)]
pub struct Chunks<T> {
    full: Vec<Arc<[T]>>,
    last: Vec<T>,
}

impl<T> Chunks<T> {
    pub fn new() -> Self {
        Chunks { full: Vec::new(), last: Vec::new() }
    }

    /// Adds items that stay side by side, and gives their places. Places are consecutive only if runs are of one item.
    pub fn push_run(&mut self, run: impl IntoIterator<Item = T>) -> Range<u32> {
        if self.last.len() >= CHUNK {
            self.full.push(self.last.drain(..).collect());
        }
        let start = self.next_index();
        self.last.extend(run);
        start as u32..self.next_index() as u32
    }

    pub fn next_index(&self) -> usize {
        self.full.len() * CHUNK + self.last.len()
    }

    #[inline]
    fn chunk(&self, place: usize) -> &[T] {
        self.full.get(place / CHUNK).map_or(&self.last, |chunk| chunk)
    }

    #[inline]
    pub fn run(&self, places: &Range<u32>) -> &[T] {
        &self.chunk(places.start as usize)[places.start as usize % CHUNK..][..places.len()]
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.full.iter().flat_map(|chunk| chunk.iter()).chain(&self.last)
    }
}

impl<T> Index<usize> for Chunks<T> {
    type Output = T;

    #[inline]
    fn index(&self, place: usize) -> &T {
        &self.chunk(place)[place % CHUNK]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_of_any_length_come_back_whole_and_a_copy_grows_alone() {
        let mut list = Chunks::new();
        let lengths = [0, CHUNK - 1, 3, 0, 1, 3 * CHUNK, 0, CHUNK, 0, 2];
        let runs = lengths.map(|length| list.push_run(0..length));
        let mut copy = list.clone();
        let added = copy.push_run([7]);
        for (places, length) in runs.iter().zip(lengths) {
            assert_eq!(
                [list.run(places), copy.run(places)],
                [Vec::from_iter(0..length).as_slice(); 2]
            );
        }
        assert_eq!(copy[added.start as usize], 7);
        assert_eq!(list.iter().count(), lengths.iter().sum::<usize>());
    }
}
