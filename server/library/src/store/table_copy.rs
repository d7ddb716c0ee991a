//! Copies whole tables from one database to another, whatever their kinds and columns.

use anyhow::Result;
use futures_util::TryStreamExt;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Column, Row, ValueRef};

const ROWS_PER_INSERT: usize = 500;
const BYTES_PER_INSERT: usize = 4 << 20;

enum SqlValue {
    Null,
    Integer(i64),
    Text(String),
    Bytes(Vec<u8>),
}

impl SqlValue {
    fn read(row: &AnyRow, index: usize) -> Result<SqlValue> {
        if row.try_get_raw(index)?.is_null() {
            return Ok(SqlValue::Null);
        }
        if let Ok(integer) = row.try_get(index) {
            return Ok(SqlValue::Integer(integer));
        }
        if let Ok(text) = row.try_get(index) {
            return Ok(SqlValue::Text(text));
        }
        Ok(SqlValue::Bytes(row.try_get(index)?))
    }

    fn variable_length(&self) -> usize {
        match self {
            SqlValue::Null | SqlValue::Integer(_) => 0,
            SqlValue::Text(text) => text.len(),
            SqlValue::Bytes(bytes) => bytes.len(),
        }
    }
}

/// Empties the tables in `target`, and fills them from `source`. Each table must come after those
/// that it refers to.
pub async fn replace_tables(
    tables: &[String],
    source: &mut AnyConnection,
    target: &mut AnyConnection,
) -> Result<()> {
    for table in tables.iter().rev() {
        sqlx::query(AssertSqlSafe(format!("DELETE FROM {table}"))).execute(&mut *target).await?;
    }
    for table in tables {
        copy_table(table, source, target).await?;
    }
    Ok(())
}

async fn copy_table(
    table: &str,
    source: &mut AnyConnection,
    target: &mut AnyConnection,
) -> Result<()> {
    let mut rows = sqlx::query(AssertSqlSafe(format!("SELECT * FROM {table}"))).fetch(source);
    let mut columns = String::new();
    let mut pending = Vec::new();
    let mut pending_bytes = 0;
    while let Some(row) = rows.try_next().await? {
        if columns.is_empty() {
            columns = quoted_column_names(&row);
        }
        let values =
            (0..row.len()).map(|index| SqlValue::read(&row, index)).collect::<Result<Vec<_>>>()?;
        pending_bytes += values.iter().map(SqlValue::variable_length).sum::<usize>();
        pending.push(values);
        if pending.len() == ROWS_PER_INSERT || pending_bytes >= BYTES_PER_INSERT {
            insert_rows(target, table, &columns, std::mem::take(&mut pending)).await?;
            pending_bytes = 0;
        }
    }
    if !pending.is_empty() {
        insert_rows(target, table, &columns, pending).await?;
    }
    Ok(())
}

fn quoted_column_names(row: &AnyRow) -> String {
    let names: Vec<String> = row
        .columns()
        .iter()
        .map(|column| format!("\"{}\"", column.name().replace('"', "\"\"")))
        .collect();
    names.join(", ")
}

async fn insert_rows(
    connection: &mut AnyConnection,
    table: &str,
    columns: &str,
    rows: Vec<Vec<SqlValue>>,
) -> Result<()> {
    let statement = format!("INSERT INTO {table} ({columns}) VALUES {}", placeholders(&rows));
    let mut insert = sqlx::query(AssertSqlSafe(statement));
    for value in rows.into_iter().flatten() {
        insert = match value {
            SqlValue::Null => insert,
            SqlValue::Integer(integer) => insert.bind(integer),
            SqlValue::Text(text) => insert.bind(text),
            SqlValue::Bytes(bytes) => insert.bind(bytes),
        };
    }
    insert.execute(connection).await?;
    Ok(())
}

/// As in `($1, NULL), ($2, $3)`. A null is written out, since PostgreSQL needs a bound one's type.
fn placeholders(rows: &[Vec<SqlValue>]) -> String {
    let mut parameter = 0;
    let mut tuples = Vec::new();
    for row in rows {
        let mut items = Vec::new();
        for value in row {
            if let SqlValue::Null = value {
                items.push("NULL".to_owned());
            } else {
                parameter += 1;
                items.push(format!("${parameter}"));
            }
        }
        tuples.push(format!("({})", items.join(", ")));
    }
    tuples.join(", ")
}
