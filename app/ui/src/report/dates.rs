//! The period: presets, a range of days, steps to either side, and the time zone.

use js_sys::Intl;
use leptos::prelude::*;
use slicebook_accounting::dashboard::ReportDates;
use slicebook_accounting::report::{Query, RangePreset};
use slicebook_model::text::Text;
use slicebook_model::time::day_after;
use slicebook_render::Address;

use crate::app::app;
use crate::parts::{ErrorNotice, Icon, IconShape, Menu};
use crate::preferences::on_shortcut;

const UTC: &str = "UTC";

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

fn preset_of(query: &Address) -> Option<RangePreset> {
    (query.costs.from.is_none() && query.costs.to.is_none())
        .then_some(query.costs.range.unwrap_or(RangePreset::All))
}

#[component]
pub fn DatePicker(dates: Memo<Option<ReportDates>>) -> impl IntoView {
    let app = app();
    let is_open = RwSignal::new(false);
    let stepper =
        move |key, label: &'static str, shape, of: fn(ReportDates) -> Option<[Text; 2]>| {
            let target = move || dates.get().and_then(of);
            let step = move || {
                _ = untrack(target)
                    .map(|target| app.change_query(|query| *query = query.between(target)))
            };
            on_shortcut(key, step);
            view! {
                <button
                    aria-label=label
                    title=label
                    aria-disabled=move || target().is_none().to_string()
                    on:click=move |_| step()
                >
                    <Icon shape />
                </button>
            }
        };
    let title = move || match preset_of(&app.query()) {
        Some(preset) => preset_title(preset).into(),
        None => dates.get().map_or("Dates".into(), |dates| dates.title),
    };
    let face = move || {
        view! {
            <Icon shape=IconShape::Calendar />
            <span title=move || dates.get().map(|dates| dates.exact)>{title}</span>
            <span class="muted zone">{move || dates.get().map(|dates| dates.tz.to_string())}</span>
        }
    };
    let preset = move |preset| {
        let choose = move |_| {
            is_open.set(false);
            app.change_query(|query| *query = query.over(preset));
        };
        let is_chosen = move || (preset_of(&app.query()) == Some(preset)).to_string();
        view! {
            <button class="option" aria-pressed=is_chosen on:click=choose>
                {preset_title(preset)}
            </button>
        }
    };
    view! {
        <div class="period" role="group" aria-label="Period">
            {stepper("ArrowLeft", "Previous period", IconShape::Left, |dates| dates.earlier)}
            <Menu is_open class="at-end" face>
                <div class="dates">
                    <div>{RangePreset::ALL.map(preset)}</div>
                    <div>
                        <Range
                            days=dates.get_untracked().map(|dates| dates.days).unwrap_or_default()
                            is_open
                        />
                        <ZonePicker />
                    </div>
                </div>
            </Menu>
            {stepper("ArrowRight", "Next period", IconShape::Right, |dates| dates.later)}
        </div>
    }
}

#[component]
fn Range(days: [String; 2], is_open: RwSignal<bool>) -> impl IntoView {
    let app = app();
    let [first, last] = days.map(RwSignal::new);
    let cause = RwSignal::new(None);
    let apply = move |event: leptos::ev::SubmitEvent| {
        event.prevent_default();
        match day_after(&last.read()).filter(|_| first.get() <= last.get()) {
            Some(end) => {
                let dates = [first.get().into(), end.into()];
                is_open.set(false);
                app.change_query(|query| {
                    query.costs = Query { bin: None, ..query.costs.between(dates) }
                });
            }
            None => cause.set(Some("the last day must not be before the first.".into())),
        }
    };
    view! {
        <form on:submit=apply>
            <label class="field">
                "First day"
                <input type="date" required min="1970-01-02" max="2099-12-30" bind:value=first />
            </label>
            <label class="field">
                "Last day, included"
                <input type="date" required min="1970-01-02" max="2099-12-30" bind:value=last />
            </label>
            <ErrorNotice cause />
            <button class="primary">"Apply dates"</button>
        </form>
    }
}

#[component]
fn ZonePicker() -> impl IntoView {
    let app = app();
    let chosen = untrack(|| app.query()).costs.tz.map_or(UTC.into(), String::from);
    let known = Intl::supported_values_of(Intl::SupportedValuesKey::TimeZone);
    let mut zones: Vec<String> =
        [UTC.into()].into_iter().chain(known.iter().map(String::from)).collect();
    if !zones.contains(&chosen) {
        zones.insert(1, chosen.clone());
    }
    let option = |zone: String| {
        view! {
            <option value=zone.clone() selected=zone == chosen>
                {zone.replace('_', " ")}
            </option>
        }
    };
    let choose = move |event| {
        app.change_query(|query| {
            query.costs.tz = Some(event_target_value(&event).into()).filter(|zone| zone != UTC)
        })
    };
    view! {
        <label class="field">
            "Time zone"
            <select on:change=choose>{zones.into_iter().map(option).collect_view()}</select>
        </label>
    }
}
