//! Decides which of an object's observed copies counts at each time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use slicebook_model::time::{Span, Timestamp};

/// Values, each in force from its time until the next one's. The first also covers all time before.
#[derive(Clone)]
pub(super) struct Timeline<T>(Vec<(Timestamp, T)>);

impl<T: Copy> Timeline<T> {
    /// From at least one copy, each with the period in which it was seen, the least trusted first.
    /// At each time the most trusted of those seen then counts. In a gap the one before it stays.
    pub fn of(copies: &[(Span, T)], is_same: impl Fn(T, T) -> bool) -> Self {
        let span_of = |index: usize| copies[index].0;
        let mut not_started: Vec<usize> = (0..copies.len()).collect();
        not_started.sort_by_key(|&index| Reverse(span_of(index).start));
        let mut times: Vec<Timestamp> =
            copies.iter().flat_map(|(span, _)| [span.start, span.end]).collect();
        times.sort_unstable();

        let mut started = BinaryHeap::new();
        let mut changes: Vec<(Timestamp, T)> = Vec::new();
        for time in times {
            while let Some(index) = not_started.pop_if(|index| span_of(*index).start <= time) {
                started.push(index);
            }
            while started.peek().is_some_and(|&index| span_of(index).end <= time) {
                started.pop();
            }
            let Some(&most_trusted) = started.peek() else { continue };
            let (_, value) = copies[most_trusted];
            if changes.last().is_none_or(|&(_, previous)| !is_same(previous, value)) {
                changes.push((time, value));
            }
        }
        // Every period was empty.
        if changes.is_empty()
            && let Some(&(_, value)) = copies.last()
        {
            changes.push((0, value));
        }
        Timeline(changes)
    }

    pub fn at(&self, time: Timestamp) -> T {
        let begun = self.0.partition_point(|&(from, _)| from <= time);
        self.0[begun.saturating_sub(1)].1
    }

    pub fn values(&self) -> impl Iterator<Item = T> {
        self.0.iter().map(|&(_, value)| value)
    }

    /// The times at which one value follows another.
    pub fn changes(&self) -> impl Iterator<Item = Timestamp> {
        self.0.iter().skip(1).map(|&(from, _)| from)
    }
}

/// Gives each gap the known value before it, or else the first one after it.
pub(super) fn fill_gaps<T: Clone>(values: &mut [Option<T>]) {
    let mut known = values.iter().flatten().next().cloned();
    for value in values {
        match value {
            Some(value) => known = Some(value.clone()),
            None => value.clone_from(&known),
        }
    }
}
