//! The frame of a report, statement or plan as one HTML file, without scripts or further requests.
//!
//! A shared link serves such a file and nothing else, so it discloses just what can be read in it.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

/// The parts of the dashboard's stylesheet that documents need.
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

/// A report, statement or plan, ready to be written as a file.
pub struct Document {
    /// Used unless a shared link has a title of its own.
    pub title: String,
    pub(crate) subtitle: String,
    pub(crate) is_synthetic: bool,
    pub(crate) body: Markup,
    /// Embedded as a download, unless it is too large.
    pub(crate) csv: Option<String>,
}

/// What a shared link adds to its document.
pub struct LinkCover<'a> {
    pub title: &'a str,
    /// Whether the figures are live or frozen, and when they were taken.
    pub freshness: &'a str,
}

impl Document {
    pub fn to_html(&self, cover: Option<LinkCover>) -> String {
        let title = cover.as_ref().map_or(self.title.as_str(), |cover| cover.title);
        let body = html! {
            @if self.is_synthetic {
                p.banner { span { strong { "Demo." } " These figures are synthetic." } }
            }
            div.heading {
                div { h1 { (title) } p.muted { (self.subtitle) } }
                @if let Some(url) = self.csv_url() {
                    div.actions { a href=(url) download="gpu-cost.csv" { "Download as CSV" } }
                }
            }
            (self.body)
            ul.footnotes {
                @if let Some(cover) = &cover { li { (cover.freshness) } }
                li { "Made with Slicebook" }
            }
        };
        page(title, &body)
    }

    fn csv_url(&self) -> Option<String> {
        let csv = self.csv.as_ref().filter(|csv| csv.len() <= CSV_BYTES_MAX)?;
        let encoded = utf8_percent_encode(csv, NON_ALPHANUMERIC);
        // The byte order mark tells Excel that it is UTF-8.
        Some(format!("data:text/csv;charset=utf-8,%EF%BB%BF{encoded}"))
    }
}

/// A page with only a message, such as why a link does not work.
pub fn notice_page(title: &str, text: &str) -> String {
    page(title, &html! { section.card.empty { h1 { (title) } p { (text) } } })
}

fn page(title: &str, body: &Markup) -> String {
    let page = html! {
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
    };
    page.into_string()
}
