//! The choice of period: presets, a range of days, steps to either side, and the time zone.

use js_sys::Intl;
use leptos::ev::SubmitEvent;
use leptos::prelude::*;
use slicebook_accounting::dashboard::ReportDates;
use slicebook_accounting::report::RangePreset;
use slicebook_model::text::Text;
use slicebook_model::time::day_after;
use slicebook_render::Address;

use crate::app::app;
use crate::parts::{ErrorNotice, Icon, IconShape, Menu};
use crate::preferences::on_shortcut;

const UTC: &str = "UTC";

#[component]
pub fn DatePicker(dates: Memo<Option<ReportDates>>) -> impl IntoView {
    let is_open = RwSignal::new(false);
    let earlier = Signal::derive(move || dates.get()?.earlier);
    let later = Signal::derive(move || dates.get()?.later);
    view! {
        <div class="period" role="group" aria-label="Period">
            {step_button("Previous period", "ArrowLeft", IconShape::Left, earlier)}
            <Menu is_open class="at-end" face=move || current_period(dates)>
                <div class="dates">
                    <div>{RangePreset::ALL.map(|preset| preset_button(preset, is_open))}</div>
                    <div>{day_range_form(dates.get_untracked(), is_open)} <ZonePicker /></div>
                </div>
            </Menu>
            {step_button("Next period", "ArrowRight", IconShape::Right, later)}
        </div>
    }
}

fn preset_title(preset: RangePreset) -> &'static str {
    match preset {
        RangePreset::Now => "Run rate",
        RangePreset::MonthToDate => "Month to date",
        RangePreset::LastMonth => "Last month",
        RangePreset::Days7 => "Last 7 days",
        RangePreset::Days30 => "Last 30 days",
        RangePreset::Days90 => "Last 90 days",
        RangePreset::All => "All data",
    }
}

/// `None` where the address has dates of its own.
fn chosen_preset(address: &Address) -> Option<RangePreset> {
    let query = &address.costs;
    if query.from.is_some() || query.to.is_some() {
        return None;
    }
    Some(query.range.unwrap_or(RangePreset::All))
}

fn current_period(dates: Memo<Option<ReportDates>>) -> impl IntoView {
    let app = app();
    let title = move || match chosen_preset(&app.query()) {
        Some(preset) => preset_title(preset).into(),
        None => dates.get().map_or("Dates".into(), |dates| dates.title),
    };
    view! {
        <Icon shape=IconShape::Calendar />
        <span title=move || dates.get().map(|dates| dates.exact)>{title}</span>
        <span class="muted zone">{move || dates.get().map(|dates| dates.tz.to_string())}</span>
    }
}

/// A button, and a shortcut `key`, that go to the `target` dates where the data has any.
fn step_button(
    label: &'static str,
    key: &'static str,
    shape: IconShape,
    target: Signal<Option<[Text; 2]>>,
) -> impl IntoView {
    let app = app();
    let step = move || {
        if let Some(dates) = target.get_untracked() {
            app.change_query(|address| *address = address.between(dates));
        }
    };
    on_shortcut(key, step);
    view! {
        <button
            aria-label=label
            title=label
            aria-disabled=move || target.get().is_none().to_string()
            on:click=move |_| step()
        >
            <Icon shape />
        </button>
    }
}

fn preset_button(preset: RangePreset, is_menu_open: RwSignal<bool>) -> impl IntoView {
    let app = app();
    let choose = move |_| {
        is_menu_open.set(false);
        app.change_query(|address| *address = address.over(preset));
    };
    view! {
        <button
            class="option"
            aria-pressed=move || (chosen_preset(&app.query()) == Some(preset)).to_string()
            on:click=choose
        >
            {preset_title(preset)}
        </button>
    }
}

fn day_range_form(dates: Option<ReportDates>, is_menu_open: RwSignal<bool>) -> impl IntoView {
    let app = app();
    let [first, last] = dates.map(|dates| dates.days).unwrap_or_default().map(RwSignal::new);
    let error = RwSignal::new(None);
    let apply = move |event: SubmitEvent| {
        event.prevent_default();
        let end = day_after(&last.read());
        match end {
            Some(end) if first.get() <= last.get() => {
                let dates = [first.get().into(), end.into()];
                is_menu_open.set(false);
                app.change_query(|address| {
                    *address = address.between(dates);
                    address.costs.bin = None;
                });
            }
            _ => error.set(Some("the last day must not be before the first.".into())),
        }
    };
    view! {
        <form on:submit=apply>
            {day_field("First day", first)}
            {day_field("Last day, included", last)}
            <ErrorNotice cause=error />
            <button class="primary">"Apply dates"</button>
        </form>
    }
}

fn day_field(label: &'static str, day: RwSignal<String>) -> impl IntoView {
    view! {
        <label class="field">
            {label}
            <input type="date" required min="1970-01-02" max="2099-12-30" bind:value=day />
        </label>
    }
}

/// UTC, and the zones that the browser knows.
fn zone_names(chosen: &String) -> Vec<String> {
    let known = Intl::supported_values_of(Intl::SupportedValuesKey::TimeZone);
    let mut zones = vec![UTC.to_owned()];
    zones.extend(known.iter().map(String::from));
    if !zones.contains(chosen) {
        zones.insert(1, chosen.clone());
    }
    zones
}

#[component]
fn ZonePicker() -> impl IntoView {
    let app = app();
    let chosen = untrack(|| app.query()).costs.tz.map_or(UTC.into(), String::from);
    let options = zone_names(&chosen).into_iter().map(|zone| {
        let title = zone.replace('_', " ");
        let is_chosen = zone == chosen;
        view! { <option value=zone selected=is_chosen>{title}</option> }
    });
    let choose = move |event| {
        let zone = event_target_value(&event);
        app.change_query(|address| address.costs.tz = (zone != UTC).then(|| zone.into()));
    };
    view! {
        <label class="field">
            "Time zone"
            <select on:change=choose>{options.collect_view()}</select>
        </label>
    }
}
