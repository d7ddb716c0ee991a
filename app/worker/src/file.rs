//! Reads a browser's file in chunks, so that it is never in memory whole.

use std::io::{self, Cursor, Read};

use js_sys::Uint8Array;
use wasm_bindgen::JsValue;
use web_sys::{Blob, FileReaderSync};

const CHUNK_BYTES: f64 = (4 << 20) as f64;
const UNREADABLE: &str =
    "it is a folder, or has changed since it was chosen. Choose the file again.";

/// The bytes from `start` to `end`, or to the file's end if that comes first.
pub fn read_range(blob: &Blob, start: f64, end: f64) -> io::Result<Vec<u8>> {
    try_read_range(blob, start, end).map_err(|_| io::Error::other(UNREADABLE))
}

fn try_read_range(blob: &Blob, start: f64, end: f64) -> Result<Vec<u8>, JsValue> {
    let range = blob.slice_with_f64_and_f64(start, end)?;
    let buffer = FileReaderSync::new()?.read_as_array_buffer(&range)?;
    Ok(Uint8Array::new(&buffer).to_vec())
}

/// Reads one byte more than `limit`, so that a parser can tell a file that is over it.
pub fn read_up_to_limit(blob: &Blob, limit: usize) -> io::Result<Vec<u8>> {
    read_range(blob, 0.0, limit as f64 + 1.0)
}

/// Implements [`Read`] for a browser's file.
pub struct BlobReader<'a, F> {
    blob: &'a Blob,
    bytes_fetched: f64,
    chunk: Cursor<Vec<u8>>,
    on_progress: F,
}

impl<'a, F: Fn(f64)> BlobReader<'a, F> {
    /// `on_progress` gets the number of bytes that have been read.
    pub fn new(blob: &'a Blob, on_progress: F) -> Self {
        Self { blob, bytes_fetched: 0.0, chunk: Cursor::default(), on_progress }
    }
}

impl<F: Fn(f64)> Read for BlobReader<'_, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.chunk.position() == self.chunk.get_ref().len() as u64 {
            (self.on_progress)(self.bytes_fetched);
            let chunk =
                read_range(self.blob, self.bytes_fetched, self.bytes_fetched + CHUNK_BYTES)?;
            self.bytes_fetched += chunk.len() as f64;
            self.chunk = Cursor::new(chunk);
        }
        self.chunk.read(buffer)
    }
}
