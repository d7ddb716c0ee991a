//! Measurements in memory: from the earliest day that has been asked about, up to the latest delivery.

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

use super::usage::delivered;
use super::{Store, rollups};

/// When it was received, and its epoch and sequence.
type DeliveryKey = (i64, i64, i64);

#[derive(Default)]
pub struct RollupReader {
    pub measurements: Arc<Measurements>,
    /// The earliest time that has been asked about.
    from: Option<Timestamp>,
    clusters: BTreeMap<String, Followed>,
    inboxes: BTreeMap<(String, String), Inbox>,
}

#[derive(Clone, Copy)]
struct Followed {
    revision: i64,
    erasures: i64,
    first_day: DayNumber,
}

/// What has been read of one collector's deliveries that are not packed yet.
#[derive(Default)]
struct Inbox {
    count: i64,
    last: DeliveryKey,
    digest: Rollup,
}

/// A collector's own readings count first, then a sheet that someone chose, then Prometheus.
fn rank(source: &str) -> u8 {
    match source.parse() {
        Ok(BatchSource::Node | BatchSource::Watch) => 2,
        Ok(BatchSource::Files) => 1,
        _ => 0,
    }
}

impl RollupReader {
    pub fn reaches_back_to(&self, from: Timestamp) -> bool {
        self.from.is_some_and(|own| own / DAY <= from / DAY)
    }

    pub fn forget_before(&mut self, from: Timestamp) {
        if self.from.is_some_and(|own| own / DAY < from / DAY) {
            self.from = Some(from);
            for followed in self.clusters.values_mut() {
                followed.first_day = from / DAY;
            }
            Arc::make_mut(&mut self.measurements).forget_before(from / DAY);
        }
    }

    /// After an error it must not be used again.
    pub async fn refresh(&mut self, store: &Store, from: Timestamp) -> Result<()> {
        // One view of both tables, since compaction moves samples from one to the other.
        let mut transaction = store.begin_reading().await?;
        let states: Vec<(String, i64, i64)> =
            sqlx::query_as("SELECT cluster, revision, erasures FROM rollup_states")
                .fetch_all(&mut *transaction)
                .await?;
        let is_kept = |(cluster, seen): (&String, &Followed)| {
            states.iter().any(|state| (&state.0, state.2) == (cluster, seen.erasures))
        };
        if !self.clusters.iter().all(is_kept) {
            *self = RollupReader::default();
        }
        let from = *self.from.insert(self.from.map_or(from, |own| own.min(from)));
        let mut refiled = BTreeSet::new();
        for (cluster, revision, erasures) in states {
            let seen = self.clusters.get(&cluster).copied().unwrap_or(Followed {
                revision,
                erasures,
                first_day: DayNumber::MAX,
            });
            let first_day = from / DAY;
            if (revision, first_day) != (seen.revision, seen.first_day) {
                let nodes = self.read_days(&mut transaction, &cluster, seen, first_day).await?;
                refiled.extend(nodes.into_iter().map(|node| (cluster.clone(), node)));
            }
            self.clusters.insert(cluster, Followed { revision, erasures, first_day });
        }
        self.read_inboxes(&mut transaction, &refiled).await?;
        Ok(transaction.commit().await?)
    }

