//! Sets one price row. The engine checks it, as it does a price file's.

use std::collections::BTreeMap;

use leptos::prelude::*;
use slicebook_accounting::price::{PriceColumn, PriceEdit};

use super::editor;
use crate::parts::{Dialog, ErrorNotice};

pub const MATCHING: [PriceColumn; 7] = [
    PriceColumn::InstanceType,
    PriceColumn::GpuModel,
    PriceColumn::Region,
    PriceColumn::CapacityType,
    PriceColumn::Cluster,
    PriceColumn::Node,
    PriceColumn::Resource,
];

#[derive(Clone, Default)]
pub struct PriceDraft {
    pub cells: BTreeMap<PriceColumn, String>,
    /// Where its price is from, if that is only a start.
    pub borrowed_from: Option<String>,
    /// The cells are those of a stored row, which saving replaces.
    pub is_stored: bool,
    /// They say what holds already, so saving them untouched changes nothing.
    pub is_in_force: bool,
}

pub fn title(column: PriceColumn) -> &'static str {
    match column {
        PriceColumn::Node => "Node",
        PriceColumn::InstanceType => "Instance type",
        PriceColumn::GpuModel => "GPU model",
        PriceColumn::Resource => "Resource",
        PriceColumn::CapacityType => "Capacity",
        PriceColumn::Region => "Region",
        PriceColumn::Cluster => "Cluster",
        PriceColumn::NodeHourly => "per node-hour",
        PriceColumn::NodeMonthly => "per node-month",
        PriceColumn::GpuHourly => "per GPU-hour",
        PriceColumn::DiscountPercent => "% off the list price",
        PriceColumn::Currency => "Currency",
        PriceColumn::Gpus => "GPUs in a node",
        PriceColumn::From => "From",
    }
}

#[component]
pub fn RowForm(
    start: PriceDraft,
    currency: String,
    #[prop(into)] on_close: Callback<()>,
) -> impl IntoView {
    let stored = StoredValue::new(start.is_stored.then(|| start.cells.clone()));
    let editor = editor();
    let cause = RwSignal::new(None);
    let mut cells = start.cells;
    let usual_kind = if cells.contains_key(&PriceColumn::Resource) {
        PriceColumn::GpuHourly
    } else {
        PriceColumn::NodeHourly
    };
    let kind = RwSignal::new(
        PriceColumn::PRICES.into_iter().find(|kind| cells.contains_key(kind)).unwrap_or(usual_kind),
    );
    let amount = RwSignal::new(cells.remove(&kind.get_untracked()).unwrap_or_default());
    cells.entry(PriceColumn::Currency).or_insert(currency);
    let cells = RwSignal::new(cells);
    let field = move |column: PriceColumn, placeholder: &'static str| {
        view! {
            <label class="field" class:whole-row=column == PriceColumn::Resource>
                {title(column)}
                <input
                    name=column.name()
                    placeholder=placeholder
                    spellcheck="false"
                    value=cells.read_untracked().get(&column).cloned()
                    on:input=move |event| {
                        _ = cells.write().insert(column, event_target_value(&event));
                    }
                />
            </label>
        }
    };
    let apply = move |edit| editor.save(&edit, cause, move || _ = on_close.try_run(()));
    let typed = move || {
        let mut row = cells.get();
        row.insert(kind.get(), amount.get());
        row.retain(|_, cell| !cell.trim().is_empty());
        row
    };
    let untouched = start.is_in_force.then(|| untrack(typed));
    let submit = move |event: leptos::ev::SubmitEvent| {
        event.prevent_default();
        let row = typed();
        if untouched.as_ref() == Some(&row) {
            return on_close.run(());
        }
        apply(match stored.get_value() {
            Some(old) => PriceEdit::Replace([old, row]),
            None => PriceEdit::Set(row),
        });
    };
    let remove = stored.get_value().map(|old| {
        view! {
            <button
                type="button"
                class="apart"
                on:click=move |_| apply(PriceEdit::Remove(old.clone()))
            >
                "Remove this price"
            </button>
        }
    });
    let option = move |column: PriceColumn| {
        view! {
            <option value=column.name() selected=column == kind.get_untracked()>
                {title(column)}
            </option>
        }
    };
    let borrowed = start.borrowed_from.map(|from| {
        view! {
            <div class="notice">
                <p>{format!("To start from, this is the {from}. Yours may differ.")}</p>
            </div>
        }
    });
    view! {
        <Dialog title="Set a price" on_close>
            <form on:submit=submit>
                {borrowed} <div class="fields">
                    <label class="field">
                        "Amount"
                        <input name="amount" inputmode="decimal" autofocus bind:value=amount />
                    </label>
                    <label class="field">
                        "Meaning"
                        <select on:change=move |event| {
                            _ = event_target_value(&event).parse().map(|column| kind.set(column));
                        }>{PriceColumn::PRICES.map(option)}</select>
                    </label>
                    {field(PriceColumn::Currency, "")}
                </div> <fieldset>
                    <legend>"For the nodes that match all of these"</legend>
                    <div class="fields">{MATCHING.map(|column| field(column, "any"))}</div>
                </fieldset> <fieldset>
                    <legend>"Optional"</legend>
                    <div class="fields">
                        {field(PriceColumn::From, "always, or 2026-11-01")}
                        {field(PriceColumn::Gpus, "as detected")}
                    </div>
                </fieldset> <ErrorNotice cause />
                <footer>
                    {remove} <button type="button" on:click=move |_| on_close.run(())>
                        "Cancel"
                    </button> <button class="primary">"Save"</button>
                </footer>
            </form>
        </Dialog>
    }
}
