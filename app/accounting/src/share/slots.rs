//! HAMi and Volcano, where a container asks for slots on so many cards, and for memory and cores on each.

use super::demand::Asked;
use super::evidence::whole_units;
use super::registry::{self, RegisteredGpu, Slot};
use super::{GpuGrant, GpuSupply};
use crate::note::DataProblem;
use slicebook_model::accelerator::{ResourceRule, ResourceUnit};
use slicebook_model::cluster::{PodDemand, Resources};
use slicebook_model::gpu::{self, MigProfile};
use slicebook_model::text::Text;
use slicebook_model::units::Share;

/// It lets a percentage stand over an amount of memory, and gives no card for cores alone. HAMi does the opposite.
const VOLCANO: &str = "Volcano";

pub fn is_of_slots(rule: &ResourceRule) -> bool {
    matches!(
        rule.unit,
        ResourceUnit::Slot
            | ResourceUnit::Memory
            | ResourceUnit::MemoryPercent
            | ResourceUnit::Cores
    )
}

/// What a scheduler may hand out of one card.
struct Card<'a> {
    supply: &'a GpuSupply,
    memory: Option<u64>,
    cores: u64,
    is_in_mig_mode: bool,
}

/// What one container asks for. Zero stands for what it does not name.
#[derive(Default)]
struct Request {
    slots: u64,
    memory: u64,
    memory_percent: u64,
    cores: u64,
}

impl<'a> Card<'a> {
    fn new(supply: &'a GpuSupply, registered: Option<&RegisteredGpu>) -> Card<'a> {
        let advertised = |unit| {
            let is_meant =
                |name: &Text| supply.selection.rule(name).is_some_and(|rule| rule.unit == unit);
            supply
                .divisible_resources
                .iter()
                .find(|(name, _)| is_meant(name))
                .map(|(_, amount)| amount.units_per_gpu(supply.whole_gpu()))
        };
        let first_known =
            |amounts: [Option<u64>; 3]| amounts.into_iter().flatten().find(|&amount| amount > 0);
        Card {
            supply,
            memory: first_known([
                registered.map(|card| card.memory),
                advertised(ResourceUnit::Memory),
                supply.gpu_memory_mib,
            ]),
            cores: first_known([
                registered.map(|card| card.cores),
                advertised(ResourceUnit::Cores),
                None,
            ])
            .unwrap_or(100),
            is_in_mig_mode: registered.is_some_and(RegisteredGpu::is_in_mig_mode),
        }
    }

    /// All of it where its memory is not known.
    fn of_memory(&self, amount: u64) -> Share {
        let whole = self.supply.whole_gpu();
        self.memory.map_or(whole, |memory| whole.scale(amount.min(memory), memory))
    }

    /// The smallest MIG instance that has this part of the card's memory. Of two such, the one that wastes less compute.
    fn instance(&self, memory: Share) -> Option<&'static MigProfile> {
        let model = self.supply.model.filter(|_| self.is_in_mig_mode)?;
        // Names round memory, and so do the schedulers' tables.
        let needed_mib = memory.to_f64() * f64::from(model.memory_mib()) * 0.98;
        let is_enough = |profile: &&MigProfile| {
            gpu::profile_parts(profile.name).is_some_and(|(_, gb, suffix)| {
                suffix.is_empty() && gb as f64 * 1024.0 >= needed_mib
            })
        };
        let size = |profile: &&MigProfile| {
            (profile.memory_slices, u32::MAX - profile.compute_slices * profile.max_per_gpu)
        };
        model.profiles.iter().filter(is_enough).min_by_key(size)
    }

    /// One slot, with this part of the memory.
    fn share(&self, memory: Share, cores: u64) -> Share {
        let whole = self.supply.whole_gpu();
        let (Some(model), Some(profile)) = (self.supply.model, self.instance(memory)) else {
            return memory.max(whole.scale(cores.min(self.cores), self.cores));
        };
        let of_compute = whole.scale(profile.compute_slices.into(), model.compute_slices.into());
        of_compute.max(whole.scale(profile.memory_slices.into(), model.memory_slices.into()))
    }
}

impl Request {
    fn of(container: &Resources, asked: &Asked, scheme: &str) -> Request {
        let mut request = Request::default();
        let mut names_slots = false;
        for (name, rule) in asked.iter().filter(|(name, _)| container.contains_key(**name)) {
            let amount = whole_units(container, name);
            match rule.unit {
                ResourceUnit::Memory => request.memory = amount,
                ResourceUnit::MemoryPercent => request.memory_percent = amount.min(100),
                ResourceUnit::Cores => request.cores = amount,
                ResourceUnit::Plugin
                | ResourceUnit::Device
                | ResourceUnit::Slot
                | ResourceUnit::Amount => {
                    request.slots = request.slots.saturating_add(amount);
                    names_slots = true;
                }
            }
        }
        if !names_slots {
            let implies_slot = request.memory > 0
                || (scheme != VOLCANO && request.memory_percent.max(request.cores) > 0);
            request.slots = implies_slot.into();
        }
        if scheme == VOLCANO && request.memory_percent > 0 {
            request.memory = 0;
        }
        request
    }

