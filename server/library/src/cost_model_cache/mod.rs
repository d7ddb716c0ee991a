//! The cost model that a server answers from, kept up to date with the database.

mod cache;
mod edits;
mod follower;
mod loader;
mod maintenance;
mod price_overrides;
mod rollup_cache;
mod segment_store;

pub use cache::CostModelCache;
pub use edits::{Author, EditError};
pub use loader::{DEFAULT_CACHE_MEGABYTES, load_cost_model, upgrade_before_changing};
pub use price_overrides::PriceOverrides;
