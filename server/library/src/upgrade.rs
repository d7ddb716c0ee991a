//! Upgrades the months that an older release closed, before anything else can change their cost.

use anyhow::Result;
use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::settings::MonthlyCharges;
use slicebook_accounting::statement::upgraded_months;
use tokio::task::block_in_place;

use crate::store::{Revisions, SettingsChange, SettingsUpdate, Store};

/// Returns whether anything was stored, by this process or by another that came first. `cost_model`
/// must be as of `based_on`.
pub async fn upgrade_months(
    store: &Store,
    cost_model: &CostModel,
    based_on: &Revisions,
) -> Result<bool> {
    let upgraded = block_in_place(|| upgraded_months(cost_model, crate::now()))?;
    if upgraded.is_empty() {
        return Ok(false);
    }
    let (months, descriptions): (Vec<MonthlyCharges>, Vec<String>) = upgraded.into_iter().unzip();
    let change = SettingsChange {
        update: SettingsUpdate::CloseMonths(months),
        based_on: based_on.clone(),
        author: "The upgrade".into(),
        description: descriptions.join(". "),
    };
    if let Err(error) = store.write(&[], Vec::new(), Some(&change)).await {
        let another_came_first = store.revisions().await?.settings != based_on.settings;
        if !another_came_first {
            return Err(error);
        }
    }
    Ok(true)
}
