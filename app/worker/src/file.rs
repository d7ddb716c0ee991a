//! Reads a browser's file piece by piece, so that it is never in memory whole.

use std::io::{self, Cursor, Read};

use js_sys::Uint8Array;
use web_sys::{Blob, FileReaderSync};

const PIECE_BYTES: f64 = (4 << 20) as f64;

pub fn slice(blob: &Blob, start: f64, end: f64) -> io::Result<Vec<u8>> {
    let read =
        || FileReaderSync::new()?.read_as_array_buffer(&blob.slice_with_f64_and_f64(start, end)?);
    let buffer = read().map_err(|_| {
        io::Error::other(
            "it is a folder, or has changed since it was chosen. Choose the file again.",
        )
    })?;
    Ok(Uint8Array::new(&buffer).to_vec())
}

pub struct BlobReader<'a, F> {
    blob: &'a Blob,
    fetched: f64,
    piece: Cursor<Vec<u8>>,
    on_progress: F,
}

impl<'a, F: Fn(f64)> BlobReader<'a, F> {
    /// `on_progress` is told how many bytes have been read.
    pub fn new(blob: &'a Blob, on_progress: F) -> Self {
        Self { blob, fetched: 0.0, piece: Cursor::default(), on_progress }
    }
}

impl<F: Fn(f64)> Read for BlobReader<'_, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.piece.position() == self.piece.get_ref().len() as u64 {
            (self.on_progress)(self.fetched);
            self.piece = Cursor::new(slice(self.blob, self.fetched, self.fetched + PIECE_BYTES)?);
            self.fetched += self.piece.get_ref().len() as f64;
        }
        self.piece.read(buffer)
    }
}
