//! The editor of one card and its node. Instances can be clicked, dragged, or moved with keys.

use leptos::ev;
use leptos::prelude::*;
use slicebook_planner::{
    CopyTarget, GpuEdit, GpuGeometry, MigStrategy, PlanDevice, PlanEdit, PlanNode,
};
use wasm_bindgen::JsCast;

use super::layout::{Tenants, extent, node_at};
use super::planner::{Planner, planner};
use crate::parts::{
    ErrorNotice, Icon, IconShape, SegmentedControl, Switch, paint_class, single_click,
};

#[derive(Clone, Copy)]
struct Editor {
    planner: Planner,
    tenants: Tenants,
    /// Why the last edit was refused.
    cause: RwSignal<Option<String>>,
    /// What is being dragged: a cut, where on the card it is from, and by which of its slices it is held.
    dragged: StoredValue<Option<(usize, Option<u32>, u32)>>,
}

/// The slice of an element of so many slices that the pointer is over.
fn slice_under(event: &ev::DragEvent, slices: u32) -> u32 {
    let Some(element) =
        event.current_target().and_then(|target| target.dyn_into::<web_sys::Element>().ok())
    else {
        return 0;
    };
    let frame = element.get_bounding_client_rect();
    (((f64::from(event.client_x()) - frame.left()) / frame.width() * f64::from(slices)) as u32)
        .min(slices.saturating_sub(1))
}

fn focus_soon(selector: String) {
    request_animation_frame(move || {
        _ = document()
            .query_selector(&selector)
            .ok()
            .flatten()
            .map(|found| found.unchecked_into::<web_sys::HtmlElement>().focus());
    });
}

impl Editor {
    fn apply(self, edit: impl FnOnce(usize, usize) -> PlanEdit) {
        if let Some((node, card)) = self.planner.selected.get_untracked() {
            self.cause.set(self.planner.try_edit(edit(node, card)).err());
        }
    }

    fn edit_card(self, edit: GpuEdit) {
        self.apply(|node, card| PlanEdit::Gpu { node, gpu: card, edit });
    }

    fn begin_drag(self, event: &ev::DragEvent, cut: usize, from: Option<u32>, slices: u32) {
        // Firefox drags nothing that carries no data.
        _ = event.data_transfer().map(|data| data.set_data("text/plain", ""));
        self.dragged.set_value(Some((cut, from, slice_under(event, slices))));
    }

    fn drop_on(self, event: &ev::DragEvent, geometry: &GpuGeometry) {
        event.prevent_default();
        let Some((cut, from, held_by)) = self.dragged.write_value().take() else { return };
        let start = slice_under(event, geometry.placement_units).saturating_sub(held_by);
        self.edit_card(from.map_or(GpuEdit::Add { profile: cut, start }, |from| GpuEdit::Move {
            from,
            to: start,
        }));
    }

    fn instance(
        self,
        geometry: &'static GpuGeometry,
        card: &[PlanDevice],
        device: &PlanDevice,
    ) -> AnyView {
        let [left, width] = extent(geometry, device);
        let start = device.start;
        let holder = self.tenants.name(device);
        let class = format!("instance {}", paint_class(self.tenants.paint(device)));
        let profile = device.profile.to_string();
        let Some(cut) = geometry.profile_index(&device.profile) else {
            return view! {
                <div class=class style:width=width title=holder.clone()>
                    <b>{profile}</b>
                    <small>{holder.clone()}</small>
                </div>
            }
            .into_any();
        };
        let others: Vec<PlanDevice> =
            card.iter().filter(|other| other.start != start).cloned().collect();
        let on_key = move |event: ev::KeyboardEvent| {
            let starts = geometry.profiles[cut].starts.iter().copied();
            let mut ahead: Vec<u32> = match event.key().as_str() {
                "ArrowRight" => starts.filter(|&other| other > start).collect(),
                "ArrowLeft" => starts.filter(|&other| other < start).rev().collect(),
                "Delete" | "Backspace" => {
                    self.edit_card(GpuEdit::Remove { start });
                    return focus_soon(".memory".into());
                }
                _ => return,
            };
            event.prevent_default();
            // The nearest free place, or else whatever will say why there is none.
            ahead.sort_by_key(|&to| geometry.placement_conflict(&others, cut, to).is_some());
            let to = ahead.first().copied().unwrap_or(if event.key() == "ArrowRight" {
                start + 1
            } else {
                start
            });
            self.edit_card(GpuEdit::Move { from: start, to });
            focus_soon(format!(
                ".instance[data-start='{}']",
                if self.cause.read_untracked().is_none() { to } else { start }
            ));
        };
        view! {
            <div
                class=class
                style:left=left
                style:width=width
                title=holder.clone()
                tabindex="0"
                role="group"
                draggable="true"
                data-start=start
                aria-label=format!(
                    "{profile} at {start}, {holder}. Arrow keys move it, and Delete removes it.",
                )
                on:keydown=on_key
                on:dragstart=move |event| {
                    self.begin_drag(&event, cut, Some(start), geometry.profiles[cut].placement_size)
                }
            >
                <b>
                    {if geometry.profiles[cut].placement_size * 6 > geometry.placement_units {
                        profile.clone()
                    } else {
                        profile[..2].to_owned()
                    }}
                </b>
                <small>{holder.rsplit('/').next().unwrap_or_default().to_owned()}</small>
                <button
                    tabindex="-1"
                    aria-label=format!("Remove the {profile} at {start}")
                    on:click=move |_| self.edit_card(GpuEdit::Remove { start })
                >
                    <Icon shape=IconShape::Close />
                </button>
            </div>
        }
        .into_any()
    }

