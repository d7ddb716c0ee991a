//! The tabs at the top of the window, and the links between the pages under one tab.

use leptos::prelude::*;
use slicebook_render::Address;

use crate::app::{App, app};
use crate::route::{Page, Route};

/// Whether a link to the page would be of use to this caller, with this data source.
fn is_offered(app: App, page: Page) -> bool {
    match page {
        Page::Report | Page::Efficiency | Page::Statements | Page::Plan => true,
        Page::Findings | Page::Owners | Page::Fleet | Page::Prices | Page::Sources => {
            app.sees_whole_fleet()
        }
        Page::Bill => app.sees_whole_fleet() && !app.route.read().is_local,
        Page::Access => app.may_share(),
    }
}

pub fn tabs() -> impl IntoView {
    let tabs = Page::ALL.into_iter().filter(|&page| page.tab() == page);
    view! { <nav aria-label="Pages">{tabs.map(tab).collect_view()}</nav> }
}

fn tab(page: Page) -> impl IntoView {
    let app = app();
    // A tab leads back to its page as that was left, for as long as the data source is the same.
    let target = Memo::new(move |previous: Option<&Route>| {
        let route = app.route.get();
        if route.page == page {
            return route;
        }
        let default = route.with_view(page, None);
        match previous {
            Some(previous) if previous.with_view(page, None) == default => previous.clone(),
            _ => default,
        }
    });
    view! {
        <a
            href=move || target.read().href()
            hidden=move || !is_offered(app, page)
            aria-current=move || (app.route.read().page.tab() == page).then_some("page")
        >
            {page.tab_title()}
        </a>
    }
}

/// Links to the pages under the same tab as `current`. Nothing if it is alone there.
pub fn sub_navigation(current: Page) -> Option<impl IntoView> {
    let app = app();
    let mut pages = Page::ALL.to_vec();
    pages.retain(|page| page.tab() == current.tab());
    if pages.len() == 1 {
        return None;
    }
    let links = pages.into_iter().map(move |page| {
        view! {
            <a
                href=move || sibling_href(app, page)
                hidden=move || !is_offered(app, page)
                aria-current=(page == current).then_some("page")
            >
                {page.title()}
            </a>
        }
    });
    Some(view! {
        <nav class="parts" aria-label=current.tab_title() hidden=move || !app.sees_whole_fleet()>
            {links.collect_view()}
        </nav>
    })
}

/// The pages of Month end keep their month. Those of Settings have no query in common.
fn sibling_href(app: App, page: Page) -> String {
    let query = Address { team: None, ..app.query() };
    app.link(page, (page.tab() == Page::Statements).then_some(query))
}
