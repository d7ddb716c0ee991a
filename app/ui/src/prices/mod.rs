//! The Prices page: what each node type costs and why, and the user's own prices.

mod currency;
mod row_form;
mod split;
mod spot;
mod tables;

use leptos::prelude::*;
use leptos::task::spawn_local;
use slicebook_accounting::cost_model::Provenance;
use slicebook_accounting::price::PriceEdit;
use slicebook_api::{Endpoint, Overview, PriceList, RequestUrl};
use slicebook_render::Address;
use web_sys::{Blob, File};

use crate::app::{App, app};
use crate::asking::{Latest, Panel, ask};
use crate::parts::{Download, ErrorNotice, FileButton, Icon, IconShape};
use row_form::{PriceDraft, RowForm};

/// Sends edits of the prices that the page shows.
#[derive(Clone, Copy)]
struct PriceEditor {
    app: App,
    latest: Latest<PriceList>,
}

fn editor() -> PriceEditor {
    expect_context()
}

impl PriceEditor {
    async fn send(self, endpoint: Endpoint, body: Blob) -> Result<(), String> {
        let seen = self.latest.get_untracked().map(|latest| latest.answer.revision.clone());
        self.app.finish_edit(self.app.source().edit(endpoint, body, seen.as_deref()).await)?;
        self.app.show_status("Prices saved. Every figure now uses them.");
        Ok(())
    }

    /// Either runs `on_saved`, or shows why the edit was refused.
    fn save(
        self,
        edit: &PriceEdit,
        cause: RwSignal<Option<String>>,
        on_saved: impl FnOnce() + 'static,
    ) {
        let body = crate::source::json(edit);
        spawn_local(async move {
            let outcome = self.send(Endpoint::Prices, body).await;
            _ = cause.try_set(outcome.map(|()| on_saved()).err());
        });
    }
}

#[component]
pub fn PricesPage() -> impl IntoView {
    let app = app();
    let (latest, progress) = ask::<PriceList>(Endpoint::Prices, Address::default);
    let editor = PriceEditor { app, latest };
    provide_context(editor);
    let draft = RwSignal::new(None::<PriceDraft>);
    let is_choosing_currency = RwSignal::new(false);
    let cause = RwSignal::new(None);
    let is_splitting = RwSignal::new(false);
    let is_naming_spot = RwSignal::new(false);
    let upload = move |files: Vec<File>| {
        let Some(file) = files.into_iter().next() else { return };
        spawn_local(async move {
            let outcome = editor.send(Endpoint::PricesCsv, file.clone().into()).await;
            _ = cause.try_set(
                outcome.err().map(|cause| format!("nothing was changed. {}: {cause}", file.name())),
            );
        });
    };
    let keeping = match expect_context::<std::sync::Arc<Overview>>().provenance {
        Provenance::Database => "A change is stored, and reprices all history at once.",
        _ => {
            "A change reprices everything at once, but is not stored. Download your prices to keep them."
        }
    };
    let currency =
        move || latest.get().map(|latest| latest.answer.currency.to_string()).unwrap_or_default();
    let csv = || {
        (
            "prices.csv".to_owned(),
            RequestUrl { endpoint: Endpoint::PricesCsv, address: Address::default() },
        )
    };
    let currency_form = move || {
        let prices = latest.get_untracked().filter(|_| is_choosing_currency.get())?;
        Some(
            view! { <currency::CurrencyForm prices=prices.answer.clone() is_open=is_choosing_currency /> },
        )
    };
    view! {
        <div class="heading">
            <div>
                <h1>"Prices"</h1>
                <p class="muted">{keeping}</p>
            </div>
            <div class="actions">
                <Download label="Download" file=csv />
                <Show when=move || app.may_edit()>
                    <FileButton label="Upload CSV" on_files=upload />
                    <button on:click=move |_| {
                        is_choosing_currency.set(true)
                    }>"Currency: "{currency}</button>
                    <button on:click=move |_| {
                        is_splitting.set(true)
                    }>
                        "Split: "
                        {move || {
                            latest
                                .get()
                                .map(|latest| {
                                    latest
                                        .answer
                                        .split
                                        .to_string()
                                        .replace("weights:", "by weight, ")
                                })
                        }}
                    </button>
                    <button on:click=move |_| is_naming_spot.set(true)>"Spot labels"</button>
                    <button
                        class="primary"
                        on:click=move |_| draft.set(Some(PriceDraft::default()))
                    >
                        <Icon shape=IconShape::Plus />
                        "Add a price"
                    </button>
                </Show>
            </div>
        </div>
        <ErrorNotice cause />
        <Panel progress>
            {move || latest.get().map(|latest| tables::uncounted(&latest.answer, draft, cause))}
            {move || latest.get().map(|latest| tables::node_types(&latest.answer, draft))}
            {move || latest.get().map(|latest| tables::own_rows(&latest.answer, draft))}
        </Panel>
        {move || {
            draft
                .get()
                .map(|start| {
                    view! {
                        <RowForm
                            start
                            currency=untrack(currency)
                            on_close=move || draft.set(None)
                        />
                    }
                })
        }}
        {move || {
            is_splitting
                .get()
                .then(|| latest.get_untracked())
                .flatten()
                .map(|latest| {
                    view! { <split::SplitForm split=latest.answer.split is_open=is_splitting /> }
                })
        }}
        {move || {
            is_naming_spot
                .get()
                .then(|| latest.get_untracked())
                .flatten()
                .map(|latest| {
                    view! {
                        <spot::SpotForm
                            labels=latest.answer.spot_labels.clone()
                            is_open=is_naming_spot
                        />
                    }
                })
        }}
        {move || is_choosing_currency.get().then(|| untrack(currency_form))}
    }
}
