//! How many cards a node has, and what part of one each request is.

mod cards;
mod demand;
mod dra;
mod evidence;
mod supply;

pub use cards::Count;
pub use demand::{Grant, grants, wants_gpu};
pub use dra::claimed;
pub use evidence::{Evidence, GKE_PARTITION, count, label_keys};
pub use supply::{SHARED_SUFFIX, Supply, charged_slices, cut_cards, equal_share, is_memory_bound};
