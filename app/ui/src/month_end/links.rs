//! Makes every team's link at once.

use leptos::prelude::*;
use slicebook_accounting::report::IDLE;
use slicebook_accounting::statement::Statements;
use slicebook_api::office::{
    DEFAULT_LINK_DAYS, LinkSubject, NewLink, NewStatementLinks, ShareLink,
};
use slicebook_model::text::{as_spreadsheet_text, to_csv};
use slicebook_render::Address;

use crate::parts::{Dialog, DialogForm, Icon, IconShape, Submission, save_file};
use crate::share::{Lifetime, Preview, Reach, address};
use crate::source::{self, Method};

pub fn dialog(all: Statements, close: impl Fn() + Copy + Send + Sync + 'static) -> AnyView {
    let submission = Submission::new();
    let days = RwSignal::new(DEFAULT_LINK_DAYS);
    let made = RwSignal::new(None::<Vec<ShareLink>>);
    let name = StoredValue::new(format!("statement-links-{}.csv", all.head.month));
    let is_open = all.head.closed.is_none();
    let teams = all.teams.iter().filter(|own| own.team != IDLE);
    let form = all.query.parse::<Address>().unwrap_or_default();
    let team = RwSignal::new(teams.clone().next().map(|own| own.team.clone()));
    let options = teams
        .map(|own| view! { <option value=own.team.to_string()>{own.title.clone()}</option> })
        .collect_view();
    let draft = Memo::new(move |_| {
        let subject =
            LinkSubject::Statement(Address { team: team.get(), ..form.clone() }.to_string());
        NewLink { subject, title: String::new(), is_live: false, days: days.get() }
    });
    let make = move || {
        let body = source::json(&NewStatementLinks { query: all.query.clone(), days: days.get() });
        // The figures of a running month change with every delivery.
        let seen = all.revision.clone().filter(|_| all.head.has_ended);
        submission.run_edit(async move {
            let reply =
                source::change(Method::POST, "statement-links", &body, seen.as_deref()).await?;
            made.try_set(Some(source::read(&reply)?));
            Ok(())
        });
    };
    let list = move |links: Vec<ShareLink>| {
        let lines =
            links.iter().map(|link| [as_spreadsheet_text(&link.title).into_owned(), address(link)]);
        let csv = to_csv([["statement", "link"].map(String::from)].into_iter().chain(lines));
        let entry = |link: &ShareLink| {
            view! {
                <li>
                    <a href=address(link) target="_blank" rel="noreferrer">
                        {link.title.clone()}
                    </a>
                    <small>{address(link)}</small>
                </li>
            }
        };
        view! {
            <div class="made">
                <p>"Save these now. Only their hashes are kept, so they cannot be shown again."</p>
                <button class="primary" on:click=move |_| save_file(&name.get_value(), &csv)>
                    <Icon shape=IconShape::Download />
                    "Download the list"
                </button>
                <Reach />
                <ul class="links">{links.iter().map(entry).collect_view()}</ul>
            </div>
        }
    };
    view! {
        <Dialog title="Link every team" on_close=close>
            <div class="sharing">
                <div hidden=move || made.read().is_some()>
                    <DialogForm submission verb="Make the links" on_submit=make on_close=close>
                        <p>
                            "Each team gets a frozen link to its own statement, and sees nothing else."
                        </p>
                        {is_open
                            .then(|| {
                                view! {
                                    <div class="notice">
                                        <p>
                                            "This month is not closed, and the statements will say so."
                                        </p>
                                    </div>
                                }
                            })}
                        <Lifetime days />
                        <label class="field">
                            "Preview"
                            <select on:change=move |event| {
                                team.set(Some(event_target_value(&event).into()))
                            }>{options}</select>
                        </label>
                    </DialogForm>
                </div>
                {move || made.get().map(list)}
                <Preview draft />
            </div>
        </Dialog>
    }
    .into_any()
}
