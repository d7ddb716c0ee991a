//! Streams the documents of a YAML dump.

use std::io::Read;

use serde_saphyr::{DefaultMessageFormatter, Error, MessageFormatter};

use super::error::{ReadError, safe_cause};
use super::item::{EXPECTED, Item, ItemSink, PLAIN_TEXT};
use crate::text::printable;

/// Deep enough for the `managedFields` of a pod inside a list.
const DEPTH_MAX: usize = 64;
/// kubectl writes no aliases. A few in a manifest are fine; a billion laughs are not.
const ALIASES_MAX: usize = 10_000;
/// The parser can limit all text, or the text that has anchors, but not what aliases add.
/// A file below this size gets the first limit, and a larger one the second.
const SMALL_FILE_BYTES: u64 = 8 << 20;
const SMALL_FILE_TEXT_BYTES_MAX: usize = 32 << 20;
const LARGE_FILE_ANCHOR_BYTES_MAX: usize = 32 << 10;

pub fn read(source: &mut dyn Read, sink: ItemSink) -> Result<(), ReadError> {
    let mut head = Vec::new();
    let is_small =
        source.take(SMALL_FILE_BYTES).read_to_end(&mut head)? < SMALL_FILE_BYTES as usize;
    let mut source = head.as_slice().chain(source);
    let text_bytes_max = if is_small { SMALL_FILE_TEXT_BYTES_MAX } else { usize::MAX };
    let anchor_bytes_max =
        if is_small { SMALL_FILE_TEXT_BYTES_MAX } else { LARGE_FILE_ANCHOR_BYTES_MAX };
    // The file's size is limited already, so only what can grow beyond it needs a budget.
    let options = serde_saphyr::options! {
        with_snippet: false,
        strict_booleans: true,
        budget: serde_saphyr::budget! {
            max_depth: DEPTH_MAX,
            max_aliases: ALIASES_MAX,
            max_reader_input_bytes: None,
            max_documents: usize::MAX,
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_total_scalar_bytes: text_bytes_max,
            max_recorded_anchor_bytes: anchor_bytes_max,
        },
    };
    for document in serde_saphyr::read_with_options::<_, Item>(&mut source, options) {
        sink(document.map_err(read_error)?, None)?;
    }
    Ok(())
}

fn read_error(error: Error) -> ReadError {
    let (line, column) =
        error.location().map_or((1, 1), |location| (location.line(), location.column()));
    let error = error.original_error();
    if line <= 1 && is_not_an_object(error) {
        return ReadError::NotKubernetes("it holds other text");
    }
    let cause = match error {
        Error::Budget { .. }
        | Error::AliasReplayLimitExceeded { .. }
        | Error::AliasReplayStackDepthExceeded { .. } => {
            format!("it nests more than {DEPTH_MAX} deep, or its aliases repeat too much")
        }
        // The library's messages for these two would quote the value, which may be a secret.
        Error::SerdeInvalidType { expected, .. } => format!("invalid type, expected {expected}"),
        Error::SerdeInvalidValue { expected, .. } => format!("invalid value, expected {expected}"),
        _ => printable(&safe_cause(&DefaultMessageFormatter.format_message(error))),
    };
    ReadError::Malformed { line, column, cause }
}

/// Whether a whole item is something other than a map.
fn is_not_an_object(error: &Error) -> bool {
    match error {
        Error::SerdeInvalidType { expected, .. } => expected == EXPECTED,
        Error::Message { msg, .. } => msg == PLAIN_TEXT,
        _ => false,
    }
}
