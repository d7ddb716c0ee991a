//! Series, and the states that their scrapes show.

use std::collections::{BTreeMap, BTreeSet};

use slicebook_model::cluster::Labels;
use slicebook_model::text::Text;
use slicebook_model::time::{Span, Timestamp, is_continuous, median_step};

pub struct PrometheusSeries {
    pub labels: Labels,
    /// In order of time.
    pub samples: Vec<(Timestamp, f64)>,
}

impl PrometheusSeries {
    /// Where a scrape's own labels clash with its target's, Prometheus renames them.
    pub fn label(&self, key: &str) -> &str {
        self.labels
            .get(format!("exported_{key}").as_str())
            .or_else(|| self.labels.get(key))
            .map_or("", Text::as_str)
    }

    pub fn value(&self) -> f64 {
        self.samples.last().map_or(0.0, |&(_, value)| value)
    }

    pub fn times(&self) -> impl Iterator<Item = Timestamp> {
        self.samples.iter().map(|&(time, _)| time)
    }
}

/// One metric's series, by their pods' UIDs.
pub struct SeriesByPod(pub BTreeMap<String, Vec<PrometheusSeries>>);

impl SeriesByPod {
    pub fn new(all: Vec<PrometheusSeries>) -> SeriesByPod {
        let mut by_pod: BTreeMap<String, Vec<PrometheusSeries>> = BTreeMap::new();
        for series in all {
            by_pod.entry(series.label("uid").into()).or_default().push(series);
        }
        SeriesByPod(by_pod)
    }

    pub fn of(&self, uid: &str) -> &[PrometheusSeries] {
        self.0.get(uid).map_or(&[], Vec::as_slice)
    }

    pub fn time(&self, uid: &str) -> Option<Timestamp> {
        self.of(uid).iter().filter_map(|series| super::as_time(series.value())).max()
    }

    /// Empty for a pod that has no such series.
    pub fn label(&self, uid: &str, key: &str) -> &str {
        self.of(uid).first().map_or("", |series| series.label(key))
    }
}

/// An empty label clashes with nothing, so a series that had one gets its target's value in its place.
pub fn without_targets_label(mut all: Vec<PrometheusSeries>, key: &str) -> Vec<PrometheusSeries> {
    let exported = format!("exported_{key}");
    let job = |series: &PrometheusSeries| series.labels.get("job").cloned();
    let renaming: BTreeSet<_> = all
        .iter()
        .filter(|series| series.labels.contains_key(exported.as_str()))
        .map(job)
        .collect();
    for series in all.iter_mut().filter(|series| renaming.contains(&job(series))) {
        drop(series.labels.remove(key));
    }
    all
}

pub fn grouped<'a, K: Ord>(
    all: &'a [PrometheusSeries],
    key: impl Fn(&'a PrometheusSeries) -> K,
) -> BTreeMap<K, Vec<&'a PrometheusSeries>> {
    let mut groups: BTreeMap<K, Vec<&PrometheusSeries>> = BTreeMap::new();
    for series in all.iter() {
        groups.entry(key(series)).or_default().push(series);
    }
    groups
}

/// The times at which any of them was scraped, in order.
pub fn scrapes<'a>(all: impl IntoIterator<Item = &'a PrometheusSeries>) -> Vec<Timestamp> {
    let mut times: Vec<Timestamp> = all.into_iter().flat_map(PrometheusSeries::times).collect();
    times.sort_unstable();
    times.dedup();
    times
}

/// The usual time between scrapes.
#[derive(Clone, Copy)]
pub struct ScrapeInterval(pub Timestamp);

impl ScrapeInterval {
    /// One time for each scrape, since replicas of Prometheus each scrape the same values.
    pub fn scrapes(self, all: &[&PrometheusSeries]) -> Vec<Timestamp> {
        let mut times = scrapes(all.iter().copied());
        times.dedup_by(|later, earlier| (*later - *earlier) * 4 < self.0 * 3);
        times
    }

    pub fn of<'a>(all: impl IntoIterator<Item = &'a PrometheusSeries>) -> Option<ScrapeInterval> {
        let longest = all.into_iter().max_by_key(|series| series.samples.len())?;
        median_step(longest.samples.iter().map(|&(time, _)| time))
            .map(|step| ScrapeInterval(step.max(1)))
    }

    pub fn bridges(self, earlier: Timestamp, later: Timestamp) -> bool {
        is_continuous(later - earlier, self.0)
    }

    /// The periods through which `times` go on without a break.
    pub fn unbroken(self, times: &[Timestamp]) -> Vec<Span> {
        Span::union(
            times
                .windows(2)
                .filter(|pair| self.bridges(pair[0], pair[1]))
                .map(|pair| Span::new(pair[0], pair[1])),
        )
    }

    /// The value of the scrape at `time`. A store that merges replicas can shift some series a little.
    pub fn value_at(self, series: &PrometheusSeries, time: Timestamp) -> Option<f64> {
        let next = series.samples.partition_point(|&(scraped, _)| scraped * 2 <= time * 2 - self.0);
        series
            .samples
            .get(next)
            .filter(|&&(scraped, _)| scraped * 2 <= time * 2 + self.0)
            .map(|&(_, value)| value)
    }

    /// Each state, from its first scrape until the next state's, or else until its own last.
    pub fn runs<T: PartialEq>(
        self,
        times: &[Timestamp],
        mut state: impl FnMut(Timestamp) -> T,
    ) -> Vec<(Span, T)> {
        let mut runs: Vec<(Span, T)> = Vec::new();
        for &time in times {
            let state = state(time);
            if let Some((span, last)) =
                runs.last_mut().filter(|(span, _)| self.bridges(span.end, time))
            {
                span.end = time;
                if *last == state {
                    continue;
                }
            }
            runs.push((Span::new(time, time), state));
        }
        runs
    }

    /// For each run of `times`, which of `all` were there and with what values.
    pub fn states<'a>(
        self,
        times: &[Timestamp],
        all: &[&'a PrometheusSeries],
    ) -> Vec<(Span, Vec<(&'a PrometheusSeries, f64)>)> {
        let present = |time| {
            all.iter()
                .enumerate()
                .filter_map(|(place, series)| Some((place, self.value_at(series, time)?)))
                .collect::<Vec<_>>()
        };
        let named = |state: Vec<(usize, f64)>| {
            state.into_iter().map(|(place, value)| (all[place], value)).collect()
        };
        self.runs(times, present).into_iter().map(|(span, state)| (span, named(state))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unscheduled_pod_does_not_take_the_node_of_its_scrape_target() {
        let series = |labels: &[(&str, &str)]| PrometheusSeries {
            labels: labels.iter().map(|&(key, value)| (key.into(), value.into())).collect(),
            samples: Vec::new(),
        };
        let all = vec![
            series(&[("node", "target"), ("exported_node", "n1")]),
            series(&[("node", "target")]),
            series(&[("job", "honoured"), ("node", "n2")]),
        ];
        let all = without_targets_label(all, "node");
        assert_eq!(
            all.iter().map(|series| series.label("node")).collect::<Vec<_>>(),
            ["n1", "", "n2"]
        );
    }
}
