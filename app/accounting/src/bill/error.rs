//! The errors of reading a cloud bill.

/// Why some files cannot be loaded as a bill.
#[derive(Debug, thiserror::Error)]
pub enum BillError {
    #[error("it is not a FOCUS export or an AWS Cost and Usage Report, in CSV, gzip or Parquet.")]
    NotABill,
    #[error("it lacks the columns {0}. Export it with them, and with resource ids.")]
    MissingColumns(String),
    #[error("row {row}: {cause}")]
    Row { row: u64, cause: String },
    #[error("it cannot be read: {0}. Download it again.")]
    Damaged(String),
    #[error("the bill has no line for an instance's hours. Export it with resource ids.")]
    NoInstances,
    #[error(
        "part {0} repeats the lines of an earlier one, which would be counted twice. \
         Give each part once, from one version of the bill."
    )]
    RepeatedPart(u32),
}
