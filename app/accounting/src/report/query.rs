//! Which costs are asked for: a period, a filter and a grouping, and how a URL spells them.

use std::fmt;
use std::str::FromStr;

use jiff::ToSpan;
use jiff::civil::Date;
use slicebook_model::text::{Text, named_enum};
use slicebook_model::units::IdleReason;

use super::dimension::{Dimension, IDLE};
use super::error::ReportError;
use super::filter::Filter;
use super::parameter::{Parameter, QueryString};

/// The most dimensions that can be combined.
pub const GROUP_BY_MAX: usize = 8;

named_enum! {
    /// A period that moves with the calendar.
    RangePreset {
        /// The run rate: what was last observed, continued for one hour.
        Now = "now",
        MonthToDate = "mtd",
        LastMonth = "last-month",
        Days7 = "7d",
        Days30 = "30d",
        Days90 = "90d",
        All = "all",
    }
}

named_enum! {
    /// The length of a report's time bins.
    Bin { Hour = "hour", Day = "day", Week = "week", Month = "month" }
}

/// What is counted, and how it is grouped. Every figure about costs starts from one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Query {
    pub range: Option<RangePreset>,
    /// As they were written, since a date means nothing before `tz` is known.
    pub from: Option<Text>,
    pub to: Option<Text>,
    pub tz: Option<Text>,
    pub filter: Filter,
    pub group_by: Vec<Dimension>,
    pub bin: Option<Bin>,
    pub share_idle: bool,
    /// Whether the period is compared with the one before.
    pub compare: bool,
    /// What to compare with, as `from` and `to`, in place of the period before.
    pub against: Option<[Text; 2]>,
}

impl Query {
    /// The parameters that it reads. `month` is never written.
    pub const NAMES: [&str; 11] = [
        "range",
        "from",
        "to",
        "tz",
        "filter",
        "group_by",
        "bin",
        "share_idle",
        "compare",
        "against",
        "month",
    ];

    /// Sets one parameter as a URL spells it. A second `filter` or `group_by` adds to the first.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), ReportError> {
        let parameter = Parameter { name, value };
        match name {
            "share_idle" => self.share_idle = parameter.flag()?,
            "compare" => self.compare = parameter.flag()?,
            _ if parameter.is_empty() && Query::NAMES.contains(&name) => {}
            "range" => self.range = Some(parameter.choice()?),
            "from" => self.from = Some(parameter.time()),
            "to" => self.to = Some(parameter.time()),
            "against" => {
                let dates = parameter.time();
                let Some((from, to)) = dates.split_once(',') else {
                    return Err(parameter.refuse("write two dates, as from,to."));
                };
                self.against = Some([from.into(), to.into()]);
            }
            "tz" => self.tz = Some(value.trim().replace(' ', "+").into()),
            "filter" if self.filter.parts().is_empty() => self.filter = value.parse()?,
            "filter" => {
                // Read once more as a whole, so that the limits hold for both together.
                let both = Filter::all([self.filter.clone(), value.parse()?]);
                self.filter = both.to_string().parse()?;
            }
            "group_by" => self.add_dimensions(value).map_err(|cause| parameter.refuse(&cause))?,
            "bin" => self.bin = Some(parameter.choice()?),
            "month" => {
                let Ok(first) = format!("{}-01", value.trim()).parse::<Date>() else {
                    return Err(parameter.refuse("write a year and a month, such as 2026-11."));
                };
                self.from = Some(first.to_string().into());
                self.to = Some(first.saturating_add(1.month()).to_string().into());
            }
            _ => return Err(parameter.refuse_unknown(&Query::NAMES)),
        }
        Ok(())
    }

    fn add_dimensions(&mut self, names: &str) -> Result<(), String> {
        for name in names.split(',') {
            let dimension: Dimension = name.parse()?;
            if !self.group_by.contains(&dimension) {
                self.group_by.push(dimension);
            }
            if self.group_by.len() > GROUP_BY_MAX {
                return Err(format!("at most {GROUP_BY_MAX} dimensions can be combined."));
            }
        }
        Ok(())
    }

    /// Its parameters, always in the same order.
    pub fn to_query_string(&self) -> QueryString {
        let group_by: Vec<String> = self.group_by.iter().map(Dimension::to_string).collect();
        let mut text = QueryString::default();
        text.add("range", self.range.map(RangePreset::name));
        text.add("from", self.from.as_deref());
        text.add("to", self.to.as_deref());
        text.add("tz", self.tz.as_deref());
        text.add("filter", Some(&self.filter.to_string()));
        text.add("group_by", Some(&group_by.join(",")));
        text.add("bin", self.bin.map(Bin::name));
        text.add_flag("share_idle", self.share_idle);
        text.add_flag("compare", self.compare);
        text.add("against", self.against.as_ref().map(|dates| dates.join(",")).as_deref());
        text
    }

    /// The same view of other dates.
    pub fn between(&self, [from, to]: [Text; 2]) -> Query {
        Query { range: None, from: Some(from), to: Some(to), against: None, ..self.clone() }
    }

    /// The same view of a period that moves with the calendar.
    pub fn over(&self, range: RangePreset) -> Query {
        Query { range: Some(range), from: None, to: None, against: None, bin: None, ..self.clone() }
    }

    /// The query one level below the row with these values: from an owner to workloads, then to
    /// pods, then to one pod's charges. `None` at the last level.
    pub fn drilled(&self, group: &[Text]) -> Option<Query> {
        let mut parts = self.filter.parts().to_vec();
        parts.retain(|part| {
            let Filter::Condition(condition) = part else { return true };
            !self.group_by.contains(&condition.dimension)
        });
        for (dimension, value) in self.group_by.iter().zip(group) {
            parts.push(Filter::is(dimension.clone(), value));
        }
        let filter = Filter::all(parts);
        let group_by = next_grouping(&filter);
        let is_last_level = self.group_by == group_by
            && group_by.iter().all(|dimension| self.filter.has_single_value(dimension));
        if is_last_level {
            return None;
        }
        Some(Query { filter, group_by, ..self.clone() })
    }
}

/// The level of a drill-down that follows the deepest one which the filter has settled.
fn next_grouping(filter: &Filter) -> Vec<Dimension> {
    let levels: [&[Dimension]; 2] = if filter.parts().iter().any(selects_idle) {
        [&[Dimension::IdleReason], &[Dimension::Node, Dimension::GpuModel]]
    } else {
        [&[Dimension::Workload, Dimension::Namespace], &[Dimension::Pod]]
    };
    let [upper, lower] = levels;
    if filter.has_single_value(&lower[0]) {
        return lower[..1].to_vec();
    }
    let level = if filter.has_single_value(&upper[0]) { lower } else { upper };
    level.iter().filter(|dimension| !filter.has_single_value(dimension)).cloned().collect()
}

/// Whether a part of a filter is such as `pod = __idle__` or `idle_reason = free`.
fn selects_idle(part: &Filter) -> bool {
    if let Filter::Condition(condition) = part
        && condition.dimension.describes_pods()
    {
        return *part == Filter::is(condition.dimension.clone(), IDLE);
    }
    IdleReason::NAMES.iter().any(|reason| *part == Filter::is(Dimension::IdleReason, reason))
}

impl FromStr for Query {
    type Err = ReportError;

    fn from_str(encoded: &str) -> Result<Query, ReportError> {
        let mut query = Query::default();
        for (name, value) in form_urlencoded::parse(encoded.as_bytes()) {
            query.set(&name, &value)?;
        }
        Ok(query)
    }
}

/// A URL's query string, without the `?`.
impl fmt::Display for Query {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.to_query_string().fmt(out)
    }
}
