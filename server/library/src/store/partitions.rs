//! Creates and drops PostgreSQL's partitions of samples, traces and rollups. SQLite has none.
//!
//! A partition has 28 days of all clusters. The first migration defines the SQL function that
//! creates them, and so their names.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use slicebook_model::time::{DAY, Timestamp};
use slicebook_model::usage::rollup::DayNumber;
use sqlx::{AnyConnection, Executor};

use super::location::is_postgres;
use super::locks::try_locks;
use super::pool::Store;
use super::row::sql_row;

const DAYS_PER_PARTITION: i64 = 28;
/// A drop needs its table to itself, and everyone else queues behind it while it waits.
const DROP_WAIT_MAX: Duration = Duration::from_millis(20);
/// It blocks nothing but a drop.
const LOCK_AGAINST_DROPS: &str =
    "LOCK TABLE ONLY usage, ONLY traces, ONLY rollups IN ACCESS SHARE MODE";
/// It blocks others who create or drop a partition, and no reader or writer of rows.
const LOCK_FOR_CREATING: &str =
    "LOCK TABLE ONLY usage, ONLY traces, ONLY rollups IN SHARE UPDATE EXCLUSIVE MODE";

/// A table that is partitioned by time.
#[derive(Clone, Copy)]
pub(super) enum PartitionedTable {
    Usage,
    Traces,
    Rollups,
}

impl PartitionedTable {
    const ALL: [PartitionedTable; 3] =
        [PartitionedTable::Usage, PartitionedTable::Traces, PartitionedTable::Rollups];

    pub fn name(self) -> &'static str {
        match self {
            PartitionedTable::Usage => "usage",
            PartitionedTable::Traces => "traces",
            PartitionedTable::Rollups => "rollups",
        }
    }

    /// Makes sure that the partition for `time` exists until the transaction ends.
    pub async fn make_partition(
        self,
        connection: &mut AnyConnection,
        time: Timestamp,
    ) -> Result<()> {
        if !is_postgres(connection) {
            return Ok(());
        }
        prevent_drops(connection).await?;
        let exists: bool = sqlx::query_scalar(
            "SELECT to_regclass($1 || to_char(DATE '1970-01-01' + $2::INTEGER, '\"_\"YYYYMMDD')) \
             IS NOT NULL",
        )
        .bind(self.name())
        .bind(first_day_of_partition(time))
        .fetch_one(&mut *connection)
        .await?;
        if !exists {
            connection.execute(LOCK_FOR_CREATING).await?;
            sqlx::query("SELECT 1 FROM make_partitions($1)").bind(time).execute(connection).await?;
        }
        Ok(())
    }
}

fn first_day_of_partition(time: Timestamp) -> DayNumber {
    time / DAY / DAYS_PER_PARTITION * DAYS_PER_PARTITION
}

/// Makes sure that every table's partition for `time` exists until the transaction ends.
pub(super) async fn make_partitions(connection: &mut AnyConnection, time: Timestamp) -> Result<()> {
    for table in PartitionedTable::ALL {
        table.make_partition(connection, time).await?;
    }
    Ok(())
}

/// Keeps every partition until the transaction ends. A snapshot alone does not.
pub(super) async fn prevent_drops(connection: &mut AnyConnection) -> Result<()> {
    if is_postgres(connection) {
        connection.execute(LOCK_AGAINST_DROPS).await?;
    }
    Ok(())
}

/// The days before which rows have expired.
#[derive(Clone, Copy)]
pub(super) struct ExpiryLimits {
    /// For all usage of all clusters.
    pub first_kept_day: DayNumber,
    /// Samples also expire this many days before their own cluster's newest.
    pub sample_days: i64,
}

sql_row! {
    struct PartitionRow {
        /// Quoted as SQL needs it.
        name: String,
        first_day: DayNumber,
    }
}

impl PartitionRow {
    fn end_day(&self) -> DayNumber {
        self.first_day + DAYS_PER_PARTITION
    }

