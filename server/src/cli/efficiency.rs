//! `slicebook efficiency`

use anyhow::Result;
use clap::{Args, ValueEnum};
use slicebook_accounting::display::MoneyFormat;
use slicebook_analysis::efficiency::{
    self, EfficiencyRow, FlowStepKind, SetupPerformance, TokenCost, Utilization,
};
use slicebook_api::{Endpoint, RequestUrl};
use slicebook_model::text::Text;
use slicebook_render::Address;
use slicebook_render::{latency, percent};

use super::printable;
use super::report::SelectionOptions;
use super::source::SourceOptions;
use super::table::listing;

const TABLE_ROWS: usize = 20;
const UNKNOWN: &str = "unknown";

#[derive(Args)]
pub struct EfficiencyCommand {
    #[command(flatten)]
    source: SourceOptions,
    #[command(flatten)]
    selection: SelectionOptions,
    /// How many times the throughput continuous batching gives [default: 2]
    #[arg(long, env = "SLICEBOOK_BATCHING_GAIN", value_name = "TIMES")]
    batching_gain: Option<String>,
    /// What is added to a workload's memory peak before a slice is advised [default: 15]
    #[arg(long, env = "SLICEBOOK_HEADROOM", value_name = "PERCENT")]
    headroom: Option<String>,
    /// The most rows in each list [default: 20 in a table, 25 in HTML, else all]
    #[arg(long, env = "SLICEBOOK_ROWS", value_name = "COUNT")]
    rows: Option<usize>,
    #[arg(long, env = "SLICEBOOK_FORMAT", default_value = "table", ignore_case = true)]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Table,
    /// A line for each group
    Csv,
    Json,
    /// One file, with the heatmap
    Html,
}

impl EfficiencyCommand {
    pub async fn run(self) -> Result<()> {
        let rows = self.rows.or((self.format == Format::Table).then_some(TABLE_ROWS));
        let mut query = Address { rows, ..self.selection.query(&self.source)? };
        self.batching_gain.iter().try_for_each(|times| query.set("batching_gain", times))?;
        self.headroom.iter().try_for_each(|percent| query.set("headroom", percent))?;
        let endpoint = if self.format == Format::Html {
            Endpoint::EfficiencyHtml
        } else {
            Endpoint::Efficiency
        };
        let body = self.source.ask(&RequestUrl { endpoint, address: query }).await?;
        if self.format == Format::Html {
            return super::print(&body);
        }
        let figures: efficiency::Efficiency = super::source::read(&body)?;
        super::print(&match self.format {
            Format::Table => {
                Tables { figures: &figures, money: MoneyFormat::of(&figures.currency) }.all()
            }
            Format::Csv => figures.to_csv(),
            _ => serde_json::to_string_pretty(&figures)? + "\n",
        })?;
        let cut =
            figures.has_more.then(|| "Some lists are cut short. Ask for more with --rows.".into());
        for note in figures.notes.iter().chain(&cut) {
            eprintln!("note: {}", printable(note));
        }
        Ok(())
    }
}

struct Tables<'a> {
    figures: &'a efficiency::Efficiency,
    money: MoneyFormat,
}

fn measure(Utilization { value, coverage }: Utilization) -> String {
    match value {
        Some(value) if coverage < 0.995 => format!("{} of {}", percent(value), percent(coverage)),
        Some(value) => percent(value),
        None => UNKNOWN.into(),
    }
}

fn path(group: &[Text]) -> String {
    format!("{}/{}", group[1], group[2])
}

