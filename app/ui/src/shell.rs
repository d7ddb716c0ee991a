//! The frame around every page: the header, the status line, and what shows without data.

use leptos::prelude::*;

use crate::access::{Account, SignIn};
use crate::app::{App, app};
use crate::files::{DropZone, FileOpener, OpenButton, drop_advice};
use crate::navigation::tabs;
use crate::parts::EmptyState;
use crate::plan::{PlanPage, Planner};
use crate::preferences::{ShortcutHelp, ThemeMenu};
use crate::route::{Page, has_server};
use crate::workspace::Workspace;

/// The root component.
#[component]
pub fn Shell() -> impl IntoView {
    let app = App::start();
    let planner = Planner::new();
    provide_context(planner);
    provide_context(FileOpener::new(move |files, is_dialog_open| {
        planner.take_dropped_files(files, is_dialog_open)
    }));
    Effect::new(move || {
        document().set_title(&format!("{} · Slicebook", app.route.read().page.title()));
    });
    view! {
        <header class="page-header">
            <a
                class="brand"
                aria-label="Slicebook"
                href=move || app.route.read().with_view(Page::Report, None).href()
            >
                <img src="icon.svg" alt="" width="24" height="24" />
                <span>"Slicebook"</span>
            </a>
            {tabs()}
            <div class="tools"><OpenButton /><ThemeMenu /><ShortcutHelp /><Account /></div>
        </header>
        <main>{content(app)}</main>
        <DropZone />
        <div class="status" role="status">
            {move || app.status.get().map(|message| view! { <p>{message}</p> })}
        </div>
    }
}

fn content(app: App) -> impl IntoView {
    // With memos, a change of query does not rebuild the page.
    let is_planning = Memo::new(move |_| app.route.read().page == Page::Plan);
    let is_local = Memo::new(move |_| app.route.read().is_local);
    let needs_sign_in = Memo::new(move |_| app.is_signed_out.get() && !is_local.get());
    let route_error = Memo::new(move |_| app.route.read().error.clone());
    move || {
        // A plan has all the data that it needs, so it waits for no data source.
        if is_planning.get() {
            return view! { <PlanPage /> }.into_any();
        }
        if let Some(error) = route_error.get() {
            return unreadable_link(error);
        }
        if is_local.get() && app.opened_files.read().is_none() {
            return if has_server() { files_needed_again() } else { welcome() };
        }
        if needs_sign_in.get() {
            return view! { <SignIn /> }.into_any();
        }
        view! { <Workspace /> }.into_any()
    }
}

fn unreadable_link(error: String) -> AnyView {
    let app = app();
    view! {
        <EmptyState title="This link cannot be read">
            <p class="cause">{error}</p>
            <a class="button" href=move || app.route.read().href()>"Open it without that part"</a>
        </EmptyState>
    }
    .into_any()
}

/// The first view of a static site.
fn welcome() -> AnyView {
    view! {
        <EmptyState title="See what your GPUs cost">
            {drop_advice()}
            <p>
                "Or "<a href=app().link(Page::Plan, None)>"plan a fleet"</a>
                " that does not exist yet."
            </p>
        </EmptyState>
    }
    .into_any()
}

fn files_needed_again() -> AnyView {
    view! {
        <EmptyState title="Open the same files again">
            <p>
                "This view is of files that were read in a browser. They are never uploaded or \
                 kept, so drop them here to see it."
            </p>
            <OpenButton is_primary=true />
            <a class="button" href="?">"Show the server's data"</a>
        </EmptyState>
    }
    .into_any()
}
