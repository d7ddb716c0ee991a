//! The rule `mig_config`: a MIG layout that failed, is stuck, or is not the configured one.

use slicebook_accounting::ledger::{NodeAvailability, NodePeriod};
use slicebook_accounting::note::DataProblem;
use slicebook_accounting::share::NodeEvidence;
use slicebook_model::time::{MINUTE, Seconds};

use super::registration::{MigStrategy, base_profile};
use crate::findings::node_context::NodeContext;
use crate::findings::node_detection::NodeFault;
use crate::tracker::{Detection, Rule};

/// How long a change may take. Pods must be evicted first, and some clouds need a reboot.
const REPARTITION_MAX: Seconds = 30 * MINUTE;
/// The values of the label `mig.config.state` while a change is being applied.
const IN_PROGRESS_STATES: [&str; 2] = ["pending", "rebooting"];

pub fn mig_config(node: &NodeContext) -> Option<Detection> {
    let is_in_progress = is_being_applied(node.current);
    let mut detection = node.current_fault(Rule::MigConfig, |period| {
        // The labels follow a change a little later, and the change's own time must not count
        // against them.
        if is_being_applied(period) == is_in_progress { check_layout(period) } else { None }
    })?;
    if is_in_progress {
        detection.past_threshold = detection.span.seconds() >= REPARTITION_MAX;
    }
    Some(detection)
}

fn is_being_applied(period: &NodePeriod) -> bool {
    let evidence = NodeEvidence::of_labels(&period.node);
    evidence
        .nvidia_label("mig.config.state")
        .is_some_and(|state| IN_PROGRESS_STATES.contains(&state))
}

fn check_layout(period: &NodePeriod) -> Option<NodeFault> {
    if period.availability == NodeAvailability::Unobserved {
        return None;
    }
    let evidence = NodeEvidence::of_labels(&period.node);
    let config = evidence.nvidia_label("mig.config").unwrap_or("its layout");
    let state = evidence.nvidia_label("mig.config.state").unwrap_or_default();
    let summary = if state == "failed" {
        format!("Applying {config} failed.")
    } else if IN_PROGRESS_STATES.contains(&state) {
        format!("Applying {config} is still {state}.")
    } else if period.supply.problems.contains(&DataProblem::InvalidMig) {
        "Its layout is invalid for the single strategy, so it advertises nothing.".into()
    } else if MigStrategy::of(&evidence)? == MigStrategy::Disabled {
        return None;
    } else {
        format!("It should be {config}, but has {}.", unexpected_layout(period, config)?)
    };
    Some(NodeFault::of_whole_node(period, summary))
}

/// Describes the node's layout, if it is not what one of the MIG manager's built-in configurations
/// means. Other names can mean anything.
fn unexpected_layout(period: &NodePeriod, config: &str) -> Option<String> {
    let supply = &period.supply;
    let profiles: Vec<String> = supply
        .devices
        .iter()
        .filter_map(|group| group.profile.as_ref())
        .map(|profile| profile.replace('+', "."))
        .collect();
    let is_as_configured = match config.strip_prefix("all-")? {
        "disabled" => profiles.is_empty(),
        "balanced" => profiles.len() > 1,
        profile if supply.model?.profile(profile).is_none() => return None,
        profile => profiles.len() == 1 && base_profile(&profiles[0]) == base_profile(profile),
    };
    if is_as_configured {
        None
    } else if profiles.is_empty() {
        Some("whole GPUs".into())
    } else {
        Some(profiles.join(", "))
    }
}
