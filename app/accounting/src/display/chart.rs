//! The data of a stacked bar chart. The render crate draws it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_model::text::Text;

use super::paint::Paint;
use crate::report::Dimension;

/// Stacked bars, with a series for each value of one dimension.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Chart {
    pub dimension: Dimension,
    /// What stands before the numbers on the axis.
    pub sign: Text,
    pub columns: Vec<ChartColumn>,
    /// From the bottom of the stack up.
    pub series: Vec<ChartSeries>,
}

/// One bar: a time bin, or a GPU model in a snapshot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChartColumn {
    pub tick: String,
    pub title: String,
    /// As `from` and `to`.
    pub dates: Option<[Text; 2]>,
    pub completeness: Completeness,
    pub total: String,
}

/// How much of a bar's time bin was observed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Completeness {
    Complete,
    /// Part of the bin is outside the period or the data.
    Partial,
    /// Nothing is known of it, which is not a cost of zero.
    Unknown,
}

/// One layer of the bars.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChartSeries {
    pub value: Text,
    pub paint: Paint,
    /// For each column, its height and its figure as shown.
    pub points: Vec<(f64, String)>,
}
