//! The Findings page. The engine renders its HTML, and this submits the forms in it.
//!
//! A form that edits is named after its endpoint, and may have these attributes:
//!
//! - `data-revision`: the revision of what it edits, so that a conflicting edit is refused.
//! - `data-removal`: a question to confirm before it is sent.
//! - `data-then`: the view to show once it is saved.
//!
//! Any other form navigates to the view that its fields describe.

use js_sys::{JSON, Object};
use leptos::ev::SubmitEvent;
use leptos::prelude::*;
use slicebook_analysis::findings::FindingsTab;
use slicebook_api::{Endpoint, RequestUrl};
use slicebook_render::Address;
use wasm_bindgen::{JsValue, UnwrapThrowExt};
use web_sys::{Element, FormData, HtmlFormElement, UrlSearchParams};

use crate::app::{App, app};
use crate::asking::{Panel, ask};
use crate::parts::{Dialog, DialogForm, Download, Rendered, Submission};
use crate::source::{self, EditRefusal};

/// A form that removes a budget, and is waiting for confirmation.
#[derive(Clone)]
struct Removal {
    endpoint: Endpoint,
    form: HtmlFormElement,
    question: String,
}

type PendingRemoval = RwSignal<Option<Removal>, LocalStorage>;

#[component]
pub fn FindingsPage() -> impl IntoView {
    let app = app();
    let (latest, progress) =
        ask::<slicebook_api::FindingsPage>(Endpoint::FindingsPage, move || app.query());
    let html = move || match latest.get() {
        Some(loaded) => app.with_source_in_links(&loaded.answer.html),
        None => String::new(),
    };
    let removal: PendingRemoval = RwSignal::new_local(None);
    let on_submit = move |event: SubmitEvent| {
        event.prevent_default();
        _ = submit(app, event_target(&event), removal);
    };
    view! {
        <div class="heading">
            <div>
                <h1>"Findings"</h1>
                <p class="muted">"Waste, faults and misuse in the fleet, and what they cost."</p>
            </div>
            <div class="actions" hidden=move || !has_export(&app.query())>
                <Download label="Export CSV" file=move || export(untrack(|| app.query())) />
            </div>
        </div>
        <Panel progress>
            <div class:read-only=move || !app.may_edit() on:submit=on_submit>
                <Rendered class="answer prerendered" html />
            </div>
        </Panel>
        {move || removal.get().map(|pending| untrack(|| removal_dialog(removal, pending.question)))}
    }
}

fn has_export(query: &Address) -> bool {
    match query.part {
        None => true,
        Some(FindingsTab::Audit) => query.device.is_some(),
        Some(FindingsTab::Nodes | FindingsTab::Budgets) => false,
    }
}

/// The name and the request of the view's CSV file.
fn export(query: Address) -> (String, RequestUrl) {
    let endpoint = if query.device.is_some() { Endpoint::AuditCsv } else { Endpoint::FindingsCsv };
    let address = Address { rows: None, ..query };
    (format!("gpu-{}", endpoint.name()), RequestUrl { endpoint, address })
}

fn submit(app: App, form: HtmlFormElement, removal: PendingRemoval) -> Result<(), JsValue> {
    let endpoint = form.get_attribute("name").and_then(|name| name.parse::<Endpoint>().ok());
    let Some(endpoint) = endpoint else {
        let fields = FormData::new_with_form(&form)?;
        let query = UrlSearchParams::new_with_str_sequence_sequence(&fields)?.to_string();
        app.navigate_within_source(&format!("?{}", String::from(query)));
        return Ok(());
    };
    if let Some(question) = form.get_attribute("data-removal") {
        removal.set(Some(Removal { endpoint, form, question }));
        return Ok(());
    }
    // The second half of a double click would conflict with the first.
    if !form.has_attribute("aria-busy") {
        form.set_attribute("aria-busy", "true")?;
        leptos::task::spawn_local(save(app, endpoint, form));
    }
    Ok(())
}

async fn save(app: App, endpoint: Endpoint, form: HtmlFormElement) {
    let outcome = send_edit(app, endpoint, &form).await;
    _ = form.remove_attribute("aria-busy");
    let is_new_budget = form.matches(":has([name=name]:read-write)").unwrap_or(false);
    match outcome {
        Ok(()) => {
            form.reset();
            if let Some(href) = form.get_attribute("data-then") {
                app.navigate_within_source(&href);
            }
            app.invalidated.set(());
        }
        // A retry from the old revision could never succeed. For a new budget, though, a conflict
        // only means that its name is taken.
        Err(refusal) if refusal.is_outdated && !is_new_budget => {
            app.show_status(
                "Someone else has changed this meanwhile, so nothing was saved. It now shows as \
                 it is.",
            );
            app.invalidated.set(());
        }
        // Reloading would discard what was typed.
        Err(refusal) => _ = show_refusal(&form, &refusal.cause),
    }
}

async fn send_edit(
    app: App,
    endpoint: Endpoint,
    form: &HtmlFormElement,
) -> Result<(), EditRefusal> {
    let fields = FormData::new_with_form(form).and_then(|fields| Object::from_entries(&fields));
    let body = fields.and_then(|fields| JSON::stringify(&fields)).unwrap_throw();
    let revision = form.get_attribute("data-revision");
    app.source().edit(endpoint, source::blob(&body), revision.as_deref()).await
}

/// Shows why an edit was refused: under the field that the message names, or at the form's end.
fn show_refusal(form: &HtmlFormElement, cause: &str) -> Result<(), JsValue> {
    if let Some(previous) = form.query_selector(".refusal")? {
        previous.remove();
    }
    let (parent, message) = named_field(form, cause).unwrap_or((form.clone().into(), cause));
    let note = document().create_element("small")?;
    note.set_class_name("cause refusal");
    note.set_attribute("role", "alert")?;
    note.set_text_content(Some(message));
    parent.append_child(&note)?;
    Ok(())
}

/// For a cause such as "filter: …", that field's label and the rest of the message.
fn named_field<'a>(form: &HtmlFormElement, cause: &'a str) -> Option<(Element, &'a str)> {
    let (name, message) = cause.split_once(": ")?;
    if !name.bytes().all(|byte| byte.is_ascii_lowercase()) {
        return None;
    }
    let label = form.query_selector(&format!("label:has([name={name}])")).ok()??;
    Some((label, message))
}

fn removal_dialog(removal: PendingRemoval, question: String) -> impl IntoView {
    let app = app();
    let submission = Submission::new();
    let close = move || _ = removal.try_set(None);
    let remove = move || {
        let Some(Removal { endpoint, form, .. }) = removal.get_untracked() else { return };
        submission.run_edit(async move {
            send_edit(app, endpoint, &form).await.map_err(reword_conflict)?;
            close();
            Ok(())
        });
    };
    view! {
        <Dialog title="Remove this budget?" on_close=close>
            <DialogForm submission verb="Remove it" on_submit=remove on_close=close>
                <p>{question}</p>
            </DialogForm>
        </Dialog>
    }
}

fn reword_conflict(mut refusal: EditRefusal) -> EditRefusal {
    if refusal.is_outdated {
        refusal.cause = "someone else has changed it meanwhile. Cancel, and look again.".into();
    }
    refusal
}
