//! Tests that expiry drops PostgreSQL's partitions, and only those in which everything has expired.

use serde_json::{Value, json};
use slicebook_collector::wire;
use slicebook_model::time::DAY;
use sqlx::{AnyConnection, Connection, Executor};

use crate::collector::*;
use crate::efficiency::sampled;
use crate::ingest::delivery;
use crate::postgres;
use crate::program::*;

const OTHER_TOKEN: &str = "synthetic-token-of-another";

/// How many partitions `usage`, `traces` and `rollups` have, and then how many rows.
fn partitions_and_rows(home: &Home) -> Value {
    let queries = [
        "SELECT COUNT(*) FROM pg_inherits WHERE inhparent = 'usage'::regclass",
        "SELECT COUNT(*) FROM pg_inherits WHERE inhparent = 'traces'::regclass",
        "SELECT COUNT(*) FROM pg_inherits WHERE inhparent = 'rollups'::regclass",
        "SELECT COUNT(*) FROM usage",
        "SELECT COUNT(*) FROM traces",
        "SELECT COUNT(*) FROM rollups",
    ];
    json!(queries.map(|query| count_in(&home.database(), query)))
}

/// Delivers a minute of samples, and makes it due for compaction.
fn deliver(home: &Home, server: &Server, token: &str, sequence: u32, days_ago: i64) {
    let start = (now() / DAY - days_ago) * DAY;
    let packed = wire::pack(&delivery("n1", sequence, sampled(start, 1, 500)));
    assert_eq!(server.post(token, now(), &packed).0, 200);
    execute(&home.database(), "UPDATE inbox SET received = received - 7200");
}

#[test]
fn a_partition_is_dropped_once_no_cluster_keeps_a_row_of_it() {
    postgres::IS_WANTED.set(true);
    let home = Home::new();
    let mut server = home.serve(&format!("{KNOWS_TOKEN},stopped={OTHER_TOKEN}"));
    deliver(&home, &server, OTHER_TOKEN, 0, 100);
    for (sequence, days_ago) in [(0, 150), (1, 100), (2, 1)] {
        deliver(&home, &server, TOKEN, sequence, days_ago);
    }
    // The cluster that has stopped keeps its last samples, and so their partition.
    sees(|| partitions_and_rows(&home), &["[2,3,3,2,4,4]"]);

    server.process.terminate();
    let server = home.serve(&format!("{KNOWS_TOKEN} --keep-usage 60"));
    sees(|| partitions_and_rows(&home), &["[1,1,1,1,1,1]"]);
    // This makes running servers forget the rollups that they have read.
    let erased = "SELECT COUNT(*) FROM rollup_states WHERE erasures > 0";
    assert_eq!(count_in(&home.database(), erased), 2);

    // A late delivery makes its partitions again. While a reader has the tables, as a backup does,
    // its rows are deleted and the partitions stay.
    let mut reader = RUNTIME.block_on(AnyConnection::connect(&home.database())).unwrap();
    let lock = "BEGIN; LOCK TABLE usage, traces, rollups IN ACCESS SHARE MODE";
    RUNTIME.block_on(reader.execute(lock)).unwrap();
    deliver(&home, &server, TOKEN, 3, 150);
    sees(|| partitions_and_rows(&home), &["[2,2,2,1,1,1]"]);
    RUNTIME.block_on(reader.close()).unwrap();
    sees(|| partitions_and_rows(&home), &["[1,1,1,1,1,1]"]);
    assert!(!server.process.log().contains("cannot be compacted"), "{}", server.process.log());
}
