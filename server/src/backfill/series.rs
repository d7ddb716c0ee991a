//! Series, and the states that their scrapes show.

use std::collections::{BTreeMap, BTreeSet};

use slicebook_model::cluster::Labels;
use slicebook_model::text::Text;
use slicebook_model::time::{Second, Span, is_unbroken, usual_step};

pub struct Series {
    pub labels: Labels,
    /// In order of time.
    pub samples: Vec<(Second, f64)>,
}

impl Series {
    /// Where a scrape's own labels clash with its target's, Prometheus renames them.
    pub fn label(&self, key: &str) -> &str {
        self.labels.get(format!("exported_{key}").as_str()).or_else(|| self.labels.get(key)).map_or("", Text::as_str)
    }

    pub fn value(&self) -> f64 {
        self.samples.last().map_or(0.0, |&(_, value)| value)
    }

    pub fn times(&self) -> impl Iterator<Item = Second> {
        self.samples.iter().map(|&(time, _)| time)
    }
}

/// One metric's series, by their pods' UIDs.
pub struct ByPod(pub BTreeMap<String, Vec<Series>>);

impl ByPod {
    pub fn new(all: Vec<Series>) -> ByPod {
        let mut by_pod: BTreeMap<String, Vec<Series>> = BTreeMap::new();
        all.into_iter().for_each(|series| by_pod.entry(series.label("uid").into()).or_default().push(series));
        ByPod(by_pod)
    }

    pub fn of(&self, uid: &str) -> &[Series] {
        self.0.get(uid).map_or(&[], Vec::as_slice)
    }

    pub fn time(&self, uid: &str) -> Option<Second> {
        self.of(uid).iter().filter_map(|series| super::as_time(series.value())).max()
    }

    /// Empty for a pod that has no such series.
    pub fn label(&self, uid: &str, key: &str) -> &str {
        self.of(uid).first().map_or("", |series| series.label(key))
    }
}

/// An empty label clashes with nothing, so a series that had one gets its target's value in its place.
pub fn without_targets_label(mut all: Vec<Series>, key: &str) -> Vec<Series> {
    let (exported, job) = (format!("exported_{key}"), |series: &Series| series.labels.get("job").cloned());
    let renaming: BTreeSet<_> =
        all.iter().filter(|series| series.labels.contains_key(exported.as_str())).map(job).collect();
    all.iter_mut().filter(|series| renaming.contains(&job(series))).for_each(|series| drop(series.labels.remove(key)));
    all
}

pub fn grouped<'a, K: Ord>(all: &'a [Series], key: impl Fn(&'a Series) -> K) -> BTreeMap<K, Vec<&'a Series>> {
    let mut groups: BTreeMap<K, Vec<&Series>> = BTreeMap::new();
    all.iter().for_each(|series| groups.entry(key(series)).or_default().push(series));
    groups
}

/// The times at which any of them was scraped, in order.
pub fn scrapes<'a>(all: impl IntoIterator<Item = &'a Series>) -> Vec<Second> {
    let mut times: Vec<Second> = all.into_iter().flat_map(Series::times).collect();
    times.sort_unstable();
    times.dedup();
    times
}

/// The usual time between scrapes.
#[derive(Clone, Copy)]
pub struct Interval(pub Second);

impl Interval {
    /// One time for each scrape, since replicas of Prometheus each scrape the same values.
    pub fn scrapes(self, all: &[&Series]) -> Vec<Second> {
        let mut times = scrapes(all.iter().copied());
        times.dedup_by(|later, earlier| (*later - *earlier) * 4 < self.0 * 3);
        times
    }

    pub fn of<'a>(all: impl IntoIterator<Item = &'a Series>) -> Option<Interval> {
        let longest = all.into_iter().max_by_key(|series| series.samples.len())?;
        usual_step(longest.samples.iter().map(|&(time, _)| time)).map(|step| Interval(step.max(1)))
    }

    pub fn bridges(self, earlier: Second, later: Second) -> bool {
        is_unbroken(later - earlier, self.0)
    }

    /// The periods through which `times` go on without a break.
    pub fn unbroken(self, times: &[Second]) -> Vec<Span> {
        Span::union(
            times.windows(2).filter(|pair| self.bridges(pair[0], pair[1])).map(|pair| Span::new(pair[0], pair[1])),
        )
    }

    /// The value of the scrape at `time`. A store that merges replicas can shift some series a little.
    pub fn value_at(self, series: &Series, time: Second) -> Option<f64> {
        let next = series.samples.partition_point(|&(scraped, _)| scraped * 2 <= time * 2 - self.0);
        series.samples.get(next).filter(|&&(scraped, _)| scraped * 2 <= time * 2 + self.0).map(|&(_, value)| value)
    }

    /// Each state, from its first scrape until the next state's, or else until its own last.
    pub fn runs<T: PartialEq>(self, times: &[Second], mut state: impl FnMut(Second) -> T) -> Vec<(Span, T)> {
        let mut runs: Vec<(Span, T)> = Vec::new();
        for &time in times {
            let state = state(time);
            if let Some((span, last)) = runs.last_mut().filter(|(span, _)| self.bridges(span.end, time)) {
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
    pub fn states<'a>(self, times: &[Second], all: &[&'a Series]) -> Vec<(Span, Vec<(&'a Series, f64)>)> {
        let present = |time| {
            all.iter()
                .enumerate()
                .filter_map(|(place, series)| Some((place, self.value_at(series, time)?)))
                .collect::<Vec<_>>()
        };
        let named = |state: Vec<(usize, f64)>| state.into_iter().map(|(place, value)| (all[place], value)).collect();
        self.runs(times, present).into_iter().map(|(span, state)| (span, named(state))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unscheduled_pod_does_not_take_the_node_of_its_scrape_target() {
        let series = |labels: &[(&str, &str)]| Series {
            labels: labels.iter().map(|&(key, value)| (key.into(), value.into())).collect(),
            samples: Vec::new(),
        };
        let all = vec![
            series(&[("node", "target"), ("exported_node", "n1")]),
            series(&[("node", "target")]),
            series(&[("job", "honoured"), ("node", "n2")]),
        ];
        let all = without_targets_label(all, "node");
        assert_eq!(all.iter().map(|series| series.label("node")).collect::<Vec<_>>(), ["n1", "", "n2"]);
    }
}
