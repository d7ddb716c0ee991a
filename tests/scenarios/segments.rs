//! A history that is cut into segments answers just as a ledger of all its facts does.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use serde_json::Value;
use slicebook_accounting::cost_model::{CostModel, Provenance};
use slicebook_accounting::history::{
    ClusterHistory, SegmentCache, SegmentError, SegmentId, SegmentPart, SegmentStore,
};
use slicebook_accounting::price::{PriceEdit, PriceSettings, read_price_file};
use slicebook_accounting::report::Scope;
use slicebook_accounting::settings::{OwnershipRule, Settings};
use slicebook_api::RequestUrl;
use slicebook_model::cluster::{Batch, Facts, FactsError};
use slicebook_model::time::{DAY, HOUR, Span, rfc3339};

use crate::bills;
use crate::scenario::Scenario;
use crate::seeded_history::{END, START, SeededCluster};

const PRICES: &str =
    "instance_type,gpu_hourly,node_hourly,from\nbox,3.5,,\nbox,4,,2026-10-29\nbare,,9,\nplain,,2,";

/// A store in memory, which fails once it has taken so many writes.
struct MemoryStore {
    parts: Mutex<HashMap<(SegmentId, SegmentPart), Vec<u8>>>,
    writes_left: AtomicUsize,
    fact_reads: AtomicUsize,
}

impl MemoryStore {
    fn new() -> Arc<MemoryStore> {
        Arc::new(MemoryStore {
            parts: Mutex::default(),
            writes_left: usize::MAX.into(),
            fact_reads: 0.into(),
        })
    }

    fn take_fact_reads(&self) -> usize {
        self.fact_reads.swap(0, Ordering::Relaxed)
    }
}

impl SegmentStore for MemoryStore {
    fn read(&self, id: SegmentId, part: SegmentPart) -> Result<Option<Vec<u8>>, SegmentError> {
        self.fact_reads.fetch_add(usize::from(part == SegmentPart::Pods), Ordering::Relaxed);
        Ok(self.parts.lock().unwrap().get(&(id, part)).cloned())
    }

    fn write(&self, id: SegmentId, part: SegmentPart, bytes: &[u8]) -> Result<(), SegmentError> {
        let take_one = |left: usize| left.checked_sub(1);
        let taken = self.writes_left.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take_one);
        taken.map_err(|_| SegmentError::Storage("killed".into()))?;
        self.parts.lock().unwrap().insert((id, part), bytes.into());
        Ok(())
    }
}

/// What a server does with one cluster's batches, with a checkpoint after each seal.
struct Follower {
    name: &'static str,
    pods_per_segment: usize,
    history: ClusterHistory,
    batches: Vec<Batch>,
    /// With the number of batches that are in it.
    checkpoint: Option<(Vec<u8>, usize)>,
}

impl Follower {
    fn new(name: &'static str, pods_per_segment: usize) -> Follower {
        let history = ClusterHistory::new(name, pods_per_segment);
        Follower { name, pods_per_segment, history, batches: Vec::new(), checkpoint: None }
    }

    fn deliver(&mut self, batch: Batch, store: &MemoryStore) {
        self.batches.push(batch);
        self.take(self.batches.len() - 1, store);
    }

    fn take(&mut self, first: usize, store: &MemoryStore) {
        self.history.add(self.batches[first..].iter().cloned().map(Ok::<_, FactsError>)).unwrap();
        match self.history.seal(END, store) {
            Ok(false) => {}
            Ok(true) => self.checkpoint = Some((self.history.checkpoint(), self.batches.len())),
            Err(_) => {
                store.writes_left.store(usize::MAX, Ordering::Relaxed);
                self.restart(store);
            }
        }
    }

    fn restart(&mut self, store: &MemoryStore) {
        self.history = ClusterHistory::new(self.name, self.pods_per_segment);
        let mut first = 0;
        if let Some((bytes, count)) = &self.checkpoint {
            self.history =
                ClusterHistory::from_checkpoint(self.name, self.pods_per_segment, bytes).unwrap();
            first = *count;
        }
        self.take(first, store);
    }

