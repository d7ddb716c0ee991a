//! Keeps one row of CSV from taking in a whole file, as an open quote or a missing line break
//! would.

use std::io::{self, Read};

pub(super) const ROW_BYTES_MAX: usize = 1 << 20;

/// A reader that fails once it has given more bytes than one row may have.
pub(crate) struct RowLimitedReader<R> {
    source: R,
    bytes_left: usize,
}

impl<R> RowLimitedReader<R> {
    pub fn new(source: R) -> Self {
        RowLimitedReader { source, bytes_left: ROW_BYTES_MAX }
    }

    /// Call it after each row.
    pub fn start_next_row(&mut self) {
        self.bytes_left = ROW_BYTES_MAX;
    }
}

impl<R: Read> Read for RowLimitedReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        if count > self.bytes_left {
            return Err(io::Error::other("a row is longer than 1 MiB"));
        }
        self.bytes_left -= count;
        Ok(count)
    }
}
