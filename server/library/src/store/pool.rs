//! The handle to an open database.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use sqlx::{Any, AnyPool, Transaction};
use tokio::sync::Semaphore;

use super::location::DatabaseLocation;
use super::locks::WAITING_WRITERS_MAX;

const DATABASE_TIMEOUT: Duration = Duration::from_secs(300);

/// An open database. Clones share one connection pool.
#[derive(Clone)]
pub struct Store {
    pub(super) pool: AnyPool,
    pub(super) location: Arc<DatabaseLocation>,
    /// A permit for each connection that may wait for a lock.
    pub(super) waiting_writers: Arc<Semaphore>,
}

impl Store {
    /// Connects, and creates or migrates the tables.
    pub async fn open(location: &DatabaseLocation) -> Result<Store> {
        let pool = location
            .connect()
            .await
            .with_context(|| format!("the database {location} cannot be opened"))?;
        let waiting_writers = Arc::new(Semaphore::new(WAITING_WRITERS_MAX));
        Ok(Store { pool, location: Arc::new(location.clone()), waiting_writers })
    }

    pub async fn close(self) {
        self.pool.close().await;
    }

    /// A writable folder for temporary files.
    pub fn temp_dir(&self) -> PathBuf {
        self.location.temp_dir()
    }

    pub(super) fn is_postgres(&self) -> bool {
        matches!(*self.location, DatabaseLocation::Postgres(_))
    }

    /// Whether writers for different clusters can write at the same time.
    pub fn locks_each_cluster(&self) -> bool {
        self.is_postgres()
    }

    pub(super) async fn begin_reading(&self) -> Result<Transaction<'static, Any>> {
        self.location.begin_reading(&self.pool).await
    }
}

/// Bounds work that other tasks wait for. On a broken connection a reply may never come.
pub async fn with_database_timeout<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(DATABASE_TIMEOUT, work).await.context("the database does not answer")?
}
