//! Builds a cost model from the cluster dumps and price files that the user opened.

use std::error::Error;

use slicebook_accounting::cost_model::{CostModel, Provenance};
use slicebook_accounting::price::{PriceFile, looks_like_price_file, read_price_file};
use slicebook_accounting::sheet::SHEET_BYTES_MAX;
use slicebook_analysis::efficiency::usage_csv::is_usage_csv;
use slicebook_api::PageEdits;
use slicebook_api::worker_protocol::{BROWSER_FILE_BYTES_MAX, OpenFilesOptions, WorkerMessage};
use slicebook_model::cluster::{DumpLoader, Facts, ReadError};
use slicebook_model::text::Text;
use slicebook_model::time::{Span, Timestamp};
use web_sys::File;

use crate::file::{BlobReader, read_range, read_up_to_limit};
use crate::messages::post_to_page;

/// How much of a file's start is read to tell what kind of file it is.
const HEAD_BYTES: f64 = 4096.0;
const USAGE_IS_NOT_READ: &str =
    "usage is not read in the browser. Give it to `slicebook import` or `slicebook serve`.";

/// The data of the open files, and the settings that were made for them on the page.
pub struct LocalData {
    pub cost_model: CostModel,
    pub edits: PageEdits,
}

/// What has been read of the files so far.
struct Loader {
    dumps: DumpLoader,
    /// Each with its file's name.
    price_files: Vec<(String, PriceFile)>,
    bytes_done: f64,
    bytes_total: f64,
}

impl Loader {
    fn read(&mut self, file: &File, cluster: &Text) -> Result<(), Box<dyn Error>> {
        let head = read_range(file, 0.0, HEAD_BYTES)?;
        if looks_like_price_file(&file.name(), &head) {
            if is_usage_csv(&head) {
                return Err(USAGE_IS_NOT_READ.into());
            }
            let bytes = read_up_to_limit(file, SHEET_BYTES_MAX)?;
            self.price_files.push((file.name(), read_price_file(&bytes)?));
        } else {
            let reader = BlobReader::new(file, |bytes_read| {
                let fraction = (self.bytes_done + bytes_read) / self.bytes_total;
                post_to_page(&WorkerMessage::Progress(fraction));
            });
            self.dumps.read(cluster, reader, BROWSER_FILE_BYTES_MAX, |_| {})?;
        }
        self.bytes_done += file.size();
        Ok(())
    }
}

pub fn open_files(
    options: &OpenFilesOptions,
    files: &[File],
    now: Timestamp,
) -> Result<LocalData, Box<dyn Error>> {
    if let Some(file) = files.iter().find(|file| file.size() > BROWSER_FILE_BYTES_MAX as f64) {
        let error = ReadError::TooLarge(BROWSER_FILE_BYTES_MAX);
        return Err(format!("{}: {error} The command line takes larger ones.", file.name()).into());
    }
    let facts = if options.is_history { Facts::history() } else { Facts::snapshot(now) };
    let mut loader = Loader {
        dumps: DumpLoader::new(facts, Span::ALWAYS),
        price_files: Vec::new(),
        bytes_done: 0.0,
        bytes_total: files.iter().map(|file| file.size()).sum::<f64>().max(1.0),
    };
    for (file, cluster) in files.iter().zip(&options.clusters) {
        loader.read(file, cluster).map_err(|error| format!("{}: {error}", file.name()))?;
    }

    let earlier_edits: PageEdits = match &options.edits {
        Some(json) => serde_json::from_str(json)?,
        None => PageEdits::default(),
    };
    let earlier_settings = earlier_edits.settings();
    let names_currency = loader.price_files.iter().any(|(_, prices)| prices.currency.is_some());
    let edits = earlier_edits.with_price_files(loader.price_files)?;
    let cost_model = CostModel::open(loader.dumps.finish()?, edits.settings(), Provenance::Files)?;
    if cost_model.prices().currency() != earlier_settings.prices.currency() && !names_currency {
        cost_model.check_implied_currency()?;
    }
    Ok(LocalData { cost_model, edits })
}
