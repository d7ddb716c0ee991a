//! Tests that what a page shows agrees with what it previews, applies and exports.

use serde_json::{Value, json};
use slicebook_test_kit::*;

use crate::browser::*;
use crate::program::*;
use crate::two_team_fixture::*;

/// `gone` ran only on the first of two days.
fn two_days(home: &Home) -> Server {
    let gone =
        pod("old/job", "gpu=1").on("n2").labels("team=gone").finished("2026-11-02T00:00:00Z");
    let objects = [
        a100_node("n1", 2),
        a100_node("n2", 1),
        pod("shop/Ranker", "gpu=2").labels("team=search"),
        gone,
    ];
    home.write("history.json", dump(&objects));
    home.serve("history.json --prices prices.csv --history --from 2026-11-01 --to 2026-11-03")
}

const SECOND_DAY: &str = "from=2026-11-02&to=2026-11-03&group_by=owner&compare=true";

#[test]
fn a_comparison_has_what_fell_to_zero_on_the_page_and_in_its_csv() {
    let home = Home::new();
    let server = two_days(&home);
    let browser = Browser::open(&format!("{}?{SECOND_DAY}", server.url));
    browser.click("Export");
    browser.click("CSV");
    assert_eq!(
        Vec::from_iter(browser.downloaded("gpu-cost-2026-11-02-to-2026-11-02.csv").lines()),
        [
            "owner,gpu_hours,cost,unpriced_gpu_hours,currency,previous_gpu_hours,previous_cost,previous_unpriced_gpu_hours,change_gpu_hours,change_cost",
            "search,48,120,0,USD,48,120,0,0,0",
            "__idle__,24,60,0,USD,0,0,0,24,60",
            "gone,0,0,0,USD,24,60,0,-24,-60",
        ]
    );
    let unknown =
        server.request("api/v1/report.csv?from=2026-11-01&to=2026-11-02&compare=true", &[], None);
    assert!(unknown.body().ends_with("72,180,0,USD,,,,,\n"), "{unknown:?}");

    browser.visit(&format!("{}?{SECOND_DAY}&filter=owner=gone", server.url));
    assert_mentions(&browser.texts(".heading").concat(), &["Compared with"]);
    assert_mentions(&browser.table()[0], &["gone", "$60.00"]);
}

#[test]
fn contains_previews_what_it_applies() {
    let home = Home::new();
    let server = two_days(&home);
    let browser = Browser::open(&server.url);
    for name in ["Add filter", "Pod", "contains"] {
        browser.click_on("button", name);
    }
    browser.fill(".popup input[type=search]", "rank");
    browser.sees(".popup .options", "No value would pass");
    browser.fill(".popup input[type=search]", "Rank");
    browser.sees(".popup .options", "Ranker");
    browser.click("lacks");
    browser.sees(".popup .options", "job");
    assert!(!browser.texts(".popup .options").concat().contains("Ranker"));
}

#[test]
fn a_newer_dump_takes_the_place_of_an_older_one() {
    let home = Home::new();
    let server = home.serve("");
    let browser = Browser::open(&server.url);
    browser.drop_files(&[home.path("cluster.json"), home.path("prices.csv")]);
    browser.sees(".breakdown", "search");
    browser.drop_files(&[home.write(
        "newer.json",
        dump(&[a100_node("n1", 4), pod("a/new", "gpu=1").labels("team=new")]),
    )]);
    browser.click_on("dialog button", "Open");
    browser.sees(".breakdown", "new");
    assert_eq!(browser.table().len(), 3, "{:?}", browser.table());

    browser.drop_files(&[
        home.write("more.json", dump(&[pod("b/more", "gpu=1").labels("team=more")]))
    ]);
    browser.click("Keep it");
    browser.click_on("dialog button", "Open");
    browser.sees(".banner", "prices.csv, newer.json, more.json");
}

#[test]
fn dumps_of_two_moments_are_not_merged() {
    let home = Home::new();
    for (name, time) in [("old", "08:00"), ("part", "08:10"), ("new", "17:00")] {
        let conditions =
            json!([{"type": "Ready", "status": "True", "lastHeartbeatTime": at(time)}]);
        let objects = [
            a100_node("n1", 4)
                .uid(if name == "new" { "new" } else { "old" })
                .set("status conditions", conditions),
            pod(&format!("{name}/job"), "gpu=1"),
        ];
        home.write(&format!("{name}.json"), dump(&objects));
    }
    home.refuses("report old.json new.json", &["new.json", "9 h apart", "Keep the newer"]);
    assert_eq!(home.report("old.json part.json")["total"]["gpu_hours"], 4.0);
    assert_eq!(home.report("east=old.json west=new.json")["total"]["gpu_hours"], 8.0);
}

#[test]
fn a_filter_that_matches_nothing_is_pointed_out() {
    let fixture = TwoTeamFixture::new();
    let said = "Nothing so far matches “owner = serach”. Did you mean search?";
    let output = fixture.home.pipe("token create --viewer --filter owner=serach", b"");
    assert_mentions(&String::from_utf8_lossy(&output.stderr), &[said]);
    fixture.post(
        "budgets",
        json!({"name": "Slip", "filter": "owner in (search, serach)", "amount": 1}),
    );
    fixture.post("budgets", json!({"name": "Sound", "filter": "owner = search", "amount": 1}));
    assert_eq!(fixture.get("budgets").to_string().matches("Nothing so far").count(), 1);

    let browser = fixture.browser(ADMIN, "?page=findings&part=budgets");
    browser.sees("tbody th", said);
    browser.click("Settings");
    browser.click("Access");
    browser.sees("[aria-label=Tokens]", said);
    fixture.post(
        "ownership",
        json!({"rules": [{"filter": "namespace = shpo", "team": "a"}, {"filter": "node like 'n%'", "team": "b"}]}),
    );
    browser.visit(&format!("{}?page=owners", fixture.server.url));
    browser.sees("[aria-label=Rules] tr", "Did you mean shop?");
    assert_eq!(fixture.get("ownership")["remarks"][1], Value::Null);
}

