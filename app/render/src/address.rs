//! The parameters in a page's address, which hold all that the page shows.
//!
//! A page sends its whole address with every request, and each endpoint takes what it needs.

use std::fmt;
use std::str::FromStr;

use rust_decimal::Decimal;
use slicebook_accounting::dashboard::{ChartMetric, DashboardOptions, Sort};
use slicebook_accounting::report::{Parameter, Query, RangePreset, ReportError};
use slicebook_analysis::efficiency::{EfficiencyOptions, HeatmapMetric};
use slicebook_analysis::findings::{FindingStateFilter, FindingsOptions, FindingsTab};
use slicebook_model::text::Text;

/// The parameters besides those of a [`Query`], in the order in which they are written.
const NAMES: [&str; 15] = [
    "cumulative",
    "metric",
    "sort",
    "rows",
    "search",
    "percentile",
    "team",
    "gauge",
    "batching_gain",
    "headroom",
    "measured",
    "state",
    "part",
    "finding",
    "device",
];

/// What follows the `?` of a page's or a request's URL.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Address {
    /// Which costs are counted. The other fields shape one page, and change no charge.
    pub costs: Query,
    pub cumulative: bool,
    pub metric: Option<ChartMetric>,
    pub sort: Option<Sort>,
    pub rows: Option<usize>,
    /// Narrows a list of suggestions or nodes.
    pub search: Option<Text>,
    /// The concurrent demand that a scenario is sized for. Without it, that at the period's end.
    pub percentile: Option<u8>,
    /// Whose statement it is.
    pub team: Option<Text>,
    pub gauge: Option<HeatmapMetric>,
    /// In tenths.
    pub batching_gain: Option<u16>,
    /// In percent.
    pub headroom: Option<u16>,
    /// A scenario's workloads need what they were measured to need, and not what they hold.
    pub measured: bool,
    pub state: Option<FindingStateFilter>,
    pub part: Option<FindingsTab>,
    /// A finding's id.
    pub finding: Option<Text>,
    /// What is audited.
    pub device: Option<Text>,
}

impl Address {
    /// Sets one parameter as a URL spells it.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), ReportError> {
        let parameter = Parameter { name, value };
        match name {
            _ if Query::NAMES.contains(&name) => self.costs.set(name, value)?,
            "cumulative" => self.cumulative = parameter.flag()?,
            "measured" => self.measured = parameter.flag()?,
            _ if parameter.is_empty() && NAMES.contains(&name) => {}
            "metric" => self.metric = Some(parameter.choice()?),
            "sort" => {
                let key = Parameter { name, value: value.trim_start_matches('-') }.choice()?;
                self.sort = Some(Sort { key, descending: value.starts_with('-') });
            }
            "rows" => {
                self.rows =
                    Some(value.parse().map_err(|_| parameter.refuse("write a whole number."))?)
            }
            "percentile" => self.percentile = Some(percentile(parameter)?),
            "gauge" => self.gauge = Some(parameter.choice()?),
            "batching_gain" => self.batching_gain = Some(gain_in_tenths(parameter)?),
            "headroom" => self.headroom = Some(headroom_percent(parameter)?),
            "team" => self.team = Some(value.into()),
            "state" => self.state = Some(parameter.choice()?),
            "part" => self.part = Some(parameter.choice()?),
            "finding" => self.finding = Some(value.trim().into()),
            "device" => self.device = Some(value.trim().into()),
            "search" => self.search = Some(value.into()),
            _ => return Err(parameter.refuse_unknown(&[&Query::NAMES[..], &NAMES].concat())),
        }
        Ok(())
    }

    pub fn dashboard_options(&self) -> DashboardOptions {
        DashboardOptions {
            cumulative: self.cumulative,
            metric: self.metric,
            sort: self.sort,
            rows: self.rows,
        }
    }

    pub fn efficiency_options(&self) -> EfficiencyOptions {
        EfficiencyOptions {
            rows: self.rows,
            gauge: self.gauge,
            batching_gain: self.batching_gain,
            headroom: self.headroom,
        }
    }

    pub fn findings_options(&self) -> FindingsOptions {
        FindingsOptions {
            state: self.state,
            part: self.part,
            finding: self.finding.clone(),
            search: self.search.clone(),
            rows: self.rows,
        }
    }

    /// The same view of other dates.
    pub fn between(&self, dates: [Text; 2]) -> Address {
        Address { costs: self.costs.between(dates), ..self.clone() }
    }

    /// The same view of a period that moves with the calendar.
    pub fn over(&self, range: RangePreset) -> Address {
        Address { costs: self.costs.over(range), ..self.clone() }
    }

    /// One step deeper into a row of the table. `None` at the end.
    pub fn drilled(&self, group: &[Text]) -> Option<Address> {
        Some(Address { costs: self.costs.drilled(group)?, rows: None, sort: None, ..self.clone() })
    }
}

fn percentile(parameter: Parameter) -> Result<u8, ReportError> {
    match parameter.value.parse() {
        Ok(percentile @ 1..=100) => Ok(percentile),
        _ => Err(parameter.refuse("write a whole number from 1 to 100.")),
    }
}

fn headroom_percent(parameter: Parameter) -> Result<u16, ReportError> {
    match parameter.value.trim().trim_end_matches('%').parse() {
        Ok(percent @ ..=1000) => Ok(percent),
        _ => Err(parameter.refuse("write a whole percent from 0 to 1000.")),
    }
}

fn gain_in_tenths(parameter: Parameter) -> Result<u16, ReportError> {
    let number = parameter.value.trim().trim_end_matches(['x', '×']).replace(',', ".");
    let times = number.parse::<Decimal>().ok();
    let times = times.filter(|times| (Decimal::ONE..=Decimal::TEN).contains(times));
    let tenths = times.and_then(|times| u16::try_from((times * Decimal::TEN).round()).ok());
    tenths.ok_or_else(|| parameter.refuse("write a number from 1 to 10, such as 2.5."))
}

impl From<Query> for Address {
    fn from(costs: Query) -> Address {
        Address { costs, ..Address::default() }
    }
}

impl FromStr for Address {
    type Err = ReportError;

    fn from_str(encoded: &str) -> Result<Address, ReportError> {
        let mut address = Address::default();
        for (name, value) in form_urlencoded::parse(encoded.as_bytes()) {
            address.set(&name, &value)?;
        }
        Ok(address)
    }
}

/// A URL's query string, without the `?`.
impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut text = self.costs.to_query_string();
        text.add_flag("cumulative", self.cumulative);
        text.add("metric", self.metric.map(ChartMetric::name));
        if let Some(sort) = self.sort {
            let sign = if sort.descending { "-" } else { "" };
            text.add("sort", Some(&format!("{sign}{}", sort.key.name())));
        }
        text.add_number("rows", self.rows);
        text.add("search", self.search.as_deref());
        text.add_number("percentile", self.percentile.map(usize::from));
        text.add("team", self.team.as_deref());
        text.add("gauge", self.gauge.map(HeatmapMetric::name));
        if self.batching_gain.is_some() {
            text.add("batching_gain", Some(&self.efficiency_options().batching_gain_in_words()));
        }
        text.add_number("headroom", self.headroom.map(usize::from));
        text.add_flag("measured", self.measured);
        text.add("state", self.state.map(FindingStateFilter::name));
        text.add("part", self.part.map(FindingsTab::name));
        text.add("finding", self.finding.as_deref());
        text.add("device", self.device.as_deref());
        text.fmt(out)
    }
}
