//! Stacked bars, with their tooltip, legend and figures.

use leptos::prelude::*;
use leptos::{ev, html};
use slicebook_accounting::display::{Chart, ChartSeries, Completeness, series_title};
use slicebook_accounting::report::Query;
use slicebook_render::{HATCH_PATTERN, PLOT_HEIGHT, Plot, plot};

use crate::app::app;
use crate::parts::{ScrollArea, Swatch};

/// With `can_zoom`, a bar leads to its own dates.
#[component]
pub fn ChartView(chart: Memo<Chart>, #[prop(optional)] can_zoom: Signal<bool>) -> impl IntoView {
    let legend = move || {
        let chart = &chart.read();
        let entry = |series: &ChartSeries| {
            view! {
                <li>
                    <Swatch paint=series.paint />
                    {series_title(chart, series)}
                </li>
            }
        };
        let marks = [
            (Completeness::Partial, "swatch partial", "Paler: incomplete"),
            (Completeness::Unknown, "swatch unknown", "No data"),
        ];
        let marks = marks
            .into_iter()
            .filter(|&(mark, ..)| chart.columns.iter().any(|column| column.completeness == mark));
        view! {
            {chart.series.iter().map(entry).collect_view()}
            {marks
                .map(|(_, class, title)| {
                    view! {
                        <li class="muted">
                            <span class=class></span>
                            {title}
                        </li>
                    }
                })
                .collect_view()}
        }
    };
    let shows_figures = RwSignal::new(false);
    view! {
        <Bars chart can_zoom />
        <ul class="legend" aria-label="Legend">
            {legend}
        </ul>
        <details on:toggle=move |event| {
            shows_figures.set(event_target::<web_sys::Element>(&event).has_attribute("open"))
        }>
            <summary>"The chart's figures"</summary>
            {move || shows_figures.get().then(|| figures(&chart.read()))}
        </details>
    }
    .into_any()
}

