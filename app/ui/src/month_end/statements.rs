//! The Statements page: a month's charges for all teams, or one team's statement.

use std::sync::Arc;

use leptos::prelude::*;
use slicebook_accounting::report::{Dimension, Filter, RangePreset};
use slicebook_accounting::statement::Statements;
use slicebook_api::links::LinkSubject;
use slicebook_api::{Endpoint, Overview, RequestUrl};
use slicebook_render::{Address, statement_body};

use super::month::{month_query, resolved_query};
use super::{closing, links, options, teams};
use crate::app::app;
use crate::asking::{Loaded, Panel, ask};
use crate::parts::{ConfirmDialog, Confirmation, Download, EmptyState, Icon, IconShape};
use crate::route::Page;
use crate::share::{Share, ShareOption};

/// What the page's dialogs show. They outlive each response, so that a reload does not close them.
#[derive(Clone, Copy)]
struct Dialogs {
    confirmation: RwSignal<Option<Confirmation>>,
    share_options: RwSignal<Vec<ShareOption>>,
    team_links: RwSignal<Option<Statements>>,
}

#[component]
pub fn StatementsPage() -> impl IntoView {
    let app = app();
    let overview = expect_context::<Arc<Overview>>();
    if overview.is_snapshot {
        return no_months();
    }
    let (latest, progress) = ask::<Statements>(Endpoint::Statements, move || app.query());
    let dialogs = Dialogs {
        confirmation: RwSignal::new(None),
        share_options: RwSignal::new(Vec::new()),
        team_links: RwSignal::new(None),
    };
    let content = move || {
        let loaded = latest.get()?;
        Some(match loaded.query.team {
            Some(_) => one_team(&loaded, dialogs),
            None => all_teams(&loaded, &overview.labels, dialogs),
        })
    };
    let links_dialog = move || {
        let statements = dialogs.team_links.get()?;
        let close = move || _ = dialogs.team_links.try_set(None);
        Some(untrack(|| links::dialog(statements, close)))
    };
    view! {
        <Panel progress>{content}</Panel>
        <Show when=move || progress.failure.read().is_some()>
            <a href=app.link(Page::Statements, None)>"Go back to the latest month"</a>
        </Show>
        <ConfirmDialog step=dialogs.confirmation />
        {links_dialog}
    }
    .into_any()
}

fn no_months() -> AnyView {
    view! {
        <EmptyState title="A snapshot has no months">
            <p>
                "Statements need history: from "<code>"slicebook serve --watch"</code>
                ", the collector, Prometheus, or files that also have the pods that have ended."
            </p>
        </EmptyState>
    }
    .into_any()
}

fn subtitle(statements: &Statements) -> String {
    let head = &statements.head;
    format!("{} · {} · In {}", head.state, head.tz, head.currency)
}

fn file_name(statements: &Statements, ending: &str) -> String {
    let prefix = if statements.head.synthetic { "synthetic-" } else { "" };
    format!("{prefix}gpu-statement-{}{ending}", statements.head.month)
}

fn all_teams(loaded: &Loaded<Statements>, labels: &[Dimension], dialogs: Dialogs) -> AnyView {
    let statements = &loaded.answer;
    let request = RequestUrl { endpoint: Endpoint::StatementsCsv, address: loaded.query.clone() };
    let csv = (file_name(statements, ".csv"), request);
    view! {
        <div class="heading">
            <div>
                <h1>{statements.head.title.clone()}</h1>
                <p class="muted">{subtitle(statements)}</p>
            </div>
            <div class="actions">
                {month_button(statements.earlier.as_deref(), "The month before", IconShape::Left)}
                {month_button(statements.later.as_deref(), "The month after", IconShape::Right)}
                <Download label="CSV" file=move || csv.clone() />
                {admin_buttons(statements, dialogs)}
            </div>
        </div>
        {teams::summary(statements)}
        {options::form(statements, labels)}
        {teams::table(statements)}
    }
    .into_any()
}

