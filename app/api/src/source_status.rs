//! Judges one source of data: whether it is live, and which periods it has missed.

use std::cmp::Reverse;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_accounting::report::ReportPeriod;
use slicebook_model::delivery::{KnownCollector, SILENT_AFTER};
use slicebook_model::text::{Text, named_enum};
use slicebook_model::time::{MINUTE, Seconds, Span, Timestamp, format_duration};
use slicebook_model::usage::CollectorError;

/// The most gaps that are listed, and the most that are drawn on a coverage strip.
const LISTED_GAPS_MAX: usize = 10;
const DRAWN_GAPS_MAX: usize = 200;

named_enum! {
    /// The state of a source, the most pressing first.
    SourceHealth {
        Refused = "Refused",
        Silent = "Silent",
        Troubled = "Incomplete",
        Absent = "No collector",
        Live = "Live",
        Gone = "Gone",
    }
}

impl SourceHealth {
    pub(crate) fn is_reporting(self) -> bool {
        matches!(self, SourceHealth::Live | SourceHealth::Troubled)
    }
}

/// The health and coverage of one cluster's watch, or of one node's collector.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SourceStatus {
    pub health: SourceHealth,
    /// "12 s ago", and the exact time.
    pub last_seen: Option<[String; 2]>,
    pub version: Option<Text>,
    pub coverage: Option<String>,
    /// The longest gaps, each as its start and its length in fractions of the period.
    pub holes: Vec<[f64; 2]>,
    /// The latest first.
    pub gaps: Vec<CoverageGap>,
    pub gap_count: usize,
    pub troubles: Vec<CollectorError>,
}

/// A period without data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CoverageGap {
    pub period: String,
    pub length: String,
    pub cause: String,
}

/// Judges sources as of `now`, and words their times on the calendar of `period`.
pub(crate) struct StatusReporter {
    pub period: ReportPeriod,
    pub now: Timestamp,
}

impl StatusReporter {
    pub fn format_time(&self, time: Timestamp) -> String {
        self.period.zone.format(time, "%-d %b %Y, %H:%M")
    }

    /// Whether a source that was last heard at this time should have been heard again.
    pub fn is_overdue(&self, last_heard: Timestamp) -> bool {
        self.now - last_heard >= SILENT_AFTER
    }

    /// The period for which there ought to be data: up to now, once a running source is overdue.
    pub fn expected_period(&self, observed: Span, should_be_running: bool) -> Span {
        if should_be_running && self.is_overdue(observed.end) {
            Span::new(observed.start, self.now)
        } else {
            observed
        }
    }

    /// What `covered` lacks of `expected` is a gap, unless it is `excused`.
    pub fn status(
        &self,
        collector: Option<&KnownCollector>,
        covered: &[Span],
        expected: Option<Span>,
        excused: &[Span],
    ) -> SourceStatus {
        let mut status = SourceStatus {
            health: SourceHealth::Absent,
            last_seen: None,
            version: None,
            coverage: None,
            holes: Vec::new(),
            gaps: Vec::new(),
            gap_count: 0,
            troubles: Vec::new(),
        };
        if let Some(collector) = collector {
            let ago = format!("{} ago", format_duration(self.now - collector.last_seen));
            status.health = self.health(collector);
            status.last_seen = Some([ago, self.format_time(collector.last_seen)]);
            status.version = Some(collector.status.version.clone()).filter(|it| !it.is_empty());
            status.troubles = errors(collector);
        }
        if let Some(expected) = expected {
            let gaps: Vec<Span> =
                expected.minus(covered).into_iter().flat_map(|gap| gap.minus(excused)).collect();
            let latest = gaps.iter().rev().take(LISTED_GAPS_MAX);
            status.gaps = latest.map(|&gap| self.describe_gap(gap, collector)).collect();
            status.gap_count = gaps.len();
            status.coverage = Some(coverage_percent(expected, &gaps));
            status.holes = strip_holes(expected, gaps);
        }
        status
    }

    fn health(&self, collector: &KnownCollector) -> SourceHealth {
        if self.is_overdue(collector.last_seen) {
            SourceHealth::Silent
        } else if collector.refusal.is_some() {
            SourceHealth::Refused
        } else if !collector.status.errors.is_empty() {
            SourceHealth::Troubled
        } else {
            SourceHealth::Live
        }
    }

    fn describe_gap(&self, gap: Span, collector: Option<&KnownCollector>) -> CoverageGap {
        let mut declared = collector.iter().flat_map(|collector| &collector.gaps);
        let cause = match declared.find(|declared| declared.span.overlap(gap).is_some()) {
            Some(declared) => declared.cause.description(),
            None if collector.is_none() => "Nothing was imported",
            None if gap.end == self.now => "Nothing has arrived yet",
            None => "No collector was running",
        };
        let period = if gap.seconds() < 2 * MINUTE {
            self.format_time(gap.start)
        } else {
            self.period.describe(gap)
        };
        CoverageGap { period, length: format_duration(gap.seconds()), cause: cause.into() }
    }
}

fn errors(collector: &KnownCollector) -> Vec<CollectorError> {
    let mut errors = Vec::new();
    if let Some(cause) = collector.refusal.clone() {
        let part = "A recent batch was refused".into();
        errors.push(CollectorError { part, cause, remedy: String::new() });
    }
    errors.extend(collector.status.errors.iter().cloned());
    errors
}

/// Rounded down, so that 100% means all of it.
fn coverage_percent(expected: Span, gaps: &[Span]) -> String {
    let whole = expected.seconds().max(1);
    let missing: Seconds = gaps.iter().map(|gap| gap.seconds()).sum();
    let permille = (whole - missing) * 1000 / whole;
    format!("{}%", permille as f64 / 10.0)
}

fn strip_holes(expected: Span, mut gaps: Vec<Span>) -> Vec<[f64; 2]> {
    let whole = expected.seconds().max(1) as f64;
    gaps.sort_by_key(|gap| Reverse(gap.seconds()));
    gaps.iter()
        .take(DRAWN_GAPS_MAX)
        .map(|gap| [(gap.start - expected.start) as f64 / whole, gap.seconds() as f64 / whole])
        .collect()
}
