//! Rounds and writes money and GPU-hours, so that the parts shown add up to the total shown.

use rust_decimal::prelude::ToPrimitive;
use rust_decimal::{Decimal, RoundingStrategy};
use slicebook_model::text::Text;
use slicebook_model::time::MONTH_HOURS;
use slicebook_model::units::{CostFigures, CurrencyScale, round_parts_to, round_to_steps};

use super::amount::{AmountChange, ChangeDirection, DisplayAmount, DisplayCost, DisplayNumber};
use super::number::{fixed_point, fraction};
use crate::report::ReportTotals;
use crate::settings::RoundedCharge;

/// How one currency is written.
#[derive(Clone, Debug)]
pub struct MoneyFormat {
    pub sign: Text,
    /// Those of its minor unit: two for cents, none for yen.
    decimals: u32,
    pub scale: CurrencyScale,
}

/// The figures that are rounded, each on its own.
#[derive(Clone, Copy)]
enum Quantity {
    Cost,
    GpuHours,
    UnpricedGpuHours,
    /// The cost of a run rate, continued for a month.
    MonthlyCost,
}

impl Quantity {
    const ALL: [Quantity; 4] =
        [Quantity::Cost, Quantity::GpuHours, Quantity::UnpricedGpuHours, Quantity::MonthlyCost];

    fn of(self, figures: CostFigures) -> u128 {
        match self {
            Quantity::Cost | Quantity::MonthlyCost => figures.cost,
            Quantity::GpuHours => figures.gpu_time,
            Quantity::UnpricedGpuHours => figures.unpriced_time,
        }
    }
}

/// Exact figures, beside their rounding to minor units and hundredths of an hour.
#[derive(Clone, Copy, Default)]
pub struct RoundedFigures {
    pub exact: CostFigures,
    /// By [`Quantity`].
    steps: [u128; 4],
}

impl RoundedFigures {
    fn steps(&self, quantity: Quantity) -> u128 {
        self.steps[quantity as usize]
    }

    fn is_unpriced(&self) -> bool {
        let CostFigures { cost, gpu_time, unpriced_time } = self.exact;
        cost == 0 && unpriced_time > 0 && unpriced_time == gpu_time
    }

    /// As a statement stores it.
    pub fn to_charge(self) -> RoundedCharge {
        RoundedCharge {
            minor_units: self.steps(Quantity::Cost) as i64,
            hours: self.steps(Quantity::GpuHours) as i64,
            unpriced_hours: self.steps(Quantity::UnpricedGpuHours) as i64,
        }
    }

    /// Adds up parts without rounding again.
    pub fn sum(parts: impl IntoIterator<Item = RoundedFigures>) -> RoundedFigures {
        let mut sum = RoundedFigures::default();
        for part in parts {
            sum.exact += part.exact;
            for (sum, steps) in sum.steps.iter_mut().zip(part.steps) {
                *sum += steps;
            }
        }
        sum
    }

    fn hours_text(&self, quantity: Quantity) -> String {
        match self.steps(quantity) {
            0 if quantity.of(self.exact) > 0 => "<0.01".into(),
            hundredths => fixed_point(hundredths, 2),
        }
    }
}

impl MoneyFormat {
    /// For an ISO 4217 code.
    pub fn of(currency: &str) -> MoneyFormat {
        let (sign, decimals) = match currency {
            "USD" => ("$".into(), 2),
            "EUR" => ("€".into(), 2),
            "GBP" => ("£".into(), 2),
            "INR" => ("₹".into(), 2),
            "JPY" => ("¥".into(), 0),
            "KRW" => ("₩".into(), 0),
            code => (format!("{code}\u{a0}").into(), 2),
        };
        MoneyFormat { sign, decimals, scale: CurrencyScale::of(currency) }
    }

    fn minor_units_per_unit(&self) -> u32 {
        10_u32.pow(self.decimals)
    }

    /// One rounded step of a quantity, in the units of [`CostFigures`].
    fn step_size(&self, quantity: Quantity) -> u128 {
        let minor_unit = self.scale.unit() / u128::from(self.minor_units_per_unit());
        match quantity {
            Quantity::Cost => minor_unit,
            Quantity::MonthlyCost => minor_unit / u128::from(MONTH_HOURS),
            Quantity::GpuHours | Quantity::UnpricedGpuHours => CostFigures::GPU_HOUR / 100,
        }
    }

