//! What reading numbers and dates has in common: a sheet's conventions, and the errors.

/// Why a cell is not the number or date that its column needs.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum CellError {
    #[error("`{0}` is not a number. Write one such as 2.80 or 2,80.")]
    NotANumber(String),
    #[error(
        "`{0}` could be a decimal or thousands. Add a zero for a decimal, or drop the mark for \
         thousands."
    )]
    AmbiguousNumber(String),
    #[error("`{0}` is not {1}.")]
    WrongUnit(String, &'static str),
    #[error("`{0}` is not a date. Write it as 2026-11-02, or 2026-11-02T12:00:00Z.")]
    NotADate(String),
    #[error(
        "`{0}` could be day first or month first. Write it as year-month-day, such as 2026-11-02."
    )]
    AmbiguousDate(String),
    #[error(
        "`{0}` came twice, when the clocks went back. Write times with their offset, or in UTC."
    )]
    RepeatedTime(String),
}

/// How a sheet writes numbers and dates, as far as its unambiguous cells show it.
#[derive(Clone, Copy, Debug, Default)]
pub struct NumberFormat {
    pub decimal_mark: Option<char>,
    /// Whether `02/11/2026` is in November.
    pub day_first: Option<bool>,
    /// The mark that is taken as decimal in a cell such as `1.234`, if no other cell shows which
    /// is.
    pub usual_mark: Option<char>,
}

impl NumberFormat {
    /// For forms and flags, where a point is decimal unless the number shows otherwise.
    pub const OF_FORMS: NumberFormat =
        NumberFormat { decimal_mark: None, day_first: None, usual_mark: Some('.') };
}
