//! Saving, exporting and sharing the report that is shown.

use leptos::prelude::*;
use slicebook_accounting::cost_model::Provenance;
use slicebook_accounting::dashboard::ReportDates;
use slicebook_accounting::report::{Bin, Query, RangePreset};
use slicebook_api::office::{LinkSubject, NewSavedReport, SavedReport};
use slicebook_api::{Endpoint, RequestUrl};
use slicebook_model::time::day_after;
use slicebook_render::Address;

use super::overview;
use crate::app::{App, app};
use crate::asking::{LoadState, fetch};
use crate::parts::{
    ConfirmDialog, Confirmation, Download, ErrorNotice, Icon, IconShape, Menu, Submission,
};
use crate::route::Page;
use crate::share::{Share, ShareOption};
use crate::source;

#[component]
pub fn Actions(
    page: Page,
    dates: Memo<Option<ReportDates>>,
    progress: LoadState,
    children: Children,
) -> impl IntoView {
    let app = app();
    let ways = RwSignal::new(Vec::new());
    let is_exporting = RwSignal::new(false);
    let mark = if overview().provenance == Provenance::Demo { "synthetic-" } else { "" };
    let is_report = page == Page::Report;
    let (kind, csv, html, subject): (_, _, _, fn(String) -> LinkSubject) = if is_report {
        ("cost", Endpoint::ReportCsv, Endpoint::ReportHtml, LinkSubject::Report)
    } else {
        ("efficiency", Endpoint::EfficiencyCsv, Endpoint::EfficiencyHtml, LinkSubject::Efficiency)
    };
    let file = move |endpoint: Endpoint, ending: &'static str| {
        move || {
            let days =
                dates.get_untracked().map_or("run-rate".into(), |dates| dates.days.join("-to-"));
            let query = untrack(|| app.query());
            let by_pod = || Address {
                costs: Query {
                    group_by: Vec::new(),
                    share_idle: false,
                    bin: query.costs.bin.filter(|&bin| bin != Bin::Week),
                    ..query.costs.clone()
                },
                ..query.clone()
            };
            is_exporting.set(false);
            (
                format!("{mark}gpu-{kind}-{days}{ending}"),
                RequestUrl {
                    endpoint,
                    address: if endpoint == Endpoint::FocusCsv { by_pod() } else { query },
                },
            )
        }
    };
    // The dates are the last answer's, which is of another view while one loads and if that has failed.
    let own_dates = move || dates.get().filter(|_| progress.failure.read().is_none());
    let copy = progress.when_loaded(move || copy_link(app, page, own_dates()));
    let share =
        progress.when_loaded(move || ways.set(ways_to_share(subject, &app.query(), own_dates())));
    let print = move |_| {
        is_exporting.set(false);
        _ = window().print();
    };
    view! {
        <div class="actions">
            {children()}
            {(is_report && !app.route.read_untracked().is_local).then(|| view! { <Saved /> })}
            <Menu
                is_open=is_exporting
                class="at-end"
                face=|| {
                    view! {
                        "Export"
                        <Icon shape=IconShape::Down />
                    }
                }
            >
                <Download class="option" label="CSV" file=file(csv, ".csv") />
                <Download class="option" label="HTML, with the chart" file=file(html, ".html") />
                {(is_report && dates.read_untracked().is_some())
                    .then(|| {
                        view! {
                            <Download
                                class="option"
                                label="FOCUS, by pod"
                                file=file(Endpoint::FocusCsv, "-focus.csv")
                            />
                        }
                    })}
                <button class="option" on:click=print>
                    <Icon shape=IconShape::Print />
                    "Print"
                </button>
            </Menu> <button title="For those who can sign in here" on:click=move |_| copy()>
                "Copy link"
            </button> <Share ways on_click=share />
        </div>
    }
}

