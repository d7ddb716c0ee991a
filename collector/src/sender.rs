//! Numbers what was observed, and sees to it that every loss is declared.

use slicebook_model::delivery::{Content, Delivery, Gap, Loss};
use slicebook_model::text::Text;
use slicebook_model::time::Second;
use slicebook_model::usage::Trouble;

const GAPS_MAX: usize = 100;
/// What a server refused once it may refuse again, so everything is retold at most this often.
const RETELL_EVERY: Second = 60;

/// Where deliveries go: a spool, or a database.
pub trait Outlet {
    /// Returns once the delivery would survive a crash.
    fn put(&mut self, delivery: Delivery) -> impl Future<Output = Result<(), Loss>> + Send;

    /// What it had taken but has lost since it was last asked.
    fn losses(&mut self) -> Vec<Gap> {
        Vec::new()
    }

    /// Whether the server has asked for a full listing since this was last called.
    fn wants_listing(&mut self) -> bool {
        false
    }
}

pub struct Sender<O> {
    outlet: O,
    node: Text,
    epoch: u32,
    sequence: u32,
    gaps: Vec<Gap>,
    troubles: Vec<Trouble>,
    /// After a loss, the time from which everything must be told again.
    retell_from: Option<Second>,
    last_told: Second,
}

impl<O: Outlet> Sender<O> {
    /// `node` is empty for a cluster's watch.
    pub fn new(outlet: O, node: &str) -> Sender<O> {
        let (gaps, troubles) = (Vec::new(), Vec::new());
        Sender {
            outlet,
            node: node.into(),
            epoch: fastrand::u32(..),
            sequence: 0,
            gaps,
            troubles,
            retell_from: Some(0),
            last_told: 0,
        }
    }

    pub fn into_outlet(self) -> O {
        self.outlet
    }

    pub fn declare(&mut self, gap: Gap) {
        let is_full = self.gaps.len() == GAPS_MAX;
        match self.gaps.last_mut() {
            Some(last)
                if is_full
                    || (last.cause == gap.cause && (last.span.start..=last.span.end).contains(&gap.span.start)) =>
            {
                last.span = last.span.hull(gap.span);
            }
            _ => self.gaps.push(gap),
        }
    }

    /// Whether the next delivery must say how everything stands, since changes may have been lost.
    pub fn must_retell(&mut self, now: Second) -> bool {
        for gap in self.outlet.losses() {
            let wait = if gap.cause == Loss::Refused { RETELL_EVERY } else { 0 };
            self.retell_from.get_or_insert(self.last_told.min(now) + wait);
            self.declare(gap);
        }
        if self.outlet.wants_listing() {
            self.retell_from.get_or_insert(0);
        }
        self.retell_from.is_some_and(|from| from <= now)
    }

    pub async fn send(&mut self, content: Content, tells_all: bool) {
        for Trouble { part, cause, remedy } in
            content.troubles.iter().filter(|trouble| !self.troubles.contains(trouble))
        {
            tracing::warn!(remedy, "{part}: {cause}");
        }
        self.troubles.clone_from(&content.troubles);
        let (span, sequence) = (content.covered, self.sequence);
        self.sequence += 1;
        let delivery = Delivery {
            format: Delivery::FORMAT,
            node: self.node.clone(),
            epoch: self.epoch,
            sequence,
            version: env!("CARGO_PKG_VERSION").into(),
            gaps: self.gaps.clone(),
            content,
        };
        match self.outlet.put(delivery).await {
            Ok(()) => {
                self.gaps.clear();
                if tells_all {
                    (self.retell_from, self.last_told) = (None, span.end);
                }
            }
            Err(cause) => {
                self.retell_from = Some(0);
                self.declare(Gap { span, cause });
            }
        }
    }
}
