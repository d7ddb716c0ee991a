//! Tests that a small input cannot take much memory, and that unusual valid files are read.

use std::io::Write;

use serde_json::json;
use slicebook_collector::wire::{self, UnpackError};
use slicebook_test_kit::*;

use crate::browser::Browser;
use crate::collector::{count_in, execute};
use crate::month_end::{csv, gzip, parquet};
use crate::program::*;
use crate::two_team_fixture::TwoTeamFixture;

/// Expects a refusal with status 1, from a program that has 512 MiB of memory and a minute of a
/// core.
#[track_caller]
fn refuses_under_a_cap(home: &Home, arguments: &str, cause: &str) {
    let mut shell = home.program("/bin/sh", "-c");
    shell
        .arg(r#"ulimit -d 524288; ulimit -t 60; exec "$0" "$@""#)
        .arg(env!("CARGO_BIN_EXE_slicebook"));
    let output = shell.args(arguments.split_whitespace()).output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(1) && message.contains(cause),
        "{}: {message}",
        output.status
    );
    assert!(!message.contains("panicked"), "{message}");
}

#[test]
fn aliases_of_one_long_string_are_refused() {
    let home = Home::new();
    let anchors: String = (0..1000).map(|index| format!("  a{index}: &a{index} x\n")).collect();
    let labels: String = (0..9000).map(|index| format!("    k{index}: *long\n")).collect();
    for padding in [0, 9 << 20] {
        let long = "x".repeat(900_000);
        let comment = format!("# {}\n", "-".repeat(1021)).repeat(padding >> 10);
        let head = format!("{comment}kind: Node\nextra:\n  long: &long {long}\n{anchors}");
        home.write("aliases.yaml", format!("{head}metadata:\n  name: n1\n  labels:\n{labels}"));
        refuses_under_a_cap(&home, "report aliases.yaml", "aliases repeat too much");
    }
}

#[test]
fn a_sheet_of_commas_is_refused() {
    let home = Home::new();
    let member = gzip(&",".repeat(1 << 20));
    home.write("commas.csv.gz", member.repeat(500));
    refuses_under_a_cap(
        &home,
        &format!("efficiency cluster.json commas.csv.gz {ONE_DAY}"),
        "200 times its size",
    );
    home.write("commas.csv", format!("time,pod,gpu_util_percent\n{}", ",,,\"\n\"".repeat(500_000)));
    refuses_under_a_cap(
        &home,
        &format!("efficiency cluster.json commas.csv {ONE_DAY}"),
        "line 2: the row is longer",
    );
}

