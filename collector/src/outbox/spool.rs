//! Keeps deliveries on disk, one file each, until the server has them.

use std::collections::VecDeque;
use std::fmt;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use slicebook_model::time::Span;

/// A file takes a multiple of this on disk.
const DISK_BLOCK_BYTES: u64 = 4096;
/// No collector counts this far, and one that went on from a stray file's number could overflow.
const ORDER_MAX: u64 = 1 << 60;
/// A delivery is written to this file, and renamed once it is complete.
const UNFINISHED_FILE: &str = "unfinished";
/// Deliveries that were given up are kept in this folder, for diagnosis.
const SET_ASIDE_FOLDER: &str = "refused";

/// One spooled delivery. Its file's name has its period, so even a damaged one becomes a dated gap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SpoolEntry {
    pub order: u64,
    pub covered: Span,
    bytes: u64,
}

impl SpoolEntry {
    fn file_name(&self) -> String {
        format!("{:012}-{}-{}.batch", self.order, self.covered.start, self.covered.end)
    }

    /// `None` for a file that a spool did not write.
    fn from_file(file: &fs::DirEntry) -> Option<SpoolEntry> {
        let name = file.file_name().into_string().ok()?;
        let parts: Vec<&str> = name.strip_suffix(".batch")?.split('-').collect();
        let [order, start, end] = parts[..] else { return None };
        let entry = SpoolEntry {
            order: order.parse().ok()?,
            covered: Span::new(start.parse().ok()?, end.parse().ok()?).clamped(Span::ALWAYS),
            bytes: size_on_disk(file.metadata().ok()?.len()),
        };
        (entry.file_name() == name && entry.order < ORDER_MAX).then_some(entry)
    }
}

fn size_on_disk(bytes: u64) -> u64 {
    bytes.max(1).next_multiple_of(DISK_BLOCK_BYTES)
}

/// Oldest first.
fn read_entries(folder: &Path) -> io::Result<Vec<SpoolEntry>> {
    let mut entries: Vec<SpoolEntry> =
        fs::read_dir(folder)?.flatten().filter_map(|file| SpoolEntry::from_file(&file)).collect();
    entries.sort_unstable();
    Ok(entries)
}

/// Why a delivery was not spooled.
pub enum PushError {
    Full,
    Disk(io::Error),
}

impl fmt::Display for PushError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            PushError::Full => write!(out, "the spool is full"),
            PushError::Disk(error) => write!(out, "the spool cannot be written: {error}"),
        }
    }
}

/// A folder of deliveries with a limit on its size. Only one process can have it open.
pub struct Spool {
    folder: PathBuf,
    /// The open folder, for its lock and for syncing.
    folder_handle: File,
    bytes_max: u64,
    waiting: VecDeque<SpoolEntry>,
    set_aside: VecDeque<SpoolEntry>,
    waiting_bytes: u64,
    next_order: u64,
}

impl Spool {
    pub fn open(folder: &Path, bytes_max: u64) -> Result<Spool> {
        let name = folder.display();
        let spool = Spool::read(folder, bytes_max).with_context(|| {
            format!("the spool {name} cannot be opened. Choose another folder with --spool")
        })?;
        ensure!(
            spool.folder_handle.try_lock().is_ok(),
            "another collector is using the spool {name}. Give this one its own with --spool"
        );
        Ok(spool)
    }

    fn read(folder: &Path, bytes_max: u64) -> io::Result<Spool> {
        let set_aside_folder = folder.join(SET_ASIDE_FOLDER);
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&set_aside_folder)?;
        let folder_handle = File::open(folder)?;
        let waiting = read_entries(folder)?;
        let set_aside = read_entries(&set_aside_folder)?;
        let last_order = waiting.iter().chain(&set_aside).map(|entry| entry.order).max();
        Ok(Spool {
            folder: folder.into(),
            folder_handle,
            bytes_max,
            waiting_bytes: waiting.iter().map(|entry| entry.bytes).sum(),
            next_order: last_order.map_or(0, |order| order + 1),
            waiting: waiting.into(),
            set_aside: set_aside.into(),
        })
    }

    /// Oldest first.
    pub fn waiting(&self) -> &VecDeque<SpoolEntry> {
        &self.waiting
    }

    /// The disk space that the waiting deliveries take.
    pub fn bytes(&self) -> u64 {
        self.waiting_bytes
    }

    pub fn next_order(&self) -> u64 {
        self.next_order
    }

    pub fn path(&self, entry: &SpoolEntry) -> PathBuf {
        self.folder.join(entry.file_name())
    }

    /// A full spool rejects the newest delivery, since changes are useless without those before.
    pub fn push(&mut self, covered: Span, packed: &[u8]) -> Result<(), PushError> {
        let entry = SpoolEntry {
            order: self.next_order,
            covered,
            bytes: size_on_disk(packed.len() as u64),
        };
        if self.waiting_bytes + entry.bytes > self.bytes_max && !self.waiting.is_empty() {
            return Err(PushError::Full);
        }
        self.next_order += 1;
        if let Err(error) = self.write_durably(&entry, packed) {
            _ = fs::remove_file(self.folder.join(UNFINISHED_FILE));
            return Err(PushError::Disk(error));
        }
        self.waiting_bytes += entry.bytes;
        self.waiting.push_back(entry);
        Ok(())
    }

    fn write_durably(&self, entry: &SpoolEntry, packed: &[u8]) -> io::Result<()> {
        let unfinished = self.folder.join(UNFINISHED_FILE);
        let mut file = File::create(&unfinished)?;
        file.write_all(packed)?;
        file.sync_all()?;
        fs::rename(&unfinished, self.path(entry))?;
        self.folder_handle.sync_all()
    }

    /// If the file cannot be deleted, it is sent again after a restart, which does no harm.
    pub fn remove(&mut self, entry: &SpoolEntry) {
        _ = fs::remove_file(self.path(entry));
        self.dequeue(entry);
    }

    /// Gives a delivery up. The latest of those are kept, within a further quarter of the limit.
    pub fn set_aside(&mut self, entry: &SpoolEntry) {
        let folder = self.folder.join(SET_ASIDE_FOLDER);
        _ = fs::rename(self.path(entry), folder.join(entry.file_name()));
        self.dequeue(entry);
        self.set_aside.push_back(*entry);
        let mut bytes: u64 = self.set_aside.iter().map(|entry| entry.bytes).sum();
        while bytes > self.bytes_max / 4
            && let Some(oldest) = self.set_aside.pop_front()
        {
            _ = fs::remove_file(folder.join(oldest.file_name()));
            bytes -= oldest.bytes;
        }
    }

    fn dequeue(&mut self, entry: &SpoolEntry) {
        if let Ok(index) = self.waiting.binary_search(entry) {
            self.waiting.remove(index);
            self.waiting_bytes -= entry.bytes;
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
            for end in [1, 2] {
                assert!(spool.push(Span::new(0, end), b"new").is_ok());
            }
            let found = read_entries(folder.path()).unwrap();
            assert_eq!(*spool.waiting(), found);
            assert_eq!(found.last().unwrap().covered, Span::new(0, 2));
            found.len() == 3
        });
    }
}