    /// Whether some cluster keeps samples that lie in this partition of `usage`.
    async fn has_kept_samples(
        &self,
        connection: &mut AnyConnection,
        limits: ExpiryLimits,
    ) -> Result<bool> {
        let kept = sqlx::query(
            "SELECT 1 FROM usage LEFT JOIN rollup_states USING (cluster) \
             WHERE ends >= $1 AND ends < $2 AND ends > GREATEST($3, newest_day - $4) * $5 LIMIT 1",
        )
        .bind(self.first_day * DAY)
        .bind(self.end_day() * DAY)
        .bind(limits.first_kept_day)
        .bind(limits.sample_days)
        .bind(DAY)
        .fetch_optional(connection)
        .await?;
        Ok(kept.is_some())
    }

    /// Tells running servers that the rollups in this partition are gone.
    async fn count_erasures(&self, connection: &mut AnyConnection) -> Result<()> {
        sqlx::query(
            "UPDATE rollup_states SET erasures = erasures + 1 WHERE EXISTS (SELECT 1 FROM rollups \
             WHERE rollups.cluster = rollup_states.cluster AND day >= $1 AND day < $2)",
        )
        .bind(self.first_day)
        .bind(self.end_day())
        .execute(connection)
        .await?;
        Ok(())
    }
}

impl Store {
    /// Creates partitions ahead of a long transaction. Created inside it, they would be out of
    /// other clusters' reach until it ends.
    pub(super) async fn make_partitions_ahead(&self, times: &[Timestamp]) -> Result<()> {
        if !self.is_postgres() || times.is_empty() {
            return Ok(());
        }
        let first_days: BTreeSet<DayNumber> =
            times.iter().copied().map(first_day_of_partition).collect();
        let mut transaction = self.begin_writing_partitions().await?;
        for day in first_days {
            make_partitions(&mut transaction, day * DAY).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Drops the partitions in which everything has expired. One whose table is in use is left for
    /// a later call.
    pub(super) async fn drop_expired_partitions(&self, limits: ExpiryLimits) -> Result<()> {
        if !self.is_postgres() {
            return Ok(());
        }
        let states = self.rollup_states().await?;
        let newest_day = states.iter().map(|state| state.newest_day).max().unwrap_or(0);
        let first_sample_day = limits.first_kept_day.max(newest_day - limits.sample_days);
        for table in PartitionedTable::ALL {
            let first_kept_day = match table {
                PartitionedTable::Usage => first_sample_day,
                PartitionedTable::Traces | PartitionedTable::Rollups => limits.first_kept_day,
            };
            for partition in self.partitions_of(table).await? {
                if partition.end_day() <= first_kept_day {
                    self.drop_partition(table, &partition, limits).await?;
                }
            }
        }
        Ok(())
    }

    async fn partitions_of(&self, table: PartitionedTable) -> Result<Vec<PartitionRow>> {
        let query = sqlx::query_as(
            "SELECT inhrelid::regclass::TEXT AS name, \
             (to_date(RIGHT(relname, 8), 'YYYYMMDD') - DATE '1970-01-01')::BIGINT AS first_day \
             FROM pg_inherits JOIN pg_class ON pg_class.oid = inhrelid \
             WHERE inhparent = to_regclass($1) AND relname ~ '_[0-9]{8}$'",
        );
        Ok(query.bind(table.name()).fetch_all(&self.pool).await?)
    }

    async fn drop_partition(
        &self,
        table: PartitionedTable,
        partition: &PartitionRow,
        limits: ExpiryLimits,
    ) -> Result<()> {
        let mut transaction = self.begin_writing_partitions().await?;
        // A cluster that has stopped keeps its last samples for ever, so look before locking.
        let has_samples = matches!(table, PartitionedTable::Usage);
        if has_samples && partition.has_kept_samples(&mut transaction, limits).await? {
            return Ok(());
        }
        let lock = format!("LOCK TABLE ONLY {} IN ACCESS EXCLUSIVE MODE", table.name());
        if !try_locks(&mut transaction, &lock, DROP_WAIT_MAX).await? {
            return Ok(());
        }
        // Another cluster may have written to it since.
        if has_samples && partition.has_kept_samples(&mut transaction, limits).await? {
            return Ok(());
        }
        if matches!(table, PartitionedTable::Rollups) {
            partition.count_erasures(&mut transaction).await?;
        }
        // Another server may have dropped it, and a vacuum may have it locked.
        let statement = format!("DROP TABLE IF EXISTS {}", partition.name);
        if try_locks(&mut transaction, &statement, DROP_WAIT_MAX).await? {
            transaction.commit().await?;
        }
        Ok(())
    }
}
