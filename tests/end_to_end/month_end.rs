//! Tests loading cloud bills, and closing a month in the dashboard.

use std::io::Write;
use std::sync::Arc;

use parquet::basic::Compression;
use parquet::data_type::{ByteArrayType, DoubleType, Int64Type};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use slicebook_model::time::{HOUR, Zone, rfc3339};

use crate::program::*;
use crate::two_team_fixture::*;

const COLUMNS: [&str; 9] = [
    "bill_payer_account_id",
    "line_item_currency_code",
    "line_item_resource_id",
    "line_item_line_item_type",
    "line_item_usage_type",
    "bill_billing_period_start_date",
    "line_item_usage_start_date",
    "line_item_usage_end_date",
    "line_item_unblended_cost",
];
const TEXTS: [&str; 5] = ["42", "USD", "i-1", "Usage", "SpotUsage:box"];

fn times(hour: i64) -> [i64; 3] {
    [0, hour, hour + 1].map(|hours| Zone::UTC.parse("2026-10-01").unwrap() + hours * HOUR)
}

/// Some hours of October on `n1`, in a synthetic Cost and Usage Report.
pub fn csv(hours: std::ops::Range<i64>, cost: f64) -> String {
    hours.fold(COLUMNS.join(",") + "\n", |text, hour| {
        format!("{text}{},{},{cost}\n", TEXTS.join(","), times(hour).map(rfc3339).join(","))
    })
}

pub fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

pub fn parquet(hours: std::ops::Range<i64>, cost: f64) -> Vec<u8> {
    let units = [("MILLIS", 1000), ("MICROS", 1_000_000), ("NANOS", 1_000_000_000)];
    let field = |(index, name): (usize, &&str)| match index {
        0..5 => format!("required binary {name} (STRING);"),
        5..8 => format!("required int64 {name} (TIMESTAMP({},true));", units[index - 5].0),
        _ => format!("required double {name};"),
    };
    let schema = parquet::schema::parser::parse_message_type(&format!(
        "message bill {{ {} }}",
        COLUMNS.iter().enumerate().map(field).collect::<String>()
    ));
    let settings = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut file =
        SerializedFileWriter::new(Vec::new(), Arc::new(schema.unwrap()), Arc::new(settings))
            .unwrap();
    let mut group = file.next_row_group().unwrap();
    let count = hours.clone().count();
    for index in 0..COLUMNS.len() {
        let mut column = group.next_column().unwrap().unwrap();
        let time = |hour| times(hour)[index - 5] * units[index - 5].1;
        match index {
            0..5 => column.typed::<ByteArrayType>().write_batch(
                &vec![TEXTS[index].into(); count],
                None,
                None,
            ),
            5..8 => column.typed::<Int64Type>().write_batch(
                &hours.clone().map(time).collect::<Vec<_>>(),
                None,
                None,
            ),
            _ => column.typed::<DoubleType>().write_batch(&vec![cost; count], None, None),
        }
        .unwrap();
        column.close().unwrap();
    }
    group.close().unwrap();
    file.into_inner().unwrap()
}

#[test]
fn a_bill_in_parts_prices_its_nodes_a_restated_one_replaces_it_and_a_bad_one_changes_nothing() {
    let fixture = TwoTeamFixture::new();
    let home = &fixture.home;
    let october = || {
        fixture.home.report("--from 2026-10-01 --to 2026-11-01 --filter node=n1")["total"]["cost"]
            .clone()
    };
    home.write("1.csv", csv(0..200, 4.0));
    home.write("2.csv.gz", gzip(&csv(200..400, 4.5)));
    home.write("3.parquet", parquet(400..744, 3.1));
    assert_mentions(
        &home.run("bill load 1.csv 2.csv.gz 3.parquet"),
        &["744 lines", "nodes took $2,766.40"],
    );
    assert_eq!(october(), 2766.4);
    sees(|| fixture.get("reconciliation?month=2026-10"), &["$2,766.40", "without a provider id"]);

    for (name, whole) in [
        ("cut.gz", gzip(&csv(0..700, 9.0))),
        ("cut.parquet", parquet(0..700, 9.0)),
        ("cut.csv", csv(0..700, 9.0).into()),
    ] {
        home.write(name, &whole[..whole.len() - 30]);
        home.refuses(&format!("bill load 1.csv {name}"), &[name]);
    }
    home.write("1.csv.gz", gzip(&csv(0..200, 4.0)));
    home.refuses("bill load 1.csv 2.csv.gz 3.parquet 1.csv.gz", &["part 4", "counted twice"]);
    home.refuses("bill load 1.csv", &["only 200 lines", "remove it first"]);
    home.write("another-part.csv", csv(0..744, 1.0).replace("i-1", "i-2"));
    home.refuses("bill load another-part.csv", &["lacks 100%", "all of that bill's parts"]);
    home.write("mangled.csv", csv(0..744, 1.0).replace("42,", "42.0,"));
    home.refuses("bill load mangled.csv", &["same hours of i-1"]);
    home.write("euros.csv", csv(0..744, 1.0).replace("USD", "EUR"));
    home.refuses("bill load euros.csv", &["Set the currency to EUR"]);
    assert_eq!(october(), 2766.4);

    home.write("restated.csv", csv(0..744, 2.0));
    assert_mentions(&home.run("bill load restated.csv"), &["in place of 744 lines, $2,766.40"]);
    assert_eq!(october(), 1488.0);
    assert_eq!(home.run("bill list").lines().count(), 1);
    assert_mentions(
        &home.run("report --format focus --from 2026-10-01 --to 2026-10-02 --filter node=n1"),
        &["AllocatedMethodId", "22.800000000"],
    );
    home.run("bill remove 42 2026-10-01");
    assert_eq!(october(), 7440.0);
}

