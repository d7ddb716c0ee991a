//! The Prices page: what each node type costs and why, and the user's own prices.

mod currency;
mod editor;
mod row_form;
mod split;
mod spot;
mod tables;

use std::sync::Arc;

use leptos::prelude::*;
use slicebook_accounting::cost_model::Provenance;
use slicebook_accounting::price::PriceSplit;
use slicebook_api::{Endpoint, Overview, PriceList, RequestUrl};
use slicebook_render::Address;

use crate::app::app;
use crate::asking::{Panel, ask};
use crate::parts::{Download, ErrorNotice, FileButton, Icon, IconShape};
use editor::PriceEditor;
use row_form::{PriceDialog, PriceDraft};

/// A dialog for a setting that applies to all prices.
#[derive(Clone, Copy)]
enum SettingDialog {
    Currency,
    Split,
    SpotLabels,
}

#[component]
pub fn PricesPage() -> impl IntoView {
    let app = app();
    let (latest, progress) = ask::<PriceList>(Endpoint::Prices, Address::default);
    let editor = PriceEditor::new(latest);
    provide_context(editor);
    let draft = RwSignal::new(None::<PriceDraft>);
    let open_dialog = RwSignal::new(None::<SettingDialog>);
    let error = RwSignal::new(None);

    let subtitle = match expect_context::<Arc<Overview>>().provenance {
        Provenance::Database => "A change is stored, and reprices all history at once.",
        Provenance::Demo | Provenance::Files => {
            "A change reprices everything at once, but is not stored. Download your prices to \
             keep them."
        }
    };
    let currency = move || latest.get().map(|loaded| loaded.answer.currency.to_string());
    let split = move || latest.get().map(|loaded| split_label(loaded.answer.split));
    let open = move |dialog| move |_| open_dialog.set(Some(dialog));
    let price_dialog = move || {
        let start = draft.get()?;
        let currency = untrack(currency).unwrap_or_default();
        Some(view! { <PriceDialog start currency on_close=move || draft.set(None) /> })
    };
    // A dialog starts from the prices as they were when it was opened, and keeps what is typed.
    let settings = move || {
        let dialog = open_dialog.get()?;
        let loaded = latest.get_untracked()?;
        let close = Callback::new(move |()| _ = open_dialog.try_set(None));
        Some(untrack(|| setting_dialog(dialog, &loaded.answer, close)))
    };
    view! {
        <div class="heading">
            <div><h1>"Prices"</h1><p class="muted">{subtitle}</p></div>
            <div class="actions">
                <Download label="Download" file=price_file />
                <Show when=move || app.may_edit()>
                    <FileButton
                        label="Upload CSV"
                        on_files=move |files| editor.upload(files, error)
                    />
                    <button on:click=open(SettingDialog::Currency)>"Currency: "{currency}</button>
                    <button on:click=open(SettingDialog::Split)>"Split: "{split}</button>
                    <button on:click=open(SettingDialog::SpotLabels)>"Spot labels"</button>
                    <button
                        class="primary"
                        on:click=move |_| draft.set(Some(PriceDraft::default()))
                    >
                        <Icon shape=IconShape::Plus />"Add a price"
                    </button>
                </Show>
            </div>
        </div>
        <ErrorNotice cause=error />
        <Panel progress>
            {move || latest.get().map(|loaded| tables::price_tables(&loaded.answer, draft, error))}
        </Panel>
        {price_dialog}
        {settings}
    }
}

fn price_file() -> (String, RequestUrl) {
    ("prices.csv".into(), RequestUrl { endpoint: Endpoint::PricesCsv, address: Address::default() })
}

fn split_label(split: PriceSplit) -> String {
    match split {
        PriceSplit::Percent([gpu, cpu, ram]) => format!("{gpu}/{cpu}/{ram}"),
        PriceSplit::Weights([gpu, cpu, ram]) => format!("by weight, {gpu}/{cpu}/{ram}"),
    }
}

fn setting_dialog(dialog: SettingDialog, prices: &PriceList, close: Callback<()>) -> AnyView {
    match dialog {
        SettingDialog::Currency => currency::dialog(prices, close),
        SettingDialog::Split => split::dialog(prices.split, close),
        SettingDialog::SpotLabels => spot::dialog(&prices.spot_labels, close),
    }
}
