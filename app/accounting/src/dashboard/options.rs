//! How the Report page is drawn. Nothing here changes a charge.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_model::text::named_enum;

named_enum! {
    /// What the chart draws.
    ChartMetric { Cost = "cost", GpuHours = "gpu_hours" }
}

named_enum! {
    /// The column that a table is sorted by.
    SortKey {
        Name = "name",
        Cost = "cost",
        GpuHours = "gpu_hours",
        Previous = "previous",
        Change = "change",
    }
}

/// The order of a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Sort {
    pub key: SortKey,
    pub descending: bool,
}

/// What was chosen for the chart and the table. `None` is the default.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct DashboardOptions {
    /// Whether the chart adds each bar to the ones before.
    pub cumulative: bool,
    pub metric: Option<ChartMetric>,
    pub sort: Option<Sort>,
    pub rows: Option<usize>,
}
