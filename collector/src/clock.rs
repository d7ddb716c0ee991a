//! The time by which observations are dated. It follows a server's, and ignores steps of the host's own.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Instant, SystemTime};

use axum::http::{HeaderMap, header};
use slicebook_model::time::Second;
use slicebook_model::usage::Trouble;

/// A `Date` header has whole seconds, and takes a while to arrive.
const TOLERANCE: Second = 2;
const WORTH_TELLING: Second = 60;

fn seconds(time: SystemTime) -> Second {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_secs() as Second)
}

pub fn host_time() -> Second {
    seconds(SystemTime::now())
}

#[derive(Clone)]
pub struct Clock(Arc<Mutex<(Instant, SystemTime)>>);

impl Default for Clock {
    fn default() -> Clock {
        Clock(Arc::new(Mutex::new((Instant::now(), SystemTime::now()))))
    }
}

impl Clock {
    pub fn now(&self) -> Second {
        let (instant, time) = *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        seconds(time + instant.elapsed())
    }

    /// Takes the time from a reply, and returns how far that moved it.
    pub fn follow(&self, reply: &HeaderMap) -> Second {
        let date = reply.get(header::DATE).and_then(|date| httpdate::parse_http_date(date.to_str().ok()?).ok());
        let Some((date, step)) = date.map(|date| (date, seconds(date) - self.now())) else { return 0 };
        if step.abs() <= TOLERANCE {
            return 0;
        }
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = (Instant::now(), date);
        step
    }

    /// `reference` is whose time this clock follows.
    pub fn trouble(&self, reference: &str) -> Option<Trouble> {
        let ahead = host_time() - self.now();
        (ahead.abs() > WORTH_TELLING).then(|| Trouble {
            part: "Clock".into(),
            cause: format!(
                "this host's clock is {} {reference}, whose time is used instead.",
                if ahead > 0 { "ahead of" } else { "behind" }
            ),
            remedy: "Check time synchronisation on both.".into(),
        })
    }
}
