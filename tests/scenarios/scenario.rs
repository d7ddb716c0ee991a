//! Test helpers that build a cost model from dumps, and check its reports.

use std::error::Error;

use serde::de::DeserializeOwned;
use slicebook_accounting::cost_model::{CostModel, Provenance};
use slicebook_accounting::note::DataProblem;
use slicebook_accounting::price::{PriceEdit, PriceSettings, read_price_file};
use slicebook_accounting::report::{CostReport, ReportTotals, Scope};
use slicebook_api::answer;
use slicebook_model::cluster::{DumpLoader, Facts};
use slicebook_model::time::{Span, Timestamp, Zone};
pub use slicebook_test_kit::assert_mentions;
use slicebook_test_kit::{Object, at, dump};

/// At this rate a seventh of a GPU costs a round 0.50.
pub const RATE: f64 = 3.5;
const USUAL_PRICES: &str = "instance_type,gpu_hourly\nbox,3.50";

pub fn second(time: &str) -> Timestamp {
    Zone::UTC.parse(&at(time)).unwrap()
}

pub fn now() -> Timestamp {
    second("2026-11-20T12:00:00Z")
}

pub struct Scenario {
    pub cost_model: CostModel,
    /// Those that a server has tracked.
    pub findings: Option<std::sync::Arc<slicebook_analysis::findings::FindingTracker>>,
    pub scope: Scope,
}

/// A cluster as it stands.
pub fn snapshot(objects: &[Object]) -> Scenario {
    open(dump(objects).as_bytes()).unwrap()
}

pub fn open(file: &[u8]) -> Result<Scenario, Box<dyn Error>> {
    let mut loader = DumpLoader::new(Facts::snapshot(now()), Span::ALWAYS);
    loader.read("default", file, 64 << 20, |_| {})?;
    Ok(Scenario::of(loader.finish()?))
}

/// The history of one whole day.
pub fn day(objects: &[Object]) -> Scenario {
    history(&[("00:00", "24:00", objects)])
}

/// Dumps of one cluster, each with the period that it covers.
pub fn history(dumps: &[(&str, &str, &[Object])]) -> Scenario {
    let mut facts = Facts::history();
    for &(from, to, objects) in dumps {
        let mut loader = DumpLoader::new(facts, Span::new(second(from), second(to)));
        loader.read("default", dump(objects).as_bytes(), u64::MAX, |_| {}).unwrap();
        facts = loader.finish().unwrap();
    }
    Scenario::of(facts)
}

fn sheet(text: &str) -> PriceEdit {
    PriceEdit::Add(read_price_file(text.as_bytes()).unwrap())
}

#[track_caller]
pub fn assert_close(found: f64, expected: f64) {
    assert!(
        (found - expected).abs() <= 1e-7_f64.max(expected * 1e-10),
        "{found} is not {expected}"
    );
}

impl Scenario {
    pub fn of(facts: Facts) -> Scenario {
        let prices = PriceSettings::default().edited(&sheet(USUAL_PRICES)).unwrap();
        Scenario {
            cost_model: CostModel::open(facts, prices, Provenance::Files).unwrap(),
            findings: None,
            scope: Scope::Everything,
        }
    }

    /// With these prices in place of the usual one.
    pub fn priced(self, text: &str) -> Scenario {
        Scenario {
            cost_model: self
                .cost_model
                .with_prices(PriceSettings::default().edited(&sheet(text)).unwrap())
                .unwrap(),
            ..self
        }
    }

    /// At the usual price, with the number of GPUs given.
    pub fn with_gpus(self, gpus: u32) -> Scenario {
        self.priced(&format!("instance_type,gpus,gpu_hourly\nbox,{gpus},{RATE}"))
    }

    pub fn edited(self, edit: PriceEdit) -> Scenario {
        Scenario {
            cost_model: self
                .cost_model
                .with_prices(self.cost_model.prices().edited(&edit).unwrap())
                .unwrap(),
            ..self
        }
    }

    pub fn dataset(&self) -> slicebook_api::Dataset<'_> {
        slicebook_api::Dataset {
            cost_model: &self.cost_model,
            tracked_findings: self.findings.as_ref(),
        }
    }

    pub fn body(&self, url: &str) -> Result<String, String> {
        let response =
            url.parse().and_then(|request| answer(self.dataset(), &self.scope, &request, now()));
        response.map(|response| response.into_body()).map_err(|error| error.to_string())
    }

    #[track_caller]
    pub fn ask<T: DeserializeOwned>(&self, url: &str) -> T {
        serde_json::from_str(&self.body(url).unwrap()).unwrap()
    }

    #[track_caller]
    pub fn report(&self, query: &str) -> CostReport {
        self.ask(&format!("report?{query}"))
    }

    #[track_caller]
    fn assert_rows(
        &self,
        query: &str,
        figure: fn(&ReportTotals) -> f64,
        expected: &[(&str, f64)],
    ) -> &Self {
        let mut found_rows = Vec::new();
        for row in self.report(query).rows {
            let name: Vec<_> = row.group.iter().chain(&row.start).cloned().collect();
            found_rows.push((name.join(" "), format!("{:.6}", figure(&row.totals))));
        }
        let mut expected_rows = Vec::new();
        for (name, figure) in expected {
            expected_rows.push((name.to_string(), format!("{figure:.6}")));
        }
        found_rows.sort();
        expected_rows.sort();
        assert_eq!(found_rows, expected_rows, "of {query}");
        self
    }

    /// Checks every row's GPU-hours. `by` is a `group_by`, and may go on with further parameters.
    #[track_caller]
    pub fn hours(&self, by: &str, expected: &[(&str, f64)]) -> &Self {
        self.assert_rows(
            &format!("filter=category = gpu&group_by={by}"),
            |row| row.gpu_hours,
            expected,
        )
    }

    /// Checks every row's cost, in all categories.
    #[track_caller]
    pub fn costs(&self, by: &str, expected: &[(&str, f64)]) -> &Self {
        self.assert_rows(&format!("group_by={by}"), |row| row.cost, expected)
    }

    /// Checks each namespace's GPU-hours, and that they cost the usual rate.
    #[track_caller]
    pub fn allocates(&self, expected: &[(&str, f64)]) -> &Self {
        let costs: Vec<_> = expected.iter().map(|&(name, hours)| (name, hours * RATE)).collect();
        self.hours("namespace", expected).costs("namespace", &costs)
    }

    fn messages(&self) -> String {
        self.report("")
            .notes
            .iter()
            .map(|note| note.message.as_str())
            .collect::<Vec<_>>()
            .join("\n")
    }

    #[track_caller]
    pub fn notes(&self, parts: &[&str]) -> &Self {
        assert_mentions(&self.messages(), parts);
        self
    }

    /// Checks that the only note is the one on unpriced nodes without GPUs, of this instance type.
    #[track_caller]
    pub fn only_lacks_a_price_for(&self, instance_type: &str) -> &Self {
        let notes = self.report("").notes;
        let found: Vec<_> = notes.into_iter().map(|note| (note.problem, note.subjects)).collect();
        assert_eq!(found, [(DataProblem::NoPriceWithoutGpus, vec![instance_type.into()])]);
        self
    }

    #[track_caller]
    pub fn has_no_notes(&self) -> &Self {
        assert_eq!(self.messages(), "");
        self
    }
}
