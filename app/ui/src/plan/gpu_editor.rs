//! Partitions one GPU by hand. MIG instances can be clicked, dragged, or moved with the keyboard.

use leptos::ev::{DragEvent, KeyboardEvent};
use leptos::prelude::*;
use slicebook_accounting::display::{Paint, paint_class};
use slicebook_model::units::IdleReason;
use slicebook_planner::{CopyTarget, GpuEdit, GpuGeometry, PlanDevice, PlanEdit};
use wasm_bindgen::JsCast;
use web_sys::Element;

use super::devices::{DeviceOwners, Extent};
use super::planner::{GpuPosition, Planner};
use crate::parts::{Icon, IconShape, focus_first};

/// Applies edits to the chosen GPU and its node.
#[derive(Clone, Copy)]
pub struct Editor {
    pub planner: Planner,
    /// Why the last edit was refused.
    pub error: RwSignal<Option<String>>,
}

impl Editor {
    pub fn apply(self, edit: impl FnOnce(GpuPosition) -> PlanEdit) {
        if let Some(selected) = self.planner.selected.get_untracked() {
            self.error.set(self.planner.try_edit(edit(selected)).err());
        }
    }

    /// A button that copies the chosen layout to other GPUs.
    pub fn copy_button(self, title: &'static str, target: CopyTarget) -> impl IntoView {
        let copy = move |_| {
            self.apply(|GpuPosition { node, gpu }| PlanEdit::CopyLayout { node, gpu, target });
        };
        view! { <button on:click=copy>{title}</button> }
    }
}

/// Gives the focus to what matches `selector`, once the editor has been redrawn.
pub fn focus_in_editor(selector: String) {
    request_animation_frame(move || {
        if let Some(body) = document().body() {
            focus_first(&body, &format!(".editor {selector}"));
        }
    });
}

/// A MIG instance that is being dragged.
pub struct Drag {
    profile: usize,
    /// Where on the GPU it started. `None` for a new one from the palette.
    from: Option<u32>,
    /// Which of its placement units the pointer has hold of.
    grip: u32,
}

/// The chosen GPU's compute and memory, and the palette of instances that can be added.
#[derive(Clone, Copy)]
pub struct GpuEditor {
    pub editor: Editor,
    pub owners: DeviceOwners,
    pub geometry: &'static GpuGeometry,
    /// It is shared in software, so its devices are pods' parts and not MIG instances.
    pub is_shared: bool,
    pub devices: Memo<Vec<PlanDevice>>,
    pub dragged: StoredValue<Option<Drag>>,
}

impl GpuEditor {
    pub fn view(self) -> AnyView {
        let has_mig = self.geometry.has_mig();
        let compute_slices = (0..self.geometry.model.compute_slices as usize).map(|index| {
            view! { <span class=move || paint_class(self.compute_slice_paint(index))></span> }
        });
        let palette = (0..self.geometry.profiles.len()).map(|profile| self.palette_row(profile));
        view! {
            <div class="slices">
                <span class="muted" hidden=!has_mig>"Compute"</span>
                <div class="compute" hidden=!has_mig>{compute_slices.collect_view()}</div>
                <span class="muted">"Memory"</span>
                <div
                    class="memory"
                    class:shared=self.is_shared
                    tabindex="-1"
                    on:dragover=|event| event.prevent_default()
                    on:drop=move |event| self.end_drag(&event)
                >
                    {move || self.device_blocks()}
                </div>
                {palette.collect_view()}
            </div>
            <p class="muted" hidden=has_mig>
                {format!("The {} has no MIG.", self.geometry.model.name)}
            </p>
            <div class="actions" hidden=!has_mig>
                <button on:click=move |_| self.edit(GpuEdit::Set(None))>"Whole GPU"</button>
                <button on:click=move |_| self.edit(GpuEdit::Set(Some(Vec::new())))>"Clear"</button>
                {self.editor.copy_button("Apply to node", CopyTarget::Node)}
                {self.editor.copy_button("Apply to pool", CopyTarget::Pool)}
            </div>
        }
        .into_any()
    }

    fn edit(self, edit: GpuEdit) {
        self.editor.apply(|GpuPosition { node, gpu }| PlanEdit::Gpu { node, gpu, edit });
    }

    /// The devices take compute slices from the left. Those that remain are hatched.
    fn compute_slice_paint(self, index: usize) -> Paint {
        let mut taken = 0;
        for device in self.devices.read().iter() {
            taken += match self.geometry.profile_index(&device.profile) {
                Some(profile) => self.geometry.profiles[profile].compute_slices as usize,
                None => self.geometry.model.compute_slices as usize,
            };
            if index < taken && !self.is_shared {
                return self.owners.paint(device);
            }
        }
        Paint::Idle(IdleReason::Unobserved)
    }

    fn device_blocks(self) -> Vec<AnyView> {
        self.devices.read().iter().map(|device| self.device_block(device)).collect()
    }

