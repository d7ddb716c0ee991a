//! The dialog that sets how a node's price is divided among GPU, CPU and RAM.

use leptos::prelude::*;
use slicebook_accounting::price::{PriceEdit, PriceSplit};

use super::editor::editor;
use crate::parts::{Dialog, DialogForm, SegmentedControl, Submission};

const PRESETS: [PriceSplit; 2] = [PriceSplit::USUAL, PriceSplit::AWS];
const PERCENT_LABELS: [&str; 3] = ["GPU, in %", "CPU, in %", "RAM, in %"];
const WEIGHT_LABELS: [&str; 3] = ["Each GPU", "Each vCPU", "Each GiB"];

/// A split as it is being typed.
#[derive(Clone, Copy)]
struct SplitFields {
    is_by_weight: RwSignal<bool>,
    /// For GPU, CPU and RAM.
    numbers: [RwSignal<String>; 3],
}

impl SplitFields {
    fn fill(self, split: PriceSplit) {
        let (PriceSplit::Percent(numbers) | PriceSplit::Weights(numbers)) = split;
        self.is_by_weight.set(matches!(split, PriceSplit::Weights(_)));
        for (field, number) in self.numbers.iter().zip(numbers) {
            field.set(number.to_string());
        }
    }

    /// Goes through the text form of `--split`, so that both are checked alike.
    fn parse(self) -> Result<PriceSplit, String> {
        let prefix = if self.is_by_weight.get() { "weights:" } else { "" };
        let numbers = self.numbers.map(|field| field.get()).join("/");
        format!("{prefix}{numbers}").parse()
    }

    fn input(self, index: usize) -> impl IntoView {
        let label = move || {
            if self.is_by_weight.get() { WEIGHT_LABELS[index] } else { PERCENT_LABELS[index] }
        };
        let number = self.numbers[index];
        view! {
            <label class="field">
                {label}<input required inputmode="decimal" bind:value=number />
            </label>
        }
    }
}

pub fn dialog(split: PriceSplit, on_close: Callback<()>) -> AnyView {
    let editor = editor();
    let submission = Submission::new();
    let fields = SplitFields {
        is_by_weight: RwSignal::new(false),
        numbers: std::array::from_fn(|_| RwSignal::new(String::new())),
    };
    fields.fill(split);
    let save = move || match fields.parse() {
        Ok(split) => editor.save(&PriceEdit::Split(split), submission.error, on_close),
        Err(cause) => submission.error.set(Some(cause)),
    };
    view! {
        <Dialog title="Price split" on_close>
            <DialogForm submission verb="Save" on_submit=save on_close>
                <p class="muted">
                    "It divides a node's price, and its lines in a bill. A price for a GPU-hour \
                     is all GPU."
                </p>
                <SegmentedControl
                    label="Preset"
                    titles=vec!["Percent: 95/3/2", "AWS's weights"]
                    chosen=Signal::derive(move || usize::from(fields.is_by_weight.get()))
                    on_choose=move |index: usize| fields.fill(PRESETS[index])
                />
                <div class="fields">{[0, 1, 2].map(|index| fields.input(index))}</div>
            </DialogForm>
        </Dialog>
    }
    .into_any()
}
