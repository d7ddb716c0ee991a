//! Where a plan starts from.

use leptos::prelude::*;
use leptos::task::spawn_local;
use slicebook_accounting::price::is_sheet_name;
use slicebook_accounting::report::{Filter, Query, RangePreset};
use slicebook_api::{Endpoint, Overview, RequestUrl};
use slicebook_model::text::Text;
use slicebook_planner::Scenario;
use slicebook_render::Address;
use web_sys::File;

use super::planner::{Planner, empty, planner};
use super::sharing::FILE_ENDING;
use crate::files::OpenButton;
use crate::parts::FileButton;
use crate::route::Page;
use crate::source::{DataSource, read};

const DEMANDS: [(&str, &str); 5] = [
    ("100", "The peak of concurrent demand"),
    ("99", "What sufficed 99% of the time"),
    ("95", "What sufficed 95% of the time"),
    ("50", "What sufficed half of the time"),
    ("", "What runs at the end of the data"),
];

/// What a plan was made from, so that it can say when its prices are out of date.
#[derive(Clone)]
pub struct Survey {
    pub query: Address,
    pub prices_revision: Text,
}

pub async fn overview(source: &DataSource) -> Result<Overview, String> {
    read(
        &source
            .ask(&RequestUrl { endpoint: Endpoint::Overview, address: Address::default() }, None)
            .await?,
    )
}

impl Planner {
    /// Opens the fleet as the query that `of` gives has it.
    pub fn survey(self, of: impl FnOnce(&Overview) -> Result<Address, String> + 'static) {
        let source = self.app.source();
        self.open_surveyed(async move { surveyed(&source, of).await });
    }

    /// Whether nothing has been opened, nor is about to be.
    pub fn is_untouched(self) -> bool {
        self.steps.read_untracked().iter().all(Vec::is_empty) && !self.is_opening.get_untracked()
    }
}

async fn surveyed(
    source: &DataSource,
    of: impl FnOnce(&Overview) -> Result<Address, String>,
) -> Result<(Scenario, Option<Survey>), String> {
    let overview = overview(source).await?;
    if !overview.has_gpus {
        return Err(
            "there is no GPU fleet here yet. Open a cluster dump, or start from sheets.".into()
        );
    }
    let request = RequestUrl { endpoint: Endpoint::Scenario, address: of(&overview)? };
    let scenario: Scenario = read(&source.ask(&request, None).await?)?;
    Ok((
        scenario,
        Some(Survey { query: request.address, prices_revision: overview.prices_revision }),
    ))
}

/// On a first visit, opens the fleet that the address names, if there is one. The signal is true while it looks.
pub fn open_fleet(planner: Planner) -> RwSignal<bool> {
    let is_looking = RwSignal::new(planner.is_untouched());
    let source = planner.app.source();
    let view = untrack(|| planner.app.query());
    let look = async move {
        let percentile = view.percentile.or(Some(100));
        let filter = view.costs.filter.clone();
        let has_fleet = overview(&source).await.is_ok_and(|overview| overview.has_gpus);
        if has_fleet {
            let found = surveyed(&source, |overview| {
                Ok(Address {
                    costs: Query { filter, ..period(overview, view).costs },
                    percentile,
                    ..Address::default()
                })
            })
            .await;
            if planner.is_untouched() {
                planner.open_surveyed(async { found });
            }
        }
        is_looking.try_set(false);
    };
    if is_looking.get_untracked() {
        spawn_local(look);
    }
    is_looking
}

/// Says so while the open plan has other prices than its source.
pub fn outdated_prices() -> impl IntoView {
    let planner = planner();
    let latest = RwSignal::new(None::<Text>);
    let check = move || {
        let source = planner.app.source();
        spawn_local(async move {
            _ = latest.try_set(overview(&source).await.ok().map(|own| own.prices_revision))
        });
    };
    let surveyed = Memo::new(move |_| {
        planner.surveyed.read().as_ref().map(|survey| survey.prices_revision.clone())
    });
    Effect::new(move || {
        planner.app.invalidated.track();
        latest.set(None);
        surveyed.get().inspect(|_| check());
    });
    // Prices are often changed in another tab.
    let listener = window_event_listener(leptos::ev::focus, move |_| {
        _ = surveyed.get_untracked().inspect(|_| check())
    });
    on_cleanup(move || listener.remove());
    let again = move |_| {
        planner.surveyed.get().into_iter().for_each(|survey| planner.survey(|_| Ok(survey.query)))
    };
    view! {
        <Show when=move || surveyed.get().zip(latest.get()).is_some_and(|(then, now)| then != now)>
            <div class="notice" role="status">
                <p>
                    "Prices have changed since this plan was made. It still uses the earlier ones."
                </p>
                <button on:click=again>"Start again at today's prices"</button>
            </div>
        </Show>
    }
}

