//! Fifteen reports beside DuckDB. Its rows come from the generator and not from the engine, so equal answers check both.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use slicebook_model::time::DAY;

use crate::fleet::{GPU_HOURLY, share};
use crate::program::Home;
use crate::synthetic::{DAYS, Run, START};
use crate::{Server, median};

/// Its best schema: rows that are priced, cut at midnights and sorted by day, with idle as rows too, and enums. It only adds up.
/// For each query it prints the rows, and the lesser of the times to fetch them as arrays and to keep them in a table.
const DUCKDB: &str = r#"import duckdb, json, statistics, sys, time
db = duckdb.connect()
db.execute("SET enable_progress_bar = false")
db.execute("CREATE TABLE held AS FROM read_csv(?, header = true)", [sys.argv[1]])
db.execute("""INSERT INTO held SELECT day, node, '__idle__', '__idle__', '__idle__', '__idle__',
    8 * 24 - coalesce(sum(hours), 0) FROM (SELECT DISTINCT node FROM held) CROSS JOIN (SELECT DISTINCT day FROM held)
    LEFT JOIN held USING (day, node) GROUP BY day, node""")
for column in ["node", "namespace", "team", "app"]:
    db.execute(f"CREATE TYPE {column}_name AS ENUM (SELECT DISTINCT {column} FROM held)")
db.execute("""CREATE TABLE costs AS SELECT day::UTINYINT AS day, node::node_name AS node, namespace::namespace_name AS namespace,
    team::team_name AS team, app::app_name AS app, pod, hours, hours * ? AS cost FROM held ORDER BY day, node""", [float(sys.argv[2])])
db.execute("DROP TABLE held")
def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
for query in sys.argv[3:]:
    if query.startswith("SELECT pod,"):
        # Like Slicebook, it sorts a list of pods and writes it as JSON.
        written = f"""COPY (SELECT [pod] AS "group", hours AS gpu_hours, cost, 0.0 AS unpriced_gpu_hours FROM ({query}) AS rows (pod, hours, cost)
            ORDER BY cost DESC, pod) TO '/dev/null' (FORMAT json, USE_TMP_FILE false)"""
        print(json.dumps([statistics.median(seconds(lambda: db.execute(written)) for _ in range(9)), db.execute(query).fetchall()]))
        continue
    ways = [lambda: db.execute(query).fetchnumpy(), lambda: db.execute(f"CREATE OR REPLACE TEMP TABLE answer AS {query}")]
    print(json.dumps([min(statistics.median(seconds(way) for _ in range(9)) for way in ways), db.execute(query).fetchall()]))
"#;

const OCTOBER: (&str, &str) = ("from=2026-10-01&to=2026-11-01", "day BETWEEN 30 AND 60");
const WEEK: (&str, &str) = ("from=2026-10-01&to=2026-10-08", "day BETWEEN 30 AND 36");
const ALL: (&str, &str) = ("range=all", "true");

/// Each one's name, request and SQL.
fn reports() -> Vec<[String; 3]> {
    let plain = |name: &str, (dates, days): (&str, &str), query: &str, by: &str, test: &str| {
        let columns = if by.is_empty() { String::new() } else { format!("{by}, ") };
        let sql = format!(
            "SELECT {columns}sum(hours), sum(cost) FROM costs WHERE {days} AND {test} GROUP BY ALL"
        );
        [name.into(), format!("report?{dates}&filter=category%3Dgpu&{query}"), sql]
    };
    let mut shared = plain(
        "A month by team, with shared idle",
        OCTOBER,
        "group_by=label:team&share_idle",
        "team",
        "true",
    );
    shared[2] = format!(
        "WITH own (team, hours, cost) AS MATERIALIZED ({}) SELECT team, hours * part, cost * part
        FROM own, (SELECT sum(hours) / sum(hours) FILTER (team <> '__idle__') AS part FROM own) WHERE team <> '__idle__'",
        shared[2]
    );
    vec![
        plain("The total of 90 days", ALL, "", "", "true"),
        plain("A month by namespace", OCTOBER, "group_by=namespace", "namespace", "true"),
        plain(
            "A month by team and day",
            OCTOBER,
            "group_by=label:team&bin=day",
            "team, day",
            "true",
        ),
        plain("90 days by two labels", ALL, "group_by=label:team,label:app", "team, app", "true"),
        plain("A month by node", OCTOBER, "group_by=node", "node", "true"),
        plain("A week by pod", WEEK, "group_by=pod", "pod", "true"),
        plain(
            "90 days of one node, by team",
            ALL,
            "filter=node%3Dnode-77&group_by=label:team",
            "team",
            "node = 'node-77'",
        ),
        plain(
            "A month of one team, by workload",
            OCTOBER,
            "filter=label:team%3Dteam-7&group_by=workload",
            "app",
            "team = 'team-7'",
        ),
        plain(
            "90 days of pods like job-7-%, by team",
            ALL,
            "filter=pod+like+'job-7-%25'&group_by=label:team",
            "team",
            "pod LIKE 'job-7-%'",
        ),
        shared,
        plain(
            "A week by namespace and day",
            WEEK,
            "group_by=namespace&bin=day",
            "namespace, day",
            "true",
        ),
        plain(
            "A month of three apps, by team",
            OCTOBER,
            "filter=label:app+in+(job-1,job-2,job-3)&group_by=label:team",
            "team",
            "app IN ('job-1', 'job-2', 'job-3')",
        ),
        plain(
            "90 days without one team, by app",
            ALL,
            "filter=label:team!%3Dteam-7&group_by=label:app",
            "app",
            "team <> 'team-7'",
        ),
        plain(
            "A month by node and team",
            OCTOBER,
            "group_by=node,label:team",
            "node, team",
            "true",
        ),
        plain(
            "A month of one namespace, by pod",
            OCTOBER,
            "filter=namespace%3Dns-7-1&group_by=pod",
            "pod",
            "namespace = 'ns-7-1'",
        ),
    ]
}

