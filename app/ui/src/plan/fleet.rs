//! Makes a plan from the real fleet, and notices when that fleet's prices have changed since.

use leptos::ev;
use leptos::prelude::*;
use leptos::task::spawn_local;
use slicebook_accounting::report::{Filter, Query, RangePreset};
use slicebook_api::{Endpoint, Overview, RequestUrl};
use slicebook_model::text::Text;
use slicebook_planner::Scenario;
use slicebook_render::Address;

use super::planner::{FleetOrigin, Planner, planner};
use crate::route::Page;
use crate::source::{DataSource, read};

/// The percentile of concurrent demand that a plan is sized for, unless another is chosen.
pub const PEAK_DEMAND: u8 = 100;

/// Which part of the fleet to plan.
pub enum FleetRequest {
    Exactly(Address),
    /// Over the dates of `view` if it has any, and else over the last weeks.
    Recent {
        view: Query,
        filter: Filter,
        percentile: Option<u8>,
    },
}

impl FleetRequest {
    fn address(self, overview: &Overview) -> Address {
        match self {
            FleetRequest::Exactly(address) => address,
            FleetRequest::Recent { view, filter, percentile } => {
                let Query { mut range, from, to, tz, .. } = view;
                if range.is_none() && from.is_none() && to.is_none() {
                    range = default_range(overview);
                }
                let costs = Query { range, from, to, tz, filter, ..Query::default() };
                Address { costs, percentile, ..Address::default() }
            }
        }
    }
}

/// The last 30 days, or all the data where those have too little. The report's opening view tells.
fn default_range(overview: &Overview) -> Option<RangePreset> {
    match overview.opening.parse::<Address>().ok()?.costs.range? {
        RangePreset::All | RangePreset::Now => None,
        _ => Some(RangePreset::Days30),
    }
}

async fn load_overview(source: &DataSource) -> Result<Overview, String> {
    let request = RequestUrl { endpoint: Endpoint::Overview, address: Address::default() };
    read(&source.ask(&request, None).await?)
}

async fn load_fleet(
    source: &DataSource,
    request: FleetRequest,
) -> Result<(Scenario, Option<FleetOrigin>), String> {
    let overview = load_overview(source).await?;
    if !overview.has_gpus {
        let cause = "there is no GPU fleet here yet. Open a cluster dump, or start from sheets.";
        return Err(cause.into());
    }
    let url = RequestUrl { endpoint: Endpoint::Scenario, address: request.address(&overview) };
    let scenario = read(&source.ask(&url, None).await?)?;
    let origin = FleetOrigin { address: url.address, prices_revision: overview.prices_revision };
    Ok((scenario, Some(origin)))
}

pub fn open(planner: Planner, request: FleetRequest) {
    let source = planner.app.source();
    planner.open(async move { load_fleet(&source, request).await });
}

/// Opens the fleet that the page's address names, if there is one and nothing else has been opened.
/// The signal is true until that is known.
pub fn open_on_first_visit(planner: Planner) -> RwSignal<bool> {
    if !planner.is_untouched() {
        return RwSignal::new(false);
    }
    let is_looking = RwSignal::new(true);
    let source = planner.app.source();
    let address = untrack(|| planner.app.query());
    let request = FleetRequest::Recent {
        filter: address.costs.filter.clone(),
        percentile: address.percentile.or(Some(PEAK_DEMAND)),
        view: address.costs,
    };
    spawn_local(async move {
        if load_overview(&source).await.is_ok_and(|overview| overview.has_gpus) {
            let loaded = load_fleet(&source, request).await;
            if planner.is_untouched() {
                planner.open(async { loaded });
            }
        }
        is_looking.try_set(false);
    });
    is_looking
}

/// Gives a function that goes to the Plan page with the nodes of a view, and the needs that were
/// measured in its period.
pub fn measured_plan_opener() -> impl Fn(Address) + Copy {
    let planner = planner();
    move |view: Address| {
        let address = Address { measured: true, percentile: Some(PEAK_DEMAND), ..view };
        planner.replace(None);
        open(planner, FleetRequest::Exactly(address));
        let route = planner.app.route.get_untracked();
        planner.app.navigate(route.with_view(Page::Plan, None));
    }
}

/// Shown while the open plan has other prices than the fleet that it was made from.
pub fn outdated_prices_notice() -> impl IntoView {
    let planner = planner();
    let plan_revision =
        Memo::new(move |_| Some(planner.origin.read().as_ref()?.prices_revision.clone()));
    let fleet_revision = RwSignal::new(None::<Text>);
    Effect::new(move || {
        planner.app.invalidated.track();
        fleet_revision.set(None);
        if plan_revision.read().is_some() {
            load_prices_revision(planner, fleet_revision);
        }
    });
    // Prices are often changed in another tab.
    let listener = window_event_listener(ev::focus, move |_| {
        if plan_revision.read_untracked().is_some() {
            load_prices_revision(planner, fleet_revision);
        }
    });
    on_cleanup(move || listener.remove());
    let is_outdated = move || match (plan_revision.get(), fleet_revision.get()) {
        (Some(planned), Some(current)) => planned != current,
        _ => false,
    };
    let start_again = move |_| {
        if let Some(origin) = planner.origin.get() {
            open(planner, FleetRequest::Exactly(origin.address));
        }
    };
    view! {
        <Show when=is_outdated>
            <div class="notice" role="status">
                <p>
                    "Prices have changed since this plan was made. It still uses the earlier ones."
                </p>
                <button on:click=start_again>"Start again at today's prices"</button>
            </div>
        </Show>
    }
}

fn load_prices_revision(planner: Planner, revision: RwSignal<Option<Text>>) {
    let source = planner.app.source();
    spawn_local(async move {
        let overview = load_overview(&source).await;
        revision.try_set(overview.ok().map(|overview| overview.prices_revision));
    });
}
