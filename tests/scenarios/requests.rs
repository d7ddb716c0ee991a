//! Tests that each endpoint reads the parameters that it lists, and says what it needs loaded.

use slicebook_accounting::report::Query;
use slicebook_api::{ApiRequest, Endpoint};

use crate::scenario::*;

/// A value for each parameter that is not part of a `Query`.
const CHOICES: [(&str, &str); 15] = [
    ("cumulative", "true"),
    ("metric", "gpu_hours"),
    ("sort", "name"),
    ("rows", "3"),
    ("search", "a"),
    ("percentile", "95"),
    ("team", "a"),
    ("gauge", "sm"),
    ("batching_gain", "3"),
    ("headroom", "20"),
    ("measured", "true"),
    ("state", "all"),
    ("part", "nodes"),
    ("finding", "a"),
    ("device", "n1"),
];

fn request(url: &str) -> ApiRequest {
    url.parse().unwrap()
}

#[test]
fn an_endpoint_reads_exactly_the_choices_that_it_lists_and_accepts_the_rest() {
    for endpoint in Endpoint::ALL {
        let listed = endpoint.parameters();
        for (name, value) in CHOICES {
            let is_read =
                request(&format!("{}?{name}={value}", endpoint.name())) != request(endpoint.name());
            assert_eq!(is_read, listed.contains(&name), "{name} of {}", endpoint.name());
        }
        for name in listed {
            assert!(
                Query::NAMES.contains(&name) || CHOICES.iter().any(|choice| choice.0 == name),
                "{name}"
            );
        }
    }
}

#[test]
fn only_efficiency_and_measured_plans_need_measurements() {
    let scenario = day(&[slicebook_test_kit::a100_node("n1", 1)]);
    let needed_from = |url| request(url).needs_measurements_from(&scenario.cost_model, now());
    let start = scenario.cost_model.observed_span().map(|covered| covered.start);
    assert!(start.is_some());
    assert_eq!(
        ["efficiency", "efficiency.html", "scenario?measured=true"].map(needed_from),
        [start; 3]
    );
    assert_eq!(["report?measured=true", "scenario", "fleet"].map(needed_from), [None; 3]);
}
