//! Reads the files of a cloud's bill from disk: CSV, gzipped CSV or Parquet.

use std::cell::Cell;
use std::fmt::Write;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Once};

use anyhow::{Result, bail};
use flate2::read::MultiGzDecoder;
use indicatif::ProgressBar;
use parquet::basic::{LogicalType, TimeUnit};
use parquet::errors::ParquetError;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::schema::types::Type;
use slicebook_accounting::bill::{BillError, BillHeader, BillReader, CloudBill};
use slicebook_model::encoding::BinaryFormat;
use slicebook_model::time::{DAY, rfc3339};

/// Enough for any format's signature.
const SNIFFED_BYTES: u64 = 4;

/// Reads the parts of one or more bills, a file at a time.
#[derive(Default)]
pub struct BillFileReader {
    reader: BillReader,
}

impl BillFileReader {
    /// Advances `progress` by the file's length.
    pub fn read(&mut self, mut file: File, progress: &ProgressBar) -> Result<()> {
        let length = file.metadata()?.len();
        let mut first_bytes = Vec::new();
        file.rewind()?;
        (&file).take(SNIFFED_BYTES).read_to_end(&mut first_bytes)?;
        file.rewind()?;
        self.reader.begin_part();
        let start = progress.position();
        match BinaryFormat::sniff(&first_bytes) {
            Some(BinaryFormat::Parquet) => {
                catch_parquet_panic(|| self.read_parquet(file, length, progress))?
            }
            Some(BinaryFormat::Gzip) => {
                self.reader.read_csv(|| reread(&file, progress, start).map(MultiGzDecoder::new))?
            }
            Some(BinaryFormat::Zip | BinaryFormat::LegacyWorkbook) => {
                bail!("it is a ZIP file or a workbook. Unpack it, or export the bill as CSV.")
            }
            Some(BinaryFormat::Zstd) => bail!("it is compressed with zstd. Unpack it first."),
            None => self.reader.read_csv(|| reread(&file, progress, start))?,
        }
        Ok(())
    }

    fn read_parquet(
        &mut self,
        file: File,
        length: u64,
        progress: &ProgressBar,
    ) -> Result<(), BillError> {
        let file = SerializedFileReader::new(file).map_err(damaged)?;
        let metadata = file.metadata().file_metadata();
        let row_count = metadata.num_rows().max(1);
        let columns = needed_columns(metadata.schema())?;
        let header = BillHeader::of(columns.iter().map(|column| column.name()))?;
        let projection = Type::group_type_builder(metadata.schema().name())
            .with_fields(columns.clone())
            .build()
            .map_err(damaged)?;
        let rows = file.get_row_iter(Some(projection)).map_err(damaged)?;

        let mut cells = vec![String::new(); columns.len()];
        let start = progress.position();
        for (row_number, row) in (1..).zip(rows) {
            let row = row.map_err(damaged)?;
            for ((cell, column), (_, field)) in
                cells.iter_mut().zip(&columns).zip(row.get_column_iter())
            {
                write_as_text(field, column, cell);
            }
            self.reader.read_row(row_number, &header, |index| &cells[index])?;
            let bytes_done = length as f64 * row_number as f64 / row_count as f64;
            progress.set_position(start + bytes_done as u64);
        }
        Ok(())
    }

    /// One bill for each account and period in the files.
    pub fn finish(self) -> Result<Vec<CloudBill>, BillError> {
        self.reader.finish()
    }
}

/// Reads the file from its beginning, with the progress bar set back to `start`.
fn reread<'a>(
    mut file: &'a File,
    progress: &ProgressBar,
    start: u64,
) -> io::Result<impl io::BufRead + use<'a>> {
    file.rewind()?;
    progress.set_position(start);
    Ok(BufReader::with_capacity(1 << 16, progress.wrap_read(file)))
}

fn damaged(error: ParquetError) -> BillError {
    BillError::Damaged(error.to_string())
}

/// The columns that the bill's reader uses, in the file's order.
fn needed_columns(schema: &Type) -> Result<Vec<Arc<Type>>, BillError> {
    let columns = schema.get_fields();
    let header = BillHeader::of(columns.iter().map(|column| column.name()))?;
    let mut indexes: Vec<usize> = header.columns().collect();
    indexes.sort_unstable();
    Ok(indexes.into_iter().map(|index| columns[index].clone()).collect())
}

/// The Parquet reader trusts a file's lengths and indexes, and panics where they are damaged. This
/// turns that panic into an error, and keeps it out of the log.
fn catch_parquet_panic(read: impl FnOnce() -> Result<(), BillError>) -> Result<(), BillError> {
    thread_local!(static IS_READING_PARQUET: Cell<bool> = const { Cell::new(false) });
    static INSTALL_HOOK: Once = Once::new();
    INSTALL_HOOK.call_once(|| {
        let previous_hook = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_READING_PARQUET.get() {
                previous_hook(panic);
            }
        }));
    });
    IS_READING_PARQUET.set(true);
    let result = panic::catch_unwind(AssertUnwindSafe(read));
    IS_READING_PARQUET.set(false);
    result.unwrap_or_else(|_| Err(BillError::Damaged("its Parquet is damaged".into())))
}

/// Replaces `cell` with the field as a CSV file would have it.
fn write_as_text(field: &Field, column: &Type, cell: &mut String) {
    cell.clear();
    match *field {
        Field::Null => {}
        Field::Str(ref text) => cell.push_str(text),
        Field::Bytes(ref bytes) => cell.push_str(&String::from_utf8_lossy(bytes.data())),
        Field::Date(days) => cell.push_str(&rfc3339(i64::from(days) * DAY)),
        Field::TimestampMillis(time) => cell.push_str(&rfc3339(time / 1000)),
        Field::TimestampMicros(time) => cell.push_str(&rfc3339(time / 1_000_000)),
        Field::Long(time) if is_nanosecond_timestamp(column) => {
            cell.push_str(&rfc3339(time / 1_000_000_000))
        }
        Field::Double(number) => _ = write!(cell, "{number:.12}"),
        Field::Float(number) => _ = write!(cell, "{number}"),
        ref other => _ = write!(cell, "{other}"),
    }
}

fn is_nanosecond_timestamp(column: &Type) -> bool {
    let logical_type = column.get_basic_info().logical_type_ref();
    matches!(logical_type, Some(LogicalType::Timestamp(time)) if time.unit == TimeUnit::NANOS)
}
