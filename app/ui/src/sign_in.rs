//! Asks for a token, where the server needs one.

use leptos::prelude::*;
use leptos::task::spawn_local;

use crate::app::app;
use crate::parts::{Cause, Empty};
use crate::source;

#[component]
pub fn SignIn() -> impl IntoView {
    let (app, token, cause) = (app(), RwSignal::new(String::new()), RwSignal::new(None));
    let submit = move |event: leptos::ev::SubmitEvent| {
        event.prevent_default();
        spawn_local(async move {
            match source::sign_in(&token.get_untracked()).await {
                Ok(()) => app.is_signed_out.set(false),
                Err(refusal) => _ = cause.try_set(Some(refusal)),
            }
        });
    };
    view! {
        <Empty title="Sign in">
            <p>"This server needs an admin's token. It logs one when it first starts, and "<code>"slicebook token create --admin"</code>" makes another."</p>
            <form class="sign-in" on:submit=submit>
                <label class="field">"Token"<input type="password" required autocomplete="current-password" bind:value=token /></label>
                <button class="primary">"Sign in"</button>
            </form>
            <Cause cause />
        </Empty>
    }
}