    /// Each of a model's legal placements.
    fn palette(self, geometry: &'static GpuGeometry, card: Memo<Vec<PlanDevice>>) -> AnyView {
        let row = |(cut, own): (usize, &'static slicebook_planner::PlannableProfile)| {
            let place = |&start: &u32| {
                let [left, width] = extent(geometry, &PlanDevice::instance(geometry, (cut, start)));
                view! {
                    <button
                        style:left=left
                        style:width=width
                        draggable="true"
                        aria-label=format!("Add {} at {start}", own.name)
                        aria-disabled=move || {
                            geometry
                                .placement_conflict(&card.read(), cut, start)
                                .is_some()
                                .to_string()
                        }
                        on:click=move |_| {
                            self
                                .edit_card(GpuEdit::Add {
                                    profile: cut,
                                    start,
                                })
                        }
                        on:dragstart=move |event| {
                            self.begin_drag(&event, cut, None, own.placement_size)
                        }
                    >
                        "+"
                    </button>
                }
            };
            view! {
                <button
                    class="link"
                    title="Fill the card with these"
                    aria-label=format!("Fill with {}", own.name)
                    on:click=move |_| {
                        self.edit_card(GpuEdit::Set(Some(geometry.uniform_layout(cut))))
                    }
                >
                    {own.name}
                </button>
                <div class="places">{own.starts.iter().map(place).collect_view()}</div>
            }
        };
        geometry.profiles.iter().enumerate().map(row).collect_view().into_any()
    }

    fn card(
        self,
        geometry: &'static GpuGeometry,
        is_shared: bool,
        card: Memo<Vec<PlanDevice>>,
    ) -> AnyView {
        let all = geometry.model.compute_slices as usize;
        let slice = move |place: usize| {
            let class = move || {
                let slices = |device: &PlanDevice| {
                    geometry
                        .profile_index(&device.profile)
                        .map_or(all, |cut| geometry.profiles[cut].compute_slices as usize)
                };
                let devices = card.read();
                let owner = devices
                    .iter()
                    .filter(|_| !is_shared)
                    .flat_map(|device| std::iter::repeat_n(device, slices(device)))
                    .nth(place);
                owner.map_or("paint-unobserved".into(), |device| {
                    paint_class(self.tenants.paint(device))
                })
            };
            view! { <span class=class></span> }
        };
        let instances = move || {
            card.with(|card| {
                card.iter().map(|device| self.instance(geometry, card, device)).collect_view()
            })
        };
        let has_mig = !geometry.profiles.is_empty();
        let action = move |title: &'static str, reach| {
            view! {
                <button on:click=move |_| {
                    self
                        .apply(|node, card| PlanEdit::CopyLayout {
                            node,
                            gpu: card,
                            target: reach,
                        })
                }>{title}</button>
            }
        };
        view! {
            <div class="slices">
                <span class="muted" hidden=!has_mig>
                    "Compute"
                </span>
                <div class="compute" hidden=!has_mig>
                    {(0..all).map(slice).collect_view()}
                </div>
                <span class="muted">"Memory"</span>
                <div
                    class="memory"
                    class:shared=is_shared
                    tabindex="-1"
                    on:dragover=|event| event.prevent_default()
                    on:drop=move |event| self.drop_on(&event, geometry)
                >
                    {instances}
                </div>
                {self.palette(geometry, card)}
            </div>
            <p class="muted" hidden=has_mig>
                {format!("The {} has no MIG.", geometry.model.name)}
            </p>
            <div class="actions" hidden=!has_mig>
                <button on:click=move |_| self.edit_card(GpuEdit::Set(None))>"Whole card"</button>
                <button on:click=move |_| {
                    self.edit_card(GpuEdit::Set(Some(Vec::new())))
                }>"Clear"</button>
                {action("Apply to node", CopyTarget::Node)}
                {action("Apply to pool", CopyTarget::Pool)}
            </div>
        }
        .into_any()
    }
}

