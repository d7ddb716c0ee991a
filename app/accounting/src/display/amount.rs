//! Figures as people read them. Pages show these as they are, and do no arithmetic of their own.

use rust_decimal::prelude::ToPrimitive;
use rust_decimal::{Decimal, RoundingStrategy};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::report::ReportTotals;
use crate::settings::RoundedCharge;
use slicebook_model::text::{Text, thousands};
use slicebook_model::time::MONTH_HOURS;
use slicebook_model::units::{
    CostFigures, CurrencyScale, round_parts, round_parts_to, round_to_steps,
};

const HUNDREDTH_HOUR: u128 = CostFigures::GPU_HOUR / 100;

/// How one currency is written.
#[derive(Clone, Debug)]
pub struct MoneyFormat {
    pub sign: Text,
    decimals: u32,
    pub scale: CurrencyScale,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DisplayAmount {
    /// "unpriced" where none of it has a price.
    pub cost: String,
    pub gpu_hours: String,
    /// Set where some of it has no price.
    pub unpriced_gpu_hours: Option<String>,
    /// The cost of 730 such hours, for a run rate.
    pub monthly: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ChangeDirection {
    Up,
    Down,
    Level,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AmountChange {
    pub previous: String,
    /// With its sign.
    pub difference: String,
    /// "+4.2%", or "new" where there was nothing before.
    pub percent: String,
    pub direction: ChangeDirection,
}

/// A rounded number, and how it is written.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DisplayNumber {
    pub value: f64,
    pub shown: String,
}

/// Exact figures beside their rounding: cost, GPU-hours, unpriced GPU-hours and monthly cost.
#[derive(Clone, Copy, Default)]
pub struct RoundedFigures {
    pub exact: CostFigures,
    steps: [u128; 4],
}

fn columns(figures: CostFigures) -> [u128; 4] {
    [figures.cost, figures.gpu_time, figures.unpriced_time, figures.cost]
}

fn is_unpriced(figures: CostFigures) -> bool {
    figures.cost == 0 && figures.unpriced_time > 0 && figures.unpriced_time == figures.gpu_time
}

fn fixed(steps: u128, decimals: u32) -> String {
    let unit = 10_u128.pow(decimals);
    if decimals == 0 {
        thousands(steps)
    } else {
        format!("{}.{:02$}", thousands(steps / unit), steps % unit, decimals as usize)
    }
}

impl ChangeDirection {
    /// With the sign of the difference.
    pub fn of(now: u128, before: u128) -> (ChangeDirection, &'static str) {
        match now.cmp(&before) {
            std::cmp::Ordering::Greater => (ChangeDirection::Up, "+"),
            std::cmp::Ordering::Less => (ChangeDirection::Down, "−"),
            std::cmp::Ordering::Equal => (ChangeDirection::Level, ""),
        }
    }
}

impl RoundedFigures {
    pub fn to_sum(self) -> RoundedCharge {
        let [coins, hours, unpriced_hours, _] = self.steps.map(|steps| steps as i64);
        RoundedCharge { minor_units: coins, hours, unpriced_hours }
    }

    pub fn sum(parts: impl IntoIterator<Item = RoundedFigures>) -> RoundedFigures {
        parts.into_iter().fold(RoundedFigures::default(), |mut sum, part| {
            sum.exact += part.exact;
            for (sum, steps) in sum.steps.iter_mut().zip(part.steps) {
                *sum += steps;
            }
            sum
        })
    }
}

impl MoneyFormat {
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

    /// The size of one rounded step in each column.
    fn step_sizes(&self) -> [u128; 4] {
        let coin = self.scale.unit() / 10_u128.pow(self.decimals);
        [coin, HUNDREDTH_HOUR, HUNDREDTH_HOUR, coin / u128::from(MONTH_HOURS)]
    }

    pub fn round(&self, exact: CostFigures) -> RoundedFigures {
        RoundedFigures {
            exact,
            steps: std::array::from_fn(|column| {
                round_to_steps(columns(exact)[column], self.step_sizes()[column])
            }),
        }
    }

    /// Rounds the parts of `whole` so that they add up to it as it is shown.
    pub fn split(&self, whole: RoundedFigures, parts: &[CostFigures]) -> Vec<RoundedFigures> {
        let rounded: [Vec<u128>; 4] = std::array::from_fn(|column| {
            let exact: Vec<u128> = parts.iter().map(|&part| columns(part)[column]).collect();
            round_parts_to(&exact, self.step_sizes()[column], whole.steps[column])
        });
        parts
            .iter()
            .enumerate()
            .map(|(index, &exact)| RoundedFigures {
                exact,
                steps: rounded.each_ref().map(|column| column[index]),
            })
            .collect()
    }

    fn format_minor_units(&self, coins: u128) -> String {
        format!("{}{}", self.sign, fixed(coins, self.decimals))
    }

    pub fn figure(&self, coins: i64) -> DisplayNumber {
        let shown = format!(
            "{}{}",
            if coins < 0 { "−" } else { "" },
            self.format_minor_units(coins.unsigned_abs().into())
        );
        DisplayNumber { value: coins as f64 / f64::from(10_u32.pow(self.decimals)), shown }
    }

    /// An estimate of what one of something costs, which may be far less than a coin.
    pub fn unit_price(&self, price: f64) -> String {
        self.brief_rate(price.try_into().unwrap_or_default())
    }

    /// An estimate, to the coin.
    pub fn estimate(&self, amount: f64) -> String {
        self.figure((amount * f64::from(10_u32.pow(self.decimals))).round() as i64).shown
    }

    /// With its sign.
    pub(crate) fn difference(&self, coins: i64) -> DisplayNumber {
        let DisplayNumber { value, shown } = self.figure(coins);
        DisplayNumber { value, shown: if coins > 0 { format!("+{shown}") } else { shown } }
    }

    pub(crate) fn hours(hundredths: i64) -> DisplayNumber {
        DisplayNumber {
            value: hundredths as f64 / 100.0,
            shown: fixed(hundredths.unsigned_abs().into(), 2),
        }
    }

    pub fn to_minor_units(&self, amount: Decimal) -> i64 {
        let coins = amount * Decimal::from(10_u32.pow(self.decimals));
        coins
            .round_dp_with_strategy(0, RoundingStrategy::MidpointAwayFromZero)
            .to_i64()
            .unwrap_or(i64::MAX)
    }

    pub(crate) fn exact_minor_units(&self, figures: CostFigures) -> f64 {
        fraction(figures.cost, self.step_sizes()[0])
    }

    pub fn amount(
        &self,
        RoundedFigures { exact, steps }: RoundedFigures,
        is_run_rate: bool,
    ) -> DisplayAmount {
        let cost = |coins| match coins {
            0 if exact.cost > 0 => format!("<{}", self.format_minor_units(1)),
            0 if is_unpriced(exact) => DisplayCost::Unpriced.text().into(),
            coins => self.format_minor_units(coins),
        };
        let hours =
            |steps, exact| if steps == 0 && exact > 0 { "<0.01".into() } else { fixed(steps, 2) };
        DisplayAmount {
            cost: cost(steps[0]),
            gpu_hours: hours(steps[1], exact.gpu_time),
            unpriced_gpu_hours: (exact.unpriced_time > 0)
                .then(|| hours(steps[2], exact.unpriced_time)),
            monthly: is_run_rate.then(|| cost(steps[3])),
        }
    }

    /// Rows that are already decimals, as a report's are, then their total: rounded so that they add up.
    pub fn amounts(&self, rows: &[ReportTotals], is_run_rate: bool) -> Vec<DisplayAmount> {
        let exact =
            |value: f64, unit: u128| (value * 1e9).round() as u128 * (unit / 1_000_000) / 1000;
        let cost = |value: f64| (value * 1e9).round() as u128 * (self.scale.unit() / 1_000_000_000);
        let figures = |row: &ReportTotals| CostFigures {
            gpu_time: exact(row.gpu_hours, CostFigures::GPU_HOUR),
            cost: cost(row.cost),
            unpriced_time: exact(row.unpriced_gpu_hours, CostFigures::GPU_HOUR),
        };
        let parts: Vec<CostFigures> = rows.iter().map(figures).collect();
        let total = self.round(parts.iter().copied().sum());
        self.split(total, &parts)
            .into_iter()
            .chain([total])
            .map(|rounded| self.amount(rounded, is_run_rate))
            .collect()
    }

    /// A price, with the decimals that it needs up to six.
    pub fn rate(&self, price: Decimal) -> String {
        let price = price.round_dp(6).normalize();
        let decimals = price.scale().max(self.decimals);
        format!(
            "{}{}",
            self.sign,
            fixed(
                price.mantissa().unsigned_abs() * 10_u128.pow(decimals - price.scale()),
                decimals
            )
        )
    }

    /// A price in a column of prices, to the coin unless it is tiny.
    pub fn brief_rate(&self, price: Decimal) -> String {
        let decimals =
            if price < Decimal::new(10, self.decimals) { self.decimals + 2 } else { self.decimals };
        self.rate(price.round_dp_with_strategy(decimals, RoundingStrategy::MidpointAwayFromZero))
    }

    /// Of the cost or, `by_hours`, of the GPU-hours. The difference is that of the figures as shown.
    pub fn change(
        &self,
        now: RoundedFigures,
        before: RoundedFigures,
        by_hours: bool,
    ) -> AmountChange {
        if !by_hours && (is_unpriced(now.exact) || is_unpriced(before.exact)) {
            let previous = self.amount(before, false).cost;
            return AmountChange {
                previous,
                difference: "–".into(),
                percent: "unpriced".into(),
                direction: ChangeDirection::Level,
            };
        }
        let column = usize::from(by_hours);
        let show = |steps| if by_hours { fixed(steps, 2) } else { self.format_minor_units(steps) };
        let (direction, sign) = ChangeDirection::of(now.steps[column], before.steps[column]);
        let [exact_now, exact_before] = [now, before].map(|rounded| columns(rounded.exact)[column]);
        let percent = match exact_before {
            0 if exact_now > 0 => "new".into(),
            _ if direction != ChangeDirection::Level
                && exact_now.abs_diff(exact_before) < exact_before / 2000 =>
            {
                "<0.1%".into()
            }
            _ => format!(
                "{sign}{:.1}%",
                100.0 * fraction(exact_now.abs_diff(exact_before), exact_before)
            ),
        };
        let difference =
            format!("{sign}{}", show(now.steps[column].abs_diff(before.steps[column])));
        AmountChange { previous: show(before.steps[column]), difference, percent, direction }
    }
}

pub fn fraction(part: u128, whole: u128) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

/// Each part of their sum in percent, to one decimal, adding up to 100.
pub fn percents(parts: &[u128]) -> Vec<String> {
    let tenth = (parts.iter().sum::<u128>() / 1000).max(1);
    let show = |(&part, tenths)| {
        if tenths == 0 && part > 0 { "<0.1%".into() } else { format!("{}%", fixed(tenths, 1)) }
    };
    parts.iter().zip(round_parts(parts, tenth)).map(show).collect()
}

/// A cost as it is shown. The API carries it as text, and only this type knows the spelling.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DisplayCost<'a> {
    /// None of the GPU-hours has a price, which is not a cost of zero.
    Unpriced,
    Priced(&'a str),
}

impl<'a> DisplayCost<'a> {
    /// Reads a cost field of a response.
    pub fn from_text(text: &'a str) -> DisplayCost<'a> {
        if text == DisplayCost::Unpriced.text() {
            DisplayCost::Unpriced
        } else {
            DisplayCost::Priced(text)
        }
    }

    pub fn text(self) -> &'a str {
        match self {
            DisplayCost::Unpriced => "unpriced",
            DisplayCost::Priced(text) => text,
        }
    }
}

impl DisplayAmount {
    /// Whether none of its GPU-hours has a price.
    pub fn is_unpriced(&self) -> bool {
        DisplayCost::from_text(&self.cost) == DisplayCost::Unpriced
    }

    /// The monthly cost of a run rate, if it has a price.
    pub fn priced_monthly(&self) -> Option<&str> {
        match DisplayCost::from_text(self.monthly.as_deref()?) {
            DisplayCost::Unpriced => None,
            DisplayCost::Priced(text) => Some(text),
        }
    }
}
