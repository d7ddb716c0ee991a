//! The efficiency report as CSV.

use slicebook_model::text::{as_spreadsheet_text, to_csv};

use super::report::Efficiency;
use super::sums::EfficiencyRow;

const AMOUNT_COLUMNS: [&str; 4] = ["gpu_hours", "cost", "memory_idle_cost", "gap_cost"];
/// Each is followed by a column for its coverage.
const METRIC_COLUMNS: [&str; 6] = ["memory", "kernel", "sm", "tensor", "bandwidth", "gap"];

fn number_cell(number: Option<f64>) -> String {
    number.map(|number| number.to_string()).unwrap_or_default()
}

impl Efficiency {
    /// Its rows, or its total if it has no grouping. Unknown figures are empty cells.
    pub fn to_csv(&self) -> String {
        let rows =
            if self.group_by.is_empty() { std::slice::from_ref(&self.total) } else { &self.rows };
        let lines = rows.iter().map(|row| self.csv_line(row));
        to_csv(std::iter::once(self.csv_header()).chain(lines))
    }

    fn csv_header(&self) -> Vec<String> {
        let mut header: Vec<String> = self.group_by.iter().map(ToString::to_string).collect();
        header.extend(AMOUNT_COLUMNS.map(String::from));
        for name in METRIC_COLUMNS {
            header.push(name.into());
            header.push(format!("{name}_coverage"));
        }
        header.push("currency".into());
        header
    }

    fn csv_line(&self, row: &EfficiencyRow) -> Vec<String> {
        let mut cells: Vec<String> =
            row.group.iter().map(|name| as_spreadsheet_text(name).into_owned()).collect();
        for amount in [Some(row.gpu_hours), row.cost, row.memory_idle_cost, row.gap_cost] {
            cells.push(number_cell(amount));
        }
        for metric in [row.memory, row.kernel, row.sm, row.tensor, row.bandwidth, row.gap] {
            cells.push(number_cell(metric.value));
            cells.push(metric.coverage.to_string());
        }
        cells.push(self.currency.to_string());
        cells
    }
}
