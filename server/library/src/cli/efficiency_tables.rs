//! Renders the efficiency report as tables for a terminal.

use slicebook_accounting::display::MoneyFormat;
use slicebook_analysis::efficiency::{
    Efficiency, EfficiencyRow, FlowStep, FlowStepKind, FlowStepName, ServingWorkload,
    SetupPerformance, TokenCost, Utilization,
};
use slicebook_model::text::thousands;
use slicebook_render::{latency, percent};

use super::output::{synthetic_suffix, text_table};

const UNKNOWN: &str = "unknown";
/// From this coverage on, a utilization is shown without it.
const FULL_COVERAGE: f64 = 0.995;

/// All tables that have rows, under one title.
pub fn render(efficiency: &Efficiency) -> String {
    let Efficiency { from, to, synthetic, heatmap, .. } = efficiency;
    let tables = EfficiencyTables { efficiency, money: MoneyFormat::of(&efficiency.currency) };
    let mut sections = vec![
        format!("From {from} up to {to}{}", synthetic_suffix(*synthetic)),
        tables.groups(),
        tables.distribution(),
        heatmap.split.clone().unwrap_or_default(),
        tables.flow(),
        tables.savings(),
        tables.token_costs(),
        tables.queues(),
        tables.setup_changes(),
    ];
    sections.retain(|section| !section.is_empty());
    sections.join("\n\n") + "\n"
}

struct EfficiencyTables<'a> {
    efficiency: &'a Efficiency,
    money: MoneyFormat,
}

