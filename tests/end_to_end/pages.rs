//! Tests the dashboard's pages in Chromium, on a server's data.

use serde_json::json;

use crate::browser::*;
use crate::program::*;

const BILLED: &str = ".total-cost .figure strong";

fn demo() -> (Server, Browser) {
    let server = Home::new().serve(DEMO);
    let browser = Browser::open(&server.url);
    browser.sees(".breakdown", "research");
    (server, browser)
}

#[test]
fn the_demo_opens_on_gpus_by_team_with_one_total_and_loads_nothing_from_elsewhere() {
    let (server, browser) = demo();
    browser.sees(".banner", "synthetic");
    assert_eq!(browser.texts(".chip .menu"), ["Category is gpu", "team label"]);
    assert_eq!(browser.texts("tfoot .cost"), browser.texts(BILLED));
    let total = server.ask(&format!("report?{}", browser.url().split_once('?').unwrap().1))["total"]["cost"].take();
    assert_eq!(
        browser.texts(BILLED)[0].replace(['$', ','], ""),
        format!("{:.2}", total.as_f64().unwrap())
    );
    browser.sees(".plot rect.bar", "");
    browser.sees(".legend", "research");
    assert!(browser.fetched().iter().all(|url| url.starts_with(&server.url)));
}

#[test]
fn three_clicks_reach_a_pods_arithmetic_and_back_undoes_each() {
    let (_server, browser) = demo();
    let opening = browser.table();
    for name in ["speech", "transcribe", "transcribe-"] {
        browser.click_on("tbody a", name);
    }
    let terms = browser.texts(".equation .figure");
    assert_eq!((&*terms[0], &*terms[2]), ("2/7 GPU", "$3.259337 per GPU-hour"));
    browser.sees(".equation", "AWS list price");
    for _ in 0..3 {
        browser.back();
    }
    browser.sees(".breakdown thead", "team label");
    assert_eq!(browser.table(), opening);
}

#[test]
fn a_view_is_made_by_keyboard_and_its_link_gives_the_same_figures_in_another_browser() {
    let (_server, browser) = demo();
    browser.press("/");
    browser.sees(".popup", "Namespace");
    browser.press(&format!("team{ENTER}"));
    browser.sees(".popup .option", "research");
    browser.press("search");
    browser.sees(".popup .options:not(:has(.option:nth-of-type(3)))", "search");
    for key in [DOWN, " ", DOWN, " ", ENTER] {
        browser.press(key);
    }
    browser.sees(".chip", "team label is research or search");
    browser.press("x");
    browser.sees(".breakdown thead", "Change");
    browser.click("Add group");
    browser.click("GPU model");
    browser.click("Share idle");
    browser.click_on("th a", "GPU-hours");
    let table = browser.table();

    browser.reload();
    assert_eq!(browser.table(), table);
    browser.run("navigator.clipboard.writeText = async text => { window.copied = text }", &[]);
    browser.click("Copy link");
    browser.sees(".status", "dates fixed");
    let link = browser.run("return copied", &[]);
    assert!(link.as_str().unwrap().contains("from="));
    assert_eq!(Browser::open(link.as_str().unwrap()).table(), table);
}

#[test]
fn dates_zones_and_bins_change_the_chart_and_the_csv_alike() {
    let server = Home::new()
        .serve("cluster.json --prices prices.csv --history --from 2026-10-01 --to 2026-11-03");
    let browser =
        Browser::open(&format!("{}?from=2026-10-26&to=2026-10-28&group_by=namespace", server.url));
    browser.sees(BILLED, "$480.00");
    browser.click_on(".period .menu button", "");
    browser.click_on("option", "Europe/Berlin");
    browser.press(ESCAPE);
    browser.sees(".heading", "Europe/Berlin");
    browser.press(LEFT);
    browser.sees(BILLED, "$490.00");
    browser.click("Day");
    browser.click_on(".plot", "");
    browser.sees(".chart", "Cost by hour");
    browser.back();
    browser.click("The chart's figures");
    assert_eq!(browser.texts(".chart tbody td:last-child"), ["$240.00", "$250.00"]);
    browser.click("Export");
    browser.click("CSV");
    assert!(
        browser
            .downloaded("gpu-cost-2026-10-24-to-2026-10-25.csv")
            .contains("shop,2026-10-24T22:00:00Z,50,125,0,USD")
    );
}

