//! Tests editing and uploading prices, on a database and with dropped files.

use serde_json::{Value, json};
use slicebook_test_kit::*;

use crate::browser::*;
use crate::program::*;

const DATED: &str = "gpu_model,gpu_hourly,from\na100 80gb,1,\na100 80gb,2,2026-11-02T12:00:00Z\na100 80gb,9,2099-01-01\n";

fn database_with(objects: &[Object], options: &str) -> (Home, Server) {
    let home = Home::new();
    home.write("dated.csv", DATED);
    home.write("cluster.json", dump(objects));
    home.run(&format!("import cluster.json {ONE_DAY} {options}"));
    let server = home.serve("");
    (home, server)
}

fn listed_node() -> Object {
    a100_node("aws", 8).instance_type("p4de.24xlarge").region("us-east-1")
}

fn cost(server: &Server) -> Value {
    server.ask("report")["total"]["cost"].clone()
}

fn download(server: &Server) -> String {
    server.request("api/v1/prices.csv", &[], None).into_body()
}

#[test]
fn change_on_a_node_type_edits_the_row_that_is_in_force() {
    let (home, server) = database_with(&cluster(), "--prices dated.csv");
    let browser = Browser::open(&format!("{}?page=prices", server.url));
    let before = download(&server);
    browser.click("Change: box");
    assert_eq!(
        [browser.value("[name=amount]"), browser.value("[name=from]")],
        ["2", "2026-11-02T12:00:00Z"]
    );
    browser.click("Save");
    browser.sees("main:not(:has(dialog))", "Your prices");
    assert_eq!(download(&server), before);

    browser.click("Change: box");
    browser.fill("[name=amount]", &format!("3{ENTER}"));
    browser.sees(".prices .cost", "$12.00");
    assert_eq!(cost(&server), 4.0 * 12.0 * (1.0 + 3.0));
    browser.choose(
        ".heading input[type=file]",
        &[home.write("later.csv", DATED.replace(",2,", ",4,"))],
    );
    browser.sees(".prices .cost", "$16.00");

    browser.click_on("[aria-label='Your prices'] tr:last-child button", "Change");
    browser.fill("[name=from]", &format!(" {ENTER}"));
    browser.sees("dialog .cause", "another row of yours");
    assert_eq!(download(&server), before.replace(",2,", ",4,"));
}

#[test]
fn the_form_prices_a_pool_without_gpus_by_unit_rates_until_a_date() {
    let plain = node("n2").instance_type("plain").labels("agentpool=heads rack=a1");
    let (_home, server) = database_with(&[listed_node(), plain], "");
    let browser = Browser::open(&format!("{}?page=prices", server.url));
    browser.sees("main", "64 vCPU, 256 GiB");
    browser.sees("main", "Storage and network are not counted");
    browser.click("Add a price");
    browser.fill("[name=vcpu_hourly]", "0.25");
    browser.fill("[name=node_pool]", "heads");
    browser.fill("[name=node_label]", "rack=a1");
    browser.fill("[name=to]", &format!("2026-11-02 06:00{ENTER}"));
    browser.sees("[aria-label='Your prices']", "Ends 2026-11-02T06:00:00Z");
    assert_eq!(server.ask("report?filter=node%3Dn2")["total"]["cost"], 6.0 * 64.0 * 0.25);
}

#[test]
fn a_list_price_that_is_saved_untouched_stays_a_list_price() {
    let (_home, server) = database_with(&[listed_node()], "");
    let browser = Browser::open(&format!("{}?page=prices", server.url));
    browser.click("Change: p4de.24xlarge");
    browser.click("Save");
    browser.sees("main:not(:has(dialog))", "None yet");
    assert_eq!(server.ask("prices")["rows"], json!([]));
}

#[test]
fn one_price_in_euros_takes_no_list_price_away() {
    let (home, server) = database_with(&[a100_node("n1", 4), listed_node()], "");
    let before = cost(&server);
    let browser = Browser::open(&format!("{}?page=prices", server.url));
    browser.click("Set a price");
    browser.fill("[name=currency]", "EUR");
    browser.fill("[name=amount]", &format!("10{ENTER}"));
    browser.sees("dialog .cause", "First choose the currency");
    let file = home.write("euros.csv", "instance_type,node_hourly\nbox,10 €");
    assert_eq!(
        server
            .request("api/v1/prices.csv", &[], Some(&std::fs::read_to_string(file).unwrap()))
            .status(),
        400
    );
    home.refuses(
        &format!("import cluster.json {ONE_DAY} --prices euros.csv"),
        &["would lose their price"],
    );
    assert_eq!(json!([cost(&server), server.ask("report")["currency"]]), json!([before, "USD"]));

    // Where no price depends on the dollar, the first price may choose.
    let (_home, server) = database_with(&cluster(), "");
    server.edit("prices", json!({"set": {"instance_type": "box", "node_hourly": "€10"}}));
    assert_eq!(server.ask("report")["currency"], "EUR");
}

