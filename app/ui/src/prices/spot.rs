//! Names the node labels that mark spot capacity.

use leptos::prelude::*;
use slicebook_accounting::price::{PriceEdit, SpotLabel};

use super::editor;
use crate::parts::{Dialog, DialogForm, Submission};

#[component]
pub fn SpotForm(labels: Vec<SpotLabel>, is_open: RwSignal<bool>) -> impl IntoView {
    let editor = editor();
    let submission = Submission::new();
    let close = move || _ = is_open.try_set(false);
    let typed =
        RwSignal::new(labels.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"));
    let submit = move || match typed
        .get()
        .lines()
        .filter(|line| !line.trim().is_empty())
        .map(str::parse)
        .collect()
    {
        Ok(labels) => editor.save(&PriceEdit::SpotLabels(labels), submission.error, close),
        Err(cause) => submission.error.set(Some(cause)),
    };
    view! {
        <Dialog title="Spot labels" on_close=close>
            <DialogForm submission verb="Save" on_submit=submit on_close=close>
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
                        "One on each line: KEY=VALUE, or KEY for any value. The labels of the clouds, Karpenter, kOps, eksctl, Cluster API and others are known already."
                    </small>
                </label>
            </DialogForm>
        </Dialog>
    }
}
