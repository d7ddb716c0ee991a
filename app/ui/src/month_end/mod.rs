//! Month end: each team's statement, who owns what, and the cloud's bill.

mod bill;
mod links;
mod owners;
mod statements;
mod teams;

use leptos::prelude::*;
use slicebook_render::Address;

use crate::app::app;
use crate::route::Page;
pub use bill::BillPage;
pub use owners::OwnersPage;
pub use statements::StatementsPage;

fn of_month(month: &str) -> Address {
    format!("month={month}").parse().unwrap_or_default()
}

/// The three pages keep their month among them.
#[component]
fn Parts() -> impl IntoView {
    let app = app();
    let link = move |page: Page| {
        let href = move || app.link(page, Some(Address { team: None, ..app.query() }));
        let is_hidden =
            move || !app.sees_whole_fleet() || (page == Page::Bill && app.route.read().is_local);
        view! {
            <a
                href=href
                hidden=is_hidden
                aria-current=move || (app.route.read().page == page).then_some("page")
            >
                {page.title()}
            </a>
        }
    };
    view! {
        <nav class="parts" aria-label="Month end" hidden=move || !app.sees_whole_fleet()>
            {[Page::Statements, Page::Owners, Page::Bill].map(link)}
        </nav>
    }
}
