//! `slicebook backup` and `slicebook restore`

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use clap::builder::BoolishValueParser;
use tempfile::{NamedTempFile, TempDir};

use super::input::DatabaseOptions;
use crate::store::{DatabaseLocation, Store, backup_checksum};

#[derive(Args)]
pub struct BackupCommand {
    /// A new file. It is an SQLite database, which can also be served as it is
    file: PathBuf,
    #[command(flatten)]
    database: DatabaseOptions,
}

#[derive(Args)]
pub struct RestoreCommand {
    /// From `slicebook backup`
    file: PathBuf,
    /// Give up all that the database holds
    #[arg(long, env = "SLICEBOOK_REPLACE", value_parser = BoolishValueParser::new())]
    replace: bool,
    #[command(flatten)]
    database: DatabaseOptions,
}

async fn open(path: &Path) -> Result<Store> {
    Store::open(&DatabaseLocation::Sqlite(path.into())).await
}

impl BackupCommand {
    pub async fn run(self) -> Result<()> {
        let location = self.database.location()?;
        let path = std::path::absolute(&self.file)?;
        ensure!(!location.is_missing(), "there is no database at {location}");
        ensure!(
            !path.exists(),
            "{} is there already, and a backup never replaces a file",
            path.display()
        );
        // Only its owner can read it, and it has its name only once it is whole.
        let partial = NamedTempFile::new_in(path.parent().unwrap_or(&path))
            .with_context(|| format!("{} cannot be written", path.display()))?;
        let store = Store::open(&location).await?;
        let backup = open(partial.path()).await?;
        let outcome = store.back_up_to(&backup).await;
        backup.close().await;
        store.close().await;
        outcome?;
        backup_checksum::write(partial.as_file())?;
        partial.as_file().sync_all()?;
        partial.persist_noclobber(&path)?;
        println!("Backed up {location} to {}", path.display());
        Ok(())
    }
}

impl RestoreCommand {
    pub async fn run(self) -> Result<()> {
        let location = self.database.location()?;
        let named = || format!("{} is not a backup that can be read", self.file.display());
        let mut log = self.file.clone().into_os_string();
        log.push("-wal");
        ensure!(
            !Path::new(&log).exists(),
            "{} is in use, so its file may not be whole. Make a backup of it first",
            self.file.display()
        );
        let store = Store::open(&location).await?;
        // One from an earlier release is brought up to date, which must not change the user's file.
        let scratch = TempDir::with_prefix_in("restore-", location.temp_dir())?;
        let copy = scratch.path().join("backup.db");
        std::io::copy(&mut File::open(&self.file).with_context(named)?, &mut File::create(&copy)?)
            .with_context(named)?;
        backup_checksum::verify(&File::open(&copy)?).with_context(named)?;
        let backup = open(&copy).await.with_context(named)?;
        let blank = open(&scratch.path().join("blank.db")).await?;
        backup.verify().await.with_context(named)?;
        ensure!(
            !backup.is_unused().await?,
            "{} holds nothing of Slicebook's, so nothing was changed",
            self.file.display()
        );
        store.restore(&backup, &blank, self.replace, &super::user()).await?;
        store.close().await;
        println!("Restored {} into {location}", self.file.display());
        Ok(())
    }
}