#[test]
fn a_refused_number_gives_way_and_its_cause_stands_beside_it() {
    let server = Home::new().serve(&format!("cluster.json --prices prices.csv {ONE_DAY}"));
    let browser = Browser::open(&format!("{}?page=efficiency", server.url));
    let retype = |selector: &str, text: &str| {
        browser.sees(selector, "");
        let script = "const box = document.querySelector(arguments[0]);
            box.value = arguments[1];
            box.dispatchEvent(new Event('change', {bubbles: true}))";
        browser.run(script, &[selector.into(), text.into()]);
    };
    browser.click("Assumptions");
    retype("[name=batching_gain]", "50");
    assert_eq!(browser.value("[name=batching_gain]"), "2");
    browser.sees("label:has([name=batching_gain]) .refusal", "from 1 to 10");

    browser.click_on("nav a", "Plan");
    browser.click("Node types");
    retype("td input", "-3");
    browser.sees("td .refusal", "whole number");
    assert_eq!(browser.value("td input"), "1");

    browser.visit(&format!("{}?page=findings&part=budgets", server.url));
    browser.fill("[name=name]", "Search");
    browser.fill("[name=filter]", "onwer = search");
    browser.fill("[name=amount]", &format!("5{ENTER}"));
    browser.sees("label:has([name=filter]) .refusal", "`owner`");
    assert_eq!(browser.value("[name=name]"), "Search");
}

#[test]
fn fleet_tells_nodes_apart_and_says_why_gpus_are_unavailable() {
    let home = Home::new();
    let long = "gke-production-cluster-a100-pool-with-a-long-name-5f7c9d2e-x9zq";
    let nodes = [
        a100_node(long, 4).allocatable("gpu=3"),
        a100_node("n2", 2).set("spec unschedulable", true),
        a100_node("n3", 8).instance_type("other"),
    ];
    home.write("fleet.json", dump(&nodes));
    let server = home.serve("fleet.json --prices prices.csv");
    for (search, expected) in
        [("cordoned", 1), ("unavailable", 2), ("Unpriced", 1), ("not+ready", 0)]
    {
        assert_eq!(server.ask(&format!("fleet?search={search}"))["matching"], expected, "{search}");
    }
    let browser = Browser::open(&format!("{}?page=fleet", server.url));
    browser.sees(".node", "1 unavailable: its device plugin");
    browser.sees(".node", "2 unavailable: the node is cordoned");
    browser.sees(".headline", "without the idle GPUs that have no price (8)");
    let is_cut = "return [...document.querySelectorAll('.node h3 a')].some(each => each.scrollWidth > each.clientWidth)";
    assert_eq!(browser.run(is_cut, &[]), false);
}

#[test]
fn a_phone_shows_the_arithmetic_and_every_cost() {
    let home = Home::new();
    let long = "recommendation-model-training-with-a-long-name";
    home.write(
        "history.json",
        dump(&[
            a100_node("n1", 800),
            pod(&format!("{long}/{long}"), "gpu=700").labels("team=search"),
        ]),
    );
    let server =
        home.serve("history.json --prices prices.csv --history --from 2026-10-01 --to 2027-01-01");
    let browser = Browser::on_a_phone(&format!("{}?group_by=pod&month=2026-11", server.url));
    browser.click_on(".breakdown tbody a", long);
    eventually(|| {
        browser
            .is_on_screen(".charges h3", long)
            .then_some(())
            .ok_or("the arithmetic is off the screen".into())
    });

    for (view, cost) in [
        ("?month=2026-11&group_by=owner,namespace,workload,pod", "$1,260,000.00"),
        ("?month=2026-11&group_by=namespace,workload&compare=true", "$1,260,000.00"),
        ("?page=statements&month=2026-11&team=search", "$1,260,000.00"),
        ("?page=statements&month=2026-11", "$1,260,000.00"),
    ] {
        browser.visit(&format!("{}{view}", server.url));
        browser.sees("tbody tr", cost);
        assert!(browser.is_on_screen("tbody .cost", cost), "{view}");
    }

    let server = home.serve(DEMO);
    server.edit("budgets", json!({"name": "All", "amount": 1}));
    let spent = server.ask("budgets")["budgets"][0]["spent"].as_f64().unwrap();
    let spent = slicebook_accounting::display::MoneyFormat::of("USD").estimate(spent);
    browser.visit(&format!("{}?page=findings&part=budgets", server.url));
    browser.sees("tbody tr", "All");
    assert!(browser.is_on_screen("tbody td, tbody small", &spent), "{spent}");
}

#[test]
fn a_plan_is_of_the_filter_and_dates_in_the_address() {
    let home = Home::new();
    let server = two_days(&home);
    let browser = Browser::open(&format!(
        "{}?page=plan&filter=node=n2&from=2026-11-01&to=2026-11-02",
        server.url
    ));
    browser.sees("main", "$1,825");
    let asked = browser.fetched().into_iter().find(|url| url.contains("/scenario?")).unwrap();
    assert_mentions(&asked, &["from=2026-11-01&to=2026-11-02", "n2"]);
}
