//! The decisions of a month's end, for the API and the command line alike.

use slicebook_accounting::bill::Bill;
use slicebook_accounting::books::Books;
use slicebook_accounting::display::Money;
use slicebook_accounting::report::Query;
use slicebook_accounting::statement::{self, LoadedBill};
use slicebook_accounting::terms::{Month, Terms};
use slicebook_api::Basis;
use slicebook_model::text::counted;
use slicebook_model::time::{DAY, Second, Zone};

use crate::store::Decision;

/// With its words for the record and what its author must have seen, or else why it is refused.
pub type Decided = Result<(Decision, String, Option<Basis>), String>;

fn is_same(a: &Bill, b: &Bill) -> bool {
    (&a.account, a.period_start) == (&b.account, b.period_start)
}

pub fn describe(bill: &Bill) -> String {
    let LoadedBill { account, period, lines, invoiced, .. } = LoadedBill::of(bill);
    format!("account {account} from {period}: {}, {}", counted(lines as usize, "line"), invoiced.shown)
}

pub fn load_bills(books: &Books, bills: Vec<Bill>) -> Decided {
    for (new, old) in bills.iter().flat_map(|new| books.terms().bills.iter().chain(&bills).map(move |old| (new, old))) {
        // Bills grow as they are restated. One that shrinks is more likely a part, or another subscription's export.
        if is_same(new, old) && new.lines * 10 < old.lines * 9 {
            return Err(format!(
                "it has only {} for the bill of {}, which it would replace. Load all of that bill's parts at once, or remove it first.",
                counted(new.lines as usize, "line"),
                describe(old)
            ));
        }
        if let Some(lost) = is_same(new, old).then(|| old.lost_in(new)).filter(|&lost| lost > 0.1) {
            return Err(format!(
                "it lacks {:.0}% of the instances' hours in the bill of {}, which it would replace. Load all of that bill's parts at once, or remove it first.",
                lost * 100.0,
                describe(old)
            ));
        }
        let is_rival = new.account != old.account && (new.period_start - old.period_start).abs() <= DAY;
        if let Some(instance) = is_rival.then(|| new.overlap(old)).flatten() {
            return Err(format!(
                "the same hours of {instance} are in the bills of accounts {} and {}, and would be counted twice. Keep one.",
                old.account, new.account
            ));
        }
    }
    let words = |new: &Bill| {
        let old = books.terms().bills.iter().find(|old| is_same(old, new)).map(LoadedBill::of);
        let replaced =
            old.map(|old| format!(", in place of {}, {}", counted(old.lines as usize, "line"), old.invoiced.shown));
        format!("Loaded the bill of {}{}.", describe(new), replaced.unwrap_or_default())
    };
    let what = bills.iter().map(words).collect::<Vec<_>>().join("\n");
    let kept = books.terms().bills.iter().filter(|old| !bills.iter().any(|new| is_same(old, new)));
    let terms = Terms { bills: kept.chain(&bills).cloned().collect(), ..books.terms().clone() };
    books.on(terms).and_then(Books::within_limit).map_err(|error| error.to_string())?;
    Ok((Decision::Bills(bills), what, None))
}

pub fn remove_bill(books: &Books, account: &str, period: &str) -> Decided {
    let start = Zone::UTC.parse(period).map_err(|error| error.to_string())?;
    let bill = books.terms().bills.iter().find(|bill| bill.account == account && bill.period_start == start);
    let bill = bill.ok_or("no bill has that account and period.")?;
    let basis = Basis::of_part(LoadedBill::of(bill).revision, "this bill");
    Ok((
        Decision::RemoveBill(bill.account.clone(), start),
        format!("Removed the bill of {}.", describe(bill)),
        Some(basis),
    ))
}

pub fn close(books: &Books, query: &Query, now: Second, by: &str) -> Decided {
    let month = statement::close(books, query, now, by).map_err(|error| error.to_string())?;
    let what = format!("Closed {}, with {}", month.name, counted(month.accounts.len(), "statement"));
    let refusal = format!(
        "the statements have changed since you saw them, and now come to {}. Nothing was closed. Check them again.",
        Money::of(&month.currency).figure(month.due()).shown
    );
    let basis = Basis { revision: Month { closed: None, ..month.clone() }.revision(), refusal };
    Ok((Decision::Close(vec![month]), what, Some(basis)))
}

pub fn reopen(books: &Books, name: &str) -> Decided {
    let closed = &books.terms().closed;
    let month = closed.iter().find(|month| month.name == name).ok_or("that month is not closed.")?;
    let next = statement::month_after(name);
    if closed.iter().any(|month| month.name == next) {
        return Err(format!("{next} is closed too, and rests on it. Reopen that first."));
    }
    Ok((
        Decision::Reopen(month.name.clone()),
        format!("Reopened {name}"),
        Some(Basis::of_part(month.revision(), "this month")),
    ))
}
