//! Why a dump cannot be read, in words that say what to do and quote no secrets.

use std::io;

pub const DUMP_COMMAND: &str = "`kubectl get nodes,pods,namespaces -A -o json`";

/// etcd stores at most 1.5 MiB an object. This leaves room for indentation.
pub const OBJECT_BYTES_MAX: usize = 32 << 20;
const CAUSE_CHARACTERS_MAX: usize = 200;

/// Why a file cannot be read as a dump of Kubernetes objects.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(
        "the file is empty. If kubectl failed, its error says why; a dump comes from \
         {DUMP_COMMAND}."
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
        "the file is cut short: {0}. Make the dump again, and check that kubectl finishes without \
         an error."
    )]
    Truncated(String),
    #[error(
        "line {line}, column {column}: {cause}. Correct it there, or make the dump again with \
         {DUMP_COMMAND}."
    )]
    Malformed { line: u64, column: u64, cause: String },
    #[error(
        "line {line}: one object is larger than {} MiB, far more than Kubernetes stores. Make the \
         dump again with {DUMP_COMMAND}.",
        OBJECT_BYTES_MAX >> 20
    )]
    ObjectTooLarge { line: u64 },
    #[error(
        "the file is larger than the limit of {} MiB. Split it into several files, for example by \
         namespace.",
        .0 >> 20
    )]
    TooLarge(u64),
    #[error("the file cannot be read: {0}")]
    Io(#[from] io::Error),
}

/// serde_json's message without its position, which counts from the item and not from the file.
/// The library has no accessor for the bare message.
pub fn json_cause(error: &serde_json::Error) -> String {
    let message = error.to_string();
    let position = format!(" at line {} column {}", error.line(), error.column());
    safe_cause(message.strip_suffix(&position).unwrap_or(&message))
}

/// A parser's message, unless that quotes a string from the file, which may be a secret.
pub fn safe_cause(message: &str) -> String {
    if message.contains("string \"") {
        return "a string stands where another type is expected".into();
    }
    message.chars().take(CAUSE_CHARACTERS_MAX).collect()
}

#[cfg(test)]
mod tests {
    use crate::cluster::{ReadError, read_dump};

    fn error_of(dump: &str) -> String {
        read_dump::<ReadError>(dump.as_bytes(), u64::MAX, |_| Ok(())).unwrap_err().to_string()
    }

    #[test]
    fn an_error_names_one_position_and_quotes_no_string() {
        let json = "[\n{\"kind\": \"Pod\", \"spec\": {\"priority\": \"hunter2\"}}]";
        let yaml = "kind: Pod\nspec: {containers: hunter2}";
        let yaml_with_late_kind = "spec: {containers: hunter2}\nkind: Pod";
        for dump in [json, yaml, yaml_with_late_kind] {
            let error = error_of(dump);
            assert_eq!(error.matches("line ").count(), 1, "{error}");
            assert!(!error.contains("hunter2"), "{error}");
        }
        assert!(error_of(json).starts_with("line 2, "));
        assert!(error_of(yaml).starts_with("line 2, "));
    }
}
