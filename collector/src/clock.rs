//! The clock that dates observations. It follows a server's time, and ignores steps of the host's.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Instant, SystemTime};

use axum::http::{HeaderMap, header};
use slicebook_model::time::{Seconds, Timestamp};
use slicebook_model::usage::CollectorError;

/// A `Date` header has whole seconds, and takes a while to arrive.
const TOLERANCE: Seconds = 2;
/// A host's clock that is further off than this is reported.
const REPORTED_SKEW: Seconds = 60;

fn to_timestamp(time: SystemTime) -> Timestamp {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_secs() as Timestamp)
}

/// The present time by this host's own clock.
pub fn host_time() -> Timestamp {
    to_timestamp(SystemTime::now())
}

/// A monotonic clock that is set from HTTP replies. It starts at the host's time, and clones share
/// their setting.
#[derive(Clone)]
pub struct SyncedClock(Arc<Mutex<SyncPoint>>);

/// When the clock was last set, and to what.
struct SyncPoint {
    instant: Instant,
    time: SystemTime,
}

impl Default for SyncedClock {
    fn default() -> SyncedClock {
        let start = SyncPoint { instant: Instant::now(), time: SystemTime::now() };
        SyncedClock(Arc::new(Mutex::new(start)))
    }
}

impl SyncedClock {
    fn sync_point(&self) -> MutexGuard<'_, SyncPoint> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn now(&self) -> Timestamp {
        let synced = self.sync_point();
        to_timestamp(synced.time + synced.instant.elapsed())
    }

    /// Takes the time from a reply's `Date` header, and returns how far that moved the clock.
    pub fn sync_from_headers(&self, headers: &HeaderMap) -> Seconds {
        let Some(time) = date_header(headers) else { return 0 };
        let step = to_timestamp(time) - self.now();
        if step.abs() <= TOLERANCE {
            return 0;
        }
        *self.sync_point() = SyncPoint { instant: Instant::now(), time };
        step
    }

    /// An error if the host's clock is far from this one. `reference` says whose time this one
    /// follows, as in "the API server's".
    pub fn skew_error(&self, reference: &str) -> Option<CollectorError> {
        let host_ahead_by = host_time() - self.now();
        if host_ahead_by.abs() <= REPORTED_SKEW {
            return None;
        }
        let direction = if host_ahead_by > 0 { "ahead of" } else { "behind" };
        Some(CollectorError {
            part: "Clock".into(),
            cause: format!(
                "this host's clock is {direction} {reference}, whose time is used instead."
            ),
            remedy: "Check time synchronisation on both.".into(),
        })
    }
}

fn date_header(headers: &HeaderMap) -> Option<SystemTime> {
    httpdate::parse_http_date(headers.get(header::DATE)?.to_str().ok()?).ok()
}
