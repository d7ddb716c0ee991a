//! Cost per token, by model and node group.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_model::text::Text;
use slicebook_model::time::HOUR;

use crate::efficiency::sums::{Mean, Utilization, round_figure};

/// The token cost of one served model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ModelTokenCost {
    pub model: Text,
    #[serde(flatten)]
    pub total: TokenCost,
    pub node_groups: Vec<NodeGroupTokenCost>,
}

/// The token cost of a model on one group of nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeGroupTokenCost {
    pub cluster: Text,
    /// Its node pool, else its instance type, else its node.
    pub node_group: Text,
    #[serde(flatten)]
    pub total: TokenCost,
}

/// Tokens and their cost, over the time in which the servers were scraped.
///
/// A cost per token is `null` without tokens or without a price.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TokenCost {
    /// Generated tokens. `null` for Triton, which counts none.
    pub tokens: Option<f64>,
    pub gpu_hours: f64,
    pub cost: Option<f64>,
    pub cost_per_million_tokens: Option<f64>,
    /// With the pods' share of idle cost. Also `null` for viewers who may not see that.
    pub cost_per_million_tokens_with_idle: Option<f64>,
    /// The fraction of the servers' GPU-hours in which they were scraped.
    pub coverage: f64,
    /// GPU utilization.
    pub kernel: Utilization,
}

/// Running sums of tokens, and of the GPUs that were allocated while they were counted.
#[derive(Clone, Default)]
pub struct TokenSums {
    pub tokens: Option<f64>,
    pub scraped_gpu_hours: f64,
    pub cost: f64,
    pub cost_with_idle: f64,
    pub has_unpriced: bool,
    /// Whether scraped or not.
    pub allocated_gpu_hours: f64,
    pub utilization: Mean,
}

impl TokenSums {
    pub fn merge(&mut self, other: &TokenSums) {
        if let Some(tokens) = other.tokens {
            *self.tokens.get_or_insert(0.0) += tokens;
        }
        self.scraped_gpu_hours += other.scraped_gpu_hours;
        self.cost += other.cost;
        self.cost_with_idle += other.cost_with_idle;
        self.has_unpriced |= other.has_unpriced;
        self.allocated_gpu_hours += other.allocated_gpu_hours;
        self.utilization.merge(other.utilization);
    }

    fn per_million_tokens(&self, cost: f64) -> Option<f64> {
        let tokens = self.tokens?;
        (tokens >= 0.5 && !self.has_unpriced).then(|| round_figure(cost / tokens * 1e6))
    }

    pub fn cost_per_million_tokens(&self) -> Option<f64> {
        self.per_million_tokens(self.cost)
    }

    fn fraction_of_allocated(&self, gpu_hours: f64) -> f64 {
        round_figure((gpu_hours / self.allocated_gpu_hours.max(1e-12)).min(1.0))
    }

    pub fn scrape_coverage(&self) -> f64 {
        self.fraction_of_allocated(self.scraped_gpu_hours)
    }

    pub fn gpu_utilization(&self) -> Utilization {
        Utilization {
            value: self.utilization.value().map(round_figure),
            coverage: self.fraction_of_allocated(self.utilization.weight / HOUR as f64),
        }
    }

    fn to_token_cost(&self, may_see_idle: bool) -> TokenCost {
        let with_idle =
            if may_see_idle { self.per_million_tokens(self.cost_with_idle) } else { None };
        TokenCost {
            tokens: self.tokens.map(f64::round),
            gpu_hours: round_figure(self.scraped_gpu_hours),
            cost: (!self.has_unpriced).then(|| round_figure(self.cost)),
            cost_per_million_tokens: self.cost_per_million_tokens(),
            cost_per_million_tokens_with_idle: with_idle,
            coverage: self.scrape_coverage(),
            kernel: self.gpu_utilization(),
        }
    }
}

/// Token sums by model, and then by cluster and node group.
pub type SumsByModel<'a> = BTreeMap<&'a str, BTreeMap<(&'a Text, &'a Text), TokenSums>>;

fn most_expensive_first(a: &TokenCost, b: &TokenCost) -> Ordering {
    (b.cost, b.gpu_hours).partial_cmp(&(a.cost, a.gpu_hours)).unwrap_or(Ordering::Equal)
}

/// The models and their node groups, the most expensive first.
pub fn model_costs(by_model: &SumsByModel, may_see_idle: bool) -> Vec<ModelTokenCost> {
    let mut models = Vec::new();
    for (&model, by_node_group) in by_model {
        let mut total = TokenSums::default();
        let mut node_groups = Vec::new();
        for (&(cluster, node_group), sums) in by_node_group {
            total.merge(sums);
            node_groups.push(NodeGroupTokenCost {
                cluster: cluster.clone(),
                node_group: node_group.clone(),
                total: sums.to_token_cost(may_see_idle),
            });
        }
        node_groups.sort_by(|a, b| most_expensive_first(&a.total, &b.total));
        let total = total.to_token_cost(may_see_idle);
        models.push(ModelTokenCost { model: model.into(), total, node_groups });
    }
    models.sort_by(|a, b| most_expensive_first(&a.total, &b.total));
    models
}
