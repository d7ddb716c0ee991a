//! The table of rules: each one's title, severity, thresholds and advice.
//!
//! No text here is part of a finding's id, so all of it can be reworded.

use slicebook_model::time::{HOUR, MINUTE, Seconds};
use slicebook_model::usage::SourceCoverage;

use super::rule::{Rule, Severity};

/// Everything about a rule except the check itself.
#[derive(Clone, Copy)]
pub struct RuleSpec {
    pub title: &'static str,
    pub severity: Severity,
    /// The NIST SP 800-53 control of an integrity rule.
    pub nist_control: Option<&'static str>,
    /// How long the condition must last before a finding opens.
    pub open_after: Seconds,
    /// How long it must be observed to be absent, without a break, before the finding resolves.
    pub resolve_after: Seconds,
    /// What to do about it.
    pub next_step: &'static str,
    /// What the money at stake is the cost of.
    pub stake_description: &'static str,
    /// The GPUs are only exposed, so no money is at stake.
    pub(crate) is_risk: bool,
    pub(crate) evidence: RequiredEvidence,
    pub(crate) depends_on: Option<EditableSetting>,
    /// One finding covers several nodes, so its node and pod are only examples.
    pub spans_nodes: bool,
}

/// What must be observed before the absence of a detection means that the problem is gone.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RequiredEvidence {
    /// The cluster's objects.
    Cluster,
    /// The node's object, while it is ready and not being repartitioned.
    Registration,
    /// The same, and the GPUs that its driver shows.
    Inventory,
    /// The node's collector, while it can read all of these sources.
    Sources(&'static [SourceCoverage]),
    /// The node's collector.
    Collector,
    /// The device's GPU utilization.
    Activity,
    /// The inference server's metrics.
    Traffic,
    /// Only the passing of time.
    Clock,
    /// The budget's forecast.
    Budget,
}

/// A setting that an admin can edit to resolve a finding.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum EditableSetting {
    Prices,
    OwnershipRules,
    /// Includes prices and ownership rules, which decide what a budget has spent.
    Budgets,
}

const ALLOCATIONS: RequiredEvidence = RequiredEvidence::Sources(&[SourceCoverage::Allocations]);
const ALLOCATIONS_AND_PROCESSES: RequiredEvidence =
    RequiredEvidence::Sources(&[SourceCoverage::Allocations, SourceCoverage::Processes]);

/// For a condition that comes and goes, or that takes a while to show again after a break.
const RESOLVE_SLOWLY: Seconds = 15 * MINUTE;

const DEFAULTS: RuleSpec = RuleSpec {
    title: "",
    severity: Severity::Medium,
    nist_control: None,
    open_after: 0,
    resolve_after: 5 * MINUTE,
    next_step: "",
    stake_description: "The node's GPUs, whose charges are in doubt",
    is_risk: false,
    evidence: RequiredEvidence::Cluster,
    depends_on: None,
    spans_nodes: false,
};

impl RuleSpec {
    /// Whether a finding shows that a node's device plugin, scheduler and hardware disagree.
    pub fn degrades_node(&self) -> bool {
        self.nist_control.is_some() && !self.spans_nodes
    }
}

