//! Times loading a large cloud bill, and the statements that follow from it.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use fastrand::Rng;
use serde_json::json;
use slicebook_model::time::{DAY, HOUR, rfc3339};

use crate::program::request;
use crate::synthetic::START;
use crate::{PROGRAM, Server, input, measure, median};

const OCTOBER: i64 = START + 30 * DAY;
const HEADER: &str = "bill_payer_account_id,bill_billing_period_start_date,line_item_currency_code,line_item_usage_start_date,\
    line_item_usage_end_date,line_item_resource_id,line_item_line_item_type,line_item_usage_type,line_item_unblended_cost";
const OTHER_COLUMNS: usize = 40;

/// A synthetic Cost and Usage Report. Every hour of every node has a cost of its own, which is the
/// hardest to keep.
fn write_bill(path: &Path, nodes: usize) -> Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    let mut random = Rng::with_seed(5);
    writeln!(
        file,
        "{HEADER}{}",
        (0..OTHER_COLUMNS).map(|number| format!(",product_{number}")).collect::<String>()
    )?;
    let rest =
        ",some detail".repeat(OTHER_COLUMNS - 1) + r#","{""team"":""a"",""cost-center"":""b""}""#;
    for hour in 0..31 * 24 {
        let [period, start, end] = [0, hour, hour + 1].map(|hours| rfc3339(OCTOBER + hours * HOUR));
        for (node, usage) in (0..nodes).flat_map(|node| {
            ["SpotUsage:p4d.24xlarge", "DataTransfer-Out-Bytes"].map(|usage| (node, usage))
        }) {
            writeln!(
                file,
                "1,{period},USD,{start},{end},i-{node:017x},Usage,{usage},{:.10}{rest}",
                9.0 + random.f64()
            )?;
        }
    }
    Ok(file.flush()?)
}

pub fn run(database: &str, nodes: usize) -> Result<()> {
    let path = input(&format!("bill-{nodes}.csv"), |path| write_bill(path, nodes))?;
    let empty = tempfile::tempdir()?;
    for (name, database) in [
        ("an empty database", &*format!("sqlite://{}/costs.db", empty.path().display())),
        ("this history", database),
    ] {
        let (time, memory) =
            measure(&[PROGRAM, "bill", "load", &path.to_string_lossy(), "--database", database])?;
        println!(
            "  a bill of {} MB into {name}: {time:.1?}, {memory} MB",
            path.metadata()?.len() / 1_000_000
        );
    }
    let server = Server::start(&format!("--database {database}"));
    let post = |path: &str, body: serde_json::Value| {
        let start = Instant::now();
        let reply = request(
            &format!("{}api/v1/{path}", server.running.url),
            &[],
            Some(body.to_string().as_bytes()),
        );
        ensure!(reply.status().is_success(), "{}", reply.body());
        Ok(start.elapsed())
    };
    let rules = (0..200).map(|number| json!({"filter": format!("namespace = ns-{}-{}", number / 3, number % 3), "team": format!("t{}", number % 40)}));
    println!(
        "  setting 200 rules: {:.1?}",
        post("ownership", json!({"rules": rules.collect::<Vec<_>>()}))?
    );
    for (name, request) in [
        ("every team's statement", "statements?month=2026-10&share_idle"),
        (
            "a month by owner and day, at the bill's costs",
            "report?month=2026-10&group_by=owner&bin=day",
        ),
        (
            "one team's page for a link",
            "report.html?month=2026-10&filter=owner%3Dt7&group_by=workload",
        ),
        ("the bill beside what was allocated", "reconciliation?month=2026-10"),
        ("a day as FOCUS", "focus.csv?from=2026-10-01&to=2026-10-02"),
    ] {
        let first = server.time(request)?;
        println!(
            "  {name}: {:.1?} (the first time {first:.1?})",
            median(7, |_| server.time(request))?
        );
    }
    println!("  closing the month: {:.1?}", post("closings?month=2026-10", json!(null))?);
    println!(
        "  every team's link: {:.1?}",
        post("statement-links", json!({"query": "month=2026-10"}))?
    );
    Ok(())
}
