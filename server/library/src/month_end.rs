//! Checks and describes the changes of a month's end: loading bills, and closing months.
//!
//! The API and the command line both use these, through `CostModelCache::apply_month_end`.

use slicebook_accounting::bill::CloudBill;
use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::display::MoneyFormat;
use slicebook_accounting::report::Query;
use slicebook_accounting::settings::{MonthlyCharges, Settings};
use slicebook_accounting::statement;
use slicebook_accounting::statement::LoadedBill;
use slicebook_api::RevisionCheck;
use slicebook_model::text::counted;
use slicebook_model::time::{DAY, Timestamp, Zone};

use crate::store::SettingsUpdate;

/// A bill that lacks more of the instances' hours than this does not replace an earlier one.
const MISSING_FRACTION_MAX: f64 = 0.1;

/// A valid change that has not been stored yet.
pub struct MonthEndChange {
    pub update: SettingsUpdate,
    /// Its entry in the change log.
    pub description: String,
    /// The revision that its author must have seen.
    pub revision_check: Option<RevisionCheck>,
}

/// The change, or why it is refused.
pub type MonthEndResult = Result<MonthEndChange, String>;

/// As in "account 42 from 2026-10-01: 744 lines, $5,952.00".
pub fn describe_bill(bill: &CloudBill) -> String {
    let loaded = LoadedBill::of(bill);
    format!("account {} from {}: {}", loaded.account, loaded.period, describe_size(&loaded))
}

fn describe_size(bill: &LoadedBill) -> String {
    format!("{}, {}", counted(bill.lines as usize, "line"), bill.invoiced.shown)
}

fn replaces(new: &CloudBill, old: &CloudBill) -> bool {
    new.account == old.account && new.period_start == old.period_start
}

/// Adds bills. Each replaces the stored one of the same account and period.
pub fn load_bills(cost_model: &CostModel, bills: Vec<CloudBill>) -> MonthEndResult {
    let stored = &cost_model.settings().bills;
    let mut descriptions = Vec::new();
    for new in &bills {
        for other in stored.iter().chain(&bills) {
            if replaces(new, other) {
                check_is_complete(new, other)?;
            } else {
                check_no_overlap(new, other)?;
            }
        }
        let replaced = match stored.iter().find(|old| replaces(new, old)) {
            Some(old) => format!(", in place of {}", describe_size(&LoadedBill::of(old))),
            None => String::new(),
        };
        descriptions.push(format!("Loaded the bill of {}{replaced}.", describe_bill(new)));
    }
    let kept = stored.iter().filter(|old| !bills.iter().any(|new| replaces(new, old)));
    let settings =
        Settings { bills: kept.chain(&bills).cloned().collect(), ..cost_model.settings().clone() };
    cost_model
        .with_settings(settings)
        .and_then(CostModel::within_limit)
        .map_err(|error| error.to_string())?;
    Ok(MonthEndChange {
        update: SettingsUpdate::Bills(bills),
        description: descriptions.join("\n"),
        revision_check: None,
    })
}

/// Bills grow as they are restated. One that shrinks is more likely a single part, or another
/// subscription's export.
fn check_is_complete(new: &CloudBill, old: &CloudBill) -> Result<(), String> {
    const REMEDY: &str = "Load all of that bill's parts at once, or remove it first.";
    if new.lines * 10 < old.lines * 9 {
        return Err(format!(
            "it has only {} for the bill of {}, which it would replace. {REMEDY}",
            counted(new.lines as usize, "line"),
            describe_bill(old)
        ));
    }
    let missing = old.fraction_missing_from(new);
    if missing > MISSING_FRACTION_MAX {
        return Err(format!(
            "it lacks {:.0}% of the instances' hours in the bill of {}, which it would replace. \
             {REMEDY}",
            missing * 100.0,
            describe_bill(old)
        ));
    }
    Ok(())
}

/// Two accounts' bills of one period must not both have the same instance's hours.
fn check_no_overlap(new: &CloudBill, other: &CloudBill) -> Result<(), String> {
    let is_same_period = (new.period_start - other.period_start).abs() <= DAY;
    if new.account != other.account
        && is_same_period
        && let Some(instance) = new.overlapping_instance(other)
    {
        return Err(format!(
            "the same hours of {instance} are in the bills of accounts {} and {}, \
             and would be counted twice. Keep one.",
            other.account, new.account
        ));
    }
    Ok(())
}

/// `period` is the date on which the bill begins.
pub fn remove_bill(cost_model: &CostModel, account: &str, period: &str) -> MonthEndResult {
    let period_start = Zone::UTC.parse(period).map_err(|error| error.to_string())?;
    let bill = cost_model
        .settings()
        .bills
        .iter()
        .find(|bill| bill.account == account && bill.period_start == period_start)
        .ok_or("no bill has that account and period.")?;
    Ok(MonthEndChange {
        update: SettingsUpdate::RemoveBill { account: bill.account.clone(), period_start },
        description: format!("Removed the bill of {}.", describe_bill(bill)),
        revision_check: Some(RevisionCheck::for_setting(
            LoadedBill::of(bill).revision,
            "this bill",
        )),
    })
}

pub fn close_month(
    cost_model: &CostModel,
    query: &Query,
    now: Timestamp,
    author: &str,
) -> MonthEndResult {
    let month =
        statement::close(cost_model, query, now, author).map_err(|error| error.to_string())?;
    let statements = counted(month.accounts.len(), "statement");
    let description = format!("Closed {}, with {statements}", month.name);
    let conflict_message = format!(
        "the statements have changed since you saw them, and now come to {}. \
         Nothing was closed. Check them again.",
        MoneyFormat::of(&month.currency).figure(month.total_due()).shown
    );
    // The author saw the month while it was still open.
    let revision = MonthlyCharges { closed: None, ..month.clone() }.revision();
    Ok(MonthEndChange {
        update: SettingsUpdate::CloseMonths(vec![month]),
        description,
        revision_check: Some(RevisionCheck { revision, conflict_message }),
    })
}

pub fn reopen_month(cost_model: &CostModel, name: &str) -> MonthEndResult {
    let closed = &cost_model.settings().closed_months;
    let month =
        closed.iter().find(|month| month.name == name).ok_or("that month is not closed.")?;
    let next = statement::month_after(name);
    if closed.iter().any(|month| month.name == next) {
        return Err(format!("{next} is closed too, and rests on it. Reopen that first."));
    }
    Ok(MonthEndChange {
        update: SettingsUpdate::ReopenMonth(month.name.clone()),
        description: format!("Reopened {name}"),
        revision_check: Some(RevisionCheck::for_setting(month.revision(), "this month")),
    })
}
