//! Tables for people. A report's rounded rows add up to its total.

use comfy_table::{CellAlignment, Table, presets};
use slicebook_accounting::display::{DisplayAmount, MoneyFormat};
use slicebook_accounting::report::{Bin, CostReport};
use slicebook_model::time::Zone;

use super::printable;

/// The first `names` columns are text, and the rest figures. Empty without lines.
pub fn listing(
    headings: &[impl ToString],
    names: usize,
    lines: impl IntoIterator<Item = Vec<String>>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(headings.iter().map(ToString::to_string));
    table.add_rows(
        lines
            .into_iter()
            .map(|line| line.into_iter().map(|cell| printable(&cell).replace('\n', " "))),
    );
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 3));
        column.set_cell_alignment(if index < names {
            CellAlignment::Left
        } else {
            CellAlignment::Right
        });
    }
    if table.is_empty() { String::new() } else { table.trim_fmt() }
}

pub fn render(report: &CostReport) -> String {
    let zone = Zone::named(Some(&report.tz)).unwrap_or(Zone::UTC);
    let local = |time: &str, pattern| {
        zone.parse(time).map_or_else(|_| time.into(), |time| zone.format(time, pattern))
    };
    let mut names: Vec<String> = report
        .bin
        .map(|bin| bin.name().into())
        .into_iter()
        .chain(report.group_by.iter().map(ToString::to_string))
        .collect();
    let has_rows = !names.is_empty();
    names.resize(names.len().max(1), String::new());
    let has_unpriced = report.total.unpriced_gpu_hours > 0.0;
    let figures = |amount: DisplayAmount| {
        let unpriced = has_unpriced.then(|| amount.unpriced_gpu_hours.unwrap_or_default());
        [amount.gpu_hours, amount.cost].into_iter().chain(amount.monthly).chain(unpriced)
    };
    let headings = if report.run_rate {
        &["GPUs", "per hour", "per month", "unpriced GPUs"][..]
    } else {
        &["GPU-hours", "cost", "unpriced GPU-hours"]
    };

    let headings =
        headings[..headings.len() - usize::from(!has_unpriced)].iter().map(ToString::to_string);
    let (headings, mut lines): (Vec<String>, Vec<Vec<String>>) =
        (names.iter().cloned().chain(headings).collect(), Vec::new());
    let totals: Vec<_> = report.rows.iter().map(|row| row.totals).collect();
    let mut amounts = MoneyFormat::of(&report.currency).amounts(&totals, report.run_rate);
    let total = amounts.pop().unwrap_or_default();
    for (row, amount) in report.rows.iter().zip(amounts).filter(|_| has_rows) {
        let start = row.start.iter().map(|start| {
            local(start, if report.bin == Some(Bin::Hour) { "%F %H:%M %:z" } else { "%F" })
        });
        lines.push(
            start.chain(row.group.iter().map(ToString::to_string)).chain(figures(amount)).collect(),
        );
    }
    let label =
        (0..names.len()).map(|column| if column == 0 { "Total".into() } else { String::new() });
    lines.push(label.chain(figures(total)).collect());

    let title = match (&report.from, &report.to) {
        (Some(from), Some(to)) => {
            format!(
                "From {} up to {}, {}",
                local(from, "%F %H:%M"),
                local(to, "%F %H:%M"),
                report.tz
            )
        }
        _ => "Run rate: the cluster as it stands. A month is 730 hours.".into(),
    };
    format!(
        "{title}{}\n\n{}\n",
        if report.synthetic { " (synthetic data)" } else { "" },
        listing(&headings, names.len(), lines)
    )
}
