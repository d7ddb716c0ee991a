//! Chooses the currency of the books, and what a dollar is worth in it.

use leptos::prelude::*;
use slicebook_accounting::price::{PriceEdit, USD};
use slicebook_api::PriceList;

use super::editor;
use crate::parts::{Dialog, ErrorNotice};

#[component]
pub fn CurrencyForm(prices: PriceList, is_open: RwSignal<bool>) -> impl IntoView {
    let editor = editor();
    let cause = RwSignal::new(None);
    let code = RwSignal::new(prices.currency.to_string());
    let rates = RwSignal::new(prices.exchange_rates.join("\n"));
    let is_dollars = move || code.read().trim().eq_ignore_ascii_case(USD);
    // Rates belong to one currency, and would be wrong for the next.
    let retype = move |event| {
        code.set(event_target_value(&event));
        let is_same = code.read().trim().eq_ignore_ascii_case(&prices.currency);
        rates.set(if is_same { prices.exchange_rates.join("\n") } else { String::new() });
    };
    let submit = move |event: leptos::ev::SubmitEvent| {
        event.prevent_default();
        let exchange_rates =
            rates.read().lines().filter(|line| !line.trim().is_empty()).map(String::from).collect();
        editor.save(&PriceEdit::Currency { code: code.get(), exchange_rates }, cause, move || {
            _ = is_open.try_set(false)
        });
    };
    view! {
        <Dialog title="Currency" on_close=move || is_open.set(false)>
            <form on:submit=submit>
                <label class="field">
                    "Keep the books in"
                    <input
                        name="code"
                        required
                        maxlength="3"
                        autofocus
                        placeholder="EUR"
                        value=code.get_untracked()
                        on:input=retype
                    />
                </label>
                <label class="field" hidden=is_dollars>
                    "One US dollar is worth"
                    <textarea name="rates" rows="3" bind:value=rates></textarea>
                    <small>
                        "List prices are in dollars. Write one rate, such as 0.92, or a line for each month from which it holds, such as 2026-11=0.92."
                    </small>
                </label>
                <ErrorNotice cause />
                <footer>
                    <button type="button" on:click=move |_| is_open.set(false)>
                        "Cancel"
                    </button>
                    <button class="primary">"Save"</button>
                </footer>
            </form>
        </Dialog>
    }
}
