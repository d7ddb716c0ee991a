//! The Export tab: the steps that carry a plan out, and the files that they need.

use leptos::prelude::*;
use slicebook_api::planner_session::ScenarioQuestion;
use slicebook_model::text::counted;
use slicebook_planner::{ExportFile, ExportStep, PlanExport};

use super::planner::planner;
use crate::asking::Panel;
use crate::parts::{Icon, IconShape, save_file};

// The downloads have all of it.
const STEPS_SHOWN_MAX: usize = 60;
const LINES_SHOWN_MAX: usize = 300;

pub fn export() -> AnyView {
    let (latest, progress) = planner().follow::<PlanExport>(ScenarioQuestion::Export);
    view! { <Panel progress>{move || latest.get().map(content)}</Panel> }.into_any()
}

fn content(PlanExport { steps, files }: PlanExport) -> impl IntoView {
    let remark = match steps.len() {
        0 => "The plan is today's fleet, so there is nothing to do.".into(),
        count if count > STEPS_SHOWN_MAX => {
            format!("steps.txt has all {}.", counted(count, "step"))
        }
        _ => "Read them first. steps.txt runs them in order, and stops at the first that fails."
            .into(),
    };
    view! {
        <div class="export">
            <section class="card" aria-label="Steps">
                <header>
                    <h2>"Steps, in order"</h2>
                </header>
                <ol>{steps.into_iter().take(STEPS_SHOWN_MAX).map(step_item).collect_view()}</ol>
                <footer class="muted">{remark}</footer>
            </section>
            <section class="card" aria-label="Files">
                <header>
                    <h2>"Files"</h2>
                </header>
                <ul>{files.into_iter().map(file_item).collect_view()}</ul>
            </section>
        </div>
    }
}

fn step_item(step: ExportStep) -> impl IntoView {
    let restarts: Vec<String> =
        step.restarts.iter().map(|(workload, pods)| format!("{workload} × {pods}")).collect();
    view! {
        <li>
            <p>{step.text}</p>
            <p class="warning" hidden=restarts.is_empty()>
                {format!("Restarts {}", restarts.join(", "))}
            </p>
            <pre hidden=step.commands.is_empty()>{step.commands.clone()}</pre>
        </li>
    }
}

fn file_item(file: ExportFile) -> impl IntoView {
    let preview = preview(&file.text);
    let name = file.name.clone();
    view! {
        <li>
            <details>
                <summary>{file.title}</summary>
                <pre>{preview}</pre>
            </details>
            <button on:click=move |_| save_file(&file.name, &file.text)>
                <Icon shape=IconShape::Download />
                {name}
            </button>
        </li>
    }
}

fn preview(text: &str) -> String {
    let mut lines: Vec<&str> = text.lines().take(LINES_SHOWN_MAX + 1).collect();
    if let Some(first_hidden) = lines.get_mut(LINES_SHOWN_MAX) {
        *first_hidden = "…";
    }
    lines.join("\n")
}
