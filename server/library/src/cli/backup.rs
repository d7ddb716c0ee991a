//! `slicebook backup` and `slicebook restore`: copy a database to and from an SQLite file.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use clap::builder::BoolishValueParser;
use tempfile::{NamedTempFile, TempDir};

use super::options::{DatabaseOptions, change_author};
use crate::store::{DatabaseLocation, Store, backup_checksum};

/// The options of `slicebook backup`.
#[derive(Args)]
pub struct BackupCommand {
    /// A new file. It is an SQLite database, which can also be served as it is
    file: PathBuf,
    #[command(flatten)]
    database: DatabaseOptions,
}

/// The options of `slicebook restore`.
#[derive(Args)]
pub struct RestoreCommand {
    /// From `slicebook backup`
    file: PathBuf,
    /// Discard all that the database holds
    #[arg(long, env = "SLICEBOOK_REPLACE", value_parser = BoolishValueParser::new())]
    replace: bool,
    #[command(flatten)]
    database: DatabaseOptions,
}

impl BackupCommand {
    pub async fn run(self) -> Result<()> {
        let location = self.database.location()?;
        let path = std::path::absolute(&self.file)?;
        let name = path.display();
        ensure!(!location.is_missing(), "there is no database at {location}");
        ensure!(!path.exists(), "{name} is there already, and a backup never replaces a file");
        // Only its owner can read a temporary file, and it gets its name only once it is complete.
        let partial = NamedTempFile::new_in(path.parent().unwrap_or(&path))
            .with_context(|| format!("{name} cannot be written"))?;
        let store = Store::open(&location).await?;
        let backup = open_sqlite(partial.path()).await?;
        let outcome = store.back_up_to(&backup).await;
        backup.close().await;
        store.close().await;
        outcome?;
        backup_checksum::write(partial.as_file())?;
        partial.as_file().sync_all()?;
        partial.persist_noclobber(&path)?;
        println!("Backed up {location} to {name}");
        Ok(())
    }
}

impl RestoreCommand {
    pub async fn run(self) -> Result<()> {
        let location = self.database.location()?;
        let name = self.file.display();
        ensure!(
            !has_write_ahead_log(&self.file),
            "{name} is in use, so its file may not be whole. Make a backup of it first"
        );
        let store = Store::open(&location).await?;
        let scratch = TempDir::with_prefix_in("restore-", location.temp_dir())?;
        let backup = open_verified_copy(&self.file, &scratch.path().join("backup.db"))
            .await
            .with_context(|| format!("{name} is not a backup that can be read"))?;
        ensure!(
            !backup.is_unused().await?,
            "{name} holds nothing of Slicebook's, so nothing was changed"
        );
        let blank = open_sqlite(&scratch.path().join("blank.db")).await?;
        store.restore(&backup, &blank, self.replace, &change_author()).await?;
        store.close().await;
        println!("Restored {name} into {location}");
        Ok(())
    }
}

async fn open_sqlite(path: &Path) -> Result<Store> {
    Store::open(&DatabaseLocation::Sqlite(path.into())).await
}

fn has_write_ahead_log(database: &Path) -> bool {
    let mut log = database.as_os_str().to_owned();
    log.push("-wal");
    Path::new(&log).exists()
}

/// Opening a backup from an earlier release migrates it, which must not change the user's file.
async fn open_verified_copy(original: &Path, copy: &Path) -> Result<Store> {
    std::io::copy(&mut File::open(original)?, &mut File::create(copy)?)?;
    backup_checksum::verify(&File::open(copy)?)?;
    let backup = open_sqlite(copy).await?;
    backup.verify().await?;
    Ok(backup)
}
