//! The demo's nodes as their collectors would see them: cards, and who took turns on each device.

use slicebook_accounting::books::Books;
use slicebook_accounting::ledger::Site;
use slicebook_model::cluster::{Card, Instance, PodCopy};
use slicebook_model::text::Text;
use slicebook_model::time::Span;
use slicebook_model::units::Share;
use slicebook_model::usage::trace::Trace;
use slicebook_model::usage::{DeviceId, Holder, Lasting, Owner, Process, Sight};

#[derive(Clone, Copy)]
pub struct Turn<'a> {
    pub span: Span,
    pub pod: &'a PodCopy,
    pub share: Share,
    pub devices: u32,
}

pub struct Bench<'a> {
    pub id: DeviceId,
    pub name: Text,
    pub memory_mib: u32,
    pub size: Share,
    pub turns: Vec<Turn<'a>>,
    profile: Option<&'a Text>,
}

pub fn card_uuid(node: &str, minor: u32) -> Text {
    format!("GPU-synthetic-{node}-{minor}").into()
}

/// Each profile's instances are spread evenly over the cards.
fn layout(site: &Site) -> (Vec<Card>, Vec<Bench<'_>>) {
    let model = site.machine.known_model();
    let memory_mib = model.map_or(0, |model| model.memory_mib());
    let card = |minor| Card {
        uuid: card_uuid(&site.machine.node, minor),
        minor: Some(minor),
        memory_mib: Some(memory_mib),
        ..Card::default()
    };
    let (mut cards, mut benches): (Vec<Card>, Vec<Bench>) =
        ((0..site.supply.cards.whole_cards() as u32).map(card).collect(), Vec::new());
    for devices in &site.supply.devices {
        for _ in 0..devices.count {
            let (number, count, profile) = (benches.len(), cards.len(), devices.profile.as_ref());
            let card = &mut cards[number % count];
            let memory_mib = profile.and_then(|name| model?.profile(name)?.usable_mib).unwrap_or(memory_mib);
            let instance = profile.map(|_| card.instances.len() as u32 + 1);
            card.instances.extend(instance.map(|id| Instance {
                id,
                profile: profile.cloned(),
                memory_mib: Some(memory_mib),
                ..Instance::default()
            }));
            card.has_mig_on = instance.is_some();
            let (id, name) = (DeviceId { card: card.uuid.clone(), instance }, card.title(instance).into());
            benches.push(Bench { id, name, memory_mib, size: devices.size, turns: Vec::new(), profile });
        }
    }
    (cards, benches)
}

/// Each device of a node, with the turns that were taken on it.
pub fn seating<'a>(books: &'a Books, site: &'a Site, window: Span) -> Vec<Bench<'a>> {
    let (_, mut benches) = layout(site);
    let mut rows: Vec<_> = site.rows_in(window).collect();
    rows.sort_by_key(|&(row, span)| (span, row.holder));
    for (row, span) in rows {
        let hold = books.allocation(row);
        let Some(grant) = books.grant(hold) else { continue };
        let pod = books.pod(row.holder);
        let mut alike = benches.iter_mut().filter(|bench| bench.profile == grant.profile.as_ref()).peekable();
        let count = alike.peek().map_or(1, |bench| grant.share.0.div_ceil(bench.size.0).max(1));
        let turn = Turn { span, pod, share: Share(grant.share.0 / count), devices: count as u32 };
        let has_room = |bench: &&mut Bench| {
            let taken: Share =
                bench.turns.iter().filter(|other| other.span.end > span.start).map(|other| other.share).sum();
            (taken + turn.share).0 <= bench.size.0 + 1000
        };
        alike.filter(has_room).take(count as usize).for_each(|bench| bench.turns.push(turn));
    }
    benches
}

/// That of a sound node, in `window`.
pub fn trace(books: &Books, site: &Site, benches: &[Bench], window: Span) -> Trace {
    let facts = books.facts();
    let mut trace = Trace {
        covered: vec![window],
        sights: Sight::ALL.map(|value| Lasting { span: window, value }).into(),
        cards: layout(site).0.into_iter().map(|value| Lasting { span: window, value }).collect(),
        ..Trace::default()
    };
    for (bench, Turn { span, pod, .. }) in
        benches.iter().flat_map(|bench| bench.turns.iter().map(move |turn| (bench, turn)))
    {
        let Some(span) = span.overlap(window) else { continue };
        let (pid, uid) = (2000 + (pod.identity % 60_000) as u32, facts.uid(pod).into());
        let process = Process {
            device: bench.id.clone(),
            pid,
            name: Some("python".into()),
            owner: Owner::Pod { uid, container_id: None },
        };
        trace.processes.extend(pod.stall.is_none().then_some(Lasting { span, value: process }));
        // Of HAMi's devices the kubelet knows only a slot.
        let holder = Holder {
            namespace: facts.text(pod.namespace).into(),
            pod: facts.text(pod.name).into(),
            container: "main".into(),
            device: site.supply.register.is_none().then(|| bench.id.clone()),
            granted: Some(format!("{}::{pid}", bench.id.card).into()),
        };
        trace.holders.push(Lasting { span, value: holder });
    }
    trace
}
