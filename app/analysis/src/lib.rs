//! Whether allocated GPUs do real work, and what looks wrong: efficiency and findings.

pub mod efficiency;
pub mod findings;
pub mod tracker;
