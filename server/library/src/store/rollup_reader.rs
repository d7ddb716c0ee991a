//! Keeps rollups in memory, from the earliest day that was asked for up to the latest delivery.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use rayon::prelude::*;
use slicebook_model::cluster::BatchSource;
use slicebook_model::time::{DAY, Timestamp};
use slicebook_model::usage::rollup::{DayNumber, Measurements, Rollup};
use sqlx::AnyConnection;
use tokio::task::block_in_place;

use super::inbox::{InboxPosition, read_inbox};
use super::pool::Store;
use super::rollups;
use super::row::sql_row;

/// The stored rollups in memory. Each refresh reads only what has changed.
#[derive(Default)]
pub struct RollupReader {
    pub measurements: Arc<Measurements>,
    /// The earliest time that has been asked for.
    from: Option<Timestamp>,
    clusters: BTreeMap<String, ClusterProgress>,
    inboxes: BTreeMap<NodeKey, InboxProgress>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct NodeKey {
    cluster: String,
    node: String,
}

/// How much of one cluster's rollups has been read.
#[derive(Clone, Copy)]
struct ClusterProgress {
    revision: i64,
    erasures: i64,
    first_day: DayNumber,
}

/// What has been read of one collector's deliveries that are not compacted yet.
#[derive(Default)]
struct InboxProgress {
    count: i64,
    last: InboxPosition,
    rollup: Rollup,
}

sql_row! {
    struct RollupStateRow {
        cluster: String,
        revision: i64,
        erasures: i64,
    }
}

sql_row! {
    struct RollupRow {
        node: String,
        day: DayNumber,
        source: String,
        format: i64,
        body: Vec<u8>,
    }
}

sql_row! {
    struct InboxSummaryRow {
        cluster: String,
        node: String,
        deliveries: i64,
        last_received: Timestamp,
    }
}

/// One node's day, merged over its sources.
struct NodeDay {
    node: String,
    day: DayNumber,
    rollup: Rollup,
}

impl RollupReader {
    /// Whether the day of `time` has been read.
    pub fn reaches_back_to(&self, time: Timestamp) -> bool {
        self.from.is_some_and(|from| from / DAY <= time / DAY)
    }

    /// Frees the days before that of `time`.
    pub fn forget_before(&mut self, time: Timestamp) {
        let first_day = time / DAY;
        if self.from.is_none_or(|from| from / DAY >= first_day) {
            return;
        }
        self.from = Some(time);
        for progress in self.clusters.values_mut() {
            progress.first_day = first_day;
        }
        Arc::make_mut(&mut self.measurements).forget_before(first_day);
    }

    /// Catches up with the database, back to `from`. After an error the reader must be replaced.
    pub async fn refresh(&mut self, store: &Store, from: Timestamp) -> Result<()> {
        // One snapshot of both tables, since compaction moves samples from one to the other.
        let mut transaction = store.begin_reading().await?;
        let states: Vec<RollupStateRow> =
            sqlx::query_as("SELECT cluster, revision, erasures FROM rollup_states")
                .fetch_all(&mut *transaction)
                .await?;
        if self.has_erased_rollups(&states) {
            *self = RollupReader::default();
        }
        let from = self.from.map_or(from, |earlier| earlier.min(from));
        self.from = Some(from);
        let first_day = from / DAY;

        let mut changed_nodes = BTreeSet::new();
        for RollupStateRow { cluster, revision, erasures } in states {
            let nothing_read = ClusterProgress { revision, erasures, first_day: DayNumber::MAX };
            let seen = self.clusters.get(&cluster).copied().unwrap_or(nothing_read);
            if revision != seen.revision || first_day != seen.first_day {
                let days = read_days(&mut transaction, &cluster, seen, first_day).await?;
                for NodeDay { node, day, rollup } in days {
                    let stored = Arc::make_mut(&mut self.measurements).node_mut(&cluster, &node);
                    stored.days.insert(day, Arc::new(rollup));
                    changed_nodes.insert(NodeKey { cluster: cluster.clone(), node });
                }
            }
            self.clusters.insert(cluster, ClusterProgress { revision, erasures, first_day });
        }
        self.refresh_inboxes(&mut transaction, &changed_nodes).await?;
        Ok(transaction.commit().await?)
    }

    /// Whether rollups that were read have been deleted since.
    fn has_erased_rollups(&self, states: &[RollupStateRow]) -> bool {
        self.clusters.iter().any(|(cluster, seen)| {
            !states.iter().any(|state| state.cluster == *cluster && state.erasures == seen.erasures)
        })
    }

