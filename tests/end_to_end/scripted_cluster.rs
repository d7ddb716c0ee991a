//! A fake Kubernetes API server that plays a seeded story of nodes and pods, step by step.
//!
//! Its `Date` header is the story's time, which the collector follows, so minutes of a cluster pass
//! in a moment.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, Uri, header};
use axum::response::IntoResponse;
use serde_json::json;
use slicebook_model::time::rfc3339;
use slicebook_test_kit::{Object, a100_node, pod};

use crate::collector::{listen, now};

pub const STEPS: usize = 30;
pub const STEP_SECONDS: i64 = 5;
const GPUS: u32 = 4;

/// GPUs by node and team, with `__idle__` for the rest.
pub type GpusByNodeAndTeam = BTreeMap<[String; 2], u32>;

struct Event {
    step: usize,
    plural: &'static str,
    is_deletion: bool,
    object: Object,
}

pub struct Story {
    start: i64,
    events: Vec<Event>,
    /// What is true after each step.
    pub truth: Vec<GpusByNodeAndTeam>,
    pub step: usize,
    /// Each look at the time takes a step, up to this one.
    pub allowed: usize,
    pub looks: usize,
    /// By how many seconds its `Date` header is wrong.
    pub clock_behind: i64,
}

struct RunningPod {
    object: Object,
    node: String,
    team: String,
    gpus: u32,
}

impl Story {
    pub fn new(random: &mut fastrand::Rng) -> Story {
        Story::starting(random, now() - STEPS as i64 * STEP_SECONDS)
    }

    pub fn starting(random: &mut fastrand::Rng, start: i64) -> Story {
        let mut story = Story {
            start,
            events: Vec::new(),
            truth: Vec::new(),
            step: 0,
            allowed: 0,
            looks: 0,
            clock_behind: 0,
        };
        let mut nodes = Vec::<(String, Object)>::new();
        let mut running_pods = Vec::<RunningPod>::new();
        for step in 0..=STEPS {
            let time = rfc3339(story.time(step));
            let mut tell = |plural, is_deletion, object: &Object| {
                let object = object.clone().version(story.events.len() as u32 + 1);
                story.events.push(Event { step, plural, is_deletion, object });
            };
            if nodes.len() < 2 || random.u8(..10) == 0 {
                nodes.push((
                    format!("n{step}"),
                    a100_node(&format!("n{step}"), GPUS).created(&time),
                ));
                tell("nodes", false, &nodes[nodes.len() - 1].1);
            } else if random.u8(..10) == 0 {
                let (name, node) = nodes.swap_remove(random.usize(..nodes.len()));
                for running in running_pods.extract_if(.., |running| running.node == name) {
                    tell("pods", true, &running.object);
                }
                tell("nodes", true, &node);
            }
            running_pods.retain_mut(|running| {
                let fate = random.u8(..12);
                match fate {
                    0 => tell("pods", true, &running.object),
                    1 => tell("pods", false, &running.object.clone().finished(&time)),
                    2 => {
                        running.team = format!("team{}", random.u8(..4));
                        running.object =
                            running.object.clone().labels(&format!("team={}", running.team));
                        tell("pods", false, &running.object);
                    }
                    _ => {}
                }
                fate > 1
            });
            let mut allocated = GpusByNodeAndTeam::new();
            for (node, _) in &nodes {
                let mut free = GPUS
                    - running_pods
                        .iter()
                        .filter(|running| running.node == *node)
                        .map(|running| running.gpus)
                        .sum::<u32>();
                if free > 0 && random.bool() {
                    let team = format!("team{}", random.u8(..4));
                    let gpus = random.u32(1..=free.min(2));
                    let object = pod(&format!("lab/{node}-{step}"), &format!("gpu={gpus}"))
                        .on(node)
                        .labels(&format!("team={team}"))
                        .created(&time)
                        .bound(&time);
                    tell("pods", false, &object);
                    running_pods.push(RunningPod { object, node: node.clone(), team, gpus });
                    free -= gpus;
                }
                allocated.extend((free > 0).then(|| ([node.clone(), "__idle__".into()], free)));
            }
            for running in running_pods.iter() {
                *allocated.entry([running.node.clone(), running.team.clone()]).or_default() +=
                    running.gpus
            }
            story.truth.push(allocated);
        }
        story
    }

    pub fn time(&self, step: usize) -> i64 {
        self.start + step as i64 * STEP_SECONDS
    }

    pub fn step_at(&self, time: i64) -> usize {
        ((time - self.start) / STEP_SECONDS) as usize
    }

    /// Returns its URL.
    pub fn serve(story: Arc<Mutex<Story>>) -> String {
        listen(Router::new().fallback(answer).with_state(story))
    }
}

async fn answer(State(story): State<Arc<Mutex<Story>>>, uri: Uri) -> impl IntoResponse {
    let mut story = story.lock().unwrap();
    if uri.path() == "/version" {
        story.step = (story.step + 1).min(story.allowed);
        story.looks += 1;
    }
    let date = [(
        header::DATE,
        httpdate::fmt_http_date(
            SystemTime::UNIX_EPOCH
                + Duration::from_secs((story.time(story.step) - story.clock_behind) as u64),
        ),
    )];
    let Some(plural) = uri.path().strip_prefix("/api/v1/") else {
        return (
            StatusCode::NOT_FOUND,
            date,
            json!({"kind": "Status", "status": "Failure", "code": 404}).to_string(),
        );
    };
    let told = &story.events[..story.events.partition_point(|event| event.step <= story.step)];
    let parameters: BTreeMap<_, _> =
        url::form_urlencoded::parse(uri.query().unwrap().as_bytes()).collect();
    let body = if parameters.contains_key("watch") {
        let new = told[parameters["resourceVersion"].parse().unwrap()..]
            .iter()
            .filter(|event| event.plural == plural);
        new.map(|event| {
            json!({"type": if event.is_deletion { "DELETED" } else { "MODIFIED" }, "object": event.object.0})
                .to_string()
                + "\n"
        })
        .collect()
    } else {
        let own = told.iter().filter(|event| event.plural == plural);
        let latest: BTreeMap<_, _> =
            own.map(|event| (event.object.0["metadata"]["uid"].as_str(), event)).collect();
        let items: Vec<_> = latest
            .values()
            .filter(|event| !event.is_deletion)
            .map(|event| &event.object.0)
            .collect();
        json!({"metadata": {"resourceVersion": told.len().to_string()}, "items": items}).to_string()
    };
    (StatusCode::OK, date, body)
}