fn write_rows(file: File, runs: &[Run]) -> Result<()> {
    let mut file = BufWriter::new(file);
    writeln!(file, "day,node,namespace,team,app,pod,hours")?;
    for run @ Run { node, span, job } in runs {
        for day in (span.start - START) / DAY..=((span.end - 1 - START) / DAY).min(DAYS - 1) {
            let seconds = span.end.min(START + (day + 1) * DAY) - span.start.max(START + day * DAY);
            let namespace = job.namespace();
            let pod = job.pod_name();
            let hours = share(run) * seconds as f64 / 3600.0;
            writeln!(
                file,
                "{day},node-{node},{namespace},team-{},job-{},{pod},{hours}",
                job.team, job.app
            )?;
        }
    }
    Ok(file.flush()?)
}

/// DuckDB's rows are the group, the day if any, the GPU-hours and the cost.
fn check(ours: &Value, theirs: &[Vec<Value>]) -> Result<()> {
    let key = |row: &Value| {
        let day = row["start"]
            .as_str()
            .and_then(|start| start[8..10].parse::<i64>().ok())
            .map(|date| json!(29 + date));
        Value::from_iter(row["group"].as_array().into_iter().flatten().cloned().chain(day))
            .to_string()
    };
    let ours: HashMap<String, &Value> =
        ours["rows"].as_array().context("rows")?.iter().map(|row| (key(row), row)).collect();
    ensure!(ours.len() == theirs.len(), "{} rows, and DuckDB has {}", ours.len(), theirs.len());
    for row in theirs {
        let (group, figures) = row.split_at(row.len() - 2);
        let own = ours
            .get(&json!(group).to_string())
            .with_context(|| format!("only DuckDB has {row:?}"))?;
        for (own, other) in [&own["gpu_hours"], &own["cost"]].into_iter().zip(figures) {
            let (own, other) = own.as_f64().zip(other.as_f64()).context("a figure")?;
            ensure!((own - other).abs() <= 1e-8 * other.max(1.0), "{own}, and DuckDB has {row:?}");
        }
    }
    Ok(())
}

pub fn compare(home: &Home, server: &Server, runs: &[Run]) -> Result<()> {
    let reports = reports();
    let mut product = 1.0;
    write_rows(File::create(home.path("rows.csv"))?, runs)?;
    let mut python = Command::new("python3");
    python.args(["-c", DUCKDB]).arg(home.path("rows.csv")).arg(GPU_HOURLY.to_string());
    let output = python.args(reports.iter().map(|[.., sql]| sql)).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    for ([name, request, _], line) in reports.iter().zip(String::from_utf8(output.stdout)?.lines())
    {
        let (theirs, rows): (f64, Vec<Vec<Value>>) = serde_json::from_str(line)?;
        let reply = server.agent.get(format!("{}api/v1/{request}", server.running.url)).call()?;
        check(
            &serde_json::from_reader(std::io::BufReader::new(reply.into_body().into_reader()))?,
            &rows,
        )
        .context(name.clone())?;
        let ours = median(9, |_| server.time(request))?.as_secs_f64();
        println!(
            "  {name}: {:.1} ms, DuckDB {:.1} ms: {:.2}×, {} equal rows",
            ours * 1e3,
            theirs * 1e3,
            theirs / ours,
            rows.len()
        );
        product *= theirs / ours;
    }
    println!(
        "  in geometric mean: {:.2}× as fast as DuckDB",
        product.powf(1.0 / reports.len() as f64)
    );
    Ok(())
}