    fn remove(&mut self, index: usize, store: &MemoryStore) {
        self.batches.remove(index);
        self.checkpoint = None;
        self.restart(store);
    }
}

fn priced(text: &str) -> Settings {
    let file = read_price_file(text.as_bytes()).unwrap();
    PriceSettings::default().edited(&PriceEdit::Add(file)).unwrap().into()
}

/// Other prices, ownership rules or a bill, each of which takes another way through the segments.
fn random_settings(random: &mut Rng) -> Settings {
    let mut settings = match random.u8(..5) {
        0 => priced(&format!("{PRICES}\nbox,5,,2026-11-03T07:30:00Z")),
        1 => priced("node,instance_type,gpus,node_hourly\nn1,,,20\n,box,,14\n,bare,8,30"),
        2 => priced("node_label,node_hourly\ndisk=ssd,3"),
        _ => priced(PRICES),
    };
    if random.bool() {
        let rule = |filter: &str, team: &str, from: &str| OwnershipRule {
            filter: filter.into(),
            team: team.into(),
            from: from.into(),
            ..OwnershipRule::default()
        };
        settings.ownership_rules = [
            rule("label:app = app1", "platform", "2026-10-30T12:00:00Z"),
            rule("node = n0", "first", ""),
            rule("namespace = ns2", "second", ""),
        ]
        .into();
    }
    if random.u8(..4) == 0 {
        let [from, middle, to] = [START + 8 * DAY, START + 12 * DAY + HOUR, END + DAY].map(rfc3339);
        let lines = [
            (&*from, &*middle, "i-00000000000000000,Usage,Hours,900,900,"),
            (&*middle, &*to, "i-00000000000000005,Usage,Hours,333,333,"),
        ];
        settings.bills = bills::read(bills::file(bills::FOCUS, &lines).as_bytes()).unwrap().into();
    }
    settings
}

fn random_requests(random: &mut Rng) -> Vec<String> {
    const DATES: [&str; 5] = [
        "range=all",
        "from=2026-10-01&to=2026-12-01",
        "from=2026-10-27&to=2026-11-04",
        "from=2026-10-28T05:00:00Z&to=2026-11-06T17:20:00Z",
        "from=2026-10-26&to=2026-11-07&tz=Asia/Tokyo",
    ];
    const FILTERS: [&str; 8] = [
        "",
        "category=gpu",
        "label:team=speech",
        "owner!=__none__ and category=gpu",
        "idle_reason=unobserved",
        "pod like 'app1-%25'",
        "node=n2 or node_label:disk=ssd",
        "capacity_type=spot or namespace=ns1",
    ];
    const GROUPS: [&str; 9] = [
        "owner",
        "label:team,idle_reason",
        "namespace,workload",
        "cluster,category",
        "mig_profile,label:app",
        "pod",
        "node",
        "instance_type,label:missing",
        "gpu_model",
    ];
    let mut requests = vec!["report?from=2026-09-01&to=2026-12-01&group_by=cluster,node,pod,label:team,idle_reason&bin=day".to_owned()];
    for endpoint in [
        "report",
        "report",
        "report",
        "report",
        "report",
        "dashboard",
        "dashboard",
        "suggestions",
        "efficiency",
        "fleet",
        "focus.csv",
    ] {
        let mut request = format!(
            "{endpoint}?{}&filter={}",
            DATES[random.usize(..5)],
            FILTERS[random.usize(..8)]
        );
        if !matches!(endpoint, "fleet" | "focus.csv") {
            request += &format!("&group_by={}", GROUPS[random.usize(..9)]);
        }
        if matches!(endpoint, "report" | "dashboard") {
            request += ["", "&bin=day", "&bin=month", "&share_idle", "&share_idle&bin=week"]
                [random.usize(..5)];
        }
        requests.push(request);
    }
    let others = [
        "report?range=now&group_by=pod",
        "statements?month=2026-10",
        "reconciliation?month=2026-11",
        "charges?from=2026-10-27&to=2026-11-04&filter=node=n3 and label:app=app2",
        "scenario?from=2026-10-27&to=2026-11-04&percentile=95",
        "prices",
        "sources",
    ];
    requests.extend(others.map(String::from));
    requests
}