    /// Rounds a total. Its parts are then rounded by [`MoneyFormat::split`].
    pub fn round(&self, exact: CostFigures) -> RoundedFigures {
        let steps = Quantity::ALL.map(|it| round_to_steps(it.of(exact), self.step_size(it)));
        RoundedFigures { exact, steps }
    }

    /// Rounds the parts of `whole` so that they add up to it as it is shown.
    pub fn split(&self, whole: RoundedFigures, parts: &[CostFigures]) -> Vec<RoundedFigures> {
        let mut rounded: Vec<RoundedFigures> =
            parts.iter().map(|&exact| RoundedFigures { exact, steps: [0; 4] }).collect();
        for quantity in Quantity::ALL {
            let exact: Vec<u128> = parts.iter().map(|&part| quantity.of(part)).collect();
            let steps = round_parts_to(&exact, self.step_size(quantity), whole.steps(quantity));
            for (part, steps) in rounded.iter_mut().zip(steps) {
                part.steps[quantity as usize] = steps;
            }
        }
        rounded
    }

    /// [`MoneyFormat::split`] for two parts, such as allocated and idle.
    pub fn split_in_two(
        &self,
        whole: RoundedFigures,
        parts: [CostFigures; 2],
    ) -> [RoundedFigures; 2] {
        let rounded = self.split(whole, &parts);
        [rounded[0], rounded[1]]
    }

    fn format_minor_units(&self, minor_units: u128) -> String {
        format!("{}{}", self.sign, fixed_point(minor_units, self.decimals))
    }

    /// An amount, with a minus if it is negative.
    pub fn figure(&self, minor_units: i64) -> DisplayNumber {
        let minus = if minor_units < 0 { "−" } else { "" };
        let size = self.format_minor_units(minor_units.unsigned_abs().into());
        let value = minor_units as f64 / f64::from(self.minor_units_per_unit());
        DisplayNumber { value, shown: format!("{minus}{size}") }
    }

    /// An amount with a plus or a minus.
    pub(crate) fn difference(&self, minor_units: i64) -> DisplayNumber {
        let mut number = self.figure(minor_units);
        if minor_units > 0 {
            number.shown.insert(0, '+');
        }
        number
    }

    /// An estimate, to the minor unit.
    pub fn estimate(&self, amount: f64) -> String {
        self.figure((amount * f64::from(self.minor_units_per_unit())).round() as i64).shown
    }

    /// An estimate of what one of something costs, which may be far less than a minor unit.
    pub fn unit_price(&self, price: f64) -> String {
        self.brief_rate(price.try_into().unwrap_or_default())
    }

    /// A price, with the decimals that it needs up to six.
    pub fn rate(&self, price: Decimal) -> String {
        let price = price.round_dp(6).normalize();
        let decimals = price.scale().max(self.decimals);
        let steps = price.mantissa().unsigned_abs() * 10_u128.pow(decimals - price.scale());
        format!("{}{}", self.sign, fixed_point(steps, decimals))
    }

    /// A price in a column of prices: to the minor unit, unless it is under ten of those.
    pub fn brief_rate(&self, price: Decimal) -> String {
        let is_tiny = price < Decimal::new(10, self.decimals);
        let decimals = if is_tiny { self.decimals + 2 } else { self.decimals };
        self.rate(price.round_dp_with_strategy(decimals, RoundingStrategy::MidpointAwayFromZero))
    }

    pub(crate) fn hours(hundredths: i64) -> DisplayNumber {
        let shown = fixed_point(hundredths.unsigned_abs().into(), 2);
        DisplayNumber { value: hundredths as f64 / 100.0, shown }
    }

    /// To the nearest minor unit, and halves away from zero.
    pub fn to_minor_units(&self, amount: Decimal) -> i64 {
        let exact = amount * Decimal::from(self.minor_units_per_unit());
        let rounded = exact.round_dp_with_strategy(0, RoundingStrategy::MidpointAwayFromZero);
        rounded.to_i64().unwrap_or(i64::MAX)
    }

