//! A searchable list of dimensions, for filters and for grouping.

use std::sync::Arc;

use leptos::ev::SubmitEvent;
use leptos::prelude::*;
use slicebook_accounting::display::dimension_title;
use slicebook_accounting::report::Dimension;
use slicebook_api::Overview;

const LISTED_MAX: usize = 100;

#[component]
pub fn DimensionList(
    #[prop(optional)] except: Vec<Dimension>,
    #[prop(into)] on_pick: Callback<(Dimension,)>,
) -> impl IntoView {
    let labels = expect_context::<Arc<Overview>>().labels.clone();
    let known: Vec<Dimension> = Dimension::fixed().chain(labels).collect();
    let search = RwSignal::new(String::new());
    let found = Memo::new(move |_| {
        let mut found = matching_dimensions(&known, &search.read());
        found.retain(|dimension| !except.contains(dimension));
        found
    });
    let pick_first = move |event: SubmitEvent| {
        event.prevent_default();
        if let Some(first) = found.get().into_iter().next() {
            on_pick.run((first,));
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
            <div class="options">
                {move || found.get().into_iter().map(|found| option(found, on_pick)).collect_view()}
            </div>
        </form>
    }
    .into_any()
}

/// An exact match comes first.
fn matching_dimensions(known: &[Dimension], typed: &str) -> Vec<Dimension> {
    let search = typed.trim().to_lowercase();
    let matching = known.iter().filter(|dimension| {
        dimension_title(dimension).to_lowercase().contains(&search)
            || dimension.to_string().to_lowercase().contains(&search)
    });
    let mut found: Vec<Dimension> = matching.take(LISTED_MAX).cloned().collect();
    found.sort_by_key(|dimension| !dimension.title().eq_ignore_ascii_case(&search));
    // Rare labels are not listed, and can still be named.
    if found.is_empty() {
        let named = typed.parse::<Dimension>();
        found.extend(named.or_else(|_| format!("label:{}", typed.trim()).parse()));
    }
    found
}

fn option(dimension: Dimension, on_pick: Callback<(Dimension,)>) -> impl IntoView {
    let kind = match dimension {
        Dimension::Label(_) => "pod label",
        Dimension::NodeLabel(_) => "node label",
        _ => "",
    };
    let title = dimension.title().to_owned();
    view! {
        <button type="button" class="option" on:click=move |_| on_pick.run((dimension.clone(),))>
            <span class="name">{title}</span>
            <small>{kind}</small>
        </button>
    }
}
