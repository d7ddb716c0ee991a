//! A value with the period in which it was true, and operations on lists of those.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::time::{Span, Timestamp};

/// A value, and the period in which it was true.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Spanned<T> {
    pub span: Span,
    pub value: T,
}

pub(super) fn all_during<T>(span: Span, values: impl IntoIterator<Item = T>) -> Vec<Spanned<T>> {
    values.into_iter().map(|value| Spanned { span, value }).collect()
}

/// Sorts a list by value, and joins equal values whose periods touch.
pub(super) fn coalesce<T: Ord>(list: &mut Vec<Spanned<T>>) {
    list.sort_by(|a, b| (&a.value, a.span).cmp(&(&b.value, b.span)));
    list.dedup_by(|later, earlier| {
        let continues = later.value == earlier.value && later.span.start <= earlier.span.end;
        if continues {
            earlier.span = earlier.span.hull(later.span);
        }
        continues
    });
}

/// The parts of a list that lie within `window`.
pub(super) fn clip<T: Clone>(list: &[Spanned<T>], window: Span) -> Vec<Spanned<T>> {
    list.iter()
        .filter_map(|entry| {
            Some(Spanned { span: entry.span.overlap(window)?, value: entry.value.clone() })
        })
        .collect()
}

pub(super) fn spans<T>(list: &[Spanned<T>]) -> impl Iterator<Item = Span> {
    list.iter().map(|entry| entry.span)
}

pub(super) fn values_at<T>(list: &[Spanned<T>], time: Timestamp) -> impl Iterator<Item = &T> {
    list.iter().filter(move |entry| entry.span.contains(time)).map(|entry| &entry.value)
}

pub(super) fn remove_ended<T>(list: &mut Vec<Spanned<T>>, time: Timestamp) {
    list.retain(|entry| entry.span.end > time);
}
