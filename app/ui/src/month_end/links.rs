//! The dialog that creates a link to every team's statement at once.

use leptos::prelude::*;
use slicebook_accounting::report::IDLE;
use slicebook_accounting::statement::Statements;
use slicebook_api::links::{DEFAULT_LINK_DAYS, LinkSubject, NewLink, NewStatementLinks, ShareLink};
use slicebook_model::text::{as_spreadsheet_text, to_csv};
use slicebook_render::Address;

use super::month::resolved_query;
use crate::parts::{Dialog, DialogForm, Icon, IconShape, Submission, save_file};
use crate::share::{LinkPreview, expiry_field, link_url, link_warnings};
use crate::source::{self, Method};

pub fn dialog(statements: Statements, close: impl Fn() + Copy + Send + Sync + 'static) -> AnyView {
    let submission = Submission::new();
    let days = RwSignal::new(DEFAULT_LINK_DAYS);
    let created = RwSignal::new(None::<Vec<ShareLink>>);
    let file_name = format!("statement-links-{}.csv", statements.head.month);
    let is_closed = statements.head.closed.is_some();

    let teams = statements.teams.iter().filter(|statement| statement.team != IDLE);
    let previewed_team = RwSignal::new(teams.clone().next().map(|first| first.team.clone()));
    let team_options = teams
        .map(|statement| {
            view! { <option value=statement.team.to_string()>{statement.title.clone()}</option> }
        })
        .collect_view();
    let preview_team = move |event| previewed_team.set(Some(event_target_value(&event).into()));
    let query = resolved_query(&statements);
    let draft = Memo::new(move |_| {
        let query = Address { team: previewed_team.get(), ..query.clone() };
        let subject = LinkSubject::Statement(query.to_string());
        NewLink { subject, title: String::new(), is_live: false, days: days.get() }
    });

    // A running month's figures change with every delivery, so no revision of it would match.
    let revision = if statements.head.has_ended { statements.revision } else { None };
    let query_text = statements.query;
    let create = move || {
        let body = source::json(&NewStatementLinks { query: query_text.clone(), days: days.get() });
        let revision = revision.clone();
        submission.run_edit(async move {
            let reply =
                source::change(Method::POST, "statement-links", &body, revision.as_deref()).await?;
            created.try_set(Some(source::read(&reply)?));
            Ok(())
        });
    };
    view! {
        <Dialog title="Link every team" on_close=close>
            <div class="sharing">
                <div hidden=move || created.read().is_some()>
                    <DialogForm submission verb="Make the links" on_submit=create on_close=close>
                        <p>
                            "Each team gets a frozen link to its own statement, and sees nothing \
                             else."
                        </p>
                        <div class="notice" hidden=is_closed>
                            <p>"This month is not closed, and the statements will say so."</p>
                        </div>
                        {expiry_field(days)}
                        <label class="field">
                            "Preview"<select on:change=preview_team>{team_options}</select>
                        </label>
                    </DialogForm>
                </div>
                {move || created.get().map(|links| created_links(&links, file_name.clone()))}
                <LinkPreview draft />
            </div>
        </Dialog>
    }
    .into_any()
}

fn created_links(links: &[ShareLink], file_name: String) -> impl IntoView + use<> {
    let mut rows = vec![["statement".to_owned(), "link".to_owned()]];
    for link in links {
        rows.push([as_spreadsheet_text(&link.title).into_owned(), link_url(link)]);
    }
    let csv = to_csv(rows);
    view! {
        <div class="created">
            <p>"Save these now. Only their hashes are kept, so they cannot be shown again."</p>
            <button class="primary" on:click=move |_| save_file(&file_name, &csv)>
                <Icon shape=IconShape::Download />"Download the list"
            </button>
            {link_warnings()}
            <ul class="links">{links.iter().map(link_item).collect_view()}</ul>
        </div>
    }
}

fn link_item(link: &ShareLink) -> impl IntoView + use<> {
    view! {
        <li>
            <a href=link_url(link) target="_blank" rel="noreferrer">{link.title.clone()}</a>
            <small>{link_url(link)}</small>
        </li>
    }
}