#[component]
fn Bars(chart: Memo<Chart>, can_zoom: Signal<bool>) -> impl IntoView {
    let app = app();
    let frame = NodeRef::<html::Div>::new();
    let width = RwSignal::new(0);
    let measure = move || _ = frame.get().map(|frame| width.set(frame.client_width()));
    // A hidden frame has no width, so it is measured again with each answer.
    Effect::new(move || chart.with(|_| measure()));
    let listener = window_event_listener(ev::resize, move |_| untrack(measure));
    on_cleanup(move || listener.remove());
    let width = Memo::new(move |_| width.get().max(240));

    let across = StoredValue::new(0..1);
    let pointed = RwSignal::new(None::<usize>);
    let count = move || chart.read().columns.len();
    let slot = move || f64::from(across.read_value().len() as u32) / count() as f64;
    let left = move |column: usize| f64::from(across.read_value().start) + slot() * column as f64;
    let elements = move || {
        let Plot { elements, across: range } = plot(&chart.read(), width.get() as u32).ok()?;
        across.set_value(range);
        Some(elements)
    };
    let point = move |event: ev::PointerEvent| {
        let x = f64::from(event.client_x())
            - frame.get().map_or(0.0, |frame| frame.get_bounding_client_rect().left());
        let column = Some(((x - left(0)) / slot()).floor() as usize)
            .filter(|&column| x >= left(0) && column < count());
        if column != pointed.get() {
            pointed.set(column);
        }
    };
    let zoom_target =
        move || chart.read().columns.get(pointed.get()?)?.dates.clone().filter(|_| can_zoom.get());
    let zoom = move || {
        if let Some(dates) = zoom_target() {
            pointed.set(None);
            app.change_query(|query| {
                query.costs = Query { bin: None, ..query.costs.between(dates) }
            });
        }
    };
    let on_key = move |event: ev::KeyboardEvent| {
        match event.key().as_str() {
            "ArrowRight" => {
                pointed.set(Some(pointed.get().map_or(0, |column| (column + 1) % count())))
            }
            "ArrowLeft" => pointed.set(Some((pointed.get().unwrap_or(0) + count() - 1) % count())),
            "Enter" => zoom(),
            "Escape" => pointed.set(None),
            _ => return,
        }
        event.prevent_default();
    };
    let pointer = move || {
        let column = pointed.get().filter(|&column| column < count())?;
        let is_late = column * 2 >= count();
        let offset = if is_late { f64::from(width.get()) - left(column) } else { left(column + 1) };
        let offset = format!("min({}px, 100% - 15rem)", offset + 8.0);
        Some(view! {
            <div
                class="band"
                style:left=format!("{}px", left(column))
                style:width=format!("{}px", slot())
            ></div>
            <div
                class="tooltip"
                style:left=(!is_late).then(|| offset.clone())
                style:right=is_late.then_some(offset)
            >
                {tooltip(&chart.read(), column)}
            </div>
        })
    };
    view! {
        <div
            class="plot"
            class:zooms=move || zoom_target().is_some()
            node_ref=frame
            tabindex="0"
            role="group"
            aria-label="Stacked bars. The arrow keys read each bar, and Enter zooms in where it can."
            on:pointermove=point
            on:pointerdown=point
            on:pointerleave=move |event| {
                _ = (event.pointer_type() == "mouse").then(|| pointed.set(None));
            }
            // A touch has no hover, so there a tap only reads a bar.
            on:pointerup=move |event| {
                _ = (event.pointer_type() == "mouse" && event.button() == 0).then(zoom);
            }
            on:blur=move |_| _ = pointed.try_set(None)
            on:keydown=on_key
        >
            <svg
                viewBox=move || format!("0 0 {} {PLOT_HEIGHT}", width.get())
                aria-hidden="true"
                inner_html=move || HATCH_PATTERN.to_owned() + &elements().unwrap_or_default()
            ></svg>
            <div aria-live="polite">{pointer}</div>
        </div>
    }
}

fn tooltip(chart: &Chart, index: usize) -> impl IntoView + use<> {
    let column = &chart.columns[index];
    let line = |series: &ChartSeries| {
        view! {
            <li>
                <Swatch paint=series.paint />
                <span class="name">{series_title(chart, series)}</span>
                <span class="number">{series.points[index].1.clone()}</span>
            </li>
        }
    };
    let shown = chart.series.iter().rev().filter(|series| series.points[index].0 > 0.0);
    view! {
        <h3>
            {column.title.clone()}
            {(column.completeness == Completeness::Partial)
                .then(|| view! { <small>" · incomplete"</small> })}
        </h3>
        <ul>
            {shown.map(line).collect_view()}
            <li class="total">"Total"<span class="number">{column.total.clone()}</span></li>
        </ul>
    }
}

fn figures(chart: &Chart) -> AnyView {
    let cell = |text: &String| view! { <td class="number">{text.clone()}</td> };
    let heading = |series| {
        view! {
            <th scope="col" class="number">
                {series_title(chart, series)}
            </th>
        }
    };
    let headings = chart.series.iter().map(heading).collect_view();
    let rows = chart.columns.iter().enumerate().map(|(index, column)| {
        let cells =
            chart.series.iter().map(|series| &series.points[index].1).chain([&column.total]);
        view! {
            <tr>
                <th scope="row">{column.title.clone()}</th>
                {cells.map(cell).collect_view()}
            </tr>
        }
    });
    let rows = rows.collect_view();
    view! {
        <ScrollArea label="The chart's figures">
            <table>
                <thead>
                    <tr>
                        <th scope="col">"Bar"</th>
                        {headings}
                        <th scope="col" class="number">
                            "Total"
                        </th>
                    </tr>
                </thead>
                <tbody>{rows}</tbody>
            </table>
        </ScrollArea>
    }
    .into_any()
}
