//! Where the user is. All of it is in the URL, so that reload, Back and a link give the same view.

use slicebook_render::Address;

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
    pub const ALL: [Page; 11] = {
        use Page::*;
        [
            Report, Efficiency, Findings, Statements, Owners, Bill, Fleet, Plan, Prices, Sources,
            Access,
        ]
    };

    pub fn title(self) -> &'static str {
        [
            "Report",
            "Efficiency",
            "Findings",
            "Statements",
            "Owners",
            "Bill",
            "Fleet",
            "Plan",
            "Prices",
            "Sources",
            "Access",
        ][self as usize]
    }

    /// Whether it opens on a query that depends on the data.
    pub fn has_an_opening_view(self) -> bool {
        matches!(self, Page::Report | Page::Efficiency)
    }

    /// The page whose tab it stands under.
    pub fn tab(self) -> Page {
        if matches!(self, Page::Owners | Page::Bill) { Page::Statements } else { self }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Route {
    pub page: Page,
    /// It shows files that were opened in this browser, and not the server's data.
    pub is_local: bool,
    /// Those files were read as a history.
    pub is_history: bool,
    /// `None` until the opening view has been chosen, which depends on the data.
    pub query: Option<Address>,
    /// What is wrong with the URL. Ignoring a part of it would show other figures than were meant.
    pub error: Option<String>,
}

/// `slicebook site` marks the page that it writes.
pub fn has_server() -> bool {
    leptos::prelude::document().body().is_none_or(|body| !body.has_attribute("data-static"))
}

impl Route {
    /// From a URL's query and fragment.
    pub fn parse(address: &str) -> Route {
        let mut place = Route { is_local: !has_server(), ..Route::default() };
        // A part of the fragment that does not begin so is a plan's scenario.
        let queries = address.split('#').filter_map(|part| part.strip_prefix('?'));
        for (name, value) in queries.flat_map(|query| form_urlencoded::parse(query.as_bytes())) {
            if name == "source" && (value == "files" || value == "history") {
                place.is_local = true;
                place.is_history = value == "history";
                continue;
            }
            // Mail and chat programs add these to links.
            if name.starts_with("utm_") || name.ends_with("clid") {
                continue;
            }
            if name == "page" && value.eq_ignore_ascii_case(Page::Efficiency.title()) {
                place.page = Page::Efficiency;
                continue;
            }
            let query = place.query.get_or_insert_default();
            match Page::ALL
                .into_iter()
                .find(|page| name == "page" && page.title().eq_ignore_ascii_case(&value))
            {
                Some(page) => place.page = page,
                None if name == "page" => {
                    place.error = Some(format!(
                        "the pages are {}.",
                        Page::ALL.map(Page::title).join(", ").to_lowercase()
                    ))
                }
                None => {
                    place.error = place
                        .error
                        .or(query.set(&name, &value).err().map(|error| error.to_string()))
                }
            }
        }
        place
    }

    /// A view of the same source. Without a query it is that page's opening view.
    pub fn with_view(&self, page: Page, query: Option<Address>) -> Route {
        Route { page, query, error: None, ..*self }
    }

    /// Relative, so that it holds under any path.
    pub fn href(&self) -> String {
        let query = self.query.as_ref().map(Address::to_string);
        let names_page = self.page != Page::Report || query.as_deref() == Some("");
        let page = names_page.then(|| format!("page={}", self.page.title().to_lowercase()));
        let source = self
            .is_local
            .then(|| format!("source={}", if self.is_history { "history" } else { "files" }));
        // Its name alone leads to its opening view.
        let is_bare = self.page == Page::Efficiency && query.as_deref() == Some("");
        let view = query.filter(|query| !query.is_empty()).or(is_bare.then(|| "filter=".into()));
        // A view names teams and pods. Those of local files stay in the fragment, which no browser sends.
        let (sent, kept) = if self.is_local { (None, view) } else { (view, None) };
        let search = [source, page, sent].into_iter().flatten().collect::<Vec<_>>().join("&");
        kept.map_or(format!("?{search}"), |view| format!("?{search}#?{view}"))
    }
}
