//! Tests that an edit is refused if the data has changed since its author saw it.

use serde_json::{Value, json};

use crate::browser::*;
use crate::program::*;
use crate::two_team_fixture::*;

fn status_if_at(fixture: &TwoTeamFixture, revision: &Value, line: &str, body: Value) -> u16 {
    let (method, path) = line.split_once(' ').unwrap();
    let bearer = format!("Bearer {ADMIN}");
    let revision = revision.to_string();
    let headers = [("authorization", bearer.as_str()), ("if-match", &revision)];
    call(
        method,
        &format!("{}api/v1/{path}", fixture.server.url),
        &headers,
        body.to_string().as_bytes(),
    )
    .status()
    .as_u16()
}

#[test]
fn an_edit_of_another_revision_is_refused() {
    let fixture = TwoTeamFixture::new();
    let prices = fixture.get("prices");
    let september = fixture.get("statements?month=2026-09");
    let price = json!({"set": {"instance_type": "box", "gpu_hourly": "3"}});
    let again = json!({"set": {"instance_type": "box", "gpu_hourly": "4"}});
    assert_eq!(status_if_at(&fixture, &prices["revision"], "POST prices", price), 204);
    assert_eq!(status_if_at(&fixture, &prices["revision"], "POST prices", again), 412);
    assert_eq!(fixture.get("prices")["rows"][0]["cells"]["gpu_hourly"], "3");

    let links = json!({"query": "month=2026-09"});
    assert_eq!(status_if_at(&fixture, &september["revision"], "POST statement-links", links), 412);
    assert_eq!(
        status_if_at(&fixture, &september["revision"], "POST closings?month=2026-09", Value::Null),
        412
    );
    let open = fixture.get("statements?month=2026-09");
    assert_eq!(
        status_if_at(&fixture, &open["revision"], "POST closings?month=2026-09", Value::Null),
        204
    );
    assert_eq!(
        status_if_at(&fixture, &open["revision"], "DELETE closings/2026-09", Value::Null),
        412
    );
    let closed = fixture.get("statements?month=2026-09");
    assert_eq!(
        status_if_at(&fixture, &closed["revision"], "DELETE closings/2026-09", Value::Null),
        204
    );

    // A program that reads, changes and sends the rules is safe without knowing of revisions.
    let mut rules = fixture.get("ownership");
    rules["rules"] = json!([{"team": "first"}]);
    fixture.post("ownership", rules.clone());
    rules["rules"] = json!([{"team": "second"}]);
    assert_eq!(fixture.call("POST", "ownership", ADMIN, &rules.to_string()).status(), 412);
}

#[test]
fn two_admins_each_add_a_rule_and_both_stay() {
    let fixture = TwoTeamFixture::new();
    let browser = fixture.browser(ADMIN, "?page=owners");
    browser.click("Add a rule");
    browser.fill("[name=filter]", "namespace = shop");
    browser.fill("[name=team]", "second");
    fixture.post("ownership", json!({"rules": [{"filter": "node = n1", "team": "first"}]}));
    browser.click("Save");
    browser.sees("dialog .cause", "someone else has changed the rules");
    browser.sees("[aria-label=Rules]", "first");
    browser.click("Save");
    browser.sees("[aria-label=Rules]", "second");
    let rules = fixture.get("ownership")["rules"].take();
    assert_eq!(json!([rules[0]["team"], rules[1]["team"]]), json!(["first", "second"]));

    browser.click("Change rule 1");
    fixture.post("ownership", json!({"rules": [rules[1]]}));
    browser.click("Remove this rule");
    browser.sees("dialog .cause", "someone else has changed the rules");
    browser.click("Remove this rule");
    browser.sees("dialog .cause", "changed or removed this rule");
    assert_eq!(fixture.get("ownership")["rules"], json!([rules[1]]));
}

#[test]
fn a_month_is_closed_only_at_the_figure_that_was_asked_about() {
    let fixture = TwoTeamFixture::new();
    let browser = fixture.browser(ADMIN, "?page=statements&month=2026-09");
    browser.click("Close the month");
    browser.sees("dialog", "$7,200.00");
    fixture.set_price("25");
    browser.click("Close it");
    browser.sees("dialog .cause", "now come to $72,000.00");
    assert_eq!(fixture.get("statements?month=2026-09")["closed"], Value::Null);
    browser.click("Cancel");
    browser.click("Close the month");
    browser.sees("dialog", "$72,000.00");
    browser.click("Close it");
    browser.sees(".heading", "Closed on");
}

#[test]
fn a_budget_keeps_its_filter_and_is_removed_only_after_a_question() {
    let fixture = TwoTeamFixture::new();
    let budget = || {
        let budget = fixture.get("budgets")["budgets"][0].take();
        json!([budget["filter"], budget["amount"], budget["idle"]])
    };
    fixture.post(
        "budgets",
        json!({"name": "Search", "filter": "owner = search", "amount": 100, "idle": "shared"}),
    );
    fixture.post("budgets", json!({"name": "Search", "amount": 200}));
    assert_eq!(budget(), json!(["owner = search", 200.0, "shared"]));

    let browser = fixture.browser(ADMIN, "?page=findings&part=budgets");
    browser.fill("form.query-form [name=name]", "Search");
    browser.fill("[name=amount]", &format!("300{ENTER}"));
    browser.sees("label:has([name=name]) .refusal", "Choose Change");
    browser.click_on("td a", "Change");
    browser.sees("h2", "Change Search");
    browser.fill("[name=amount]", &format!("300{ENTER}"));
    browser.sees("td", "$300");
    assert_eq!(budget(), json!(["owner = search", 300.0, "shared"]));

    browser.click("Remove Search");
    browser.click_on("dialog button", "Cancel");
    assert_eq!(budget()[1], 300.0);
    browser.click("Remove Search");
    browser.click("Remove it");
    browser.sees(".empty-text", "There are none yet");
}

#[test]
fn a_double_click_removes_one_chip() {
    let server = Home::new().serve("cluster.json");
    let view = "?filter=pod!=a+and+pod!=b+and+pod!=c&group_by=label:aa,label:ab,label:ac";
    let browser = Browser::open(&format!("{}{view}", server.url));
    browser.double_click("Remove filter Pod is not a");
    browser.double_click("Stop grouping by");
    assert_eq!(browser.texts(".chip").len(), 4);
}

crate::also_on_postgres!(an_edit_of_another_revision_is_refused);