/// Disabled if there is no such month.
fn month_button(
    month: Option<&str>,
    label: &'static str,
    shape: IconShape,
) -> impl IntoView + use<> {
    let app = app();
    let target = month.map(|month| {
        app.route.read_untracked().with_view(Page::Statements, Some(month_query(month)))
    });
    let is_disabled = target.is_none();
    let go = move |_| {
        if let Some(route) = target.clone() {
            app.navigate(route);
        }
    };
    view! { <button aria-label=label disabled=is_disabled on:click=go><Icon shape /></button> }
}

fn admin_buttons(statements: &Statements, dialogs: Dialogs) -> Option<impl IntoView + use<>> {
    if !app().may_share() || statements.teams.is_empty() {
        return None;
    }
    let is_closed = statements.head.closed.is_some();
    let close_or_reopen = close_or_reopen_button(statements, dialogs);
    let statements = statements.clone();
    let link_teams = move |_| dialogs.team_links.set(Some(statements.clone()));
    Some(view! {
        {close_or_reopen}
        <button class:primary=is_closed on:click=link_teams>
            <Icon shape=IconShape::Link />"Link every team"
        </button>
    })
}

/// A month can be closed only once it has ended.
fn close_or_reopen_button(
    statements: &Statements,
    dialogs: Dialogs,
) -> Option<impl IntoView + use<>> {
    if !statements.head.has_ended {
        return None;
    }
    let is_closed = statements.head.closed.is_some();
    let (label, confirmation) = if is_closed {
        ("Reopen", closing::reopen_month(statements))
    } else {
        ("Close the month", closing::close_month(statements))
    };
    let confirm = move |_| dialogs.confirmation.set(Some(confirmation.clone()));
    Some(view! { <button class:primary=!is_closed on:click=confirm>{label}</button> })
}

fn one_team(loaded: &Loaded<Statements>, dialogs: Dialogs) -> AnyView {
    let statements = &loaded.answer;
    let statement = &statements.total;
    let all_teams_href =
        app().link(Page::Statements, Some(Address { team: None, ..loaded.query.clone() }));
    let request = RequestUrl { endpoint: Endpoint::StatementHtml, address: loaded.query.clone() };
    let file = (file_name(statements, &format!("-{}.html", statement.title)), request);
    let query = Address { team: loaded.query.team.clone(), ..resolved_query(statements) };
    let share = move || dialogs.share_options.set(share_options(&query));
    let body = statement_body(&statements.head, statement, |filter| pods_href(statements, filter));
    view! {
        <div class="heading">
            <div>
                <h1>{format!("{}: {}", statement.title, statements.head.title)}</h1>
                <p class="muted">{subtitle(statements)}</p>
            </div>
            <div class="actions">
                <a class="button" href=all_teams_href><Icon shape=IconShape::Left />"All teams"</a>
                <Download label="HTML" file=move || file.clone() />
                <button class="wide-only" on:click=|_| _ = window().print()>
                    <Icon shape=IconShape::Print />"Print"
                </button>
                <Share ways=dialogs.share_options on_click=share />
            </div>
        </div>
        // The engine escapes everything that it writes.
        <div class="answer" inner_html=body></div>
    }
    .into_any()
}

/// A link to the report of the pods behind a statement's row, if the viewer can make that query.
fn pods_href(statements: &Statements, row_filter: Filter) -> Option<String> {
    if !statements.is_query_whole {
        return None;
    }
    let mut query = resolved_query(statements);
    query.costs.filter = Filter::all([query.costs.filter, row_filter]);
    query.costs.group_by = vec![Dimension::Pod];
    query.costs.tz = Some(statements.head.tz.clone());
    query.costs.share_idle = false;
    Some(app().link(Page::Report, Some(query)))
}

fn share_options(query: &Address) -> Vec<ShareOption> {
    let this_month = LinkSubject::Statement(query.to_string());
    let last_month = LinkSubject::Statement(query.over(RangePreset::LastMonth).to_string());
    vec![
        ShareOption::frozen(this_month.clone()),
        ShareOption { title: "Live, for this month", subject: this_month, is_live: true },
        ShareOption { title: "Live, always last month", subject: last_month, is_live: true },
    ]
}
