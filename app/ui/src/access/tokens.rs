//! The table of access tokens, and the dialog that creates one.

use leptos::prelude::*;
use slicebook_api::auth::{AccessToken, NewToken, Role};

use super::format::to_the_minute;
use crate::asking::{Panel, fetch};
use crate::parts::{
    Confirmation, Dialog, DialogForm, Icon, IconShape, Listing, SecretField, Submission,
};
use crate::source;

/// An entry of the dialog's list of roles.
#[derive(Clone, Copy, PartialEq)]
enum RoleChoice {
    FilteredViewer,
    Viewer,
    Admin,
    Collector,
}

const ROLE_CHOICES: [(RoleChoice, &str); 4] = [
    (RoleChoice::FilteredViewer, "Viewer of a part of the fleet"),
    (RoleChoice::Viewer, "Viewer of everything"),
    (RoleChoice::Admin, "Admin"),
    (RoleChoice::Collector, "Collector"),
];

#[component]
pub fn Tokens(confirmation: RwSignal<Option<Confirmation>>) -> impl IntoView {
    let (tokens, progress) = fetch::<Vec<AccessToken>>(|| "tokens".into());
    let is_dialog_open = RwSignal::new(false);
    let rows = move || {
        let tokens = tokens.get().unwrap_or_default();
        tokens.into_iter().map(|token| row(token, confirmation)).collect_view()
    };
    let footer = Signal::derive(move || {
        let is_empty = tokens.read().as_ref()?.is_empty();
        is_empty.then(|| "There are none, apart from any in the server's options.".to_owned())
    });
    let new_button = move || {
        view! {
            <button on:click=move |_| is_dialog_open.set(true)>
                <Icon shape=IconShape::Plus />"New token"
            </button>
        }
    };
    view! {
        <Panel progress>
            <Listing
                title="Tokens"
                headings=&[("Name", ""), ("Role", ""), ("Created", "wide-only"), ("", "")]
                remark=footer
                actions=new_button
            >
                {rows}
            </Listing>
        </Panel>
        <Show when=move || is_dialog_open.get()>{new_token_dialog(is_dialog_open)}</Show>
    }
}

fn row(token: AccessToken, confirmation: RwSignal<Option<Confirmation>>) -> impl IntoView {
    let name = token.name.to_string();
    let revocation = Confirmation {
        title: "Revoke this token?",
        text: format!(
            "“{name}” will stop working at once, and whoever signed in with it is signed out."
        ),
        button_label: "Revoke it",
        path: format!("tokens/{}", token.id),
        is_deletion: true,
        revision: None,
    };
    let warning = token.remark.map(|remark| view! { <small class="warning">{remark}</small> });
    view! {
        <tr>
            <th scope="row">{name.clone()}<small>{token.id}</small></th>
            <td>{token.role.to_string()}{warning}</td>
            <td class="wide-only">{to_the_minute(&token.created)}</td>
            <td class="number">
                <button
                    aria-label=format!("Revoke {name}")
                    on:click=move |_| confirmation.set(Some(revocation.clone()))
                >
                    "Revoke"
                </button>
            </td>
        </tr>
    }
}

fn new_token_dialog(is_open: RwSignal<bool>) -> AnyView {
    let name = RwSignal::new(String::new());
    let role_index = RwSignal::new(0_usize);
    let filter = RwSignal::new(String::new());
    let cluster = RwSignal::new(String::new());
    let created = RwSignal::new(None::<AccessToken>);
    let submission = Submission::new();

    let close = move || is_open.set(false);
    let chosen_role = move || ROLE_CHOICES[role_index.get()].0;
    let choose_role = move |event| role_index.set(event_target_value(&event).parse().unwrap_or(0));
    let create = move || {
        let role = match chosen_role() {
            RoleChoice::FilteredViewer => Role::Viewer { filter: Some(filter.get()) },
            RoleChoice::Viewer => Role::Viewer { filter: None },
            RoleChoice::Admin => Role::Admin,
            RoleChoice::Collector => Role::Collector { cluster: cluster.get().into() },
        };
        let body = source::json(&NewToken { name: name.get().into(), role });
        submission.run(async move {
            let reply = source::post("tokens", &body).await?;
            created.try_set(Some(source::read(&reply)?));
            Ok(())
        });
    };
    let roles = role_options();
    view! {
        <Dialog title="New token" on_close=close>
            <div hidden=move || created.read().is_some()>
                <DialogForm submission verb="Make the token" on_submit=create on_close=close>
                    <label class="field">
                        "Whose it is, or what it is for"
                        <input name="name" required maxlength="200" autofocus bind:value=name />
                    </label>
                    <label class="field">
                        "Role"<select name="role" on:change=choose_role>{roles}</select>
                    </label>
                    <label class="field" hidden=move || chosen_role() != RoleChoice::FilteredViewer>
                        "What it can see"
                        <input
                            name="filter"
                            spellcheck="false"
                            placeholder="owner = search"
                            bind:value=filter
                        />
                    </label>
                    <label class="field" hidden=move || chosen_role() != RoleChoice::Collector>
                        "Its cluster"<input name="cluster" spellcheck="false" bind:value=cluster />
                    </label>
                </DialogForm>
            </div>
            {move || created.get().map(created_token)}
        </Dialog>
    }
    .into_any()
}

fn role_options() -> impl IntoView {
    let mut options = Vec::new();
    for (index, (_, title)) in ROLE_CHOICES.into_iter().enumerate() {
        options.push(view! { <option value=index>{title}</option> });
    }
    options
}

fn created_token(token: AccessToken) -> impl IntoView {
    view! {
        <div class="created">
            {token.remark.map(|remark| view! { <div class="notice"><p>{remark}</p></div> })}
            <SecretField label="The token" text=token.secret.unwrap_or_default() />
        </div>
    }
}
