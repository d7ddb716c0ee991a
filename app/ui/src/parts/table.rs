//! Frames for tables whose rows have controls. Read-only tables come from `slicebook-render`.

use leptos::prelude::*;

/// For a table that may be wider than the screen, so that it can be scrolled by keyboard too.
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
    /// The heading of the names.
    first: &'static str,
    /// The headings of the figures.
    figures: &'static [&'static str],
    children: Children,
) -> impl IntoView {
    let mut headings = vec![heading(first, "")];
    headings.extend(figures.iter().map(|title| heading(title, "number")));
    headings.push(heading("", ""));
    table(label, headings, children)
}

/// A card with a title, buttons, a table and a remark below it.
#[component]
pub fn Listing(
    title: &'static str,
    /// Each column's title and class. An empty title stands over buttons.
    headings: &'static [(&'static str, &'static str)],
    #[prop(optional, into)] remark: Signal<Option<String>>,
    #[prop(optional, into)] actions: ViewFn,
    #[prop(optional)] class: &'static str,
    children: Children,
) -> impl IntoView {
    let headings = headings.iter().map(|(title, class)| heading(title, class)).collect();
    view! {
        <section class=format!("card table-card {class}") aria-label=title>
            <header>
                <h2>{title}</h2>
                <div class="actions">{actions.run()}</div>
            </header>
            {table(title, headings, children)}
            {move || remark.get().map(|remark| view! { <footer class="muted">{remark}</footer> })}
        </section>
    }
    .into_any()
}

fn table(label: &'static str, headings: Vec<AnyView>, rows: Children) -> AnyView {
    view! {
        <ScrollArea label>
            <table>
                <thead>
                    <tr>{headings}</tr>
                </thead>
                <tbody>{rows()}</tbody>
            </table>
        </ScrollArea>
    }
    .into_any()
}

fn heading(title: &'static str, class: &'static str) -> AnyView {
    if title.is_empty() {
        return view! { <td></td> }.into_any();
    }
    view! { <th scope="col" class=class>{title}</th> }.into_any()
}
