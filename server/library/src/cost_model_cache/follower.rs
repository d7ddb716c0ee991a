//! Follows one cluster's blocks into its segments and its head, and stores how far it has got.

use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use slicebook_accounting::history::{ClusterHistory, PODS_PER_SEGMENT};
use slicebook_model::time::Timestamp;
use tokio::task::block_in_place;

use super::segment_store::{DatabaseSegments, compress};
use crate::store::{Checkpoint, HeadState, Store};

/// While more blocks are waiting, a head is sealed from this size on, up to where those begin.
const HEAD_SIZE_TO_SEAL: usize = 250_000;
/// From this size on it is sealed wherever they begin, though they may then change its segments.
const HEAD_SIZE_MAX: usize = 1_000_000;
/// A start reads the blocks since the last checkpoint, so one is stored after so many objects.
const OBJECTS_PER_CHECKPOINT: usize = 20_000;
const PROGRESS_EVERY: Duration = Duration::from_secs(2);

/// One cluster's history, as far as one revision of its blocks.
#[derive(Clone)]
pub(super) struct ClusterFollower {
    name: String,
    pub history: ClusterHistory,
    pub revision: i64,
    removals: i64,
    pub kept_since: Timestamp,
    /// That of the stored checkpoint which it goes on from.
    generation: Option<i64>,
    objects_since_checkpoint: usize,
    /// It has taken blocks, and has not yet sealed what they finish or change.
    is_unsealed: bool,
}

impl ClusterFollower {
    pub fn new(name: &str, removals: i64) -> ClusterFollower {
        ClusterFollower {
            name: name.into(),
            history: ClusterHistory::new(name, PODS_PER_SEGMENT),
            revision: 0,
            removals,
            kept_since: 0,
            generation: None,
            objects_since_checkpoint: 0,
            is_unsealed: false,
        }
    }

    pub fn is_up_to_date(&self, state: HeadState, latest_revision: i64) -> bool {
        self.removals == state.removals
            && self.generation == state.generation
            && self.kept_since == state.kept_since
            && self.revision >= latest_revision
            && !self.is_unsealed
    }

    /// It can be cancelled or killed at any point, and goes on from its last checkpoint.
    pub async fn catch_up(
        &mut self,
        store: &Store,
        segments: &DatabaseSegments,
        state: HeadState,
        latest_revision: i64,
    ) -> Result<()> {
        if self.removals != state.removals || self.generation != state.generation {
            self.start_from(store, state).await?;
        }
        self.kept_since = state.kept_since;
        if self.history.expire_before(state.kept_since) && self.revision > 0 && !self.is_unsealed {
            self.store_checkpoint(store, segments).await;
        }
        let mut progress = Progress::new(&self.name, self.revision, latest_revision);
        while self.revision < latest_revision {
            let Some(page) = store.next_blocks(&self.name, self.revision).await? else {
                // The latest revision was that of a removal or an expiry.
                self.revision = latest_revision;
                break;
            };
            block_in_place(|| {
                let batches = page.decode()?;
                self.objects_since_checkpoint +=
                    batches.iter().flat_map(|it| it.all_objects()).count();
                self.history.add(batches.into_iter().map(anyhow::Ok))
            })?;
            self.revision = page.revision;
            self.is_unsealed = true;

            let size = self.history.head_size();
            if size >= HEAD_SIZE_MAX {
                self.seal(store, segments, crate::now()).await?;
            } else if let Some(next_start) = page.next_start
                && size >= HEAD_SIZE_TO_SEAL
                && !self.history.has_late_data()
            {
                self.seal(store, segments, next_start.min(crate::now())).await?;
            }
            progress.show(self.revision);
        }
        let has_sealed = self.seal(store, segments, crate::now()).await?;
        if !has_sealed && self.objects_since_checkpoint >= OBJECTS_PER_CHECKPOINT {
            self.store_checkpoint(store, segments).await;
        }
        self.is_unsealed = false;
        Ok(())
    }

    /// Takes over the stored checkpoint, which may be another server's, or else begins anew.
    async fn start_from(&mut self, store: &Store, state: HeadState) -> Result<()> {
        let mut follower = ClusterFollower::new(&self.name, state.removals);
        if let Some(generation) = state.generation
            && let Some(stored) = store.read_head(&self.name, generation).await?
        {
            // One that cannot be read is replaced in the same way as an outdated one.
            follower.generation = Some(stored.generation);
            let bytes = zstd::decode_all(&stored.body[..]).unwrap_or_default();
            if let Ok(history) = block_in_place(|| {
                ClusterHistory::from_checkpoint(&self.name, PODS_PER_SEGMENT, &bytes)
            }) {
                follower.history = history;
                follower.revision = stored.revision;
            }
        }
        *self = follower;
        Ok(())
    }

    /// Returns whether there was anything to seal.
    async fn seal(
        &mut self,
        store: &Store,
        segments: &DatabaseSegments,
        horizon: Timestamp,
    ) -> Result<bool> {
        let has_sealed = block_in_place(|| self.history.seal(horizon, segments))?;
        if has_sealed {
            self.store_checkpoint(store, segments).await;
        }
        Ok(has_sealed)
    }

    /// A failure only makes the next start slower.
    async fn store_checkpoint(&mut self, store: &Store, segments: &DatabaseSegments) {
        let checkpoint = Checkpoint {
            revision: self.revision,
            removals: self.removals,
            segments: self.history.segments().iter().map(|segment| segment.id).collect(),
            body: block_in_place(|| compress(&self.history.checkpoint())),
        };
        self.objects_since_checkpoint = 0;
        let stored = async {
            segments.flush().await?;
            store.replace_head(&self.name, self.generation, &checkpoint).await
        };
        match stored.await {
            Ok(Some(generation)) => self.generation = Some(generation),
            // Another server came first, and the next refresh takes over its checkpoint.
            Ok(None) => {}
            Err(error) => {
                tracing::warn!("the segments of {} cannot be stored: {error:#}", self.name)
            }
        }
    }
}

/// Tells of work that takes more than a moment: by a bar on a terminal, and in a server's log.
struct Progress {
    cluster: String,
    first_revision: i64,
    revisions: i64,
    shown_at: Instant,
    bar: Option<ProgressBar>,
}

impl Progress {
    fn new(cluster: &str, first_revision: i64, last_revision: i64) -> Progress {
        let revisions = (last_revision - first_revision).max(1);
        Progress {
            cluster: cluster.into(),
            first_revision,
            revisions,
            shown_at: Instant::now(),
            bar: None,
        }
    }

    fn show(&mut self, revision: i64) {
        if self.shown_at.elapsed() < PROGRESS_EVERY {
            return;
        }
        self.shown_at = Instant::now();
        let percent = (100 * (revision - self.first_revision) / self.revisions).min(100);
        let message = format!("indexing the history of {}", self.cluster);
        if tracing::enabled!(tracing::Level::INFO) {
            tracing::info!("{message}: {percent}%");
            return;
        }
        let bar = self.bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}%");
            ProgressBar::new(100)
                .with_style(style.expect("it is a valid template"))
                .with_message(message)
        });
        bar.set_position(percent as u64);
    }
}
