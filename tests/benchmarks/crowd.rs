//! A load test: fifty users request reports while the node and cluster collectors deliver.

use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;

use crate::collecting::{deliver, minute, pack, watch_part};
use crate::collector::now;
use crate::synthetic::TEAMS;
use crate::{MONTH, Server};

const USERS: u32 = 50;
const SENDERS: usize = 10;
const MINUTES: u32 = 2;
const PAUSE: Duration = Duration::from_secs(2);

/// Each step is timed from when it was due, so that a stall counts against all that it holds up.
fn paced<T>(
    first: Instant,
    pause: Duration,
    steps: impl IntoIterator<Item = T>,
    mut take: impl FnMut(T) -> Result<()>,
) -> Result<Vec<Duration>> {
    let step = |(number, step): (u32, T)| {
        let due = first + pause * number;
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        take(step).map(|()| due.elapsed())
    };
    (0..).zip(steps).map(step).collect()
}

fn page(random: &mut Rng) -> String {
    let view = match random.u8(..4) {
        0 => "group_by=label:team".into(),
        1 => "group_by=namespace&share_idle".into(),
        _ => format!("filter=label:team%3Dteam-{}&group_by=workload", random.u32(..TEAMS)),
    };
    format!("dashboard?{MONTH}&{view}")
}

pub fn run(server: &Server, nodes: usize, seed: u64) -> Result<()> {
    let mut random = Rng::with_seed(seed);
    let start = now();
    let turns = (0..MINUTES).flat_map(|number| (0..nodes).map(move |node| (number, node)));
    let sampled = |(number, node)| {
        pack(
            &format!("node-{node}"),
            number,
            minute(node, start + 60 * (i64::from(number) - 1), &mut random),
        )
    };
    let samples: Vec<Vec<u8>> = turns.map(sampled).collect();
    let watched =
        (0..MINUTES * 12).map(|part| watch_part(start, part)).collect::<Result<Vec<_>>>()?;
    let first = Instant::now();
    let send = |packed: &Vec<u8>| deliver(&server.agent, &server.running, packed);
    let mut times = std::thread::scope(|threads| {
        let user = |user| {
            let mut random = Rng::with_seed(seed + u64::from(user));
            let pages = (0..MINUTES * 30).map(move |_| page(&mut random));
            threads.spawn(move || {
                paced(first + PAUSE * user / USERS, PAUSE, pages, |page| {
                    server.time(&page).map(drop)
                })
            })
        };
        let gap = Duration::from_secs(60) / nodes as u32;
        let sender = |sender: usize| {
            let own = samples.iter().skip(sender).step_by(SENDERS);
            threads
                .spawn(move || paced(first + gap * sender as u32, gap * SENDERS as u32, own, send))
        };
        let users = Vec::from_iter((0..USERS).map(user));
        let senders = Vec::from_iter((0..SENDERS).map(sender));
        paced(first, Duration::from_secs(5), &watched, send)?;
        senders
            .into_iter()
            .try_for_each(|sender| sender.join().expect("no sender panics").map(drop))?;
        users
            .into_iter()
            .map(|user| user.join().expect("no user panics"))
            .collect::<Result<Vec<_>>>()
    })?
    .concat();
    times.sort();
    let [p50, p99] = [50, 99].map(|percent| times[times.len() * percent / 100]);
    println!(
        "  {USERS} users, while {nodes} nodes and the watch deliver: p50 {p50:.0?} and p99 {p99:.0?} of {} pages",
        times.len()
    );
    Ok(())
}
