//! A history's last observed second, held for an hour: its run rate.

use super::{IdleRun, Ledger, Row, Rows, Site, column};
use crate::note::Flag;
use slicebook_model::time::{HOUR, Second, Span};

/// A cluster whose data ends this long before the latest is no longer known to stand.
const BEHIND_MAX: Second = 15 * 60;

impl Ledger {
    pub fn standing(&self) -> Ledger {
        let end_of = |covered: &Vec<Span>| covered.last().map_or(0, |span| span.end);
        let latest = self.coverage.values().map(end_of).max().unwrap_or(0);
        let hour = Span::new(latest, latest + HOUR);
        let last_second =
            |cluster| Some(end_of(&self.coverage[cluster]) - 1).filter(|&last| latest - last <= BEHIND_MAX);

        let (mut sites, mut holders) = (Vec::new(), Vec::new());
        for site in &self.sites {
            let Some(last) = last_second(&site.machine.cluster).filter(|&last| site.span.contains(last)) else {
                continue;
            };
            let mut rows: Vec<&Row> = site.rows_in(Span::new(last, last + 1)).map(|(row, _)| row).collect();
            rows.sort_by_key(|row| row.holder);
            let mut held = Vec::new();
            for own in rows.chunk_by(|a, b| a.holder == b.holder) {
                held.extend(own.iter().map(|row| Row::new(hour, holders.len() as u32, row.hold)));
                holders.push(self.holders[own[0].holder as usize]);
            }
            let idle = site.idle.iter().filter(|run| run.span.contains(last));
            let flags = site.flags.iter().filter(|flag| flag.span.contains(last));
            sites.push(Site {
                span: hour,
                node: site.node.clone(),
                machine: site.machine.clone(),
                supply: site.supply.clone(),
                idle: idle.map(|run| IdleRun { span: hour, ..*run }).collect(),
                flags: flags.map(|flag| Flag { span: hour, ..flag.clone() }).collect(),
                bystanders: Vec::new(),
                rows: Rows::new(held, hour),
                ..*site
            });
        }
        let standing = self.coverage.keys().filter(|&cluster| last_second(cluster).is_some());
        // Nodes that are left out have no site to carry their flags.
        let end = self.flags.iter().map(|flag| flag.span.end).max().filter(|_| latest == 0).unwrap_or(latest);
        let left_out =
            self.flags.iter().filter(|flag| flag.problem.leaves_out_devices() && flag.span.end + BEHIND_MAX >= end);
        Ledger {
            hour: Some(hour),
            coverage: standing.map(|cluster| (cluster.clone(), vec![hour])).collect(),
            watched: self.watched.clone(),
            sites,
            holders,
            holds: self.holds.clone(),
            waits: Vec::new(),
            flags: left_out.map(|flag| Flag { span: hour, ..flag.clone() }).collect(),
            columns: column::Cache::default(),
        }
    }
}
