//! The panel beside the layout, which edits the chosen GPU and its node.

use leptos::prelude::*;
use slicebook_planner::{CopyTarget, MigStrategy, PlanDevice, PlanEdit};

use super::devices::{DeviceOwners, TypedNode};
use super::gpu_editor::{Editor, GpuEditor, focus_in_editor};
use super::node_types::type_title;
use super::planner::{GpuPosition, planner};
use crate::parts::{ErrorNotice, Icon, IconShape, SegmentedControl, Switch, single_click};

pub fn editor(owners: DeviceOwners) -> AnyView {
    let planner = planner();
    let selected = planner.selected;
    let editor = Editor { planner, error: RwSignal::new(None) };
    let node = TypedNode::at(Signal::derive(move || Some(selected.get()?.node)));
    let is_unselected = Memo::new(move |_| node.read().is_none());
    Effect::new(move || {
        editor.error.set(None);
        if selected.get().is_some() {
            focus_in_editor("h2".into());
        }
    });
    let title = move || Some(format!("{}, GPU {}", node.get()?.node.name, selected.get()?.gpu));
    let devices = Memo::new(move |_| devices_of(node.get(), selected.get()).unwrap_or_default());
    // The editor is drawn anew only for other hardware, so that an edit keeps the focus.
    let hardware = Memo::new(move |_| {
        node.read().as_ref().map(|typed| (typed.node_type.geometry, typed.node.sharing.is_some()))
    });
    let gpu_editor = move || {
        let (geometry, is_shared) = hardware.get()?;
        let dragged = StoredValue::new(None);
        Some(GpuEditor { editor, owners, geometry, is_shared, devices, dragged }.view())
    };
    view! {
        <aside class="card editor" class:unselected=is_unselected aria-label="GPU editor">
            <p class="muted" hidden=move || !is_unselected.get()>
                "Choose a GPU to partition it into MIG instances, or to change its node."
            </p>
            <div class="answer" hidden=is_unselected>
                <header>
                    <h2 class="name" tabindex="-1">{title}</h2>
                    <button
                        class="quiet"
                        aria-label="Close the editor"
                        on:click=move |_| selected.set(None)
                    >
                        <Icon shape=IconShape::Close />
                    </button>
                </header>
                {gpu_editor}
                <ErrorNotice cause=editor.error />
                <h3>"Its node"</h3>
                <div class="actions">
                    {strategy_choice(editor, node)}
                    {pin_switch(editor, node)}
                </div>
                {type_choice(editor, node)}
                {node_buttons(editor)}
            </div>
        </aside>
    }
    .into_any()
}

fn devices_of(node: Option<TypedNode>, selected: Option<GpuPosition>) -> Option<Vec<PlanDevice>> {
    node?.node.gpus.get(selected?.gpu).cloned()
}

fn strategy_choice(editor: Editor, node: Memo<Option<TypedNode>>) -> impl IntoView {
    let titles = vec!["No MIG", "Single", "Mixed"];
    let chosen = Signal::derive(move || {
        node.read().as_ref().map_or(0, |typed| typed.node.strategy as usize)
    });
    let on_choose = move |index: usize| {
        let strategy = MigStrategy::ALL[index];
        editor.apply(|selected| PlanEdit::SetStrategy { node: selected.node, strategy });
    };
    view! { <SegmentedControl label="Strategy" titles chosen on_choose /> }
}

fn pin_switch(editor: Editor, node: Memo<Option<TypedNode>>) -> impl IntoView {
    let is_on =
        Signal::derive(move || node.read().as_ref().is_some_and(|typed| typed.node.is_pinned));
    let on_flip = move || {
        editor.apply(|selected| PlanEdit::Pin { node: selected.node, is_pinned: !is_on.get() });
    };
    let hint = "The solver leaves a pinned node as it is";
    view! { <Switch label="Pinned" hint is_on on_flip /> }
}

fn type_choice(editor: Editor, node: Memo<Option<TypedNode>>) -> impl IntoView {
    let titles: Memo<Vec<String>> =
        Memo::new(move |_| editor.planner.scenario().plan.types.iter().map(type_title).collect());
    let chosen = move || node.read().as_ref().map_or(0, |typed| typed.node.type_index);
    let options = move || {
        let options = titles.get().into_iter().enumerate().map(|(index, title)| {
            view! { <option value=index prop:selected=move || chosen() == index>{title}</option> }
        });
        options.collect_view()
    };
    let on_change = move |event| {
        if let Ok(type_index) = event_target_value(&event).parse() {
            editor.apply(|selected| PlanEdit::ChangeNodeType { node: selected.node, type_index });
        }
    };
    view! { <label class="field">"Type"<select on:change=on_change>{options}</select></label> }
}

fn node_buttons(editor: Editor) -> impl IntoView {
    let remove = move || editor.apply(|selected| PlanEdit::RemoveNode(selected.node));
    view! {
        <div class="actions">
            {editor.copy_button("Copy to pool", CopyTarget::NodeToPool)}
            <button on:click=move |_| add_node_of_same_type(editor)>"Add a node"</button>
            <button on:click=single_click(remove)>"Remove node"</button>
        </div>
    }
}

fn add_node_of_same_type(editor: Editor) {
    let nodes = &editor.planner.scenario_untracked().plan.nodes;
    editor.apply(|selected| {
        let type_index = nodes[selected.node].type_index;
        let count = nodes.iter().filter(|node| node.type_index == type_index).count() + 1;
        PlanEdit::SetNodeCount { type_index, count }
    });
}
