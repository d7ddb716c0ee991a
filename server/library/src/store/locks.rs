//! Begins the transactions that write, each with the locks that keep it apart from other writers.
//!
//! SQLite has one writer at a time. PostgreSQL has a lock for each cluster, so that writers for
//! different clusters do not wait for each other. There can be no deadlock, because every
//! transaction takes the locks that it needs in this order:
//!
//! 1. The database, which a restore takes alone and all other writers share.
//! 2. Its clusters, all at once.
//! 3. The partitioned tables, in [`super::partitions`].
//! 4. [`Lock::GlobalTables`].
//! 5. [`Lock::NewNodes`].

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use sqlx::{Any, AnyConnection, AssertSqlSafe, Executor, Transaction};

use super::encoding::sha256_hex;
use super::location::is_postgres;
use super::pool::Store;

/// How many of the pool's connections may wait for a lock. The rest are kept for readers, and for
/// the writers of clusters that are not locked.
pub(super) const WAITING_WRITERS_MAX: usize = 3;
/// Long enough to wait for an import.
const WAIT_MAX: Duration = Duration::from_secs(60);
/// Long enough to wait for a commit of deliveries.
const MAINTENANCE_WAIT_MAX: Duration = Duration::from_secs(2);
/// PostgreSQL takes a timeout of zero to mean none.
const NO_WAIT: Duration = Duration::from_millis(1);
const RETRY_EVERY: Duration = Duration::from_millis(100);
const STILL_LOCKED: &str = "another writer has kept the database locked for a minute";

/// It is taken first, because a transaction that began by reading would fail if another wrote
/// meanwhile.
const SQLITE_LOCK: &str = "UPDATE settings SET revision = revision WHERE name = ''";
/// Whatever the server's default, a writer must see what was committed while it waited.
const POSTGRES_BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";
/// Neither of these two blocks a reader.
const POSTGRES_SHARE_DATABASE: &str = "LOCK TABLE settings IN ROW EXCLUSIVE MODE";
/// Every writer of 0.1 takes this one, so a rolling upgrade is safe.
const POSTGRES_LOCK_DATABASE: &str = "LOCK TABLE settings IN SHARE ROW EXCLUSIVE MODE";
/// PostgreSQL's code for a lock that was not granted in time.
const LOCK_NOT_AVAILABLE: &str = "55P03";

/// One of PostgreSQL's advisory locks. It is held until the transaction ends.
#[derive(Clone, Copy)]
pub(super) enum Lock<'a> {
    /// All rows of one cluster.
    Cluster(&'a str),
    /// What belongs to no cluster: settings, findings, credentials and the change log.
    GlobalTables,
    /// The right to commit nodes that no cluster had before.
    NewNodes,
}

impl Lock<'_> {
    /// Takes it in a transaction that is already writing. Taking it again does no harm.
    pub async fn take(self, connection: &mut AnyConnection) -> Result<()> {
        if is_postgres(connection) {
            connection.execute(AssertSqlSafe(self.statement())).await?;
        }
        Ok(())
    }

    /// Servers of different releases must agree on the key.
    fn statement(self) -> String {
        let name = match self {
            Lock::Cluster(cluster) => format!("slicebook cluster {cluster}"),
            Lock::GlobalTables => "slicebook global tables".into(),
            Lock::NewNodes => "slicebook new nodes".into(),
        };
        let hash = sha256_hex(name.as_bytes());
        format!("SELECT 1 FROM pg_advisory_xact_lock(x'{}'::BIGINT)", &hash[..16])
    }
}

