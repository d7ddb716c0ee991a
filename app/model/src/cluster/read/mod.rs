//! Reads `kubectl get` output, as JSON or YAML, without holding the file in memory.
//!
//! `json` and `yaml` split a stream into items, and `item` dispatches each on its `kind`. The other
//! files declare the API's shape of one kind, and convert it to what Slicebook keeps.

mod dra;
mod error;
mod field;
mod item;
mod json;
mod metadata;
mod node;
mod pod;
mod pod_status;
mod yaml;

use std::io::{self, Cursor, Read};

use serde::Deserialize;

use super::object::ClusterObject;
use crate::encoding::{BinaryFormat, decoding_reader};
pub(super) use error::DUMP_COMMAND;
pub use error::ReadError;
use field::{MapRule, Quantities};
use item::Item;

/// How much of a file is looked at to tell what it is.
const HEAD_BYTES: usize = 4096;

/// Hands each node, pod, namespace, ResourceSlice and ResourceClaim of a dump to `sink`.
/// Other kinds are skipped. After an error, `sink` has received only a part of the file.
pub fn read_dump<E: From<ReadError>>(
    source: impl Read,
    bytes_max: u64,
    mut sink: impl FnMut(ClusterObject) -> Result<(), E>,
) -> Result<(), E> {
    let mut source = source.take(bytes_max.saturating_add(1));
    let mut sink_error = None;
    let outcome = read_objects(&mut source, &mut |object| {
        sink_error = sink(object).err();
        sink_error.is_none()
    });
    if let Some(error) = sink_error {
        return Err(error);
    }
    if source.limit() == 0 {
        return Err(ReadError::TooLarge(bytes_max).into());
    }
    Ok(outcome?)
}

/// Reads one object as the API server gives it, in a watch or in a list of the kind `list_kind`.
pub fn read_item(
    item: &serde_json::Value,
    list_kind: &str,
) -> Result<Option<ClusterObject>, ReadError> {
    let item = Item::deserialize(item).map_err(|error| ReadError::Malformed {
        line: 0,
        column: 0,
        cause: error::safe_cause(&error.to_string()),
    })?;
    Ok(item.into_objects(Some(list_kind))?.pop())
}

/// Whether a node's or a pod's quantity of this resource is kept.
pub fn is_kept_resource(name: &str) -> bool {
    Quantities::keeps(name)
}

/// `sink` returns whether to go on. Nothing here is generic, so the parsers are compiled once.
fn read_objects(
    source: &mut dyn Read,
    sink: &mut dyn FnMut(ClusterObject) -> bool,
) -> Result<(), ReadError> {
    let mut text = decoding_reader(source);
    let mut head = Vec::new();
    text.by_ref().take(HEAD_BYTES as u64).read_to_end(&mut head)?;
    refuse_other_files(&head)?;
    let is_json = matches!(head.trim_ascii_start().first(), Some(b'{' | b'['));
    let mut whole = Cursor::new(head).chain(text);
    let mut deliver = |item: Item, list_kind: Option<&str>| -> Result<(), ReadError> {
        for object in item.into_objects(list_kind)? {
            if !sink(object) {
                // `read_dump` reports the sink's own error in place of this one.
                return Err(io::Error::other("stopped").into());
            }
        }
        Ok(())
    };
    if is_json {
        json::read(&mut whole, &mut deliver)
    } else {
        yaml::read(&mut whole, &mut deliver)
    }
}

/// Recognises the usual mistakes, which a parser's message would not explain.
fn refuse_other_files(head: &[u8]) -> Result<(), ReadError> {
    let start = head.trim_ascii_start();
    if start.is_empty() && head.len() < HEAD_BYTES {
        Err(ReadError::Empty)
    } else if BinaryFormat::sniff(start).is_some() {
        Err(ReadError::Packed)
    } else if start.starts_with(b"Name: ") {
        Err(ReadError::DescribeText)
    } else if start.starts_with(b"NAME ") || start.starts_with(b"NAMESPACE ") {
        Err(ReadError::KubectlTable)
    } else {
        Ok(())
    }
}