/// An answer without its colours, which follow from the order in which values were stored.
///
/// Under a filter on pods, notes are of the nodes that those pods ran on. A whole ledger takes all
/// of such a node's notes, and segments only those of the same segment, so they are left out then.
fn comparable(request: &str, body: Result<String, String>) -> Value {
    fn remove(value: &mut Value, names: &[&str]) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| remove(item, names)),
            Value::Object(fields) => {
                fields.retain(|name, _| !names.contains(&name.as_str()));
                fields.values_mut().for_each(|field| remove(field, names));
            }
            _ => {}
        }
    }
    let text = body.unwrap_or_else(|error| error);
    let mut value = serde_json::from_str(&text).unwrap_or_else(|_| text.lines().collect());
    remove(&mut value, &["Colour", "colour", "legend"]);
    let request: RequestUrl = request.parse().unwrap();
    if !request.address.costs.filter.tests_only_nodes() {
        remove(&mut value, &["notes"]);
    }
    value
}

/// The path to the first place at which two answers differ.
fn difference(found: &Value, expected: &Value) -> Option<String> {
    if found == expected {
        return None;
    }
    let within = match (found, expected) {
        (Value::Array(found), Value::Array(expected)) => found
            .iter()
            .zip(expected)
            .enumerate()
            .find(|(_, (a, b))| a != b)
            .map(|(index, (a, b))| (index.to_string(), a, b)),
        (Value::Object(found), Value::Object(expected)) => found
            .iter()
            .zip(expected.values())
            .find(|((_, a), b)| a != b)
            .map(|((name, a), b)| (name.clone(), a, b)),
        _ => None,
    };
    Some(match within {
        Some((step, a, b)) if a.to_string().len() > 400 => format!("/{step}{}", difference(a, b)?),
        Some((step, a, b)) => format!("/{step} is {a}, and should be {b}"),
        None => format!(" is {found}, and should be {expected}"),
    })
}

fn scenario(cost_model: CostModel) -> Scenario {
    Scenario { cost_model, findings: None, scope: Scope::Everything }
}

fn whole(followers: &[Follower], settings: Settings) -> Scenario {
    let mut facts = Facts::history();
    for batch in followers.iter().flat_map(|follower| &follower.batches) {
        facts.add_batch(batch.clone()).unwrap();
    }
    scenario(CostModel::open(facts, settings, Provenance::Database).unwrap())
}

fn histories(followers: &[Follower]) -> Vec<ClusterHistory> {
    followers.iter().filter(|it| !it.batches.is_empty()).map(|it| it.history.clone()).collect()
}

