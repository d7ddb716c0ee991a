//! The pieces that pages are made of.

mod action;
mod control;
mod download;
mod icon;
mod name;
mod overlay;

pub use action::{ConfirmDialog, Confirmation, DialogForm, SecretField, Submission, single_click};
pub use control::{FileButton, NodeSearch, NumberBox, SegmentedControl, Switch, files_in};
pub use download::{Download, save_file};
pub use icon::{Icon, IconShape};
use leptos::prelude::*;
pub use name::{Name, Swatch};
pub use overlay::{Dialog, Menu};
pub use slicebook_accounting::display::{
    dimension_in_sentence, dimension_title, idle_reason_text, paint_class, value_title,
};

/// Stands where there is nothing to show. Its children give the cause and the next step.
#[component]
pub fn EmptyState(title: &'static str, children: Children) -> impl IntoView {
    view! {
        <section class="card empty">
            <h2>{title}</h2>
            {children()}
        </section>
    }
}

/// A table that may be wider than the screen, and can then be scrolled by keyboard too.
#[component]
pub fn ScrollArea(label: &'static str, children: Children) -> impl IntoView {
    view! {
        <div class="scrolls" tabindex="0" role="group" aria-label=label>
            {children()}
        </div>
    }
}

/// Rows of a name, some figures, and a cell for buttons.
#[component]
pub fn Table(
    label: &'static str,
    first: &'static str,
    figures: &'static [&'static str],
    children: Children,
) -> impl IntoView {
    let headings = figures
        .iter()
        .map(|&title| {
            view! {
                <th scope="col" class="number">
                    {title}
                </th>
            }
        })
        .collect_view();
    view! {
        <ScrollArea label>
            <table>
                <thead>
                    <tr>
                        <th scope="col">{first}</th>
                        {headings}
                        <td></td>
                    </tr>
                </thead>
                <tbody>{children()}</tbody>
            </table>
        </ScrollArea>
    }
}

/// A card with a table. Each heading comes with its class, and an empty one stands over buttons.
#[component]
pub fn Listing(
    title: &'static str,
    headings: &'static [(&'static str, &'static str)],
    #[prop(optional, into)] remark: Signal<Option<String>>,
    #[prop(optional, into)] actions: ViewFn,
    #[prop(optional)] class: &'static str,
    children: Children,
) -> impl IntoView {
    let heading = |&(title, class): &(&'static str, &'static str)| match title {
        "" => view! { <td></td> }.into_any(),
        _ => view! {
            <th scope="col" class=class>
                {title}
            </th>
        }
        .into_any(),
    };
    view! {
        <section class=format!("card register {class}") aria-label=title>
            <header>
                <h2>{title}</h2>
                <div class="actions">{actions.run()}</div>
            </header>
            <ScrollArea label=title>
                <table>
                    <thead>
                        <tr>{headings.iter().map(heading).collect_view()}</tr>
                    </thead>
                    <tbody>{children()}</tbody>
                </table>
            </ScrollArea>
            {move || remark.get().map(|remark| view! { <footer class="muted">{remark}</footer> })}
        </section>
    }
    .into_any()
}

#[component]
pub fn ErrorNotice(cause: RwSignal<Option<String>>) -> impl IntoView {
    move || {
        cause.get().map(|cause| {
            view! {
                <div class="notice failure" role="alert">
                    <p class="cause">{cause}</p>
                </div>
            }
        })
    }
}
