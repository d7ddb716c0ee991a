//! What every tab of the Findings page shares: links, dates, navigation, search and paging.

use maud::{Markup, html};
use slicebook_accounting::display::MoneyFormat;
use slicebook_analysis::findings::FindingsTab;
use slicebook_analysis::findings::listing::ListedFinding;
use slicebook_model::time::{Timestamp, Zone};

use crate::Address;

const MORE_ROWS_FACTOR: usize = 4;

/// The request being rendered. It has one public method for each tab of the page.
pub struct FindingsView<'a> {
    pub query: &'a Address,
    pub zone: Zone,
    pub money: MoneyFormat,
    /// How many rows a list shows.
    pub rows: usize,
    /// False once `rows` is at its limit.
    pub can_show_more: bool,
    /// The data is a single dump, so nothing has a duration.
    pub is_snapshot: bool,
}

pub fn hidden_field(name: &str, value: &str) -> Markup {
    html! { input type="hidden" name=(name) value=(value); }
}

/// The hidden fields that make a form lead back to this page with `query`.
pub fn query_fields(query: &Address) -> Markup {
    html! {
        (hidden_field("page", "findings"))
        @for (name, value) in form_urlencoded::parse(query.to_string().as_bytes()) {
            (hidden_field(&name, &value))
        }
    }
}

impl FindingsView<'_> {
    /// A link to another view of this page, in the same time zone.
    pub(super) fn href(&self, mut query: Address) -> String {
        query.costs.tz = self.query.costs.tz.clone();
        format!("?page=findings&{query}")
    }

    pub(super) fn tab_href(&self, tab: FindingsTab) -> String {
        self.href(Address { part: Some(tab), ..Address::default() })
    }

    pub(super) fn finding_href(&self, finding: &ListedFinding) -> String {
        self.href(Address { finding: Some(finding.id.clone()), ..Address::default() })
    }

    pub(super) fn format_time(&self, time: Timestamp) -> String {
        self.zone.format(time, "%-d %b %Y, %H:%M")
    }

    /// Formats an RFC 3339 time, as the API gives it.
    pub(super) fn format_api_time(&self, text: &str) -> String {
        match self.zone.parse(text) {
            Ok(time) => self.format_time(time),
            Err(_) => text.into(),
        }
    }

    pub(super) fn tabs(&self) -> Markup {
        let tabs = [
            (None, "Findings"),
            (Some(FindingsTab::Nodes), "Nodes"),
            (Some(FindingsTab::Budgets), "Budgets"),
            (Some(FindingsTab::Audit), "Audit"),
        ];
        html! {
            nav.parts aria-label="Findings" {
                @for (tab, title) in tabs {
                    @let href = self.href(Address { part: tab, ..Address::default() });
                    @let current = (tab == self.query.part).then_some("page");
                    a href=(href) aria-current=[current] { (title) }
                }
            }
        }
    }

    pub(super) fn search_form(&self, label: &str) -> Markup {
        html! {
            form.actions role="search" {
                (query_fields(&Address { search: None, rows: None, ..self.query.clone() }))
                input.find-input
                    type="search"
                    name="search"
                    aria-label=(label)
                    placeholder=(label)
                    value=[self.query.search.as_deref()];
            }
        }
    }

    /// Says that a list of `matching` rows is cut short, if it is.
    pub(super) fn paging_footer(&self, matching: usize) -> Markup {
        if matching <= self.rows {
            return html! {};
        }
        let more_rows = self.rows.saturating_mul(MORE_ROWS_FACTOR);
        let href = self.href(Address { rows: Some(more_rows), ..self.query.clone() });
        html! {
            footer.muted {
                (self.rows) " of " (matching) " are shown. "
                @if self.can_show_more { a href=(href) { "Show more" } }
            }
        }
    }

    /// A finding's cost so far and per hour or, without a price, its number of GPUs.
    pub(super) fn at_stake(&self, finding: &ListedFinding) -> Markup {
        let hourly =
            finding.cost_per_hour.map(|cost| format!("{} an hour", self.money.estimate(cost)));
        html! {
            @match (finding.cost, hourly) {
                (Some(cost), hourly) => {
                    span.cost { (self.money.estimate(cost)) }
                    small { (hourly.unwrap_or_default()) }
                }
                (None, Some(hourly)) => span.cost { (hourly) },
                (None, None) if finding.cluster.is_none() => span.muted { "–" },
                (None, None) => span.muted { (format!("{:.1} GPUs", finding.gpus)) },
            }
            @if finding.cost.is_some() && finding.unpriced_gpu_hours > 0.0 {
                small.warning { (format!("{:.1} GPU-hours unpriced", finding.unpriced_gpu_hours)) }
            }
        }
    }
}
