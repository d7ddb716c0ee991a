//! Deliveries on disk, a file each, until the server has them.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use slicebook_model::time::Span;

/// A file takes at least this much of a disk.
const BLOCK_BYTES: u64 = 4096;
/// No collector counts this far, and one that went on from there could overflow.
const ORDER_MAX: u64 = 1 << 60;
const UNFINISHED: &str = "unfinished";
const REFUSED: &str = "refused";

/// Its file's name holds its period, so that even a ruined file becomes a dated gap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SpoolEntry {
    pub order: u64,
    pub covered: Span,
    bytes: u64,
}

impl SpoolEntry {
    fn name(&self) -> String {
        format!("{:012}-{}-{}.batch", self.order, self.covered.start, self.covered.end)
    }

    fn of(file: &fs::DirEntry) -> Option<SpoolEntry> {
        let name = file.file_name().into_string().ok()?;
        let [order, start, end] = *name.strip_suffix(".batch")?.split('-').collect::<Vec<_>>()
        else {
            return None;
        };
        let covered = Span::new(start.parse().ok()?, end.parse().ok()?).clamped(Span::ALWAYS);
        let entry = SpoolEntry {
            order: order.parse().ok()?,
            covered,
            bytes: on_disk(file.metadata().ok()?.len()),
        };
        (entry.name() == name && entry.order < ORDER_MAX).then_some(entry)
    }
}

fn on_disk(bytes: u64) -> u64 {
    bytes.max(1).next_multiple_of(BLOCK_BYTES)
}

/// The oldest first.
fn entries(folder: &Path) -> io::Result<Vec<SpoolEntry>> {
    let mut entries: Vec<SpoolEntry> =
        fs::read_dir(folder)?.flatten().filter_map(|file| SpoolEntry::of(&file)).collect();
    entries.sort_unstable();
    Ok(entries)
}

pub enum PushError {
    Full,
    Disk(io::Error),
}

pub struct Spool {
    folder: PathBuf,
    /// Also holds the lock.
    handle: File,
    bytes_max: u64,
    waiting: VecDeque<SpoolEntry>,
    refused: VecDeque<SpoolEntry>,
    pub bytes: u64,
    pub next_order: u64,
}

impl Spool {
    pub fn open(folder: &Path, bytes_max: u64) -> Result<Spool> {
        let open = || {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(folder.join(REFUSED))?;
            anyhow::Ok((File::open(folder)?, entries(folder)?, entries(&folder.join(REFUSED))?))
        };
        let name = folder.display();
        let (handle, waiting, refused) = open().with_context(|| {
            format!("the spool {name} cannot be opened. Choose another folder with --spool")
        })?;
        handle.try_lock().ok().with_context(|| {
            format!(
                "another collector is using the spool {name}. Give this one its own with --spool"
            )
        })?;
        Ok(Spool {
            folder: folder.into(),
            handle,
            bytes_max,
            bytes: waiting.iter().map(|entry| entry.bytes).sum(),
            next_order: waiting
                .iter()
                .chain(&refused)
                .map(|entry| entry.order + 1)
                .max()
                .unwrap_or(0),
            waiting: waiting.into(),
            refused: refused.into(),
        })
    }

    pub fn waiting(&self) -> &VecDeque<SpoolEntry> {
        &self.waiting
    }

    pub fn path(&self, entry: &SpoolEntry) -> PathBuf {
        self.folder.join(entry.name())
    }

    /// When it is full the newest is turned away, since changes are of no use without what came before them.
    pub fn push(&mut self, covered: Span, packed: &[u8]) -> Result<(), PushError> {
        let entry =
            SpoolEntry { order: self.next_order, covered, bytes: on_disk(packed.len() as u64) };
        if self.bytes + entry.bytes > self.bytes_max && !self.waiting.is_empty() {
            return Err(PushError::Full);
        }
        self.next_order += 1;
        let unfinished = self.folder.join(UNFINISHED);
        let write = || {
            let mut file = File::create(&unfinished)?;
            file.write_all(packed)?;
            file.sync_all()?;
            fs::rename(&unfinished, self.path(&entry))?;
            self.handle.sync_all()
        };
        if let Err(error) = write() {
            _ = fs::remove_file(&unfinished);
            return Err(PushError::Disk(error));
        }
        self.bytes += entry.bytes;
        self.waiting.push_back(entry);
        Ok(())
    }

    fn forget(&mut self, entry: &SpoolEntry) {
        if let Ok(place) = self.waiting.binary_search(entry) {
            self.waiting.remove(place);
            self.bytes -= entry.bytes;
        }
    }

    /// If the file stays it is sent again after a restart, which does no harm.
    pub fn remove(&mut self, entry: &SpoolEntry) {
        _ = fs::remove_file(self.path(entry));
        self.forget(entry);
    }

    /// Keeps the latest of those that could not be delivered, within a further quarter of the limit.
    pub fn set_aside(&mut self, entry: &SpoolEntry) {
        let aside = self.folder.join(REFUSED);
        _ = fs::rename(self.path(entry), aside.join(entry.name()));
        self.forget(entry);
        self.refused.push_back(*entry);
        let mut bytes: u64 = self.refused.iter().map(|entry| entry.bytes).sum();
        while let Some(oldest) = self.refused.pop_front_if(|_| bytes > self.bytes_max / 4) {
            _ = fs::remove_file(aside.join(oldest.name()));
            bytes -= oldest.bytes;
        }
    }
}

#[cfg(test)]
mod tests {
    use slicebook_test_kit::fuzz::fuzz;

    use super::*;

    #[test]
    fn a_stray_file_of_any_name_neither_hides_nor_overtakes_a_new_batch() {
        fuzz(&["000000000007-1790000000-1790000060.batch"], 300, |name| {
            let folder = tempfile::tempdir().unwrap();
            _ = fs::write(folder.path().join(name), "stray");
            let mut spool = Spool::open(folder.path(), 1 << 20).unwrap();
            assert!([1, 2].into_iter().all(|end| spool.push(Span::new(0, end), b"new").is_ok()));
            let found = entries(folder.path()).unwrap();
            assert_eq!(*spool.waiting(), found);
            assert_eq!(found.last().unwrap().covered, Span::new(0, 2));
            found.len() == 3
        });
    }
}
