//! Tests that shared links and statements say which month, prices and teams they cover.

use serde_json::{Value, json};
use slicebook_model::time::{DAY, Zone};

use crate::browser::Browser;
use crate::collector::{execute, now};
use crate::program::*;
use crate::two_team_fixture::*;

/// The months before this one, the latest first, as a query and a title name them.
fn month_back(count: usize) -> [String; 2] {
    let start = |time| Zone::UTC.parse(&Zone::UTC.format(time, "%Y-%m-01")).unwrap();
    let time = (0..count).fold(start(now()), |time, _| start(time - DAY));
    ["%Y-%m", "%B %Y"].map(|pattern| Zone::UTC.format(time, pattern))
}

fn page(url: &str) -> String {
    let reply = request(url, &[], None);
    assert_eq!(reply.status(), 200);
    reply.into_body()
}

#[test]
fn a_link_to_last_month_follows_the_month_and_its_form() {
    let home = Home::new();
    let [earlier, _] = month_back(2);
    let [last, title] = month_back(1);
    home.run(&format!(
        "import cluster.json --prices prices.csv --history --from {earlier}-01 --to {}-01",
        month_back(0)[0]
    ));
    let server = home.serve("");
    let subject =
        json!({"statement": "range=last-month&group_by=owner,namespace,workload&team=search"});
    let made = server.request(
        "api/v1/links",
        &[],
        Some(&json!({"subject": subject, "is_live": true}).to_string()),
    );
    let url =
        serde_json::from_str::<Value>(made.body()).unwrap()["url"].as_str().unwrap().to_owned();
    // As a link that was made long ago has it.
    execute(&home.database(), "UPDATE links SET title = 'search: GPU statement for January 2020'");
    assert_mentions(&page(&url), &[&format!("<h1>search: GPU statement for {title}</h1>")]);

    let due = || {
        server.ask(&format!("statements?month={last}&team=search"))["total"]["due"]["shown"].take()
    };
    let without_idle = due();
    server.edit(&format!("closings?month={earlier}&share_idle=true"), Value::Null);
    assert_ne!(due(), without_idle);
    assert_mentions(&page(&url), &[&format!("<strong>{}</strong>", due().as_str().unwrap())]);

    server.edit(&format!("closings?month={last}&group_by=namespace"), Value::Null);
    let otherwise = page(&url);
    assert_mentions(&otherwise, &["not what is charged", without_idle.as_str().unwrap()]);
    assert!(!otherwise.contains("<h2>Due"));
}

#[test]
fn a_closed_month_says_what_becomes_of_a_change() {
    let fixture = TwoTeamFixture::new();
    let said =
        || fixture.call("GET", "statement.html?month=2026-09&team=search", ADMIN, "").into_body();
    fixture.post("closings?month=2026-09", Value::Null);
    fixture.set_price("3");
    assert_mentions(&said(), &["changed by +$720.00. October 2026 carries that as an adjustment."]);
    fixture.post("closings?month=2026-10", Value::Null);
    assert_mentions(&said(), &["changed by +$720.00. A later month has settled that."]);
    fixture.set_price("4");
    assert_mentions(&said(), &["has settled +$720.00. November 2026 carries the other +$1,440.00"]);

    fixture.delete("closings/2026-10");
    fixture.set_price("2.5");
    fixture.post("closings?month=2026-10&group_by=namespace", Value::Null);
    fixture.set_price("3");
    assert_mentions(&said(), &["No month carries that"]);
    fixture
        .browser(ADMIN, "?page=statements&month=2026-09")
        .sees(".notes", "No month carries that");
}

#[test]
fn a_viewer_of_less_than_a_team_is_shown_nothing_as_due() {
    let fixture = TwoTeamFixture::new();
    fixture.post("closings?month=2026-09&share_idle=true", Value::Null);
    let charged = fixture.get("statements?month=2026-09&team=search")["total"]["due"].clone();
    for (filter, due) in [
        ("owner=search", charged),
        ("namespace=shop", Value::Null),
        ("label:team=search", Value::Null),
    ] {
        let token = fixture.token(&format!("--viewer --filter {filter}"));
        let ask = |endpoint| {
            fixture
                .call("GET", &format!("{endpoint}?month=2026-09&team=search"), &token, "")
                .into_body()
        };
        assert_eq!(
            serde_json::from_str::<Value>(&ask("statements")).unwrap()["total"]["due"],
            due,
            "{filter}"
        );
        let html = ask("statement.html");
        assert_eq!(
            [html.contains("<h2>Due"), !html.contains("not what a team is charged")],
            [!due.is_null(); 2]
        );
    }
}

#[test]
fn a_closed_row_leads_to_no_wider_report_and_says_that_it_is_at_todays_prices() {
    let fixture = TwoTeamFixture::new();
    fixture.post("closings?month=2026-09&filter=category%3Dgpu", Value::Null);
    let view = "?page=statements&month=2026-09&team=search";
    let browser = fixture.browser(ADMIN, view);
    browser.click_on("[aria-label=Rows] tbody a", "ranker");
    browser.sees(".heading", "At today's prices and owners, not as the month was closed");

    let browser = fixture.browser(&fixture.token("--viewer --filter owner=search"), view);
    browser.sees("[aria-label=Rows] tbody", "ranker");
    assert_eq!(
        browser.run("return document.querySelectorAll('[aria-label=Rows] a').length", &[]),
        0
    );
}

#[test]
fn copy_link_copies_the_view_that_is_still_loading() {
    let server = Home::new().serve(&format!("cluster.json --prices prices.csv {ONE_DAY}"));
    let browser = Browser::open(&server.url);
    browser.sees(".breakdown", "search");
    let script = "navigator.clipboard.writeText = async text => { window.copied = text };
        const ask = fetch, held = new Promise(go => window.release = go);
        window.fetch = async (...all) => { await held; return ask(...all) };
        const named = (selector, text) => [...document.querySelectorAll(selector)].find(each => each.textContent.includes(text));
        named('tbody a', 'search').click();
        return new Promise(done => setTimeout(() => { named('button', 'Copy link').click(); release(); done() }, 50))";
    browser.run(script, &[]);
    browser.sees(".status", "Link copied");
    assert_mentions(
        browser.run("return copied", &[]).as_str().unwrap(),
        &["search", "from=2026-11-02"],
    );
}
