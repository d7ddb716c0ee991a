//! The dialog that sets one price row. The engine checks it as it does a row of a price file.

use std::collections::BTreeMap;

use leptos::prelude::*;
use slicebook_accounting::price::{PriceColumn, PriceEdit};

use super::editor::editor;
use crate::parts::{Dialog, ErrorNotice};

/// The columns that select the nodes that a price is for.
pub const SELECTOR_COLUMNS: [PriceColumn; 9] = [
    PriceColumn::InstanceType,
    PriceColumn::GpuModel,
    PriceColumn::Region,
    PriceColumn::CapacityType,
    PriceColumn::Cluster,
    PriceColumn::Node,
    PriceColumn::NodePool,
    PriceColumn::NodeLabel,
    PriceColumn::Resource,
];

/// A price row as text, by column.
pub type PriceCells = BTreeMap<PriceColumn, String>;

/// What the dialog starts with.
#[derive(Clone, Default)]
pub struct PriceDraft {
    pub cells: PriceCells,
    /// Where the price comes from, if it is only a suggestion.
    pub borrowed_from: Option<String>,
    /// The cells are those of a stored row, which saving replaces.
    pub is_stored: bool,
    /// The cells describe the price that already applies, so saving them unchanged does nothing.
    pub is_in_force: bool,
}

pub fn column_title(column: PriceColumn) -> &'static str {
    match column {
        PriceColumn::Node => "Node",
        PriceColumn::NodePool => "Node pool",
        PriceColumn::NodeLabel => "Node label",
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
        PriceColumn::VcpuHourly => "Per vCPU-hour",
        PriceColumn::GibHourly => "Per GiB-hour",
        PriceColumn::Currency => "Currency",
        PriceColumn::Gpus => "GPUs in a node",
        PriceColumn::From => "From",
        PriceColumn::To => "Ends",
    }
}

fn selector_hint(column: PriceColumn) -> &'static str {
    if column == PriceColumn::NodeLabel { "any, or KEY=VALUE" } else { "any" }
}

/// A price row as it is being typed.
#[derive(Clone, Copy)]
struct PriceFields {
    amount: RwSignal<String>,
    /// Which of the price columns the amount goes in.
    amount_column: RwSignal<PriceColumn>,
    other_cells: RwSignal<PriceCells>,
}

impl PriceFields {
    fn new(mut cells: PriceCells, currency: String) -> PriceFields {
        let default_column = if cells.contains_key(&PriceColumn::Resource) {
            PriceColumn::GpuHourly
        } else {
            PriceColumn::NodeHourly
        };
        let amount_column = PriceColumn::PRICES
            .into_iter()
            .find(|column| cells.contains_key(column))
            .unwrap_or(default_column);
        let amount = cells.remove(&amount_column).unwrap_or_default();
        cells.entry(PriceColumn::Currency).or_insert(currency);
        PriceFields {
            amount: RwSignal::new(amount),
            amount_column: RwSignal::new(amount_column),
            other_cells: RwSignal::new(cells),
        }
    }

    fn to_cells(self) -> PriceCells {
        let mut cells = self.other_cells.get_untracked();
        cells.insert(self.amount_column.get_untracked(), self.amount.get_untracked());
        cells.retain(|_, cell| !cell.trim().is_empty());
        cells
    }

    fn amount_inputs(self) -> impl IntoView {
        let PriceFields { amount, amount_column, .. } = self;
        let options = PriceColumn::PRICES.map(|column| {
            let is_selected = column == amount_column.get_untracked();
            let title = column_title(column);
            view! { <option value=column.name() selected=is_selected>{title}</option> }
        });
        let choose = move |event| {
            if let Ok(column) = event_target_value(&event).parse() {
                amount_column.set(column);
            }
        };
        view! {
            <label class="field">
                "Amount"<input name="amount" inputmode="decimal" autofocus bind:value=amount />
            </label>
            <label class="field">"Unit"<select on:change=choose>{options}</select></label>
        }
    }

    fn input(self, column: PriceColumn, placeholder: &'static str) -> impl IntoView {
        let cells = self.other_cells;
        view! {
            <label class="field">
                {column_title(column)}
                <input
                    name=column.name()
                    placeholder=placeholder
                    spellcheck="false"
                    value=cells.read_untracked().get(&column).cloned()
                    on:input=move |event| {
                        cells.write().insert(column, event_target_value(&event));
                    }
                />
            </label>
        }
    }
}

#[component]
pub fn PriceDialog(
    start: PriceDraft,
    currency: String,
    #[prop(into)] on_close: Callback<()>,
) -> impl IntoView {
    let editor = editor();
    let error = RwSignal::new(None);
    let stored_row = start.is_stored.then(|| start.cells.clone());
    let fields = PriceFields::new(start.cells, currency);
    let row_in_force = start.is_in_force.then(|| fields.to_cells());

    let remove_button = stored_row.clone().map(|row| {
        let remove = move |_| editor.save(&PriceEdit::Remove(row.clone()), error, on_close);
        view! {
            <button type="button" class="separated" on:click=remove>"Remove this price"</button>
        }
    });
    let submit = move |event: leptos::ev::SubmitEvent| {
        event.prevent_default();
        let row = fields.to_cells();
        if row_in_force.as_ref() == Some(&row) {
            on_close.run(());
            return;
        }
        let edit = match stored_row.clone() {
            Some(old) => PriceEdit::Replace([old, row]),
            None => PriceEdit::Set(row),
        };
        editor.save(&edit, error, on_close);
    };
    let suggestion = start.borrowed_from.map(|origin| {
        let text = format!("To start from, this is the {origin}. Yours may differ.");
        view! { <div class="notice"><p>{text}</p></div> }
    });
    view! {
        <Dialog title="Set a price" on_close>
            <form on:submit=submit>
                {suggestion}
                <div class="fields">
                    {fields.amount_inputs()}
                    {fields.input(PriceColumn::Currency, "")}
                </div>
                <fieldset>
                    <legend>"For nodes without GPUs, or added to a price per GPU"</legend>
                    <div class="fields">
                        {PriceColumn::UNIT_RATES.map(|column| fields.input(column, "none"))}
                    </div>
                </fieldset>
                <fieldset>
                    <legend>"For the nodes that match all of these"</legend>
                    <div class="fields">
                        {SELECTOR_COLUMNS.map(|column| fields.input(column, selector_hint(column)))}
                    </div>
                </fieldset>
                <fieldset>
                    <legend>"Optional"</legend>
                    <div class="fields">
                        {fields.input(PriceColumn::From, "always, or a date")}
                        {fields.input(PriceColumn::To, "never, or a date")}
                        {fields.input(PriceColumn::Gpus, "as detected")}
                    </div>
                </fieldset>
                <ErrorNotice cause=error />
                <footer>
                    {remove_button}
                    <button type="button" on:click=move |_| on_close.run(())>"Cancel"</button>
                    <button class="primary">"Save"</button>
                </footer>
            </form>
        </Dialog>
    }
}
