//! How many rows a page lists, and how many its "Show more" asks for.

/// The most rows that any page lists.
pub const ROWS_MAX: usize = 1000;

/// The requested number of rows, or else the page's default, within bounds.
pub fn row_limit(requested: Option<usize>, default: usize) -> usize {
    requested.unwrap_or(default).clamp(1, ROWS_MAX)
}

/// The limit that would show more of `count` rows, if there are more and it can be raised.
pub fn next_row_limit(limit: usize, count: usize) -> Option<usize> {
    (count > limit && limit < ROWS_MAX).then_some((limit * 4).min(ROWS_MAX))
}
