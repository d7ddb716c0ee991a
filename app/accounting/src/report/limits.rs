//! Limits on the size of a report.

/// The most time bins in one report.
pub const BINS_MAX: usize = 10_000;

/// The most groups × bins: about 100 MB of memory, and as many rows as a spreadsheet holds.
pub const CELLS_MAX: usize = 1_000_000;

/// The most conditions in one scan, which keeps the result of each in one bit of a `u128`.
pub const SCAN_CONDITIONS_MAX: usize = u128::BITS as usize;

/// The least work worth a parallel task. Fewer items are done before a thread has started.
pub const ITEMS_PER_TASK: usize = 5000;