#[test]
fn each_empty_or_failed_view_gives_its_cause_and_a_way_on() {
    let home = Home::new();
    let server = home.serve("");
    let browser = Browser::open(&server.url);
    browser.sees(".empty", "There is no data yet");
    let server = home.serve(&format!("cluster.json --prices prices.csv {ONE_DAY}"));
    for (query, cause, remedy) in [
        ("from=2020-01-01&to=2020-02-01", "no data for these dates", "Jump to the data"),
        ("filter=pod=nobody", "Nothing matches", "Remove “pod = nobody”"),
        ("filter=pdo=x", "Did you mean `pod`?", "Open it without that part"),
        ("tz=Mars", "Mars", "Go back to the opening view"),
    ] {
        browser.visit(&format!("{}?{query}", server.url));
        browser.sees(".empty, [role=alert]", cause);
        browser.click(remedy);
        browser.sees(BILLED, "$240.00");
    }
    drop(server);
    browser.click("Share idle");
    browser.sees("[role=alert]", "does not answer");
    browser.sees("button", "Retry");
}

#[test]
fn the_fleet_draws_slices_and_leads_to_their_pods() {
    let (_server, browser) = demo();
    browser.click("Fleet");
    browser.fill(".find-input", "mig-serving-01");
    browser.sees(".headline", "in 1 node");
    assert_eq!((browser.texts(".gpu").len(), browser.texts(".device").len()), (8, 32));
    browser.click_on("summary", "pods");
    browser.click("search/ranker");
    browser.sees(".equation", "3/7");
}

#[test]
fn prices_are_set_uploaded_and_converted_and_history_follows() {
    let home = Home::new();
    home.run(&format!("import cluster.json {ONE_DAY}"));
    let server = home.serve("");
    let browser = Browser::open(&server.url);
    let report_shows = |cost| {
        browser.click("Report");
        browser.sees(BILLED, cost);
        browser.click("Settings");
    };
    browser.sees(".total-cost", "No price");
    browser.click("Go to Prices");
    browser.click("Set a price");
    browser.fill("[name=amount]", &format!("ten{ENTER}"));
    browser.sees("dialog [role=alert]", "not a number");
    browser.fill("[name=amount]", &format!("10{ENTER}"));
    browser.sees(".prices", "Your price");
    report_shows("$228.00");
    browser.sees(".prices", "box");
    browser.choose("main input[type=file]", &[home.write("node.csv", "node;gpu_hourly\nn1;2,5")]);
    browser.sees(".prices", "Node n1");
    report_shows("$240.00");
    browser.click("Currency: USD");
    browser.fill("[name=code]", "EUR");
    browser.fill("[name=rates]", "0.5");
    browser.click("Save");
    browser.sees("button", "Currency: EUR");
    report_shows("€120.00");
    browser.click("Change: Node n1");
    browser.fill("[name=node]", &format!("n2{ENTER}"));
    browser.sees(".prices", "Matches none");
    report_shows("€114.00");
    browser.click("Change: Node n2");
    browser.click("Remove this price");
    browser.sees("body:not(:has(dialog, td.warning)) .prices", "box");
}

#[test]
fn the_theme_and_the_choice_of_shortcuts_are_remembered() {
    let (_server, browser) = demo();
    let background = || browser.run("return getComputedStyle(document.body).backgroundColor", &[]);
    let light = background();
    browser.click("Theme");
    browser.click("Dark");
    browser.press("?");
    browser.click("Use single-key shortcuts");
    browser.reload();
    browser.sees(".breakdown", "research");
    browser.press("x");
    assert_ne!(background(), light);
    assert!(!browser.url().contains("compare"));
}

#[test]
fn no_page_is_wider_than_a_phone() {
    let server = Home::new().serve(DEMO);
    let browser = Browser::on_a_phone(&server.url);
    for (page, part) in [
        ("Report", ".plot rect"),
        ("Efficiency", ".advice li"),
        ("Where the money went", ".flow td"),
        ("device by device", ".heat svg"),
        ("Busy, but not computing", ".pair td"),
        ("Cost per token", "#token-cost td"),
        ("Batches and queues", ".servers li"),
        ("Findings", ".findings td.number:last-child"),
        ("Unallocated GPU in use", ".views rect"),
        ("Audit the whole node", "td.description"),
        ("Nodes", ".location"),
        ("Budgets", ".description"),
        ("Month end", ".breakdown td"),
        ("Owners", ".table-card td"),
        ("Bill", ".empty"),
        ("Settings", ".prices td"),
        ("Access", ".table-card footer"),
        ("Fleet", ".gpu"),
        ("Plan", ".best-plan:not(:empty)"),
        ("Settings", ".prices td"),
        ("Sources", ".coverage"),
    ] {
        browser.click(page);
        browser.sees(part, "");
        assert_eq!(
            browser.run("return document.documentElement.scrollWidth", &[]),
            json!(375),
            "{page}"
        );
    }
}
