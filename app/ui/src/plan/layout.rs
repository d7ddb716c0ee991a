//! The planned nodes with their cards. Choosing a card opens it in the editor beside them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use leptos::prelude::*;
use slicebook_accounting::display::{COLOURS, Paint};
use slicebook_model::text::Text;
use slicebook_model::units::IdleReason;
use slicebook_planner::{
    GpuGeometry, MigStrategy, PlanDevice, PlanNode, PlanNodeType, PlanWorkload, SHARED_PROFILE,
};

use super::card::editor;
use super::planner::planner;
use crate::parts::{EmptyState, Swatch, paint_class};

/// A page of nodes keeps an edit quick on a fleet of any size.
const NODES_PER_PAGE: usize = 12;
const FOLLOWS_AFTER: Duration = Duration::from_millis(8);

/// The workloads, and each team's colour.
#[derive(Clone, Copy)]
pub struct Tenants {
    pub workloads: Memo<Arc<Vec<PlanWorkload>>>,
    teams: Memo<BTreeMap<Text, u8>>,
}

impl Tenants {
    pub fn paint(self, device: &PlanDevice) -> Paint {
        let workloads = self.workloads.read();
        let teams = self.teams.read();
        let Some(workload) = device.workload.and_then(|own| workloads.get(own)) else {
            return Paint::Idle(IdleReason::Free);
        };
        let colour = workload.team.as_ref().and_then(|team| teams.get(team).copied());
        colour.or(teams.is_empty().then_some(0)).map_or(Paint::Blank, Paint::Colour)
    }

    pub fn name(self, device: &PlanDevice) -> String {
        device
            .workload
            .and_then(|own| Some(self.workloads.read().get(own)?.name.to_string()))
            .unwrap_or("free".into())
    }
}

/// From where, and how far, a device reaches along its card, in percent.
pub fn extent(geometry: &GpuGeometry, device: &PlanDevice) -> [String; 2] {
    let cut = geometry.profile_index(&device.profile).map(|cut| {
        [device.start, geometry.profiles[cut].placement_size]
            .map(|units| f64::from(units) / f64::from(geometry.placement_units))
    });
    let of_part = if device.profile == SHARED_PROFILE { device.fraction as f64 / 1e6 } else { 1.0 };
    cut.unwrap_or([0.0, of_part]).map(|part| format!("{}%", part * 100.0))
}

pub fn layout() -> AnyView {
    let planner = planner();
    let workloads = Memo::new_with_compare(
        move |_| planner.scenario().workloads.clone(),
        |old, new| !old.zip(new).is_some_and(|(old, new)| Arc::ptr_eq(old, new)),
    );
    let teams = Memo::new(move |_| {
        let mut teams = BTreeMap::new();
        for (team, colour) in
            workloads.read().iter().filter_map(|own| Some((own.team.clone()?, own.colour)))
        {
            let colour = colour.map_or(teams.len(), usize::from) % COLOURS;
            teams.entry(team).or_insert(colour as u8);
        }
        teams
    });
    let tenants = Tenants { workloads, teams };
    let search = RwSignal::new(String::new());
    let page = RwSignal::new(0);
    let found = Memo::new(move |_| {
        let scenario = planner.scenario();
        let words = search.read().trim().to_lowercase();
        let has = |text: &str| text.to_lowercase().contains(&words);
        let matches = |node: &PlanNode| {
            let kind = &scenario.plan.types[node.type_index];
            let holders = || {
                node.devices()
                    .filter_map(|device| device.workload)
                    .any(|own| has(&scenario.workloads[own].name))
            };
            words.is_empty()
                || has(&node.name)
                || has(&kind.name)
                || has(kind.geometry.model.name)
                || holders()
        };
        (0..scenario.plan.nodes.len())
            .filter(|&node| matches(&scenario.plan.nodes[node]))
            .collect::<Vec<_>>()
    });
    let (pager, shown) = super::tables::pager(found, page, NODES_PER_PAGE, "node");
    let legend = move || {
        let of_teams = teams
            .get()
            .into_iter()
            .map(|(team, colour)| (team.to_string(), Paint::Colour(colour)))
            .take(3 * COLOURS);
        let idle = [("Free", IdleReason::Free), ("Uncut", IdleReason::Unobserved)]
            .map(|(title, reason)| (title.to_owned(), Paint::Idle(reason)));
        of_teams
            .chain(idle)
            .map(|(title, paint)| {
                view! {
                    <li>
                        <Swatch paint />
                        {title}
                    </li>
                }
            })
            .collect_view()
    };
    let has_nodes = Memo::new(move |_| !planner.scenario().plan.nodes.is_empty());
    view! {
        <div hidden=has_nodes>
            <EmptyState title="The plan has no nodes yet">
                <p>"Find the cheapest fleet, or set a number of nodes under Node types."</p>
            </EmptyState>
        </div>
        <div class="bench" hidden=move || !has_nodes.get()>
            <div class="answer">
                <div class="heading">
                    <div class="actions">
                        <input
                            type="search"
                            class="find"
                            aria-label="Find nodes"
                            placeholder="Find a node, type or workload"
                            bind:value=search
                        />
                    </div>
                    {pager}
                </div>
                <ul class="legend" aria-label="Legend">
                    {legend}
                </ul>
                <div class="nodes">
                    <For
                        each=move || shown.get()
                        key=|&node| node
                        children=move |node| tile(node, tenants)
                    />
                </div>
            </div>
            {editor(tenants)}
        </div>
    }
    .into_any()
}