    /// The inboxes of `changed_nodes` are read anew, since part of them may have been compacted.
    async fn refresh_inboxes(
        &mut self,
        connection: &mut AnyConnection,
        changed_nodes: &BTreeSet<NodeKey>,
    ) -> Result<()> {
        let summaries: Vec<InboxSummaryRow> = sqlx::query_as(
            "SELECT cluster, node, COUNT(*) AS deliveries, MAX(received) AS last_received \
             FROM inbox GROUP BY cluster, node",
        )
        .fetch_all(&mut *connection)
        .await?;
        let mut previous = std::mem::take(&mut self.inboxes);
        for summary in summaries {
            let key = NodeKey { cluster: summary.cluster, node: summary.node };
            let mut inbox = match previous.remove(&key) {
                Some(inbox) if !changed_nodes.contains(&key) => inbox,
                _ => InboxProgress::default(),
            };
            if summary.deliveries != inbox.count || summary.last_received != inbox.last.received {
                if !inbox.read_new(connection, &key).await? {
                    inbox = InboxProgress::default();
                    inbox.read_new(connection, &key).await?;
                }
                self.set_latest(&key, &inbox.rollup);
            }
            self.inboxes.insert(key, inbox);
        }
        for emptied in previous.into_keys() {
            let stored =
                Arc::make_mut(&mut self.measurements).node_mut(&emptied.cluster, &emptied.node);
            stored.latest = Arc::default();
        }
        Ok(())
    }

    /// Gives a node the rollup of its inbox, less what its stored days already cover.
    fn set_latest(&mut self, key: &NodeKey, inbox_rollup: &Rollup) {
        let stored = Arc::make_mut(&mut self.measurements).node_mut(&key.cluster, &key.node);
        let overlapping_days = inbox_rollup
            .hull()
            .into_iter()
            .flat_map(|hull| stored.days.range(hull.start / DAY..=hull.end / DAY))
            .map(|(_, rollup)| &**rollup);
        stored.latest = Arc::new(inbox_rollup.clone().excluding(overlapping_days));
    }
}

/// Reads the days that have changed since `seen`, and those before the first that was read.
async fn read_days(
    connection: &mut AnyConnection,
    cluster: &str,
    seen: ClusterProgress,
    first_day: DayNumber,
) -> Result<Vec<NodeDay>> {
    // `day + 0` makes the planner use the index by revision.
    let mut rows: Vec<RollupRow> = sqlx::query_as(
        "SELECT node, day, source, format, body FROM rollups \
         WHERE cluster = $1 AND day >= $2 AND day < $3 \
         UNION ALL \
         SELECT node, day, source, format, body FROM rollups \
         WHERE cluster = $1 AND (day, node) IN \
         (SELECT day, node FROM rollups WHERE cluster = $1 AND revision > $4 AND day + 0 >= $3)",
    )
    .bind(cluster)
    .bind(first_day)
    .bind(seen.first_day)
    .bind(seen.revision)
    .fetch_all(connection)
    .await?;
    rows.sort_by_cached_key(|row| (row.node.clone(), row.day, Reverse(priority(&row.source))));
    block_in_place(|| {
        rows.par_chunk_by(|a, b| a.node == b.node && a.day == b.day).map(merge_sources).collect()
    })
}

/// A collector's own readings count first, then a file that someone chose, then Prometheus.
fn priority(source: &str) -> u8 {
    match source.parse() {
        Ok(BatchSource::Node | BatchSource::Watch) => 2,
        Ok(BatchSource::Files) => 1,
        Ok(BatchSource::Prometheus) | Err(_) => 0,
    }
}

/// `rows` are of one node and day, in order of priority.
fn merge_sources(rows: &[RollupRow]) -> Result<NodeDay> {
    let mut parts = rows
        .iter()
        .map(|row| rollups::decode(row.format, &row.body))
        .collect::<Result<Vec<_>>>()?;
    let rollup = if parts.len() == 1 { parts.remove(0) } else { Rollup::merged(parts) };
    Ok(NodeDay { node: rows[0].node.clone(), day: rows[0].day, rollup })
}

impl InboxProgress {
    /// Adds the deliveries after the last one that was read. Returns false, and adds nothing, if
    /// that one is no longer at its position.
    async fn read_new(&mut self, connection: &mut AnyConnection, key: &NodeKey) -> Result<bool> {
        let offset = (self.count - 1).max(0);
        let rows = read_inbox(connection, &key.cluster, &key.node, offset, i64::MAX).await?;
        let new_rows = match rows.split_first() {
            _ if self.count == 0 => &rows[..],
            Some((first, rest)) if first.position() == self.last => rest,
            _ => return Ok(false),
        };
        let parts: Vec<Rollup> = block_in_place(|| {
            new_rows.par_iter().map(|row| Ok(row.decode()?.rollup())).collect::<Result<_>>()
        })?;
        let so_far = std::mem::take(&mut self.rollup);
        self.rollup = Rollup::merged(std::iter::once(so_far).chain(parts));
        self.count += new_rows.len() as i64;
        if let Some(last) = rows.last() {
            self.last = last.position();
        }
        Ok(true)
    }
}
