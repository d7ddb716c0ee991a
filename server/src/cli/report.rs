//! `slicebook report`

use std::io::{ErrorKind, Write};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{BoolishValueParser, PossibleValuesParser};
use clap::{Args, ValueEnum};
use slicebook_engine::answer::{Failure, Request, Response, Topic, answer};
use slicebook_engine::books::Books;
use slicebook_engine::report::{self, Bin, Query, Scope};

use super::input::{Dates, Input};
use super::{printable, table};
use crate::keeper::stored_books;
use crate::store::Store;

#[derive(Args)]
pub struct Report {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    dates: Dates,
    /// What to count, such as "category = gpu and namespace like 'ml-%'"
    #[arg(long, env = "SLICEBOOK_FILTER", value_name = "EXPR")]
    filter: Vec<String>,
    /// A dimension, such as namespace, workload, gpu_model or label:team. Repeat it for more
    #[arg(long, env = "SLICEBOOK_GROUP_BY", value_name = "DIM")]
    group_by: Vec<String>,
    /// Give each row once for each such period
    #[arg(long, env = "SLICEBOOK_BIN", value_parser = PossibleValuesParser::new(Bin::NAMES), ignore_case = true)]
    bin: Option<String>,
    /// Spread idle over the pods that held the same GPU model in the same cluster
    #[arg(long, env = "SLICEBOOK_SHARE_IDLE", value_parser = BoolishValueParser::new())]
    share_idle: bool,
    #[arg(long, env = "SLICEBOOK_FORMAT", default_value = "table", ignore_case = true)]
    format: Format,
    /// Ask a running server instead of the database
    #[arg(long, env = "SLICEBOOK_SERVER", value_name = "URL", hide_env_values = true)]
    server: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Csv,
    Json,
}

impl Report {
    pub async fn run(self) -> Result<()> {
        self.input.refuse_stray_cluster()?;
        let request = Request { topic: Topic::Report, query: self.query()? };
        let report = match &self.server {
            Some(server) if !self.input.has_files() => {
                ensure!(
                    self.input.overlay()?.0.is_empty(),
                    "a server uses its own prices. Leave out --prices and --currency, or set them on its Prices page"
                );
                from_server(server, &request)?
            }
            _ => {
                let books = self.books().await?;
                let Response::Report(report) = answer(&books, &Scope::Everything, &request, crate::now())? else {
                    unreachable!("a report was asked for")
                };
                // Freeing millions of pods one by one would only delay the exit.
                std::mem::forget(books);
                report
            }
        };
        let text = match self.format {
            Format::Table => table::render(&report),
            Format::Csv => report.to_csv(),
            Format::Json => serde_json::to_string_pretty(&report)? + "\n",
        };
        match std::io::stdout().write_all(text.as_bytes()) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                return Err(error).context("the report cannot be written");
            }
            _ => report.notes.iter().for_each(|note| eprintln!("note: {}", printable(&note.message))),
        }
        Ok(())
    }

    fn query(&self) -> Result<Query> {
        let Dates { from, to, tz } = &self.dates;
        let single = [("from", from), ("to", to), ("tz", tz), ("bin", &self.bin)]
            .into_iter()
            .filter_map(|(name, value)| Some((name, value.as_ref()?)));
        let repeated = self
            .filter
            .iter()
            .map(|value| ("filter", value))
            .chain(self.group_by.iter().map(|value| ("group_by", value)));
        let mut query = Query { share_idle: self.share_idle, ..Query::default() };
        single.chain(repeated).try_for_each(|(name, value)| query.set(name, value))?;
        Ok(query)
    }

    async fn books(&self) -> Result<Books> {
        let covered = self.dates.span()?;
        if self.input.has_files() {
            return self.input.books_of_files(covered);
        }
        let location = self.input.location()?;
        let nothing = format!(
            "there is nothing to report: no files were given, and {} holds no data. \
             Try `kubectl get nodes,pods,namespaces -A -o json | slicebook report -`, or `slicebook import`",
            location.0.display()
        );
        ensure!(location.0.exists(), nothing);
        let store = Store::open(&location).await?;
        ensure!(!store.imports().await?.is_empty(), nothing);
        let books = stored_books(&store, &self.input.overlay()?).await;
        store.close().await;
        books
    }
}

fn from_server(server: &str, request: &Request) -> Result<report::Report> {
    let config =
        ureq::Agent::config_builder().http_status_as_error(false).timeout_global(Some(Duration::from_secs(120)));
    let url = format!("{}/api/v1/{request}", server.trim_end_matches('/'));
    let reply = config.build().new_agent().get(&url).call();
    let mut reply =
        reply.context("the server cannot be reached. Check --server, which looks like http://127.0.0.1:8080")?;
    let body = reply.body_mut().with_config().limit(1 << 30).read_to_vec()?;
    if let Ok(Failure { error }) = serde_json::from_slice(&body) {
        bail!(error);
    }
    serde_json::from_slice(&body)
        .with_context(|| format!("the reply ({}) is not Slicebook's. Check --server", reply.status()))
}
