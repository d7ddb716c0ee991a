//! Decides what one line of a bill means: an instance's hours, a cost to list apart, or neither.

use std::fmt::Display;

use rust_decimal::Decimal;
use slicebook_model::text::{Text, alphanumeric_lowercase};

use super::cloud_bill::UnassignedCost;
use super::columns::{BillField, BillFormat, BillHeader, FIELD_COUNT};
use super::instance;
use crate::sheet::{self, CellError, NumberFormat};

/// CUR's usage types that are an instance's own hours, as in `USE2-BoxUsage:p5.48xlarge`.
const INSTANCE_USAGE_TYPES: [&str; 4] = ["boxusage", "spotusage", "dedicatedusage", "hostusage"];
const CREDIT_KINDS: [&str; 3] = ["Credit", "Refund", "Adjustment"];
const AMOUNT_MAX: u64 = 100_000_000_000;

pub(super) enum LineMeaning {
    Hours(InstanceHours),
    Unassigned(UnassignedCost, Decimal),
    Other,
}

/// What a line charges for an instance's hours.
pub(super) struct InstanceHours {
    pub instance: Text,
    /// The amortised cost, or the list cost if `is_covered`.
    pub cost: Decimal,
    /// The bill shows the hours as free, since a commitment on another bill pays for them.
    pub is_covered: bool,
}

/// The cells of one line of a bill. Its errors are messages that name the column.
pub(super) struct BillLine<'a> {
    header: &'a BillHeader,
    cells: [&'a str; FIELD_COUNT],
    pub number_format: NumberFormat,
}

impl<'a> BillLine<'a> {
    /// `cell` gives the text in the column of an index.
    pub fn new(
        header: &'a BillHeader,
        number_format: NumberFormat,
        cell: impl Fn(usize) -> &'a str,
    ) -> Self {
        let cells = header.indexes.map(|index| {
            let text = index.map_or("", &cell).trim();
            if text.eq_ignore_ascii_case("null") { "" } else { text }
        });
        BillLine { header, cells, number_format }
    }

