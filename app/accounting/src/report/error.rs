//! Why a query cannot be answered.

use slicebook_model::text::thousands;
use slicebook_model::time::TimeError;

use super::limits::{BINS_MAX, CELLS_MAX};
use super::parse::FilterError;
use crate::history::SegmentError;

/// A mistake in a query, worded for the person who wrote it.
#[derive(Debug, thiserror::Error)]
pub enum ReportError {
    #[error(transparent)]
    Filter(#[from] FilterError),
    #[error(transparent)]
    Time(#[from] TimeError),
    #[error(transparent)]
    Segment(#[from] SegmentError),
    #[error("{name}: {cause}")]
    Parameter { name: String, cause: String },
    #[error("{0}")]
    Month(String),
    #[error(
        "`to` must be after `from`. It is exclusive: one day is from 2026-11-01 to 2026-11-02."
    )]
    EmptyPeriod,
    #[error(
        "these files are a snapshot, which gives a run rate and has no dates or bins. \
         If they also hold the pods that have ended, open them as history (--history)."
    )]
    SnapshotHasNoDates,
    #[error("the run rate has no dates or bins. Leave those out, or choose a period.")]
    RunRateHasNoDates,
    #[error(
        "that is more than {} bins. Choose a longer bin or a shorter period.",
        thousands(BINS_MAX as u128)
    )]
    TooManyBins,
    #[error(
        "the report would have more than {} cells. \
         Group by fewer dimensions, choose a longer bin, or add a filter.",
        thousands(CELLS_MAX as u128)
    )]
    TooManyCells,
}

impl ReportError {
    /// An error that blames one parameter.
    pub fn parameter(name: &str, cause: &str) -> ReportError {
        ReportError::Parameter { name: name.into(), cause: cause.into() }
    }
}