impl Rule {
    pub fn spec(self) -> RuleSpec {
        match self {
            Rule::UngrantedUse => RuleSpec {
                title: "Unallocated GPU in use",
                severity: Severity::High,
                nist_control: Some("AC-6"),
                open_after: 30,
                evidence: ALLOCATIONS_AND_PROCESSES,
                stake_description: "The devices that were used",
                next_step: "Look for privileged mode or NVIDIA_VISIBLE_DEVICES in the pod and its \
                    image; CUDA base images set that variable to all. To prevent it, have the \
                    device plugin pass devices as volume mounts or through CDI, and have the \
                    container toolkit ignore the variable in unprivileged containers.",
                ..DEFAULTS
            },
            Rule::HostUse => RuleSpec {
                title: "GPU used from the host",
                severity: Severity::High,
                nist_control: Some("AC-6"),
                open_after: 30,
                evidence: ALLOCATIONS_AND_PROCESSES,
                stake_description: "The devices that were used",
                next_step: "On the node, run nvidia-smi and find out who started the process. A \
                    container that was started outside Kubernetes counts as the host.",
                ..DEFAULTS
            },
            Rule::CrowdedDevice => RuleSpec {
                title: "Several pods on one device",
                severity: Severity::High,
                nist_control: Some("AC-6"),
                open_after: 10 * MINUTE,
                evidence: ALLOCATIONS,
                stake_description: "The device",
                next_step: "Compare the device plugin's sharing configuration with the node's \
                    labels. If neither shares it, the kubelet has lost track of its devices: \
                    drain the node and restart the kubelet.",
                ..DEFAULTS
            },
            Rule::LeftoverMemory => RuleSpec {
                title: "GPU memory in use after its pod ended",
                severity: Severity::Medium,
                nist_control: Some("AU-6"),
                open_after: 5 * MINUTE,
                evidence: ALLOCATIONS_AND_PROCESSES,
                stake_description: "The device",
                next_step: "On the node, run fuser -v /dev/nvidia* and stop the processes that it \
                    lists. If there are none, reset the GPU. The next pod may otherwise run out \
                    of memory.",
                ..DEFAULTS
            },
            Rule::SharingChanged => RuleSpec {
                title: "Sharing differs from the node's baseline",
                severity: Severity::Medium,
                nist_control: Some("CM-6"),
                open_after: 10 * MINUTE,
                evidence: RequiredEvidence::Registration,
                next_step: "Find out who changed the device plugin's configuration or the label \
                    nvidia.com/device-plugin.config. If it was intended, acknowledge this \
                    finding: after a day the change becomes the node's baseline.",
                ..DEFAULTS
            },
            Rule::WideReach => RuleSpec {
                title: "A pod can access GPUs that are not allocated to it",
                severity: Severity::Low,
                nist_control: Some("AC-6"),
                evidence: RequiredEvidence::Cluster,
                spans_nodes: true,
                is_risk: true,
                stake_description: "The GPUs that it can access",
                next_step: "Remove the setting unless the workload needs it. For shared memory, a \
                    memory-backed emptyDir at /dev/shm replaces hostIPC. Mute the workloads that \
                    you trust.",
                ..DEFAULTS
            },
            Rule::IdleHold => RuleSpec {
                title: "Allocated but idle",
                severity: Severity::Medium,
                open_after: 4 * HOUR,
                evidence: RequiredEvidence::Activity,
                stake_description: "Its idle devices",
                next_step: "Ask its owner whether it is still needed. Stop it, scale it to zero, \
                    or move it to a MIG slice.",
                ..DEFAULTS
            },
            Rule::NeverStarted => RuleSpec {
                title: "Allocated but not starting",
                severity: Severity::Medium,
                open_after: 30 * MINUTE,
                resolve_after: RESOLVE_SLOWLY,
                evidence: RequiredEvidence::Cluster,
                stake_description: "The pod's allocation",
                next_step: "Run kubectl describe on the pod, and read its last logs. It is \
                    charged for as long as it is bound to a node.",
                ..DEFAULTS
            },
            Rule::Overrun => RuleSpec {
                title: "Running far longer than usual",
                severity: Severity::Medium,
                evidence: RequiredEvidence::Cluster,
                stake_description: "The pod's allocation, beyond its usual run time",
                next_step: "Check whether it still makes progress. activeDeadlineSeconds ends a \
                    job that hangs.",
                ..DEFAULTS
            },
            Rule::Monopoly => RuleSpec {
                title: "One pod takes most of a shared GPU",
                severity: Severity::Low,
                open_after: 15 * MINUTE,
                evidence: ALLOCATIONS_AND_PROCESSES,
                stake_description: "The part of the GPU that other pods pay for",
                next_step: "Time-slicing limits neither memory nor compute. Give the pod a GPU of \
                    its own, or share through MPS or MIG.",
                ..DEFAULTS
            },
            Rule::UseLeap => RuleSpec {
                title: "Usage far above its baseline",
                severity: Severity::Medium,
                evidence: RequiredEvidence::Activity,
                spans_nodes: true,
                stake_description: "The usage above its baseline",
                next_step: "Ask the namespace's owner whether this is planned. A retry loop, a \
                    leaked key and a cryptocurrency miner all look like this.",
                ..DEFAULTS
            },
            Rule::Slowdown => RuleSpec {
                title: "Throughput dropped under steady demand",
                severity: Severity::Medium,
                resolve_after: RESOLVE_SLOWLY,
                evidence: RequiredEvidence::Traffic,
                stake_description: "The part of the pod's GPUs that the drop wastes",
                next_step: "Look for a noisy neighbour on the GPU, for throttling (nvidia-smi -q \
                    -d PERFORMANCE), for a full KV cache and for longer prompts.",
                ..DEFAULTS
            },
            Rule::CapacityMismatch => RuleSpec {
                title: "Capacity and labels disagree",
                severity: Severity::Medium,
                nist_control: Some("CM-6"),
                open_after: 10 * MINUTE,
                evidence: RequiredEvidence::Registration,
                next_step: "Read the logs of the device plugin and of GPU feature discovery on \
                    this node, and check that both have the same configuration.",
                ..DEFAULTS
            },
            Rule::InventoryMismatch => RuleSpec {
                title: "The driver's devices differ from the registered ones",
                severity: Severity::High,
                nist_control: Some("AU-6"),
                open_after: 10 * MINUTE,
                evidence: RequiredEvidence::Inventory,
                next_step: "On the node, run nvidia-smi -L and look for Xid errors in the kernel \
                    log. If the layout was changed by hand, restart the device plugin and GPU \
                    feature discovery.",
                ..DEFAULTS
            },
            Rule::CapacityFlaps => RuleSpec {
                title: "Capacity is flapping",
                severity: Severity::Medium,
                nist_control: Some("CM-6"),
                evidence: RequiredEvidence::Cluster,
                next_step: "Check the device plugin's restarts and logs, and the kernel log for \
                    Xid errors.",
                ..DEFAULTS
            },
            Rule::UnhealthyDevices => RuleSpec {
                title: "Unhealthy devices",
                severity: Severity::Medium,
                nist_control: Some("CM-6"),
                open_after: 10 * MINUTE,
                evidence: RequiredEvidence::Registration,
                stake_description: "The devices that cannot be used",
                next_step: "The device plugin's log names the Xid error. Drain the node, reset \
                    the GPU and restart the plugin, which never marks a device healthy again by \
                    itself.",
                ..DEFAULTS
            },
            Rule::StaleGrant => RuleSpec {
                title: "A device is allocated to a deleted pod",
                severity: Severity::Medium,
                nist_control: Some("AU-6"),
                open_after: 5 * MINUTE,
                evidence: ALLOCATIONS,
                stake_description: "The devices that are still allocated",
                next_step: "Look for the pod's containers with crictl ps, since a forced deletion \
                    can leave them running, and stop them. Otherwise restart the kubelet.",
                ..DEFAULTS
            },
            Rule::MigConfig => RuleSpec {
                title: "The MIG layout differs from its configuration",
                severity: Severity::Medium,
                nist_control: Some("CM-6"),
                open_after: 10 * MINUTE,
                evidence: RequiredEvidence::Cluster,
                next_step: "Read the MIG manager's log on this node. A change needs every GPU \
                    client stopped, and on some clouds a reboot.",
                ..DEFAULTS
            },
            Rule::NeedlessWait => RuleSpec {
                title: "Pods are pending while a device that fits is idle",
                severity: Severity::Medium,
                open_after: 10 * MINUTE,
                resolve_after: RESOLVE_SLOWLY,
                evidence: RequiredEvidence::Cluster,
                spans_nodes: true,
                stake_description: "The idle devices that they could use",
                next_step: "Read the pod's events. Its selector, node affinity, tolerations, CPU \
                    and memory all fit, so look at quotas, gang scheduling, volumes, pod affinity \
                    and the scheduler itself.",
                ..DEFAULTS
            },
            Rule::WrongShape => RuleSpec {
                title: "Pods are pending while idle capacity is fragmented",
                severity: Severity::Medium,
                open_after: 10 * MINUTE,
                resolve_after: RESOLVE_SLOWLY,
                evidence: RequiredEvidence::Cluster,
                spans_nodes: true,
                stake_description: "The idle capacity that they could use",
                next_step: "Open the planner for a MIG layout or a packing that fits their \
                    requests.",
                ..DEFAULTS
            },
            Rule::SilentWatch => RuleSpec {
                title: "The cluster collector is not reporting",
                severity: Severity::High,
                open_after: 10 * MINUTE,
                evidence: RequiredEvidence::Clock,
                stake_description: "The cluster's GPUs, which nobody is charged for",
                next_step: "Sources, under Settings, shows its last report. Check the cluster \
                    collector's pod and its token.",
                ..DEFAULTS
            },
            Rule::NoCollector => RuleSpec {
                title: "No node collector",
                severity: Severity::Medium,
                open_after: 10 * MINUTE,
                resolve_after: RESOLVE_SLOWLY,
                evidence: RequiredEvidence::Collector,
                stake_description: "The GPUs whose usage is unknown",
                next_step: "Check that the collector's DaemonSet is installed, and that its \
                    affinity and tolerations let it run here. Sources, under Settings, shows its \
                    last report.",
                ..DEFAULTS
            },
            Rule::Unattributed => RuleSpec {
                title: "Usage that cannot be attributed",
                severity: Severity::Low,
                open_after: 10 * MINUTE,
                evidence: RequiredEvidence::Collector,
                stake_description: "The GPUs whose users are unknown",
                next_step: "Run slicebook-collector probe on the node. It says what it cannot \
                    see, and how to fix that.",
                ..DEFAULTS
            },
            Rule::Unpriced => RuleSpec {
                title: "Nodes without a price",
                severity: Severity::Medium,
                evidence: RequiredEvidence::Cluster,
                spans_nodes: true,
                depends_on: Some(EditableSetting::Prices),
                stake_description: "The GPUs that have no price",
                next_step: "Set a price or an exchange rate in Prices, under Settings.",
                ..DEFAULTS
            },
            Rule::Unowned => RuleSpec {
                title: "Spend without an owner",
                severity: Severity::Low,
                open_after: HOUR,
                evidence: RequiredEvidence::Cluster,
                spans_nodes: true,
                depends_on: Some(EditableSetting::OwnershipRules),
                stake_description: "Those pods' allocations",
                next_step: "Give the namespace or its pods a team label, or add an ownership rule \
                    under Month end.",
                ..DEFAULTS
            },
            Rule::OverBudget => RuleSpec {
                title: "Over budget",
                severity: Severity::High,
                evidence: RequiredEvidence::Budget,
                spans_nodes: true,
                depends_on: Some(EditableSetting::Budgets),
                stake_description: "The spend above the budget",
                next_step: "Open the budget's report to see what grew.",
                ..DEFAULTS
            },
            Rule::BudgetForecast => RuleSpec {
                title: "Forecast to exceed budget",
                severity: Severity::Medium,
                evidence: RequiredEvidence::Budget,
                spans_nodes: true,
                depends_on: Some(EditableSetting::Budgets),
                stake_description: "The forecast spend above the budget",
                next_step: "Open the budget's report to see what grew.",
                ..DEFAULTS
            },
        }
    }
}
