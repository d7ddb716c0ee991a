//! Prometheus series, and ways to group them.

use std::collections::{BTreeMap, BTreeSet};

use slicebook_model::cluster::Labels;
use slicebook_model::text::Text;
use slicebook_model::time::{Span, Timestamp};

/// One series from a query's reply.
pub struct PrometheusSeries {
    pub labels: Labels,
    /// Times and values, in order of time.
    pub samples: Vec<(Timestamp, f64)>,
}

impl PrometheusSeries {
    /// The value that the exporter gave a label, or "" if none. Where that clashes with a label of
    /// the scrape target, Prometheus has renamed it to `exported_KEY`.
    pub fn label(&self, key: &str) -> &str {
        let exported = self.labels.get(format!("exported_{key}").as_str());
        exported.or_else(|| self.labels.get(key)).map_or("", Text::as_str)
    }

    pub fn last_value(&self) -> f64 {
        self.samples.last().map_or(0.0, |&(_, value)| value)
    }

    pub fn times(&self) -> impl Iterator<Item = Timestamp> + Clone {
        self.samples.iter().map(|&(time, _)| time)
    }
}

/// Reads a sample's value as a time, if it can be one.
pub fn as_timestamp(value: f64) -> Option<Timestamp> {
    let time = value as Timestamp;
    (time > 0 && Span::ALWAYS.contains(time)).then_some(time)
}

/// One metric's series, by their pods' UIDs.
pub struct SeriesByPod(BTreeMap<String, Vec<PrometheusSeries>>);

impl SeriesByPod {
    pub fn new(series: Vec<PrometheusSeries>) -> SeriesByPod {
        let mut by_uid: BTreeMap<String, Vec<PrometheusSeries>> = BTreeMap::new();
        for series in series {
            by_uid.entry(series.label("uid").into()).or_default().push(series);
        }
        SeriesByPod(by_uid)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each UID with its series.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &[PrometheusSeries])> {
        self.0.iter().map(|(uid, series)| (uid.as_str(), series.as_slice()))
    }

    pub fn get(&self, uid: &str) -> &[PrometheusSeries] {
        self.0.get(uid).map_or(&[], Vec::as_slice)
    }

    /// For a metric whose values are times: the pod's latest.
    pub fn timestamp(&self, uid: &str) -> Option<Timestamp> {
        self.get(uid).iter().filter_map(|series| as_timestamp(series.last_value())).max()
    }

    /// A label of the pod's first series, or "" if it has none.
    pub fn label(&self, uid: &str, key: &str) -> &str {
        self.get(uid).first().map_or("", |series| series.label(key))
    }
}

/// Removes the scrape target's label `key` in the jobs that rename the exporter's.
///
/// An empty label clashes with nothing and is not renamed, so such a series would otherwise seem
/// to have the target's value.
pub fn without_target_label(mut series: Vec<PrometheusSeries>, key: &str) -> Vec<PrometheusSeries> {
    let exported_key = format!("exported_{key}");
    let renaming_jobs: BTreeSet<Option<Text>> = series
        .iter()
        .filter(|series| series.labels.contains_key(exported_key.as_str()))
        .map(|series| series.labels.get("job").cloned())
        .collect();
    for series in &mut series {
        if renaming_jobs.contains(&series.labels.get("job").cloned()) {
            series.labels.remove(key);
        }
    }
    series
}

pub fn group_by<'a, K: Ord>(
    series: &'a [PrometheusSeries],
    key: impl Fn(&'a PrometheusSeries) -> K,
) -> BTreeMap<K, Vec<&'a PrometheusSeries>> {
    let mut groups: BTreeMap<K, Vec<&PrometheusSeries>> = BTreeMap::new();
    for series in series {
        groups.entry(key(series)).or_default().push(series);
    }
    groups
}

/// The times at which any of them was scraped, in order.
pub fn scrape_times<'a>(series: impl IntoIterator<Item = &'a PrometheusSeries>) -> Vec<Timestamp> {
    let mut times: Vec<Timestamp> = series.into_iter().flat_map(PrometheusSeries::times).collect();
    times.sort_unstable();
    times.dedup();
    times
}

#[cfg(test)]
mod tests {
    use super::*;

    fn series(labels: &[(&str, &str)]) -> PrometheusSeries {
        PrometheusSeries {
            labels: labels.iter().map(|&(key, value)| (key.into(), value.into())).collect(),
            samples: Vec::new(),
        }
    }

    #[test]
    fn an_unscheduled_pod_does_not_take_the_node_of_its_scrape_target() {
        let scraped = vec![
            series(&[("node", "target"), ("exported_node", "n1")]),
            series(&[("node", "target")]),
            series(&[("job", "honoured"), ("node", "n2")]),
        ];
        let cleaned = without_target_label(scraped, "node");
        let nodes: Vec<&str> = cleaned.iter().map(|series| series.label("node")).collect();
        assert_eq!(nodes, ["n1", "", "n2"]);
    }
}