    fn device_block(self, device: &PlanDevice) -> AnyView {
        let Extent { left, width } = Extent::of(self.geometry, device);
        let class = format!("instance {}", paint_class(self.owners.paint(device)));
        let workload = self.owners.name(device);
        let name = device.profile.to_string();
        let Some(profile) = self.geometry.profile_index(&name) else {
            // A whole GPU, or a pod's part of one, cannot be moved.
            return view! {
                <div class=class style:width=width title=workload.clone()>
                    <b>{name}</b>
                    <small>{workload.clone()}</small>
                </div>
            }
            .into_any();
        };
        let start = device.start;
        let label =
            format!("{name} at {start}, {workload}. Arrow keys move it, and Delete removes it.");
        let size = self.geometry.profiles[profile].placement_size;
        let is_narrow = size * 6 <= self.geometry.placement_units;
        let caption = if is_narrow { name[..2].to_owned() } else { name.clone() };
        view! {
            <div
                class=class
                style:left=left
                style:width=width
                title=workload
                tabindex="0"
                role="group"
                draggable="true"
                data-start=start
                aria-label=label
                on:keydown=move |event| self.on_instance_key(&event, profile, start)
                on:dragstart=move |event| self.begin_drag(&event, profile, Some(start))
            >
                <b>{caption}</b>
                <small>{self.owners.short_name(device)}</small>
                <button
                    tabindex="-1"
                    aria-label=format!("Remove the {name} at {start}")
                    on:click=move |_| self.edit(GpuEdit::Remove { start })
                >
                    <Icon shape=IconShape::Close />
                </button>
            </div>
        }
        .into_any()
    }

    fn on_instance_key(self, event: &KeyboardEvent, profile: usize, start: u32) {
        let starts = self.geometry.profiles[profile].starts.iter().copied();
        // Where no start lies ahead, the edit is still tried, so that its refusal says why.
        let (ahead, fallback): (Vec<u32>, u32) = match event.key().as_str() {
            "ArrowRight" => (starts.filter(|&other| other > start).collect(), start + 1),
            "ArrowLeft" => (starts.filter(|&other| other < start).rev().collect(), start),
            "Delete" | "Backspace" => {
                self.edit(GpuEdit::Remove { start });
                focus_in_editor(".memory".into());
                return;
            }
            _ => return,
        };
        event.prevent_default();
        let mut others = self.devices.get_untracked();
        others.retain(|other| other.start != start);
        let nearest_free = ahead
            .iter()
            .find(|&&to| self.geometry.placement_conflict(&others, profile, to).is_none());
        let to = nearest_free.or(ahead.first()).copied().unwrap_or(fallback);
        self.edit(GpuEdit::Move { from: start, to });
        let new_start = if self.editor.error.read_untracked().is_none() { to } else { start };
        focus_in_editor(format!(".instance[data-start='{new_start}']"));
    }

    fn begin_drag(self, event: &DragEvent, profile: usize, from: Option<u32>) {
        // Firefox drags nothing that carries no data.
        if let Some(data) = event.data_transfer() {
            _ = data.set_data("text/plain", "");
        }
        let grip = unit_under_pointer(event, self.geometry.profiles[profile].placement_size);
        self.dragged.set_value(Some(Drag { profile, from, grip }));
    }

    fn end_drag(self, event: &DragEvent) {
        event.prevent_default();
        let Some(Drag { profile, from, grip }) = self.dragged.write_value().take() else { return };
        let start = unit_under_pointer(event, self.geometry.placement_units).saturating_sub(grip);
        self.edit(match from {
            Some(from) => GpuEdit::Move { from, to: start },
            None => GpuEdit::Add { profile, start },
        });
    }

    /// A profile's name, which fills the GPU with it, and a button for each of its placements.
    fn palette_row(self, profile: usize) -> impl IntoView {
        let name = self.geometry.profiles[profile].name;
        let starts = &self.geometry.profiles[profile].starts;
        let fill = move |_| self.edit(GpuEdit::Set(Some(self.geometry.uniform_layout(profile))));
        view! {
            <button
                class="link"
                title="Fill the GPU with these"
                aria-label=format!("Fill with {name}")
                on:click=fill
            >
                {name}
            </button>
            <div class="placements">
                {starts.iter().map(|&start| self.placement_button(profile, start)).collect_view()}
            </div>
        }
    }

    fn placement_button(self, profile: usize, start: u32) -> impl IntoView {
        let geometry = self.geometry;
        let instance = PlanDevice::instance(geometry, (profile, start));
        let Extent { left, width } = Extent::of(geometry, &instance);
        let is_blocked =
            move || geometry.placement_conflict(&self.devices.read(), profile, start).is_some();
        view! {
            <button
                style:left=left
                style:width=width
                draggable="true"
                aria-label=format!("Add {} at {start}", instance.profile)
                aria-disabled=move || is_blocked().to_string()
                on:click=move |_| self.edit(GpuEdit::Add { profile, start })
                on:dragstart=move |event| self.begin_drag(&event, profile, None)
            >
                "+"
            </button>
        }
    }
}

/// Which of an element's `units` equal parts the pointer is over.
fn unit_under_pointer(event: &DragEvent, units: u32) -> u32 {
    let Some(target) = event.current_target() else { return 0 };
    let frame = target.unchecked_into::<Element>().get_bounding_client_rect();
    let part = (f64::from(event.client_x()) - frame.left()) / frame.width();
    ((part * f64::from(units)) as u32).min(units.saturating_sub(1))
}