/// Delivers two clusters' batches with every mishap, and compares answers now and then.
fn check_seed(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let store = MemoryStore::new();
    let cache = SegmentCache::new(store.clone(), [20_000, 1 << 30][random.usize(..2)]);
    let mut model = CostModel::open_history(Vec::new(), priced(PRICES), cache).unwrap();

    let mut followers = Vec::new();
    let mut arrivals = Vec::new();
    for (index, name) in ["east", "west"].into_iter().enumerate().take(random.usize(1..=2)) {
        followers.push(Follower::new(name, [1, 60, 1000][random.usize(..3)]));
        let mut cluster = SeededCluster::new(name, random.u64(..));
        let mut batches =
            if random.u8(..5) == 0 { vec![cluster.dump()] } else { cluster.watched() };
        batches.extend((0..random.u8(..3)).map(|_| cluster.dump()));
        for batch in batches {
            let delay = if random.u8(..12) == 0 { random.i64(0..9 * DAY) } else { 0 };
            arrivals.push((batch.covered.end + delay, index, batch));
        }
    }
    arrivals.sort_by_key(|&(time, ..)| time);

    let count = arrivals.len();
    for (step, (_, index, batch)) in (1..).zip(arrivals) {
        let follower = &mut followers[index];
        if random.u8(..8) == 0 {
            store.writes_left.store(random.usize(..5), Ordering::Relaxed);
        }
        follower.deliver(batch, &store);
        store.writes_left.store(usize::MAX, Ordering::Relaxed);
        match random.u8(..60) {
            0 if follower.batches.len() > 1 => {
                follower.remove(random.usize(..follower.batches.len()), &store)
            }
            1..4 => follower.restart(&store),
            _ => {}
        }
        if step < count && random.usize(..count) > 1 {
            continue;
        }
        model = model.with_clusters(histories(&followers)).unwrap();
        if random.bool() {
            model = model.with_settings(random_settings(&mut random)).unwrap();
        }
        let segmented = scenario(model.clone());
        let whole = whole(&followers, model.settings().clone());
        for request in random_requests(&mut random) {
            if let Some(difference) = difference(
                &comparable(&request, segmented.body(&request)),
                &comparable(&request, whole.body(&request)),
            ) {
                panic!("with seed {seed}, after {step} batches, in {request}: {difference:.900}");
            }
        }
    }
}

/// `SEGMENT_SEEDS=100..2000` tries others.
#[test]
fn segments_answer_as_the_whole_does_through_late_batches_removals_new_rules_and_kills() {
    let range = std::env::var("SEGMENT_SEEDS").unwrap_or("0..24".into());
    let (first, end) = range.split_once("..").unwrap();
    let seeds = first.parse::<u64>().unwrap()..end.parse().unwrap();
    let failed: Vec<u64> =
        seeds.filter(|&seed| std::panic::catch_unwind(|| check_seed(seed)).is_err()).collect();
    assert_eq!(failed, [0; 0]);
}

/// One unbroken watch, in segments of a day.
fn watched_for_days(store: &MemoryStore) -> Follower {
    let mut follower = Follower::new("east", 1);
    for batch in SeededCluster::new("east", 3).watched() {
        follower.deliver(batch, store);
    }
    follower
}

#[test]
fn a_report_of_whole_days_by_team_reads_no_pod_and_one_by_pod_reads_each_segment_once() {
    let store = MemoryStore::new();
    let follower = watched_for_days(&store);
    let cache = SegmentCache::new(store.clone(), 1 << 30);
    let prices = priced(&format!("{PRICES}\nunpriced,,1,"));
    let segmented =
        scenario(CostModel::open_history(vec![follower.history], prices, cache).unwrap());
    store.take_fact_reads();

    let week = "from=2026-10-28&to=2026-11-04";
    assert!(
        segmented.report(&format!("{week}&group_by=owner,workload&bin=day&share_idle")).total.cost
            > 0.0
    );
    segmented.body("prices").unwrap();
    assert_eq!(store.take_fact_reads(), 0);
    segmented.report(&format!("{week}&group_by=pod"));
    assert!((1..=7).contains(&store.take_fact_reads()));
    segmented.report(&format!("{week}&group_by=pod,namespace"));
    assert_eq!(store.take_fact_reads(), 0);
}

#[test]
fn the_cache_stays_within_its_budget() {
    let store = MemoryStore::new();
    let follower = watched_for_days(&store);
    let cache = SegmentCache::new(store.clone(), 60_000);
    let model =
        CostModel::open_history(vec![follower.history], priced(PRICES), cache.clone()).unwrap();
    assert!(scenario(model).report("group_by=pod").rows.len() > 50);
    assert!((1..=60_000).contains(&cache.bytes()), "{}", cache.bytes());
}

