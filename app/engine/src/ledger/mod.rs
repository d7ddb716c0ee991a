//! Who held what share of which node, and when. Derived from facts alone, so repricing leaves it as it is.
//!
//! For every site and second, its rows and idle runs never add up to more than its bill.
//! What they leave is free, which is how the books balance by construction.

mod claims;
mod column;
mod node;
mod pod;
mod settle;
mod site;
mod tenancy;
mod timeline;

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::IndexSet;

use crate::cluster::{Facts, Node};
use crate::note::{Flag, Problem};
use crate::price::{Machine, Pricer};
use crate::share::{Grant, Supply};
use crate::text::Text;
use crate::time::{DAY, Span};
use crate::units::{Category, IdleReason, Share, Shares};
pub use column::{Column, Field};

#[derive(Debug, thiserror::Error)]
#[error(
    "node {0} has so many pods at once, beyond its capacity, that their shares cannot be scaled. \
     Check that the pods in the files have their end times."
)]
pub struct Overcrowded(Text);

pub struct Ledger {
    /// In order of cluster, node name and time.
    pub sites: Vec<Site>,
    pub holders: Vec<Holder>,
    pub holds: Holds,
    /// For each cluster, the periods that were observed.
    pub coverage: BTreeMap<Text, Vec<Span>>,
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
    /// Rows of up to [`SHORT_ROW`] apart from longer ones, each by start, so that a window finds its own by search.
    short_rows: Vec<Row>,
    long_rows: Vec<Row>,
}

const SHORT_ROW: i64 = DAY;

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
    /// Its namespace's place in [`Facts::namespaces`].
    pub namespace: Option<u32>,
}

/// One holder's one hold, for a period. Times fit 32 bits until 2106.
#[derive(Clone, Copy)]
pub struct Row {
    start: u32,
    end: u32,
    pub holder: u32,
    pub hold: u32,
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
#[derive(Default)]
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

impl Row {
    fn new(span: Span, holder: u32, hold: u32) -> Row {
        Row { start: span.start as u32, end: span.end as u32, holder, hold }
    }

    #[inline]
    pub fn span(&self) -> Span {
        Span::new(self.start.into(), self.end.into())
    }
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

    /// "8 × H100-80GB-SXM".
    pub fn hardware(&self) -> String {
        format!("{} × {}", self.supply.cards, self.machine.model_name().unwrap_or("GPU of unknown model"))
    }

    /// Two runs, each in order of start, that hold every row in `window` and few others.
    pub fn rows_near(&self, window: Span) -> [&[Row]; 2] {
        let before = |rows: &[Row], time| rows.partition_point(|row| row.span().start < time);
        let short = before(&self.short_rows, window.start - SHORT_ROW)..before(&self.short_rows, window.end);
        [&self.short_rows[short], &self.long_rows[..before(&self.long_rows, window.end)]]
    }

    /// The rows in `window`, each with its part of it.
    pub fn rows_in(&self, window: Span) -> impl Iterator<Item = (&Row, Span)> {
        self.rows_near(window).into_iter().flatten().filter_map(move |row| Some((row, row.span().overlap(window)?)))
    }

    fn flag(&mut self, problem: Problem, span: Span) {
        self.flags.push(Flag { problem, subject: self.machine.node.clone(), span });
    }
}

impl Ledger {
    /// Of the prices only `gpus` matters here.
    pub fn build(facts: &Facts, pricer: &Pricer) -> Result<Ledger, Overcrowded> {
        let nodes = node::lives(facts);
        let (pods, flags) = pod::by_node(facts, &nodes);
        let mut tenancies = tenancy::Tenancies::new(facts);
        let mut sites = Vec::new();
        for (node, pods) in nodes.iter().zip(pods) {
            sites.extend(tenancies.sites(node, pods, pricer)?);
        }
        let (holders, holds) = tenancies.finish();
        let coverage = coverage(facts, &sites);
        let mut ledger = Ledger { sites, holders, holds, coverage, flags, columns: column::Cache::default() };
        ledger.flag_periods_without_pods(facts);
        Ok(ledger)
    }

    fn flag_periods_without_pods(&mut self, facts: &Facts) {
        let mut origins: Vec<_> = facts.pods.iter().map(|pod| pod.origin).collect();
        origins.dedup();
        for (cluster, covered) in &self.coverage {
            let own = origins.iter().filter(|&&origin| facts.cluster(origin) == cluster);
            let with_pods = Span::union(own.map(|&origin| facts.covered(origin)));
            let pieces =
                covered.iter().flat_map(|span| span.cut(with_pods.iter().flat_map(|span| [span.start, span.end])));
            let empty = pieces.filter(|piece| !with_pods.iter().any(|span| span.contains(piece.start)));
            self.flags.extend(empty.map(|span| Flag { problem: Problem::NoPods, subject: cluster.clone(), span }));
        }
    }

    /// Each holder's value of a field.
    pub fn column(&self, facts: &Facts, field: Field) -> Arc<Column> {
        self.columns.get(field, || Column::build(facts, &self.holders, field))
    }
}

/// What was observed of each cluster that has GPUs.
fn coverage(facts: &Facts, sites: &[Site]) -> BTreeMap<Text, Vec<Span>> {
    let of_cluster = |sites: &[Site]| {
        let cluster = &sites[0].machine.cluster;
        let covered = facts.coverage().filter(|(name, _)| *name == cluster).map(|(_, span)| span);
        (cluster.clone(), Span::union(covered))
    };
    sites.chunk_by(|a, b| a.machine.cluster == b.machine.cluster).map(of_cluster).collect()
}
