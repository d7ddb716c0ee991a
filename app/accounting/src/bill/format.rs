//! The columns of FOCUS and of AWS's Cost and Usage Report, and what one line of each means.

use rust_decimal::Decimal;

use super::{BillError, UnassignedCost, instance};
use crate::sheet::{self, CellError, NumberFormat};
use slicebook_model::text::{Text, alphanumeric_lowercase};

#[derive(Clone, Copy)]
pub(super) enum Field {
    Account,
    Period,
    Currency,
    Start,
    End,
    Resource,
    Kind,
    Invoiced,
    NetInvoiced,
    Effective,
    NetEffective,
    Reserved,
    NetReserved,
    /// FOCUS's unit, or the report's usage type.
    Usage,
    ResourceName,
    Service,
    CommitmentStatus,
    Class,
    List,
    UnusedFee,
    UnusedUpfront,
    Committed,
    CommitmentUsed,
    Parent,
}

const FIELDS: usize = Field::Parent as usize + 1;

/// For each field its heading in FOCUS and in the report, and whether each must have it.
const HEADINGS: [[(&str, bool); 2]; FIELDS] = [
    [("BillingAccountId", true), ("bill_payer_account_id", true)],
    [("BillingPeriodStart", true), ("bill_billing_period_start_date", true)],
    [("BillingCurrency", true), ("line_item_currency_code", true)],
    [("ChargePeriodStart", true), ("line_item_usage_start_date", true)],
    [("ChargePeriodEnd", true), ("line_item_usage_end_date", true)],
    [("ResourceId", true), ("line_item_resource_id", true)],
    [("ChargeCategory", true), ("line_item_line_item_type", true)],
    [("BilledCost", true), ("line_item_unblended_cost", true)],
    [("", false), ("line_item_net_unblended_cost", false)],
    [("EffectiveCost", true), ("savings_plan_savings_plan_effective_cost", false)],
    [("", false), ("savings_plan_net_savings_plan_effective_cost", false)],
    [("", false), ("reservation_effective_cost", false)],
    [("", false), ("reservation_net_effective_cost", false)],
    [("PricingUnit", true), ("line_item_usage_type", true)],
    [("ResourceName", false), ("", false)],
    [("ServiceCategory", false), ("", false)],
    [("CommitmentDiscountStatus", false), ("", false)],
    [("ChargeClass", false), ("", false)],
    [("ListCost", false), ("", false)],
    [("", false), ("reservation_unused_recurring_fee", false)],
    [("", false), ("reservation_unused_amortized_upfront_fee_for_billing_period", false)],
    [("", false), ("savings_plan_total_commitment_to_date", false)],
    [("", false), ("savings_plan_used_commitment", false)],
    [("", false), ("split_line_item_parent_resource_id", false)],
];

/// The report's usage types that are an instance's own hours, as in `USE2-BoxUsage:p5.48xlarge`.
const INSTANCE_USAGE: [&str; 4] = ["boxusage", "spotusage", "dedicatedusage", "hostusage"];

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Focus,
    UsageReport,
}

/// Where a file has the columns that matter.
pub struct BillHeader {
    format: Format,
    places: [Option<usize>; FIELDS],
}

pub(super) fn all_headings() -> Vec<&'static str> {
    HEADINGS
        .iter()
        .flatten()
        .map(|&(heading, _)| heading)
        .filter(|heading| !heading.is_empty())
        .collect()
}

impl BillHeader {
    pub fn of<'a>(headings: impl IntoIterator<Item = &'a str>) -> Result<BillHeader, BillError> {
        let headings: Vec<String> = headings.into_iter().map(alphanumeric_lowercase).collect();
        let header = |format: Format| BillHeader {
            format,
            places: HEADINGS.map(|both| {
                let wanted = alphanumeric_lowercase(both[format as usize].0);
                headings.iter().position(|heading| !wanted.is_empty() && *heading == wanted)
            }),
        };
        let best = [Format::UsageReport, Format::Focus]
            .map(header)
            .into_iter()
            .max_by_key(|each| each.columns().count());
        let best = best.filter(|best| best.columns().count() > 1).ok_or(BillError::NotABill)?;
        let fields = HEADINGS.iter().map(|both| both[best.format as usize]).zip(best.places);
        let missing: Vec<&str> = fields
            .filter(|&((_, is_needed), place)| is_needed && place.is_none())
            .map(|((heading, _), _)| heading)
            .collect();
        if missing.is_empty() {
            Ok(best)
        } else {
            Err(BillError::MissingColumns(missing.join(", ")))
        }
    }

    /// The places of the columns that are read.
    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.places.into_iter().flatten()
    }
}

