//! Renders a cost report as a table for a terminal. Its rounded rows add up to its total.

use slicebook_accounting::display::{DisplayAmount, MoneyFormat};
use slicebook_accounting::report::{Bin, CostReport};
use slicebook_model::time::Zone;

use super::output::{local_time, synthetic_suffix, text_table};

pub fn render(report: &CostReport) -> String {
    let zone = Zone::named(Some(&report.tz)).unwrap_or(Zone::UTC);
    let mut headings = name_headings(report);
    let is_grouped = !headings.is_empty();
    // "Total" needs a column even without groups.
    let name_columns = headings.len().max(1);
    headings.resize(name_columns, String::new());
    headings.extend(figure_headings(report).into_iter().map(String::from));

    let totals: Vec<_> = report.rows.iter().map(|row| row.totals).collect();
    let mut amounts = MoneyFormat::of(&report.currency).amounts(&totals, report.run_rate);
    let total = amounts.pop().unwrap_or_default();
    let mut rows = Vec::new();
    if is_grouped {
        let bin_pattern = if report.bin == Some(Bin::Hour) { "%F %H:%M %:z" } else { "%F" };
        for (row, amount) in report.rows.iter().zip(amounts) {
            let mut cells = Vec::new();
            if let Some(start) = &row.start {
                cells.push(local_time(start, &zone, bin_pattern));
            }
            cells.extend(row.group.iter().map(ToString::to_string));
            cells.extend(figure_cells(report, amount));
            rows.push(cells);
        }
    }
    let mut total_row = vec!["Total".to_owned()];
    total_row.resize(name_columns, String::new());
    total_row.extend(figure_cells(report, total));
    rows.push(total_row);

    let table = text_table(&headings, name_columns, rows);
    format!("{}{}\n\n{table}\n", title(report, &zone), synthetic_suffix(report.synthetic))
}

fn title(report: &CostReport, zone: &Zone) -> String {
    let (Some(from), Some(to)) = (&report.from, &report.to) else {
        return "Run rate: the cluster as it stands. A month is 730 hours.".into();
    };
    let from = local_time(from, zone, "%F %H:%M");
    let to = local_time(to, zone, "%F %H:%M");
    format!("From {from} up to {to}, {}", report.tz)
}

fn name_headings(report: &CostReport) -> Vec<String> {
    let mut headings = Vec::new();
    if let Some(bin) = report.bin {
        headings.push(bin.name().to_owned());
    }
    headings.extend(report.group_by.iter().map(ToString::to_string));
    headings
}

fn has_unpriced(report: &CostReport) -> bool {
    report.total.unpriced_gpu_hours > 0.0
}

fn figure_headings(report: &CostReport) -> Vec<&'static str> {
    let mut headings = if report.run_rate {
        vec!["GPUs", "per hour", "per month"]
    } else {
        vec!["GPU-hours", "cost"]
    };
    if has_unpriced(report) {
        headings.push(if report.run_rate { "unpriced GPUs" } else { "unpriced GPU-hours" });
    }
    headings
}

fn figure_cells(report: &CostReport, amount: DisplayAmount) -> Vec<String> {
    let mut cells = vec![amount.gpu_hours, amount.cost];
    if let Some(monthly) = amount.monthly {
        cells.push(monthly);
    }
    if has_unpriced(report) {
        cells.push(amount.unpriced_gpu_hours.unwrap_or_default());
    }
    cells
}