/// Goes to the planner with the nodes of a view, and the needs that were measured in its period.
pub fn measured_plan_opener() -> impl Fn(Address) + Copy {
    let planner = planner();
    move |view: Address| {
        let app = planner.app;
        planner.replace(None);
        planner.survey(move |_| Ok(Address { measured: true, percentile: Some(100), ..view }));
        app.navigate(app.route.get_untracked().with_view(Page::Plan, None));
    }
}

impl Planner {
    /// Takes dropped files if they are scenarios, or sheets on its own page.
    pub fn take_dropped_files(self, files: Vec<File>, is_tray_shown: bool) -> bool {
        let place = self.app.route.get_untracked();
        // A browser that saves a file twice puts a number before its last ending.
        let is_scenario = |name: &str| {
            name.contains(FILE_ENDING.trim_end_matches(".json")) && name.ends_with(".json")
        };
        let is_its_own = |name: String| {
            is_scenario(&name)
                || (place.page == Page::Plan && !is_tray_shown && is_sheet_name(&name))
        };
        let takes = files.iter().map(File::name).all(is_its_own);
        if takes {
            self.app.navigate(place.with_view(Page::Plan, None));
            self.open_files(files);
        }
        takes
    }
}

/// The dates of `view` if it has any.
fn period(overview: &Overview, view: Address) -> Address {
    let Query { range, from, to, tz, .. } = view.costs;
    let has_dates = range.is_some() || from.is_some() || to.is_some();
    // The report opens on all the data exactly where the last weeks have too little.
    let opening = overview.opening.parse::<Address>().ok().and_then(|opening| opening.costs.range);
    let usual = opening
        .filter(|range| ![RangePreset::All, RangePreset::Now].contains(range))
        .map(|_| RangePreset::Days30);
    Address::from(Query {
        range: if has_dates { range } else { usual },
        from,
        to,
        tz,
        ..Query::default()
    })
}

pub fn start() -> AnyView {
    let planner = planner();
    let view = planner.app.query();
    let percentile = RwSignal::new(view.percentile.or(Some(100)));
    let filter = RwSignal::new(view.costs.filter.to_string());
    let dates = [("From", &view.costs.from), ("up to", &view.costs.to)]
        .map(|(word, date)| Some(format!("{word} {}", date.as_ref()?)));
    let range = view.costs.range.map(|range| format!("Over {}", range.name()));
    let dates = range.into_iter().chain(dates.into_iter().flatten());
    let dates = dates
        .reduce(|all, next| format!("{all} {next}"))
        .map(|dates| format!(" {dates}, as the address says."));
    let from_fleet = move |event: leptos::ev::SubmitEvent| {
        event.prevent_default();
        let view = view.clone();
        let percentile = percentile.get();
        let filter = filter.get().parse::<Filter>();
        planner.survey(move |overview| {
            Ok(Address {
                costs: Query {
                    filter: filter.map_err(|error| error.to_string())?,
                    ..period(overview, view).costs
                },
                percentile,
                ..Address::default()
            })
        });
    };
    let is_local =
        move || planner.app.route.read().is_local && planner.app.opened_files.read().is_some();
    view! {
        <div class="starts">
            <form class="card" on:submit=from_fleet>
                <h2>
                    {move || if is_local() { "The files that you opened" } else { "Your fleet" }}
                </h2>
                <p class="muted">
                    "Its nodes and layouts, and each workload with the device, CPU and RAM that it holds."
                    {dates}
                </p>
                <label class="field">
                    "If there is a history, size for"
                    <select on:change=move |event| {
                        percentile.set(event_target_value(&event).parse().ok())
                    }>
                        {DEMANDS
                            .map(|(value, title)| {
                                view! {
                                    <option
                                        value=value
                                        selected=value.parse().ok() == percentile.get_untracked()
                                    >
                                        {title}
                                    </option>
                                }
                            })}
                    </select>
                </label>
                <label class="field">
                    "Only some nodes"
                    <input placeholder="cluster = east" spellcheck="false" bind:value=filter />
                </label>
                <footer>
                    <OpenButton />
                    <button class="primary">"Plan this fleet"</button>
                </footer>
            </form>
            <section class="card">
                <h2>"Sheets, or a saved scenario"</h2>
                <p class="muted">
                    "Choose CSV files of workloads, offers and throughput, in any order. Their headers are like these."
                </p>
                <pre>
                    "name,replicas,gpu_memory_gib,compute\nname,gpu_model,gpus,node_hourly\nworkload,profile,rate"
                </pre>
                <footer>
                    <FileButton
                        label="Open sheets or a scenario"
                        multiple=true
                        on_files=move |files| planner.open_files(files)
                    />
                </footer>
            </section>
            <section class="card">
                <h2>"An empty table"</h2>
                <p class="muted">
                    "Add node types and workloads by hand, to size a fleet that does not exist yet."
                </p>
                <footer>
                    <button on:click=move |_| planner.replace(Some(empty()))>"Start empty"</button>
                </footer>
            </section>
        </div>
    }
    .into_any()
}
