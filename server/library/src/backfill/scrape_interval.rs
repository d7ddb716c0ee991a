//! Turns samples into periods, by way of the usual time between scrapes.

use slicebook_model::time::{Seconds, Span, Timestamp, is_continuous, median_step};
use slicebook_model::usage::exposition::METRIC_NAME_LABEL;

use super::series::{PrometheusSeries, scrape_times};

/// The usual time between two scrapes of a target.
#[derive(Clone, Copy)]
pub struct ScrapeInterval {
    pub seconds: Seconds,
}

/// A period in which the same series were present, with the same values.
pub struct SeriesState<'a> {
    pub span: Span,
    values: Vec<(&'a PrometheusSeries, f64)>,
}

impl ScrapeInterval {
    /// Measured on the longest series. `None` if that has too few samples.
    pub fn of<'a>(
        series: impl IntoIterator<Item = &'a PrometheusSeries>,
    ) -> Option<ScrapeInterval> {
        let longest = series.into_iter().max_by_key(|series| series.samples.len())?;
        let step = median_step(longest.times())?;
        Some(ScrapeInterval { seconds: step.max(1) })
    }

    /// One time for each scrape. Replicas of Prometheus each scrape the same values, a little
    /// apart.
    pub fn distinct_scrapes(self, series: &[&PrometheusSeries]) -> Vec<Timestamp> {
        let mut times = scrape_times(series.iter().copied());
        times.dedup_by(|later, earlier| (*later - *earlier) * 4 < self.seconds * 3);
        times
    }

    /// Whether two scrapes are close enough for the time between them to count as observed.
    pub fn is_continuous(self, earlier: Timestamp, later: Timestamp) -> bool {
        is_continuous(later - earlier, self.seconds)
    }

    /// The periods through which `times` go on without a break.
    pub fn continuous_periods(self, times: &[Timestamp]) -> Vec<Span> {
        let steps = times
            .windows(2)
            .filter(|pair| self.is_continuous(pair[0], pair[1]))
            .map(|pair| Span::new(pair[0], pair[1]));
        Span::union(steps)
    }

    /// The value within half an interval of `time`. A store that merges replicas can shift some
    /// series a little.
    pub fn value_at(self, series: &PrometheusSeries, time: Timestamp) -> Option<f64> {
        let index =
            series.samples.partition_point(|&(scraped, _)| scraped * 2 <= time * 2 - self.seconds);
        let &(scraped, value) = series.samples.get(index)?;
        (scraped * 2 <= time * 2 + self.seconds).then_some(value)
    }

    /// Cuts `times` into states. Each lasts from its first scrape until the next state's first, or
    /// until its own last if a break follows.
    pub fn states<'a>(
        self,
        times: &[Timestamp],
        series: &[&'a PrometheusSeries],
    ) -> Vec<SeriesState<'a>> {
        let mut states: Vec<SeriesState> = Vec::new();
        for &time in times {
            let values: Vec<_> = series
                .iter()
                .filter_map(|&series| Some((series, self.value_at(series, time)?)))
                .collect();
            if let Some(last) = states.last_mut()
                && self.is_continuous(last.span.end, time)
            {
                last.span.end = time;
                if last.has_values(&values) {
                    continue;
                }
            }
            states.push(SeriesState { span: Span::new(time, time), values });
        }
        states
    }
}

impl<'a> SeriesState<'a> {
    fn has_values(&self, values: &[(&PrometheusSeries, f64)]) -> bool {
        let ours = self.values.iter().map(|&(series, value)| (std::ptr::from_ref(series), value));
        ours.eq(values.iter().map(|&(series, value)| (std::ptr::from_ref(series), value)))
    }

    pub fn series(&self) -> impl Iterator<Item = &'a PrometheusSeries> {
        self.values.iter().map(|&(series, _)| series)
    }

    /// One metric's series, each with its value.
    pub fn values_of(&self, metric: &str) -> impl Iterator<Item = (&'a PrometheusSeries, f64)> {
        self.values
            .iter()
            .copied()
            .filter(move |(series, _)| series.label(METRIC_NAME_LABEL) == metric)
    }

    pub fn series_of(&self, metric: &str) -> impl Iterator<Item = &'a PrometheusSeries> {
        self.values_of(metric).map(|(series, _)| series)
    }

    pub fn first_value(&self, metric: &str) -> Option<f64> {
        self.values_of(metric).next().map(|(_, value)| value)
    }
}
