//! Hourly spot prices for many alike nodes. The time should grow no faster than the rows.

use std::fmt::Write;
use std::path::Path;

use anyhow::Result;
use fastrand::Rng;
use slicebook_model::time::{HOUR, rfc3339};
use slicebook_test_kit::{Object, a100_node, dump};

use crate::synthetic::START;
use crate::{PROGRAM, input, measure, median};

const NODES: i64 = 1250;

/// Each node starts at another time, so that no two have the same hours.
fn write_nodes(path: &Path) -> Result<()> {
    let node = |number| a100_node(&format!("n{number}"), 8).created(&rfc3339(START + number * 60));
    let nodes: Vec<Object> = (0..NODES).map(node).collect();
    Ok(std::fs::write(path, dump(&nodes))?)
}

fn write_prices(path: &Path, hours: i64) -> Result<()> {
    let mut random = Rng::with_seed(7);
    let mut file = String::from("instance_type,node_hourly,from\n");
    for hour in 0..hours {
        writeln!(file, "box,{:.4},{}", 9.0 + random.f64(), rfc3339(START + hour * HOUR))?;
    }
    Ok(std::fs::write(path, file)?)
}

pub fn run() -> Result<()> {
    let nodes = input("alike-nodes.json", write_nodes)?;
    println!("A report on {NODES} alike nodes, with a price row for each hour:");
    for hours in [1000, 8760, 10_000, 100_000] {
        let prices =
            input(&format!("hourly-prices-{hours}.csv"), |path| write_prices(path, hours))?;
        let [nodes, prices] = [&nodes, &prices].map(|path| path.to_string_lossy());
        let [from, to] = [START, START + hours * HOUR].map(rfc3339);
        let command = [
            PROGRAM,
            "report",
            &nodes,
            "--prices",
            &prices,
            "--history",
            "--from",
            &from,
            "--to",
            &to,
        ];
        let (time, memory) = median(5, |_| measure(&command))?;
        println!("  {hours} rows: {time:.1?}, {memory} MB");
    }
    Ok(())
}
