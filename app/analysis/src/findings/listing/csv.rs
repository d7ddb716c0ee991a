//! Findings as CSV, and the column tables that the audit's CSV uses too.

use slicebook_model::text::{as_spreadsheet_text, to_csv};

use super::listed::{FindingList, ListedFinding};

/// A column's heading, and the function that gives a row's cell. `None` is an empty cell.
pub type CsvColumn<T> = (&'static str, fn(&T) -> Option<String>);

/// A cell that is not empty.
pub fn csv_cell(value: &impl ToString) -> Option<String> {
    Some(value.to_string())
}

/// A header and a line for each row. No cell is taken for a formula by a spreadsheet.
pub fn csv_table<T>(columns: &[CsvColumn<T>], rows: &[T]) -> String {
    let header = columns.iter().map(|(heading, _)| heading.to_string()).collect();
    let lines = rows.iter().map(|row| csv_line(columns, row));
    to_csv(std::iter::once(header).chain(lines))
}

fn csv_line<T>(columns: &[CsvColumn<T>], row: &T) -> Vec<String> {
    let cells = columns.iter().map(|(_, cell)| cell(row).unwrap_or_default());
    cells.map(|cell| as_spreadsheet_text(&cell).into_owned()).collect()
}

const FINDING_COLUMNS: &[CsvColumn<ListedFinding>] = &[
    ("id", |finding| csv_cell(&finding.id)),
    ("rule", |finding| csv_cell(&finding.rule.name())),
    ("severity", |finding| csv_cell(&finding.severity.name())),
    ("control", |finding| csv_cell(finding.control.as_ref()?)),
    ("state", |finding| csv_cell(&finding.state.name())),
    ("first_seen", |finding| csv_cell(&finding.first_seen)),
    ("last_seen", |finding| csv_cell(&finding.last_seen)),
    ("resolved", |finding| finding.resolved.clone()),
    ("cluster", |finding| csv_cell(finding.cluster.as_ref()?)),
    ("node", |finding| csv_cell(finding.node.as_ref()?)),
    ("card", |finding| csv_cell(&finding.device.as_ref()?.id.card)),
    ("device", |finding| csv_cell(&finding.device.as_ref()?.name)),
    ("namespace", |finding| csv_cell(&finding.pod.as_ref()?.namespace)),
    ("pod", |finding| csv_cell(&finding.pod.as_ref()?.name)),
    ("owner", |finding| csv_cell(finding.pod.as_ref()?.owner.as_ref()?)),
    ("gpus", |finding| csv_cell(&finding.gpus)),
    ("cost_per_hour", |finding| csv_cell(&finding.cost_per_hour?)),
    ("cost", |finding| csv_cell(&finding.cost?)),
    ("summary", |finding| csv_cell(&finding.summary)),
    ("reason", |finding| csv_cell(&finding.mark.as_ref()?.reason)),
];

impl FindingList {
    pub fn to_csv(&self) -> String {
        csv_table(FINDING_COLUMNS, &self.findings)
    }
}
