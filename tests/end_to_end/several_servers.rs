//! Tests servers that share one PostgreSQL, through crashes and broken connections.

use std::io::{BufRead, BufReader, Write};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use serde_json::json;
use slicebook_collector::wire;
use slicebook_model::delivery::Delivery;
use slicebook_model::usage::NodeUsage;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::collector::*;
use crate::ingest::{sampled, watched};
use crate::postgres::{self, Postgres};
use crate::program::*;

const NODES: usize = 4;
const DELIVERIES: u32 = 130;

/// Passes connections on to a port. Each change of the sender cuts those that are open, and while
/// it holds true no new one lasts.
fn link_to(port: u16) -> (u16, watch::Sender<bool>) {
    let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let (sender, is_cut) = watch::channel(false);
    let own = listener.local_addr().unwrap().port();
    RUNTIME.spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let mut is_cut = is_cut.clone();
            tokio::spawn(async move {
                let mut far = TcpStream::connect(("127.0.0.1", port)).await?;
                [&near, &far].into_iter().try_for_each(|stream| stream.set_nodelay(true))?;
                tokio::select! {
                    _ = tokio::io::copy_bidirectional(&mut near, &mut far) => {}
                    _ = is_cut.wait_for(|&is_cut| is_cut) => {}
                }
                std::io::Result::Ok(())
            });
        }
    });
    (own, sender)
}

fn send(server: &Server, text: &str) -> std::net::TcpStream {
    let mut stream =
        std::net::TcpStream::connect(server.url["http://".len()..].trim_end_matches('/')).unwrap();
    stream.write_all(text.as_bytes()).unwrap();
    stream
}

fn head_of_a_batch(bytes: u64) -> String {
    let headers = format!(
        "Host: localhost\r\nAuthorization: Bearer {TOKEN}\r\n{}: {}",
        wire::CLOCK_HEADER,
        now()
    );
    format!("POST /api/v1/ingest HTTP/1.1\r\n{headers}\r\nContent-Length: {bytes}\r\n\r\n")
}

/// A hundred requests that stop within their head or before their body.
fn stall(server: &Server) -> Vec<std::net::TcpStream> {
    (0..50)
        .flat_map(|_| [send(server, "GET / HTTP/1.1\r\n"), send(server, &head_of_a_batch(1000))])
        .collect()
}

/// What is huge is refused before any of it has come.
fn send_nonsense(server: &Server) {
    for (text, status) in [("\0\r\n\r\n".into(), "400"), (head_of_a_batch(1 << 40), "413")] {
        assert_mentions(
            &BufReader::new(send(server, &text)).lines().next().unwrap().unwrap(),
            &[status],
        );
    }
}

#[test]
fn nothing_acknowledged_is_lost_or_doubled_and_service_resumes_by_itself() {
    let home = Home::new();
    let mut database = Postgres::new();
    let start = now() - 1400;
    let (port, link) = link_to(database.port);
    let serve = |url: &str| home.serve(&format!("{KNOWS_TOKEN} --database {url}"));
    let mut direct = serve(&database.url());
    let linked = serve(&postgres::url(port));
    let urls = Mutex::new([direct.url.clone(), linked.url.clone()]);
    let taken = AtomicUsize::new(0);
    let has_failed = AtomicBool::new(false);
    // As a collector behind a load balancer: it sends again, to either server, until one
    // acknowledges.
    let deliver = |delivery: Delivery| {
        eventually(|| {
            let url = format!("{}api/v1/ingest", urls.lock().unwrap()[fastrand::usize(..2)]);
            let headers = [
                ("authorization", &*format!("Bearer {TOKEN}")),
                (wire::CLOCK_HEADER, &now().to_string()),
            ];
            let reply = try_request(&url, &headers, Some(&wire::pack(&delivery)))
                .map_err(|error| error.to_string());
            let outcome =
                reply.and_then(
                    |reply| if reply.status() == 200 { Ok(()) } else { Err(reply.into_body()) },
                );
            outcome.inspect_err(|_| has_failed.store(true, Ordering::Relaxed))
        });
        taken.fetch_add(1, Ordering::Relaxed);
    };
    let of_node = |node: usize, sequence| Delivery {
        node: format!("n{node}").into(),
        ..sampled(start + 1200, sequence)
    };
    let _stalled = [&direct, &linked].map(stall);
    std::thread::scope(|threads| {
        threads.spawn(|| {
            (0..DELIVERIES).for_each(|part| {
                deliver(watched(start, part, &if part == 0 { cluster() } else { Vec::new() }))
            })
        });
        for node in 0..NODES {
            let deliver = &deliver;
            let of_node = &of_node;
            threads.spawn(move || {
                (0..DELIVERIES).for_each(|sequence| deliver(of_node(node, sequence)))
            });
        }
        let after = |count| {
            eventually(|| {
                (taken.load(Ordering::Relaxed) >= count)
                    .then_some(())
                    .ok_or("ingest has stopped".into())
            })
        };
        after(10);
        [&direct, &linked].into_iter().for_each(send_nonsense);
        after(50);
        database.crash();
        database.start();
        after(120);
        let logged = count_in(
            &database.url(),
            "SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint % (16 << 20)",
        );
        database.crash();
        assert_mentions(&database.run_until_full(logged + 100_000), &["PANIC", "File too large"]);
        database.start();
        after(200);
        link.send_replace(true);
        after(280);
        link.send_replace(false);
        after(400);
        direct.process.child.kill().unwrap();
        direct = serve(&database.url());
        urls.lock().unwrap()[0] = direct.url.clone();
    });
    assert!(has_failed.into_inner(), "no fault was felt");

    let rows = |query| count_in(&database.url(), query);
    sees(
        || {
            json!([
                rows("SELECT COUNT(*) FROM inbox"),
                rows("SELECT COUNT(*) FROM usage"),
                rows("SELECT COUNT(*) FROM traces")
            ])
        },
        &["[40,8,8]"],
    );
    let expected = NodeUsage::merged(
        (0..DELIVERIES).map(|sequence| sampled(start + 1200, sequence).content.usage.unwrap()),
    );
    for server in [&direct, &linked] {
        sees(|| server.gpu_seconds(), &["5200"]);
        for node in 0..NODES {
            assert_eq!(
                serde_json::from_value::<NodeUsage>(server.usage(&format!("n{node}"))).unwrap(),
                expected
            )
        }
    }
    assert_eq!(
        direct
            .request("api/v1/prices.csv", &[], Some("instance_type,gpu_hourly\nbox,3600"))
            .status(),
        204
    );
    sees(|| linked.ask("report")["total"].take(), &[r#""cost":5200.0"#]);
}
