//! What surrounds a chart's bars: its legend, tooltips and table of figures.

use maud::{Markup, PreEscaped, html};
use slicebook_accounting::display::{Chart, ChartSeries, Completeness, series_title};

use crate::blocks::{scrollable_table, swatch};
use crate::plot::{AXIS_HEIGHT, HATCH_PATTERN, PLOT_HEIGHT, plot};

pub fn legend(chart: &Chart) -> Markup {
    html! {
        ul.legend aria-label="Legend" {
            @for series in &chart.series {
                li { (swatch(series.paint)) (series_title(chart, series)) }
            }
            @if has_column(chart, Completeness::Partial) {
                li.muted { span.swatch.partial {} "Paler: incomplete" }
            }
            @if has_column(chart, Completeness::Unknown) {
                li.muted { span.swatch.unknown {} "No data" }
            }
        }
    }
}

fn has_column(chart: &Chart, completeness: Completeness) -> bool {
    chart.columns.iter().any(|column| column.completeness == completeness)
}

/// The series that one column has, from the top of its bar down.
fn series_in_column(chart: &Chart, index: usize) -> impl Iterator<Item = &ChartSeries> {
    chart.series.iter().rev().filter(move |series| series.points[index].0 > 0.0)
}

/// The figures of the column at `index`.
pub fn tooltip(chart: &Chart, index: usize) -> Markup {
    let column = &chart.columns[index];
    html! {
        h3 {
            (column.title)
            @if column.completeness == Completeness::Partial { small { " · incomplete" } }
        }
        ul {
            @for series in series_in_column(chart, index) {
                li {
                    (swatch(series.paint))
                    span.name { (series_title(chart, series)) }
                    span.number { (series.points[index].1) }
                }
            }
            li.total { "Total" span.number { (column.total) } }
        }
    }
}

pub fn figures_table(chart: &Chart) -> Markup {
    let content = html! {
        thead {
            tr {
                th scope="col" { "Bar" }
                @for series in &chart.series {
                    th.number scope="col" { (series_title(chart, series)) }
                }
                th.number scope="col" { "Total" }
            }
        }
        tbody {
            @for (index, column) in chart.columns.iter().enumerate() {
                tr {
                    th scope="row" { (column.title) }
                    @for series in &chart.series { td.number { (series.points[index].1) } }
                    td.number { (column.total) }
                }
            }
        }
    };
    scrollable_table("The chart's figures", &content)
}

/// The bars in a document. No script can measure its width, so the stylesheet chooses between a
/// wide and a narrow drawing.
pub(crate) fn static_bars(chart: &Chart) -> Markup {
    html! {
        div.plot {
            svg.svg-definitions aria-hidden="true" { (PreEscaped(HATCH_PATTERN)) }
            (static_drawing(chart, "wide-only", 980))
            (static_drawing(chart, "narrow-only", 330))
        }
    }
}

fn static_drawing(chart: &Chart, class: &str, width: u32) -> Markup {
    let Ok(plot) = plot(chart, width) else { return html! {} };
    html! {
        svg.(class) viewBox={ "0 0 " (width) " " (PLOT_HEIGHT) } role="img"
            aria-label="Stacked bars, whose totals are in the table below"
        {
            (PreEscaped(&plot.elements))
            @for (index, column) in chart.columns.iter().enumerate() {
                rect.hover x=(format!("{:.1}", plot.column_left(index)))
                    width=(format!("{:.1}", plot.column_width)) height=(PLOT_HEIGHT - AXIS_HEIGHT)
                {
                    title {
                        (column.title) ": " (column.total)
                        @for series in series_in_column(chart, index) {
                            "\n" (series_title(chart, series)) ": " (series.points[index].1)
                        }
                    }
                }
            }
        }
    }
}
