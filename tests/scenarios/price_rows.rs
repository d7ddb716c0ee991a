//! Which price row applies: by pool and label, between two dates, and among thousands of them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Write;

use fastrand::Rng;
use slicebook_accounting::price::{PriceEdit, PriceSettings, read_price_file, write_price_file};
use slicebook_model::time::{HOUR, Span, rfc3339};
use slicebook_test_kit::*;

use crate::scenario::*;

fn with_file(prices: &PriceSettings, file: &str) -> Result<PriceSettings, String> {
    let file = read_price_file(file.as_bytes()).map_err(|error| error.to_string())?;
    prices.edited(&PriceEdit::Add(file)).map_err(|error| error.to_string())
}

fn prices_of(file: &str) -> PriceSettings {
    with_file(&PriceSettings::default(), file).unwrap()
}

#[test]
fn a_node_wins_over_its_pool_its_pool_over_a_label_and_a_label_over_its_type() {
    let objects = [
        a100_node("n1", 1).labels("agentpool=Reserved rack=a1"),
        a100_node("n2", 1).labels("agentpool=reserved rack=a1"),
        a100_node("n3", 1).labels("rack=A1"),
        a100_node("n4", 1).labels("rack=b2 Rack=a1"),
        pod("a/one", "gpu=1"),
    ];
    snapshot(&objects)
        .priced(
            "node,node_pool,node_label,instance_type,gpu_hourly\n\
             n1,,,,1\n,reserved,,,2\n,,rack = a1,,3\n,,,box,4",
        )
        .costs("node", &[("n1", 1.0), ("n2", 2.0), ("n3", 3.0), ("n4", 4.0)])
        .has_no_notes();
}

#[test]
fn a_label_prices_a_node_only_while_it_has_it() {
    let labelled = [a100_node("n1", 1).labels("contract=acme").version(2)];
    history(&[("00:00", "06:00", &[a100_node("n1", 1)]), ("06:00", "24:00", &labelled)])
        .priced("node_label,gpu_hourly\n,2\ncontract=acme,1")
        .costs("node", &[("n1", 6.0 * 2.0 + 18.0)]);
}

#[test]
fn after_its_end_a_row_gives_way_to_the_next_best_or_to_no_price() {
    let priced = |rows: &str| {
        let rows = rows.replace('@', "2026-11-02 ");
        let prices = format!("node,gpu_hourly,from,to\n{rows}");
        let total = day(&[a100_node("n1", 1)]).priced(&prices).report("").total;
        (total.cost, total.unpriced_gpu_hours)
    };
    assert_eq!(priced("n1,1,,@06:00"), (6.0, 18.0));
    assert_eq!(priced("n1,1,,@06:00\nn1,2,,"), (6.0 + 36.0, 0.0));
    assert_eq!(priced("n1,1,@06:00,@12:00\n,2,,"), (6.0 + 36.0, 0.0));
    assert_eq!(priced("n1,1,@02:00,@20:00\nn1,5,@06:00,@08:00"), (16.0 + 10.0, 6.0));
}

#[test]
fn overlapping_rows_cost_what_checking_every_row_for_every_hour_gives() {
    let time = |hour: u32| rfc3339(second("00:00") + i64::from(hour) * HOUR);
    for seed in 0..100 {
        let mut random = Rng::with_seed(seed);
        let mut rows = BTreeMap::new();
        for _ in 0..random.usize(1..12) {
            let from = random.u32(0..24);
            // Two spellings of one type are equally specific.
            let name = ["box", "BOX"][random.usize(..2)];
            rows.insert((from, from + random.u32(1..12)), (name, random.u32(1..100)));
        }
        let mut file = String::from("instance_type,gpu_hourly,from,to\n");
        for (&(from, to), (name, price)) in &rows {
            writeln!(file, "{name},{price},{},{}", time(from), time(to)).unwrap();
        }
        let mut expected = 0;
        for hour in 3..24 {
            let in_force = rows.iter().filter(|((from, to), _)| (*from..*to).contains(&hour));
            let winner = in_force.min_by_key(|((from, to), _)| (Reverse(from), to));
            expected += winner.map_or(0, |(_, (_, price))| *price);
        }
        let scenario =
            day(&[a100_node("n1", 1), a100_node("n2", 1).created("03:00")]).priced(&file);
        let cost = scenario.report("filter=node = n2").total.cost;
        assert_eq!(cost, f64::from(expected), "seed {seed}");
    }
}

