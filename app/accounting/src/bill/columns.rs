//! Finds the columns that matter in a FOCUS export or an AWS Cost and Usage Report (CUR).

use slicebook_model::text::alphanumeric_lowercase;

use super::error::BillError;
use Heading::{Absent, Optional, Required};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum BillFormat {
    Focus,
    Cur,
}

/// What a column means, in either format. "Net" amounts are after discounts.
#[derive(Clone, Copy)]
pub(super) enum BillField {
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
    /// FOCUS's pricing unit, or CUR's usage type.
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

pub(super) const FIELD_COUNT: usize = BillField::Parent as usize + 1;

/// A field's column in one format.
#[derive(Clone, Copy)]
enum Heading {
    Required(&'static str),
    Optional(&'static str),
    Absent,
}

/// For each [`BillField`] in order, its heading in each [`BillFormat`].
const HEADINGS: [[Heading; 2]; FIELD_COUNT] = [
    [Required("BillingAccountId"), Required("bill_payer_account_id")],
    [Required("BillingPeriodStart"), Required("bill_billing_period_start_date")],
    [Required("BillingCurrency"), Required("line_item_currency_code")],
    [Required("ChargePeriodStart"), Required("line_item_usage_start_date")],
    [Required("ChargePeriodEnd"), Required("line_item_usage_end_date")],
    [Required("ResourceId"), Required("line_item_resource_id")],
    [Required("ChargeCategory"), Required("line_item_line_item_type")],
    [Required("BilledCost"), Required("line_item_unblended_cost")],
    [Absent, Optional("line_item_net_unblended_cost")],
    [Required("EffectiveCost"), Optional("savings_plan_savings_plan_effective_cost")],
    [Absent, Optional("savings_plan_net_savings_plan_effective_cost")],
    [Absent, Optional("reservation_effective_cost")],
    [Absent, Optional("reservation_net_effective_cost")],
    [Required("PricingUnit"), Required("line_item_usage_type")],
    [Optional("ResourceName"), Absent],
    [Optional("ServiceCategory"), Absent],
    [Optional("CommitmentDiscountStatus"), Absent],
    [Optional("ChargeClass"), Absent],
    [Optional("ListCost"), Absent],
    [Absent, Optional("reservation_unused_recurring_fee")],
    [Absent, Optional("reservation_unused_amortized_upfront_fee_for_billing_period")],
    [Absent, Optional("savings_plan_total_commitment_to_date")],
    [Absent, Optional("savings_plan_used_commitment")],
    [Absent, Optional("split_line_item_parent_resource_id")],
];

impl Heading {
    fn name(self) -> Option<&'static str> {
        match self {
            Required(name) | Optional(name) => Some(name),
            Absent => None,
        }
    }
}

/// The headings of both formats.
pub(super) fn known_headings() -> Vec<&'static str> {
    HEADINGS.iter().flatten().filter_map(|heading| heading.name()).collect()
}

/// The format of a bill's file, and where it has the columns that matter.
pub struct BillHeader {
    pub(super) format: BillFormat,
    /// For each field, the index of its column.
    pub(super) indexes: [Option<usize>; FIELD_COUNT],
}

impl BillHeader {
    /// From a file's headings, in any case and with any punctuation.
    pub fn of<'a>(headings: impl IntoIterator<Item = &'a str>) -> Result<BillHeader, BillError> {
        let headings: Vec<String> = headings.into_iter().map(alphanumeric_lowercase).collect();
        let focus = BillHeader::as_format(BillFormat::Focus, &headings);
        let cur = BillHeader::as_format(BillFormat::Cur, &headings);
        let header = if cur.columns().count() > focus.columns().count() { cur } else { focus };
        if header.columns().count() <= 1 {
            return Err(BillError::NotABill);
        }
        let mut missing = Vec::new();
        for (headings, index) in HEADINGS.iter().zip(header.indexes) {
            if let (Required(name), None) = (headings[header.format as usize], index) {
                missing.push(name);
            }
        }
        if !missing.is_empty() {
            return Err(BillError::MissingColumns(missing.join(", ")));
        }
        Ok(header)
    }

    fn as_format(format: BillFormat, headings: &[String]) -> BillHeader {
        let indexes = HEADINGS.map(|known| {
            let wanted = alphanumeric_lowercase(known[format as usize].name()?);
            headings.iter().position(|heading| *heading == wanted)
        });
        BillHeader { format, indexes }
    }

    /// The indexes of the columns that are read.
    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.indexes.into_iter().flatten()
    }

    /// A field's heading in this format. Empty if the format has none.
    pub(super) fn heading(&self, field: BillField) -> &'static str {
        HEADINGS[field as usize][self.format as usize].name().unwrap_or_default()
    }
}
