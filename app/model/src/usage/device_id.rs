//! Which card or instance the kubelet means by a device's name, and which pod a process is in.

use super::{DeviceId, ProcessOwner};
use crate::accelerator::nvidia::MigDeviceName;
use crate::cluster::{MigInstance, PhysicalGpu};

const UUID_LENGTH: usize = 36;

fn whole(card: &PhysicalGpu) -> DeviceId {
    DeviceId { card: card.uuid.clone(), instance: None }
}

fn part(card: &PhysicalGpu, is_meant: impl Fn(&MigInstance) -> bool) -> Option<DeviceId> {
    let instance = card.instances.iter().find(|instance| is_meant(instance))?;
    Some(DeviceId { instance: Some(instance.id), ..whole(card) })
}

fn by_minor<'a>(cards: &'a [PhysicalGpu], minor: &str) -> Option<&'a PhysicalGpu> {
    let minor = Some(minor.parse().ok()?);
    cards.iter().find(|card| card.minor == minor)
}

/// From a device plugin's id or a DRA device's name.
pub fn resolve(granted: &str, cards: &[PhysicalGpu]) -> Option<DeviceId> {
    // Time-slicing and MPS append the replica.
    let id = granted.split("::").next()?;
    let by_uuid = |uuid: &str| cards.iter().find(|card| !uuid.is_empty() && card.uuid == uuid);
    let numbered = |card, number: &str| part(card, |instance| number.parse() == Ok(instance.id));
    if let Some(gke) = id.strip_prefix("nvidia") {
        // nvidia0, nvidia0/gi1, and either with /vgpu2
        let mut parts = gke.split('/');
        let card = by_minor(cards, parts.next()?)?;
        parts
            .next()
            .and_then(|next| next.strip_prefix("gi"))
            .map_or(Some(whole(card)), |number| numbered(card, number))
    } else if let Some(dra) = id.strip_prefix("gpu-") {
        // gpu-0, or one of its MIG devices
        let Some(name) = MigDeviceName::parse(id) else { return by_minor(cards, dra).map(whole) };
        part(by_minor(cards, name.minor)?, |instance| {
            instance.placement.is_some_and(|own| own.start == name.start)
        })
    } else if let Some((card, instances)) =
        id.strip_prefix("MIG-").and_then(|old| old.split_once('/'))
    {
        // Before driver 470: MIG-GPU-<uuid>/<gi>/<ci>
        numbered(by_uuid(card)?, instances.split('/').next()?)
    } else if id.starts_with("MIG-") {
        cards
            .iter()
            .find_map(|card| part(card, |instance| instance.uuids.iter().any(|uuid| uuid == id)))
    } else {
        // HAMi appends a slot, which need not be on the card that it really gives.
        by_uuid(id).map(whole)
    }
}

/// From the text of `/proc/PID/cgroup`, in either version and under either driver.
pub fn process_owner(cgroups: &str) -> ProcessOwner {
    let is_hex = |text: &str| text.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    let in_pod = |line: &str| {
        line.match_indices("pod").find_map(|(place, _)| {
            let rest = &line[place + 3..];
            let uid = rest.split(['/', '.', ':']).next()?.replace('_', "-");
            // A static pod has a hash of 32 digits in its place.
            (is_hex(&uid) && [32, UUID_LENGTH].contains(&uid.len())).then(|| ProcessOwner::Pod {
                container_id: rest
                    .split(['/', '.', ':', '-'])
                    .find(|word| word.len() == 64 && is_hex(word))
                    .map(Into::into),
                uid: uid.into(),
            })
        })
    };
    cgroups.lines().find_map(in_pod).unwrap_or(if cgroups.trim().is_empty() {
        ProcessOwner::Unknown
    } else {
        ProcessOwner::Host
    })
}
