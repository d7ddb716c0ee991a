//! The node collector: samples one host's GPUs, their pods and their processes.
//!
//! `reader` combines NVML (`driver`, `gpu`), the kubelet and dcgm-exporter into one snapshot.
//! `sampler` takes one in each interval, and sends them.

mod driver;
mod exporter;
mod gpu;
mod kubelet;
mod processes;
mod raw;
mod reader;
mod sampler;

pub use reader::{NodeReader, NodeReading, NodeSourceOptions};
pub use sampler::NodeSampler;
