//! A synthetic fleet to try Slicebook on.
//!
//! It is made of the same batches that real clusters give, and from a fixed seed, so that it is the
//! same all day. A change to the order of random draws changes every figure in it.

mod blueprint;
mod budgets;
mod devices;
mod fleet;
mod hardware;
mod history;
mod incidents;
mod load;
mod objects;
mod pods;
mod schedule;
mod usage;

use fastrand::Rng;
use slicebook_accounting::cost_model::{CostModel, Provenance};
use slicebook_accounting::price::{PriceEdit, PriceSettings, read_price_file};
use slicebook_model::cluster::{Batch, Facts};
use slicebook_model::time::{DAY, Span, Timestamp};

use crate::history::ClusterHistory;
pub use crate::usage::with_usage;

const DAYS: i64 = 90;
const SEED: u64 = 7;

/// The demo's costs for the 90 days up to `now`. [`with_usage`] adds its measurements.
pub fn cost_model(now: Timestamp) -> CostModel {
    let mut facts = Facts::history();
    for batch in batches(now) {
        facts.add_batch(batch).expect("the demo's clusters share no node");
    }
    let rows = read_price_file(fleet::PRICES.as_bytes()).expect("the demo's price file is valid");
    let prices = PriceSettings::default()
        .edited(&PriceEdit::Add(rows))
        .expect("the demo's prices are in dollars");
    CostModel::open(facts, prices, Provenance::Demo).expect("the demo is within every limit")
}

/// The demo's Kubernetes objects, as dumps of its clusters would give them.
pub fn batches(now: Timestamp) -> Vec<Batch> {
    // The whole of today is generated, so that the time of asking changes nothing before it.
    let tonight = (now / DAY + 1) * DAY;
    let period = Span::new(tonight - (DAYS + 1) * DAY, tonight);
    let mut batches = Vec::new();
    for (cluster, seed) in fleet::CLUSTERS.iter().zip(SEED..) {
        let history = ClusterHistory::generate(cluster, period, Rng::with_seed(seed));
        batches.extend(history.dumps(now));
    }
    batches.push(incidents::batch(Span::new(period.start, now)));
    batches
}
