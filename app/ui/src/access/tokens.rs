//! The list of tokens, and the making of one.

use leptos::prelude::*;
use slicebook_api::office::{AccessToken, NewToken, Role};

use super::minute;
use crate::asking::{Panel, fetch};
use crate::parts::{
    Confirmation, Dialog, DialogForm, Icon, IconShape, Listing, SecretField, Submission,
};
use crate::source;

const ROLES: [&str; 4] =
    ["Viewer of a part of the fleet", "Viewer of everything", "Admin", "Collector"];

#[component]
pub fn Tokens(step: RwSignal<Option<Confirmation>>) -> impl IntoView {
    let (all, progress) = fetch::<Vec<AccessToken>>(|| "tokens".into());
    let is_making = RwSignal::new(false);
    let row = move |token: AccessToken| {
        let text = format!(
            "“{}” will stop working at once, and whoever signed in with it is signed out.",
            token.name
        );
        let revoke = Confirmation {
            title: "Revoke this token?",
            text,
            button_label: "Revoke it",
            path: format!("tokens/{}", token.id),
            is_deletion: true,
            revision: None,
        };
        view! {
            <tr>
                <th scope="row">{token.name.to_string()}<small>{token.id}</small></th>
                <td>
                    {token.role.to_string()}
                    {token.remark.map(|remark| view! { <small class="warning">{remark}</small> })}
                </td>
                <td class="wide-only">{minute(&token.created)}</td>
                <td class="number">
                    <button
                        aria-label=format!("Revoke {}", token.name)
                        on:click=move |_| step.set(Some(revoke.clone()))
                    >
                        "Revoke"
                    </button>
                </td>
            </tr>
        }
    };
    let remark = move || {
        all.read()
            .as_ref()
            .is_some_and(Vec::is_empty)
            .then(|| "There are none, apart from any in the server's options.".to_owned())
    };
    view! {
        <Panel progress>
            <Listing
                title="Tokens"
                headings=&[("Name", ""), ("Role", ""), ("Made", "wide-only"), ("", "")]
                remark=Signal::derive(remark)
                actions=move || {
                    view! {
                        <button on:click=move |_| is_making.set(true)>
                            <Icon shape=IconShape::Plus />
                            "New token"
                        </button>
                    }
                }
            >
                {move || all.get().into_iter().flatten().map(row).collect_view()}
            </Listing>
        </Panel>
        <Show when=move || is_making.get()>{form(is_making)}</Show>
    }
}

fn shown_once(token: AccessToken) -> impl IntoView {
    view! {
        <div class="made">
            {token
                .remark
                .map(|remark| {
                    view! {
                        <div class="notice">
                            <p>{remark}</p>
                        </div>
                    }
                })} <SecretField label="The token" text=token.secret.unwrap_or_default() />
        </div>
    }
}

fn form(is_open: RwSignal<bool>) -> AnyView {
    let name = RwSignal::new(String::new());
    let chosen = RwSignal::new(0);
    let filter = RwSignal::new(String::new());
    let cluster = RwSignal::new(String::new());
    let submission = Submission::new();
    let made = RwSignal::new(None::<AccessToken>);
    let close = move || is_open.set(false);
    let make = move || {
        let role = match chosen.get() {
            0 => Role::Viewer { filter: Some(filter.get()) },
            1 => Role::Viewer { filter: None },
            2 => Role::Admin,
            _ => Role::Collector { cluster: cluster.get().into() },
        };
        let body = source::json(&NewToken { name: name.get().into(), role });
        submission.run(async move {
            made.try_set(Some(source::read(&source::post("tokens", &body).await?)?));
            Ok(())
        });
    };
    let options = ROLES
        .into_iter()
        .enumerate()
        .map(|(index, title)| view! { <option value=index>{title}</option> })
        .collect_view();
    view! {
        <Dialog title="New token" on_close=close>
            <div hidden=move || made.read().is_some()>
                <DialogForm submission verb="Make the token" on_submit=make on_close=close>
                    <label class="field">
                        "Whose it is, or what it is for"
                        <input name="name" required maxlength="200" autofocus bind:value=name />
                    </label>
                    <label class="field">
                        "Role"
                        <select
                            name="role"
                            on:change=move |event| {
                                chosen.set(event_target_value(&event).parse().unwrap_or(0))
                            }
                        >
                            {options}
                        </select>
                    </label>
                    <label class="field" hidden=move || chosen.get() != 0>
                        "All that it can see"
                        <input
                            name="filter"
                            spellcheck="false"
                            placeholder="owner = search"
                            bind:value=filter
                        />
                    </label>
                    <label class="field" hidden=move || chosen.get() != 3>
                        "Its cluster"
                        <input name="cluster" spellcheck="false" bind:value=cluster />
                    </label>
                </DialogForm>
            </div>
            {move || made.get().map(shown_once)}
        </Dialog>
    }
    .into_any()
}
