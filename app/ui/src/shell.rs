//! The frame around the pages, and the choice of which to show.

use slicebook_render::Address;
use std::sync::Arc;

use leptos::prelude::*;
use slicebook_accounting::cost_model::Provenance;
use slicebook_accounting::report::RangePreset;
use slicebook_api::{Endpoint, Overview};

use crate::access::{AccessPage, Account, SignIn};
use crate::app::{App, app};
use crate::asking::{Panel, ask};
use crate::efficiency::EfficiencyPage;
use crate::files::{DUMP_COMMAND, DropZone, FileOpener, OpenButton, OpenedBanner};
use crate::findings::FindingsPage;
use crate::fleet::FleetPage;
use crate::live::Live;
use crate::month_end::{BillPage, OwnersPage, StatementsPage};
use crate::parts::EmptyState;
use crate::plan::{PlanPage, Planner};
use crate::preferences::{Help, ThemeMenu};
use crate::prices::PricesPage;
use crate::report::ReportPage;
use crate::route::{Page, Route, has_server};
use crate::sources_page::SourcesPage;

#[component]
pub fn Shell() -> impl IntoView {
    let app = App::start();
    let planner = Planner::new();
    provide_context(planner);
    provide_context(FileOpener::new(move |files, is_shown| {
        planner.take_dropped_files(files, is_shown)
    }));
    let is_planning = Memo::new(move |_| app.route.read().page == Page::Plan);
    let is_local = Memo::new(move |_| app.route.read().is_local);
    let is_locked = Memo::new(move |_| app.is_signed_out.get() && !is_local.get());
    let fault = Memo::new(move |_| app.route.read().error.clone());
    let content = move || {
        match (fault.get(), is_local.get() && app.opened_files.read().is_none()) {
        (Some(cause), _) => view! {
            <EmptyState title="This link cannot be read">
                <p class="cause">{cause}</p>
                <a class="button" href=move || app.route.read().href()>
                    "Open it without that part"
                </a>
            </EmptyState>
        }
        .into_any(),
        (None, true) if !has_server() => view! {
            <EmptyState title="See what your GPUs cost">
                <DropAdvice />
                <p>
                    "Or "<a href=app.link(Page::Plan, None)>"plan a fleet"</a>
                    " that does not exist yet."
                </p>
            </EmptyState>
        }
        .into_any(),
        (None, true) => view! {
            <EmptyState title="Open the same files again">
                <p>
                    "This view is of files that were read in a browser. They are never uploaded or kept, so drop them here to see it."
                </p>
                <OpenButton is_primary=true />
                <a class="button" href="?">
                    "Show the server's data"
                </a>
            </EmptyState>
        }
        .into_any(),
        (None, false) if is_locked.get() => view! { <SignIn /> }.into_any(),
        (None, false) => view! { <Workspace /> }.into_any(),
    }
    };
    view! {
        <header class="top">
            <a
                class="brand"
                aria-label="Slicebook"
                href=move || app.route.read().with_view(Page::Report, None).href()
            >
                <img src="icon.svg" alt="" width="24" height="24" />
                <span>"Slicebook"</span>
            </a>
            <Tabs />
            <div class="tools">
                <OpenButton />
                <ThemeMenu />
                <Help />
                <Account />
            </div>
        </header>
        // A plan holds all that it needs, and so waits for no source.
        <main>
            {move || {
                if is_planning.get() {
                    view! { <PlanPage /> }.into_any()
                } else {
                    content.into_any()
                }
            }}
        </main>
        <DropZone />
        <div class="status" role="status">
            {move || app.status.get().map(|message| view! { <p>{message}</p> })}
        </div>
    }
}

#[component]
fn Tabs() -> impl IntoView {
    let app = app();
    let tab = move |page: Page| {
        // Each page is found as it was left, for as long as the source is the same.
        let left = Memo::new(move |left: Option<&Route>| {
            let place = app.route.get();
            match left.filter(|left| left.with_view(page, None) == place.with_view(page, None)) {
                _ if place.page == page => place,
                Some(left) => left.clone(),
                None => place.with_view(page, None),
            }
        });
        let current = move || (app.route.read().page.tab() == page).then_some("page");
        let is_hidden = move || match page {
            Page::Access => !app.may_share(),
            Page::Findings | Page::Fleet | Page::Prices | Page::Sources => !app.sees_whole_fleet(),
            _ => false,
        };
        let title = if page == Page::Statements { "Month end" } else { page.title() };
        view! {
            <a href=move || left.read().href() hidden=is_hidden aria-current=current>
                {title}
            </a>
        }
    };
    Effect::new(move || {
        document().set_title(&format!("{} · Slicebook", app.route.read().page.title()))
    });
    view! {
        <nav aria-label="Pages">
            {Page::ALL.into_iter().filter(|&page| page.tab() == page).map(tab).collect_view()}
        </nav>
    }
}

