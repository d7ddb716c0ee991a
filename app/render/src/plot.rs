//! Lays out a chart's stacked bars and axes with plotters.

use std::error::Error;
use std::ops::Range;

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use slicebook_accounting::display::{Chart, Completeness, paint_class};

use crate::canvas::{CHARACTER_WIDTH, Canvas, class_colour};

pub const PLOT_HEIGHT: u32 = 280;
/// The room for the labels under the bars.
pub const AXIS_HEIGHT: u32 = 26;
const BAR_WIDTH_MAX: f64 = 96.0;

// Indexes into the list that `classes` makes.
const GRID_CLASS: usize = 0;
const UNKNOWN_CLASS: usize = 1;
const FIRST_SERIES_CLASS: usize = 2;

/// What the stylesheet fills unobserved bars with.
pub const HATCH_PATTERN: &str = concat!(
    r#"<pattern id="hatch" width="6" height="6" patternUnits="userSpaceOnUse" "#,
    r#"patternTransform="rotate(45)"><rect width="2" height="6"/></pattern>"#
);

/// A drawn chart, and where its columns are, in pixels.
#[derive(Default, PartialEq)]
pub struct Plot {
    /// The content of an `svg` element.
    pub elements: String,
    pub column_width: f64,
    first_column_left: f64,
}

impl Plot {
    pub fn column_left(&self, index: usize) -> f64 {
        self.first_column_left + self.column_width * index as f64
    }
}

/// Draws a chart `width` pixels wide.
pub fn plot(chart: &Chart, width: u32) -> Result<Plot, Box<dyn Error>> {
    let classes = classes(chart);
    let mut elements = String::new();
    let canvas = Canvas { size: (width, PLOT_HEIGHT), classes: &classes, elements: &mut elements };
    let x_range = draw(canvas, chart)?;
    Ok(Plot {
        elements,
        column_width: column_width(chart, &x_range),
        first_column_left: x_range.start.into(),
    })
}

/// The CSS classes of the grid, of unknown columns, of each series, and of each series again for
/// incomplete columns.
fn classes(chart: &Chart) -> Vec<String> {
    let mut classes = vec!["grid".to_owned(), "unknown".to_owned()];
    for modifier in ["", "partial"] {
        for series in &chart.series {
            classes.push(format!("bar {} {modifier}", paint_class(series.paint)));
        }
    }
    classes
}

fn column_width(chart: &Chart, x_range: &Range<i32>) -> f64 {
    f64::from(x_range.end - x_range.start) / chart.columns.len() as f64
}

fn heights(chart: &Chart, column: usize) -> impl Iterator<Item = f64> {
    chart.series.iter().map(move |series| series.points[column].0)
}

/// Returns the pixels that the columns share.
fn draw(canvas: Canvas, chart: &Chart) -> Result<Range<i32>, Box<dyn Error>> {
    let count = chart.columns.len();
    let tallest = (0..count).map(|column| heights(chart, column).sum()).fold(0.0, f64::max);
    let top = if tallest > 0.0 { tallest * 1.05 } else { 1.0 };
    let area = canvas.into_drawing_area();
    let mut frame = ChartBuilder::on(&area)
        .margin_top(8)
        .margin_right(4)
        .x_label_area_size(AXIS_HEIGHT)
        .y_label_area_size(text_width(&chart.sign) + 5 * CHARACTER_WIDTH + 6)
        .build_cartesian_2d(0.0..count as f64, 0.0..top)?;
    frame
        .configure_mesh()
        .disable_x_mesh()
        .disable_x_axis()
        .y_labels(6)
        .max_light_lines(0)
        .bold_line_style(class_colour(GRID_CLASS))
        .axis_style(TRANSPARENT)
        .y_label_formatter(&|&value| axis_label(&chart.sign, value))
        .draw()?;

    let (x_range, y_range) = frame.plotting_area().get_pixel_range();
    let column_width = column_width(chart, &x_range);
    // Thin bars have no room for gaps.
    let filled_part = if column_width < 5.0 { 1.0 } else { 0.76 };
    let bar_width = (BAR_WIDTH_MAX / column_width).min(filled_part);
    for index in 0..count {
        frame.draw_series(stacked_bar(chart, index, bar_width, top))?;
    }
    draw_column_labels(&area, chart, &x_range, y_range.end + 10)?;
    Ok(x_range)
}

/// One column's rectangles. `width` is a part of the column's, and `top` the top of the axis.
fn stacked_bar(chart: &Chart, index: usize, width: f64, top: f64) -> Vec<Rectangle<(f64, f64)>> {
    let left = index as f64 + 0.5 - width / 2.0;
    let right = index as f64 + 0.5 + width / 2.0;
    let completeness = chart.columns[index].completeness;
    let mut first_class = FIRST_SERIES_CLASS;
    if completeness == Completeness::Partial {
        first_class += chart.series.len();
    }
    let mut rectangles = Vec::new();
    let mut level = 0.0;
    for (height, class) in heights(chart, index).zip(first_class..) {
        if height > 0.0 {
            level += height;
            let corners = [(left, level), (right, level - height)];
            rectangles.push(Rectangle::new(corners, class_colour(class).filled()));
        }
    }
    if completeness == Completeness::Unknown && rectangles.is_empty() {
        let corners = [(left, top), (right, 0.0)];
        rectangles.push(Rectangle::new(corners, class_colour(UNKNOWN_CLASS).filled()));
    }
    rectangles
}

fn draw_column_labels(
    area: &DrawingArea<Canvas, Shift>,
    chart: &Chart,
    x_range: &Range<i32>,
    y: i32,
) -> Result<(), Box<dyn Error>> {
    let style = TextStyle::from(("sans-serif", 12)).pos(Pos::new(HPos::Center, VPos::Top));
    let column_width = column_width(chart, x_range);
    let widest = chart.columns.iter().map(|column| text_width(&column.tick)).max().unwrap_or(0);
    // Dates can be thinned out, since readers can tell those between. Names can only be shortened.
    let has_dates = chart.columns.iter().all(|column| column.dates.is_some());
    let step = if has_dates { (f64::from(widest + 20) / column_width).ceil() as usize } else { 1 };
    let characters_max = (column_width * step as f64) as usize / CHARACTER_WIDTH as usize;
    for (index, column) in chart.columns.iter().enumerate().step_by(step.max(1)) {
        let label = shortened(&column.tick, characters_max);
        let middle = x_range.start + (column_width * (index as f64 + 0.5)) as i32;
        let overhang = middle + (text_width(&label) / 2) as i32 - x_range.end;
        area.draw_text(&label, &style, (middle - overhang.max(0), y))?;
    }
    Ok(())
}

fn text_width(text: &str) -> u32 {
    text.chars().count() as u32 * CHARACTER_WIDTH
}

fn shortened(text: &str, characters_max: usize) -> String {
    let mut short: String = text.chars().take(characters_max).collect();
    if short.len() < text.len() && short.pop().is_some() {
        short.push('…');
    }
    short
}

/// Such as "$1.5k".
fn axis_label(sign: &str, value: f64) -> String {
    let scales = [(1e9, "B"), (1e6, "M"), (1e3, "k")];
    let (scale, suffix) =
        scales.into_iter().find(|&(scale, _)| value >= scale).unwrap_or((1.0, ""));
    format!("{sign}{}{suffix}", (value / scale * 1e6).round() / 1e6)
}
