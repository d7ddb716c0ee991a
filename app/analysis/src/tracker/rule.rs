//! The names of the finding rules, and their severities.

use slicebook_model::text::named_enum;

named_enum! {
    /// How urgent a finding is.
    Severity { Low = "low", Medium = "medium", High = "high" }
}

named_enum! {
    /// A check that can open findings. Its name is part of the API and of every finding's id.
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
