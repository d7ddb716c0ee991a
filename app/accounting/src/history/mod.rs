//! Years of history in bounded memory: each cluster's facts, cut into segments by time.
//!
//! | Type | What it is |
//! |---|---|
//! | [`ClusterHistory`] | The list of one cluster's sealed segments, and its head. It takes new batches |
//! | [`SegmentStore`] | Where the segments' bytes are kept |
//! | [`SegmentCache`] | The decoded parts that are in memory, within a budget |
//! | `History` | Every cluster's history under one set of settings, behind a `CostModel` |
//!
//! # Invariant
//!
//! Within its span, the ledger of a segment's facts is that of all facts.
//!
//! A segment keeps the copies of objects that its ledger is made from. All else follows from those
//! and from the settings: a summary, which is always in memory; sums by day, which answer most
//! reports; and rows with a column for each dimension, which answer the others.

mod assembly;
mod cache;
mod cluster;
mod daily_sums;
mod expiry;
mod finished_runs;
mod priced;
mod segment;
mod segment_rows;
mod store;
mod summary;

pub use assembly::{LedgerSpans, NodeChoice};
pub use cache::SegmentCache;
pub use cluster::{ClusterHistory, PODS_PER_SEGMENT, SEGMENT_FORMAT, SegmentHeader};
pub(crate) use daily_sums::{DailySums, Series, Subject};
pub use expiry::Survivors;
pub(crate) use finished_runs::FinishedRuns;
pub(crate) use priced::{History, Part};
pub(crate) use segment::Segment;
pub use store::{SegmentError, SegmentId, SegmentPart, SegmentStore};
pub(crate) use summary::{NodeClass, SegmentSummary};
