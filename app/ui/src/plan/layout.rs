//! The planned nodes with their cards. Choosing a card opens it in the editor beside them.

use std::collections::BTreeMap;
use std::sync::Arc;

use leptos::prelude::*;
use slicebook_engine::answer::{COLOURS, Paint};
use slicebook_engine::plan::{Device, Geometry, Node, NodeType, SHARED, Strategy, Workload};
use slicebook_engine::text::Text;
use slicebook_engine::units::IdleReason;

use super::card::editor;
use super::planner::planner;
use crate::parts::{Empty, Swatch, paint_class};

/// A page of nodes keeps an edit quick on a fleet of any size.
const NODES_PER_PAGE: usize = 12;

/// The workloads, and each team's colour.
#[derive(Clone, Copy)]
pub struct Tenants {
    pub workloads: Memo<Arc<Vec<Workload>>>,
    teams: Memo<BTreeMap<Text, u8>>,
}

impl Tenants {
    pub fn paint(self, device: &Device) -> Paint {
        let (workloads, teams) = (self.workloads.read(), self.teams.read());
        let Some(workload) = device.workload.and_then(|own| workloads.get(own)) else {
            return Paint::Idle(IdleReason::Free);
        };
        let colour = workload.team.as_ref().and_then(|team| teams.get(team).copied());
        colour.or(teams.is_empty().then_some(0)).map_or(Paint::Blank, Paint::Colour)
    }

    pub fn name(self, device: &Device) -> String {
        device.workload.and_then(|own| Some(self.workloads.read().get(own)?.name.to_string())).unwrap_or("free".into())
    }
}

/// From where, and how far, a device reaches along its card, in percent.
pub fn extent(geometry: &Geometry, device: &Device) -> [String; 2] {
    let cut = geometry
        .cut(&device.profile)
        .map(|cut| [device.start, geometry.cuts[cut].units].map(|units| f64::from(units) / f64::from(geometry.units)));
    let of_part = if device.profile == SHARED { device.part as f64 / 1e6 } else { 1.0 };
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
        for (team, colour) in workloads.read().iter().filter_map(|own| Some((own.team.clone()?, own.colour))) {
            let colour = colour.map_or(teams.len(), usize::from) % COLOURS;
            teams.entry(team).or_insert(colour as u8);
        }
        teams
    });
    let (tenants, search, page) = (Tenants { workloads, teams }, RwSignal::new(String::new()), RwSignal::new(0));
    let found = Memo::new(move |_| {
        let (scenario, words) = (planner.scenario(), search.read().trim().to_lowercase());
        let has = |text: &str| text.to_lowercase().contains(&words);
        let matches = |node: &Node| {
            let kind = &scenario.plan.types[node.kind];
            let holders =
                || node.devices().filter_map(|device| device.workload).any(|own| has(&scenario.workloads[own].name));
            words.is_empty() || has(&node.name) || has(&kind.name) || has(kind.model.model.name) || holders()
        };
        (0..scenario.plan.nodes.len()).filter(|&node| matches(&scenario.plan.nodes[node])).collect::<Vec<_>>()
    });
    let (pager, shown) = super::tables::pager(found, page, NODES_PER_PAGE, "node");
    let legend = move || {
        let of_teams =
            teams.get().into_iter().map(|(team, colour)| (team.to_string(), Paint::Colour(colour))).take(3 * COLOURS);
        let idle = [("Free", IdleReason::Free), ("Uncut", IdleReason::Unobserved)]
            .map(|(title, reason)| (title.to_owned(), Paint::Idle(reason)));
        of_teams.chain(idle).map(|(title, paint)| view! { <li><Swatch paint />{title}</li> }).collect_view()
    };
    let has_nodes = Memo::new(move |_| !planner.scenario().plan.nodes.is_empty());
    view! {
        <div hidden=has_nodes>
            <Empty title="The plan has no nodes yet"><p>"Find the cheapest fleet, or set a number of nodes under Node types."</p></Empty>
        </div>
        <div class="bench" hidden=move || !has_nodes.get()>
            <div class="answer">
                <div class="heading">
                    <div class="actions"><input type="search" class="find" aria-label="Find nodes" placeholder="Find a node, type or workload" bind:value=search /></div>
                    {pager}
                </div>
                <ul class="legend" aria-label="Legend">{legend}</ul>
                <div class="nodes"><For each=move || shown.get() key=|&node| node children=move |node| tile(node, tenants) /></div>
            </div>
            {editor(tenants)}
        </div>
    }
    .into_any()
}

/// A node with its type, which changes only when one of them does.
pub fn node_at(place: impl Fn() -> Option<usize> + Send + Sync + 'static) -> Memo<Option<(Arc<Node>, NodeType)>> {
    let planner = planner();
    Memo::new(move |_| {
        let scenario = planner.scenario();
        let node = scenario.plan.nodes.get(place()?)?;
        Some((node.clone(), scenario.plan.types[node.kind].clone()))
    })
}

fn tile(place: usize, tenants: Tenants) -> AnyView {
    let (planner, own) = (planner(), node_at(move || Some(place)));
    let content = move || {
        let (node, kind) = own.get()?;
        let device = |device: &Device| {
            let ([left, width], holder) = (extent(kind.model, device), tenants.name(device));
            // One plain element for each, since an edit to a pool draws hundreds at once.
            let label =
                match kind.model.cut(&device.profile).map(|cut| kind.model.cuts[cut].units * 3 > kind.model.units) {
                    Some(true) => device.profile.as_str(),
                    Some(false) => device.profile.split('.').next().unwrap_or_default(),
                    None => holder.rsplit('/').next().unwrap_or_default(),
                };
            view! {
                <span class=paint_class(tenants.paint(device)) style:left=left style:width=width title=format!("{}: {holder}", device.profile)>
                    {label.to_owned()}
                </span>
            }
        };
        let card = |(card, devices): (usize, &Vec<Device>)| {
            let profiles: Vec<&str> = devices.iter().map(|device| device.profile.as_str()).collect();
            view! {
                <button
                    class="planned"
                    class:shared=node.sharing.is_some()
                    aria-label=format!("{} card {card}: {}", node.name, profiles.join(" "))
                    aria-pressed=move || (planner.selected.get() == Some((place, card))).to_string()
                    on:click=move |_| planner.selected.set(Some((place, card)))
                >
                    {devices.iter().map(device).collect_view()}
                </button>
            }
        };
        let mode = node.sharing.as_ref().map_or_else(
            || {
                if node.strategy == Strategy::None {
                    "whole cards".into()
                } else {
                    format!("MIG {}", node.strategy.name())
                }
            },
            Text::to_string,
        );
        let tags = [node.is_pinned.then_some("pinned"), node.is_empty().then_some("empty")];
        Some(view! {
            <header>
                <h3><span class="name">{node.name.to_string()}</span></h3>
                {tags.map(|tag| tag.map(|tag| view! { <span class="tag">{tag}</span> }))}
            </header>
            <p class="muted">{format!("{} · {} × {} · {mode}", kind.name, kind.gpus, kind.model.model.name)}</p>
            <div class="gpus">{node.cards.iter().enumerate().map(card).collect_view()}</div>
        })
    };
    view! { <article class="card node">{content}</article> }.into_any()
}
