//! What a page shows where it has nothing to show, or where something has failed.

use leptos::prelude::*;

/// Its children give the cause and the next step.
#[component]
pub fn EmptyState(title: &'static str, children: Children) -> impl IntoView {
    view! {
        <section class="card empty">
            <h2>{title}</h2>
            {children()}
        </section>
    }
}

/// Shows `cause` while there is one.
#[component]
pub fn ErrorNotice(cause: RwSignal<Option<String>>) -> impl IntoView {
    move || cause.get().map(failure)
}

fn failure(cause: String) -> impl IntoView {
    view! {
        <div class="notice failure" role="alert">
            <p class="cause">{cause}</p>
        </div>
    }
}
