//! Lets the accounting, which knows no async, read and write segments in the database.

use std::collections::HashMap;
use std::io::Write;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use slicebook_accounting::history::{SegmentError, SegmentId, SegmentPart, SegmentStore};
use tokio::runtime::Handle;
use tokio::task::block_in_place;

use crate::store::{Store, with_database_timeout};

/// The database's segments.
pub(super) struct DatabaseSegments {
    store: Store,
    runtime: Handle,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// What the database would not take, as when it is full or may only be read. Answers go on.
    unwritten: HashMap<(SegmentId, SegmentPart), Vec<u8>>,
    /// Those whose facts turned out to be missing or damaged.
    damaged: Vec<SegmentId>,
}

/// With a checksum, so that damage is found.
pub(super) fn compress(bytes: &[u8]) -> Vec<u8> {
    let compressed = || {
        let mut encoder = zstd::Encoder::new(Vec::new(), 1)?;
        encoder.include_checksum(true)?;
        encoder.set_pledged_src_size(Some(bytes.len() as u64))?;
        encoder.write_all(bytes)?;
        encoder.finish()
    };
    compressed().expect("compressing into memory cannot fail")
}

impl DatabaseSegments {
    pub fn new(store: Store) -> DatabaseSegments {
        DatabaseSegments { store, runtime: Handle::current(), state: Mutex::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait_for<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T, SegmentError> {
        let result = block_in_place(|| self.runtime.block_on(with_database_timeout(work)));
        result.map_err(|error| SegmentError::Storage(format!("{error:#}")))
    }

    pub fn take_damaged(&self) -> Vec<SegmentId> {
        std::mem::take(&mut self.state().damaged)
    }

    /// Tries again to write what the database would not take.
    pub async fn flush(&self) -> Result<()> {
        loop {
            let next = self.state().unwritten.iter().next().map(|(&key, body)| (key, body.clone()));
            let Some(((id, part), body)) = next else { return Ok(()) };
            self.store.write_segment_part(id, part, &body).await?;
            self.state().unwritten.remove(&(id, part));
        }
    }
}

impl SegmentStore for DatabaseSegments {
    fn read(&self, id: SegmentId, part: SegmentPart) -> Result<Option<Vec<u8>>, SegmentError> {
        let mut body = self.state().unwritten.get(&(id, part)).cloned();
        if body.is_none() {
            body = self.wait_for(self.store.read_segment_part(id, part))?;
        }
        if let Some(body) = body {
            match zstd::decode_all(&body[..]) {
                Ok(bytes) => return Ok(Some(bytes)),
                Err(_) => self.wait_for(self.store.delete_segment_part(id, part))?,
            }
        }
        if matches!(part, SegmentPart::Nodes | SegmentPart::Pods) {
            self.state().damaged.push(id);
        }
        Ok(None)
    }

    fn write(&self, id: SegmentId, part: SegmentPart, bytes: &[u8]) -> Result<(), SegmentError> {
        let body = compress(bytes);
        // After one failure the others would only wait as long.
        let has_failed = !self.state().unwritten.is_empty();
        if has_failed || self.wait_for(self.store.write_segment_part(id, part, &body)).is_err() {
            self.state().unwritten.insert((id, part), body);
        }
        Ok(())
    }
}
