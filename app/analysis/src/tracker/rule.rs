//! What each rule is called, how grave it is, how long it waits, and what to do about it.

use slicebook_model::text::named_enum;
use slicebook_model::time::{HOUR, MINUTE, Timestamp};
use slicebook_model::usage::SourceCoverage;

named_enum! {
    Severity { Low = "low", Medium = "medium", High = "high" }
}

named_enum! {
    Rule {
        UngrantedUse = "ungranted_use",
        HostUse = "host_use",
        CrowdedDevice = "crowded_device",
        LeftoverMemory = "leftover_memory",
        SharingChanged = "sharing_changed",
        WideReach = "wide_reach",
        IdleHold = "idle_hold",
        NeverStarted = "never_started",
        Overrun = "overrun",
        Monopoly = "monopoly",
        UseLeap = "use_leap",
        Slowdown = "slowdown",
        CapacityMismatch = "capacity_mismatch",
        InventoryMismatch = "inventory_mismatch",
        CapacityFlaps = "capacity_flaps",
        UnhealthyDevices = "unhealthy_devices",
        StaleGrant = "stale_grant",
        MigConfig = "mig_config",
        NeedlessWait = "needless_wait",
        WrongShape = "wrong_shape",
        SilentWatch = "silent_watch",
        NoCollector = "no_collector",
        Unattributed = "unattributed",
        Unpriced = "unpriced",
        Unowned = "unowned",
        OverBudget = "over_budget",
        BudgetForecast = "budget_forecast",
    }
}

/// What must go on being observed before a rule's silence means that all is well.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RequiredEvidence {
    Cluster,
    /// The node, while it is ready and not being repartitioned.
    Registration,
    /// The same, and its cards.
    Inventory,
    /// What its collector sees.
    Sights(&'static [SourceCoverage]),
    Collector,
    Activity,
    Traffic,
    Clock,
    Budget,
}

/// What an admin can edit to end a finding.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum EditableSetting {
    Prices,
    Rules,
    /// With the prices and the rules, which decide what a budget has spent.
    Budgets,
}

#[derive(Clone, Copy)]
pub struct RuleSpec {
    pub title: &'static str,
    pub severity: Severity,
    /// The NIST SP 800-53 control of an integrity rule.
    pub nist_control: Option<&'static str>,
    /// How long its condition must last.
    pub open_after: Timestamp,
    /// How long it must have been seen not to hold, without a break, before its finding resolves.
    pub resolve_after: Timestamp,
    pub next_step: &'static str,
    /// What the money at stake is.
    pub stake_description: &'static str,
    /// Its GPUs are only exposed, so no money is at stake.
    pub(crate) is_risk: bool,
    pub(crate) evidence: RequiredEvidence,
    pub(crate) depends_on: Option<EditableSetting>,
    /// It is about something that spans nodes, so its node and pod are only examples.
    pub spans_nodes: bool,
}

const GRANTS_AND_PROCESSES: RequiredEvidence =
    RequiredEvidence::Sights(&[SourceCoverage::Allocations, SourceCoverage::Processes]);
const USED: &str = "The devices that were used";
const HELD: &str = "What the pod holds";
const NODE: &str = "The node's cards, whose charges are in doubt";

impl RuleSpec {
    const fn new(
        title: &'static str,
        severity: Severity,
        patience: Timestamp,
        basis: RequiredEvidence,
    ) -> RuleSpec {
        RuleSpec {
            title,
            severity,
            nist_control: None,
            open_after: patience,
            resolve_after: 5 * MINUTE,
            next_step: "",
            stake_description: NODE,
            is_risk: false,
            evidence: basis,
            depends_on: None,
            spans_nodes: false,
        }
    }

    const fn under(self, control: &'static str) -> RuleSpec {
        RuleSpec { nist_control: Some(control), ..self }
    }

    const fn across_nodes(self) -> RuleSpec {
        RuleSpec { spans_nodes: true, ..self }
    }

    /// For a condition that comes and goes, or that takes a while to show again after a break.
    const fn slow_to_resolve(self) -> RuleSpec {
        RuleSpec { resolve_after: 15 * MINUTE, ..self }
    }

    const fn staking(self, stake: &'static str) -> RuleSpec {
        RuleSpec { stake_description: stake, ..self }
    }

