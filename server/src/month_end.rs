//! The decisions of a month's end, for the API and the command line alike.

use slicebook_accounting::bill::CloudBill;
use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::display::MoneyFormat;
use slicebook_accounting::report::Query;
use slicebook_accounting::settings::{MonthlyCharges, Settings};
use slicebook_accounting::statement::{self, LoadedBill};
use slicebook_api::RevisionCheck;
use slicebook_model::text::counted;
use slicebook_model::time::{DAY, Timestamp, Zone};

use crate::store::SettingsUpdate;

/// With its words for the record and what its author must have seen, or else why it is refused.
pub type Decided = Result<(SettingsUpdate, String, Option<RevisionCheck>), String>;

fn is_same(a: &CloudBill, b: &CloudBill) -> bool {
    (&a.account, a.period_start) == (&b.account, b.period_start)
}

pub fn describe_bill(bill: &CloudBill) -> String {
    let LoadedBill { account, period, lines, invoiced, .. } = LoadedBill::of(bill);
    format!(
        "account {account} from {period}: {}, {}",
        counted(lines as usize, "line"),
        invoiced.shown
    )
}

pub fn load_bills(cost_model: &CostModel, bills: Vec<CloudBill>) -> Decided {
    for (new, old) in bills
        .iter()
        .flat_map(|new| cost_model.settings().bills.iter().chain(&bills).map(move |old| (new, old)))
    {
        // Bills grow as they are restated. One that shrinks is more likely a part, or another subscription's export.
        if is_same(new, old) && new.lines * 10 < old.lines * 9 {
            return Err(format!(
                "it has only {} for the bill of {}, which it would replace. Load all of that bill's parts at once, or remove it first.",
                counted(new.lines as usize, "line"),
                describe_bill(old)
            ));
        }
        if let Some(lost) =
            is_same(new, old).then(|| old.fraction_missing_from(new)).filter(|&lost| lost > 0.1)
        {
            return Err(format!(
                "it lacks {:.0}% of the instances' hours in the bill of {}, which it would replace. Load all of that bill's parts at once, or remove it first.",
                lost * 100.0,
                describe_bill(old)
            ));
        }
        let is_rival =
            new.account != old.account && (new.period_start - old.period_start).abs() <= DAY;
        if let Some(instance) = is_rival.then(|| new.overlapping_instance(old)).flatten() {
            return Err(format!(
                "the same hours of {instance} are in the bills of accounts {} and {}, and would be counted twice. Keep one.",
                old.account, new.account
            ));
        }
    }
    let words = |new: &CloudBill| {
        let old =
            cost_model.settings().bills.iter().find(|old| is_same(old, new)).map(LoadedBill::of);
        let replaced = old.map(|old| {
            format!(", in place of {}, {}", counted(old.lines as usize, "line"), old.invoiced.shown)
        });
        format!("Loaded the bill of {}{}.", describe_bill(new), replaced.unwrap_or_default())
    };
    let what = bills.iter().map(words).collect::<Vec<_>>().join("\n");
    let kept =
        cost_model.settings().bills.iter().filter(|old| !bills.iter().any(|new| is_same(old, new)));
    let settings =
        Settings { bills: kept.chain(&bills).cloned().collect(), ..cost_model.settings().clone() };
    cost_model
        .with_settings(settings)
        .and_then(CostModel::within_limit)
        .map_err(|error| error.to_string())?;
    Ok((SettingsUpdate::Bills(bills), what, None))
}

pub fn remove_bill(cost_model: &CostModel, account: &str, period: &str) -> Decided {
    let start = Zone::UTC.parse(period).map_err(|error| error.to_string())?;
    let bill = cost_model
        .settings()
        .bills
        .iter()
        .find(|bill| bill.account == account && bill.period_start == start);
    let bill = bill.ok_or("no bill has that account and period.")?;
    let basis = RevisionCheck::for_setting(LoadedBill::of(bill).revision, "this bill");
    Ok((
        SettingsUpdate::RemoveBill(bill.account.clone(), start),
        format!("Removed the bill of {}.", describe_bill(bill)),
        Some(basis),
    ))
}

pub fn close_month(cost_model: &CostModel, query: &Query, now: Timestamp, by: &str) -> Decided {
    let month = statement::close(cost_model, query, now, by).map_err(|error| error.to_string())?;
    let what =
        format!("Closed {}, with {}", month.name, counted(month.accounts.len(), "statement"));
    let refusal = format!(
        "the statements have changed since you saw them, and now come to {}. Nothing was closed. Check them again.",
        MoneyFormat::of(&month.currency).figure(month.total_due()).shown
    );
    let basis = RevisionCheck {
        revision: MonthlyCharges { closed: None, ..month.clone() }.revision(),
        conflict_message: refusal,
    };
    Ok((SettingsUpdate::CloseMonths(vec![month]), what, Some(basis)))
}

pub fn reopen_month(cost_model: &CostModel, name: &str) -> Decided {
    let closed = &cost_model.settings().closed_months;
    let month =
        closed.iter().find(|month| month.name == name).ok_or("that month is not closed.")?;
    let next = statement::month_after(name);
    if closed.iter().any(|month| month.name == next) {
        return Err(format!("{next} is closed too, and rests on it. Reopen that first."));
    }
    Ok((
        SettingsUpdate::ReopenMonth(month.name.clone()),
        format!("Reopened {name}"),
        Some(RevisionCheck::for_setting(month.revision(), "this month")),
    ))
}
