//! Reads CSV as spreadsheets really save it: in any encoding, with any delimiter, below a title,
//! and with numbers and dates in the author's locale.

mod cell;
mod date;
mod number;
mod reader;
mod row_limit;

pub use cell::{CellError, NumberFormat};
pub use date::timestamp;
pub(crate) use date::{day_first, leading_day_and_month};
pub use number::{CellUnit, money, number, number_with_unit, percent};
pub(crate) use number::{currency_can_mean, decimal_mark, is_currency_code};
pub use reader::{
    ParsedSheet, SHEET_BYTES_MAX, SheetReader, SheetStructureError, count_known_columns, read,
};
pub(crate) use reader::{find_header, usual_decimal_mark};
pub(crate) use row_limit::RowLimitedReader;
