//! Streams YAML documents.

use std::io::Read;

use super::item::{EXPECTED, Entry};
use super::{Deliver, ReadError};

/// Deep enough for the `managedFields` of a pod inside a list.
const DEPTH_MAX: usize = 64;
/// kubectl writes no aliases. A few in a manifest are fine; a billion laughs are not.
const ALIASES_MAX: usize = 10_000;
/// The parser can limit all text, or the text that has anchors, but not what aliases add.
/// A file below this size gets the first limit, and a larger one the second.
const SMALL_FILE_BYTES: u64 = 8 << 20;
const SMALL_FILE_TEXT_BYTES_MAX: usize = 32 << 20;
const LARGE_FILE_ANCHOR_BYTES_MAX: usize = 32 << 10;

pub fn read(source: &mut dyn Read, deliver: Deliver) -> Result<(), ReadError> {
    let mut head = Vec::new();
    let is_small =
        source.take(SMALL_FILE_BYTES).read_to_end(&mut head)? < SMALL_FILE_BYTES as usize;
    let mut source = head.as_slice().chain(source);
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
            max_total_scalar_bytes: if is_small { SMALL_FILE_TEXT_BYTES_MAX } else { usize::MAX },
            max_recorded_anchor_bytes: if is_small { SMALL_FILE_TEXT_BYTES_MAX } else { LARGE_FILE_ANCHOR_BYTES_MAX },
        },
    };
    for document in serde_saphyr::read_with_options::<_, Entry>(&mut source, options) {
        deliver(document.map_err(describe)?, None)?;
    }
    Ok(())
}

fn is_over_budget(error: &serde_saphyr::Error) -> bool {
    use serde_saphyr::Error::*;
    match error {
        AliasError { error, .. } => is_over_budget(error),
        other => {
            matches!(
                other,
                Budget { .. }
                    | AliasReplayLimitExceeded { .. }
                    | AliasReplayStackDepthExceeded { .. }
            )
        }
    }
}

fn describe(error: serde_saphyr::Error) -> ReadError {
    let message = error.to_string();
    let (line, column) = error.location().map_or((1, 1), |place| (place.line(), place.column()));
    if message.contains(EXPECTED) && line <= 1 {
        return ReadError::NotKubernetes("it holds other text");
    }
    if is_over_budget(&error) {
        let cause = format!("it nests more than {DEPTH_MAX} deep, or its aliases repeat too much");
        return ReadError::Malformed { line, column, cause };
    }
    let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
    ReadError::Malformed { line, column, cause: super::without_values(cause) }
}