    /// Empty if the file has no such column.
    pub fn text(&self, field: BillField) -> &'a str {
        self.cells[field as usize]
    }

    /// Ignores case.
    fn is(&self, field: BillField, value: &str) -> bool {
        self.text(field).eq_ignore_ascii_case(value)
    }

    /// Ignores case.
    fn contains(&self, field: BillField, part: &str) -> bool {
        let mut windows = self.text(field).as_bytes().windows(part.len());
        windows.any(|window| window.eq_ignore_ascii_case(part.as_bytes()))
    }

    /// The message for an invalid cell.
    pub fn error(&self, field: BillField, cause: impl Display) -> String {
        format!("{}: {cause}", self.header.heading(field))
    }

    /// As happens where several files were concatenated.
    pub fn repeats_the_header(&self) -> bool {
        let currency = self.text(BillField::Currency);
        let heading = self.header.heading(BillField::Currency);
        // The length rules out a real code cheaply.
        currency.len() > 3 && alphanumeric_lowercase(currency) == alphanumeric_lowercase(heading)
    }

    /// Adds what its cells prove to `format`, and returns whether that leaves nothing ambiguous.
    pub fn refine_format(&self, format: &mut NumberFormat) -> bool {
        use BillField::{Effective, End, Invoiced, List, NetInvoiced, Period, Start};
        let amounts = [Invoiced, NetInvoiced, Effective, List].map(|field| self.text(field));
        let dates = [Period, Start, End].map(|field| self.text(field));
        if format.decimal_mark.is_none() {
            format.decimal_mark = amounts.into_iter().find_map(sheet::decimal_mark);
        }
        if format.day_first.is_none() {
            format.day_first = dates.into_iter().find_map(sheet::day_first);
        }
        let needs_date_order =
            dates.into_iter().any(|date| sheet::leading_day_and_month(date).is_some());
        format.decimal_mark.is_some() && (format.day_first.is_some() || !needs_date_order)
    }

    /// `None` for an empty cell.
    fn amount(&self, field: BillField) -> Result<Option<Decimal>, String> {
        let text = self.text(field);
        if text.is_empty() {
            return Ok(None);
        }
        let amount =
            parse_amount(text, self.number_format).map_err(|error| self.error(field, error))?;
        if amount.abs() > AMOUNT_MAX.into() {
            return Err(self.error(field, "it is above 100 billion."));
        }
        Ok(Some(amount))
    }

    fn amount_or_zero(&self, field: BillField) -> Result<Decimal, String> {
        Ok(self.amount(field)?.unwrap_or_default())
    }

    /// The amount after discounts, where the file has a column for that.
    fn net_or_gross(&self, net: BillField, gross: BillField) -> Result<Option<Decimal>, String> {
        match self.amount(net)? {
            Some(amount) => Ok(Some(amount)),
            None => self.amount(gross),
        }
    }

    pub fn invoiced(&self) -> Result<Decimal, String> {
        Ok(self.net_or_gross(BillField::NetInvoiced, BillField::Invoiced)?.unwrap_or_default())
    }

    pub fn meaning(&self) -> Result<LineMeaning, String> {
        if let Some(cost) = self.unused_commitment()? {
            return Ok(LineMeaning::Unassigned(UnassignedCost::Unused, cost));
        }
        let is_credit = CREDIT_KINDS.iter().any(|kind| self.is(BillField::Kind, kind));
        if !is_credit && !self.is_for_compute_hours() {
            return Ok(LineMeaning::Other);
        }
        let id = self.text(BillField::Resource);
        let Some(instance) = instance::name_in_bill(id, self.text(BillField::ResourceName)) else {
            return Ok(LineMeaning::Other);
        };
        if is_credit {
            return Ok(LineMeaning::Unassigned(UnassignedCost::Credited, self.invoiced()?));
        }
        let amortised = self.amortised()?;
        let list = self.amount_or_zero(BillField::List)?;
        let Some(amortised) = amortised else { return Ok(LineMeaning::Other) };
        let is_covered = amortised.abs() * Decimal::ONE_HUNDRED < list;
        let cost = if is_covered { list } else { amortised };
        Ok(LineMeaning::Hours(InstanceHours { instance, cost, is_covered }))
    }

    fn is_for_compute_hours(&self) -> bool {
        use BillField::{Class, Parent, Service, Usage};
        match self.header.format {
            BillFormat::Focus => {
                let is_unitless_correction = self.is(Usage, "") && self.is(Class, "Correction");
                let is_hours = self.contains(Usage, "hour") || self.is(Usage, "hrs");
                let is_compute = self.contains(Service, "compute") || self.is(Service, "");
                (is_hours || is_unitless_correction) && is_compute
            }
            // A line with a parent is a pod's part of an instance that has its own line.
            BillFormat::Cur => {
                INSTANCE_USAGE_TYPES.iter().any(|kind| self.contains(Usage, kind))
                    && self.is(Parent, "")
            }
        }
    }

    /// The cost of a commitment or a reservation that nothing used, if this line is for one.
    fn unused_commitment(&self) -> Result<Option<Decimal>, String> {
        use BillField::{CommitmentUsed, Committed, UnusedFee, UnusedUpfront};
        let kind = self.text(BillField::Kind);
        let cost = if self.is(BillField::CommitmentStatus, "unused") {
            self.amount_or_zero(BillField::Effective)?
        } else if kind == "RIFee" {
            self.amount_or_zero(UnusedFee)? + self.amount_or_zero(UnusedUpfront)?
        } else if kind == "SavingsPlanRecurringFee" {
            self.amount_or_zero(Committed)? - self.amount_or_zero(CommitmentUsed)?
        } else if self.text(BillField::Usage).contains("UnusedBox") {
            self.amortised()?.unwrap_or_default()
        } else {
            return Ok(None);
        };
        Ok(Some(cost))
    }

    /// The cost with its part of any commitment. `None` for a line that is not for usage.
    fn amortised(&self) -> Result<Option<Decimal>, String> {
        use BillField::{
            Effective, Invoiced, Kind, NetEffective, NetInvoiced, NetReserved, Reserved,
        };
        let (net, gross) = match self.header.format {
            BillFormat::Focus if self.is(Kind, "Usage") => (NetEffective, Effective),
            BillFormat::Cur if self.is(Kind, "Usage") => (NetInvoiced, Invoiced),
            BillFormat::Cur if self.is(Kind, "SavingsPlanCoveredUsage") => {
                (NetEffective, Effective)
            }
            BillFormat::Cur if self.is(Kind, "DiscountedUsage") => (NetReserved, Reserved),
            BillFormat::Focus | BillFormat::Cur => return Ok(None),
        };
        let Some(cost) = self.net_or_gross(net, gross)? else {
            return Err(self.error(gross, "it is missing, so what these hours cost is not known."));
        };
        // Some FOCUS exports round the effective cost to whole dollars where it is the billed one.
        let invoiced = self.invoiced()?;
        let is_rounded = self.header.format == BillFormat::Focus
            && cost.fract().is_zero()
            && (cost - invoiced).abs() <= Decimal::new(5, 1)
            && !invoiced.is_zero();
        Ok(Some(if is_rounded { invoiced } else { cost }))
    }
}

fn parse_amount(text: &str, format: NumberFormat) -> Result<Decimal, CellError> {
    // Nearly all amounts are plain numbers, which parse much faster this way.
    if format.decimal_mark.or(format.usual_mark) == Some('.')
        && let Ok(amount) = text.parse()
    {
        return Ok(amount);
    }
    let (amount, _currency) = sheet::money(text, format)?;
    Ok(amount)
}
