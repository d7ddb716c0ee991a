//! The SQL files that create and upgrade the tables.
//!
//! A released migration must never change, since its checksum is stored. They are listed by hand
//! because sqlx's macro for that would compile the database drivers a second time.

use sqlx::SqlStr;
use sqlx::migrate::{Migration, MigrationType, Migrator};

pub fn for_sqlite() -> Migrator {
    in_order(&[
        ("facts and prices", include_str!("../../migrations/sqlite/0001_facts_and_prices.sql")),
        ("collectors", include_str!("../../migrations/sqlite/0002_collectors.sql")),
        (
            "sharing and month end",
            include_str!("../../migrations/sqlite/0003_sharing_and_month_end.sql"),
        ),
        ("rollups", include_str!("../../migrations/sqlite/0004_rollups.sql")),
        ("findings", include_str!("../../migrations/sqlite/0005_findings.sql")),
        ("revocations", include_str!("../../migrations/sqlite/0006_revocations.sql")),
        ("segments", include_str!("../../migrations/sqlite/0007_segments.sql")),
    ])
}

pub fn for_postgres() -> Migrator {
    in_order(&[
        ("tables", include_str!("../../migrations/postgres/0001_tables.sql")),
        ("revocations", include_str!("../../migrations/postgres/0002_revocations.sql")),
        ("segments", include_str!("../../migrations/postgres/0003_segments.sql")),
    ])
}

/// Each step is a description and its SQL. Their versions count from 1.
fn in_order(steps: &[(&'static str, &'static str)]) -> Migrator {
    let mut migrations = Vec::new();
    for (version, &(description, sql)) in (1..).zip(steps) {
        let sql = SqlStr::from_static(sql);
        let kind = MigrationType::Simple;
        let runs_outside_transaction = false;
        migrations.push(Migration::new(
            version,
            description.into(),
            kind,
            sql,
            runs_outside_transaction,
        ));
    }
    Migrator::with_migrations(migrations)
}