/// The pages of one source.
#[component]
fn Workspace() -> impl IntoView {
    let (latest, progress) = ask::<Overview>(Endpoint::Overview, Address::default);
    // The pages are made anew when this changes, which a new ranking of labels is not worth.
    let overview = Memo::new(move |shown: Option<&Option<Arc<Overview>>>| {
        let latest = latest.get()?;
        let is_alike = |shown: &Arc<Overview>| {
            let new = &latest.answer;
            (shown.has_nodes, shown.has_gpus) == (new.has_nodes, new.has_gpus)
                && new.labels.iter().all(|label| shown.labels.contains(label))
        };
        Some(
            shown
                .cloned()
                .flatten()
                .filter(is_alike)
                .unwrap_or_else(|| Arc::new(latest.answer.clone())),
        )
    });
    let first_load =
        move || overview.read().is_none().then(|| view! { <Panel progress>""</Panel> });
    view! {
        {first_load}
        {move || overview.get().map(|overview| view! { <Pages overview /> })}
    }
}

#[component]
fn Pages(overview: Arc<Overview>) -> impl IntoView {
    let app = app();
    provide_context(overview.clone());
    let opening: Address = overview.opening.parse().unwrap_or_default();
    // Without data the opening view is not chosen yet, since data may come while the page is open.
    let is_empty = !overview.has_gpus;
    let page = Memo::new(move |_| {
        app.route.with(|place| {
            (!place.page.has_an_opening_view() || place.query.is_some() || is_empty)
                .then_some(place.page)
        })
    });
    // When the source changes, this still runs once before it is replaced.
    let source = app.source();
    Effect::new(move || {
        if page.get().is_none() && app.source() == source {
            // A week shows days and nights, which a month blurs.
            let is_weekly = app.route.read_untracked().page == Page::Efficiency
                && opening.costs.range.is_some_and(|range| range != RangePreset::All);
            app.replace_query(if is_weekly {
                opening.over(RangePreset::Days7)
            } else {
                opening.clone()
            });
        }
    });
    let banner = match overview.provenance {
        Provenance::Demo => view! {
            <p class="banner">
                <span>
                    <strong>"Demo."</strong>
                    " This fleet, its teams and its usage are synthetic. Drop a cluster dump anywhere to see your own."
                </span>
            </p>
        }
        .into_any(),
        Provenance::Database => view! { <Live /> }.into_any(),
        Provenance::Files => view! { <OpenedBanner /> }.into_any(),
    };
    let content = move || {
        match page.get() {
        None | Some(Page::Plan) => ().into_any(),
        Some(Page::Prices) => view! { <PricesPage /> }.into_any(),
        Some(Page::Sources) => view! { <SourcesPage /> }.into_any(),
        Some(Page::Access) => view! { <AccessPage /> }.into_any(),
        Some(_) if !overview.has_nodes => view! { <NoData /> }.into_any(),
        Some(_) if !overview.has_gpus => view! {
            <EmptyState title="These nodes have no GPUs">
                <p>
                    "No node shows an NVIDIA GPU in its labels, capacity or instance type. Check that the data is from a GPU cluster, or say how many cards a node has in a price row."
                </p>
                <a class="button" href=app.link(Page::Prices, None)>
                    "Go to Prices"
                </a>
            </EmptyState>
        }
        .into_any(),
        Some(Page::Report) => view! { <ReportPage /> }.into_any(),
        Some(Page::Efficiency) => view! { <EfficiencyPage /> }.into_any(),
        Some(Page::Findings) => view! { <FindingsPage /> }.into_any(),
        Some(Page::Statements) => view! { <StatementsPage /> }.into_any(),
        Some(Page::Owners) => view! { <OwnersPage /> }.into_any(),
        Some(Page::Bill) => view! { <BillPage /> }.into_any(),
        Some(Page::Fleet) => view! { <FleetPage /> }.into_any(),
    }
    };
    view! {
        {banner}
        {content}
    }
}

#[component]
fn NoData() -> impl IntoView {
    view! {
        <EmptyState title="There is no data yet">
            <DropAdvice />
            <p>
                "To follow a live cluster, run "<code>"slicebook serve --watch"</code>", or see "
                <a href=app().link(Page::Sources, None)>"Sources"</a>". To look around first, run "
                <code>"slicebook serve --demo"</code>"."
            </p>
        </EmptyState>
    }
}

#[component]
fn DropAdvice() -> impl IntoView {
    view! {
        <p>
            "Save your cluster's nodes and pods, and drop the file on this page. It is read in your browser, and is not uploaded."
        </p>
        <pre>{DUMP_COMMAND}</pre>
        <OpenButton is_primary=true />
    }
}
