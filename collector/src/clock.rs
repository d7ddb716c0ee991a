//! The time by which observations are dated. It follows a server's, and ignores steps of the host's own.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Instant, SystemTime};

use axum::http::{HeaderMap, header};
use slicebook_model::time::Timestamp;
use slicebook_model::usage::CollectorError;

/// A `Date` header has whole seconds, and takes a while to arrive.
const TOLERANCE: Timestamp = 2;
const WORTH_TELLING: Timestamp = 60;

fn seconds(time: SystemTime) -> Timestamp {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_secs() as Timestamp)
}

pub fn host_time() -> Timestamp {
    seconds(SystemTime::now())
}

#[derive(Clone)]
pub struct SyncedClock(Arc<Mutex<(Instant, SystemTime)>>);

impl Default for SyncedClock {
    fn default() -> SyncedClock {
        SyncedClock(Arc::new(Mutex::new((Instant::now(), SystemTime::now()))))
    }
}

impl SyncedClock {
    pub fn now(&self) -> Timestamp {
        let (instant, time) = *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        seconds(time + instant.elapsed())
    }

    /// Takes the time from a reply, and returns how far that moved it.
    pub fn sync_from_headers(&self, reply: &HeaderMap) -> Timestamp {
        let date = reply
            .get(header::DATE)
            .and_then(|date| httpdate::parse_http_date(date.to_str().ok()?).ok());
        let Some((date, step)) = date.map(|date| (date, seconds(date) - self.now())) else {
            return 0;
        };
        if step.abs() <= TOLERANCE {
            return 0;
        }
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = (Instant::now(), date);
        step
    }

    /// `reference` is whose time this clock follows.
    pub fn skew_error(&self, reference: &str) -> Option<CollectorError> {
        let ahead = host_time() - self.now();
        (ahead.abs() > WORTH_TELLING).then(|| CollectorError {
            part: "Clock".into(),
            cause: format!(
                "this host's clock is {} {reference}, whose time is used instead.",
                if ahead > 0 { "ahead of" } else { "behind" }
            ),
            remedy: "Check time synchronisation on both.".into(),
        })
    }
}
