//! Where the database is, how to connect to it, and all that differs between SQLite and PostgreSQL.

use std::fmt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::migrations;
use anyhow::{Context, Result, anyhow, bail};
use etcetera::BaseStrategy;
use slicebook_model::time::Timestamp;
use sqlx::any::AnyPoolOptions;
use sqlx::migrate::{MigrateError, Migrator};
use sqlx::{Any, AnyConnection, AnyPool, Connection, Executor, Transaction};
use url::Url;

const SET_UP_RETRIES: usize = 20;
const CONNECTIONS_MAX: u32 = 8;
/// A writer waits this long for another, such as an import. One whose link is cut holds the others up for half of that.
const POSTGRES_SETTINGS: &str = "SET lock_timeout = '60s'; SET idle_in_transaction_session_timeout = '30s'; SET client_min_messages = warning";

#[derive(Clone)]
pub enum DatabaseLocation {
    Sqlite(PathBuf),
    Postgres(Url),
}

/// Without its password, or any other parameter.
impl fmt::Display for DatabaseLocation {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            DatabaseLocation::Sqlite(path) => path.display().fmt(out),
            DatabaseLocation::Postgres(url) => {
                write!(
                    out,
                    "postgres://{}",
                    &url[url::Position::BeforeHost..url::Position::AfterPath]
                )
            }
        }
    }
}

impl DatabaseLocation {
    /// From its URL, else in the user's data folder.
    pub fn from_url(url: Option<&str>) -> Result<DatabaseLocation> {
        let Some(url) = url.map(str::trim) else {
            let folders = etcetera::choose_base_strategy().context(
                "there is no home folder. Name a database with --database sqlite://PATH",
            )?;
            return Ok(DatabaseLocation::Sqlite(
                folders.data_dir().join("slicebook").join("slicebook.db"),
            ));
        };
        // The URL is never quoted, since it can hold a password.
        match url.split_once("://") {
            Some(("sqlite", path)) if !path.is_empty() => {
                Ok(DatabaseLocation::Sqlite(std::path::absolute(path)?))
            }
            Some(("postgres" | "postgresql", _)) => {
                let url = Url::parse(url)
                    .ok()
                    .filter(|url| !url.path().contains('@') && url.fragment().is_none());
                Ok(DatabaseLocation::Postgres(url.context("--database is not a valid URL. Percent-encode any / ? # in its password, or give that in PGPASSWORD")?))
            }
            _ => bail!(
                "--database takes a URL such as sqlite://costs.db or postgres://user@host/slicebook"
            ),
        }
    }

    /// Whether opening it would make a new file.
    pub fn is_missing(&self) -> bool {
        matches!(self, DatabaseLocation::Sqlite(path) if !path.exists())
    }

    /// A place that can be written, for temporary files.
    pub fn temp_dir(&self) -> PathBuf {
        match self {
            DatabaseLocation::Sqlite(path) => path.parent().unwrap_or(path).into(),
            DatabaseLocation::Postgres(_) => std::env::temp_dir(),
        }
    }

    /// Makes the tables if there are none.
    pub(super) async fn connect(&self) -> Result<AnyPool> {
        sqlx::any::install_default_drivers();
        match self {
            DatabaseLocation::Sqlite(path) => connect_sqlite(path).await,
            DatabaseLocation::Postgres(url) => connect_postgres(url).await,
        }
    }

    /// Writers take turns, each waiting for its own at once. One that read first would fail if another wrote meanwhile.
    pub(super) async fn begin_writing(&self, pool: &AnyPool) -> Result<Transaction<'static, Any>> {
        let mut transaction = pool.begin().await?;
        let lock = match self {
            DatabaseLocation::Sqlite(_) => {
                "UPDATE settings SET revision = revision WHERE name = ''"
            }
            // The mode keeps out other writers, and no reader.
            DatabaseLocation::Postgres(_) => "LOCK TABLE settings IN SHARE ROW EXCLUSIVE MODE",
        };
        sqlx::query(lock).execute(&mut *transaction).await?;
        Ok(transaction)
    }

    /// Its statements all see the database as it was at the first.
    pub(super) async fn begin_reading(&self, pool: &AnyPool) -> Result<Transaction<'static, Any>> {
        Ok(match self {
            DatabaseLocation::Sqlite(_) => pool.begin().await?,
            DatabaseLocation::Postgres(_) => {
                pool.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL idle_in_transaction_session_timeout = '10min'").await?
            }
        })
    }
}

/// Makes room for samples, traces and rollups of a time.
pub(super) async fn make_partitions(connection: &mut AnyConnection, time: Timestamp) -> Result<()> {
    if connection.backend_name() == "PostgreSQL" {
        sqlx::query("SELECT 1 FROM make_partitions($1)").bind(time).execute(connection).await?;
    }
    Ok(())
}

/// The pool retries what fails in `settings`, so nothing that reads the database belongs there.
fn pool(wait: Duration, settings: &'static str) -> AnyPoolOptions {
    let options = AnyPoolOptions::new().max_connections(CONNECTIONS_MAX).acquire_timeout(wait);
    options.after_connect(move |connection, _| {
        Box::pin(async move { connection.execute(settings).await.map(drop) })
    })
}

async fn connect_sqlite(path: &Path) -> Result<AnyPool> {
    path.parent().map(std::fs::create_dir_all).transpose()?;
    // SQLite would let everyone read it, and gives its log the same mode. If it cannot be made, connecting says why.
    _ = std::fs::File::options().write(true).create_new(true).mode(0o600).open(path);
    let file = Url::from_file_path(path).ok().context("this is not the path of a file")?;
    // The wait is for a second import.
    let pool = pool(Duration::from_secs(90), "PRAGMA busy_timeout = 60000")
        .connect(&format!("sqlite://{}?mode=rwc", file.path()))
        .await?;
    let set_up = async || {
        // Vacuuming gives back the room of a backlog once it is packed. The log lets a server read while an import writes.
        pool.execute("PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL")
            .await
            .map_err(|error| anyhow!("{error}"))?;
        super::backup_checksum::remove(&pool).await?;
        migrate(migrations::for_sqlite(), &mut *pool.acquire().await?).await
    };
    // Programs that make a database at the same moment get in each other's way, but only briefly.
    for _ in 0..SET_UP_RETRIES {
        match set_up().await {
            Ok(()) => return Ok(pool),
            Err(_) => tokio::time::sleep(Duration::from_millis(25)).await,
        }
    }
    set_up().await.map(|()| pool.clone())
}

async fn connect_postgres(url: &Url) -> Result<AnyPool> {
    let wait = Duration::from_secs(5);
    // By itself, since a pool would hide why it cannot connect behind a timeout.
    let connection = tokio::time::timeout(2 * wait, AnyConnection::connect(url.as_str()))
        .await
        .context("it does not answer")?;
    let mut connection = connection.map_err(|error| anyhow!("{error}"))?;
    connection.execute("SET client_min_messages = warning").await?;
    migrate(migrations::for_postgres(), &mut connection).await?;
    connection.close().await?;
    Ok(pool(wait, POSTGRES_SETTINGS).connect_lazy(url.as_str())?)
}

async fn migrate(migrator: Migrator, connection: &mut AnyConnection) -> Result<()> {
    migrator.run(connection).await.map_err(|error| match error {
        MigrateError::VersionMissing(_) => anyhow!("a newer Slicebook made it. Upgrade this one."),
        // Its text already holds those of its causes.
        other => anyhow!("{other}"),
    })
}
