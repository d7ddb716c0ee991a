//! A report as a table for people, whose rounded rows add up to its total.

use comfy_table::{CellAlignment, Table, presets};
use slicebook_engine::answer::{Amount, Money};
use slicebook_engine::report::{Bin, Report};
use slicebook_engine::time::Zone;

use super::printable;

pub fn render(report: &Report) -> String {
    let zone = Zone::named(Some(&report.tz)).unwrap_or(Zone::UTC);
    let local = |time: &str, pattern| zone.parse(time).map_or_else(|_| time.into(), |time| zone.format(time, pattern));
    let mut names: Vec<String> = report
        .bin
        .map(|bin| bin.name().into())
        .into_iter()
        .chain(report.group_by.iter().map(ToString::to_string))
        .collect();
    let has_rows = !names.is_empty();
    names.resize(names.len().max(1), String::new());
    let has_unpriced = report.total.unpriced_gpu_hours > 0.0;
    let figures = |amount: Amount| {
        let unpriced = has_unpriced.then(|| amount.unpriced_gpu_hours.unwrap_or_default());
        [amount.gpu_hours, amount.cost].into_iter().chain(amount.monthly).chain(unpriced)
    };
    let headings = match report.run_rate {
        true => &["GPUs", "per hour", "per month", "unpriced GPUs"][..],
        false => &["GPU-hours", "cost", "unpriced GPU-hours"],
    };

    let mut table = Table::new();
    let headings = headings[..headings.len() - usize::from(!has_unpriced)].iter().map(ToString::to_string);
    table.load_style(presets::NOTHING).set_header(names.iter().cloned().chain(headings));
    let totals: Vec<_> = report.rows.iter().map(|row| row.totals).collect();
    let mut amounts = Money::of(&report.currency).amounts(&totals, report.run_rate);
    let total = amounts.pop().unwrap_or_default();
    for (row, amount) in report.rows.iter().zip(amounts).filter(|_| has_rows) {
        let start = row
            .start
            .iter()
            .map(|start| local(start, if report.bin == Some(Bin::Hour) { "%F %H:%M %:z" } else { "%F" }));
        table.add_row(
            start.chain(row.group.iter().map(|value| printable(value).replace('\n', " "))).chain(figures(amount)),
        );
    }
    table.add_row(
        (0..names.len()).map(|column| if column == 0 { "Total".into() } else { String::new() }).chain(figures(total)),
    );
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 3));
        column.set_cell_alignment(if index < names.len() { CellAlignment::Left } else { CellAlignment::Right });
    }

    let title = match (&report.from, &report.to) {
        (Some(from), Some(to)) => {
            format!("From {} up to {}, {}", local(from, "%F %H:%M"), local(to, "%F %H:%M"), report.tz)
        }
        _ => "Run rate: the cluster as it stands. A month is 730 hours.".into(),
    };
    format!("{title}{}\n\n{}\n", if report.synthetic { " (synthetic data)" } else { "" }, table.trim_fmt())
}
