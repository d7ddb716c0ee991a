//! What is still free on each node, and a scheduler that takes the smallest device that fits.

use super::fit::DeviceSize;
use super::scenario::{AllowedMoves, Billing, MILLION, PlanFleet, PlanNode, PlanWorkload};

/// One replica's place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seat {
    pub node: usize,
    pub size: DeviceSize,
    /// On a shared card: which, and how much of it.
    pub card: usize,
    pub part: u64,
}

struct Room {
    cpu_milli: u64,
    ram_mib: u64,
    devices: [u32; DeviceSize::COUNT],
    /// Of each shared card.
    parts: Vec<u64>,
}

/// The nodes of one type that have one size of device.
#[derive(Clone, Default)]
struct Shelf {
    nodes: Vec<usize>,
    /// None before this has such a device free.
    first: usize,
    /// The needs that were last seated, and before which place there was no room for them.
    last: ([u64; 5], usize),
}

pub struct Rooms<'a> {
    fleet: &'a PlanFleet,
    rooms: Vec<Room>,
    shelves: Vec<[Shelf; DeviceSize::COUNT]>,
}

impl<'a> Rooms<'a> {
    /// With every device free.
    pub fn new(fleet: &'a PlanFleet) -> Self {
        let mut shelves = vec![<[Shelf; DeviceSize::COUNT]>::default(); fleet.types.len()];
        let mut rooms = Vec::with_capacity(fleet.nodes.len());
        for (index, node) in fleet.nodes.iter().enumerate() {
            let kind = &fleet.types[node.type_index];
            let mut devices = [0; DeviceSize::COUNT];
            let mut parts = Vec::new();
            if node.sharing.is_some() {
                devices[DeviceSize::SHARED.0] = 1;
                parts = vec![MILLION; node.gpus.len()];
            } else {
                for size in node.devices().filter_map(|device| kind.geometry.size(device)) {
                    devices[size.0] += 1;
                }
            }
            let own =
                shelves[node.type_index].iter_mut().zip(devices).filter(|&(_, count)| count > 0);
            for (shelf, _) in own {
                shelf.nodes.push(index);
            }
            let [cpu_milli, ram_mib] = kind.room_beside(node.non_gpu_pods);
            rooms.push(Room { cpu_milli, ram_mib, devices, parts });
        }
        Rooms { fleet, rooms, shelves }
    }

    /// From now on such nodes take no further replicas.
    pub fn close(&mut self, is_closed: impl Fn(&PlanNode) -> bool) {
        for shelf in self.shelves.iter_mut().flatten() {
            shelf.nodes.retain(|&node| !is_closed(&self.fleet.nodes[node]));
        }
    }

    /// The types and sizes here that a workload fits, the best first. An autoscaled node is the last resort.
    pub fn choices(
        &self,
        workload: &PlanWorkload,
        allow: AllowedMoves,
    ) -> Vec<(usize, DeviceSize)> {
        let mut choices = Vec::new();
        for (index, kind) in
            self.fleet.types.iter().enumerate().filter(|(_, kind)| kind.admits(workload, allow))
        {
            for size in (0..DeviceSize::COUNT)
                .map(DeviceSize)
                .filter(|size| !self.shelves[index][size.0].nodes.is_empty())
            {
                let serves = kind
                    .demand_served(workload, size)
                    .filter(|_| size != DeviceSize::SHARED || workload.is_on_shared_gpu());
                let Some(serves) = serves else { continue };
                let part = if size == DeviceSize::SHARED {
                    kind.fraction_needed(workload)
                } else {
                    kind.geometry.compute(size)
                };
                choices.push((
                    kind.billing == Billing::Autoscaled,
                    part * MILLION / serves,
                    size,
                    index,
                ));
            }
        }
        choices.sort_unstable();
        choices.into_iter().map(|(.., size, kind)| (kind, size)).collect()
    }

    /// Seats a replica exactly there, if there is room.
    pub fn take(&mut self, workload: &PlanWorkload, seat: Seat) -> bool {
        let room = &mut self.rooms[seat.node];
        let has_device = match seat.size {
            DeviceSize::SHARED => room.parts[seat.card] >= seat.part,
            size => room.devices[size.0] >= workload.devices_per_replica(),
        };
        let fits =
            has_device && room.cpu_milli >= workload.cpu_milli && room.ram_mib >= workload.ram_mib;
        if fits {
            room.cpu_milli -= workload.cpu_milli;
            room.ram_mib -= workload.ram_mib;
            match seat.size {
                DeviceSize::SHARED => room.parts[seat.card] -= seat.part,
                size => room.devices[size.0] -= workload.devices_per_replica(),
            }
        }
        fits
    }

    pub fn give_back(&mut self, workload: &PlanWorkload, seat: Seat) {
        let room = &mut self.rooms[seat.node];
        room.cpu_milli += workload.cpu_milli;
        room.ram_mib += workload.ram_mib;
        match seat.size {
            DeviceSize::SHARED => room.parts[seat.card] += seat.part,
            size => room.devices[size.0] += workload.devices_per_replica(),
        }
        let shelf = &mut self.shelves[self.fleet.nodes[seat.node].type_index][seat.size.0];
        shelf.first = shelf.first.min(shelf.nodes.partition_point(|&node| node < seat.node));
        for shelf in self.shelves[self.fleet.nodes[seat.node].type_index].iter_mut() {
            shelf.last.1 = 0;
        }
    }

    pub fn seat_on(
        &mut self,
        workload: &PlanWorkload,
        node: usize,
        size: DeviceSize,
    ) -> Option<Seat> {
        let mut seat = Seat { node, size, card: 0, part: 0 };
        if size == DeviceSize::SHARED {
            seat.part =
                self.fleet.types[self.fleet.nodes[node].type_index].fraction_needed(workload);
            let cards =
                self.rooms[node].parts.iter().zip(0..).filter(|&(&free, _)| free >= seat.part);
            seat.card = cards.min()?.1;
        }
        self.take(workload, seat).then_some(seat)
    }

    /// Seats a replica on the first node that has room for the best of its choices.
    pub fn seat(
        &mut self,
        workload: &PlanWorkload,
        choices: &[(usize, DeviceSize)],
    ) -> Option<Seat> {
        choices.iter().find_map(|&(kind, size)| {
            let shelf = &mut self.shelves[kind][size.0];
            shelf.first += shelf.nodes[shelf.first..]
                .iter()
                .take_while(|&&node| self.rooms[node].devices[size.0] == 0)
                .count();
            let needs = [
                workload.cpu_milli,
                workload.ram_mib,
                workload.whole_gpus.into(),
                workload.gpu_mib,
                workload.compute,
            ];
            let mut places = shelf.first.max(if shelf.last.0 == needs { shelf.last.1 } else { 0 })
                ..shelf.nodes.len();
            let seat = places.find_map(|place| {
                self.seat_on(workload, self.shelves[kind][size.0].nodes[place], size)
            });
            self.shelves[kind][size.0].last = (needs, places.start - usize::from(seat.is_some()));
            seat
        })
    }
}