#[test]
fn alike_nodes_share_a_year_of_hourly_prices_and_each_pays_for_its_own_hours() {
    let start = second("2025-11-03T00:00:00Z");
    let mut file = String::from("instance_type,gpus,gpu_hourly,from\n");
    for hour in 0..8760 {
        writeln!(file, "box,1,{},{}", hour % 24, rfc3339(start + hour * HOUR)).unwrap();
    }
    let objects = [a100_node("n1", 1), a100_node("n2", 1).created("20:00").deleted("22:30")];
    let scenario = day(&objects).priced(&file);
    scenario.costs("node", &[("n1", 276.0), ("n2", 20.0 + 21.0 + 11.0)]);

    let hour = Span::new(second("21:00"), second("22:00"));
    let curves = scenario.cost_model.node_periods_in(hour);
    let steps: Vec<_> = curves.map(|(_, _, curve)| curve.step_at(hour.start)).collect();
    assert!(std::ptr::eq(steps[0], steps[1]), "each node has a copy of the prices");
}

#[test]
fn the_new_columns_are_stored_and_downloaded() {
    let prices = prices_of(
        "node_pool,node_label,gpu_hourly,vcpu_hourly,gib_hourly,currency,from,to\n\
         heads,,,0.03,0.004,EUR,2026-01-01,2026-07-01\n\
         ,node-role.kubernetes.io/infra=,2,0.01,,EUR,,",
    );
    assert_eq!(prices.currency(), "EUR");
    assert_eq!(prices_of(&write_price_file(&prices)), prices);
    let stored = serde_json::to_string(&prices).unwrap();
    assert_eq!(serde_json::from_str::<PriceSettings>(&stored).unwrap(), prices);
}

#[test]
fn a_row_without_them_is_stored_as_before_and_so_keeps_its_revision() {
    let stored = concat!(
        r#"{"currency":null,"exchange_rates":[],"rows":["#,
        r#"{"selector":{"node":null,"instance_type":"box","gpu_model":null,"#,
        r#""capacity_type":null,"region":null,"cluster":null},"from":null,"#,
        r#""price":{"gpu_hourly":"2.5"},"currency":"USD","gpus":null}],"split":"95/3/2"}"#,
    );
    let prices: PriceSettings = serde_json::from_str(stored).unwrap();
    assert_eq!(prices, prices_of("instance_type,gpu_hourly\nbox,2.5"));
    assert_eq!(serde_json::to_string(&prices).unwrap(), stored);
}

#[test]
fn unit_rates_join_a_price_for_gpus_and_replace_a_price_for_the_same_nodes() {
    let after = |stored, added| with_file(&prices_of(stored), added);
    assert_eq!(
        after("gpu_hourly\n2", "vcpu_hourly\n0.03"),
        Ok(prices_of("gpu_hourly,vcpu_hourly\n2,0.03"))
    );
    let [by_node, by_unit] = ["node,node_hourly\nn1,2", "node,vcpu_hourly\nn1,0.03"];
    assert_eq!(after(by_node, by_unit), Ok(prices_of(by_unit)));
    assert_eq!(after(by_unit, by_node), Ok(prices_of(by_node)));
    let refusal = after("gpu_hourly,currency\n2,EUR", "vcpu_hourly,currency\n1,USD").unwrap_err();
    assert_mentions(&refusal, &["EUR", "USD", "one currency"]);
}

#[test]
fn a_bad_cell_in_them_is_refused_with_its_line_and_cause() {
    for (file, parts) in [
        ("node_label,node_hourly\nrack,2", ["line 2", "KEY=VALUE"]),
        ("node_label,node_hourly\n\"rack=a,row=b\",2", ["line 2", "one KEY=VALUE"]),
        ("node_hourly,from,to\n2,2026-11-02,2026-11-02", ["line 2", "must be after"]),
        ("node_hourly,to\n2,03/04/2026", ["line 2", "day first or month first"]),
        ("vcpu_hourly\n-0.03", ["line 2", "from 0"]),
        ("node,node_hourly,gib_hourly\nn1,2,0.1", ["line 2", "Keep one"]),
        ("node,node_hourly,gib_hourly\nn1,2,\nn1,,0.1", ["line 3", "contradicts line 2"]),
        ("node,vcpu_hourly\nn1,2\nn2,3\n,5", ["line 4", "total"]),
    ] {
        assert_mentions(&read_price_file(file.as_bytes()).unwrap_err().to_string(), &parts);
    }
}
