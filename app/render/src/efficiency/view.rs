//! What every section of the Efficiency page shares: the figures, money format, links and frame.

use maud::{Markup, html};
use slicebook_accounting::display::MoneyFormat;
use slicebook_accounting::report::Dimension;
use slicebook_analysis::efficiency::{Efficiency, FlowStep, FlowStepName};
use slicebook_model::text::Text;
use slicebook_model::time::{Span, Zone};

use super::format::hours;
use crate::{Address, strip};

/// The figures being rendered, with how to format them and where their links lead.
pub struct EfficiencyView<'a> {
    pub figures: &'a Efficiency,
    pub money: MoneyFormat,
    /// Whether anything has a price. If not, GPU-hours stand in for money.
    pub has_prices: bool,
    /// `None` in a document, which has no links.
    pub query: Option<&'a Address>,
}

/// How a section starts out on the page. In a document every section is open.
#[derive(Clone, Copy, PartialEq)]
pub enum Fold {
    Open,
    Closed,
}

/// A part of the page that can be folded away.
pub struct Section<'a> {
    /// Identifies it across redraws, so that it stays open.
    pub id: &'static str,
    pub title: &'a str,
    /// A few words beside the title that say what is inside.
    pub preview: &'a str,
    pub fold: Fold,
}

impl<'a> EfficiencyView<'a> {
    pub fn new(figures: &'a Efficiency, query: Option<&'a Address>) -> Self {
        EfficiencyView {
            figures,
            money: MoneyFormat::of(&figures.currency),
            has_prices: figures.flow[FlowStepName::TotalCost as usize].cost > 0.0,
            query,
        }
    }

    pub fn step(&self, name: FlowStepName) -> &'a FlowStep {
        &self.figures.flow[name as usize]
    }

    pub fn total_cost(&self) -> &'a FlowStep {
        self.step(FlowStepName::TotalCost)
    }

    /// A step's cost or, where nothing has a price, its GPU-hours.
    pub fn step_size(&self, step: &FlowStep) -> f64 {
        if self.has_prices { step.cost } else { step.gpu_hours }
    }

    pub fn fraction_of_total(&self, step: &FlowStep) -> f64 {
        self.step_size(step) / self.step_size(self.total_cost())
    }

    pub fn has_allocations(&self) -> bool {
        self.figures.total.gpu_hours > 0.0
    }

    pub fn zone(&self) -> Zone {
        Zone::named(Some(&self.figures.tz)).unwrap_or(Zone::UTC)
    }

    /// The cost if there is one, and otherwise the GPU-hours.
    pub fn amount(&self, cost: Option<f64>, gpu_hours: f64) -> String {
        match cost {
            Some(cost) if self.has_prices => self.money.estimate(cost),
            _ => format!("{} GPU-h", hours(gpu_hours)),
        }
    }

    /// A link to this page with a changed query. `None` in a document.
    pub fn href(&self, change: impl FnOnce(&Address) -> Option<Address>) -> Option<String> {
        let query = change(self.query?)?;
        Some(format!("?page=efficiency&{query}"))
    }

    /// A name that links to the view of just these values.
    pub fn linked_name(&self, name: &str, dimensions: &[Dimension], values: &[Text]) -> Markup {
        let href = self.href(|query| {
            let mut grouped = query.clone();
            grouped.costs.group_by = dimensions.into();
            grouped.drilled(values)
        });
        match href {
            Some(href) => html! { a href=(href) { span.name { (name) } } },
            None => html! { span.name { (name) } },
        }
    }

    /// `group` is the workload's cluster, namespace and name.
    pub fn workload_name(&self, group: &[Text]) -> Markup {
        let dimensions = [Dimension::Cluster, Dimension::Namespace, Dimension::Workload];
        html! {
            (self.linked_name(&group[2], &dimensions, group))
            small.muted { (group[1]) " · " (group[0]) }
        }
    }

    /// The axis under the heatmap, and under every other chart with the same columns.
    pub fn time_axis(&self) -> Markup {
        let heatmap = &self.figures.heatmap;
        let zone = self.zone();
        let start = zone.parse(&heatmap.from).unwrap_or(0);
        let end = start + heatmap.step_seconds * heatmap.columns as i64;
        strip::time_axis(Span::new(start, end), &zone)
    }

    pub fn section(&self, section: Section, content: &Markup) -> Markup {
        let is_open = section.fold == Fold::Open || self.query.is_none();
        html! {
            details.section.analysis id=(section.id) open[is_open] {
                summary { h2 { (section.title) } " " span.muted { (section.preview) } }
                (content)
            }
        }
    }
}

/// The first line inside a section: how to read it, and any controls.
pub fn introduction(text: &str, controls: &Markup) -> Markup {
    html! { header { p.muted { (text) } (controls) } }
}
