//! Tests that a finding's cost follows the prices, and that an edit can resolve a finding.

use serde_json::{Value, json};
use slicebook_model::time::{DAY, rfc3339};
use slicebook_test_kit::*;

use crate::browser::Browser;
use crate::collector::{count_in, now};
use crate::program::*;

/// Ten days that end now. One GPU of `n1` is unhealthy, `n2` has no price, and `lab` no owner.
fn imported() -> (Home, Server) {
    let home = Home::new();
    let end = now();
    let objects = [
        a100_node("n1", 4).allocatable("gpu=3"),
        a100_node("n2", 2).instance_type("other"),
        pod("shop/ranker", "gpu=2").labels("team=search"),
        pod("lab/notebook", "gpu=1"),
    ];
    home.write("history.json", dump(&objects));
    let [from, to] = [end - 10 * DAY, end].map(rfc3339);
    home.run(&format!("import history.json --history --from {from} --to {to} --prices prices.csv"));
    let server = home.serve("");
    server.ask("findings");
    assert!(count_in(&home.database(), "SELECT COUNT(*) FROM findings") > 0);
    (home, server)
}

#[track_caller]
fn finding(server: &Server, rule: &str) -> Value {
    let found = server.ask(&format!("findings?state=all&search={rule}"))["findings"].take();
    assert_eq!(found.as_array().unwrap().len(), 1, "{found}");
    found[0].clone()
}

fn cost_at_stake(server: &Server, rule: &str) -> Value {
    let found = finding(server, rule);
    json!([found["cost"], found["cost_per_hour"]])
}

#[test]
fn what_is_at_stake_follows_prices_and_the_currency() {
    let (home, mut server) = imported();
    assert_eq!(cost_at_stake(&server, "unhealthy_devices"), json!([600.0, 2.5]));
    server.edit("prices", json!({"set": {"instance_type": "box", "gpu_hourly": "1.25"}}));
    assert_eq!(cost_at_stake(&server, "unhealthy_devices"), json!([300.0, 1.25]));
    server.edit("prices", json!({"currency": {"code": "JPY", "exchange_rates": ["150"]}}));
    assert_eq!(cost_at_stake(&server, "unhealthy_devices"), json!([45_000.0, 187.5]));

    server.process.terminate();
    let server = home.serve("");
    assert_eq!(cost_at_stake(&server, "unhealthy_devices"), json!([45_000.0, 187.5]));
    assert_eq!(cost_at_stake(&server, "unpriced"), json!([null, null]));
    server.edit("prices", json!({"set": {"instance_type": "other", "gpu_hourly": "100"}}));
    assert_eq!(cost_at_stake(&server, "unpriced"), json!([48_000.0, 200.0]));
}

#[test]
fn hours_without_a_price_are_named_beside_what_is_at_stake() {
    let (_home, server) = imported();
    let half_way = rfc3339(now() - 5 * DAY);
    let row = json!({"instance_type": "box", "gpu_hourly": "2.5"});
    server.edit(
        "prices",
        json!({"replace": [row, {"instance_type": "box", "gpu_hourly": "2", "from": half_way}]}),
    );
    let found = finding(&server, "unhealthy_devices");
    let [cost, unpriced] =
        ["cost", "unpriced_gpu_hours"].map(|name| found[name].as_f64().unwrap().round());
    assert_eq!([cost, unpriced], [240.0, 120.0]);
}

#[test]
fn an_edit_resolves_its_finding_on_imported_history_and_taking_it_back_opens_it_again() {
    let (_home, server) = imported();
    let state = |rule| finding(&server, rule)["state"].clone();
    let price = json!({"instance_type": "other", "gpu_hourly": "1"});
    let budget = json!({"name": "All", "amount": 0.0001});
    let edits = [
        ("unpriced", "prices", json!({"set": price}), json!({"remove": price})),
        ("unowned", "ownership", json!({"rules": [{"team": "all"}]}), json!({"rules": []})),
        ("over_budget", "budgets", json!({"name": "All", "action": "remove"}), budget.clone()),
    ];
    server.edit("budgets", budget);
    for (rule, path, remedy, relapse) in edits {
        assert_eq!(state(rule), "open", "{rule}");
        server.edit(path, remedy);
        assert_eq!(state(rule), "resolved", "{rule}");
        server.edit(path, relapse);
        assert_eq!(state(rule), "open", "{rule}");
    }
}

#[test]
fn a_budgets_finding_is_in_one_currency() {
    let (_home, server) = imported();
    server.edit("budgets", json!({"name": "All", "amount": 0.01}));
    let in_dollars = finding(&server, "over_budget")["cost"].as_f64().unwrap();
    server.edit("prices", json!({"currency": {"code": "JPY", "exchange_rates": ["150"]}}));
    let found = finding(&server, "over_budget");
    assert!((found["cost"].as_f64().unwrap() - in_dollars * 150.0).abs() < 0.01, "{found}");
    assert!(!found["summary"].as_str().unwrap().contains('$'), "{found}");
    assert_mentions(&server.ask("budgets").to_string(), &["Set as $0.01, and converted at 150."]);

    // Yen cannot be converted, so nothing is known of a budget in yen.
    server.edit("budgets", json!({"name": "All", "amount": 1}));
    server.edit("prices", json!({"currency": {"code": "USD", "exchange_rates": []}}));
    assert_eq!(finding(&server, "over_budget")["cost"], Value::Null);
}

#[test]
fn an_open_plan_says_that_prices_have_changed() {
    let server = Home::new().serve("cluster.json --prices prices.csv");
    let browser = Browser::open(&format!("{}?page=plan", server.url));
    browser.sees("main", "$7,300");
    browser.click("Settings");
    browser.click("Change: box");
    browser.fill("[name=amount]", "5");
    browser.click("Save");
    browser.sees(".prices", "$20.00");
    browser.click_on("nav a", "Plan");
    browser.sees(".notice", "Prices have changed");
    browser.click("Start again at today's prices");
    browser.sees("main", "$14,600");
    assert!(!browser.texts("main").concat().contains("Prices have changed"));
    browser.click("Undo");
    browser.sees(".notice", "Prices have changed");
}

crate::also_on_postgres!(what_is_at_stake_follows_prices_and_the_currency);
