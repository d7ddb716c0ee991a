//! The Findings page. The engine draws it, and this follows its links and sends its forms.

use js_sys::{JSON, Object};
use leptos::ev::SubmitEvent;
use leptos::prelude::*;
use slicebook_analysis::findings::FindingsTab;
use slicebook_api::{self as answer, Endpoint, RequestUrl};
use slicebook_render::Address;
use wasm_bindgen::{JsValue, UnwrapThrowExt};
use web_sys::{Element, FormData, HtmlFormElement, UrlSearchParams};

use crate::app::{App, app};
use crate::asking::{Panel, ask};
use crate::parts::{Dialog, DialogForm, Download, Submission};
use crate::source::{self, EditRefusal};

/// Puts the cause of a refusal under the field that it begins with, or else at the form's end.
fn show_refusal(form: &HtmlFormElement, cause: &str) -> Result<(), JsValue> {
    form.query_selector(".refusal")?.inspect(Element::remove);
    let named = cause
        .split_once(": ")
        .filter(|(name, _)| name.bytes().all(|byte| byte.is_ascii_lowercase()));
    let field = named.and_then(|(name, rest)| {
        Some((form.query_selector(&format!("label:has([name={name}])")).ok()??, rest))
    });
    let (place, text) = field.unwrap_or((form.clone().into(), cause));
    let note = document().create_element("small")?;
    note.set_class_name("cause refusal");
    note.set_attribute("role", "alert")?;
    note.set_text_content(Some(text));
    place.append_child(&note).map(drop)
}

/// The edit that a drawn form spells, with the revision that it was drawn from.
async fn send(app: App, endpoint: Endpoint, form: &HtmlFormElement) -> Result<(), EditRefusal> {
    let fields = FormData::new_with_form(form).and_then(|fields| Object::from_entries(&fields));
    let body = fields.and_then(|fields| JSON::stringify(&fields)).unwrap_throw();
    app.source()
        .edit(endpoint, source::blob(&body), form.get_attribute("data-revision").as_deref())
        .await
}

/// A form that posts is named after its topic. Any other leads to the view that its fields spell.
fn submit(
    app: App,
    form: HtmlFormElement,
    removal: RwSignal<Option<Removal>, LocalStorage>,
) -> Result<(), JsValue> {
    let Some(endpoint) = form.get_attribute("name").and_then(|name| name.parse::<Endpoint>().ok())
    else {
        let fields = FormData::new_with_form(&form)?;
        let query =
            String::from(UrlSearchParams::new_with_str_sequence_sequence(&fields)?.to_string());
        app.navigate_within_source(&format!("?{query}"));
        return Ok(());
    };
    if let Some(question) = form.get_attribute("data-removal") {
        removal.set(Some((endpoint, form, question)));
        return Ok(());
    }
    // A double click would be refused as an edit of what the first has changed.
    if form.has_attribute("aria-busy") {
        return Ok(());
    }
    form.set_attribute("aria-busy", "true")?;
    leptos::task::spawn_local(async move {
        let outcome = send(app, endpoint, &form).await;
        _ = form.remove_attribute("aria-busy");
        // The page is not drawn anew after a refusal, which would take away what was typed.
        match outcome {
            Ok(()) => {
                form.reset();
                form.get_attribute("data-then").inspect(|view| app.navigate_within_source(view));
                app.invalidated.set(());
            }
            // Trying again from the old revision could never succeed. A new budget's name is just taken.
            Err(refusal)
                if refusal.is_outdated
                    && !form.matches(":has([name=name]:read-write)").unwrap_or(false) =>
            {
                app.show_status("Someone else has changed this meanwhile, so nothing was saved. It now shows as it is.");
                app.invalidated.set(());
            }
            Err(refusal) => _ = show_refusal(&form, &refusal.cause),
        }
    });
    Ok(())
}

/// A form that removes something, and what to ask before it is sent.
type Removal = (Endpoint, HtmlFormElement, String);

fn ask_about(removal: RwSignal<Option<Removal>, LocalStorage>, question: String) -> impl IntoView {
    let app = app();
    let submission = Submission::new();
    let close = move || _ = removal.try_set(None);
    let remove = move || {
        let Some((endpoint, form, _)) = removal.get_untracked() else { return };
        submission.run_edit(async move {
            let outdated = |refusal: EditRefusal| {
                if refusal.is_outdated {
                    EditRefusal {
                        cause: "someone else has changed it meanwhile. Cancel, and look again."
                            .into(),
                        ..refusal
                    }
                } else {
                    refusal
                }
            };
            send(app, endpoint, &form).await.map(|()| close()).map_err(outdated)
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

#[component]
pub fn FindingsPage() -> impl IntoView {
    let app = app();
    let (latest, progress) =
        ask::<answer::FindingsPage>(Endpoint::FindingsPage, move || app.query());
    let removal = RwSignal::new_local(None);
    let on_submit = move |event: SubmitEvent| {
        event.prevent_default();
        _ = submit(app, event_target(&event), removal);
    };
    let file = move || {
        let query = Address { rows: None, ..untrack(|| app.query()) };
        let endpoint =
            if query.device.is_some() { Endpoint::AuditCsv } else { Endpoint::FindingsCsv };
        (format!("gpu-{}", endpoint.name()), RequestUrl { endpoint, address: query })
    };
    let has_no_export = move || {
        app.query()
            .part
            .is_some_and(|part| part != FindingsTab::Audit || app.query().device.is_none())
    };
    let class =
        move || if app.may_edit() { "answer drawn" } else { "answer drawn read-only" }.to_owned();
    view! {
        <div class="heading">
            <div>
                <h1>"Findings"</h1>
                <p class="muted">
                    "Where the device plugin, the scheduler and the hardware disagree, and what that costs."
                </p>
            </div>
            <div class="actions" hidden=has_no_export>
                <Download label="Export CSV" file />
            </div>
        </div>
        <Panel progress>
            <div
                class=class
                on:submit=on_submit
                inner_html=move || {
                    latest
                        .get()
                        .map(|shown| app.with_source_in_links(&shown.answer.html))
                        .unwrap_or_default()
                }
            ></div>
        </Panel>
        {move || removal.get().map(|(.., question)| untrack(|| ask_about(removal, question)))}
    }
}
