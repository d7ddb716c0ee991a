//! Lays a node's devices out on its cards, and its holders on those devices. Kubernetes tells how
//! many of each there are but not where, so amounts are exact and positions are not.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use slicebook_accounting::display::Paint;
use slicebook_accounting::share::Supply;
use slicebook_model::text::Text;
use slicebook_model::units::{IdleReason, Share};

/// Beyond this many devices a card, only the cards are drawn.
const DEVICES_PER_CARD_MAX: u64 = 64;
/// Shares are rounded up, and what that leaves over is too small to draw.
const SLIVER: Share = Share::CRUMB;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Card {
    pub devices: Vec<Device>,
}

/// A MIG slice, a whole card, or the part of a card that is in no device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Device {
    pub profile: Option<Text>,
    pub parts: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Part {
    /// Of one card.
    pub size: f64,
    pub paint: Paint,
    /// Its holder's place among the node's tenants.
    pub tenant: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tenant {
    pub namespace: Text,
    pub pod: Text,
    pub owner: Text,
    pub paint: Paint,
    pub share: String,
    pub profile: Option<Text>,
}

struct Slot {
    card: usize,
    room: Share,
    is_unpartitioned: bool,
    device: Device,
}

impl Slot {
    /// Gives up to `wanted` of its room, and returns what is still wanted.
    fn give(&mut self, wanted: Share, paint: Paint, tenant: Option<usize>) -> Share {
        let given = wanted.min(self.room);
        if given > SLIVER {
            self.device.parts.push(Part { size: given.to_f64(), paint, tenant });
        }
        self.room = self.room - given;
        wanted - given
    }
}

/// `idle` is by reason.
pub fn cards(supply: &Supply, tenants: &[(Share, Tenant)], idle: [Share; 4]) -> Vec<Card> {
    let mut slots = slots(supply);
    for (index, (share, tenant)) in tenants.iter().enumerate() {
        let mut wanted = *share;
        while wanted > SLIVER {
            let fit = |slot: &Slot| {
                (
                    slot.device.profile != tenant.profile,
                    slot.is_unpartitioned,
                    slot.room + SLIVER < wanted.min(supply.whole()),
                )
            };
            let Some(slot) = slots.iter_mut().filter(|slot| slot.room > SLIVER).min_by_key(|slot| fit(slot)) else {
                break;
            };
            wanted = slot.give(wanted, tenant.paint, Some(index));
        }
    }
    slots.sort_by_key(|slot| slot.is_unpartitioned);
    for reason in [IdleReason::Unpartitioned, IdleReason::Unobserved, IdleReason::Unavailable, IdleReason::Free] {
        slots.iter_mut().rev().fold(idle[reason as usize], |left, slot| slot.give(left, Paint::Idle(reason), None));
    }
    let mut cards = vec![Card { devices: Vec::new() }; supply.cards.whole_cards() as usize];
    slots
        .into_iter()
        .filter(|slot| !slot.device.parts.is_empty())
        .for_each(|slot| cards[slot.card].devices.push(slot.device));
    cards
}

fn slots(supply: &Supply) -> Vec<Slot> {
    let cards = supply.cards.whole_cards();
    let mut rooms: Vec<Share> = (0..cards).map(|card| (supply.cards - Share::cards(card)).min(Share::ONE)).collect();
    let mut kinds: Vec<_> = supply.devices.iter().collect();
    let size_of_all: Share = kinds.iter().map(|kind| kind.size.scale(kind.count, 1)).sum();
    if kinds.iter().any(|kind| kind.count > cards * DEVICES_PER_CARD_MAX) || size_of_all > supply.cards + SLIVER {
        kinds.clear();
    }
    kinds.sort_by_key(|kind| std::cmp::Reverse(kind.size));
    // Cards are usually cut alike, so where the counts allow that, each takes its turn.
    let cuts = || kinds.iter().filter(|kind| kind.size < supply.whole());
    let cut_cards = (cuts().map(|kind| kind.size.scale(kind.count, 1)).sum::<Share>() - SLIVER).whole_cards().max(1);
    let uncut_cards: u64 = kinds.iter().filter(|kind| kind.size >= supply.whole()).map(|kind| kind.count).sum();
    let is_even = |&among: &u64| among >= cut_cards && cuts().all(|kind| kind.count.is_multiple_of(among));
    let turn = [cards.saturating_sub(uncut_cards), cut_cards].into_iter().find(is_even).unwrap_or(1);
    let mut slots = Vec::new();
    for kind in &kinds {
        let per_card = if kind.size < supply.whole() && turn > 1 { kind.count / turn } else { u64::MAX };
        let mut left = kind.count;
        for (card, room) in rooms.iter_mut().enumerate() {
            let here = left.min(per_card).min((*room + SLIVER).0 / kind.size.0.max(1));
            let device = Device { profile: kind.profile.clone(), parts: Vec::new() };
            slots.extend((0..here).map(|_| Slot {
                card,
                room: kind.size,
                is_unpartitioned: false,
                device: device.clone(),
            }));
            (*room, left) = (*room - kind.size.scale(here, 1), left - here);
        }
    }
    let rest = rooms.into_iter().enumerate().filter(|&(_, room)| room > SLIVER);
    slots.extend(rest.map(|(card, room)| Slot {
        card,
        room,
        is_unpartitioned: !kinds.is_empty(),
        device: Device { profile: None, parts: Vec::new() },
    }));
    slots.sort_by_key(|slot| slot.card);
    slots
}
