//! What the report's blocks are drawn from, and the wording that they share.

use maud::{Markup, html};
use slicebook_accounting::dashboard::Dashboard;
use slicebook_accounting::display::{AmountChange, ChangeDirection};

use crate::address::Address;

/// A report's figures, and who is reading them.
pub struct ReportView<'a> {
    pub dashboard: &'a Dashboard,
    /// What was asked for. Links to other views are made from it.
    pub address: &'a Address,
    pub reader: Reader,
    /// Gives a destination's URL, or `None` where there are no links, as in a document.
    pub link: &'a dyn Fn(Destination) -> Option<String>,
}

/// How much of the fleet a report's reader may see.
#[derive(Clone, Copy, PartialEq)]
pub enum Reader {
    Unrestricted,
    /// Signed in, and confined to a filter.
    Confined,
    /// Has been given a document, and sees only that.
    Recipient,
}

/// Where a link in the report leads.
pub enum Destination<'a> {
    Report(&'a Address),
    Prices,
    Sources,
}

impl ReportView<'_> {
    pub(super) fn link_to_report(&self, address: Address) -> Option<String> {
        (self.link)(Destination::Report(&address))
    }
}

/// A run rate is one hour long, so its GPU-hours are GPUs.
pub(super) fn gpu_unit(dashboard: &Dashboard) -> &'static str {
    if dashboard.dates.is_some() { "GPU-hours" } else { "GPUs" }
}

/// Such as "▲ +$12.00 (+4.2%)".
pub(super) fn change(change: &AmountChange) -> Markup {
    let (class, arrow) = match change.direction {
        ChangeDirection::Up => ("change up", "▲ "),
        ChangeDirection::Down => ("change down", "▼ "),
        ChangeDirection::Level => ("change", ""),
    };
    html! {
        span class=(class) {
            span aria-hidden="true" { (arrow) }
            (change.difference) " (" (change.percent) ")"
        }
    }
}
