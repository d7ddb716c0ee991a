//! Samples as they are stored: a column for time and for each gauge, compressed with Pcodec.
//!
//! A body is a sequence of parts, each after its length as four little-endian bytes. The first part is
//! zstd-compressed JSON: the usage without its samples, and how many each series has. Then come the
//! steps between times, and each gauge as one more than its value, or zero where it is unknown.

use anyhow::{Context, Result, ensure};
use pco::ChunkConfig;
use pco::standalone::{simple_compress, simple_decompress};
use slicebook_model::usage::{GpuMetric, NodeUsage, Reading};

/// Rises when older programs could no longer read a body rightly.
pub const FORMAT: i64 = 1;

pub fn pack(mut usage: NodeUsage) -> Result<Vec<u8>> {
    let series: Vec<_> =
        usage.series.iter_mut().map(|series| std::mem::take(&mut series.samples)).collect();
    let counts: Vec<usize> = series.iter().map(Vec::len).collect();
    let samples = || series.iter().flatten();
    let config = ChunkConfig::default();
    let steps: Vec<i64> =
        samples().scan(0, |last, &(time, _)| Some(time - std::mem::replace(last, time))).collect();
    let head = zstd::bulk::compress(
        &serde_json::to_vec(&(usage, counts))?,
        zstd::DEFAULT_COMPRESSION_LEVEL,
    )?;
    let mut parts = vec![head, simple_compress(&steps, &config)?];
    for gauge in GpuMetric::ALL {
        let column: Vec<u32> = samples()
            .map(|(_, reading)| reading[gauge].map_or(0, |value| value.saturating_add(1)))
            .collect();
        parts.push(simple_compress(&column, &config)?);
    }
    Ok(parts
        .into_iter()
        .flat_map(|part| (part.len() as u32).to_le_bytes().into_iter().chain(part))
        .collect())
}

pub fn unpack(format: i64, mut body: &[u8]) -> Result<NodeUsage> {
    ensure!(format <= FORMAT, "it holds samples from a newer Slicebook. Upgrade this one.");
    let mut part = || {
        let split = body
            .split_first_chunk()
            .and_then(|(length, rest)| rest.split_at_checked(u32::from_le_bytes(*length) as usize));
        let part;
        (part, body) = split.context("a block of samples is cut short")?;
        anyhow::Ok(part)
    };
    let (mut usage, counts): (NodeUsage, Vec<usize>) =
        serde_json::from_slice(&zstd::decode_all(part()?)?)?;
    let times = simple_decompress::<i64>(part()?)?.into_iter().scan(0, |time, step| {
        *time += step;
        Some((*time, Reading::default()))
    });
    let mut samples: Vec<_> = times.collect();
    for gauge in GpuMetric::ALL {
        for ((_, reading), value) in samples.iter_mut().zip(simple_decompress::<u32>(part()?)?) {
            reading[gauge] = value.checked_sub(1);
        }
    }
    let mut samples = samples.into_iter();
    for (series, count) in usage.series.iter_mut().zip(counts) {
        series.samples = samples.by_ref().take(count).collect();
    }
    Ok(usage)
}
