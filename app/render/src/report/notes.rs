//! The notes that qualify a report's figures, each with a link to where it can be fixed.

use maud::{Markup, html};
use slicebook_accounting::dashboard::Dashboard;
use slicebook_accounting::note::{DataProblem, Note};
use slicebook_model::text::counted;

use super::view::{Destination, Reader, ReportView, gpu_unit};

pub(super) fn list(view: &ReportView) -> Markup {
    html! {
        ul.notes aria-label="Notes" {
            @for note in &view.dashboard.notes {
                li.notice { p { (note.message) } (remedy_link(view, note).unwrap_or_default()) }
            }
        }
    }
}

/// The main caveat in one line, which unfolds to all the notes.
pub(super) fn folded(view: &ReportView) -> Markup {
    let dashboard = view.dashboard;
    let Some(caveat) = main_caveat(dashboard) else { return html! {} };
    if dashboard.notes.is_empty() {
        return html! { p.caveats.warning { (caveat) } };
    }
    // Without any price, the notes are all that there is to act on.
    let is_open = dashboard.headline.billed.amount.is_unpriced();
    html! {
        details.fold.caveats id="notes" open[is_open] {
            summary { span.warning { (caveat) } " See " (counted(dashboard.notes.len(), "note")) }
            (list(view))
        }
    }
}

/// What has no price, or else the first sentence of the first note.
fn main_caveat(dashboard: &Dashboard) -> Option<String> {
    if let Some(hours) = &dashboard.headline.billed.amount.unpriced_gpu_hours {
        let unit = gpu_unit(dashboard);
        return Some(format!("These costs leave out {hours} {unit} that have no price."));
    }
    let first_sentence = dashboard.notes.first()?.message.split_inclusive(". ").next()?;
    Some(first_sentence.trim().into())
}

fn remedy_link(view: &ReportView, note: &Note) -> Option<Markup> {
    if view.reader != Reader::Unrestricted {
        return None;
    }
    let (destination, label) = match note.problem {
        DataProblem::NoPrice { .. }
        | DataProblem::NoExchangeRate { .. }
        | DataProblem::BillTooLarge
        | DataProblem::UnknownResource { .. }
        | DataProblem::SecondVendor { .. }
        | DataProblem::UnmatchedPrice
        | DataProblem::UnknownGpuCount
        | DataProblem::SpotAtAnyPrice { .. } => (Destination::Prices, "Go to Prices"),
        DataProblem::Silent { .. } | DataProblem::Unobserved => {
            (Destination::Sources, "Go to Sources")
        }
        _ => return None,
    };
    let href = (view.link)(destination)?;
    Some(html! { a href=(href) { (label) } })
}
