//! A searchable list of dimensions, for filters and for grouping.

use leptos::prelude::*;
use slicebook_accounting::report::Dimension;

use super::overview;
use crate::parts::dimension_title;

const LISTED_MAX: usize = 100;

#[component]
pub fn DimensionList(
    #[prop(optional)] except: Vec<Dimension>,
    #[prop(into)] on_pick: Callback<(Dimension,)>,
) -> impl IntoView {
    let search = RwSignal::new(String::new());
    let all: Vec<Dimension> = Dimension::fixed().chain(overview().labels.clone()).collect();
    let found = Memo::new(move |_| {
        let typed = search.get();
        let words = typed.trim().to_lowercase();
        let matches = |dimension: &&Dimension| {
            [dimension_title(dimension), dimension.to_string()]
                .iter()
                .any(|name| name.to_lowercase().contains(&words))
        };
        let mut found: Vec<Dimension> =
            all.iter().filter(matches).take(LISTED_MAX).cloned().collect();
        found.sort_by_key(|dimension| !dimension.title().eq_ignore_ascii_case(&words));
        // Rare labels are not listed, and can still be named.
        if found.is_empty() {
            found.extend(
                typed.parse().or_else(|_| format!("label:{}", typed.trim()).parse::<Dimension>()),
            );
        }
        found.retain(|dimension| !except.contains(dimension));
        found
    });
    let option = move |dimension: Dimension| {
        let kind = match dimension {
            Dimension::Label(_) => "pod label",
            Dimension::NodeLabel(_) => "node label",
            _ => "",
        };
        let title = dimension.title().to_owned();
        view! {
            <button
                type="button"
                class="option"
                on:click=move |_| on_pick.run((dimension.clone(),))
            >
                <span class="name">{title}</span>
                <small>{kind}</small>
            </button>
        }
    };
    let pick_first = move |event: leptos::ev::SubmitEvent| {
        event.prevent_default();
        for dimension in found.get().into_iter().take(1) {
            on_pick.run((dimension,));
        }
    };
    view! {
        <form on:submit=pick_first>
            <input
                type="search"
                aria-label="Find a dimension or label"
                placeholder="Find a dimension or label"
                bind:value=search
            />
            <div class="options">{move || found.get().into_iter().map(option).collect_view()}</div>
        </form>
    }
    .into_any()
}