    pub(crate) fn exact_minor_units(&self, figures: CostFigures) -> f64 {
        fraction(figures.cost, self.step_size(Quantity::Cost))
    }

    fn cost_text(&self, rounded: &RoundedFigures, quantity: Quantity) -> String {
        match rounded.steps(quantity) {
            0 if rounded.exact.cost > 0 => format!("<{}", self.format_minor_units(1)),
            0 if rounded.is_unpriced() => DisplayCost::Unpriced.text().into(),
            minor_units => self.format_minor_units(minor_units),
        }
    }

    /// Writes figures out. A run rate also gets its monthly cost.
    pub fn amount(&self, rounded: RoundedFigures, is_run_rate: bool) -> DisplayAmount {
        let has_unpriced = rounded.exact.unpriced_time > 0;
        DisplayAmount {
            cost: self.cost_text(&rounded, Quantity::Cost),
            gpu_hours: rounded.hours_text(Quantity::GpuHours),
            unpriced_gpu_hours: has_unpriced
                .then(|| rounded.hours_text(Quantity::UnpricedGpuHours)),
            monthly: is_run_rate.then(|| self.cost_text(&rounded, Quantity::MonthlyCost)),
        }
    }

    /// Writes a report's rows, and last their total, rounded so that they add up.
    pub fn amounts(&self, rows: &[ReportTotals], is_run_rate: bool) -> Vec<DisplayAmount> {
        let parts: Vec<CostFigures> = rows.iter().map(|row| self.exact_figures(row)).collect();
        let total = self.round(parts.iter().copied().sum());
        let mut rounded = self.split(total, &parts);
        rounded.push(total);
        rounded.into_iter().map(|figures| self.amount(figures, is_run_rate)).collect()
    }

    /// Turns a report's figures, which have nine decimals, back into integers.
    fn exact_figures(&self, totals: &ReportTotals) -> CostFigures {
        let [gpu_hours, cost, unpriced_gpu_hours] =
            [totals.gpu_hours, totals.cost, totals.unpriced_gpu_hours]
                .map(|figure| (figure * 1e9).round() as u128);
        // An hour divides by a million but not by a billion.
        let millionth_of_hour = CostFigures::GPU_HOUR / 1_000_000;
        CostFigures {
            gpu_time: gpu_hours * millionth_of_hour / 1000,
            cost: cost * (self.scale.unit() / 1_000_000_000),
            unpriced_time: unpriced_gpu_hours * millionth_of_hour / 1000,
        }
    }

    /// The change in cost or, `by_hours`, in GPU-hours. The difference is that of the rounded
    /// figures, so that it agrees with what is shown.
    pub fn change(
        &self,
        current: RoundedFigures,
        previous: RoundedFigures,
        by_hours: bool,
    ) -> AmountChange {
        if !by_hours && (current.is_unpriced() || previous.is_unpriced()) {
            return AmountChange {
                previous: self.cost_text(&previous, Quantity::Cost),
                difference: "–".into(),
                percent: DisplayCost::Unpriced.text().into(),
                direction: ChangeDirection::Level,
            };
        }
        let quantity = if by_hours { Quantity::GpuHours } else { Quantity::Cost };
        let (direction, sign) =
            ChangeDirection::of(current.steps(quantity), previous.steps(quantity));
        let exact_previous = quantity.of(previous.exact);
        let exact_change = quantity.of(current.exact).abs_diff(exact_previous);
        let percent = if exact_previous == 0 && exact_change > 0 {
            "new".into()
        } else if direction != ChangeDirection::Level && exact_change < exact_previous / 2000 {
            "<0.1%".into()
        } else {
            format!("{sign}{:.1}%", 100.0 * fraction(exact_change, exact_previous))
        };
        let change = current.steps(quantity).abs_diff(previous.steps(quantity));
        let [previous, change] = [previous.steps(quantity), change].map(|steps| {
            if by_hours { fixed_point(steps, 2) } else { self.format_minor_units(steps) }
        });
        AmountChange { previous, difference: format!("{sign}{change}"), percent, direction }
    }
}
