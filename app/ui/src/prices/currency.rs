//! The dialog that sets the currency of all figures, and its exchange rates to the US dollar.

use leptos::prelude::*;
use slicebook_accounting::price::{PriceEdit, USD};
use slicebook_api::PriceList;

use super::editor::editor;
use crate::parts::{Dialog, DialogForm, Submission};

pub fn dialog(prices: &PriceList, on_close: Callback<()>) -> AnyView {
    let editor = editor();
    let submission = Submission::new();
    let saved_code = prices.currency.to_string();
    let saved_rates = prices.exchange_rates.join("\n");
    let code = RwSignal::new(saved_code.clone());
    let rates = RwSignal::new(saved_rates.clone());

    let change_code = move |event| {
        code.set(event_target_value(&event));
        // Rates belong to one currency, and would be wrong for another.
        let is_saved_code = code.read().trim().eq_ignore_ascii_case(&saved_code);
        rates.set(if is_saved_code { saved_rates.clone() } else { String::new() });
    };
    let save = move || {
        let typed = rates.get();
        let exchange_rates =
            typed.lines().filter(|line| !line.trim().is_empty()).map(String::from).collect();
        let edit = PriceEdit::Currency { code: code.get(), exchange_rates };
        editor.save(&edit, submission.error, on_close);
    };
    view! {
        <Dialog title="Currency" on_close>
            <DialogForm submission verb="Save" on_submit=save on_close>
                <label class="field">
                    "Currency code"
                    <input
                        name="code"
                        required
                        maxlength="3"
                        autofocus
                        placeholder="EUR"
                        value=code.get_untracked()
                        on:input=change_code
                    />
                </label>
                <label class="field" hidden=move || code.read().trim().eq_ignore_ascii_case(USD)>
                    "One US dollar is worth"
                    <textarea name="rates" rows="3" bind:value=rates></textarea>
                    <small>
                        "List prices are in dollars. Write one rate, such as 0.92, or a line for \
                         each month from which it applies, such as 2026-11=0.92."
                    </small>
                </label>
            </DialogForm>
        </Dialog>
    }
    .into_any()
}