#[test]
fn a_tiny_batch_cannot_unpack_to_gigabytes() {
    for (item, megabytes, cause) in [("{},", 3, "objects"), ("[],", 200, "MiB")] {
        let mut packer = zstd::Encoder::new(Vec::new(), 1).unwrap();
        packer.write_all(br#"{"format": 1, "content": {"sightings": ["#).unwrap();
        let piece = item.repeat((1 << 20) / item.len());
        for _ in 0..megabytes {
            packer.write_all(piece.as_bytes()).unwrap();
        }
        let Err(UnpackError::Unreadable(said)) = wire::unpack(&packer.finish().unwrap()) else {
            panic!("it was taken")
        };
        assert_mentions(&said, &["unpacks to more than", cause]);
    }
}

#[test]
fn the_listing_of_a_large_cluster_of_like_pods_is_within_those_limits() {
    let mut random = fastrand::Rng::with_seed(1);
    let labels: String = (0..40)
        .map(|index| format!("example.com/label-{index}=a-value-that-every-pod-has "))
        .collect();
    let pods: Vec<Object> = (0..10_000)
        .map(|index| {
            pod(&format!("bulk/p{index}"), "gpu=1 cpu=1")
                .uid(&format!("{:032x}", random.u128(..)))
                .labels(&labels)
        })
        .collect();
    let delivery = crate::ingest::watched(1_790_000_000, 0, &pods);
    assert_eq!(
        wire::unpack(&wire::pack(&delivery)).map(|back| back.content.observations.len()),
        Ok(pods.len())
    );
}

#[test]
fn no_flipped_bit_in_parquet_is_a_panic() {
    let fixture = TwoTeamFixture::new();
    let whole = parquet(0..40, 3.1);
    let mut random = fastrand::Rng::with_seed(1);
    let mut refused = 0;
    let bearer = format!("Bearer {}", crate::two_team_fixture::ADMIN);
    let headers = [
        ("authorization", bearer.as_str()),
        ("content-type", "multipart/form-data; boundary=edge"),
    ];
    for _ in 0..600 {
        let mut damaged = whole.clone();
        damaged[random.usize(4..whole.len())] ^= 1 << random.u8(..8);
        let head = b"--edge\r\ncontent-disposition: form-data; name=part; filename=part\r\n\r\n";
        let body = [head, &damaged[..], b"\r\n--edge--\r\n"].concat();
        let reply = call("POST", &format!("{}api/v1/bills", fixture.server.url), &headers, &body);
        assert!([200, 400].contains(&reply.status().as_u16()), "{reply:?}");
        refused += usize::from(reply.body().contains("its Parquet is damaged"));
    }
    assert!(refused > 0 && !fixture.server.process.log().contains("panicked"), "{refused}");
}

#[test]
fn an_object_is_refused_from_32_mib() {
    let home = Home::new();
    let with = |bytes: usize| a100_node("n1", 4).set("padding", "x".repeat(bytes)).0.to_string();
    home.write("large.json", with((32 << 20) - 4096));
    assert_eq!(home.report("large.json")["total"]["gpu_hours"], 4.0);
    for bytes in [32 << 20, 40 << 20] {
        home.write("large.json", with(bytes));
        home.refuses("report large.json", &["larger than 32 MiB"]);
    }
}

#[test]
fn an_empty_dropped_file_is_called_empty() {
    let home = Home::new();
    let server = home.serve("");
    let browser = Browser::open(&server.url);
    browser.drop_files(&[home.write("empty.json", "")]);
    assert_mentions(
        &browser.texts("dialog [role=alert]").concat(),
        &["empty.json: the file is empty"],
    );
}

#[test]
fn json_documents_between_markers_are_yaml() {
    let home = Home::new();
    let documents: Vec<String> =
        cluster().iter().map(|object| format!("{:#}\n", object.0)).collect();
    for file in [
        documents.join("---\n"),
        documents.join("# next\n---\n") + "...\n",
        format!("---\n{}", documents.join("---\n")),
    ] {
        home.write("documents.yaml", file);
        assert_eq!(
            home.report("documents.yaml --group-by pod")["rows"],
            home.report("cluster.json --group-by pod")["rows"]
        );
    }
    home.write("documents.yaml", format!("{}---\n{{\"kind\": ]", documents[0]));
    home.refuses("report documents.yaml", &[&format!("line {}", documents[0].lines().count() + 2)]);
}

#[test]
fn a_bills_later_cells_settle_its_earlier_ones() {
    let fixture = TwoTeamFixture::new();
    let semicolons =
        (csv(0..400, 983.125) + csv(400..401, 2.5).lines().last().unwrap()).replace(',', ";");
    let day_first = (1..=31).fold(semicolons.clone(), |text, day| {
        text.replace(&format!("2026-10-{day:02}T"), &format!("{day:02}/10/2026 "))
    });
    for file in [semicolons, day_first.replace(":00Z", "")] {
        fixture.home.write("bill.csv.gz", gzip(&file));
        assert_mentions(
            &fixture.home.run("bill load bill.csv.gz"),
            &["from 2026-10-01", "nodes took $393,252.50"],
        );
    }
}

const LOCAL_TIMES: &str =
    "time,pod,gpu_util_percent\n2026-11-02 12:00,ranker,50\n2026-11-02 12:01,ranker,50\n";

#[test]
fn a_usage_sheet_is_read_in_the_given_zone() {
    let home = Home::new();
    home.write("usage.csv", LOCAL_TIMES);
    let said = home.run(&format!("import cluster.json usage.csv {ONE_DAY} --tz Asia/Tokyo"));
    assert_mentions(&said, &["stored usage from 2026-11-02T03:00:00Z"]);
    home.write(
        "usage.csv",
        LOCAL_TIMES.replace("12:00", "12:00:00Z").replace("12:01", "12:01 UTC"),
    );
    assert_mentions(
        &home.run("import usage.csv --tz Asia/Tokyo"),
        &["from 2026-11-02T12:00:00Z to 2026-11-02T12:02"],
    );
}

#[test]
fn an_import_whose_usage_cannot_be_stored_stores_nothing() {
    let home = Home::new();
    home.write("usage.csv", LOCAL_TIMES);
    home.run("token create --admin");
    execute(
        &home.database(),
        "CREATE TRIGGER full BEFORE INSERT ON changes WHEN new.what LIKE '%usage%' BEGIN SELECT RAISE(ABORT, 'no room'); END",
    );
    let output = home.pipe(&format!("import cluster.json usage.csv {ONE_DAY}"), b"");
    assert_mentions(&String::from_utf8_lossy(&output.stderr), &["no room"]);
    assert_eq!(
        json!([count_in(&home.database(), "SELECT COUNT(*) FROM blocks"), output.stdout.len()]),
        json!([0, 0])
    );
}

#[test]
fn price_files_with_bare_carriage_returns_or_a_comment_with_a_comma_are_read() {
    let home = Home::new();
    let total = |prices: &str| {
        home.write("own.csv", prices);
        home.report("cluster.json --prices own.csv")["total"].clone()
    };
    let clean = total("node,node_hourly\nn1,7\n");
    assert_ne!(clean, home.report("cluster.json")["total"]);
    assert_eq!(total("node,node_hourly\rn1,7\r"), clean);
    assert_eq!(total("note,node,node_hourly\n# from finance, checked in May\n,n1,7\n"), clean);
}

#[test]
fn a_local_time_that_came_twice_and_a_rate_in_the_wrong_currency_are_refused() {
    let home = Home::new();
    home.write(
        "usage.csv",
        "time,namespace,pod,gpu_util_percent\n2026-10-25 02:30,shop,ranker,50\n",
    );
    home.refuses(
        &format!("efficiency cluster.json usage.csv {ONE_DAY} --tz Europe/Berlin"),
        &["came twice"],
    );
    home.write("rates.csv", "currency,exchange_rate\nEUR,$1.09\n");
    home.refuses("report cluster.json --prices rates.csv", &["one US dollar is in EUR"]);
}
