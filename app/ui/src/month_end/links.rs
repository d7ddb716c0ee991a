//! Makes every team's link at once.

use leptos::prelude::*;
use slicebook_engine::office::{Link, NewStatementLinks, USUAL_LINK_DAYS};
use slicebook_engine::statement::Statements;
use slicebook_engine::text::{as_spreadsheet_text, to_csv};

use crate::parts::{Deed, Dialog, Icon, Shape, Submit, save_file};
use crate::share::{Lifetime, Reach, address};
use crate::source;

pub fn dialog(all: Statements, close: impl Fn() + Copy + Send + Sync + 'static) -> AnyView {
    let (deed, days, made) = (Deed::new(), RwSignal::new(USUAL_LINK_DAYS), RwSignal::new(None::<Vec<Link>>));
    let (name, is_open) =
        (StoredValue::new(format!("statement-links-{}.csv", all.head.month)), all.head.closed.is_none());
    let make = move || {
        let body = source::json(&NewStatementLinks { query: all.query.clone(), days: days.get() });
        deed.run(async move {
            made.try_set(Some(source::read(&source::post("statement-links", &body).await?)?));
            Ok(())
        });
    };
    let list = move |links: Vec<Link>| {
        let lines = links.iter().map(|link| [as_spreadsheet_text(&link.title).into_owned(), address(link)]);
        let csv = to_csv([["statement", "link"].map(String::from)].into_iter().chain(lines));
        let entry = |link: &Link| view! { <li><a href=address(link) target="_blank" rel="noreferrer">{link.title.clone()}</a><small>{address(link)}</small></li> };
        view! {
            <div class="made">
                <p>"Save these now. Only their hashes are kept, so they cannot be shown again."</p>
                <button class="primary" on:click=move |_| save_file(&name.get_value(), &csv)><Icon shape=Shape::Download />"Download the list"</button>
                <Reach />
                <ul class="links">{links.iter().map(entry).collect_view()}</ul>
            </div>
        }
    };
    view! {
        <Dialog title="Link every team" on_close=close>
            <div hidden=move || made.read().is_some()>
                <Submit deed verb="Make the links" on_submit=make on_close=close>
                    <p>"Each team gets a frozen link to its own statement, just as you see it when you open that team. It shows nothing of the others."</p>
                    {is_open.then(|| view! { <div class="notice"><p>"This month is not closed, and the statements will say so."</p></div> })}
                    <Lifetime days />
                </Submit>
            </div>
            {move || made.get().map(list)}
        </Dialog>
    }
    .into_any()
}