    /// Those that have changed, and those before the first that was read. Returns their nodes.
    async fn read_days(
        &mut self,
        connection: &mut AnyConnection,
        cluster: &str,
        seen: Followed,
        first_day: DayNumber,
    ) -> Result<Vec<String>> {
        let query = sqlx::query_as(
            "SELECT node, day, source, format, body FROM rollups WHERE cluster = $1 AND day >= $2 AND day < $3 \
             UNION ALL SELECT node, day, source, format, body FROM rollups WHERE cluster = $1 AND (day, node) IN \
             (SELECT day, node FROM rollups WHERE cluster = $1 AND revision > $4 AND day + 0 >= $3)",
        );
        let query = query.bind(cluster).bind(first_day).bind(seen.first_day).bind(seen.revision);
        let mut rows: Vec<(String, DayNumber, String, i64, Vec<u8>)> =
            query.fetch_all(connection).await?;
        rows.sort_by_cached_key(|(node, day, source, ..)| {
            (node.clone(), *day, Reverse(rank(source)))
        });
        let days = block_in_place(|| {
            let day = |sources: &[(String, DayNumber, String, i64, Vec<u8>)]| {
                let mut parts = sources
                    .iter()
                    .map(|row| rollups::unpack(row.3, &row.4))
                    .collect::<Result<Vec<_>>>()?;
                let digest = if parts.len() == 1 { parts.remove(0) } else { Rollup::merged(parts) };
                Ok((sources[0].0.clone(), sources[0].1, digest))
            };
            rows.par_chunk_by(|a, b| (&a.0, a.1) == (&b.0, b.1))
                .map(day)
                .collect::<Result<Vec<_>>>()
        })?;
        let file = |(node, day, digest): (String, DayNumber, Rollup)| {
            Arc::make_mut(&mut self.measurements)
                .node_mut(cluster, &node)
                .days
                .insert(day, Arc::new(digest));
            node
        };
        Ok(days.into_iter().map(file).collect())
    }

    async fn read_inboxes(
        &mut self,
        connection: &mut AnyConnection,
        refiled: &BTreeSet<(String, String)>,
    ) -> Result<()> {
        let query = sqlx::query_as(
            "SELECT cluster, node, COUNT(*), MAX(received) FROM inbox GROUP BY cluster, node",
        );
        let counts: Vec<(String, String, i64, i64)> = query.fetch_all(&mut *connection).await?;
        let mut before = std::mem::take(&mut self.inboxes);
        for (cluster, node, count, latest) in counts {
            let key = (cluster, node);
            let mut inbox =
                before.remove(&key).filter(|_| !refiled.contains(&key)).unwrap_or_default();
            if (count, latest) != (inbox.count, inbox.last.0) {
                if !inbox.read_on(connection, &key).await? {
                    inbox = Inbox::default();
                    inbox.read_on(connection, &key).await?;
                }
                let journal = Arc::make_mut(&mut self.measurements).node_mut(&key.0, &key.1);
                let days = inbox
                    .digest
                    .hull()
                    .into_iter()
                    .flat_map(|hull| journal.days.range(hull.start / DAY..=hull.end / DAY));
                journal.latest =
                    Arc::new(inbox.digest.clone().excluding(days.map(|(_, digest)| &**digest)));
            }
            self.inboxes.insert(key, inbox);
        }
        for (cluster, node) in before.into_keys() {
            Arc::make_mut(&mut self.measurements).node_mut(&cluster, &node).latest = Arc::default();
        }
        Ok(())
    }
}

impl Inbox {
    /// Adds the deliveries after the last one. Returns false if that is no longer where it was.
    async fn read_on(
        &mut self,
        connection: &mut AnyConnection,
        (cluster, node): &(String, String),
    ) -> Result<bool> {
        let query = sqlx::query_as(
            "SELECT received, epoch, sequence, body FROM inbox WHERE cluster = $1 AND node = $2 \
             ORDER BY received, epoch, sequence LIMIT $3 OFFSET $4",
        );
        let query = query.bind(cluster).bind(node).bind(i64::MAX).bind((self.count - 1).max(0));
        let rows: Vec<(i64, i64, i64, Vec<u8>)> = query.fetch_all(connection).await?;
        let key = |row: &(i64, i64, i64, _)| (row.0, row.1, row.2);
        let new = match rows.split_first() {
            _ if self.count == 0 => &rows[..],
            Some((first, rest)) if key(first) == self.last => rest,
            _ => return Ok(false),
        };
        let parts = block_in_place(|| {
            new.par_iter().map(|row| Ok(delivered(&row.3)?.rollup())).collect::<Result<Vec<_>>>()
        })?;
        self.digest = Rollup::merged([std::mem::take(&mut self.digest)].into_iter().chain(parts));
        self.count += new.len() as i64;
        self.last = rows.last().map_or(self.last, key);
        Ok(true)
    }
}
