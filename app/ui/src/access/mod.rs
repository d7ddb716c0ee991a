//! The Access page, with shared links, tokens and the change log; and signing in and out.

mod change_log;
mod format;
mod links;
mod sign_in;
mod tokens;

use leptos::prelude::*;

use crate::parts::ConfirmDialog;
pub use sign_in::{Account, SignIn};

#[component]
pub fn AccessPage() -> impl IntoView {
    let confirmation = RwSignal::new(None);
    view! {
        <div class="heading">
            <div>
                <h1>"Access"</h1>
                <p class="muted">
                    "Who can see these figures, and who changed what. Times are in UTC."
                </p>
            </div>
        </div>
        <links::Links confirmation />
        <tokens::Tokens confirmation />
        <change_log::ChangeLog />
        <ConfirmDialog step=confirmation />
    }
}
