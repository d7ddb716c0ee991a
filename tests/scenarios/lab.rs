//! The fixture for findings tests: a watched cluster and one node collector, minute by minute.

use slicebook_accounting::report::Scope;
use slicebook_analysis::findings::{CostAtStake, Finding, Rule};
use slicebook_model::time::{MINUTE, Span, Timestamp, rfc3339};
use slicebook_model::usage::rollup::Rollup;
use slicebook_model::usage::serving::{Scrape, ScrapeTracker};
use slicebook_test_kit::feed::Feed;
use slicebook_test_kit::node_sample::NodeSample;
use slicebook_test_kit::{Object, a100_node, pod};

use crate::scenario::{Scenario, second};

/// Minutes count from the usual day's noon.
pub fn minute(minutes: i64) -> Timestamp {
    second("12:00") + minutes * MINUTE
}

pub fn time(minutes: i64) -> String {
    rfc3339(minute(minutes))
}

type ByMinute<T> = Box<dyn Fn(i64) -> T>;

pub struct Lab {
    pub feed: Feed,
    objects: Vec<(Timestamp, Object)>,
    /// `None` while the collector is away.
    sample: ByMinute<Option<NodeSample>>,
    /// The page of `lab/train`, if that is an inference server.
    page: Option<(ScrapeTracker, ByMinute<String>)>,
    start: i64,
    played: i64,
    watch_ends: i64,
}

/// A finding, with what is at stake in it.
pub struct Found(Finding, pub CostAtStake);

impl std::ops::Deref for Found {
    type Target = Finding;

    fn deref(&self) -> &Finding {
        &self.0
    }
}

/// `lab/train` works on the first of two GPUs.
pub fn healthy() -> NodeSample {
    NodeSample::of(2, &[]).works("GPU-0", "lab/train")
}

impl Lab {
    /// With the node and the pod of [`healthy`], from two hours before noon.
    pub fn new() -> Lab {
        Lab::from(-120)
    }

    pub fn from(start: i64) -> Lab {
        let lab = Lab {
            feed: Feed::default(),
            objects: Vec::new(),
            sample: Box::new(|_| Some(healthy())),
            page: None,
            start,
            played: start,
            watch_ends: i64::MAX,
        };
        lab.has(a100_node("n1", 2)).has(pod("lab/train", "gpu=1"))
    }

    /// From the start, in place of any object of the same name.
    pub fn has(self, object: Object) -> Lab {
        let start = self.start;
        self.then(start, object)
    }

    pub fn then(mut self, since: i64, object: Object) -> Lab {
        self.objects.push((minute(since), object.version(self.objects.len() as u32 + 1)));
        self
    }

    pub fn seeing(self, sample: impl Fn(i64) -> Option<NodeSample> + 'static) -> Lab {
        Lab { sample: Box::new(sample), ..self }
    }

    /// From noon on.
    pub fn changing(self, change: impl Fn(NodeSample) -> NodeSample + 'static) -> Lab {
        self.seeing(move |minute| Some(if minute >= 0 { change(healthy()) } else { healthy() }))
    }

    pub fn watched_until(self, watch_ends: i64) -> Lab {
        Lab { watch_ends, ..self }
    }

    pub fn serving(self, page: impl Fn(i64) -> String + 'static) -> Lab {
        Lab { page: Some((ScrapeTracker::new("lab", "train"), Box::new(page))), ..self }
    }

    /// Delivers all up to a minute, and then inspects once.
    pub fn until(&mut self, end: i64) -> Scenario {
        let watched = Span::new(minute(self.played), minute(end.min(self.watch_ends)));
        if watched.seconds() > 0 {
            self.feed
                .watch(watched, self.objects.iter().filter(|(since, _)| watched.contains(*since)));
        }
        let samples: Vec<_> = (self.played..end)
            .filter_map(|at| Some((Span::new(minute(at), minute(at + 1)), (self.sample)(at)?)))
            .collect();
        for unbroken in samples.chunk_by(|a, b| a.0.end == b.0.start) {
            self.feed.deliver("n1", unbroken.into());
        }
        if let Some((scrapes, page)) = &mut self.page {
            for at in self.played + 1..=end {
                scrapes.observe(minute(at), Scrape::of_page(&page(at)));
            }
            self.feed.measure("", Rollup { servers: scrapes.take(), devices: Vec::new() });
        }
        self.played = end;
        Scenario {
            cost_model: self.feed.inspect(minute(end)),
            findings: Some(self.feed.tracker.clone().into()),
            scope: Scope::Everything,
        }
    }

    pub fn findings(&self) -> &[Finding] {
        &self.feed.tracker.findings
    }

    pub fn at_stake(&self, index: usize) -> CostAtStake {
        self.findings()[index].at_stake(&self.feed.cost_model(), &self.feed.tracker.budgets)
    }

    pub fn rules(&self) -> Vec<Rule> {
        self.findings().iter().map(|finding| finding.detection.rule).collect()
    }

    /// It opens just one finding, within five minutes of when that is due and not before.
    #[track_caller]
    pub fn finds(mut self, rule: Rule, due: i64) -> Found {
        self.until(due - 2);
        assert_eq!(self.findings(), [], "before it is due");
        for at in due - 1..=due + 5 {
            drop(self.until(at));
        }
        assert_eq!(self.rules(), [rule], "{:#?}", self.findings());
        Found(self.findings()[0].clone(), self.at_stake(0))
    }

    /// Of any rule, in any minute of the hour around a time.
    #[track_caller]
    pub fn finds_nothing(mut self, around: i64) {
        for at in around - 30..=around + 30 {
            drop(self.until(at));
        }
        assert_eq!(self.findings(), []);
    }
}
