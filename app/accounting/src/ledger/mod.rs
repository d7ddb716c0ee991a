//! Who held what share of which node, and when. Derived from facts alone, so repricing leaves it as it is.
//!
//! For every site and second, its rows and idle runs never add up to more than its bill.
//! What they leave is free, which is how the books balance by construction.

mod claims;
mod column;
mod epoch;
mod node;
mod pod;
mod rows;
mod settle;
mod site;
mod standing;
mod tenancy;
mod timeline;
mod wait;

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;

use foldhash::HashSet;
use foldhash::fast::RandomState;
use indexmap::IndexSet;

use crate::note::{Flag, Problem};
use crate::price::{Machine, NodeSize, Pricer};
use crate::share::{Grant, Supply};
pub use column::{Column, Field, Owners};
pub use rows::{Row, Rows};
use slicebook_model::accelerator::nvidia;
use slicebook_model::cluster::{Facts, Node, Origin, Source};
use slicebook_model::text::Text;
use slicebook_model::time::{Second, Span};
use slicebook_model::units::{Category, IdleReason, Share, Shares, decimal};
pub use wait::Wait;

pub(crate) struct Ledger {
    /// The hour that a run rate stands for. `None` for history.
    pub hour: Option<Span>,
    /// In order of cluster, node name and time.
    pub sites: Vec<Site>,
    pub holders: Vec<Holder>,
    pub holds: Holds,
    /// For each cluster that has GPUs, the periods that were observed.
    pub coverage: BTreeMap<Text, Vec<Span>>,
    /// For each cluster, with GPUs or not, the periods that a watch observed.
    pub watched: BTreeMap<Text, Vec<Span>>,
    pub waits: Vec<Wait>,
    /// Problems that belong to no site.
    pub flags: Vec<Flag>,
    columns: column::Cache,
}

/// A node for a period in which nothing about it changed.
pub struct Site {
    pub span: Span,
    pub node: Arc<Node>,
    pub machine: Machine,
    pub supply: Supply,
    /// What told the number of cards.
    pub cards_source: &'static str,
    pub state: State,
    /// Idle for any reason but being free.
    pub idle: Vec<IdleRun>,
    pub flags: Vec<Flag>,
    /// The holders that asked for nothing, and so have no rows.
    pub bystanders: Vec<(Span, u32)>,
    pub(crate) rows: Rows,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Ready,
    Cordoned,
    NotReady,
    Unobserved,
}

/// A pod while its labels and its namespace's stayed the same.
#[derive(Clone, Copy)]
pub struct Holder {
    /// Its place in [`Facts::pods`].
    pub copy: u32,
    /// One more than the place, which keeps a holder to eight bytes.
    namespace: Option<NonZeroU32>,
}

impl Holder {
    fn new(copy: u32, namespace: Option<u32>) -> Holder {
        Holder { copy, namespace: namespace.and_then(|place| NonZeroU32::new(place + 1)) }
    }