#[test]
fn a_sign_beside_a_number_counts() {
    let (home, server) = database_with(&cluster(), "--currency EUR --exchange-rate 0.5");
    let browser = Browser::open(&format!("{}?page=prices", server.url));
    browser.click("Set a price");
    for (typed, cause) in
        [("$3.50", "marked $, but its currency is given as EUR"), ("25%", "not an amount of money")]
    {
        browser.fill("[name=amount]", &format!("{typed}{ENTER}"));
        browser.sees("dialog .cause", cause);
    }
    for (sheet, cause) in [
        ("gpu_hourly\n¥450", "yen or yuan"),
        ("gpu_hourly\n25%", "not an amount of money"),
        ("discount_percent\n$25", "not a percentage"),
        ("node,gpus\nn1,8%", "not a plain number"),
    ] {
        home.write("signs.csv", sheet);
        home.refuses("report cluster.json --prices signs.csv", &[cause]);
    }
    for (sheet, options, expected) in [
        ("gpu_hourly\n¥450", "--currency JPY", json!(["JPY", 1800.0])),
        ("gpu_hourly,currency\n¥450,CNY", "", json!(["CNY", 1800.0])),
        ("gpu_hourly\n$3.50", "--currency EUR --exchange-rate 0.5", json!(["EUR", 7.0])),
        ("note,gpu_hourly\n# A remark\n#4711 contract,2", "", json!(["USD", 8.0])),
        ("instance_type,gpu_hourly\n#box,9\nbox,2", "", json!(["USD", 8.0])),
    ] {
        home.write("signs.csv", sheet);
        let report = home.report(&format!("cluster.json --prices signs.csv {options}"));
        assert_eq!(json!([report["currency"], report["total"]["cost"]]), expected, "{sheet}");
    }
}

#[test]
fn dropped_price_files_can_be_corrected_and_removed_under_an_edit() {
    let home = Home::new();
    home.write("cluster.json", dump(&[a100_node("n1", 1), a100_node("n2", 1), a100_node("n3", 1)]));
    let server = home.serve("");
    let browser = Browser::open(&format!("{}?page=prices", server.url));
    let rows = |expected: &[&str]| {
        let listed = || browser.texts("[aria-label='Your prices'] tbody td:first-of-type");
        eventually(|| {
            Some(listed())
                .filter(|found| found != expected)
                .map_or(Ok(()), |found| Err(found.join("; ")))
        });
    };
    browser.drop_files(&[
        home.path("cluster.json"),
        home.write("own.csv", "node,gpu_hourly\nn1,1\nn22,2"),
    ]);
    browser.click("Change: Node n22");
    browser.fill("[name=node]", &format!("n2{ENTER}"));
    browser.click("Change: Node n1");
    browser.fill("[name=amount]", &format!("5{ENTER}"));
    rows(&["5 USD per GPU-hour", "2 USD per GPU-hour"]);
    browser.click("Currency");
    browser.fill("[name=code]", "EUR");
    browser.fill("[name=rates]", "0.5");
    browser.click("Save");
    browser.sees(".heading", "Currency: EUR");

    browser.drop_files(&[home.write("own.csv", "node,gpu_hourly\nn1,1\nn2,3")]);
    rows(&["5 USD per GPU-hour", "3 USD per GPU-hour"]);
    browser.drop_files(&[home.write("more.csv", "node,gpu_hourly\nn3,7")]);
    rows(&["5 USD per GPU-hour", "3 USD per GPU-hour", "7 EUR per GPU-hour"]);
    for name in ["Change files", "Remove more.csv", "Open"] {
        browser.click(name);
    }
    rows(&["5 USD per GPU-hour", "3 USD per GPU-hour"]);
}

#[test]
fn the_download_gives_the_same_figures_anywhere() {
    let home = Home::new();
    home.write(
        "cluster.json",
        dump(&[
            a100_node("n1", 4),
            listed_node(),
            listed_node().uid("2").labels("pool=cheap").set("metadata name", "spot"),
        ]),
    );
    let settings = "--currency EUR --exchange-rate 0.9 --exchange-rate 2026-11=0.92 --split aws --spot-label pool=cheap";
    let server = home.serve(&format!("cluster.json {ONE_DAY} --prices prices.csv {settings}"));
    home.write("download.csv", download(&server));
    let report = home
        .report(&format!("cluster.json {ONE_DAY} --prices download.csv --group-by node,category"));
    assert_eq!(report, server.ask("report?group_by=node,category"));

    home.write("mixed.csv", "node,gpu_hourly,exchange_rate,currency\nn1,1,0.9,EUR");
    home.refuses(
        "report cluster.json --prices mixed.csv",
        &["line 2", "give it a line without node"],
    );
}

crate::also_on_postgres!(change_on_a_node_type_edits_the_row_that_is_in_force);
