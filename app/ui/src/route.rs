//! Maps between the URL and the view: its page, data source and query.
//!
//! The whole view is in the URL, so that reload, Back and a copied link all show the same figures.

use slicebook_render::Address;

/// A page of the dashboard. Some share a tab: see [`Page::tab`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Page {
    #[default]
    Report,
    Efficiency,
    Findings,
    Statements,
    Owners,
    Bill,
    Fleet,
    Plan,
    Prices,
    Sources,
    Access,
}

impl Page {
    pub const ALL: [Page; 11] = [
        Page::Report,
        Page::Efficiency,
        Page::Findings,
        Page::Statements,
        Page::Owners,
        Page::Bill,
        Page::Fleet,
        Page::Plan,
        Page::Prices,
        Page::Sources,
        Page::Access,
    ];

    /// The value of `page` in a URL. Saved links rely on it, so it must never change.
    pub fn name(self) -> &'static str {
        match self {
            Page::Report => "report",
            Page::Efficiency => "efficiency",
            Page::Findings => "findings",
            Page::Statements => "statements",
            Page::Owners => "owners",
            Page::Bill => "bill",
            Page::Fleet => "fleet",
            Page::Plan => "plan",
            Page::Prices => "prices",
            Page::Sources => "sources",
            Page::Access => "access",
        }
    }

    fn from_name(name: &str) -> Option<Page> {
        if name.eq_ignore_ascii_case("settings") {
            return Some(Page::Prices);
        }
        Page::ALL.into_iter().find(|page| page.name().eq_ignore_ascii_case(name))
    }

    pub fn title(self) -> &'static str {
        match self {
            Page::Report => "Report",
            Page::Efficiency => "Efficiency",
            Page::Findings => "Findings",
            Page::Statements => "Statements",
            Page::Owners => "Owners",
            Page::Bill => "Bill",
            Page::Fleet => "Fleet",
            Page::Plan => "Plan",
            Page::Prices => "Prices",
            Page::Sources => "Sources",
            Page::Access => "Access",
        }
    }

    /// Whether its default query depends on the data, and so comes from the overview.
    pub fn has_default_query(self) -> bool {
        matches!(self, Page::Report | Page::Efficiency)
    }

    /// The first page of the tab that this page is under.
    pub fn tab(self) -> Page {
        match self {
            Page::Owners | Page::Bill => Page::Statements,
            Page::Sources | Page::Access => Page::Prices,
            page => page,
        }
    }

    pub fn tab_title(self) -> &'static str {
        match self.tab() {
            Page::Statements => "Month end",
            Page::Prices => "Settings",
            page => page.title(),
        }
    }
}

/// A parsed URL of the dashboard.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Route {
    pub page: Page,
    /// It shows files that were opened in this browser, and not the server's data.
    pub is_local: bool,
    /// Those files were read as a history.
    pub is_history: bool,
    /// `None` until the page's default query has been chosen, which depends on the data.
    pub query: Option<Address>,
    /// What is wrong with the URL. Ignoring that part would show other figures than were meant.
    pub error: Option<String>,
}

/// False on a static site, whose page `slicebook site` marks.
pub fn has_server() -> bool {
    leptos::prelude::document().body().is_none_or(|body| !body.has_attribute("data-static"))
}

impl Route {
    /// Parses a URL's query string and fragment.
    pub fn parse(address: &str) -> Route {
        let mut route = Route { is_local: !has_server(), ..Route::default() };
        // A part of the fragment that does not start with `?` is a plan's scenario.
        for query_string in address.split('#').filter_map(|part| part.strip_prefix('?')) {
            for (name, value) in form_urlencoded::parse(query_string.as_bytes()) {
                route.set(&name, &value);
            }
        }
        route
    }

    fn set(&mut self, name: &str, value: &str) {
        // Mail and chat programs add these to links.
        if name.starts_with("utm_") || name.ends_with("clid") {
            return;
        }
        match (name, value) {
            ("source", "files" | "history") => {
                self.is_local = true;
                self.is_history = value == "history";
            }
            ("page", _) => self.set_page(value),
            _ => {
                if let Err(error) = self.query.get_or_insert_default().set(name, value) {
                    self.error.get_or_insert_with(|| error.to_string());
                }
            }
        }
    }

    fn set_page(&mut self, name: &str) {
        let page = Page::from_name(name);
        // `?page=efficiency` opens the default query, while `?page=report` is the empty query.
        if page != Some(Page::Efficiency) {
            self.query.get_or_insert_default();
        }
        match page {
            Some(page) => self.page = page,
            None => {
                let names = Page::ALL.map(Page::name).join(", ");
                self.error = Some(format!("the pages are {names}."));
            }
        }
    }

    /// Another view of the same data source. Without a query, it is that page's default.
    pub fn with_view(&self, page: Page, query: Option<Address>) -> Route {
        Route { page, query, error: None, ..*self }
    }

    /// A relative URL, so that the dashboard works under any path.
    pub fn href(&self) -> String {
        let mut query = self.query.as_ref().map(Address::to_string).unwrap_or_default();
        let is_empty_query = self.query.is_some() && query.is_empty();
        if is_empty_query && self.page == Page::Efficiency {
            // The page's name alone would open its default query.
            query = "filter=".into();
        }

        let mut parameters = Vec::new();
        if self.is_local {
            parameters.push(if self.is_history { "source=history" } else { "source=files" });
        }
        let page = format!("page={}", self.page.name());
        if self.page != Page::Report || is_empty_query {
            parameters.push(&page);
        }
        if query.is_empty() {
            return format!("?{}", parameters.join("&"));
        }
        if self.is_local {
            // A query names teams and pods. Browsers never send the fragment to the server.
            return format!("?{}#?{query}", parameters.join("&"));
        }
        parameters.push(&query);
        format!("?{}", parameters.join("&"))
    }
}
