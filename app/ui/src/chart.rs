//! An interactive chart of stacked bars, with its tooltip, legend and table of figures.

use leptos::prelude::*;
use leptos::{ev, html};
use slicebook_accounting::display::Chart;
use slicebook_model::text::Text;
use slicebook_render::chart::{figures_table, legend, tooltip};
use slicebook_render::{HATCH_PATTERN, PLOT_HEIGHT, Plot, plot};

use crate::app::{App, app};
use crate::parts::Rendered;

const WIDTH_MIN: i32 = 240;
const INSTRUCTIONS: &str =
    "Stacked bars. The arrow keys read each bar, and Enter zooms in where it can.";

/// With `can_zoom`, a click on a bar leads to its own dates.
#[component]
pub fn ChartView(chart: Memo<Chart>, #[prop(optional)] can_zoom: Signal<bool>) -> impl IntoView {
    // The table can be large, so it is made only while it is unfolded.
    let shows_figures = RwSignal::new(false);
    let on_toggle = move |event| {
        shows_figures.set(event_target::<web_sys::Element>(&event).has_attribute("open"));
    };
    let figures = move || {
        if shows_figures.get() { figures_table(&chart.read()).into_string() } else { String::new() }
    };
    view! {
        {Bars::new(chart, can_zoom).view()}
        <Rendered html=move || legend(&chart.read()).into_string() />
        <details on:toggle=on_toggle>
            <summary>"The chart's figures"</summary>
            <Rendered html=figures />
        </details>
    }
    .into_any()
}

/// The drawing, and which of its columns the pointer or the keyboard is on.
#[derive(Clone, Copy)]
struct Bars {
    app: App,
    chart: Memo<Chart>,
    can_zoom: Signal<bool>,
    frame: NodeRef<html::Div>,
    /// In pixels.
    width: Memo<i32>,
    plot: Memo<Plot>,
    active_column: RwSignal<Option<usize>>,
}

/// The width of `frame`, which follows the window's.
fn measured_width(frame: NodeRef<html::Div>, chart: Memo<Chart>) -> Memo<i32> {
    let width = RwSignal::new(0);
    let measure = move || {
        if let Some(frame) = frame.get() {
            width.set(frame.client_width());
        }
    };
    // A hidden frame has no width, so it is measured again with each answer.
    Effect::new(move || chart.with(|_| measure()));
    let listener = window_event_listener(ev::resize, move |_| untrack(measure));
    on_cleanup(move || listener.remove());
    Memo::new(move |_| width.get().max(WIDTH_MIN))
}

impl Bars {
    fn new(chart: Memo<Chart>, can_zoom: Signal<bool>) -> Bars {
        let frame = NodeRef::new();
        let width = measured_width(frame, chart);
        let plot = Memo::new(move |_| plot(&chart.read(), width.get() as u32).unwrap_or_default());
        Bars { app: app(), chart, can_zoom, frame, width, plot, active_column: RwSignal::new(None) }
    }

    fn column_count(self) -> usize {
        self.chart.read().columns.len()
    }

    fn column_under(self, event: &ev::PointerEvent) -> Option<usize> {
        let plot = self.plot.read();
        let frame_left = self.frame.get()?.get_bounding_client_rect().left();
        let x = f64::from(event.client_x()) - frame_left - plot.column_left(0);
        let column = (x / plot.column_width) as usize;
        (x >= 0.0 && column < self.column_count()).then_some(column)
    }

    fn on_pointer_move(self, event: &ev::PointerEvent) {
        let column = self.column_under(event);
        if column != self.active_column.get() {
            self.active_column.set(column);
        }
    }

    fn on_pointer_leave(self, event: &ev::PointerEvent) {
        if event.pointer_type() == "mouse" {
            self.active_column.set(None);
        }
    }

    /// A touch has no hover, so there a tap only reads a bar.
    fn on_pointer_up(self, event: &ev::PointerEvent) {
        if event.pointer_type() == "mouse" && event.button() == 0 {
            self.zoom();
        }
    }

    fn on_key(self, event: &ev::KeyboardEvent) {
        let count = self.column_count();
        let active = self.active_column;
        match event.key().as_str() {
            "ArrowRight" => active.set(Some(active.get().map_or(0, |column| (column + 1) % count))),
            "ArrowLeft" => active.set(Some((active.get().unwrap_or(0) + count - 1) % count)),
            "Enter" => self.zoom(),
            "Escape" => active.set(None),
            _ => return,
        }
        event.prevent_default();
    }

    fn zoom_dates(self) -> Option<[Text; 2]> {
        if !self.can_zoom.get() {
            return None;
        }
        self.chart.read().columns.get(self.active_column.get()?)?.dates.clone()
    }

    fn zoom(self) {
        let Some(dates) = self.zoom_dates() else { return };
        self.active_column.set(None);
        self.app.change_query(|address| {
            *address = address.between(dates);
            address.costs.bin = None;
        });
    }

    /// A band over the active column, and its figures on the side that has more room.
    fn highlight(self) -> Option<impl IntoView> {
        let column = self.active_column.get().filter(|&column| column < self.column_count())?;
        let plot = self.plot.read();
        let left = plot.column_left(column);
        let (from_left, from_right) = if column * 2 < self.column_count() {
            (Some(tooltip_offset(left + plot.column_width)), None)
        } else {
            (None, Some(tooltip_offset(f64::from(self.width.get()) - left)))
        };
        let width = format!("{}px", plot.column_width);
        let figures = tooltip(&self.chart.read(), column).into_string();
        Some(view! {
            <div class="band" style:left=format!("{left}px") style:width=width></div>
            <div class="tooltip" style:left=from_left style:right=from_right inner_html=figures />
        })
    }

    fn view(self) -> impl IntoView {
        view! {
            <div
                class="plot"
                class:zoomable=move || self.zoom_dates().is_some()
                node_ref=self.frame
                tabindex="0"
                role="group"
                aria-label=INSTRUCTIONS
                on:pointermove=move |event| self.on_pointer_move(&event)
                on:pointerdown=move |event| self.on_pointer_move(&event)
                on:pointerleave=move |event| self.on_pointer_leave(&event)
                on:pointerup=move |event| self.on_pointer_up(&event)
                on:blur=move |_| _ = self.active_column.try_set(None)
                on:keydown=move |event| self.on_key(&event)
            >
                <svg
                    viewBox=move || format!("0 0 {} {PLOT_HEIGHT}", self.width.get())
                    aria-hidden="true"
                    inner_html=move || format!("{HATCH_PATTERN}{}", self.plot.read().elements)
                ></svg>
                <div aria-live="polite">{move || self.highlight()}</div>
            </div>
        }
    }
}

/// Just beside the column, but never so far that the tooltip, 15rem wide, leaves the chart.
fn tooltip_offset(pixels: f64) -> String {
    format!("min({}px, 100% - 15rem)", pixels + 8.0)
}
