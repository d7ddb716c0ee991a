//! Chooses how a node's price is divided among GPU, CPU and RAM.

use leptos::prelude::*;
use slicebook_accounting::price::{PriceEdit, PriceSplit};

use super::editor;
use crate::parts::{Dialog, DialogForm, SegmentedControl, Submission};

#[component]
pub fn SplitForm(split: PriceSplit, is_open: RwSignal<bool>) -> impl IntoView {
    let editor = editor();
    let submission = Submission::new();
    let close = move || _ = is_open.try_set(false);
    let by_weight = RwSignal::new(false);
    let parts = [(); 3].map(|()| RwSignal::new(String::new()));
    let show = move |split: PriceSplit| {
        let (PriceSplit::Percent(numbers) | PriceSplit::Weights(numbers)) = split;
        by_weight.set(matches!(split, PriceSplit::Weights(_)));
        for (part, number) in parts.iter().zip(numbers) {
            part.set(number.to_string());
        }
    };
    show(split);
    let submit = move || match format!(
        "{}{}",
        if by_weight.get() { "weights:" } else { "" },
        parts.map(|part| part.get()).join("/")
    )
    .parse()
    {
        Ok(split) => editor.save(&PriceEdit::Split(split), submission.error, close),
        Err(cause) => submission.error.set(Some(cause)),
    };
    let field = move |place: usize| {
        let title = move || {
            [["GPU, in %", "CPU, in %", "RAM, in %"], ["Each GPU", "Each vCPU", "Each GiB"]]
                [usize::from(by_weight.get())][place]
        };
        view! {
            <label class="field">
                {title}<input required inputmode="decimal" bind:value=parts[place] />
            </label>
        }
    };
    view! {
        <Dialog title="Price split" on_close=close>
            <DialogForm submission verb="Save" on_submit=submit on_close=close>
                <p class="muted">
                    "It divides a node's price, and its lines in a bill. A price for a GPU-hour is all GPU."
                </p>
                <SegmentedControl
                    label="Preset"
                    titles=vec!["Percent: 95/3/2", "AWS's weights"]
                    chosen=Signal::derive(move || usize::from(by_weight.get()))
                    on_choose=move |index: usize| show([PriceSplit::USUAL, PriceSplit::AWS][index])
                />
                <div class="fields">{[0, 1, 2].map(field)}</div>
            </DialogForm>
        </Dialog>
    }
}
