//! Sends what a form or a button asks for, and shows why if it is refused.

use leptos::ev::MouseEvent;
use leptos::prelude::*;
use leptos::task::spawn_local;
use slicebook_model::text::Text;

use super::{Dialog, ErrorNotice};
use crate::app::{App, app};
use crate::source::{self, EditRefusal, Method};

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

    /// One at a time. Once it is done, the page asks everything again.
    pub fn run(self, work: impl Future<Output = Result<(), String>> + 'static) {
        self.run_edit(async { Ok(work.await?) });
    }

    /// The same for an edit that names the revision that its author saw.
    pub fn run_edit(self, work: impl Future<Output = Result<(), EditRefusal>> + 'static) {
        if self.is_busy.try_update(|is_busy| std::mem::replace(is_busy, true)) != Some(false) {
            return;
        }
        spawn_local(async move {
            let outcome = work.await;
            self.is_busy.try_set(false);
            self.error.try_set(self.app.finish_edit(outcome).err());
        });
    }
}

/// For a button that the next one takes the place of, which the second half of a double click would hit.
pub fn single_click(action: impl Fn()) -> impl Fn(MouseEvent) {
    move |event| {
        if event.detail() < 2 {
            action();
        }
    }
}

/// A dialog's form, with its buttons and the cause of a refusal.
#[component]
pub fn DialogForm(
    submission: Submission,
    verb: &'static str,
    #[prop(into)] on_submit: Callback<()>,
    #[prop(into)] on_close: Callback<()>,
    /// What was asked no longer holds, so it can only be cancelled.
    #[prop(optional, into)]
    is_outdated: Signal<bool>,
    children: Children,
) -> impl IntoView {
    let submit = move |event: leptos::ev::SubmitEvent| {
        event.prevent_default();
        on_submit.run(());
    };
    view! {
        <form on:submit=submit aria-busy=move || submission.is_busy.get().to_string()>
            {children()}
            <ErrorNotice cause=submission.error />
            <footer>
                <button type="button" on:click=move |_| on_close.run(())>
                    "Cancel"
                </button>
                <button class="primary" disabled=is_outdated>
                    {verb}
                </button>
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
    pub path: String,
    pub is_deletion: bool,
    /// The revision that `text` is about, where it can change.
    pub revision: Option<Text>,
}

#[component]
pub fn ConfirmDialog(step: RwSignal<Option<Confirmation>>) -> impl IntoView {
    let dialog = move |Confirmation {
                           title,
                           text,
                           button_label: verb,
                           path,
                           is_deletion,
                           revision: seen,
                       }| {
        let submission = Submission::new();
        let close = move || _ = step.try_set(None);
        let is_outdated = RwSignal::new(false);
        let send = move || {
            let (path, seen): (String, Option<Text>) = (path.clone(), seen.clone());
            let method = if is_deletion { Method::DELETE } else { Method::POST };
            submission.run_edit(async move {
                let outcome = source::change(method, &path, &"".into(), seen.as_deref()).await;
                outcome
                    .map(|_| close())
                    .inspect_err(|refusal| _ = is_outdated.try_set(refusal.is_outdated))
            });
        };
        view! {
            <Dialog title on_close=close>
                <DialogForm submission verb is_outdated on_submit=send on_close=close>
                    <p>{text}</p>
                </DialogForm>
            </Dialog>
        }
    };
    move || step.get().map(|step| untrack(|| dialog(step)))
}

/// A secret, which is shown this once.
#[component]
pub fn SecretField(label: &'static str, text: String) -> impl IntoView {
    let app = app();
    let copied = text.clone();
    let face = RwSignal::new("Copy");
    let select =
        |event: web_sys::FocusEvent| event_target::<web_sys::HtmlInputElement>(&event).select();
    view! {
        <div class="secret">
            <label class="field">
                {label}<input readonly name="secret" value=text on:focus=select />
            </label>
            <button
                type="button"
                class="primary"
                on:click=move |_| {
                    app
                        .copy(
                            &copied,
                            move |is_done| {
                                _ = face.try_set(if is_done { "Copied" } else { "Copy it by hand" });
                            },
                        )
                }
            >
                {face}
            </button>
        </div>
        <p class="muted">"Copy it now. Only its hash is kept, so it cannot be shown again."</p>
    }
}
