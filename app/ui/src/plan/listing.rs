//! What the lists of nodes, node types and workloads share: paging, and a card with buttons to add.

use leptos::prelude::*;
use slicebook_model::text::counted;

use super::form::{FormSubject, form_dialog};
use super::planner::planner;
use crate::parts::{FileButton, Icon, IconShape};

/// Divides a list of indexes into pages.
#[derive(Clone, Copy)]
pub struct Pager {
    items: Memo<Vec<usize>>,
    page_size: usize,
    /// May lie beyond the last page, after the list has shrunk.
    wanted_page: RwSignal<usize>,
}

impl Pager {
    pub fn new(items: Memo<Vec<usize>>, page_size: usize) -> Pager {
        Pager { items, page_size, wanted_page: RwSignal::new(0) }
    }

    fn last_page(self) -> usize {
        self.items.read().len().saturating_sub(1) / self.page_size
    }

    fn page(self) -> usize {
        self.wanted_page.get().min(self.last_page())
    }

    pub fn items_on_page(self) -> Memo<Vec<usize>> {
        Memo::new(move |_| {
            let skipped = self.page() * self.page_size;
            self.items.read().iter().copied().skip(skipped).take(self.page_size).collect()
        })
    }

    /// Such as "13–24 of 40 nodes".
    fn position(self, noun: &str) -> String {
        let count = self.items.read().len();
        if self.last_page() == 0 {
            return counted(count, noun);
        }
        let skipped = self.page() * self.page_size;
        let last = count.min(skipped + self.page_size);
        format!("{}–{last} of {}", skipped + 1, counted(count, noun))
    }

    pub fn controls(self, noun: &'static str) -> AnyView {
        view! {
            <div class="actions">
                <span class="muted">{move || self.position(noun)}</span>
                {self.turn_button("Previous page", IconShape::Left, -1)}
                {self.turn_button("Next page", IconShape::Right, 1)}
            </div>
        }
        .into_any()
    }

    fn page_after(self, step: isize) -> Option<usize> {
        self.page().checked_add_signed(step).filter(|&page| page <= self.last_page())
    }

    fn turn_button(self, label: &'static str, shape: IconShape, step: isize) -> impl IntoView {
        let turn = move |_| {
            if let Some(page) = self.page_after(step) {
                self.wanted_page.set(page);
            }
        };
        view! {
            <button
                aria-label=label
                hidden=move || self.last_page() == 0
                aria-disabled=move || self.page_after(step).is_none().to_string()
                on:click=turn
            >
                <Icon shape />
            </button>
        }
    }
}

/// A card around a table whose rows can be added, by hand or from CSV, and edited in a dialog.
#[component]
pub fn EditableListing(
    add_label: &'static str,
    /// What that button edits.
    new_row: FormSubject,
    /// What the dialog is open for.
    editing: RwSignal<Option<FormSubject>>,
    /// What stands before the buttons.
    heading: AnyView,
    remark: &'static str,
    children: Children,
) -> impl IntoView {
    let planner = planner();
    view! {
        <section class="card listing" aria-label=add_label>
            <header>
                {heading}
                <div class="actions">
                    <FileButton
                        label="Add from CSV"
                        multiple=true
                        on_files=move |files| planner.open_files(files)
                    />
                    <button on:click=move |_| editing.set(Some(new_row))>
                        <Icon shape=IconShape::Plus />
                        {add_label}
                    </button>
                </div>
            </header>
            {children()}
            <footer class="muted">{remark}</footer>
        </section>
        {move || editing.get().map(|subject| untrack(|| form_dialog(subject, editing)))}
    }
    .into_any()
}

pub fn search_box(
    label: &'static str,
    placeholder: &'static str,
    search: RwSignal<String>,
) -> impl IntoView {
    view! {
        <input
            type="search"
            class="find-input"
            aria-label=label
            placeholder=placeholder
            bind:value=search
        />
    }
}

pub fn number_cell(figure: String) -> impl IntoView {
    view! { <td class="number">{figure}</td> }
}

/// `steps / steps_per_unit` to one decimal, or a dash for none.
pub fn one_decimal(steps: u64, steps_per_unit: u64) -> String {
    if steps == 0 {
        return "–".into();
    }
    ((steps as f64 / steps_per_unit as f64 * 10.0).round() / 10.0).to_string()
}
