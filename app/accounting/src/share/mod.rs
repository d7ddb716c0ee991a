//! Whose accelerators a node has, how many cards those are, and what part of one each request is.

mod cards;
mod demand;
mod dra;
mod evidence;
mod fraction;
mod labels;
mod mig;
mod plugin;
mod register;
mod resources;
mod selection;
mod slots;
mod supply;
mod vendor;

pub use cards::{Count, Strength, Tally};
pub use demand::{Grant, grants};
pub use dra::{Listed, claimed};
pub use evidence::{Evidence, count};
pub use mig::{charged_slices, cut_cards, is_memory_bound, labelled_as};
pub use plugin::equal_share;
pub use selection::{Declaration, Selection, vendor_of_node, vendor_of_pod};
pub use supply::Supply;

/// The labels that are read here, beyond those of the table and of NVIDIA's feature discovery.
pub const LABEL_KEYS: [&str; 2] = [plugin::GKE_CLIENTS, vendor::SERVER_TYPE];
