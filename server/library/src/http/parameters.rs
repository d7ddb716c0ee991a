//! Describes the endpoints' query parameters, for the OpenAPI document.

const DESCRIPTIONS: [(&str, &str); 26] = [
    ("range", "In place of dates: mtd, last-month, 7d, 30d, 90d, all, or now for the run rate"),
    ("from", "A date or an RFC 3339 time"),
    ("to", "The end, which is not included"),
    ("tz", "A time zone, such as Europe/Berlin"),
    ("filter", "What to count, such as `category = gpu and owner = search`"),
    ("group_by", "Dimensions, separated by commas"),
    ("bin", "hour, day, week or month"),
    ("share_idle", "true or false"),
    ("compare", "Whether a page compares with the period before"),
    ("against", "What to compare with instead, as from,to"),
    ("cumulative", "Whether a chart adds each bar to the ones before"),
    ("metric", "What a chart draws: cost or gpu_hours"),
    ("sort", "name, cost, gpu_hours, previous or change, after a minus for descending"),
    ("rows", "How many rows a page shows"),
    ("search", "Narrows suggestions, nodes and findings"),
    ("percentile", "The concurrent demand that a scenario is sized for"),
    ("team", "Whose statement it is"),
    ("gauge", "What the heatmap draws: kernel, sm, tensor, bandwidth or memory"),
    (
        "batching_gain",
        "How many times the throughput continuous batching gives, from 1 to 10. Usually 2",
    ),
    ("headroom", "The percent that is added to a workload's memory peak. Usually 15"),
    ("measured", "Whether a scenario's workloads need what they were measured to need"),
    ("state", "Which findings: open, muted, resolved or all"),
    ("part", "What the Findings page shows: nodes, budgets or audit"),
    ("finding", "One finding's id"),
    ("device", "What to audit: a node, a GPU as NODE/0, or the UUID of a GPU or a MIG device"),
    ("month", "In place of dates: a month, such as 2026-11"),
];

/// Each of these names with its description.
pub fn described(names: &[&str]) -> Vec<(&'static str, &'static str)> {
    DESCRIPTIONS.into_iter().filter(|(name, _)| names.contains(name)).collect()
}
