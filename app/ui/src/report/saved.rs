//! The menu that saves a view under a name, and opens or deletes saved ones.

use leptos::ev::SubmitEvent;
use leptos::prelude::*;
use slicebook_api::saved_reports::{NewSavedReport, SavedReport};

use crate::app::app;
use crate::asking::fetch;
use crate::parts::{ConfirmDialog, Confirmation, ErrorNotice, Icon, IconShape, Menu, Submission};
use crate::route::Page;
use crate::source;

#[component]
pub fn SavedReports() -> impl IntoView {
    let app = app();
    let is_open = RwSignal::new(false);
    let submission = Submission::new();
    let deletion = RwSignal::new(None);
    let (reports, _) = fetch::<Vec<SavedReport>>(|| "saved-reports".into());

    // The name of the report that is exactly this view, and of the last one that was.
    let current_name = Memo::new(move |_| {
        let query = app.query().to_string();
        let reports = reports.read();
        let current = reports.iter().flatten().find(|report| report.query == query)?;
        Some(current.name.to_string())
    });
    let last_name = RwSignal::new(None::<String>);
    let typed_name = RwSignal::new(String::new());
    Effect::new(move || {
        if let Some(name) = current_name.get() {
            typed_name.set(name.clone());
            last_name.set(Some(name));
        }
    });

    let title = move || match (current_name.get(), last_name.get()) {
        (Some(name), _) => name,
        (None, Some(name)) if reports.read().iter().flatten().any(|saved| saved.name == name) => {
            format!("{name} (changed)")
        }
        (None, _) => "Saved reports".into(),
    };
    let save = move |event: SubmitEvent| {
        event.prevent_default();
        let name = typed_name.get().into();
        let report = NewSavedReport { name, query: app.query().to_string() };
        submission.run(async move {
            source::post("saved-reports", &source::json(&report)).await?;
            is_open.try_set(false);
            Ok(())
        });
    };
    let entries = move || {
        let reports = reports.get().unwrap_or_default();
        reports.into_iter().map(|report| entry(report, is_open, deletion)).collect_view()
    };
    view! {
        <Menu
            is_open
            class="saved"
            face=move || view! { <span class="name">{title}</span><Icon shape=IconShape::Down /> }
        >
            <form class="secret" on:submit=save>
                <label class="field">
                    "Save this view as"
                    <input name="name" required maxlength="200" bind:value=typed_name />
                </label>
                <button class="primary">"Save"</button>
            </form>
            <ErrorNotice cause=submission.error />
            <ul class="options">{entries}</ul>
        </Menu>
        <ConfirmDialog step=deletion />
    }
}

fn entry(
    report: SavedReport,
    is_menu_open: RwSignal<bool>,
    deletion: RwSignal<Option<Confirmation>>,
) -> impl IntoView {
    let confirmation = Confirmation {
        title: "Delete this saved report?",
        text: format!("“{}” is deleted for everyone.", report.name),
        button_label: "Delete it",
        path: format!("saved-reports/{}", report.id),
        is_deletion: true,
        revision: None,
    };
    let delete = move |_| {
        is_menu_open.set(false);
        deletion.set(Some(confirmation.clone()));
    };
    let delete_button = report.may_delete.then(|| {
        view! {
            <button class="quiet" aria-label=format!("Delete {}", report.name) on:click=delete>
                <Icon shape=IconShape::Close />
            </button>
        }
    });
    view! {
        <li>
            <a
                class="option"
                href=app().link(Page::Report, report.query.parse().ok())
                title=format!("Saved by {}", report.saved_by)
                on:click=move |_| is_menu_open.set(false)
            >
                <span class="name">{report.name.to_string()}</span>
            </a>
            {delete_button}
        </li>
    }
}
