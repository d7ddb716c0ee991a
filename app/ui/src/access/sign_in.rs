//! Signing in, through the provider or with a token, and out again.

use leptos::prelude::*;

use crate::app::app;
use crate::parts::{EmptyState, ErrorNotice, Icon, IconShape, Menu, Submission};
use crate::source::{self, SIGNED_OUT};

#[component]
pub fn SignIn() -> impl IntoView {
    let app = app();
    let token = RwSignal::new(String::new());
    let submission = Submission::new();
    let submit = move |event: leptos::ev::SubmitEvent| {
        event.prevent_default();
        submission.run(async move {
            let reply = source::post("session", &token.get_untracked().into()).await;
            reply.map_err(|cause| {
                if cause == SIGNED_OUT {
                    "this server does not know that token.".into()
                } else {
                    cause
                }
            })?;
            app.load_session().await;
            Ok(())
        });
    };
    let has_provider = move || app.session.read().has_provider;
    let at_provider = move || {
        format!(
            "api/v1/sign-in?back={}",
            js_sys::encode_uri_component(&location().search().unwrap_or_default())
        )
    };
    view! {
        <EmptyState title="Sign in">
            <Show
                when=has_provider
                fallback=|| {
                    view! {
                        <p>
                            "This server needs a token. It logs an admin's when it first needs one, and "
                            <code>"slicebook token create"</code>" makes others."
                        </p>
                    }
                }
            >
                <a class="button primary" href=at_provider>
                    "Continue with your organisation's account"
                </a>
                <p>"Or use a token."</p>
            </Show>
            <form class="sign-in" on:submit=submit>
                <label class="field">
                    "Token"
                    <input
                        type="password"
                        required
                        autocomplete="current-password"
                        bind:value=token
                    />
                </label>
                <button class:primary=move || !has_provider()>"Sign in"</button>
            </form>
            <ErrorNotice cause=submission.error />
        </EmptyState>
    }
}

#[component]
pub fn Account() -> impl IntoView {
    let app = app();
    let is_open = RwSignal::new(false);
    let submission = Submission::new();
    // A new page keeps nothing of what was seen.
    let sign_out = move |_| {
        submission
            .run(async { source::delete("session").await.map(|_| _ = location().set_href("?")) })
    };
    move || {
        let caller = app.session.read().caller.clone().filter(|caller| !caller.is_local)?;
        let role = if caller.is_admin {
            "Admin"
        } else if caller.is_confined {
            "Viewer of a part of the fleet"
        } else {
            "Viewer"
        };
        Some(view! {
            <Menu
                is_open
                label="Account"
                class="quiet at-end account"
                face=|| view! { <Icon shape=IconShape::Person /> }
            >
                <h2>{caller.name.to_string()}</h2>
                <p class="muted">{role}</p>
                <button class="option apart" on:click=sign_out>
                    "Sign out"
                </button>
                <ErrorNotice cause=submission.error />
            </Menu>
        })
    }
}