impl EfficiencyTables<'_> {
    fn groups(&self) -> String {
        let Efficiency { group_by, rows, total, .. } = self.efficiency;
        let name_columns = group_by.len().max(1);
        let mut headings: Vec<String> = group_by.iter().map(ToString::to_string).collect();
        headings.resize(name_columns, String::new());
        let figures =
            ["allocated", "utilization", "SM", "tensor", "bandwidth", "memory", "idle memory"];
        headings.extend(figures.map(String::from));
        let rows = rows.iter().chain([total]).map(|row| self.group_row(row, name_columns));
        text_table(&headings, name_columns, rows)
    }

    fn group_row(&self, row: &EfficiencyRow, name_columns: usize) -> Vec<String> {
        let mut cells: Vec<String> = row.group.iter().map(ToString::to_string).collect();
        if cells.is_empty() {
            cells.push("Total".into());
        }
        cells.resize(name_columns, String::new());
        cells.push(self.cost_or_gpu_hours(row.cost, row.gpu_hours));
        cells.extend(row.measures().map(|(_, measure)| utilization(measure)));
        cells.push(row.memory_idle_cost.map_or(UNKNOWN.into(), |cost| self.money.estimate(cost)));
        cells
    }

    /// How many devices are in each tenth of average utilization.
    fn distribution(&self) -> String {
        let heatmap = &self.efficiency.heatmap;
        if heatmap.mean.is_none() {
            return String::new();
        }
        let mut headings = vec!["average utilization".to_owned()];
        let mut counts = vec!["devices".to_owned()];
        for (tenth, count) in (1..).zip(heatmap.distribution) {
            headings.push(format!("to {}%", tenth * 10));
            counts.push(count.to_string());
        }
        text_table(&headings, 1, [counts])
    }

    fn flow(&self) -> String {
        let steps = &self.efficiency.flow;
        let unit = if steps[0].cost > 0.0 { "cost" } else { "GPU-hours" };
        let shown =
            steps.iter().filter(|step| step.kind == FlowStepKind::Stage || step.gpu_hours > 0.0);
        text_table(&["where it went", unit], 1, shown.map(|step| self.flow_row(step)))
    }

    fn flow_row(&self, step: &FlowStep) -> Vec<String> {
        let title = step.name.title();
        let amount = &step.shown;
        match step.kind {
            FlowStepKind::Stage if !self.efficiency.is_known(step.name) => {
                vec![title.into(), UNKNOWN.into()]
            }
            FlowStepKind::Stage if step.name == FlowStepName::Useful => {
                vec!["Useful (an estimate)".into(), amount.clone()]
            }
            FlowStepKind::Stage => vec![title.into(), amount.clone()],
            FlowStepKind::Unknown => vec![format!("  {title} (unknown)"), format!("−{amount}")],
            FlowStepKind::Loss => vec![format!("  {title}"), format!("−{amount}")],
        }
    }

    fn savings(&self) -> String {
        let mut rows = Vec::new();
        for saving in &self.efficiency.savings {
            let advice: Vec<&str> =
                saving.advice.iter().map(|advice| advice.title.as_str()).collect();
            // A workload's group is its cluster, namespace and name.
            let group = &saving.workload.group;
            rows.push(vec![
                format!("{}/{}", group[1], group[2]),
                advice.join("; "),
                self.cost_or_gpu_hours(saving.cost, saving.gpu_hours),
                percent(saving.workload.kernel.coverage),
            ]);
        }
        text_table(&["workload", "what to try, in order", "could save", "measured"], 2, rows)
    }

    fn token_costs(&self) -> String {
        let mut rows = Vec::new();
        for model in &self.efficiency.inference.models {
            if model.node_groups.len() > 1 {
                rows.push(self.token_cost_row(&model.model, "all", &model.total));
            }
            for group in &model.node_groups {
                rows.push(self.token_cost_row(&model.model, &group.node_group, &group.total));
            }
        }
        let headings = ["model", "node group", "tokens", "per million", "with idle", "scraped"];
        text_table(&headings, 2, rows)
    }

    fn token_cost_row(&self, model: &str, node_group: &str, cost: &TokenCost) -> Vec<String> {
        vec![
            model.into(),
            node_group.into(),
            cost.tokens.map_or("not counted".into(), |tokens| thousands(tokens as u128)),
            self.unit_price(cost.cost_per_million_tokens),
            self.unit_price(cost.cost_per_million_tokens_with_idle),
            percent(cost.coverage),
        ]
    }

    fn queues(&self) -> String {
        let rows = self.efficiency.inference.servers.iter().map(|server| {
            vec![
                server_name(server),
                server.verdict.title().into(),
                utilization(server.kernel),
                one_decimal(server.mean_queue),
                one_decimal(server.mean_batch),
            ]
        });
        text_table(&["server", "verdict", "utilization", "queue", "batch"], 2, rows)
    }

    fn setup_changes(&self) -> String {
        let mut rows = Vec::new();
        for server in &self.efficiency.inference.servers {
            for change in &server.changes {
                let mut row = vec![server_name(server), change.time.clone()];
                let before = self.setup_cells(&change.before);
                let after = self.setup_cells(&change.after);
                for (before, after) in before.iter().zip(after) {
                    row.push(format!("{before} → {after}"));
                }
                rows.push(row);
            }
        }
        text_table(&["server", "changed", "setup", "p99", "per million"], 3, rows)
    }

    fn setup_cells(&self, performance: &SetupPerformance) -> Vec<String> {
        vec![
            performance.setup.clone(),
            performance.p99.map_or(UNKNOWN.into(), latency),
            self.unit_price(performance.cost_per_million_tokens),
        ]
    }

    fn cost_or_gpu_hours(&self, cost: Option<f64>, gpu_hours: f64) -> String {
        match cost {
            Some(cost) => self.money.estimate(cost),
            None => format!("{gpu_hours:.1} GPU-h"),
        }
    }

    fn unit_price(&self, price: Option<f64>) -> String {
        price.map_or("–".into(), |price| self.money.unit_price(price))
    }
}

/// Such as "40%", or "40% of 75%" where only 75% was measured.
fn utilization(Utilization { value, coverage }: Utilization) -> String {
    match value {
        Some(value) if coverage < FULL_COVERAGE => {
            format!("{} of {}", percent(value), percent(coverage))
        }
        Some(value) => percent(value),
        None => UNKNOWN.into(),
    }
}

fn one_decimal(value: Option<f64>) -> String {
    value.map_or(UNKNOWN.into(), |value| format!("{value:.1}"))
}

fn server_name(server: &ServingWorkload) -> String {
    format!("{}/{}", server.namespace, server.workload)
}
