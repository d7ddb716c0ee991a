//! Keeps one row of CSV from taking in a whole file, as an open quote or a missing line break would.

use std::io::{self, Read};

pub const ROW_BYTES_MAX: usize = 1 << 20;

/// Fails once it has given more than a row may hold.
pub struct RowLimitedReader<R> {
    source: R,
    left: usize,
}

impl<R> RowLimitedReader<R> {
    pub fn new(source: R) -> Self {
        RowLimitedReader { source, left: ROW_BYTES_MAX }
    }

    /// Call it after each row.
    pub fn renew(&mut self) {
        self.left = ROW_BYTES_MAX;
    }
}

impl<R: Read> Read for RowLimitedReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        self.left = self
            .left
            .checked_sub(count)
            .ok_or_else(|| io::Error::other("a row is longer than 1 MiB"))?;
        Ok(count)
    }
}