fn ways_to_share(
    subject: fn(String) -> LinkSubject,
    query: &Address,
    dates: Option<ReportDates>,
) -> Vec<ShareOption> {
    let live = |title, query: &Address| ShareOption {
        title,
        subject: subject(query.to_string()),
        is_live: true,
    };
    let is_rolling = query.costs.from.is_none() || query.costs.to.is_none();
    let fixed = dates.and_then(|ReportDates { days: [first, last], .. }| {
        if is_rolling {
            Some(query.between([first.into(), day_after(&last)?.into()]))
        } else {
            Some(query.clone())
        }
    });
    let rolling = match query.costs.range {
        _ if fixed.is_none() => "Live, as the cluster stands",
        Some(RangePreset::MonthToDate) => "Live, always the month to date",
        Some(RangePreset::LastMonth) => "Live, always last month",
        _ => "Live, with rolling dates",
    };
    let others = [
        fixed.map(|fixed| live("Live, for these dates", &fixed)),
        is_rolling.then(|| live(rolling, query)),
    ];
    [ShareOption::frozen(subject(query.to_string()))]
        .into_iter()
        .chain(others.into_iter().flatten())
        .collect()
}

/// With its dates fixed, so that it shows the same figures tomorrow.
fn copy_link(app: App, page: Page, dates: Option<ReportDates>) {
    let query = untrack(|| app.query());
    let (query, message) = match (dates, app.route.read_untracked().is_local) {
        (_, true) => {
            (query, "Link copied. It holds the view, so whoever opens it needs the same files.")
        }
        (Some(dates), _) => {
            (dates.fixed.parse().unwrap_or(query), "Link copied, with its dates fixed.")
        }
        (None, _) => (query, "Link copied."),
    };
    app.copy_link(&app.link(page, Some(query)), message);
}

#[component]
fn Saved() -> impl IntoView {
    let app = app();
    let is_open = RwSignal::new(false);
    let submission = Submission::new();
    let (all, _) = fetch::<Vec<SavedReport>>(|| "saved-reports".into());
    let name = RwSignal::new(String::new());
    let opened = RwSignal::new(None::<String>);
    let step = RwSignal::new(None);
    let shown = Memo::new(move |_| {
        let query = app.query().to_string();
        all.read()
            .iter()
            .flatten()
            .find(|saved| saved.query == query)
            .map(|saved| saved.name.to_string())
    });
    Effect::new(move || shown.get().into_iter().for_each(|shown| opened.set(Some(shown))));
    Effect::new(move || name.set(opened.get().unwrap_or_default()));
    let entry = move |saved: SavedReport| {
        let query = saved.query.parse().ok();
        let deletion = Confirmation {
            title: "Delete this saved report?",
            text: format!("“{}” is deleted for everyone.", saved.name),
            button_label: "Delete it",
            path: format!("saved-reports/{}", saved.id),
            is_deletion: true,
            revision: None,
        };
        let delete = move |_| {
            is_open.set(false);
            step.set(Some(deletion.clone()));
        };
        view! {
            <li>
                <a
                    class="option"
                    href=app.link(Page::Report, query)
                    title=format!("Saved by {}", saved.saved_by)
                    on:click=move |_| is_open.set(false)
                >
                    <span class="name">{saved.name.to_string()}</span>
                </a>
                {saved
                    .may_delete
                    .then(|| {
                        view! {
                            <button
                                class="quiet"
                                aria-label=format!("Delete {}", saved.name)
                                on:click=delete
                            >
                                <Icon shape=IconShape::Close />
                            </button>
                        }
                    })}
            </li>
        }
    };
    let save = move |event: leptos::ev::SubmitEvent| {
        event.prevent_default();
        let report = NewSavedReport { name: name.get().into(), query: app.query().to_string() };
        submission.run(async move {
            source::post("saved-reports", &source::json(&report))
                .await
                .map(|_| _ = is_open.try_set(false))
        });
    };
    let changed = move || {
        let name = opened
            .get()
            .filter(|name| all.read().iter().flatten().any(|saved| saved.name == name))?;
        Some(format!("{name} (changed)"))
    };
    let title = move || shown.get().or_else(changed).unwrap_or("Saved reports".into());
    view! {
        <Menu
            is_open
            class="saved"
            face=move || {
                view! {
                    <span class="name">{title}</span>
                    <Icon shape=IconShape::Down />
                }
            }
        >
            <form class="secret" on:submit=save>
                <label class="field">
                    "Save this view as"
                    <input name="name" required maxlength="200" bind:value=name />
                </label>
                <button class="primary">"Save"</button>
            </form>
            <ErrorNotice cause=submission.error />
            <ul class="options">
                {move || all.get().into_iter().flatten().map(entry).collect_view()}
            </ul>
        </Menu>
        <ConfirmDialog step />
    }
}
