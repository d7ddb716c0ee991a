//! Sends what a form or a button asks for, and shows why if it is refused.

use leptos::ev::SubmitEvent;
use leptos::prelude::*;
use leptos::task::spawn_local;
use slicebook_model::text::Text;

use super::message::ErrorNotice;
use super::overlay::Dialog;
use crate::app::{App, app};
use crate::source::{self, EditRefusal, Method};

/// The state of a form's request: whether it is on its way, and why the last one failed.
#[derive(Clone, Copy)]
pub struct Submission {
    app: App,
    pub is_busy: RwSignal<bool>,
    pub error: RwSignal<Option<String>>,
}

impl Submission {
    pub fn new() -> Submission {
        Submission { app: app(), is_busy: RwSignal::new(false), error: RwSignal::new(None) }
    }

    /// Runs `work` unless earlier work is still running. Afterwards the page reloads its data.
    pub fn run(self, work: impl Future<Output = Result<(), String>> + 'static) {
        self.run_edit(async { Ok(work.await?) });
    }

    /// The same for an edit that names the revision that its author saw.
    pub fn run_edit(self, work: impl Future<Output = Result<(), EditRefusal>> + 'static) {
        if self.is_busy.try_get_untracked() != Some(false) {
            return;
        }
        self.is_busy.set(true);
        spawn_local(async move {
            let outcome = work.await;
            self.is_busy.try_set(false);
            self.error.try_set(self.app.finish_edit(outcome).err());
        });
    }
}

/// A dialog's form, with its buttons and the cause of a refusal.
#[component]
pub fn DialogForm(
    submission: Submission,
    /// The label of the button that submits.
    verb: &'static str,
    #[prop(into)] on_submit: Callback<()>,
    #[prop(into)] on_close: Callback<()>,
    /// What the form is about has changed, so it can only be cancelled.
    #[prop(optional, into)]
    is_outdated: Signal<bool>,
    children: Children,
) -> impl IntoView {
    let submit = move |event: SubmitEvent| {
        event.prevent_default();
        on_submit.run(());
    };
    view! {
        <form on:submit=submit aria-busy=move || submission.is_busy.get().to_string()>
            {children()}
            <ErrorNotice cause=submission.error />
            <footer>
                <button type="button" on:click=move |_| on_close.run(())>"Cancel"</button>
                <button class="primary" disabled=is_outdated>{verb}</button>
            </footer>
        </form>
    }
    .into_any()
}

/// A request that cannot be taken back, and so is asked about first.
#[derive(Clone)]
pub struct Confirmation {
    pub title: &'static str,
    pub text: String,
    pub button_label: &'static str,
    /// Within the API.
    pub path: String,
    pub is_deletion: bool,
    /// The revision that `text` is about, where it can change.
    pub revision: Option<Text>,
}

impl Confirmation {
    async fn send(&self) -> Result<String, EditRefusal> {
        let method = if self.is_deletion { Method::DELETE } else { Method::POST };
        source::change(method, &self.path, &"".into(), self.revision.as_deref()).await
    }
}

/// Open while `step` holds something to confirm.
#[component]
pub fn ConfirmDialog(step: RwSignal<Option<Confirmation>>) -> impl IntoView {
    move || step.get().map(|confirmation| untrack(|| confirm_dialog(confirmation, step)))
}

fn confirm_dialog(confirmation: Confirmation, pending: RwSignal<Option<Confirmation>>) -> AnyView {
    let Confirmation { title, text, button_label: verb, .. } = confirmation.clone();
    let submission = Submission::new();
    let is_outdated = RwSignal::new(false);
    let close = move || _ = pending.try_set(None);
    let send = move || {
        let confirmation = confirmation.clone();
        submission.run_edit(async move {
            if let Err(refusal) = confirmation.send().await {
                is_outdated.try_set(refusal.is_outdated);
                return Err(refusal);
            }
            close();
            Ok(())
        });
    };
    view! {
        <Dialog title on_close=close>
            <DialogForm submission verb is_outdated on_submit=send on_close=close>
                <p>{text}</p>
            </DialogForm>
        </Dialog>
    }
    .into_any()
}