    /// The part of each card's memory. `None` if it names none.
    fn memory_part(&self, card: &Card) -> Option<Share> {
        match (self.memory, self.memory_percent) {
            (0, 0) => None,
            (0, percent) => Some(card.supply.whole_gpu().scale(percent, 100)),
            (amount, _) => Some(card.of_memory(amount)),
        }
    }

    fn words(&self, card: &Card) -> String {
        let memory = match (self.memory, self.memory_percent, card.memory) {
            (0, 0, _) => "all memory, since none is named".into(),
            (0, percent, _) => format!("{percent}% of memory"),
            (amount, _, Some(total)) => format!("{amount} of {total} MiB"),
            (amount, _, None) => format!("{amount} MiB of an unknown total"),
        };
        let cores = if card.cores == 100 {
            format!("{}% of", self.cores)
        } else {
            format!("{} of {}", self.cores, card.cores)
        };
        format!("the larger of {memory} and {cores} cores")
    }
}

/// What the scheduler noted on the pod. That also tells which card it is on, and any default or factor that was applied.
fn allocated(supply: &GpuSupply, demand: &PodDemand) -> Share {
    let of_slot = |slot: &Slot| {
        let Some(registered) =
            supply.registry.as_ref().and_then(|register| register.gpu(slot.card))
        else {
            return Share::ZERO;
        };
        let card = Card::new(supply, Some(registered));
        card.share(card.of_memory(slot.memory), slot.cores)
    };
    let containers: Vec<Share> = registry::allocation(&demand.annotations)
        .iter()
        .map(|slots| slots.iter().map(of_slot).sum())
        .collect();
    // Since 2.9, HAMi lists init containers first.
    let (init, running) =
        containers.split_at(containers.len().saturating_sub(demand.requests.containers.len()));
    init.iter().copied().fold(running.iter().copied().sum(), Share::max)
}

pub fn grant(
    supply: &GpuSupply,
    demand: &PodDemand,
    asked: &Asked,
    problems: &mut Vec<DataProblem>,
) -> GpuGrant {
    let named = asked.values().find(|rule| is_of_slots(rule)).map(|rule| rule.scheme);
    let scheme = named.or(supply.scheme).unwrap_or_default();
    // Of several models, the one that the node is priced as.
    let registered = supply.registry.iter().flat_map(|register| &register.gpus);
    let usual = registered
        .clone()
        .min_by_key(|card| card.memory.abs_diff(supply.gpu_memory_mib.unwrap_or(0)));
    let card = Card::new(supply, usual);
    let requested = |card: &Card, unnamed_memory: Share| {
        Share(demand.requests.peak(|container| {
            let request = Request::of(container, asked, scheme);
            card.share(request.memory_part(card).unwrap_or(unnamed_memory), request.cores)
                .scale(request.slots, 1)
                .0
        }))
    };
    let slots = demand.requests.peak(|container| Request::of(container, asked, scheme).slots);
    let requests =
        demand.requests.all_containers().map(|container| Request::of(container, asked, scheme));
    let first = requests.into_iter().find(|request| request.slots > 0).unwrap_or_default();
    problems.extend(
        (first.memory > 0 && card.memory.is_none()).then_some(DataProblem::UnknownCardMemory),
    );

    let by_request = requested(&card, supply.whole_gpu());
    // Anyone who may edit the pod can edit the annotation, so it never lowers what the requests name of any card.
    let least =
        requested(&Card::new(supply, registered.max_by_key(|card| card.memory)), Share::ZERO);
    let share = match allocated(supply, demand) {
        noted if noted == Share::ZERO || slots == 0 => by_request,
        noted => noted.max(least),
    };
    let memory = first.memory_part(&card).unwrap_or(supply.whole_gpu());
    let profile = card.instance(memory).filter(|_| share == card.share(memory, 0).scale(slots, 1));
    let each = match profile {
        Some(profile) => format!("a MIG instance {}", profile.name),
        None if share != by_request => "as its scheduler allocated it".into(),
        None => first.words(&card),
    };
    GpuGrant {
        share,
        profile: profile.map(|profile| profile.name.into()),
        explanation: format!("{slots} × {scheme} device: {each}"),
    }
}
