//! How long to wait before trying again.

use std::time::Duration;

/// Waits that double up to a limit. Each is cut at random, so that a fleet does not retry in step.
pub struct Backoff(Duration);

impl Backoff {
    const FIRST: Duration = Duration::from_millis(50);
    const LONGEST: Duration = Duration::from_secs(10);

    pub fn fresh() -> Backoff {
        Backoff(Backoff::FIRST)
    }

    pub fn wait(&mut self) -> Duration {
        let wait = self.0.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.0 = (self.0 * 2).min(Backoff::LONGEST);
        wait
    }
}
