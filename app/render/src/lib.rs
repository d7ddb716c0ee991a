//! Reports, statements and plans as one HTML file each, without scripts or further requests.
//! A shared link serves such a file and nothing else, so it discloses just what can be read in it.

mod address;
mod canvas;
mod efficiency;
pub mod findings;
mod plan;
mod plot;
mod report;
mod statement;
mod strip;

use maud::{DOCTYPE, Markup, PreEscaped, html};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

pub use address::Address;
pub use efficiency::{efficiency, efficiency_body};
pub use efficiency::{latency, percent};
pub use plan::plan;
pub use plot::{HATCH_PATTERN, PLOT_HEIGHT, Plot, plot};
pub use report::report;
pub use statement::{statement, statement_body};

/// The dashboard's own, so that both look alike.
pub const STYLESHEET: &str = concat!(
    include_str!("../style/1-theme.css"),
    include_str!("../style/2-base.css"),
    include_str!("../style/4-shell.css"),
    include_str!("../style/5-report.css"),
    include_str!("../style/6-efficiency.css"),
    include_str!("../style/8-documents.css"),
    include_str!("../style/9-media.css"),
);
const CSV_BYTES_MAX: usize = 1 << 20;

pub struct Document {
    /// Unless the sharer gives another.
    pub title: String,
    subtitle: String,
    is_synthetic: bool,
    body: Markup,
    csv: Option<String>,
}

/// What a link says of itself.
pub struct LinkCover<'a> {
    pub title: &'a str,
    /// Whether its figures move, and when they were taken.
    pub freshness: &'a str,
}

impl Document {
    pub fn to_html(&self, cover: Option<LinkCover>) -> String {
        let title = cover.as_ref().map_or(self.title.as_str(), |cover| cover.title);
        // The mark tells Excel that it is UTF-8.
        let csv = self.csv.as_ref().filter(|csv| csv.len() <= CSV_BYTES_MAX).map(|csv| {
            format!(
                "data:text/csv;charset=utf-8,%EF%BB%BF{}",
                utf8_percent_encode(csv, NON_ALPHANUMERIC)
            )
        });
        let body = html! {
            @if self.is_synthetic { p.banner { span { strong { "Demo." } " These figures are synthetic." } } }
            div.heading {
                div { h1 { (title) } p.muted { (self.subtitle) } }
                @if let Some(csv) = csv { div.actions { a href=(csv) download="gpu-cost.csv" { "Download as CSV" } } }
            }
            (self.body)
            ul.basis {
                @if let Some(cover) = &cover { li { (cover.freshness) } }
                li { "Made with Slicebook" }
            }
        };
        page(title, &body)
    }
}

/// A page that only says why there is no other.
pub fn notice_page(title: &str, text: &str) -> String {
    page(title, &html! { section.card.empty { h1 { (title) } p { (text) } } })
}

fn page(title: &str, body: &Markup) -> String {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="robots" content="noindex";
                title { (title) }
                link rel="icon" href="data:,";
                style { (PreEscaped(STYLESHEET)) }
            }
            body { main.document { (body) } }
        }
    }
    .0
}

fn notices<'a>(messages: impl IntoIterator<Item = &'a String>) -> Markup {
    html! { ul.notes aria-label="Notes" { @for message in messages { li.notice { p { (message) } } } } }
}

fn titled_card(title: &str, about: &str, tools: &Markup, content: &Markup) -> Markup {
    html! { section.card.insight aria-label=(title) { header { div { h2 { (title) } p.muted { (about) } } (tools) } (content) } }
}

/// A table that can be scrolled by keyboard where it is wider than the screen.
fn scrollable_table(label: &str, content: &Markup) -> Markup {
    html! { div.scrolls tabindex="0" role="group" aria-label=(label) { table { (content) } } }
}