    const fn risking(self, stake: &'static str) -> RuleSpec {
        RuleSpec { stake_description: stake, is_risk: true, ..self }
    }

    const fn reading(self, setting: EditableSetting) -> RuleSpec {
        RuleSpec { depends_on: Some(setting), ..self }
    }

    const fn then(self, next: &'static str) -> RuleSpec {
        RuleSpec { next_step: next, ..self }
    }

    /// Whether it shows that a node's three views disagree.
    pub fn degrades_node(&self) -> bool {
        self.nist_control.is_some() && !self.spans_nodes
    }
}

impl Rule {
    #[rustfmt::skip]
    pub fn spec(self) -> RuleSpec {
        use RequiredEvidence::*;
        use Severity::*;
        match self {
            Rule::UngrantedUse => RuleSpec::new("Use without a grant", High, 30, GRANTS_AND_PROCESSES).under("AC-6").staking(USED)
                .then("Look for privilege or NVIDIA_VISIBLE_DEVICES in the pod and its image, which CUDA base images set to all. To close the way, have the device plugin pass devices as volume mounts or through CDI, and the container toolkit ignore that variable in unprivileged containers."),
            Rule::HostUse => RuleSpec::new("Use from the host", High, 30, GRANTS_AND_PROCESSES).under("AC-6").staking(USED)
                .then("On the node, run nvidia-smi and find out who started the process. A container that was started outside Kubernetes counts as the host."),
            Rule::CrowdedDevice => RuleSpec::new("Several pods on one device", High, 10 * MINUTE, Sights(&[SourceCoverage::Allocations])).under("AC-6").staking("The device")
                .then("Compare the device plugin's sharing configuration with the node's labels. If neither shares it, the kubelet has lost track of its devices: drain the node and restart the kubelet."),
            Rule::LeftoverMemory => RuleSpec::new("Memory in use after its holder has gone", Medium, 5 * MINUTE, GRANTS_AND_PROCESSES).under("AU-6").staking("The device")
                .then("On the node, run fuser -v /dev/nvidia* and end what is left. If nothing shows, reset the card. The next pod may otherwise run out of memory."),
            Rule::SharingChanged => RuleSpec::new("Sharing differs from the node's baseline", Medium, 10 * MINUTE, Registration).under("CM-6")
                .then("Find out who changed the device plugin's configuration or the label nvidia.com/device-plugin.config. If it was meant, acknowledge this: after a day it is the node's own."),
            Rule::WideReach => RuleSpec::new("A pod can reach GPUs that it was not given", Low, 0, Cluster).under("AC-6").across_nodes().risking("The cards within its reach")
                .then("Remove the setting unless the workload needs it. For shared memory, a memory-backed emptyDir at /dev/shm replaces hostIPC. Mute the workloads that you trust."),
            Rule::IdleHold => RuleSpec::new("Held and idle", Medium, 4 * HOUR, Activity).staking("Its idle devices")
                .then("Ask its owner whether it is still needed. Stop it, scale it to zero, or move it to a slice."),
            Rule::NeverStarted => RuleSpec::new("Held but not starting", Medium, 30 * MINUTE, Cluster).slow_to_resolve().staking(HELD)
                .then("Run kubectl describe on the pod, and read its last logs. It is charged for as long as it has a node."),
            Rule::Overrun => RuleSpec::new("Held far longer than usual", Medium, 0, Cluster).staking("What the pod holds, beyond its usual run")
                .then("Check whether it still makes progress. activeDeadlineSeconds ends a job that hangs."),
            Rule::Monopoly => RuleSpec::new("One sharer takes most of a card", Low, 15 * MINUTE, GRANTS_AND_PROCESSES).staking("The part of the card that others pay for")
                .then("Time-slicing limits neither memory nor compute. Give the pod a card of its own, or share through MPS or MIG."),
            Rule::UseLeap => RuleSpec::new("Use far above its baseline", Medium, 0, Activity).across_nodes().staking("The use beyond its baseline")
                .then("Ask the namespace's owner whether this is planned. A loop of retries, a leaked key and a miner all look like this."),
            Rule::Slowdown => RuleSpec::new("Throughput dropped under steady demand", Medium, 0, Traffic).slow_to_resolve().staking("The part of the pod's GPUs that the drop wastes")
                .then("Look for a neighbour on the card, for throttling (nvidia-smi -q -d PERFORMANCE), for a full KV cache and for longer prompts."),
            Rule::CapacityMismatch => RuleSpec::new("Capacity and labels disagree", Medium, 10 * MINUTE, Registration).under("CM-6")
                .then("Read the logs of the device plugin and of GPU feature discovery on this node, and check that both have the same configuration."),
            Rule::InventoryMismatch => RuleSpec::new("The driver shows other devices than are registered", High, 10 * MINUTE, Inventory).under("AU-6")
                .then("On the node, run nvidia-smi -L and look for Xid errors in the kernel's log. If the layout was changed by hand, restart the device plugin and GPU feature discovery."),
            Rule::CapacityFlaps => RuleSpec::new("Capacity flaps", Medium, 0, Cluster).under("CM-6")
                .then("Check the device plugin's restarts and logs, and the kernel's log for Xid errors."),
            Rule::UnhealthyDevices => RuleSpec::new("Unhealthy devices", Medium, 10 * MINUTE, Registration).under("CM-6").staking("The devices that cannot be used")
                .then("The device plugin's log names the Xid error. Drain the node, reset the card and restart the plugin, which never marks a device healthy again by itself."),
            Rule::StaleGrant => RuleSpec::new("A device is assigned to a pod that is gone", Medium, 5 * MINUTE, Sights(&[SourceCoverage::Allocations])).under("AU-6").staking("The devices that are assigned")
                .then("Look for the pod's containers with crictl ps, as after a forced deletion, and stop them. Otherwise restart the kubelet."),
            Rule::MigConfig => RuleSpec::new("The MIG layout is not the wanted one", Medium, 10 * MINUTE, Cluster).under("CM-6")
                .then("Read the MIG manager's log on this node. A change needs every GPU client stopped, and on some clouds a reboot."),
            Rule::NeedlessWait => RuleSpec::new("Pods wait while a device that fits is free", Medium, 10 * MINUTE, Cluster).slow_to_resolve().across_nodes().staking("The free devices that they could use")
                .then("Read the pod's events. Its selector, node affinity, tolerations, CPU and memory all fit, so look at quotas, gang scheduling, volumes, pod affinity and the scheduler itself."),
            Rule::WrongShape => RuleSpec::new("Pods wait while capacity is free in the wrong shape", Medium, 10 * MINUTE, Cluster).slow_to_resolve().across_nodes().staking("The free capacity that they could use")
                .then("Open the planner for a layout or a packing that fits what is asked for."),
            Rule::SilentWatch => RuleSpec::new("The cluster's watch is silent", High, 10 * MINUTE, Clock).staking("The cluster's cards, which nobody is charged for")
                .then("The Sources page says what was last heard. Check the cluster collector's pod and its token."),
            Rule::NoCollector => RuleSpec::new("No node collector", Medium, 10 * MINUTE, Collector).slow_to_resolve().staking("The cards whose use is unknown")
                .then("Check that the collector's DaemonSet is installed, and that its affinity and tolerations let it run here. The Sources page says what was last heard."),
            Rule::Unattributed => RuleSpec::new("Use that cannot be attributed", Low, 10 * MINUTE, Collector).staking("The cards whose users are unknown")
                .then("Run slicebook-collector probe on the node. It says what it cannot see, with the remedy."),
            Rule::Unpriced => RuleSpec::new("Nodes without a price", Medium, 0, Cluster).across_nodes().reading(EditableSetting::Prices).staking("The cards that have no price")
                .then("Set a price or an exchange rate on the Prices page."),
            Rule::Unowned => RuleSpec::new("Spend without an owner", Low, HOUR, Cluster).across_nodes().reading(EditableSetting::Rules).staking("What those pods hold")
                .then("Give the namespace or its pods a team label, or add an ownership rule under Month end."),
            Rule::OverBudget => RuleSpec::new("Over budget", High, 0, Budget).across_nodes().reading(EditableSetting::Budgets).staking("What was spent beyond the budget")
                .then("Open the budget's report to see what grew."),
            Rule::BudgetForecast => RuleSpec::new("Heading over budget", Medium, 0, Budget).across_nodes().reading(EditableSetting::Budgets).staking("What the forecast is beyond the budget")
                .then("Open the budget's report to see what grew."),
        }
    }
}
