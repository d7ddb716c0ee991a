//! An upgrade alone never adjusts a closed month, whichever rule it changes.
//!
//! The earlier rules are gone, so a month is drawn again by today's at the first start. If they count it as it was
//! closed, any difference is from people's changes, and is still carried. Otherwise the difference is set aside.

use std::collections::BTreeMap;

use super::draw;
use crate::books::Books;
use crate::display::Money;
use crate::ledger::Site;
use crate::note::Problem;
use crate::price::{CapacityType, Pricer};
use crate::report::{Inquiry, Query, ReportError, Scope};
use crate::terms::{Account, Month};
use slicebook_model::accelerator::nvidia;
use slicebook_model::text::Text;
use slicebook_model::time::Second;

const REMARK: &str = "An upgrade has changed how this month is counted. The difference is not charged, nor is any \
     change that was still to be settled then. Reopen the month to count it by today's rules.";

/// The only labels by which rules 1 knew spot nodes.
const SPOT_LABELS_OF_RULES_1: [(&str, &str); 5] = [
    ("karpenter.sh/capacity-type", "spot"),
    ("eks.amazonaws.com/capacityType", "spot"),
    ("kubernetes.azure.com/scalesetpriority", "spot"),
    ("cloud.google.com/gke-spot", "true"),
    ("cloud.google.com/gke-preemptible", "true"),
];

const PRODUCT_LABEL: &str = "nvidia.com/gpu.product";
/// Rules 1 did not know these, nor the products in resources' names.
const MODEL_LABELS_OF_RULES_2: [&str; 2] = ["aliyun.accelerator/nvidia_name", "node.koordinator.sh/gpu-model"];

/// The GPU-hours that teams held of each model, and all with idle. Prices, bills and ownership rules change neither.
fn hours<'a>(accounts: impl Iterator<Item = &'a Account> + Clone) -> (BTreeMap<&'a Text, f64>, i64) {
    let mut held = BTreeMap::new();
    for holding in accounts.clone().flat_map(|account| &account.models) {
        *held.entry(&holding.model).or_default() += holding.hours;
    }
    (held, accounts.map(|account| account.total().hours).sum())
}

fn has_new_model_name(site: &Site) -> bool {
    let (meta, Some(model)) = (&site.node.meta, &site.machine.model) else { return false };
    let has_new_source = MODEL_LABELS_OF_RULES_2.iter().any(|key| meta.label(key).is_some())
        || site.machine.resources.iter().any(|name| nvidia::product(name).is_some());
    model.known.is_none() || model.vgpu_type.is_some() || (has_new_source && meta.label(PRODUCT_LABEL).is_none())
}

/// Whether today's rules can charge for a site otherwise with the same hours in all: at another price, or to other pods.
fn may_be_charged_otherwise(site: &Site, pricer: &Pricer, books: &Books) -> bool {
    let has_label =
        |&(key, spot): &(&str, &str)| site.node.meta.label(key).is_some_and(|own| own.eq_ignore_ascii_case(spot));
    let was_spot = SPOT_LABELS_OF_RULES_1.iter().any(has_label);
    let is_priced_by_model = || {
        let rows = books.prices().rows();
        pricer.matching(&site.machine).indexes().any(|row| rows[row].selector.gpu_model.is_some())
    };
    was_spot != (site.machine.capacity_type == CapacityType::Spot)
        || !site.supply.selection.is_nvidia()
        || (has_new_model_name(site) && is_priced_by_model())
        || site.flags.iter().any(|flag| matches!(flag.problem, Problem::Oversubscribed | Problem::StaleReplicas))
}

fn is_counted_otherwise(inquiry: &Inquiry, closed: &Month) -> Result<bool, ReportError> {
    let books = inquiry.books;
    let today = draw::totals(inquiry, inquiry.period.window, &Money::of(&closed.currency))?;
    let (held, all) = hours(today.values().map(|(account, _)| account));
    let (held_then, all_then) = hours(closed.accounts.iter());
    let differs = |model: &&Text| {
        let [hours, then] = [&held, &held_then].map(|all| all.get(model).copied().unwrap_or(0.0));
        (hours - then).abs() > 1e-6 + hours * 1e-12
    };
    let pricer = Pricer::new(books.prices());
    let mut sites = books.sites_in(inquiry.period.window);
    Ok(all != all_then
        // Rules 1 rounded every currency's rates alike.
        || books.scale().is_coarse()
        || held.keys().chain(held_then.keys()).any(differs)
        || sites.any(|(_, site, _)| may_be_charged_otherwise(site, &pricer, books)))
}

/// The months that were closed under earlier rules as they are to be stored now, each with its words for the record.
/// One whose data or prices are gone waits until they are back, and is not adjusted meanwhile.
pub fn upgraded_months(books: &Books, now: Second) -> Result<Vec<(Month, String)>, ReportError> {
    let mut upgraded = Vec::new();
    for closed in books.terms().closed.iter().filter(|month| month.is_of_earlier_rules()) {
        let query: Query = closed.query.parse()?;
        let inquiry = Inquiry::new(books, &Scope::Everything, &query, now)?;
        let mut month =
            Month { rules: Month::RULES, extent: draw::extent(books, inquiry.period.window), ..closed.clone() };
        let Some(open) = draw::unsettled(books, &month, now)? else { continue };
        let mut words = format!("Checked {} against this release's rules", month.name);
        if !open.is_empty() && is_counted_otherwise(&inquiry, closed)? {
            let money = Money::of(&month.currency);
            let teams = open.iter().map(|(team, &coins)| format!("{team} {}", money.difference(coins).shown));
            words += &format!(", and set aside {}", teams.collect::<Vec<_>>().join(", "));
            month.set_aside.extend(open);
            month.remarks.push(REMARK.into());
        }
        upgraded.push((month, words));
    }
    Ok(upgraded)
}
