//! The database, on SQLite or PostgreSQL: facts, usage, settings, findings and credentials.
//!
//! Each file adds the methods for its own tables to [`Store`]. The store keeps every copy of an
//! object that it is given; the ledger decides which one counts. The tables are explained in
//! `migrations/sqlite`.

mod backup;
pub mod backup_checksum;
mod block;
mod change_log;
mod collectors;
mod columns;
mod compact;
mod deliveries;
mod encoding;
mod facts;
mod findings;
mod history_expiry;
mod imports;
mod inbox;
mod links;
mod location;
mod locks;
mod migrations;
mod new_nodes;
mod partitions;
mod pool;
mod retention;
mod revisions;
mod revocations;
mod rollup_reader;
mod rollups;
mod row;
mod saved_reports;
mod secret;
mod segments;
mod sessions;
mod settings;
mod table_copy;
mod tokens;
mod traces;
mod usage;
mod verify;
mod webhook_queue;

pub use block::{FactBlock, FactBlockBuilder};
pub use deliveries::{IngestOutcome, PreparedBatch};
pub use findings::StoredFindings;
pub use imports::StoredPeriod;
pub use links::{FrozenPage, SharedLink};
pub use location::DatabaseLocation;
pub use pool::{Store, with_database_timeout};
pub use retention::Retention;
pub use revisions::Revisions;
pub use revocations::CredentialKind;
pub use rollup_reader::RollupReader;
pub use secret::secret_hash;
pub use segments::{Checkpoint, HeadState};
pub use sessions::{Principal, SESSION_SECONDS};
pub use settings::{SettingsChange, SettingsUpdate};
pub use traces::TraceCursor;
pub use usage::{UsageBlock, UsageImport};
pub use webhook_queue::{ClaimedMessage, WebhookMessage};
