//! Why a usage file is refused.

use slicebook_accounting::sheet::SheetStructureError;

pub(super) const EXAMPLE_HEADER: &str = "time,namespace,pod,gpu_util_percent,memory_used_mib";

/// A usage file that cannot be read, or whose pods cannot be found.
#[derive(Debug, thiserror::Error)]
pub enum UsageCsvError {
    #[error(transparent)]
    Shape(#[from] SheetStructureError),
    #[error("line {line}: {cause}")]
    Line { line: u64, cause: String },
    #[error(
        "it contains no sample. It should have a header such as `{EXAMPLE_HEADER}`, \
         and a line for each sample."
    )]
    Empty,
    #[error(
        "none of its pods ({0}) is known to have had a GPU allocated at those times. \
         Usage explains the cost of pods, so import their history first."
    )]
    NoPods(String),
    #[error(
        "several pods are called `{pod}` at {time}. Add a `namespace` column, or name the cluster."
    )]
    Ambiguous { pod: String, time: String },
}