pub(super) enum Meaning {
    /// An instance's hours, and their amortised cost.
    Hours(Text, Decimal),
    /// An instance's hours that the bill shows as free, and their list cost.
    Covered(Text, Decimal),
    LeftOut(UnassignedCost, Decimal),
    Other,
}

pub(super) struct Line<'a> {
    header: &'a BillHeader,
    cells: [&'a str; FIELDS],
    pub habits: NumberFormat,
}

impl<'a> Line<'a> {
    pub fn new(
        header: &'a BillHeader,
        habits: NumberFormat,
        cell: impl Fn(usize) -> &'a str,
    ) -> Line<'a> {
        let cells = header.places.map(|place| place.map_or("", &cell).trim());
        Line {
            header,
            cells: cells.map(|cell| if cell.eq_ignore_ascii_case("null") { "" } else { cell }),
            habits,
        }
    }

    pub fn text(&self, field: Field) -> &'a str {
        self.cells[field as usize]
    }

    fn is(&self, field: Field, value: &str) -> bool {
        self.text(field).eq_ignore_ascii_case(value)
    }

    /// A cell's fault, with its column's heading.
    pub fn fault(&self, field: Field, cause: impl std::fmt::Display) -> String {
        format!("{}: {cause}", HEADINGS[field as usize][self.header.format as usize].0)
    }

    pub fn repeats_the_header(&self) -> bool {
        let heading = HEADINGS[Field::Currency as usize][self.header.format as usize].0;
        self.text(Field::Currency).len() > 3
            && alphanumeric_lowercase(self.text(Field::Currency)) == alphanumeric_lowercase(heading)
    }

    /// Adds what its cells prove to `habits`, and says whether that settles all of them.
    pub fn settles(&self, habits: &mut NumberFormat) -> bool {
        let amounts = [Field::Invoiced, Field::NetInvoiced, Field::Effective, Field::List]
            .map(|field| self.text(field));
        let dates = [Field::Period, Field::Start, Field::End].map(|field| self.text(field));
        habits.decimal_mark =
            habits.decimal_mark.or_else(|| amounts.into_iter().find_map(sheet::decimal_mark));
        habits.day_first =
            habits.day_first.or_else(|| dates.into_iter().find_map(sheet::day_first));
        let has_open_order =
            dates.into_iter().any(|date| sheet::day_and_month_in_some_order(date).is_some());
        habits.decimal_mark.is_some() && (habits.day_first.is_some() || !has_open_order)
    }

    fn amount(&self, field: Field) -> Result<Option<Decimal>, String> {
        let read = |text: &str| match text
            .parse()
            .ok()
            .filter(|_| self.habits.decimal_mark.or(self.habits.usual_mark) == Some('.'))
        {
            Some(plain) => Ok(plain),
            None => sheet::money(text, self.habits).map(|(number, _)| number),
        };
        let text = Some(self.text(field)).filter(|text| !text.is_empty());
        match text.map(read).transpose().map_err(|error: CellError| self.fault(field, error))? {
            Some(amount) if amount.abs() > 100_000_000_000_u64.into() => {
                Err(self.fault(field, "it is above 100 billion."))
            }
            amount => Ok(amount),
        }
    }

    /// After discounts, where the report has a column for that.
    fn net(&self, net: Field, gross: Field) -> Result<Option<Decimal>, String> {
        self.amount(net)?.map_or_else(|| self.amount(gross), |amount| Ok(Some(amount)))
    }

    pub fn invoiced(&self) -> Result<Decimal, String> {
        Ok(self.net(Field::NetInvoiced, Field::Invoiced)?.unwrap_or_default())
    }

    pub fn meaning(&self) -> Result<Meaning, String> {
        if let Some(cost) = self.unused()? {
            return Ok(Meaning::LeftOut(UnassignedCost::Unused, cost));
        }
        let has = |field, part: &str| {
            self.text(field)
                .as_bytes()
                .windows(part.len())
                .any(|each| each.eq_ignore_ascii_case(part.as_bytes()))
        };
        let is_for_hours = match self.header.format {
            Format::Focus => {
                let is_unitless_correction =
                    self.is(Field::Usage, "") && self.is(Field::Class, "Correction");
                (has(Field::Usage, "hour")
                    || self.is(Field::Usage, "hrs")
                    || is_unitless_correction)
                    && (has(Field::Service, "compute") || self.is(Field::Service, ""))
            }
            Format::UsageReport => {
                INSTANCE_USAGE.iter().any(|kind| has(Field::Usage, kind))
                    && self.is(Field::Parent, "")
            }
        };
        let is_credit =
            ["Credit", "Refund", "Adjustment"].iter().any(|kind| self.is(Field::Kind, kind));
        let instance = (is_for_hours || is_credit).then(|| {
            instance::of_resource(self.text(Field::Resource), self.text(Field::ResourceName))
        });
        let Some(instance) = instance.flatten() else { return Ok(Meaning::Other) };
        if is_credit {
            return Ok(Meaning::LeftOut(UnassignedCost::Credited, self.invoiced()?));
        }
        Ok(match (self.amortised()?, self.amount(Field::List)?.unwrap_or_default()) {
            (Some(cost), list) if cost.abs() * Decimal::ONE_HUNDRED < list => {
                Meaning::Covered(instance, list)
            }
            (Some(cost), _) => Meaning::Hours(instance, cost),
            (None, _) => Meaning::Other,
        })
    }

    /// The cost of a commitment or a reservation that nothing used.
    fn unused(&self) -> Result<Option<Decimal>, String> {
        let amount = |field| self.amount(field).map(Option::unwrap_or_default);
        Ok(Some(match self.text(Field::Kind) {
            _ if self.is(Field::CommitmentStatus, "unused") => amount(Field::Effective)?,
            "RIFee" => amount(Field::UnusedFee)? + amount(Field::UnusedUpfront)?,
            "SavingsPlanRecurringFee" => amount(Field::Committed)? - amount(Field::CommitmentUsed)?,
            _ if self.text(Field::Usage).contains("UnusedBox") => {
                self.amortised()?.unwrap_or_default()
            }
            _ => return Ok(None),
        }))
    }

    fn amortised(&self) -> Result<Option<Decimal>, String> {
        let [net, gross] = match self.header.format {
            Format::Focus if self.is(Field::Kind, "Usage") => {
                [Field::NetEffective, Field::Effective]
            }
            Format::Focus => return Ok(None),
            _ if self.is(Field::Kind, "Usage") => [Field::NetInvoiced, Field::Invoiced],
            _ if self.is(Field::Kind, "SavingsPlanCoveredUsage") => {
                [Field::NetEffective, Field::Effective]
            }
            _ if self.is(Field::Kind, "DiscountedUsage") => [Field::NetReserved, Field::Reserved],
            Format::UsageReport => return Ok(None),
        };
        let cost = self.net(net, gross)?;
        let cost = cost.ok_or_else(|| {
            self.fault(gross, "it is missing, so what these hours cost is not known.")
        })?;
        // Some FOCUS exports round the effective cost to whole dollars, where it is just the billed one.
        let invoiced = self.invoiced()?;
        let is_rounded = cost.fract().is_zero()
            && (cost - invoiced).abs() <= Decimal::new(5, 1)
            && !invoiced.is_zero();
        Ok(Some(if self.header.format == Format::Focus && is_rounded { invoiced } else { cost }))
    }
}