impl Store {
    /// For what belongs to no cluster. Clusters' writers go on meanwhile.
    pub(super) async fn begin_writing(&self) -> Result<Transaction<'static, Any>> {
        let locks = shared_database_with([Lock::GlobalTables]);
        self.begin_with_locks(&locks, WAIT_MAX).await?.context(STILL_LOCKED)
    }

    /// For one cluster's rows.
    pub(super) async fn begin_writing_cluster(
        &self,
        cluster: &str,
    ) -> Result<Transaction<'static, Any>> {
        self.begin_writing_clusters(&BTreeSet::from([cluster])).await
    }

    pub(super) async fn begin_writing_clusters(
        &self,
        clusters: &BTreeSet<&str>,
    ) -> Result<Transaction<'static, Any>> {
        let locks = shared_database_with(clusters.iter().copied().map(Lock::Cluster));
        self.begin_with_locks(&locks, WAIT_MAX).await?.context(STILL_LOCKED)
    }

    /// For background work, which goes through the clusters in turn. It gives `None` if the cluster
    /// stays locked, so that the others are not held up.
    pub(super) async fn begin_maintaining_cluster(
        &self,
        cluster: &str,
    ) -> Result<Option<Transaction<'static, Any>>> {
        let locks = shared_database_with([Lock::Cluster(cluster)]);
        self.begin_with_locks(&locks, MAINTENANCE_WAIT_MAX).await
    }

    /// Keeps out no writer but a restore. It is for partitions, which have their own locks.
    pub(super) async fn begin_writing_partitions(&self) -> Result<Transaction<'static, Any>> {
        self.begin_with_locks(POSTGRES_SHARE_DATABASE, WAIT_MAX).await?.context(STILL_LOCKED)
    }

    /// Keeps out every other writer.
    pub(super) async fn begin_writing_alone(&self) -> Result<Transaction<'static, Any>> {
        self.begin_with_locks(POSTGRES_LOCK_DATABASE, WAIT_MAX).await?.context(STILL_LOCKED)
    }

    /// Gives `None` if PostgreSQL did not grant the locks within `wait_max`.
    async fn begin_with_locks(
        &self,
        postgres_locks: &str,
        wait_max: Duration,
    ) -> Result<Option<Transaction<'static, Any>>> {
        if !self.is_postgres() {
            let mut transaction = self.pool.begin().await?;
            sqlx::query(SQLITE_LOCK).execute(&mut *transaction).await?;
            return Ok(Some(transaction));
        }
        let deadline = Instant::now() + wait_max;
        while let Some(time_left) = deadline.checked_duration_since(Instant::now()) {
            if let Ok(_permit) = self.waiting_writers.try_acquire() {
                return self.begin_on_postgres(postgres_locks, time_left).await;
            }
            // Enough connections are waiting, so this writer gives its own back between attempts.
            if let Some(transaction) = self.begin_on_postgres(postgres_locks, NO_WAIT).await? {
                return Ok(Some(transaction));
            }
            tokio::time::sleep(RETRY_EVERY).await;
        }
        Ok(None)
    }

    async fn begin_on_postgres(
        &self,
        locks: &str,
        wait_max: Duration,
    ) -> Result<Option<Transaction<'static, Any>>> {
        let mut transaction = self.pool.begin_with(POSTGRES_BEGIN).await?;
        if try_locks(&mut transaction, locks, wait_max).await? {
            return Ok(Some(transaction));
        }
        transaction.rollback().await?;
        Ok(None)
    }
}

/// The statements that take the shared lock on the database, and then `locks`.
fn shared_database_with<'a>(locks: impl IntoIterator<Item = Lock<'a>>) -> String {
    let mut statements = vec![POSTGRES_SHARE_DATABASE.to_owned()];
    statements.extend(locks.into_iter().map(Lock::statement));
    statements.join("; ")
}

/// Runs statements that take PostgreSQL's locks, and returns whether each was granted within
/// `wait_max`. If not, the transaction can only be rolled back.
pub(super) async fn try_locks(
    connection: &mut AnyConnection,
    locks: &str,
    wait_max: Duration,
) -> Result<bool> {
    let statements = format!(
        "SET LOCAL lock_timeout = {}; {locks}; SET LOCAL lock_timeout = {}",
        wait_max.max(NO_WAIT).as_millis(),
        WAIT_MAX.as_millis()
    );
    match connection.execute(AssertSqlSafe(statements)).await {
        Ok(_) => Ok(true),
        Err(sqlx::Error::Database(error))
            if error.code().as_deref() == Some(LOCK_NOT_AVAILABLE) =>
        {
            Ok(false)
        }
        Err(error) => Err(error.into()),
    }
}
