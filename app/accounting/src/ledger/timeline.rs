//! Which of an object's copies counts at each time.

use std::collections::BinaryHeap;

use slicebook_model::time::{Span, Timestamp};

/// Values, each in force from its time until the next one's. The first reaches back for ever.
#[derive(Clone)]
pub struct Timeline<T>(Vec<(Timestamp, T)>);

impl<T: Copy> Timeline<T> {
    /// From at least one copy, each with the period it was seen for, weakest first. At each time
    /// the strongest of those seen then counts, and between periods the one before stays.
    pub fn of(copies: &[(Span, T)], same: impl Fn(T, T) -> bool) -> Self {
        let mut waiting: Vec<usize> = (0..copies.len()).collect();
        waiting.sort_by_key(|&rank| std::cmp::Reverse(copies[rank].0.start));
        let mut times: Vec<Timestamp> =
            copies.iter().flat_map(|(seen, _)| [seen.start, seen.end]).collect();
        times.sort_unstable();
        let mut in_force = BinaryHeap::new();
        let mut changes: Vec<(Timestamp, T)> = Vec::new();
        for time in times {
            while let Some(rank) = waiting.pop_if(|rank| copies[*rank].0.start <= time) {
                in_force.push(rank);
            }
            while in_force.peek().is_some_and(|&rank| copies[rank].0.end <= time) {
                in_force.pop();
            }
            let strongest = in_force.peek().map(|&rank| copies[rank].1);
            changes.extend(
                strongest
                    .filter(|&copy| changes.last().is_none_or(|&(_, last)| !same(last, copy)))
                    .map(|copy| (time, copy)),
            );
        }
        if changes.is_empty() {
            changes.extend(copies.last().map(|&(_, copy)| (0, copy)));
        }
        Timeline(changes)
    }

    pub fn at(&self, time: Timestamp) -> T {
        self.0[self.0.partition_point(|&(from, _)| from <= time).saturating_sub(1)].1
    }

    pub fn values(&self) -> impl Iterator<Item = T> {
        self.0.iter().map(|&(_, value)| value)
    }

    pub fn changes(&self) -> impl Iterator<Item = Timestamp> {
        self.0.iter().skip(1).map(|&(from, _)| from)
    }
}

/// Gives each gap the known value before it, or else the first one after it.
pub fn fill_gaps<T: Clone>(values: &mut [Option<T>]) {
    let mut known = values.iter().flatten().next().cloned();
    for value in values {
        match value {
            Some(value) => known = Some(value.clone()),
            None => value.clone_from(&known),
        }
    }
}
