//! One typed query serves the page's URL, the API, the command line and exports.

use std::fmt;
use std::str::FromStr;

use jiff::ToSpan;
use jiff::civil::Date;
use rust_decimal::Decimal;

use super::{Bin, Dimension, Filter, IDLE, ReportError};
use crate::text::{Text, excerpt, hint, named_enum};
use crate::units::{IdleReason, decimal};

pub const GROUP_BY_MAX: usize = 8;
/// In tenths: the cautious end of the two to three times the throughput that continuous batching usually gives.
const USUAL_BATCHING_GAIN: u16 = 20;

named_enum! {
    /// A period that moves with the calendar.
    Preset {
        /// The run rate: what was last observed, held for one hour.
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
    /// What the chart draws.
    Metric { Cost = "cost", GpuHours = "gpu_hours" }
}

named_enum! {
    /// What the heatmap draws, in the order of the gauges.
    #[derive(Default)]
    Shade { Memory = "memory", #[default] Kernel = "kernel", Sm = "sm", Tensor = "tensor", Bandwidth = "bandwidth" }
}

named_enum! {
    /// Which findings are listed. Open ones include those that are acknowledged.
    Showing { Open = "open", Muted = "muted", Resolved = "resolved", All = "all" }
}

named_enum! {
    /// What the Findings page shows in place of findings.
    Part { Nodes = "nodes", Budgets = "budgets", Audit = "audit" }
}

named_enum! {
    SortKey { Name = "name", Cost = "cost", GpuHours = "gpu_hours", Previous = "previous", Change = "change" }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
pub struct Sort {
    pub key: SortKey,
    pub descending: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Query {
    pub range: Option<Preset>,
    /// As they were written, since a date means nothing before `tz` is known.
    pub from: Option<Text>,
    pub to: Option<Text>,
    pub tz: Option<Text>,
    pub filter: Filter,
    pub group_by: Vec<Dimension>,
    pub bin: Option<Bin>,
    pub share_idle: bool,
    // The rest shape a page or serve one topic, and change no charge.
    pub compare: bool,
    /// What to compare with, as `from` and `to`, in place of the period before.
    pub against: Option<[Text; 2]>,
    pub cumulative: bool,
    pub metric: Option<Metric>,
    pub sort: Option<Sort>,
    pub rows: Option<usize>,
    /// Narrows a list of suggestions or nodes.
    pub search: Option<Text>,
    /// The concurrent demand that a scenario is sized for. Without it, that at the period's end.
    pub percentile: Option<u8>,
    /// Whose statement it is.
    pub team: Option<Text>,
    pub gauge: Option<Shade>,
    /// In tenths.
    pub batching_gain: Option<u16>,
    /// In percent.
    pub headroom: Option<u16>,
    /// A scenario's workloads need what they were measured to need, and not what they hold.
    pub measured: bool,
    pub state: Option<Showing>,
    pub part: Option<Part>,
    /// A finding's id.
    pub finding: Option<Text>,
    /// What is audited.
    pub device: Option<Text>,
}

impl Query {
    /// `search`, as it is compared with text in lower case.
    pub(crate) fn sought(&self) -> String {
        self.search.as_deref().unwrap_or_default().trim().to_lowercase()
    }

    /// Each with its meaning, in the order in which they are written. `month` is only read.
    pub const PARAMETERS: [(&str, &str); 26] = [
        ("range", "In place of dates: mtd, last-month, 7d, 30d, 90d, all, or now for the run rate"),
        ("from", "A date or an RFC 3339 time"),
        ("to", "The end, which is not included"),
        ("tz", "A time zone, such as Europe/Berlin"),
        ("filter", "What to count, such as `category = gpu and owner = search`"),
        ("group_by", "Dimensions, separated by commas"),
        ("bin", "hour, day, week or month"),
        ("share_idle", "true or false"),
        ("compare", "Whether a page compares with the period before"),
        ("against", "What to compare with instead, as from,to"),
        ("cumulative", "Whether a chart adds each bar to the ones before"),
        ("metric", "What a chart draws: cost or gpu_hours"),
        ("sort", "name, cost, gpu_hours, previous or change, after a minus for descending"),
        ("rows", "How many rows a page shows"),
        ("search", "Narrows suggestions, nodes and findings"),
        ("percentile", "The concurrent demand that a scenario is sized for"),
        ("team", "Whose statement it is"),
        ("gauge", "What the heatmap draws: kernel, sm, tensor, bandwidth or memory"),
        ("batching_gain", "How many times the throughput continuous batching gives, from 1 to 10. Usually 2"),
        ("headroom", "The percent that is added to a workload's memory peak. Usually 15"),
        ("measured", "Whether a scenario's workloads need what they were measured to need"),
        ("state", "Which findings: open, muted, resolved or all"),
        ("part", "What the Findings page shows: nodes, budgets or audit"),
        ("finding", "One finding's id"),
        ("device", "What to audit: a node, a card as NODE/0, or the UUID of a card or a MIG device"),
        ("month", "In place of dates: a month, such as 2026-11"),
    ];

    /// Worked out while compiling, so that a page downloads none of the meanings.
    const NAMES: [&str; Query::PARAMETERS.len()] = {
        let (mut names, mut place) = ([""; Query::PARAMETERS.len()], 0);
        while place < names.len() {
            (names[place], place) = (Query::PARAMETERS[place].0, place + 1);
        }
        names
    };

    /// Sets one parameter as a URL spells it. A second `filter` or `group_by` adds to the first.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), ReportError> {
        let refuse = |cause: String| ReportError::Parameter { name: excerpt(name), cause };
        let names = Query::NAMES;
        let flag = || match value {
            "" | "1" | "true" => Ok(true),
            "0" | "false" => Ok(false),
            _ => Err(refuse("write true or false.".into())),
        };
        // A `+` that was not escaped arrives as a space.
        let with_plus = || -> Text {
            if value.contains('T') { value.trim().replace(' ', "+").into() } else { value.trim().into() }
        };
        match name {
            "share_idle" => self.share_idle = flag()?,
            "compare" => self.compare = flag()?,
            "cumulative" => self.cumulative = flag()?,
            "measured" => self.measured = flag()?,
            _ if value.trim().is_empty() && names.contains(&name) => {}
            "range" => self.range = Some(value.parse().map_err(refuse)?),
            "from" => self.from = Some(with_plus()),
            "to" => self.to = Some(with_plus()),
            "against" => {
                let dates = with_plus();
                let (from, to) = dates.split_once(',').ok_or_else(|| refuse("write two dates, as from,to.".into()))?;
                self.against = Some([from.into(), to.into()]);
            }
            "tz" => self.tz = Some(value.trim().replace(' ', "+").into()),
            "filter" if self.filter.parts().is_empty() => self.filter = value.parse()?,
            // Read once more as a whole, so that the limits hold for both together.
            "filter" => self.filter = Filter::all([self.filter.clone(), value.parse()?]).to_string().parse()?,
            "group_by" => value.split(',').try_for_each(|name| self.group(name.parse()?)).map_err(refuse)?,
            "bin" => self.bin = Some(value.parse().map_err(refuse)?),
            "metric" => self.metric = Some(value.parse().map_err(refuse)?),
            "sort" => {
                self.sort = Some(Sort {
                    key: value.trim_start_matches('-').parse().map_err(refuse)?,
                    descending: value.starts_with('-'),
                })
            }
            "rows" => self.rows = Some(value.parse().map_err(|_| refuse("write a whole number.".into()))?),
            "percentile" => {
                let percentile = value.parse().ok().filter(|percentile| (1..=100).contains(percentile));
                self.percentile = Some(percentile.ok_or_else(|| refuse("write a whole number from 1 to 100.".into()))?);
            }
            "gauge" => self.gauge = Some(value.parse().map_err(refuse)?),
            "batching_gain" => {
                let times = value.trim().trim_end_matches(['x', '×']).replace(',', ".").parse::<Decimal>().ok();
                let times = times.filter(|times| (Decimal::ONE..=Decimal::TEN).contains(times));
                let tenths = times.and_then(|times| u16::try_from((times * Decimal::TEN).round()).ok());
                self.batching_gain =
                    Some(tenths.ok_or_else(|| refuse("write a number from 1 to 10, such as 2.5.".into()))?);
            }
            "headroom" => {
                let percent = value.trim().trim_end_matches('%').parse().ok().filter(|&percent| percent <= 1000);
                self.headroom = Some(percent.ok_or_else(|| refuse("write a whole percent from 0 to 1000.".into()))?);
            }
            "team" => self.team = Some(value.into()),
            "month" => {
                let first = format!("{}-01", value.trim()).parse::<Date>();
                let first = first.map_err(|_| refuse("write a year and a month, such as 2026-11.".into()))?;
                [self.from, self.to] =
                    [first, first.saturating_add(1.month())].map(|date| Some(date.to_string().into()));
            }
            "state" => self.state = Some(value.parse().map_err(refuse)?),
            "part" => self.part = Some(value.parse().map_err(refuse)?),
            "finding" => self.finding = Some(value.trim().into()),
            "device" => self.device = Some(value.trim().into()),
            "search" => self.search = Some(value.into()),
            _ => return Err(refuse(format!("there is no such parameter. {}", hint(name, &names)))),
        }
        Ok(())
    }

    fn group(&mut self, dimension: Dimension) -> Result<(), String> {
        if !self.group_by.contains(&dimension) {
            self.group_by.push(dimension);
        }
        if self.group_by.len() > GROUP_BY_MAX {
            Err(format!("at most {GROUP_BY_MAX} dimensions can be combined."))
        } else {
            Ok(())
        }
    }

    pub fn batching_gain(&self) -> f64 {
        f64::from(self.batching_gain.unwrap_or(USUAL_BATCHING_GAIN)) / 10.0
    }

    pub fn batching_gain_in_words(&self) -> String {
        decimal(self.batching_gain.unwrap_or(USUAL_BATCHING_GAIN).into(), 10).to_string()
    }

    pub fn headroom(&self) -> u16 {
        self.headroom.unwrap_or(15)
    }

    /// The same view of other dates.
    pub fn between(&self, [from, to]: [Text; 2]) -> Query {
        Query { range: None, from: Some(from), to: Some(to), against: None, ..self.clone() }
    }

    pub fn over(&self, range: Preset) -> Query {
        Query { range: Some(range), from: None, to: None, against: None, bin: None, ..self.clone() }
    }

    /// One step deeper into a row: owner, workload, pod, and then the pod's arithmetic. `None` at the end.
    pub fn drilled(&self, group: &[Text]) -> Option<Query> {
        let replaced = |part: &Filter| matches!(part, Filter::Test(test) if self.group_by.contains(&test.dimension));
        let kept = self.filter.parts().iter().filter(|part| !replaced(part)).cloned();
        let pinned = self.group_by.iter().zip(group).map(|(dimension, value)| Filter::is(dimension.clone(), value));
        let filter = Filter::all(kept.chain(pinned));
        let is_idle = filter.parts().iter().any(|part| match part {
            Filter::Test(test) if test.dimension.is_of_pods() => *part == Filter::is(test.dimension.clone(), IDLE),
            _ => IdleReason::NAMES.iter().any(|reason| *part == Filter::is(Dimension::IdleReason, reason)),
        });
        let steps: &[&[Dimension]] = match is_idle {
            true => &[&[Dimension::IdleReason], &[Dimension::Node, Dimension::GpuModel]],
            false => &[&[Dimension::Workload, Dimension::Namespace], &[Dimension::Pod]],
        };
        let reached = steps.iter().rposition(|step| filter.pins(&step[0])).map_or(0, |step| step + 1);
        let group_by = match steps.get(reached) {
            Some(step) => step.iter().filter(|dimension| !filter.pins(dimension)).cloned().collect(),
            None => steps[steps.len() - 1][..1].to_vec(),
        };
        let deeper = Query { filter, group_by, rows: None, sort: None, ..self.clone() };
        let is_same =
            self.group_by == deeper.group_by && self.group_by.iter().all(|dimension| self.filter.pins(dimension));
        (!is_same).then_some(deeper)
    }
}

impl FromStr for Query {
    type Err = ReportError;

    fn from_str(encoded: &str) -> Result<Query, ReportError> {
        let mut query = Query::default();
        form_urlencoded::parse(encoded.as_bytes()).try_for_each(|(name, value)| query.set(&name, &value))?;
        Ok(query)
    }
}

/// A URL's query string, without the `?`.
impl fmt::Display for Query {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let text = |text: &Option<Text>| text.as_deref().unwrap_or_default().to_owned();
        let name = |name: Option<&str>| name.unwrap_or_default().to_owned();
        let flag = |is_on: bool| name(is_on.then_some("true"));
        let values = [
            name(self.range.map(Preset::name)),
            text(&self.from),
            text(&self.to),
            text(&self.tz),
            self.filter.to_string(),
            self.group_by.iter().map(Dimension::to_string).collect::<Vec<_>>().join(","),
            name(self.bin.map(Bin::name)),
            flag(self.share_idle),
            flag(self.compare),
            self.against.as_ref().map(|dates| dates.join(",")).unwrap_or_default(),
            flag(self.cumulative),
            name(self.metric.map(Metric::name)),
            self.sort
                .map(|sort| format!("{}{}", if sort.descending { "-" } else { "" }, sort.key.name()))
                .unwrap_or_default(),
            self.rows.map(|rows| rows.to_string()).unwrap_or_default(),
            text(&self.search),
            self.percentile.map(|percentile| percentile.to_string()).unwrap_or_default(),
            text(&self.team),
            name(self.gauge.map(Shade::name)),
            self.batching_gain.map(|_| self.batching_gain_in_words()).unwrap_or_default(),
            self.headroom.map(|percent| percent.to_string()).unwrap_or_default(),
            flag(self.measured),
            name(self.state.map(Showing::name)),
            name(self.part.map(Part::name)),
            text(&self.finding),
            text(&self.device),
        ];
        let pairs = Query::NAMES.iter().zip(values).filter(|(_, value)| !value.is_empty());
        let encoded = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        // These are legal in a query, and a link that people can read is one that they trust.
        out.write_str(&encoded.replace("%3A", ":").replace("%2C", ",").replace("%2F", "/"))
    }
}