/// A node with its type, which changes only when one of them does.
pub fn node_at(
    place: impl Fn() -> Option<usize> + Send + Sync + 'static,
) -> Memo<Option<(Arc<PlanNode>, PlanNodeType)>> {
    let planner = planner();
    Memo::new(move |_| {
        let scenario = planner.scenario();
        let node = scenario.plan.nodes.get(place()?)?;
        Some((node.clone(), scenario.plan.types[node.type_index].clone()))
    })
}

fn tile(place: usize, tenants: Tenants) -> AnyView {
    let planner = planner();
    let latest = node_at(move || Some(place));
    // The node that is being edited follows at once. The others follow in turn, so that no frame has to draw a whole pool.
    let own = RwSignal::new(latest.get_untracked());
    Effect::new(move || {
        let follow = move || {
            _ = latest
                .try_get_untracked()
                .filter(|latest| own.read_untracked() != *latest)
                .map(|latest| own.set(latest))
        };
        latest.with(|_| ());
        match planner.selected.get_untracked() {
            Some((selected, _)) if selected != place => {
                set_timeout(follow, FOLLOWS_AFTER * (2 + place % NODES_PER_PAGE) as u32)
            }
            _ => follow(),
        }
    });
    let of_node = move |of: fn(&PlanNode, &PlanNodeType) -> String| {
        Memo::new(move |_| {
            own.read().as_ref().map(|(node, kind)| of(node, kind)).unwrap_or_default()
        })
    };
    let name = of_node(|node, _| node.name.to_string());
    let tag = of_node(|node, _| {
        [(node.is_pinned, "pinned"), (node.is_empty(), "empty")]
            .iter()
            .find(|tag| tag.0)
            .map_or("", |tag| tag.1)
            .into()
    });
    let description = of_node(|node, kind| {
        let mode = if node.strategy == MigStrategy::None {
            "whole cards".into()
        } else {
            format!("MIG {}", node.strategy.name())
        };
        format!(
            "{} · {} × {} · {}",
            kind.name,
            kind.gpus,
            kind.geometry.model.name,
            node.sharing.as_deref().unwrap_or(&mode)
        )
    });
    let card = move |card: usize| {
        let drawn = Memo::new(move |_| {
            own.read()
                .as_ref()
                .and_then(|(node, kind)| Some((kind.geometry, node.gpus.get(card)?.clone())))
        });
        let labels = move || {
            let Some((geometry, devices)) = drawn.get() else { return String::new() };
            devices.iter().map(|each| label(geometry, each, tenants)).collect::<Vec<_>>().join(" ")
        };
        let devices = move || {
            drawn.get().map(|(geometry, devices)| {
                devices.iter().map(|each| device(geometry, each, tenants)).collect_view()
            })
        };
        view! {
            <button
                class="planned"
                class:shared=move || {
                    own.read().as_ref().is_some_and(|(node, _)| node.sharing.is_some())
                }
                aria-label=move || format!("{} card {card}: {}", name.get(), labels())
                aria-pressed=move || (planner.selected.get() == Some((place, card))).to_string()
                on:click=move |_| planner.selected.set(Some((place, card)))
            >
                {devices}
            </button>
        }
    };
    let cards = Memo::new(move |_| own.read().as_ref().map_or(0, |(node, _)| node.gpus.len()));
    view! {
        <article class="card node">
            <header>
                <h3>
                    <span class="name">{name}</span>
                </h3>
                <span class="tag" hidden=move || tag.read().is_empty()>
                    {tag}
                </span>
            </header>
            <p class="muted">{description}</p>
            <div class="gpus">
                <For each=move || 0..cards.get() key=|&card| card children=card />
            </div>
        </article>
    }
    .into_any()
}

fn label(geometry: &GpuGeometry, device: &PlanDevice, tenants: Tenants) -> String {
    match geometry
        .profile_index(&device.profile)
        .map(|cut| geometry.profiles[cut].placement_size * 3 > geometry.placement_units)
    {
        Some(true) => device.profile.to_string(),
        Some(false) => device.profile.split('.').next().unwrap_or_default().into(),
        None => tenants.name(device).rsplit('/').next().unwrap_or_default().into(),
    }
}

fn device(geometry: &GpuGeometry, device: &PlanDevice, tenants: Tenants) -> impl IntoView + use<> {
    let [left, width] = extent(geometry, device);
    let holder = tenants.name(device);
    view! {
        <span
            class=paint_class(tenants.paint(device))
            style:left=left
            style:width=width
            title=format!("{}: {holder}", device.profile)
        >
            {label(geometry, device, tenants)}
            " "
        </span>
    }
}
