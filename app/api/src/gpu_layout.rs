//! Lays a node's devices out on its cards, and its holders on those devices. Kubernetes tells how
//! many of each there are but not where, so amounts are exact and positions are not.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use slicebook_accounting::display::Paint;
use slicebook_accounting::share::GpuSupply;
use slicebook_model::text::Text;
use slicebook_model::units::{IdleReason, Share};

/// Beyond this many devices a card, only the cards are drawn.
const DEVICES_PER_CARD_MAX: u64 = 64;
/// Shares are rounded up, and what that leaves over is too small to draw.
const SLIVER: Share = Share::ROUNDING_SLACK;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GpuLayout {
    pub devices: Vec<DeviceLayout>,
}

/// A MIG slice, a whole card, or the part of a card that is in no device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DeviceLayout {
    pub profile: Option<Text>,
    pub parts: Vec<DeviceSegment>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DeviceSegment {
    /// Of one card.
    pub size: f64,
    pub paint: Paint,
    /// Its holder's place among the node's tenants.
    pub tenant: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FleetPod {
    pub namespace: Text,
    pub pod: Text,
    pub owner: Text,
    pub paint: Paint,
    pub share: String,
    pub profile: Option<Text>,
}

struct DeviceSlot {
    card: usize,
    room: Share,
    is_unpartitioned: bool,
    device: DeviceLayout,
}

impl DeviceSlot {
    /// Gives up to `wanted` of its room, and returns what is still wanted.
    fn give(&mut self, wanted: Share, paint: Paint, tenant: Option<usize>) -> Share {
        let given = wanted.min(self.room);
        if given > SLIVER {
            self.device.parts.push(DeviceSegment { size: given.to_f64(), paint, tenant });
        }
        self.room = self.room - given;
        wanted - given
    }
}

/// `idle` is by reason.
pub fn cards(
    supply: &GpuSupply,
    tenants: &[(Share, FleetPod)],
    idle: [Share; 4],
) -> Vec<GpuLayout> {
    let mut slots = slots(supply);
    for (index, (share, tenant)) in tenants.iter().enumerate() {
        let mut wanted = *share;
        while wanted > SLIVER {
            let fit = |slot: &DeviceSlot| {
                (
                    slot.device.profile != tenant.profile,
                    slot.is_unpartitioned,
                    slot.room + SLIVER < wanted.min(supply.whole_gpu()),
                )
            };
            let Some(slot) =
                slots.iter_mut().filter(|slot| slot.room > SLIVER).min_by_key(|slot| fit(slot))
            else {
                break;
            };
            wanted = slot.give(wanted, tenant.paint, Some(index));
        }
    }
    slots.sort_by_key(|slot| slot.is_unpartitioned);
    for reason in [
        IdleReason::Unpartitioned,
        IdleReason::Unobserved,
        IdleReason::Unavailable,
        IdleReason::Free,
    ] {
        slots
            .iter_mut()
            .rev()
            .fold(idle[reason as usize], |left, slot| slot.give(left, Paint::Idle(reason), None));
    }
    let mut cards = vec![GpuLayout { devices: Vec::new() }; supply.gpus.whole_gpus() as usize];
    for slot in slots.into_iter().filter(|slot| !slot.device.parts.is_empty()) {
        cards[slot.card].devices.push(slot.device);
    }
    cards
}

fn slots(supply: &GpuSupply) -> Vec<DeviceSlot> {
    let cards = supply.gpus.whole_gpus();
    let mut rooms: Vec<Share> =
        (0..cards).map(|card| (supply.gpus - Share::from_gpus(card)).min(Share::ONE)).collect();
    let mut kinds: Vec<_> = supply.devices.iter().collect();
    let size_of_all: Share = kinds.iter().map(|kind| kind.size.scale(kind.count, 1)).sum();
    if kinds.iter().any(|kind| kind.count > cards * DEVICES_PER_CARD_MAX)
        || size_of_all > supply.gpus + SLIVER
    {
        kinds.clear();
    }
    kinds.sort_by_key(|kind| std::cmp::Reverse(kind.size));
    // Cards are usually cut alike, so where the counts allow that, each takes its turn.
    let cuts = || kinds.iter().filter(|kind| kind.size < supply.whole_gpu());
    let cut_cards = (cuts().map(|kind| kind.size.scale(kind.count, 1)).sum::<Share>() - SLIVER)
        .whole_gpus()
        .max(1);
    let uncut_cards: u64 =
        kinds.iter().filter(|kind| kind.size >= supply.whole_gpu()).map(|kind| kind.count).sum();
    let is_even =
        |&among: &u64| among >= cut_cards && cuts().all(|kind| kind.count.is_multiple_of(among));
    let turn =
        [cards.saturating_sub(uncut_cards), cut_cards].into_iter().find(is_even).unwrap_or(1);
    let mut slots = Vec::new();
    for kind in &kinds {
        let per_card =
            if kind.size < supply.whole_gpu() && turn > 1 { kind.count / turn } else { u64::MAX };
        let mut left = kind.count;
        for (card, room) in rooms.iter_mut().enumerate() {
            let here = left.min(per_card).min((*room + SLIVER).0 / kind.size.0.max(1));
            let device = DeviceLayout { profile: kind.profile.clone(), parts: Vec::new() };
            slots.extend((0..here).map(|_| DeviceSlot {
                card,
                room: kind.size,
                is_unpartitioned: false,
                device: device.clone(),
            }));
            *room = *room - kind.size.scale(here, 1);
            left -= here;
        }
    }
    let rest = rooms.into_iter().enumerate().filter(|&(_, room)| room > SLIVER);
    slots.extend(rest.map(|(card, room)| DeviceSlot {
        card,
        room,
        is_unpartitioned: !kinds.is_empty(),
        device: DeviceLayout { profile: None, parts: Vec::new() },
    }));
    slots.sort_by_key(|slot| slot.card);
    slots
}
