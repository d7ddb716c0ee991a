//! The stored form of samples: a column for time and one for each metric, compressed with Pcodec.
//!
//! A body is a sequence of parts, each after its length as four little-endian bytes:
//!
//! 1. zstd-compressed JSON: the usage without its samples, and how many each series has.
//! 2. The steps between the samples' times.
//! 3. A part for each metric, holding one more than each value, or zero where it is unknown.

use anyhow::{Context, Result, ensure};
use pco::ChunkConfig;
use pco::standalone::{simple_compress, simple_decompress};
use slicebook_model::usage::{GpuMetric, NodeUsage, Reading};

use super::encoding::decompress_json;

/// Rises when older releases could no longer read a body correctly.
pub const FORMAT: i64 = 1;

pub fn encode(mut usage: NodeUsage) -> Result<Vec<u8>> {
    let mut samples = Vec::with_capacity(usage.sample_count());
    let mut counts = Vec::new();
    for series in &mut usage.series {
        counts.push(series.samples.len());
        samples.append(&mut series.samples);
    }
    let mut body = Vec::new();
    let header = serde_json::to_vec(&(usage, counts))?;
    write_part(&mut body, &zstd::bulk::compress(&header, zstd::DEFAULT_COMPRESSION_LEVEL)?);

    let config = ChunkConfig::default();
    let mut steps: Vec<i64> = Vec::with_capacity(samples.len());
    let mut previous_time = 0;
    for &(time, _) in &samples {
        steps.push(time - previous_time);
        previous_time = time;
    }
    write_part(&mut body, &simple_compress(&steps, &config)?);

    for metric in GpuMetric::ALL {
        let column: Vec<u32> = samples
            .iter()
            .map(|(_, reading)| reading[metric].map_or(0, |value| value.saturating_add(1)))
            .collect();
        write_part(&mut body, &simple_compress(&column, &config)?);
    }
    Ok(body)
}

pub fn decode(format: i64, mut body: &[u8]) -> Result<NodeUsage> {
    ensure!(format <= FORMAT, "it holds samples from a newer Slicebook. Upgrade this one.");
    let (mut usage, counts): (NodeUsage, Vec<usize>) = decompress_json(read_part(&mut body)?)?;

    let steps = simple_decompress::<i64>(read_part(&mut body)?)?;
    let mut samples = Vec::with_capacity(steps.len());
    let mut time = 0;
    for step in steps {
        time += step;
        samples.push((time, Reading::default()));
    }
    for metric in GpuMetric::ALL {
        let column = simple_decompress::<u32>(read_part(&mut body)?)?;
        for ((_, reading), value) in samples.iter_mut().zip(column) {
            reading[metric] = value.checked_sub(1);
        }
    }

    let mut samples = samples.into_iter();
    for (series, count) in usage.series.iter_mut().zip(counts) {
        series.samples = samples.by_ref().take(count).collect();
    }
    Ok(usage)
}

fn write_part(body: &mut Vec<u8>, part: &[u8]) {
    body.extend((part.len() as u32).to_le_bytes());
    body.extend(part);
}

/// Takes the first part off `body`.
fn read_part<'a>(body: &mut &'a [u8]) -> Result<&'a [u8]> {
    const TRUNCATED: &str = "a block of samples is cut short";
    let (length, rest) = body.split_first_chunk().context(TRUNCATED)?;
    let (part, rest) =
        rest.split_at_checked(u32::from_le_bytes(*length) as usize).context(TRUNCATED)?;
    *body = rest;
    Ok(part)
}