#[test]
fn a_month_is_assigned_closed_sent_and_adjusted() {
    let mut fixture = TwoTeamFixture::new();
    let browser = fixture.browser(ADMIN, "?page=statements&month=2026-09");
    browser.sees(".breakdown tr", "$3,600.00");
    for (typed, value, row) in [("Namespace", "namespace", "shop"), ("Owner", "owner", "search")] {
        browser.run("const select = document.querySelector('.month-form select'); select.selectedIndex = [...select.options].findIndex(each => each.text === arguments[0]); select.dispatchEvent(new Event('change', {bubbles: true}))", &[typed.into()]);
        browser.sees(".breakdown tr", row);
        assert_eq!(browser.value(".month-form select"), value);
    }
    browser.click("Owners");
    browser.click("Add a rule");
    browser.fill("[name=filter]", &format!("namespace = {MARKER}"));
    browser.click("Save");
    browser.sees(".cause", "name a team");
    browser.fill("[name=team]", "Research");
    browser.click("Save");
    browser.sees("[aria-label=Rules] tr", "1. namespace");
    browser.click("Move rule 1 down");
    browser.sees("[aria-label=Rules] tr", "2. namespace");
    browser.click("Move rule 2 up");
    browser.sees("[aria-label=Rules] tr", "1. namespace");

    browser.click("Statements");
    browser.sees(".breakdown tr", "Research");
    browser.click("Close the month");
    browser.click("Close it");
    browser.sees(".heading", "Closed on");
    browser.click_on("tbody a", "search");
    browser.sees(".statement", "with the CPU and RAM");
    let charged = browser.texts("[aria-label=Rows] tbody .cost").remove(0);
    browser.click_on("[aria-label=Rows] tbody a", "ranker");
    browser.sees(".period", "Sep");
    browser.sees(".breakdown tfoot", &charged);
    for _ in 0..2 {
        browser.back();
    }
    browser.click("Link every team");
    browser.click("Make the links");
    browser.click("Download the list");
    let list = browser.downloaded("statement-links-2026-09.csv");
    let url =
        list.lines().find(|line| line.starts_with("search")).unwrap().rsplit(',').next().unwrap();
    assert_eq!(list.lines().count(), 3);
    browser.click_on("dialog button", "Close");

    browser.click("Bill");
    let september = csv(0..1, 110.0).replace("2026-10", "2026-09");
    browser.choose(
        ".heading input[type=file]",
        &[fixture.home.write("bad.csv", september.replace("110", "lots"))],
    );
    browser.sees(".cause", "bad.csv: row 2");
    browser.choose(
        ".heading input[type=file]",
        &[fixture.home.write("bill.csv.gz", gzip(&september))],
    );
    browser.sees(".reconciled", "$110.00");

    fixture.restart();
    browser.click("Statements");
    browser.sees(".breakdown tr", "+$47.25");
    browser.click("The month after");
    browser.sees("h1", "October 2026");
    browser.click_on(".breakdown a", "search");
    browser.sees(".statement", "$3,767.25");
    assert_eq!(
        browser.table(),
        [
            "shop ranker 1,488.00 $3,720.00",
            "October 2026 1,488.00 $3,720.00",
            "Adjustment to September 2026 +$47.25",
            "Due $3,767.25"
        ]
    );
    browser.visit(url);
    browser.sees(".statement", "$3,600.00");

    fixture.post("closings?month=2026-10", serde_json::Value::Null);
    assert_mentions(
        fixture.call("DELETE", "closings/2026-09", ADMIN, "").body(),
        &["Reopen that first"],
    );
    fixture.delete("closings/2026-10");
    assert!(fixture.get("statements?month=2026-10")["closed"].is_null());
}

crate::also_on_postgres!(
    a_bill_in_parts_prices_its_nodes_a_restated_one_replaces_it_and_a_bad_one_changes_nothing,
    a_month_is_assigned_closed_sent_and_adjusted,
);
