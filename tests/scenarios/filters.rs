//! Tests what filters match, and their error messages.

use slicebook_accounting::report::{Filter, Query};
use slicebook_test_kit::*;

use crate::scenario::*;

#[test]
fn filters_pass_what_they_say() {
    let cost_model = snapshot(&[
        a100_node("n1", 15),
        a100_node("n2", 16).nvidia(&format!("gpu.product={H100}")),
        pod("ml-train/a", "gpu=1").labels("team=search"),
        pod("ml-serve/b", "gpu=2").set("metadata labels team", "data eng"),
        pod("web/c", "gpu=4").set("metadata labels team", "o'clock"),
    ]);
    for (filter, hours) in [
        ("label:team in (search, 'data eng')", 3.0),
        ("label:team = 'o''clock'", 4.0),
        ("NAMESPACE LIKE 'ml-%' AND Pod != a", 2.0),
        ("namespace not like 'ml-%' and node not in (n2)", 12.0),
        ("pod = a or pod = b and namespace = web", 1.0),
        ("(pod = a or node = n2) and not pod = c", 17.0),
        ("gpu_model = 'h100 80gb'", 16.0),
        ("idle_reason = free and node = n1", 8.0),
        ("category = cpu", 0.0),
    ] {
        let query = Query { filter: filter.parse().unwrap(), ..Query::default() };
        assert_eq!(cost_model.report(&query.to_string()).total.gpu_hours, hours, "{filter}");
    }
}

fn fault(filter: &str) -> String {
    filter.parse::<Filter>().unwrap_err().to_string()
}

#[test]
fn a_bad_filter_points_at_the_place_and_suggests_the_name() {
    assert_eq!(
        fault("category = gpu and namspace = a"),
        "in the filter, `namspace` is not a dimension. Did you mean `namespace`?\n  \
         category = gpu and namspace = a\n                     ^"
    );
    for (filter, part) in [
        ("team = search", "label:team"),
        ("category = gpus", "`gpu`"),
        ("pod = 'open", "never closed"),
        ("pod in (a b)", "quotes"),
        ("pod =", "at the end"),
        ("gpu_model = a100", "A100-80GB"),
    ] {
        assert_mentions(&fault(filter), &[part]);
    }
}

#[test]
fn filters_have_limits() {
    assert_mentions(&fault(&"(".repeat(2000)), &["16 deep"]);
    assert_mentions(&fault(&["pod = a"; 65].join(" or ")), &["64 conditions"]);
    assert_mentions(&fault(&format!("pod = {}", "a".repeat(5000))), &["4096 bytes"]);
}
