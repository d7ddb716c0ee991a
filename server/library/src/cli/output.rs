//! Writes a command's output. Results go to standard output, and notes to standard error.

use std::io::{ErrorKind, Write};

use anyhow::{Context, Result};
use clap::ValueEnum;
use comfy_table::{CellAlignment, Table, presets};
use serde::Serialize;
use slicebook_model::text::printable;
use slicebook_model::time::Zone;

/// The values of `--format` for a command that prints a list.
#[derive(Clone, Copy, ValueEnum)]
pub enum ListFormat {
    Table,
    Csv,
    Json,
}

/// Prints a result. A reader that has seen enough, such as `head`, is no failure.
pub fn print(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(error).context("the result cannot be written")
        }
        _ => Ok(()),
    }
}

pub fn print_note(note: &str) {
    eprintln!("note: {}", printable(note));
}

pub fn pretty_json(value: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string_pretty(value)? + "\n")
}

/// What follows the title of figures from the demo.
pub fn synthetic_suffix(is_synthetic: bool) -> &'static str {
    if is_synthetic { " (synthetic data)" } else { "" }
}

/// Formats one of an answer's RFC 3339 times in a time zone.
pub fn local_time(time: &str, zone: &Zone, pattern: &str) -> String {
    match zone.parse(time) {
        Ok(time) => zone.format(time, pattern),
        Err(_) => time.to_owned(),
    }
}

/// Aligns rows under headings: the first `text_columns` to the left, and the rest to the right.
/// Without rows it is empty.
pub fn text_table(
    headings: &[impl ToString],
    text_columns: usize,
    rows: impl IntoIterator<Item = Vec<String>>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(headings.iter().map(ToString::to_string));
    for row in rows {
        table.add_row(row.into_iter().map(|cell| printable(&cell).replace('\n', " ")));
    }
    for (index, column) in table.column_iter_mut().enumerate() {
        let alignment =
            if index < text_columns { CellAlignment::Left } else { CellAlignment::Right };
        column.set_cell_alignment(alignment);
        column.set_padding((0, 3));
    }
    if table.is_empty() { String::new() } else { table.trim_fmt() }
}
