//! Reads the files that a command names, within limits and with progress.

use std::fs::File;
use std::io::{IsTerminal, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use flate2::read::MultiGzDecoder;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use slicebook_accounting::price::is_sheet_name;
use slicebook_accounting::sheet::SHEET_BYTES_MAX;
use slicebook_analysis::efficiency::usage_csv;
use slicebook_model::cluster::{ClusterObject, DumpLoader, ReadError};
use slicebook_model::encoding::BinaryFormat;
use slicebook_model::text::printable;

const DUMP_BYTES_MAX: u64 = 2 << 30;
/// Samples shrink to a thirtieth at best. What shrinks far more is no usage sheet, and would only
/// fill the memory.
const COMPRESSION_RATIO_MAX: u64 = 200;

/// Reads a file and parses it. An error of either step names the file.
///
/// One byte more than the limit is read, so that `parse` can tell a file that is over it.
pub fn parse_file<T, E: Into<anyhow::Error>>(
    path: &Path,
    limit: usize,
    parse: impl FnOnce(&[u8]) -> Result<T, E>,
) -> Result<T> {
    read_up_to(path, limit)
        .and_then(|bytes| parse(&bytes).map_err(Into::into))
        .with_context(|| path.display().to_string())
}

fn read_up_to(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Whether a file's name says that it is a sheet, perhaps gzipped, and not a dump.
pub fn is_sheet(path: &Path) -> bool {
    is_sheet_name(path.to_string_lossy().to_lowercase().trim_end_matches(".gz"))
}

/// Reads a usage sheet, and unpacks it if it is gzipped. It can be one byte over the limit.
pub fn read_usage_sheet(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = read_up_to(path, usage_csv::BYTES_MAX)?;
    if BinaryFormat::sniff(&bytes) == Some(BinaryFormat::Gzip) {
        bytes = gunzip(&bytes, usage_csv::BYTES_MAX)?;
    }
    let head = &bytes[..bytes.len().min(1 << 16)];
    ensure!(
        !usage_csv::looks_like_prices(head),
        "this looks like a price file. Give it as --prices {}",
        path.display()
    );
    Ok(bytes)
}

fn gunzip(packed: &[u8], limit: usize) -> Result<Vec<u8>> {
    let plausible_bytes = SHEET_BYTES_MAX as u64 + packed.len() as u64 * COMPRESSION_RATIO_MAX;
    let mut bytes = Vec::new();
    MultiGzDecoder::new(packed)
        .take(plausible_bytes.min(limit as u64) + 1)
        .read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= plausible_bytes,
        "it unpacks to more than {COMPRESSION_RATIO_MAX} times its size, which no sheet of \
         samples does. If it is one, unpack it first"
    );
    Ok(bytes)
}

/// A dump of Kubernetes objects, and the cluster that it is from.
pub struct DumpFile<'a> {
    pub cluster: &'a str,
    /// `-` is standard input.
    path: &'a Path,
}

impl<'a> DumpFile<'a> {
    /// Reads `CLUSTER=FILE` or `FILE`. A file whose own name has `=` in it is taken whole.
    pub fn from_argument(argument: &'a Path, default_cluster: &'a str) -> DumpFile<'a> {
        if let Some((cluster, file)) = argument.to_str().and_then(|text| text.split_once('='))
            && !argument.exists()
            && !cluster.contains(std::path::is_separator)
        {
            return DumpFile { cluster, path: Path::new(file) };
        }
        DumpFile { cluster: default_cluster, path: argument }
    }

    /// Adds the dump to `loader`, and shows each object to `observe`.
    pub fn read_into(
        &self,
        loader: &mut DumpLoader,
        observe: impl FnMut(&ClusterObject),
    ) -> Result<()> {
        let name =
            if self.is_stdin() { "standard input".into() } else { self.path.display().to_string() };
        let (source, progress) = self.open().context(name.clone())?;
        let progress =
            progress.with_message(printable(&name)).with_finish(ProgressFinish::AndClear);
        loader.read(self.cluster, progress.wrap_read(source), DUMP_BYTES_MAX, observe).context(name)
    }

    fn is_stdin(&self) -> bool {
        self.path == Path::new("-")
    }

    fn open(&self) -> Result<(Box<dyn Read>, ProgressBar)> {
        if self.is_stdin() {
            ensure!(
                !std::io::stdin().is_terminal(),
                "nothing is piped in. Try `kubectl get nodes,pods,namespaces -A -o json | \
                 slicebook report -`"
            );
            let style = ProgressStyle::with_template("{msg} {bytes}")?;
            let progress = ProgressBar::no_length().with_style(style);
            return Ok((Box::new(std::io::stdin().lock()), progress));
        }
        let file = File::open(self.path)?;
        let length = file.metadata()?.len();
        if length > DUMP_BYTES_MAX {
            bail!(ReadError::TooLarge(DUMP_BYTES_MAX));
        }
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}")?;
        Ok((Box::new(file), ProgressBar::new(length).with_style(style)))
    }
}
