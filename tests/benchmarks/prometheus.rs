//! Starts a real Prometheus, and fills it through its remote-write protocol.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::Value;
use slicebook_model::time::Timestamp;

use crate::collector::{field, varint};
use crate::kubernetes::tool;
use crate::median;
use crate::program::{Home, Process, free_port, request, sees};

/// One series of a write. Its labels are in order of name.
pub fn series(
    labels: &[(&str, &str)],
    samples: impl IntoIterator<Item = (Timestamp, f64)>,
) -> Vec<u8> {
    let labels = labels
        .iter()
        .flat_map(|(name, value)| field(1, [field(1, name), field(2, value)].concat()));
    let samples = samples.into_iter().flat_map(|(time, value)| {
        field(
            2,
            [&[1 << 3 | 1][..], &value.to_le_bytes(), &[2 << 3], &varint(time as u64 * 1000)]
                .concat(),
        )
    });
    field(1, labels.chain(samples).collect::<Vec<u8>>())
}

pub struct Prometheus {
    _process: Process,
    url: String,
}

impl Prometheus {
    /// Each of `writes` is some series for at most an hour, in order of time.
    pub fn filled(home: &Home, writes: impl Iterator<Item = Vec<u8>>) -> Result<Prometheus> {
        home.write("prometheus.yml", "");
        let address = format!("127.0.0.1:{}", free_port());
        let options = format!(
            "--web.listen-address={address} --web.enable-remote-write-receiver --query.max-samples=1000000000"
        );
        let process = home.start(home.program(tool("prometheus"), &options));
        let url = format!("http://{address}/api/v1");
        sees(|| process.log().into(), &["ready to receive"]);
        for write in writes {
            let reply = request(
                &format!("{url}/write"),
                &[],
                Some(&snap::raw::Encoder::new().compress_vec(&write)?),
            );
            ensure!(reply.status() == 204, "{}", reply.body());
        }
        // It writes and merges its blocks in the background, and logs each.
        let mut logged = 0;
        while std::mem::replace(&mut logged, process.log().len()) != logged {
            std::thread::sleep(Duration::from_secs(65));
        }
        Ok(Prometheus { _process: process, url })
    }

    /// The time that a request takes, and the series of its answer.
    pub fn time(&self, path: &str, runs: usize) -> Result<(Duration, Vec<Value>)> {
        let (time, body) = median(runs, |_| {
            let start = Instant::now();
            let reply = request(&format!("{}/{path}", self.url), &[], None);
            ensure!(reply.status() == 200, "{}", reply.body());
            Ok((start.elapsed(), reply.into_body()))
        })?;
        Ok((
            time,
            serde_json::from_value(serde_json::from_str::<Value>(&body)?["data"]["result"].take())?,
        ))
    }
}
