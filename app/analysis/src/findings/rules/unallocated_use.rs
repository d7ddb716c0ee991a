//! Processes on devices that they were not given.

use std::collections::{BTreeMap, BTreeSet};

use super::infrastructure::{is_nvidia_daemon, serves_gpus};
use crate::findings::node_context::{NodeContext, NodePod};
use crate::findings::{Detection, Rule};
use slicebook_model::text::abbreviated_list;
use slicebook_model::time::Span;
use slicebook_model::units::Share;
use slicebook_model::usage::{GpuProcess, ProcessOwner, SourceCoverage, Spanned};

/// The times in which a process is known to have had no right to its device.
pub fn without_grant(
    host: &NodeContext,
    Spanned { span, value: process }: &Spanned<GpuProcess>,
) -> Vec<Span> {
    match &process.owner {
        ProcessOwner::Host if !is_nvidia_daemon(process.name.as_deref()) => {
            span.within(&host.seen(&[]))
        }
        ProcessOwner::Pod { uid, .. } => {
            match host.with_uid(uid).filter(|resident| !serves_gpus(host, resident)) {
                Some(resident) => span
                    .overlap(resident.span)
                    .map(|span| beyond_its_grant(host, resident, process, span))
                    .unwrap_or_default(),
                None => Vec::new(),
            }
        }
        _ => Vec::new(),
    }
}

fn beyond_its_grant(
    host: &NodeContext,
    resident: &NodePod,
    process: &GpuProcess,
    span: Span,
) -> Vec<Span> {
    if !resident.asks_for_gpu() {
        return span.within(&host.seen(&[]));
    }
    // A holder without a device, as under HAMi, may be on any.
    let grants = host.grants(resident);
    let requests = &resident.demand.requests;
    let excused = grants
        .clone()
        .filter(|grant| grant.value.device.as_ref().is_none_or(|own| *own == process.device));
    let mut doubted = span.minus(&Span::union(excused.map(|grant| grant.span)));
    // The kubelet lists no plain init container, and an older one no claim. Anyone can write an annotation or claim something else.
    let may_be_unlisted = requests
        .accelerator_names()
        .any(|name| host.node_period.supply.selection.rule(name).is_some())
        || (resident.pod.has_claims() && host.node_period.supply.mode == "DRA");
    if may_be_unlisted {
        let listed = Span::union(grants.map(|grant| grant.span));
        doubted = doubted.iter().flat_map(|span| span.within(&listed)).collect();
    }
    doubted
        .iter()
        .flat_map(|span| span.within(&host.seen(&[SourceCoverage::Allocations])))
        .collect()
}

pub fn ungranted_use(host: &NodeContext) -> Vec<Detection> {
    let mut offenders: BTreeMap<_, Vec<(Span, &GpuProcess)>> = BTreeMap::new();
    for lasting in &host.trace.processes {
        let process = &lasting.value;
        let offender = match &process.owner {
            ProcessOwner::Pod { uid, .. } => Ok(uid),
            _ => Err(process.name.as_deref().unwrap_or("A program")),
        };
        for span in without_grant(host, lasting) {
            offenders.entry(offender).or_default().push((span, process));
        }
    }
    let mut signs = Vec::new();
    for (offender, uses) in offenders {
        for span in Span::union(uses.iter().map(|&(span, _)| span)) {
            let processes: Vec<&GpuProcess> = uses
                .iter()
                .filter(|(own, _)| own.overlap(span).is_some())
                .map(|&(_, process)| process)
                .collect();
            let devices: BTreeSet<_> = processes.iter().map(|process| &process.device).collect();
            let gpus =
                devices.iter().map(|device| host.size(device, span.start)).sum::<Share>().to_f64();
            let names: Vec<_> =
                devices.iter().map(|device| host.device(device, span.start).name).collect();
            let first = processes[0];
            let names = abbreviated_list(&names, names.len());
            let used = format!(
                "{} (process {}) used {names}",
                first.name.as_deref().unwrap_or("A program"),
                first.pid
            );
            let sign = match offender.map(|uid| host.with_uid(uid)) {
                Ok(Some(resident)) => {
                    let why = if resident.asks_for_gpu() {
                        "was not given that"
                    } else {
                        "asked for no GPU"
                    };
                    let summary = format!("{used} from {}, which {why}.", host.path(resident));
                    host.sign(Rule::UngrantedUse, span, gpus, summary)
                        .with_pod(host.suspect(resident))
                }
                Ok(None) => continue,
                Err(name) => host
                    .sign(Rule::HostUse, span, gpus, format!("{used} from outside any pod."))
                    .with_subject(name),
            };
            signs.push(Detection { device: Some(host.device(&first.device, span.start)), ..sign });
        }
    }
    signs
}
