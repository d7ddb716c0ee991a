//! Cuts one cluster's facts by time, so that each part gives the same ledger in its span as the
//! whole does.
//!
//! `lifetimes` picks the copies that a span needs, with `pod_groups`, `thinning` and `pod_evidence`.
//! `past` tells whether new copies change a span that has been cut off already.

mod lifetimes;
mod past;
mod pod_evidence;
mod pod_groups;
mod thinning;

pub(crate) use lifetimes::{Lifetimes, NODE_WEIGHT, identities};
pub(crate) use past::{PastChange, past_change};
