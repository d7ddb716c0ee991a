//! Small helpers for making Kubernetes objects.

use fastrand::Rng;
use slicebook_model::cluster::{Labels, ObjectMeta, Resources};
use slicebook_model::text::Text;
use slicebook_model::time::Timestamp;

pub fn labels<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Labels {
    pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect()
}

/// In the shape of a UUID, as a process's cgroup has it.
pub fn uid(number: u64) -> Text {
    format!("00000000-0000-0000-{:04x}-{:012x}", number >> 48, number << 16 >> 16).into()
}

/// Metadata with a random uid.
pub fn random_meta(name: Text, created: Timestamp, random: &mut Rng) -> ObjectMeta {
    ObjectMeta { name, uid: uid(random.u64(..)), created: Some(created), ..ObjectMeta::default() }
}

/// Random characters such as Kubernetes appends to names.
pub fn name_suffix(length: usize, random: &mut Rng) -> String {
    let characters = (0..length).filter_map(|_| random.choice(*b"bcdfghjklmnpqrstvwxz2456789"));
    characters.map(char::from).collect()
}

/// Counts of devices with CPUs and memory, in the thousandths that quantities are kept in.
pub fn resources(mut devices: Vec<(Text, u64)>, cpus: u64, memory_gib: u64) -> Resources {
    devices.extend([("cpu".into(), cpus), ("memory".into(), memory_gib << 30)]);
    devices.into_iter().map(|(name, count)| (name, count * 1000)).collect()
}
