//! Processes on devices that they were not given.

use std::collections::{BTreeMap, BTreeSet};

use super::infrastructure::{is_nvidia_daemon, serves_gpus};
use crate::cluster::RESERVATION_NAMESPACES;
use crate::findings::host::{Host, Resident};
use crate::findings::{Rule, Sign};
use crate::text::some_of;
use crate::time::Span;
use crate::units::Share;
use crate::usage::trace::when;
use crate::usage::{Holder, Lasting, Owner, Process, Sight};

/// The times in which a process is known to have had no right to its device.
pub fn without_grant(host: &Host, Lasting { span, value: process }: &Lasting<Process>) -> Vec<Span> {
    match &process.owner {
        Owner::Host if !is_nvidia_daemon(process.name.as_deref()) => span.within(&host.seen(&[])),
        Owner::Pod { uid, .. } => {
            let Some(resident) = host.with_uid(uid).filter(|resident| !serves_gpus(host, resident)) else {
                return Vec::new();
            };
            let Some(span) = span.overlap(resident.span) else { return Vec::new() };
            if resident.asks_for_gpu() {
                beyond_its_grant(host, resident, process, span)
            } else {
                span.within(&host.seen(&[]))
            }
        }
        _ => Vec::new(),
    }
}

/// The kubelet does not list plain init containers, nor tell HAMi's cards. So only a pod whose devices are all known is judged.
fn beyond_its_grant(host: &Host, resident: &Resident, process: &Process, span: Span) -> Vec<Span> {
    // Run:ai and KAI give out fractions of the cards that their reservation pods hold.
    let is_its_own = |holder: &Holder| {
        host.is(resident, &holder.namespace, &holder.pod)
            || (!resident.demand.annotations.is_empty() && RESERVATION_NAMESPACES.contains(&holder.namespace.as_str()))
    };
    let holders = &host.trace.holders;
    let excused =
        when(holders, |holder| holder.device.as_ref().is_none_or(|own| *own == process.device) && is_its_own(holder));
    let doubted = span.minus(&excused);
    if doubted.is_empty() {
        return doubted;
    }
    let (listed, seen) = (when(holders, is_its_own), host.seen(&[Sight::Grants]));
    doubted.iter().flat_map(|span| span.within(&listed)).flat_map(|span| span.within(&seen)).collect()
}

pub fn ungranted_use(host: &Host) -> Vec<Sign> {
    let mut offenders: BTreeMap<_, Vec<(Span, &Process)>> = BTreeMap::new();
    for lasting in &host.trace.processes {
        let process = &lasting.value;
        let offender = match &process.owner {
            Owner::Pod { uid, .. } => Ok(uid),
            _ => Err(process.name.as_deref().unwrap_or("A program")),
        };
        without_grant(host, lasting)
            .into_iter()
            .for_each(|span| offenders.entry(offender).or_default().push((span, process)));
    }
    let mut signs = Vec::new();
    for (offender, uses) in offenders {
        for span in Span::union(uses.iter().map(|&(span, _)| span)) {
            let processes: Vec<&Process> =
                uses.iter().filter(|(own, _)| own.overlap(span).is_some()).map(|&(_, process)| process).collect();
            let devices: BTreeSet<_> = processes.iter().map(|process| &process.device).collect();
            let gpus = devices.iter().map(|device| host.size(device, span.start)).sum::<Share>().to_f64();
            let names: Vec<_> = devices.iter().map(|device| host.device(device, span.start).name).collect();
            let (first, names) = (processes[0], some_of(&names, names.len()));
            let used = format!("{} (process {}) used {names}", first.name.as_deref().unwrap_or("A program"), first.pid);
            let sign = match offender.map(|uid| host.with_uid(uid)) {
                Ok(Some(resident)) => {
                    let why = if resident.asks_for_gpu() { "was given other devices" } else { "asked for no GPU" };
                    let summary = format!("{used} from {}, which {why}.", host.path(resident));
                    host.sign(Rule::UngrantedUse, span, gpus, summary).of(host.suspect(resident))
                }
                Ok(None) => continue,
                Err(name) => host.sign(Rule::HostUse, span, gpus, format!("{used} from outside any pod.")).about(name),
            };
            signs.push(Sign { device: Some(host.device(&first.device, span.start)), ..sign });
        }
    }
    signs
}
