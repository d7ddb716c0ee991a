//! Where the database is, and how to connect to it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use etcetera::BaseStrategy;
use sqlx::any::AnyPoolOptions;
use sqlx::{AnyPool, Executor};
use url::Url;

const SET_UP_RETRIES: usize = 20;

pub struct Location(pub PathBuf);

impl Location {
    /// From `sqlite://PATH`, else in the user's data folder.
    pub fn of(url: Option<&str>) -> Result<Location> {
        let Some(url) = url else {
            let folders = etcetera::choose_base_strategy()
                .context("there is no home folder. Name a database with --database sqlite://PATH")?;
            return Ok(Location(folders.data_dir().join("slicebook").join("slicebook.db")));
        };
        // The URL is not quoted, since another database's would hold a password.
        match url.strip_prefix("sqlite://").filter(|path| !path.is_empty()) {
            Some(path) => Ok(Location(std::path::absolute(path)?)),
            None => bail!("--database takes the URL of an SQLite file, such as sqlite://costs.db"),
        }
    }

    /// Makes the database if there is none.
    pub(super) async fn connect(&self) -> Result<AnyPool> {
        self.0.parent().map(std::fs::create_dir_all).transpose()?;
        let file = Url::from_file_path(&self.0).ok().context("this is not the path of a file")?;
        sqlx::any::install_default_drivers();
        // The wait is for a second import. The pool retries what fails here, so nothing that reads the file belongs here.
        let options = AnyPoolOptions::new().max_connections(8).acquire_timeout(Duration::from_secs(90)).after_connect(
            |connection, _| Box::pin(async move { connection.execute("PRAGMA busy_timeout = 60000").await.map(drop) }),
        );
        let pool = options.connect(&format!("sqlite://{}?mode=rwc", file.path())).await?;
        // Programs that make a database at the same moment get in each other's way, but only briefly.
        for _ in 0..SET_UP_RETRIES {
            match set_up(&pool).await {
                Ok(()) => return Ok(pool),
                Err(_) => tokio::time::sleep(Duration::from_millis(25)).await,
            }
        }
        set_up(&pool).await.map(|()| pool)
    }
}

async fn set_up(pool: &AnyPool) -> Result<()> {
    // Vacuuming gives back the room of a backlog once it is packed. The log lets a server read while an import writes.
    pool.execute("PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL").await.map_err(|error| anyhow!("{error}"))?;
    sqlx::migrate!("migrations/sqlite").run(pool).await.map_err(|error| match error {
        sqlx::migrate::MigrateError::VersionMissing(_) => anyhow!("a newer Slicebook made it. Upgrade this one."),
        // Its text already holds those of its causes.
        other => anyhow!("{other}"),
    })
}
