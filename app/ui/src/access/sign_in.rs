//! The sign-in form, for an identity provider or a token, and the account menu.

use leptos::prelude::*;
use slicebook_api::auth::Identity;

use crate::app::{App, app};
use crate::parts::{EmptyState, ErrorNotice, Icon, IconShape, Menu, Submission};
use crate::source::{self, SIGNED_OUT};

#[component]
pub fn SignIn() -> impl IntoView {
    let app = app();
    let token = RwSignal::new(String::new());
    let submission = Submission::new();
    let submit = move |event: leptos::ev::SubmitEvent| {
        event.prevent_default();
        submission.run(sign_in_with_token(app, token.get_untracked()));
    };
    let has_provider = move || app.session.read().has_provider;
    view! {
        <EmptyState title="Sign in">
            <Show when=has_provider fallback=where_to_get_a_token>
                <a class="button primary" href=provider_href>
                    "Continue with your organization's account"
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

fn where_to_get_a_token() -> impl IntoView {
    view! {
        <p>
            "This server needs a token. It logs an admin's when it first needs one, and "
            <code>"slicebook token create"</code>" makes others."
        </p>
    }
}

/// Leads to the identity provider, and from there back to the current view.
fn provider_href() -> String {
    let current_view = location().search().unwrap_or_default();
    format!("api/v1/sign-in?back={}", js_sys::encode_uri_component(&current_view))
}

async fn sign_in_with_token(app: App, token: String) -> Result<(), String> {
    match source::post("session", &token.into()).await {
        Ok(_) => {
            app.load_session().await;
            Ok(())
        }
        Err(cause) if cause == SIGNED_OUT => Err("this server does not know that token.".into()),
        Err(cause) => Err(cause),
    }
}

async fn sign_out() -> Result<(), String> {
    source::delete("session").await?;
    // A page load discards every figure that was shown.
    _ = location().set_href("?");
    Ok(())
}

/// The menu of whoever is signed in. Nothing on loopback, where nobody signs in.
#[component]
pub fn Account() -> impl IntoView {
    let app = app();
    let is_open = RwSignal::new(false);
    let submission = Submission::new();
    move || {
        let caller = app.session.read().caller.clone().filter(|caller| !caller.is_local)?;
        let role = role_title(&caller);
        Some(view! {
            <Menu
                is_open
                label="Account"
                class="quiet at-end account"
                face=|| view! { <Icon shape=IconShape::Person /> }
            >
                <h2>{caller.name.to_string()}</h2>
                <p class="muted">{role}</p>
                <button class="option separated" on:click=move |_| submission.run(sign_out())>
                    "Sign out"
                </button>
                <ErrorNotice cause=submission.error />
            </Menu>
        })
    }
}

fn role_title(caller: &Identity) -> &'static str {
    if caller.is_admin {
        "Admin"
    } else if caller.is_confined {
        "Viewer of a part of the fleet"
    } else {
        "Viewer"
    }
}