impl Tables<'_> {
    fn amount(&self, cost: Option<f64>, gpu_hours: f64) -> String {
        cost.map_or_else(|| format!("{gpu_hours:.1} GPU-h"), |cost| self.money.estimate(cost))
    }

    fn price(&self, price: Option<f64>) -> String {
        price.map_or("–".into(), |price| self.money.unit_price(price))
    }

    fn all(&self) -> String {
        let efficiency::Efficiency { from, to, synthetic, heatmap, .. } = self.figures;
        let title =
            format!("From {from} up to {to}{}", if *synthetic { " (synthetic data)" } else { "" });
        let tenths = (0..10).map(|tenth| format!("to {}%", tenth * 10 + 10)).collect::<Vec<_>>();
        let headings: Vec<&str> =
            ["kernel average"].into_iter().chain(tenths.iter().map(String::as_str)).collect();
        let counts = ["devices".into()]
            .into_iter()
            .chain(heatmap.distribution.map(|count| count.to_string()));
        let distribution = listing(&headings, 1, heatmap.mean.map(|_| counts.collect()));
        let parts = [
            title,
            self.groups(),
            distribution,
            heatmap.split.clone().unwrap_or_default(),
            self.flow(),
            self.savings(),
        ];
        let parts = parts.into_iter().chain(self.inference()).filter(|part| !part.is_empty());
        parts.collect::<Vec<_>>().join("\n\n") + "\n"
    }

    fn groups(&self) -> String {
        let efficiency::Efficiency { group_by, rows, total, .. } = self.figures;
        let mut names: Vec<String> = group_by.iter().map(ToString::to_string).collect();
        names.resize(names.len().max(1), String::new());
        let figures = ["held", "kernel", "SM", "tensor", "bandwidth", "memory", "idle memory"];
        let line = |row: &EfficiencyRow| {
            let mut cells: Vec<String> = if row.group.is_empty() {
                vec!["Total".into()]
            } else {
                row.group.iter().map(Text::to_string).collect()
            };
            cells.resize(names.len(), String::new());
            cells.push(self.amount(row.cost, row.gpu_hours));
            cells.extend(row.measures().map(|(_, own)| measure(own)));
            cells.push(
                row.memory_idle_cost.map_or(UNKNOWN.into(), |cost| self.money.estimate(cost)),
            );
            cells
        };
        let headings: Vec<&str> = names.iter().map(String::as_str).chain(figures).collect();
        listing(&headings, names.len(), rows.iter().chain([total]).map(line))
    }

    fn flow(&self) -> String {
        let steps = self
            .figures
            .flow
            .iter()
            .filter(|step| step.kind == FlowStepKind::Stage || step.gpu_hours > 0.0);
        let line = |step: &efficiency::FlowStep| match step.kind {
            FlowStepKind::Stage if !self.figures.is_known(step.name) => {
                vec![step.name.words().0.into(), UNKNOWN.into()]
            }
            FlowStepKind::Stage if step.name == efficiency::FlowStepName::Useful => {
                vec!["Useful (an estimate)".into(), step.shown.clone()]
            }
            FlowStepKind::Stage => vec![step.name.words().0.into(), step.shown.clone()],
            FlowStepKind::Unknown => {
                vec![format!("  {} (unknown)", step.name.words().0), format!("−{}", step.shown)]
            }
            FlowStepKind::Loss => {
                vec![format!("  {}", step.name.words().0), format!("−{}", step.shown)]
            }
        };
        listing(
            &["where it went", if self.figures.flow[0].cost > 0.0 { "cost" } else { "GPU-hours" }],
            1,
            steps.map(line),
        )
    }

    fn savings(&self) -> String {
        let line = |saving: &efficiency::Saving| {
            let advice: Vec<&str> =
                saving.advice.iter().map(|advice| advice.title.as_str()).collect();
            let workload = &saving.workload;
            vec![
                path(&workload.group),
                advice.join("; "),
                self.amount(saving.cost, saving.gpu_hours),
                percent(workload.kernel.coverage),
            ]
        };
        listing(
            &["workload", "what to try, in order", "could save", "measured"],
            2,
            self.figures.savings.iter().map(line),
        )
    }

    fn inference(&self) -> [String; 3] {
        let efficiency::Inference { models, servers } = &self.figures.inference;
        let costs = |model: &Text, group: &str, own: &TokenCost| {
            let tokens = own.tokens.map_or("not counted".into(), |tokens| {
                slicebook_model::text::thousands(tokens as u128)
            });
            let prices = [own.cost_per_million_tokens, own.cost_per_million_tokens_with_idle]
                .map(|price| self.price(price));
            [model.to_string(), group.into(), tokens]
                .into_iter()
                .chain(prices)
                .chain([percent(own.coverage)])
                .collect()
        };
        let by_group = models.iter().flat_map(|model| {
            let all =
                (model.node_groups.len() > 1).then(|| costs(&model.model, "all", &model.total));
            all.into_iter().chain(
                model
                    .node_groups
                    .iter()
                    .map(|group| costs(&model.model, &group.node_group, &group.total)),
            )
        });
        let decimal =
            |value: Option<f64>| value.map_or(UNKNOWN.into(), |value| format!("{value:.1}"));
        let name = |server: &efficiency::ServingWorkload| {
            format!("{}/{}", server.namespace, server.workload)
        };
        let verdicts = servers.iter().map(|server| {
            vec![
                name(server),
                server.verdict.words().0.into(),
                measure(server.kernel),
                decimal(server.mean_queue),
                decimal(server.mean_batch),
            ]
        });
        let changes = servers.iter().flat_map(|server| {
            server.changes.iter().map(move |change| {
                let both = |of: &dyn Fn(&SetupPerformance) -> String| {
                    format!("{} → {}", of(&change.before), of(&change.after))
                };
                let p99 = both(&|side| side.p99.map_or(UNKNOWN.into(), latency));
                vec![
                    name(server),
                    change.time.clone(),
                    both(&|side| side.setup.clone()),
                    p99,
                    both(&|side| self.price(side.cost_per_million_tokens)),
                ]
            })
        });
        [
            listing(
                &["model", "node group", "tokens", "per million", "with idle", "scraped"],
                2,
                by_group,
            ),
            listing(&["server", "verdict", "kernel", "queue", "batch"], 2, verdicts),
            listing(&["server", "changed", "setup", "p99", "per million"], 3, changes),
        ]
    }
}
