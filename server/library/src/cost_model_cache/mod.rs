//! The cost model that a server answers from, kept up to date with the database.

mod cache;
mod edits;
mod loader;
mod price_overrides;
mod rollup_cache;

pub use cache::CostModelCache;
pub use edits::{Author, EditError};
pub use loader::load_cost_model;
pub use price_overrides::PriceOverrides;
