//! Reads the parts of a cloud's bill from disk: CSV, gzip or Parquet.

use std::cell::Cell;
use std::fmt::Write;
use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Once};

use anyhow::{Result, bail};
use flate2::read::MultiGzDecoder;
use indicatif::ProgressBar;
use parquet::basic::{LogicalType, TimeUnit};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::schema::types::Type;
use slicebook_accounting::bill::{BillError, BillHeader, BillReader, CloudBill};
use slicebook_model::time::{DAY, rfc3339};

#[derive(Default)]
pub struct BillFileReader {
    reader: BillReader,
}

impl BillFileReader {
    /// Advances `progress` by the file's length.
    pub fn read(&mut self, mut file: File, progress: &ProgressBar) -> Result<()> {
        let length = file.metadata()?.len();
        let mut start = Vec::new();
        file.rewind()?;
        (&file).take(4).read_to_end(&mut start)?;
        file.rewind()?;
        self.reader.begin_part();
        let done = progress.position();
        let open = || {
            (&file).rewind()?;
            progress.set_position(done);
            Ok(BufReader::with_capacity(1 << 16, progress.wrap_read(&file)))
        };
        match start[..] {
            [b'P', b'A', b'R', b'1', ..] => {
                unless_it_panics(|| self.read_parquet(file, length, progress))?
            }
            [b'P', b'K', ..] => {
                bail!("it is a ZIP file or a workbook. Unpack it, or export the bill as CSV.")
            }
            [0x1f, 0x8b, ..] => self.reader.read_csv(|| open().map(MultiGzDecoder::new))?,
            _ => self.reader.read_csv(open)?,
        }
        Ok(())
    }

    fn read_parquet(
        &mut self,
        file: File,
        length: u64,
        progress: &ProgressBar,
    ) -> Result<(), BillError> {
        let damaged = |error: parquet::errors::ParquetError| BillError::Damaged(error.to_string());
        let file = SerializedFileReader::new(file).map_err(damaged)?;
        let schema = file.metadata().file_metadata().schema();
        let rows = file.metadata().file_metadata().num_rows().max(1) as u64;
        let all = schema.get_fields();
        let mut places: Vec<usize> =
            BillHeader::of(all.iter().map(|field| field.name()))?.columns().collect();
        places.sort_unstable();
        let wanted: Vec<Arc<Type>> = places.into_iter().map(|place| all[place].clone()).collect();
        let header = BillHeader::of(wanted.iter().map(|field| field.name()))?;
        let projection = Type::group_type_builder(schema.name())
            .with_fields(wanted.clone())
            .build()
            .map_err(damaged)?;
        let mut cells = vec![String::new(); wanted.len()];
        let start = progress.position();
        for (number, row) in (1..).zip(file.get_row_iter(Some(projection)).map_err(damaged)?) {
            for ((cell, kind), (_, field)) in
                cells.iter_mut().zip(&wanted).zip(row.map_err(damaged)?.get_column_iter())
            {
                spell(field, kind, cell);
            }
            self.reader.read_row(number, &header, |place| &cells[place])?;
            progress.set_position(start + (length as f64 * number as f64 / rows as f64) as u64);
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Vec<CloudBill>, BillError> {
        self.reader.finish()
    }
}

/// The Parquet reader trusts a file's lengths and indexes, and panics where they are damaged.
fn unless_it_panics(read: impl FnOnce() -> Result<(), BillError>) -> Result<(), BillError> {
    thread_local!(static IS_EXPECTED: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_EXPECTED.get() {
                report(panic);
            }
        }));
    });
    IS_EXPECTED.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(read));
    IS_EXPECTED.set(false);
    outcome.unwrap_or_else(|_| Err(BillError::Damaged("its Parquet is damaged".into())))
}

fn spell(field: &Field, kind: &Type, cell: &mut String) {
    let counts_nanoseconds = matches!(kind.get_basic_info().logical_type_ref(), Some(LogicalType::Timestamp(time)) if time.unit == TimeUnit::NANOS);
    cell.clear();
    match *field {
        Field::Null => {}
        Field::Str(ref text) => cell.push_str(text),
        Field::Bytes(ref bytes) => cell.push_str(&String::from_utf8_lossy(bytes.data())),
        Field::Date(days) => cell.push_str(&rfc3339(i64::from(days) * DAY)),
        Field::TimestampMillis(time) => cell.push_str(&rfc3339(time / 1000)),
        Field::TimestampMicros(time) => cell.push_str(&rfc3339(time / 1_000_000)),
        Field::Long(time) if counts_nanoseconds => cell.push_str(&rfc3339(time / 1_000_000_000)),
        Field::Double(number) => _ = write!(cell, "{number:.12}"),
        Field::Float(number) => _ = write!(cell, "{number}"),
        ref other => _ = write!(cell, "{other}"),
    }
}
