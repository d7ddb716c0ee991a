//! Tests `slicebook report` on files.

use serde_json::json;
use slicebook_test_kit::*;

use crate::program::*;

const BY_TEAM: &str = "--prices prices.csv --filter category=gpu --group-by label:team";

#[test]
fn a_piped_dump_gives_the_run_rate_in_each_format() {
    let home = Home::new();
    let report = |format| {
        let output = home
            .pipe(&format!("report - {BY_TEAM} --format {format}"), dump(&cluster()).as_bytes());
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        String::from_utf8(output.stdout).unwrap()
    };
    let table = report("table");
    let lines: Vec<String> =
        table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(lines[2..4], ["label:team GPUs per hour per month", "search 2.00 $5.00 $3,650.00"]);
    assert_eq!(lines[6], "Total 4.00 $10.00 $7,300.00");
    assert_eq!(
        report("csv"),
        format!(
            "label:team,gpu_hours,cost,unpriced_gpu_hours,currency\nsearch,2,5,0,USD\n'{HOSTILE},1,2.5,0,USD\n__idle__,1,2.5,0,USD\n"
        )
    );
    let json: serde_json::Value = serde_json::from_str(&report("json")).unwrap();
    assert_eq!(
        json["rows"][0],
        json!({"group": ["search"], "gpu_hours": 2.0, "cost": 5.0, "unpriced_gpu_hours": 0.0})
    );
    assert!(!home.path(".local").exists());
}

#[test]
fn notes_go_to_standard_error() {
    let output = Home::new().pipe("report cluster.json --format csv", b"");
    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        "gpu_hours,cost,unpriced_gpu_hours,currency\n4,0,4,USD\n"
    );
    assert!(String::from_utf8_lossy(&output.stderr).starts_with("note: There is no price for box"));
}

#[test]
fn each_file_can_name_its_cluster_and_each_option_has_a_variable() {
    let home = Home::new();
    home.write("other.json", dump(&[a100_node("n1", 1).uid("other")]));
    let mut command = home.command("report cluster.json west=other.json");
    command.envs([
        ("SLICEBOOK_CLUSTER", "east"),
        ("SLICEBOOK_GROUP_BY", "cluster"),
        ("SLICEBOOK_FORMAT", "csv"),
    ]);
    assert!(
        String::from_utf8(command.output().unwrap().stdout)
            .unwrap()
            .ends_with("east,4,0,4,USD\nwest,1,0,1,USD\n")
    );
}

#[test]
fn a_label_cannot_steer_the_terminal() {
    let home = Home::new();
    home.write(
        "cluster.json",
        dump(&[a100_node("n1", 1), pod("a/one", "gpu=1").set("metadata labels team", "\u{1b}[2J")]),
    );
    assert!(home.run(&format!("report cluster.json {BY_TEAM}")).contains("\u{fffd}[2J"));
}

#[test]
fn bad_input_names_its_file_and_its_remedy() {
    let home = Home::new();
    home.write("cut.json", &dump(&cluster())[..500]);
    home.write("bad.csv", "node,gpu_hourly\nn1,lots");
    std::fs::File::create(home.path("huge.json")).unwrap().set_len(3 << 30).unwrap();
    home.refuses("report cluster.json cut.json", &["cut.json", "cut short"]);
    home.refuses("report cluster.json --prices bad.csv", &["bad.csv", "line 2"]);
    home.refuses("report cluster.json prices.csv", &["--prices prices.csv"]);
    home.refuses("report missing.json", &["missing.json"]);
    home.refuses("report huge.json", &["huge.json", "2048 MiB"]);
    home.refuses("report cluster.json --filter namspace=a", &["`namespace`", "^"]);
    home.refuses("report cluster.json --history", &["cover no time", "--from"]);
    home.refuses("report", &["nothing to report"]);
}
