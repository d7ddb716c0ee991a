//! Draws stacked bars with plotters.

use std::error::Error;
use std::ops::Range;

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::canvas::{CHARACTER_WIDTH, Canvas, ink};
use slicebook_accounting::display::{Chart, Completeness, paint_class};

pub const PLOT_HEIGHT: u32 = 280;
const BAR_WIDTH_MAX: f64 = 96.0;
/// The classes that come before those of the series.
const FIXED: [&str; 2] = ["grid", "unknown"];

/// What the stylesheet fills unobserved bars with.
pub const HATCH_PATTERN: &str = r#"<pattern id="hatch" width="6" height="6" patternUnits="userSpaceOnUse" patternTransform="rotate(45)"><rect width="2" height="6"/></pattern>"#;

pub struct Plot {
    /// The content of an `svg` element.
    pub elements: String,
    /// The pixels that the columns share equally.
    pub across: Range<i32>,
}

/// "$1.5k".
fn axis_label(sign: &str, value: f64) -> String {
    let scales = [(1e9, "B"), (1e6, "M"), (1e3, "k")];
    let (scale, suffix) =
        scales.into_iter().find(|&(scale, _)| value >= scale).unwrap_or((1.0, ""));
    format!("{sign}{}{suffix}", (value / scale * 1e6).round() / 1e6)
}

pub fn plot(chart: &Chart, width: u32) -> Result<Plot, Box<dyn Error>> {
    let paints = |extra| {
        chart.series.iter().map(move |series| format!("bar {} {extra}", paint_class(series.paint)))
    };
    let classes: Vec<String> =
        FIXED.map(String::from).into_iter().chain(paints("")).chain(paints("partial")).collect();
    let mut elements = String::new();
    let across = draw(
        Canvas { size: (width, PLOT_HEIGHT), classes: &classes, elements: &mut elements },
        chart,
    )?;
    Ok(Plot { elements, across })
}

fn draw(canvas: Canvas, chart: &Chart) -> Result<Range<i32>, Box<dyn Error>> {
    let count = chart.columns.len();
    let heights = |column: usize| chart.series.iter().map(move |series| series.points[column].0);
    let tallest = (0..count).map(|column| heights(column).sum()).fold(0.0, f64::max);
    let top = if tallest > 0.0 { tallest * 1.05 } else { 1.0 };
    let area = canvas.into_drawing_area();
    let mut frame = ChartBuilder::on(&area)
        .margin_top(8)
        .margin_right(4)
        .x_label_area_size(26)
        .y_label_area_size(CHARACTER_WIDTH * (chart.sign.chars().count() as u32 + 5) + 6)
        .build_cartesian_2d(0.0..count as f64, 0.0..top)?;
    frame
        .configure_mesh()
        .disable_x_mesh()
        .disable_x_axis()
        .y_labels(6)
        .max_light_lines(0)
        .bold_line_style(ink(0))
        .axis_style(TRANSPARENT)
        .y_label_formatter(&|&value| axis_label(&chart.sign, value))
        .draw()?;

    let (across, down) = frame.plotting_area().get_pixel_range();
    let slot = f64::from(across.end - across.start) / count as f64;
    let half = (BAR_WIDTH_MAX / slot).min(if slot < 5.0 { 1.0 } else { 0.76 }) / 2.0;
    for (index, column) in chart.columns.iter().enumerate() {
        let bar = |bottom, top, class| {
            Rectangle::new(
                [(index as f64 + 0.5 - half, top), (index as f64 + 0.5 + half, bottom)],
                ink(class).filled(),
            )
        };
        let is_partial = column.completeness == Completeness::Partial;
        let mut level = 0.0;
        let stack =
            heights(index).zip(FIXED.len() + usize::from(is_partial) * chart.series.len()..);
        frame.draw_series(stack.filter(|&(height, _)| height > 0.0).map(|(height, class)| {
            level += height;
            bar(level - height, level, class)
        }))?;
        frame.draw_series(
            (column.completeness == Completeness::Unknown && level == 0.0)
                .then(|| bar(0.0, top, 1)),
        )?;
    }

    let style = TextStyle::from(("sans-serif", 12)).pos(Pos::new(HPos::Center, VPos::Top));
    let widest = chart.columns.iter().map(|column| column.tick.chars().count()).max().unwrap_or(0)
        as u32
        * CHARACTER_WIDTH;
    // Dates can be thinned out, since the ones between can be told. Names can only be shortened.
    let has_dates = chart.columns.iter().all(|column| column.dates.is_some());
    let every = if has_dates { (f64::from(widest + 20) / slot).ceil() as usize } else { 1 };
    let room = (slot * every as f64) as usize / CHARACTER_WIDTH as usize;
    for (index, column) in chart.columns.iter().enumerate().step_by(every.max(1)) {
        let mut tick: String = column.tick.chars().take(room).collect();
        if tick.len() < column.tick.len() && tick.pop().is_some() {
            tick.push('…');
        }
        let middle = across.start + (slot * (index as f64 + 0.5)) as i32;
        let overhang =
            middle + (tick.chars().count() as u32 * CHARACTER_WIDTH / 2) as i32 - across.end;
        area.draw_text(&tick, &style, (middle - overhang.max(0), down.end + 10))?;
    }
    Ok(across)
}
