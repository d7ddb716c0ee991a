//! A checksum of a whole backup file, which also covers the rows that have none of their own.
//!
//! It is kept in the two fields of SQLite's header that are reserved for the application, so the
//! file stays a valid database.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Result, ensure};
use sha2::{Digest, Sha256};
use sqlx::{AnyPool, Executor};

const HEADER_BYTES: usize = 100;
/// SQLite's `user_version`.
const CHECKSUM_FIELD: Range<usize> = 60..64;
/// SQLite's `application_id`.
const MARKER_FIELD: Range<usize> = 68..72;
/// Says that the file has a checksum.
const MARKER: [u8; 4] = *b"Seal";

/// Adds the checksum to a database that has been closed.
pub fn write(file: &File) -> Result<()> {
    let checksum = checksum(read_header(file)?, file)?;
    file.write_all_at(&checksum, CHECKSUM_FIELD.start as u64)?;
    file.write_all_at(&MARKER, MARKER_FIELD.start as u64)?;
    Ok(())
}

/// A backup that 0.1 made, or that has been opened since, has no checksum and passes.
pub fn verify(file: &File) -> Result<()> {
    let header = read_header(file)?;
    if header[MARKER_FIELD] == MARKER {
        ensure!(
            header[CHECKSUM_FIELD] == checksum(header, file)?,
            "it has been damaged or changed since it was made"
        );
    }
    Ok(())
}

/// A backup that is opened becomes a database like any other, and may change.
pub(super) async fn remove(pool: &AnyPool) -> Result<()> {
    let marker: i64 = sqlx::query_scalar("PRAGMA application_id").fetch_one(pool).await?;
    if marker == i64::from(i32::from_be_bytes(MARKER)) {
        pool.execute("PRAGMA application_id = 0; PRAGMA user_version = 0").await?;
    }
    Ok(())
}

/// Leaves the file's position just after the header.
fn read_header(mut file: &File) -> Result<[u8; HEADER_BYTES]> {
    let mut header = [0; HEADER_BYTES];
    file.rewind()?;
    file.read_exact(&mut header)?;
    Ok(header)
}

/// Covers the header, with its two fields as zeros, and the rest of the file.
fn checksum(mut header: [u8; HEADER_BYTES], rest: impl Read) -> Result<[u8; 4]> {
    header[CHECKSUM_FIELD].fill(0);
    header[MARKER_FIELD].fill(0);
    let mut hasher = Sha256::new_with_prefix(header);
    let mut rest = BufReader::with_capacity(1 << 20, rest);
    loop {
        let chunk = rest.fill_buf()?;
        if chunk.is_empty() {
            return Ok(hasher.finalize()[..4].try_into()?);
        }
        hasher.update(chunk);
        let length = chunk.len();
        rest.consume(length);
    }
}