pub fn editor(tenants: Tenants) -> AnyView {
    let planner = planner();
    let editor =
        Editor { planner, tenants, cause: RwSignal::new(None), dragged: StoredValue::new(None) };
    let own = node_at(move || Some(planner.selected.get()?.0));
    let of_node =
        move |of: fn(&PlanNode) -> usize| own.read().as_ref().map_or(0, |(node, _)| of(node));
    Effect::new(move || {
        editor.cause.set(None);
        planner.selected.get().inspect(|_| focus_soon(".editor h2".into()));
    });
    let title = move || {
        Some(format!("{}, card {}", own.read().as_ref()?.0.name, planner.selected.get()?.1))
    };
    let hardware = Memo::new(move |_| {
        own.read().as_ref().map(|(node, kind)| (kind.geometry, node.sharing.is_some()))
    });
    let devices = move || own.read().as_ref()?.0.gpus.get(planner.selected.get()?.1).cloned();
    let devices = Memo::new(move |_| devices().unwrap_or_default());
    let card = move || {
        hardware.get().map(|(geometry, is_shared)| editor.card(geometry, is_shared, devices))
    };
    let names = Memo::new(move |_| {
        planner.scenario().plan.types.iter().map(super::tables::type_title).collect::<Vec<_>>()
    });
    let types = move || {
        let option = |(name, place): (String, usize)| {
            view! {
                <option value=place prop:selected=move || of_node(|node| node.type_index) == place>
                    {name}
                </option>
            }
        };
        names.get().into_iter().zip(0..).map(option).collect_view()
    };
    let retype = move |event| {
        _ = event_target_value(&event)
            .parse()
            .map(|kind| editor.apply(|node, _| PlanEdit::ChangeNodeType { node, type_index: kind }))
    };
    let add_alike = move |_| {
        let kind = of_node(|node| node.type_index);
        editor.apply(|_, _| PlanEdit::SetNodeCount {
            type_index: kind,
            count: planner.now().plan.nodes.iter().filter(|node| node.type_index == kind).count()
                + 1,
        });
    };
    let is_pinned = Signal::derive(move || of_node(|node| node.is_pinned.into()) == 1);
    view! {
        <aside
            class="card editor"
            class:vacant=move || own.read().is_none()
            aria-label="Card editor"
        >
            <p class="muted" hidden=move || own.read().is_some()>
                "Choose a card to cut it into MIG instances, or to change its node."
            </p>
            <div class="answer" hidden=move || own.read().is_none()>
                <header>
                    <h2 class="name" tabindex="-1">
                        {title}
                    </h2>
                    <button
                        class="quiet"
                        aria-label="Close the editor"
                        on:click=move |_| planner.selected.set(None)
                    >
                        <Icon shape=IconShape::Close />
                    </button>
                </header>
                {card}
                <ErrorNotice cause=editor.cause />
                <h3>"Its node"</h3>
                <div class="actions">
                    <SegmentedControl
                        label="Strategy"
                        titles=vec!["No MIG", "Single", "Mixed"]
                        chosen=Signal::derive(move || of_node(|node| node.strategy as usize))
                        on_choose=move |index: usize| {
                            editor
                                .apply(|node, _| PlanEdit::SetStrategy {
                                    node,
                                    strategy: MigStrategy::ALL[index],
                                })
                        }
                    />
                    <Switch
                        label="Pinned"
                        hint="The solver leaves a pinned node as it is"
                        is_on=is_pinned
                        on_flip=move || {
                            editor
                                .apply(|node, _| PlanEdit::Pin {
                                    node,
                                    is_pinned: !is_pinned.get(),
                                })
                        }
                    />
                </div>
                <label class="field">"Type"<select on:change=retype>{types}</select></label>
                <div class="actions">
                    <button on:click=move |_| {
                        editor
                            .apply(|node, card| PlanEdit::CopyLayout {
                                node,
                                gpu: card,
                                target: CopyTarget::NodeToPool,
                            })
                    }>"Copy to pool"</button>
                    <button on:click=add_alike>"Add a node"</button>
                    <button on:click=single_click(move || {
                        editor.apply(|node, _| PlanEdit::RemoveNode(node))
                    })>"Remove node"</button>
                </div>
            </div>
        </aside>
    }
    .into_any()
}
