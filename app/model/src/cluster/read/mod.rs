//! Reads `kubectl get` output, as JSON or YAML, without holding the file in memory.

mod dra;
mod field;
mod item;
mod json;
mod metadata;
mod node;
mod pod;
mod pod_status;
mod yaml;

use std::io::{self, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::ClusterObject;
use field::{MapRule, Quantities};
use item::Entry;

pub(super) const DUMP_COMMAND: &str = "`kubectl get nodes,pods,namespaces -A -o json`";

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(
        "the file is empty. If kubectl failed, its error says why; a dump comes from {DUMP_COMMAND}."
    )]
    Empty,
    #[error(
        "this is `kubectl describe` text, which lacks UIDs and exact times. Use {DUMP_COMMAND}."
    )]
    DescribeText,
    #[error("this is kubectl's table for people. Add `-o json`: {DUMP_COMMAND}.")]
    KubectlTable,
    #[error(
        "this is a compressed file or a workbook. Unpack it first, or save a price sheet as CSV."
    )]
    Packed,
    #[error("this is not Kubernetes JSON or YAML: {0}. Make a dump with {DUMP_COMMAND}.")]
    NotKubernetes(&'static str),
    #[error(
        "the file is cut short: {0}. Make the dump again, and check that kubectl finishes without an error."
    )]
    Truncated(String),
    #[error(
        "line {line}, column {column}: {cause}. Correct it there, or make the dump again with {DUMP_COMMAND}."
    )]
    Malformed { line: u64, column: u64, cause: String },
    #[error("line {line}: one object is larger than {} MiB, far more than Kubernetes stores. Make the dump again with {DUMP_COMMAND}.", json::OBJECT_BYTES_MAX >> 20)]
    ObjectTooLarge { line: u64 },
    #[error("the file is larger than the limit of {} MiB. Split it into several files, for example by namespace.", .0 >> 20)]
    TooLarge(u64),
    #[error("the file cannot be read: {0}")]
    Io(#[from] io::Error),
}

/// Hands each node, pod, namespace, ResourceSlice and ResourceClaim of a dump to `sink`.
/// Other kinds are passed over. After an error, what `sink` received is only part of the file.
pub fn read_dump<E: From<ReadError>>(
    source: impl Read,
    bytes_max: u64,
    mut sink: impl FnMut(ClusterObject) -> Result<(), E>,
) -> Result<(), E> {
    let mut source = source.take(bytes_max.saturating_add(1));
    let mut refusal = None;
    let outcome = read_objects(&mut source, &mut |object| {
        sink(object).map_err(|error| refusal = Some(error)).is_ok()
    });
    match refusal {
        Some(error) => Err(error),
        None if source.limit() == 0 => Err(ReadError::TooLarge(bytes_max).into()),
        None => Ok(outcome?),
    }
}

/// One object as the API server gives it, in a watch or in a list of the kind `list_kind`.
pub fn read_item(
    item: &serde_json::Value,
    list_kind: &str,
) -> Result<Option<ClusterObject>, ReadError> {
    let malformed = |error: serde_json::Error| ReadError::Malformed {
        line: 0,
        column: 0,
        cause: without_values(&error.to_string()),
    };
    Ok(<Entry as serde::Deserialize>::deserialize(item)
        .map_err(malformed)?
        .into_objects(Some(list_kind))?
        .pop())
}

pub fn is_kept_resource(name: &str) -> bool {
    Quantities::keeps(name)
}

/// Takes an object, and says whether to go on.
type Sink<'a> = &'a mut dyn FnMut(ClusterObject) -> bool;

fn read_objects(source: &mut dyn Read, sink: Sink) -> Result<(), ReadError> {
    let mut text =
        DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
    let mut head = Vec::new();
    text.by_ref().take(4096).read_to_end(&mut head)?;
    let start = head.trim_ascii_start();
    let is_json = matches!(start.first(), Some(b'{' | b'['));
    match start {
        [] if head.len() < 4096 => return Err(ReadError::Empty),
        [0x1f, 0x8b, ..] | [b'P', b'K', 3, 4, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => {
            return Err(ReadError::Packed);
        }
        _ if start.starts_with(b"Name: ") => return Err(ReadError::DescribeText),
        _ if start.starts_with(b"NAME ") || start.starts_with(b"NAMESPACE ") => {
            return Err(ReadError::KubectlTable);
        }
        _ => {}
    }
    let mut whole = Cursor::new(head).chain(text);
    let mut deliver = |entry: Entry, list_kind: Option<&str>| -> Result<(), ReadError> {
        let refused = !entry.into_objects(list_kind)?.into_iter().all(&mut *sink);
        // `read_dump` reports the sink's own error in place of this one.
        if refused { Err(io::Error::other("stopped").into()) } else { Ok(()) }
    };
    if is_json {
        json::read(&mut whole, &mut deliver)
    } else {
        yaml::read(&mut whole, &mut deliver)
    }
}

/// Takes a document or a list item, with the kind of its list.
type Deliver<'a> = &'a mut dyn FnMut(Entry, Option<&str>) -> Result<(), ReadError>;

/// A parser's complaint without the string that it quotes, which may be long or secret.
fn without_values(cause: &str) -> String {
    match (cause.split_once(" \""), cause.rsplit_once("\", expected")) {
        (Some((before, _)), Some((_, after))) => format!("{before}, expected{after}"),
        _ => cause.chars().take(200).collect(),
    }
}
