//! Where the database is, how to connect to it, and what differs between SQLite and PostgreSQL.

use std::fmt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use etcetera::BaseStrategy;
use sqlx::any::AnyPoolOptions;
use sqlx::migrate::{MigrateError, Migrator};
use sqlx::{Any, AnyConnection, AnyPool, Connection, Executor, Transaction};
use url::Url;

use super::{backup_checksum, migrations};

const CONNECTIONS_MAX: u32 = 8;
const SQLITE_SET_UP_RETRIES: usize = 20;
/// Long enough to wait for an import in another process.
const SQLITE_ACQUIRE_TIMEOUT: Duration = Duration::from_secs(90);
const SQLITE_SETTINGS: &str = "PRAGMA busy_timeout = 60000";
const POSTGRES_ACQUIRE_TIMEOUT: Duration = Duration::from_secs(5);
/// A writer waits up to 60 s for another, such as an import. One whose connection is broken holds
/// the others up for half of that.
const POSTGRES_SETTINGS: &str = "SET lock_timeout = '60s'; \
    SET idle_in_transaction_session_timeout = '30s'; \
    SET client_min_messages = warning";
const POSTGRES_BEGIN_SNAPSHOT: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; \
    SET LOCAL idle_in_transaction_session_timeout = '10min'";

/// An SQLite file or a PostgreSQL URL. It is displayed without its password or parameters.
#[derive(Clone)]
pub enum DatabaseLocation {
    Sqlite(PathBuf),
    Postgres(Url),
}

impl fmt::Display for DatabaseLocation {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            DatabaseLocation::Sqlite(path) => path.display().fmt(out),
            DatabaseLocation::Postgres(url) => {
                let host_and_path = &url[url::Position::BeforeHost..url::Position::AfterPath];
                write!(out, "postgres://{host_and_path}")
            }
        }
    }
}

impl DatabaseLocation {
    /// Without a URL, it is a file in the user's data folder. No error quotes the URL, since it
    /// can hold a password.
    pub fn from_url(url: Option<&str>) -> Result<DatabaseLocation> {
        let Some(url) = url.map(str::trim) else {
            let folders = etcetera::choose_base_strategy().context(
                "there is no home folder. Name a database with --database sqlite://PATH",
            )?;
            let path = folders.data_dir().join("slicebook").join("slicebook.db");
            return Ok(DatabaseLocation::Sqlite(path));
        };
        match url.split_once("://") {
            Some(("sqlite", path)) if !path.is_empty() => {
                Ok(DatabaseLocation::Sqlite(std::path::absolute(path)?))
            }
            Some(("postgres" | "postgresql", _)) => match Url::parse(url) {
                // After an unescaped / or #, the rest of a password would be displayed.
                Ok(url) if !url.path().contains('@') && url.fragment().is_none() => {
                    Ok(DatabaseLocation::Postgres(url))
                }
                _ => bail!(
                    "--database is not a valid URL. Percent-encode any / ? # in its password, \
                     or give that in PGPASSWORD"
                ),
            },
            _ => bail!(
                "--database takes a URL such as sqlite://costs.db or postgres://user@host/slicebook"
            ),
        }
    }

    /// Whether opening it would create a new file.
    pub fn is_missing(&self) -> bool {
        matches!(self, DatabaseLocation::Sqlite(path) if !path.exists())
    }

    /// A writable folder for temporary files.
    pub fn temp_dir(&self) -> PathBuf {
        match self {
            DatabaseLocation::Sqlite(path) => path.parent().unwrap_or(path).into(),
            DatabaseLocation::Postgres(_) => std::env::temp_dir(),
        }
    }

    /// Also creates or migrates the tables.
    pub(super) async fn connect(&self) -> Result<AnyPool> {
        sqlx::any::install_default_drivers();
        match self {
            DatabaseLocation::Sqlite(path) => connect_sqlite(path).await,
            DatabaseLocation::Postgres(url) => connect_postgres(url).await,
        }
    }

    /// Begins a transaction whose statements all see the same snapshot.
    pub(super) async fn begin_reading(&self, pool: &AnyPool) -> Result<Transaction<'static, Any>> {
        Ok(match self {
            DatabaseLocation::Sqlite(_) => pool.begin().await?,
            DatabaseLocation::Postgres(_) => pool.begin_with(POSTGRES_BEGIN_SNAPSHOT).await?,
        })
    }
}

pub(super) fn is_postgres(connection: &AnyConnection) -> bool {
    connection.backend_name() == "PostgreSQL"
}

/// The pool retries whatever fails in `settings`, so nothing that reads the database belongs there.
fn pool_options(acquire_timeout: Duration, settings: &'static str) -> AnyPoolOptions {
    AnyPoolOptions::new()
        .max_connections(CONNECTIONS_MAX)
        .acquire_timeout(acquire_timeout)
        .after_connect(move |connection, _| {
            Box::pin(async move { connection.execute(settings).await.map(drop) })
        })
}

async fn connect_sqlite(path: &Path) -> Result<AnyPool> {
    if let Some(folder) = path.parent() {
        std::fs::create_dir_all(folder)?;
    }
    // SQLite would create the file readable by everyone, and its log gets the file's mode. If the
    // file cannot be created, connecting says why.
    _ = std::fs::File::options().write(true).create_new(true).mode(0o600).open(path);
    let file = Url::from_file_path(path).ok().context("this is not the path of a file")?;
    let pool = pool_options(SQLITE_ACQUIRE_TIMEOUT, SQLITE_SETTINGS)
        .connect(&format!("sqlite://{}?mode=rwc", file.path()))
        .await?;
    // Processes that create a database at the same moment collide, but only briefly.
    for _ in 0..SQLITE_SET_UP_RETRIES {
        if set_up_sqlite(&pool).await.is_ok() {
            return Ok(pool);
        }
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
    set_up_sqlite(&pool).await?;
    Ok(pool)
}

async fn set_up_sqlite(pool: &AnyPool) -> Result<()> {
    // Vacuuming frees the space of a backlog once it is compacted. The write-ahead log lets a
    // server read while an import writes.
    pool.execute("PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL")
        .await
        .map_err(without_causes)?;
    backup_checksum::remove(pool).await?;
    migrate(migrations::for_sqlite(), &mut *pool.acquire().await?).await
}

async fn connect_postgres(url: &Url) -> Result<AnyPool> {
    // A single connection first, since a pool would hide why it cannot connect behind a timeout.
    let connecting = AnyConnection::connect(url.as_str());
    let mut connection = tokio::time::timeout(2 * POSTGRES_ACQUIRE_TIMEOUT, connecting)
        .await
        .context("it does not answer")?
        .map_err(without_causes)?;
    connection.execute("SET client_min_messages = warning").await?;
    migrate(migrations::for_postgres(), &mut connection).await?;
    connection.close().await?;
    Ok(pool_options(POSTGRES_ACQUIRE_TIMEOUT, POSTGRES_SETTINGS).connect_lazy(url.as_str())?)
}

async fn migrate(migrator: Migrator, connection: &mut AnyConnection) -> Result<()> {
    migrator.run(connection).await.map_err(|error| match error {
        MigrateError::VersionMissing(_) => anyhow!("a newer Slicebook made it. Upgrade this one."),
        other => without_causes(other),
    })
}

/// sqlx's messages already include their causes, which would otherwise be printed twice.
fn without_causes(error: impl fmt::Display) -> anyhow::Error {
    anyhow!("{error}")
}
