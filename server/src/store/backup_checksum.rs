//! A checksum of a whole backup, which also covers prices and whatever else has none of its own.
//!
//! It lies in the two fields of SQLite's header that are the application's, so the file stays a database.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};
use std::os::unix::fs::FileExt;

use anyhow::{Result, ensure};
use sha2::{Digest, Sha256};
use sqlx::{AnyPool, Executor};

const HEADER_BYTES: usize = 100;
/// The places of `user_version` and `application_id`.
const CHECKSUM_AT: usize = 60;
const MARK_AT: usize = 68;
const MARK: [u8; 4] = *b"Seal";

/// The file's header, and the checksum of all of it but the seal.
fn read(mut file: &File) -> Result<([u8; HEADER_BYTES], [u8; 4])> {
    let mut header = [0; HEADER_BYTES];
    file.rewind()?;
    file.read_exact(&mut header)?;
    let mut unsealed = header;
    for place in [CHECKSUM_AT, MARK_AT] {
        unsealed[place..place + 4].fill(0);
    }
    let mut hasher = Sha256::new_with_prefix(unsealed);
    let mut rest = BufReader::with_capacity(1 << 20, file);
    while let piece @ [_, ..] = rest.fill_buf()? {
        hasher.update(piece);
        let length = piece.len();
        rest.consume(length);
    }
    Ok((header, hasher.finalize()[..4].try_into()?))
}

/// Of a database that has been closed.
pub fn write(file: &File) -> Result<()> {
    let (_, checksum) = read(file)?;
    file.write_all_at(&checksum, CHECKSUM_AT as u64)?;
    Ok(file.write_all_at(&MARK, MARK_AT as u64)?)
}

/// A backup that 0.1 made, or that has been served since, has no seal.
pub fn verify(file: &File) -> Result<()> {
    let (header, checksum) = read(file)?;
    let is_sealed = header[MARK_AT..MARK_AT + 4] == MARK;
    ensure!(
        !is_sealed || header[CHECKSUM_AT..CHECKSUM_AT + 4] == checksum,
        "it has been damaged or changed since it was made"
    );
    Ok(())
}

/// A backup that is opened is a database like any other, and may change.
pub(super) async fn remove(pool: &AnyPool) -> Result<()> {
    let mark: i64 = sqlx::query_scalar("PRAGMA application_id").fetch_one(pool).await?;
    if mark == i64::from(i32::from_be_bytes(MARK)) {
        pool.execute("PRAGMA application_id = 0; PRAGMA user_version = 0").await?;
    }
    Ok(())
}
