//! Spreads each instance's lines over the seconds in which its nodes existed, so that they cost just what was billed.

use std::collections::BTreeMap;

use foldhash::HashMap;
use rust_decimal::Decimal;

use super::{Bill, COST_SCALE, Run, decimal, instance};
use crate::ledger::{Ledger, Site};
use slicebook_model::text::Text;
use slicebook_model::time::{HOUR, Second, Span};

/// Hourly costs keep this much more precision than lines, so that dividing loses no cent.
const FINER_SCALE: u32 = 4;
/// A billion an hour. Beyond it no rate fits, and the line is taken for a slip.
const HOURLY_MAX: i128 = 10_i128.pow(9 + COST_SCALE + FINER_SCALE);

/// An instance, or a scale set, in one currency.
pub(crate) struct Resource<'a> {
    pub name: &'a Text,
    pub currency: &'a Text,
    /// Its places in the ledger. None if it is no GPU node.
    pub sites: Vec<usize>,
    runs: Vec<Run>,
}

/// What became of one resource's lines.
#[derive(Default)]
pub(crate) struct Spread {
    /// What each of its nodes cost an hour, in order of time.
    pub hourly: Vec<(Span, Decimal)>,
    /// Costs that no node takes.
    pub unmatched: Vec<(Span, Decimal)>,
}

pub(crate) struct Matching<'a> {
    ledger: &'a Ledger,
    pub resources: Vec<Resource<'a>>,
}

fn node_seconds(sites: &[&Site], span: Span) -> Second {
    sites.iter().filter_map(|site| site.span.overlap(span)).map(Span::seconds).sum()
}

impl<'a> Matching<'a> {
    pub fn new(ledger: &'a Ledger, bills: &'a [Bill]) -> Matching<'a> {
        let mut runs: BTreeMap<(&Text, &Text), Vec<Run>> = BTreeMap::new();
        for bill in bills {
            for (name, own) in &bill.instances {
                runs.entry((name, &bill.currency)).or_default().extend(own);
            }
        }
        let mut resources: Vec<Resource> = runs
            .into_iter()
            .map(|((name, currency), runs)| Resource { name, currency, sites: Vec::new(), runs })
            .collect();
        let places: HashMap<&Text, usize> = resources.iter().map(|resource| resource.name).zip(0..).collect();
        // The id is set a little after a node is made, and holds for all its life.
        let life = |site: &'a Site| (&site.machine.cluster, &site.machine.node, site.node.meta.created);
        let ids: HashMap<_, &Text> =
            ledger.sites.iter().filter_map(|site| Some((life(site), site.node.provider_id.as_ref()?))).collect();
        for (index, site) in ledger.sites.iter().enumerate() {
            let names = ids.get(&life(site)).map(|id| instance::of_provider_id(id)).unwrap_or_default();
            if let Some(&place) = names.iter().find_map(|name| places.get(name)) {
                resources[place].sites.push(index);
            }
        }
        Matching { ledger, resources }
    }

    pub fn spread(&self, resource: &Resource) -> Spread {
        let sites: Vec<&Site> = resource.sites.iter().map(|&index| &self.ledger.sites[index]).collect();
        let (mut spread, (known_until, still_running)) = (Spread::default(), self.open_end(&sites));
        // The change in the hourly cost, and in the number of lines that have a cost.
        let mut changes: Vec<(Second, i128, i32)> = Vec::new();
        for &run in &resource.runs {
            if node_seconds(&sites, run.span()) == 0 {
                spread.unmatched.push((run.span(), decimal(run.3) * Decimal::from(run.2)));
                continue;
            }
            for (line, cost) in run.lines() {
                let known = Span::new(line.start, line.end.min(known_until).max(line.start));
                let seconds = i128::from(node_seconds(&sites, known));
                let unknown = i128::from(still_running * (line.end - known.end));
                let taken = (cost * seconds).checked_div(seconds + unknown).unwrap_or(0);
                if taken != cost {
                    let rest = if seconds == 0 { line } else { Span::new(known.end, line.end) };
                    spread.unmatched.push((rest, decimal(cost - taken)));
                }
                if taken != 0 {
                    let hourly = taken * i128::from(HOUR) * 10_i128.pow(FINER_SCALE) / seconds;
                    changes.extend([(known.start, hourly, 1), (known.end, -hourly, -1)]);
                }
            }
        }
        changes.sort_unstable();
        let (mut level, mut lines) = (0, 0);
        for pair in changes.windows(2) {
            (level, lines) = (level + pair[0].1, lines + pair[0].2);
            let span = Span::new(pair[0].0, pair[1].0);
            let hourly = Decimal::try_from_i128_with_scale(level, COST_SCALE + FINER_SCALE).unwrap_or_default();
            match spread.hourly.last_mut() {
                // Hours that the bill shows as free were paid for elsewhere, and keep their price. Those that a later bill reverses are free.
                _ if span.seconds() == 0 || lines == 0 => {}
                _ if !(0..HOURLY_MAX).contains(&level) => {
                    spread
                        .unmatched
                        .push((span, hourly * Decimal::from(node_seconds(&sites, span)) / Decimal::from(HOUR)));
                }
                Some((last, same)) if last.end == span.start && *same == hourly => last.end = span.end,
                _ => spread.hourly.push((span, hourly)),
            }
        }
        spread
    }

    /// Where the data ends while a node still runs, the rest of a line is for time that is not known yet.
    /// Gives that end, and the number of such nodes.
    fn open_end(&self, sites: &[&Site]) -> (Second, i64) {
        let open_end = |site: &&Site| {
            let data_end = self.ledger.coverage[&site.machine.cluster].last()?.end;
            (site.span.end >= data_end && site.node.meta.gone().is_none()).then_some(site.span.end)
        };
        let ends = || sites.iter().filter_map(open_end);
        (ends().max().unwrap_or(Second::MAX), ends().count() as i64)
    }
}
