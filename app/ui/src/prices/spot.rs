//! The dialog that lists the node labels that mark spot capacity.

use leptos::prelude::*;
use slicebook_accounting::price::{PriceEdit, SpotLabel};

use super::editor::editor;
use crate::parts::{Dialog, DialogForm, Submission};

pub fn dialog(labels: &[SpotLabel], on_close: Callback<()>) -> AnyView {
    let editor = editor();
    let submission = Submission::new();
    let lines: Vec<String> = labels.iter().map(ToString::to_string).collect();
    let typed = RwSignal::new(lines.join("\n"));
    let save = move || match parse_labels(&typed.get()) {
        Ok(labels) => editor.save(&PriceEdit::SpotLabels(labels), submission.error, on_close),
        Err(cause) => submission.error.set(Some(cause)),
    };
    view! {
        <Dialog title="Spot labels" on_close>
            <DialogForm submission verb="Save" on_submit=save on_close>
                <label class="field">
                    "A node is spot if it has any of these labels"
                    <textarea
                        name="labels"
                        rows="3"
                        spellcheck="false"
                        autofocus
                        placeholder="example.com/pool=spot"
                        bind:value=typed
                    ></textarea>
                    <small>
                        "One on each line: KEY=VALUE, or KEY for any value. The labels of the \
                         clouds, Karpenter, kOps, eksctl, Cluster API and others are known already."
                    </small>
                </label>
            </DialogForm>
        </Dialog>
    }
    .into_any()
}

fn parse_labels(text: &str) -> Result<Vec<SpotLabel>, String> {
    text.lines().filter(|line| !line.trim().is_empty()).map(str::parse).collect()
}
