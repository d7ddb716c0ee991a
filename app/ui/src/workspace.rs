//! Loads a data source's overview, and then shows the page that the route names.

use std::sync::Arc;

use leptos::prelude::*;
use slicebook_accounting::cost_model::Provenance;
use slicebook_accounting::report::RangePreset;
use slicebook_api::{Endpoint, Overview};
use slicebook_render::Address;

use crate::access::AccessPage;
use crate::app::app;
use crate::asking::{Panel, ask};
use crate::efficiency::EfficiencyPage;
use crate::files::{OpenedFilesBanner, drop_advice};
use crate::findings::FindingsPage;
use crate::fleet::FleetPage;
use crate::live::LiveUpdates;
use crate::month_end::{BillPage, OwnersPage, StatementsPage};
use crate::navigation::sub_navigation;
use crate::parts::EmptyState;
use crate::prices::PricesPage;
use crate::report::ReportPage;
use crate::route::Page;
use crate::sources_page::SourcesPage;

/// The pages of one data source. They get its `Arc<Overview>` as context.
#[component]
pub fn Workspace() -> impl IntoView {
    let (latest, progress) = ask::<Overview>(Endpoint::Overview, Address::default);
    let overview = Memo::new(move |previous: Option<&Option<Arc<Overview>>>| {
        let latest = latest.get()?;
        match previous {
            Some(Some(shown)) if is_still_valid(shown, &latest.answer) => Some(shown.clone()),
            _ => Some(Arc::new(latest.answer.clone())),
        }
    });
    view! {
        {move || overview.read().is_none().then(|| view! { <Panel progress>""</Panel> })}
        {move || overview.get().map(|overview| view! { <CurrentPage overview /> })}
    }
}

/// A new overview rebuilds the page, which a mere change in the labels' ranking is not worth.
fn is_still_valid(shown: &Overview, latest: &Overview) -> bool {
    shown.has_nodes == latest.has_nodes
        && shown.has_gpus == latest.has_gpus
        && latest.labels.iter().all(|label| shown.labels.contains(label))
}

#[component]
fn CurrentPage(overview: Arc<Overview>) -> impl IntoView {
    let app = app();
    provide_context(overview.clone());
    let default_query: Address = overview.opening.parse().unwrap_or_default();
    let has_gpus = overview.has_gpus;
    // `None` until the page has its default query. Without GPUs that is not chosen yet, since data
    // may arrive while the page is open.
    let page = Memo::new(move |_| {
        let route = app.route.read();
        let needs_query = has_gpus && route.page.has_default_query() && route.query.is_none();
        if needs_query { None } else { Some(route.page) }
    });
    // When the data source changes, this effect runs once more before it is disposed.
    let source = app.source();
    Effect::new(move || {
        if page.get().is_none() && app.source() == source {
            let page = app.route.read_untracked().page;
            app.replace_query(default_query_of(page, &default_query));
        }
    });
    view! {
        {banner(overview.provenance)}
        {move || page.get().and_then(sub_navigation)}
        {move || page.get().map(|page| page_view(page, &overview))}
    }
}

fn default_query_of(page: Page, default: &Address) -> Address {
    let is_rolling = default.costs.range.is_some_and(|range| range != RangePreset::All);
    if page == Page::Efficiency && is_rolling {
        // A week shows days and nights in the heatmap, which a month blurs.
        return default.over(RangePreset::Days7);
    }
    default.clone()
}

fn banner(provenance: Provenance) -> AnyView {
    match provenance {
        Provenance::Demo => view! {
            <p class="banner">
                <span>
                    <strong>"Demo."</strong>
                    " This fleet, its teams and its usage are synthetic. Drop a cluster dump \
                     anywhere to see your own."
                </span>
            </p>
        }
        .into_any(),
        Provenance::Database => view! { <LiveUpdates /> }.into_any(),
        Provenance::Files => view! { <OpenedFilesBanner /> }.into_any(),
    }
}

fn page_view(page: Page, overview: &Overview) -> AnyView {
    match page {
        // The shell shows the planner, which needs no data source.
        Page::Plan => ().into_any(),
        Page::Prices => view! { <PricesPage /> }.into_any(),
        Page::Sources => view! { <SourcesPage /> }.into_any(),
        Page::Access => view! { <AccessPage /> }.into_any(),
        _ if !overview.has_nodes => no_data(),
        _ if !overview.has_gpus => no_gpus(),
        Page::Report => view! { <ReportPage /> }.into_any(),
        Page::Efficiency => view! { <EfficiencyPage /> }.into_any(),
        Page::Findings => view! { <FindingsPage /> }.into_any(),
        Page::Statements => view! { <StatementsPage /> }.into_any(),
        Page::Owners => view! { <OwnersPage /> }.into_any(),
        Page::Bill => view! { <BillPage /> }.into_any(),
        Page::Fleet => view! { <FleetPage /> }.into_any(),
    }
}

fn no_data() -> AnyView {
    view! {
        <EmptyState title="There is no data yet">
            {drop_advice()}
            <p>
                "To follow a live cluster, run "<code>"slicebook serve --watch"</code>", or see "
                <a href=app().link(Page::Sources, None)>"Sources"</a>
                ". To look around first, run "<code>"slicebook serve --demo"</code>"."
            </p>
        </EmptyState>
    }
    .into_any()
}

fn no_gpus() -> AnyView {
    view! {
        <EmptyState title="These nodes have no GPUs">
            <p>
                "No node shows an NVIDIA GPU in its labels, capacity or instance type. Check that \
                 the data is from a GPU cluster, or say how many GPUs a node has in a price row."
            </p>
            <a class="button" href=app().link(Page::Prices, None)>"Go to Prices"</a>
        </EmptyState>
    }
    .into_any()
}
