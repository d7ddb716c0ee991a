//! What cannot be verified, priced or charged to anyone.

use super::sharing::STATIC_POD_HASH_LENGTH;
use crate::findings::node_context::NodeContext;
use crate::findings::rule_context::RuleContext;
use crate::findings::{Detection, Rule};
use slicebook_accounting::report::owners;
use slicebook_model::text::{Text, counted};
use slicebook_model::time::{Span, format_duration};
use slicebook_model::units::Share;
use slicebook_model::usage::trace::spans_where;
use slicebook_model::usage::{ProcessOwner, SourceCoverage};

/// For each reason why a node's use cannot be told apart, the times in which it held.
pub fn blind_times(host: &NodeContext) -> [(&'static str, Vec<Span>); 5] {
    let trace = host.trace;
    let collected = host.seen(&[]);
    let without = |sight| {
        collected
            .iter()
            .flat_map(|span| span.minus(&spans_where(&trace.coverage, |&own| own == sight)))
            .collect()
    };
    let is_nameless = |owner: &ProcessOwner| match owner {
        ProcessOwner::Pod { uid, .. } => uid.len() == STATIC_POD_HASH_LENGTH,
        other => *other == ProcessOwner::Unknown,
    };
    let during = |spans: Vec<Span>| spans.iter().flat_map(|span| span.within(&collected)).collect();
    [
        ("Its collector cannot read the driver's devices.", without(SourceCoverage::Gpus)),
        (
            "Its collector cannot ask the kubelet who holds which device.",
            without(SourceCoverage::Allocations),
        ),
        (
            "Its collector cannot see every process on its cards.",
            without(SourceCoverage::Processes),
        ),
        (
            "Some processes cannot be traced to a pod.",
            during(spans_where(&trace.processes, |process| is_nameless(&process.owner))),
        ),
        (
            "The kubelet's names for some devices match none that the driver shows.",
            during(spans_where(&trace.allocations, |holder| holder.device.is_none())),
        ),
    ]
}

pub fn unattributed(host: &NodeContext) -> Option<Detection> {
    let lasts =
        blind_times(host).into_iter().filter_map(|(why, spans)| Some((why, *spans.last()?)));
    let (why, span) = lasts.max_by_key(|(_, span)| (span.end, span.seconds()))?;
    Some(host.sign(Rule::Unattributed, span, host.cards(), why.into()))
}

/// As one sign for a whole cluster.
fn of_cluster(
    signs: Vec<Detection>,
    tell: impl Fn(&Detection, usize) -> String,
) -> impl Iterator<Item = Detection> {
    Detection::gathered(signs, tell).into_iter().map(|sign| Detection { node: None, ..sign })
}

pub fn silent_watches(scene: &RuleContext) -> Vec<Detection> {
    let is_watched = |host: &&NodeContext| {
        scene
            .cost_model
            .watched()
            .get(host.cluster())
            .and_then(|spans| spans.last())
            .is_some_and(|last| last.end >= host.window.end)
    };
    let silence = |host: &NodeContext| Span::new(host.window.end, scene.now);
    let silent = scene
        .standing()
        .filter(is_watched)
        .filter(|host| silence(host).seconds() >= Rule::SilentWatch.spec().open_after);
    let signs = silent
        .map(|host| host.sign(Rule::SilentWatch, silence(host), host.cards(), String::new()))
        .collect();
    of_cluster(signs, |sign, nodes| {
        format!(
            "Nothing has been heard of its {} for {}.",
            counted(nodes, "GPU node"),
            format_duration(sign.span.seconds())
        )
    })
    .collect()
}

/// Files and Prometheus promise no collector, so only a cluster that is watched, or has some, can lack one.
/// It reads only NVIDIA's cards.
pub fn missing_collectors(scene: &RuleContext) -> Vec<Detection> {
    let cost_model = scene.cost_model;
    let mut signs = Vec::new();
    for hosts in scene.hosts.chunk_by(|a, b| a.cluster() == b.cluster()) {
        let cluster = hosts[0].cluster();
        let roster = || {
            cost_model
                .collectors()
                .iter()
                .filter(|collector| collector.cluster == *cluster && !collector.node.is_empty())
        };
        let has_any =
            roster().next().is_some() || hosts.iter().any(|host| host.trace.end().is_some());
        let watched =
            cost_model.watched().get(cluster).and_then(|spans| spans.last()).map(|last| last.start);
        let lacking = |host: &NodeContext| {
            let heard = host.trace.end().or_else(|| {
                roster()
                    .find(|own| own.node == *host.name())?
                    .covered
                    .iter()
                    .map(|span| span.end)
                    .max()
            });
            let since = [heard, watched, host.node_period.node.meta.created]
                .into_iter()
                .flatten()
                .max()
                .unwrap_or(host.node_period.span.start);
            let span = Span::new(since, host.window.end);
            let rule = Rule::NoCollector;
            let summary = if heard.is_some() {
                format!("Its collector has been silent for {}.", format_duration(span.seconds()))
            } else {
                "No collector reports from it.".into()
            };
            (span.seconds() >= rule.spec().open_after / 2)
                .then(|| host.sign(rule, span, host.cards(), summary))
        };
        let own = hosts
            .iter()
            .filter(|host| host.is_standing() && host.node_period.supply.selection.is_nvidia());
        let own = own.filter_map(lacking);
        match (has_any, watched) {
            (true, _) => signs.extend(own),
            (false, Some(_)) => signs.extend(of_cluster(own.collect(), |_, nodes| {
                format!("No collector reports from any of its {}.", counted(nodes, "GPU node"))
            })),
            (false, None) => {}
        }
    }
    signs
}

pub fn unpriced(scene: &RuleContext) -> Vec<Detection> {
    let sign = |host: &NodeContext| {
        let sign = host.sign(Rule::Unpriced, host.unpriced()?, host.cards(), String::new());
        Some(sign.with_subject(host.node_period.machine.type_name()))
    };
    Detection::gathered(scene.standing().filter_map(sign).collect(), |sign, nodes| {
        format!(
            "There is no price for {}, so the hours of {} are in no cost.",
            sign.subject,
            counted(nodes, "node")
        )
    })
}

/// Where nothing at all has an owner, reports go by namespace, and nothing is amiss.
pub fn unowned(scene: &RuleContext) -> Vec<Detection> {
    let owners = owners(scene.cost_model);
    let mut signs = Vec::new();
    for host in scene.standing().filter(|_| !owners.names.is_empty()) {
        for resident in host.present().filter(|resident| {
            resident.share > Share::ZERO && owners.owner_of(resident.holder).is_none()
        }) {
            let sign =
                host.sign(Rule::Unowned, resident.span, resident.share.to_f64(), String::new());
            signs.push(
                sign.with_pod(host.suspect(resident))
                    .with_subject(Text::from(host.text(resident.pod.namespace))),
            );
        }
    }
    Detection::gathered(signs, |sign, pods| {
        format!("No team is charged for {} in {}.", counted(pods, "GPU pod"), sign.subject)
    })
}
