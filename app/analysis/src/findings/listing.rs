//! Findings as programs and pages get them.

use crate::findings::Showing;
use std::cmp::Reverse;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::at_stake::sites_of;
use super::{AtStake, Device, Finding, NodeState, Outlook, Rule, Severity, Sign};
use slicebook_accounting::books::{Books, Provenance};
use slicebook_accounting::ledger::Site;
use slicebook_accounting::report::marks::of_site;
pub use slicebook_accounting::report::{Dimension, Filter, Period, Preset, Query, ReportError};
use slicebook_accounting::terms::{Mark, Marking};
use slicebook_model::text::{Text, as_spreadsheet_text, code, excerpt, named_enum, to_csv};
use slicebook_model::time::{Second, rfc3339};
use slicebook_model::units::Category;

named_enum! {
    Standing { Open = "open", Acknowledged = "acknowledged", Muted = "muted", Resolved = "resolved" }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Findings {
    pub currency: Text,
    pub synthetic: bool,
    /// When the rules last ran.
    pub inspected: String,
    /// The gravest first, and of those the dearest.
    pub findings: Vec<ListedFinding>,
    /// How many there are before `rows` cuts the list.
    pub matching: usize,
    /// The worst first.
    pub nodes: Vec<NodeState>,
    pub mutes: Vec<ListedMark>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ListedFinding {
    pub id: Text,
    pub rule: Rule,
    pub title: String,
    pub severity: Severity,
    /// The NIST SP 800-53 control of an integrity finding.
    pub control: Option<Text>,
    pub state: Standing,
    pub summary: String,
    pub first_seen: String,
    pub last_seen: String,
    pub resolved: Option<String>,
    pub cluster: Option<Text>,
    pub node: Option<Text>,
    pub device: Option<Device>,
    pub pod: Option<ListedPod>,
    /// What the figures below are of.
    pub stake: String,
    pub gpus: f64,
    pub cost_per_hour: Option<f64>,
    /// From first to last seen.
    pub gpu_hours: f64,
    /// At today's prices, of the hours that have one.
    pub cost: Option<f64>,
    #[serde(default)]
    pub unpriced_gpu_hours: f64,
    pub next: String,
    pub mark: Option<ListedMark>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ListedPod {
    pub namespace: Text,
    pub name: Text,
    pub uid: Text,
    pub workload: Text,
    pub owner: Option<Text>,
    /// The allocation: when the scheduler bound it, and what it was given.
    pub bound: Option<String>,
    pub allocated: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ListedMark {
    pub id: Text,
    pub about: String,
    pub reason: String,
    pub by: Text,
    pub at: String,
    pub until: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Budgets {
    pub currency: Text,
    pub budgets: Vec<Outlook>,
}

fn rounded(figure: f64) -> f64 {
    (figure * 1e6).round() / 1e6
}

impl ListedMark {
    /// Of what is said of a finding, if anything is.
    pub fn revision(mark: Option<&ListedMark>) -> Text {
        code(mark)
    }

    pub(super) fn of(Mark { target, about, reason, by, at, until, .. }: &Mark) -> ListedMark {
        ListedMark {
            id: target.clone(),
            about: about.clone(),
            reason: reason.clone(),
            by: by.clone(),
            at: rfc3339(*at),
            until: until.map(rfc3339),
        }
    }
}

impl Finding {
    pub fn standing(&self, marks: &[Mark], now: Second) -> Standing {
        match (self.resolved, self.mark(marks, now).map(|mark| mark.marking)) {
            (Some(_), _) => Standing::Resolved,
            (None, Some(Marking::Muted)) => Standing::Muted,
            (None, Some(Marking::Acknowledged)) => Standing::Acknowledged,
            (None, None) => Standing::Open,
        }
    }

    pub fn listed(&self, at_stake: AtStake, marks: &[Mark], now: Second) -> ListedFinding {
        let (sign, spec) = (self.sign.clone(), self.sign.rule.spec());
        ListedFinding {
            id: self.id.clone(),
            rule: sign.rule,
            title: spec.title.into(),
            severity: spec.severity,
            control: spec.control.map(Text::from),
            state: self.standing(marks, now),
            summary: sign.summary,
            first_seen: rfc3339(sign.span.start),
            last_seen: rfc3339(sign.span.end),
            resolved: self.resolved.map(rfc3339),
            cluster: sign.cluster,
            node: sign.node,
            device: sign.device,
            pod: sign.pod.map(|pod| ListedPod {
                namespace: pod.namespace,
                name: pod.name,
                uid: pod.uid,
                workload: pod.workload,
                owner: pod.owner,
                bound: pod.bound.map(rfc3339),
                allocated: pod.allocated,
            }),
            stake: spec.stake.into(),
            gpus: rounded(sign.gpus),
            cost_per_hour: at_stake.hourly.map(rounded),
            gpu_hours: rounded(self.gpu_hours),
            cost: at_stake.cost.map(rounded),
            unpriced_gpu_hours: rounded(at_stake.unpriced_gpu_hours),
            next: spec.next.into(),
            mark: self.mark(marks, now).map(ListedMark::of),
        }
    }
}

impl Showing {
    pub fn shows(self, standing: Standing) -> bool {
        match self {
            Showing::Open => standing <= Standing::Acknowledged,
            Showing::Muted => standing == Standing::Muted,
            Showing::Resolved => standing == Standing::Resolved,
            Showing::All => true,
        }
    }
}

fn last_site<'a>(books: &'a Books, cluster: &Text, node: &Text) -> Option<&'a Site> {
    books.node_periods()[sites_of(books, cluster, Some(node))].last()
}

fn passes(books: &Books, filter: &Filter, sign: &Sign) -> bool {
    let (site, pod) = (
        sign.cluster.as_ref().zip(sign.node.as_ref()).and_then(|(cluster, node)| last_site(books, cluster, node)),
        sign.pod.as_ref(),
    );
    filter.admits(|dimension| match dimension {
        Dimension::Category => Some(Category::Gpu.name()),
        Dimension::Cluster => sign.cluster.as_deref(),
        Dimension::Node => sign.node.as_deref(),
        Dimension::Namespace => Some(&pod?.namespace),
        Dimension::Workload => Some(&pod?.workload),
        Dimension::Pod => Some(&pod?.name),
        Dimension::Owner => pod?.owner.as_deref(),
        Dimension::Label(key) => pod?.labels.get(key).map(Text::as_str),
        Dimension::MigProfile => site?.supply.profile.as_deref(),
        other => of_site(site?, other),
    })
}

/// Without dates it lists what is open, and with them all that was seen then.
pub fn findings(
    books: &Books,
    register: &super::Register,
    query: &Query,
    options: &super::FindingsOptions,
    now: Second,
) -> Result<Findings, ReportError> {
    let marks = &books.terms().marks;
    let has_dates = query.from.is_some() || query.to.is_some() || query.range.is_some_and(|range| range != Preset::Now);
    let window = Some(Period::of(query, books, now)?.window).filter(|_| has_dates);
    let showing =
        options.state.unwrap_or(if has_dates || options.finding.is_some() { Showing::All } else { Showing::Open });
    let search = slicebook_model::text::search_term(options.search.as_deref());
    let mentions = |texts: &[Option<&str>]| {
        search.is_empty() || texts.iter().flatten().any(|text| text.to_lowercase().contains(&search))
    };
    let is_wanted = |finding: &&Finding| {
        let (sign, spec) = (&finding.sign, finding.sign.rule.spec());
        showing.shows(finding.standing(marks, now))
            && options.finding.as_ref().is_none_or(|id| *id == finding.id)
            && window.is_none_or(|window| sign.span.start < window.end && sign.span.end >= window.start)
            && mentions(&[
                Some(&sign.summary),
                Some(spec.title),
                Some(sign.rule.name()),
                spec.control,
                sign.node.as_deref(),
                sign.cluster.as_deref(),
            ])
            && passes(books, &query.filter, sign)
    };
    let wanted = register.findings.iter().filter(is_wanted);
    let mut wanted: Vec<_> = wanted.map(|finding| (finding, finding.at_stake(books, &register.budgets))).collect();
    if let Some(id) = options.finding.as_ref().filter(|id| register.findings.iter().all(|finding| finding.id != **id)) {
        let cause = format!("none has the id `{}`. Resolved findings are kept for 90 days.", excerpt(id));
        return Err(ReportError::Parameter { name: "finding".into(), cause });
    }
    wanted.sort_by_key(|&(finding, at_stake)| {
        let dearness = (at_stake.cost.or(at_stake.hourly).unwrap_or(0.0) * 100.0) as i64;
        (
            finding.resolved.map(Reverse),
            finding.standing(marks, now),
            Reverse((finding.sign.rule.spec().severity, dearness)),
            &finding.id,
        )
    });
    let is_listed = |state: &&NodeState| {
        let site = last_site(books, &state.cluster, &state.node);
        let of_nodes = Filter::all(
            query
                .filter
                .parts()
                .iter()
                .filter(|part| {
                    part.tests()
                        .iter()
                        .all(|test| !test.dimension.is_of_pods() && test.dimension != Dimension::Category)
                })
                .cloned(),
        );
        of_nodes.admits(|dimension| of_site(site?, dimension))
            && (options.part.is_none() || mentions(&[Some(&state.node), Some(&state.cluster), Some(&state.reason)]))
    };
    let mut nodes: Vec<NodeState> = register.nodes.iter().filter(is_listed).cloned().collect();
    nodes.sort_by_key(|node| node.state);
    Ok(Findings {
        currency: books.prices().currency().into(),
        synthetic: books.provenance == Provenance::Demo,
        inspected: rfc3339(register.inspected),
        matching: wanted.len(),
        findings: wanted
            .iter()
            .take(options.rows.unwrap_or(usize::MAX))
            .map(|&(finding, at_stake)| finding.listed(at_stake, marks, now))
            .collect(),
        nodes,
        mutes: marks
            .iter()
            .filter(|mark| mark.marking == Marking::Muted && mark.holds(now))
            .map(ListedMark::of)
            .collect(),
    })
}

pub fn budgets(books: &Books, register: &super::Register, now: Second) -> Budgets {
    let budgets = super::budget::with_unmatched(register.budgets.clone(), books, now);
    Budgets { currency: books.prices().currency().into(), budgets }
}

/// A sheet with a heading and a way to fill each column. Its cells stay text in a spreadsheet.
pub fn sheet<T>(columns: &[Column<T>], rows: &[T]) -> String {
    let line = |row| {
        columns.iter().map(|(_, cell)| as_spreadsheet_text(&cell(row).unwrap_or_default()).into_owned()).collect()
    };
    to_csv(
        [columns.iter().map(|(name, _)| name.to_string()).collect::<Vec<_>>()].into_iter().chain(rows.iter().map(line)),
    )
}

pub type Column<T> = (&'static str, fn(&T) -> Option<String>);

pub fn cell(value: &impl ToString) -> Option<String> {
    Some(value.to_string())
}

impl Findings {
    pub fn to_csv(&self) -> String {
        let columns: [Column<ListedFinding>; 20] = [
            ("id", |own| cell(&own.id)),
            ("rule", |own| cell(&own.rule.name())),
            ("severity", |own| cell(&own.severity.name())),
            ("control", |own| cell(own.control.as_ref()?)),
            ("state", |own| cell(&own.state.name())),
            ("first_seen", |own| cell(&own.first_seen)),
            ("last_seen", |own| cell(&own.last_seen)),
            ("resolved", |own| own.resolved.clone()),
            ("cluster", |own| cell(own.cluster.as_ref()?)),
            ("node", |own| cell(own.node.as_ref()?)),
            ("card", |own| cell(&own.device.as_ref()?.id.card)),
            ("device", |own| cell(&own.device.as_ref()?.name)),
            ("namespace", |own| cell(&own.pod.as_ref()?.namespace)),
            ("pod", |own| cell(&own.pod.as_ref()?.name)),
            ("owner", |own| cell(own.pod.as_ref()?.owner.as_ref()?)),
            ("gpus", |own| cell(&own.gpus)),
            ("cost_per_hour", |own| cell(&own.cost_per_hour?)),
            ("cost", |own| cell(&own.cost?)),
            ("summary", |own| cell(&own.summary)),
            ("reason", |own| cell(&own.mark.as_ref()?.reason)),
        ];
        sheet(&columns, &self.findings)
    }
}