#[test]
fn a_repeated_report_that_does_not_fit_the_cache_still_uses_it() {
    let store = MemoryStore::new();
    let follower = watched_for_days(&store);
    let fourth_report = |budget: usize| {
        let cache = SegmentCache::new(store.clone(), budget);
        let histories = vec![follower.history.clone()];
        let segmented =
            scenario(CostModel::open_history(histories, priced(PRICES), cache.clone()).unwrap());
        for _ in 0..4 {
            store.take_fact_reads();
            segmented.report("group_by=pod");
        }
        (store.take_fact_reads(), cache.bytes())
    };
    let (all_reads, _) = fourth_report(0);
    let (_, all_bytes) = fourth_report(1 << 30);
    let (reads, _) = fourth_report(all_bytes * 3 / 4);
    assert!(reads <= all_reads / 2, "{reads} of {all_reads}");
}

#[test]
fn a_delivery_about_the_present_leaves_sealed_segments_alone() {
    let store = MemoryStore::new();
    let mut follower = Follower::new("east", 1);
    let mut rewrites = 0;
    let mut restarts = 0;
    for batch in SeededCluster::new("east", 3).watched() {
        let sealed: Vec<(SegmentId, Span)> =
            follower.history.segments().iter().map(|it| (it.id, it.span)).collect();
        restarts += usize::from(batch.watch_position.unwrap().first == 0);
        follower.deliver(batch, &store);
        let now = follower.history.segments().iter().map(|it| (it.id, it.span));
        rewrites += usize::from(!now.take(sealed.len()).eq(sealed.iter().copied()));
    }
    assert!(follower.batches.len() > 40);
    // A restart finds what began unseen, and a few nodes show their GPUs only a day late.
    assert!(rewrites <= restarts + 5, "{rewrites} rewrites for {restarts} restarts");
}

#[test]
fn expiry_changes_no_later_figure_and_leaves_nothing_earlier() {
    const NOVEMBER: i64 = 1_793_491_200;
    // The GPUs of n4 are counted from its pods, and those of expired months no longer tell.
    let request = "report?from=2026-11-01&to=2026-12-01&group_by=node,pod,label:team,idle_reason&bin=day&filter=node!=n4";
    let rows = |history: &ClusterHistory, store: &Arc<MemoryStore>, request: &str| {
        let cache = SegmentCache::new(store.clone(), 1 << 30);
        let model = CostModel::open_history(vec![history.clone()], priced(PRICES), cache).unwrap();
        scenario(model).ask::<Value>(request)["rows"].take()
    };
    for seed in 0..8 {
        let store = MemoryStore::new();
        let mut follower = Follower::new("east", 60);
        let mut cluster = SeededCluster::new("east", seed);
        for batch in cluster.watched().into_iter().chain([cluster.dump()]) {
            follower.deliver(batch, &store);
        }
        let expected = rows(&follower.history, &store, request);
        assert!(follower.history.expire_before(NOVEMBER));
        assert_eq!(
            difference(&rows(&follower.history, &store, request), &expected),
            None,
            "seed {seed}"
        );

        let survivors = follower.history.survivors(&*store).unwrap();
        let at_cutoff = follower
            .batches
            .iter()
            .filter(|it| (it.covered.start..=it.covered.end).contains(&NOVEMBER));
        let runs: Vec<u64> = at_cutoff.filter_map(|it| Some(it.watch_position?.run)).collect();
        let count = |batches: &[Batch]| batches.iter().flat_map(Batch::all_objects).count();
        let trimmed: Vec<Batch> =
            follower.batches.iter().filter_map(|it| survivors.trim(it.clone(), &runs)).collect();
        assert!(count(&trimmed) < count(&follower.batches), "seed {seed}");

        let mut rebuilt = ClusterHistory::new("east", 60);
        rebuilt.expire_before(NOVEMBER);
        rebuilt.add(trimmed.into_iter().map(Ok::<_, FactsError>)).unwrap();
        rebuilt.seal(END, &*store).unwrap();
        assert_eq!(difference(&rows(&rebuilt, &store, request), &expected), None, "seed {seed}");
        assert_eq!(
            rows(&rebuilt, &store, "report?from=2026-09-01&to=2026-11-01"),
            Value::Array(Vec::new())
        );
    }
}