    /// Its namespace's place in [`Facts::namespaces`].
    pub fn namespace(self) -> Option<u32> {
        self.namespace.map(|number| number.get() - 1)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Hold {
    /// What is charged.
    pub shares: Shares,
    /// What was allocated, which is more while a node is oversubscribed.
    pub asked: Shares,
    pub grant: Option<u32>,
}

/// Millions of rows hold the same few things.
#[derive(Clone, Default)]
pub struct Holds {
    pub all: IndexSet<Hold, RandomState>,
    pub grants: IndexSet<Grant, RandomState>,
}

pub struct IdleRun {
    pub span: Span,
    pub category: Category,
    pub reason: IdleReason,
    pub share: Share,
}

impl Holds {
    fn add(&mut self, hold: Hold) -> u32 {
        self.all.insert_full(hold).0 as u32
    }

    fn add_grant(&mut self, grant: Option<Grant>, [cpu, ram]: [Share; 2]) -> u32 {
        let shares = [grant.as_ref().map_or(Share::ZERO, |grant| grant.share), cpu, ram];
        let grant = grant.map(|grant| self.grants.insert_full(grant).0 as u32);
        self.add(Hold { shares, asked: shares, grant })
    }

    #[inline]
    pub fn of(&self, row: &Row) -> &Hold {
        &self.all[row.hold as usize]
    }

    pub fn grant(&self, hold: &Hold) -> Option<&Grant> {
        hold.grant.map(|grant| &self.grants[grant as usize])
    }
}

impl Site {
    pub fn billed(&self) -> Shares {
        [self.supply.cards, Share::ONE, Share::ONE]
    }

    pub fn size(&self) -> NodeSize {
        let capacity = |resource, per_unit| decimal(self.node.capacity.get(resource).copied().unwrap_or(0), per_unit);
        NodeSize { cards: self.supply.cards, cpus: capacity("cpu", 1000), gib: capacity("memory", 1000 << 30) }
    }

    /// "8 × H100-80GB-SXM".
    pub fn hardware(&self) -> String {
        match (self.machine.model_name(), self.machine.vendor.as_deref().filter(|&vendor| vendor != nvidia::VENDOR)) {
            (Some(model), _) => format!("{} × {model}", self.supply.cards),
            (None, Some(vendor)) => format!("{} × {vendor} accelerator of unknown model", self.supply.cards),
            (None, None) => format!("{} × GPU of unknown model", self.supply.cards),
        }
    }

    /// The rows in `window`, each with its part of it.
    pub fn rows_in(&self, window: Span) -> impl Iterator<Item = (&Row, Span)> {
        self.rows.near(window).into_iter().flatten().filter_map(move |row| Some((row, row.span().overlap(window)?)))
    }

    fn flag(&mut self, problem: Problem, span: Span) {
        self.flags.push(Flag { problem, subject: self.machine.node.clone(), span });
    }
}

impl Ledger {
    /// Of the prices only `gpus` matters here. No holder lasts across one of `cuts`.
    pub fn build(facts: &Facts, pricer: &Pricer, cuts: &[Second]) -> Ledger {
        let watched = periods(facts, |source| source == Source::Watch);
        let telling_of_pods = facts.origins_that_tell_of_pods();
        let nodes = node::lives(facts, &watched, &telling_of_pods);
        let (pods, mut flags) = pod::by_node(facts, &nodes);
        flags.extend(node::nodeless_devices(facts));
        let cuts = if facts.snapshot_hour().is_some() { &[] } else { cuts };
        let mut tenancies = tenancy::Tenancies::new(facts, cuts, pods.iter().map(Vec::len).sum());
        let mut sites = Vec::new();
        for (node, pods) in nodes.iter().zip(pods) {
            sites.extend(tenancies.sites(node, pods, pricer, &mut flags));
        }
        let (holders, holds) = tenancies.finish();
        let mut coverage = periods(facts, |_| true);
        coverage.retain(|cluster, _| sites.binary_search_by_key(&cluster, |site: &Site| &site.machine.cluster).is_ok());
        let (hour, waits, columns) = (facts.snapshot_hour(), wait::waits(facts), column::Cache::default());
        let mut ledger = Ledger { hour, sites, holders, holds, coverage, watched, waits, flags, columns };
        ledger.flag_periods_without_pods(facts, &telling_of_pods);
        ledger
    }

    fn flag_periods_without_pods(&mut self, facts: &Facts, telling_of_pods: &HashSet<Origin>) {
        for (cluster, covered) in &self.coverage {
            let own = telling_of_pods.iter().filter(|&&origin| facts.cluster(origin) == cluster);
            let with_pods = Span::union(own.map(|&origin| facts.covered(origin)));
            let empty = covered.iter().flat_map(|span| span.minus(&with_pods));
            self.flags.extend(empty.map(|span| Flag { problem: Problem::NoPods, subject: cluster.clone(), span }));
        }
    }

    /// Each holder's value of a field.
    pub fn column(&self, facts: &Facts, field: Field) -> Arc<Column> {
        self.columns.get(field, || Column::build(facts, &self.holders, field))
    }
}

/// What some sources observed of each cluster.
fn periods(facts: &Facts, counts: impl Fn(Source) -> bool) -> BTreeMap<Text, Vec<Span>> {
    let mut periods: BTreeMap<Text, Vec<Span>> = BTreeMap::new();
    for (cluster, _, span) in facts.coverage().filter(|&(_, source, _)| counts(source)) {
        periods.entry(cluster.clone()).or_default().push(span);
    }
    periods.into_iter().map(|(cluster, spans)| (cluster, Span::union(spans))).collect()
}
