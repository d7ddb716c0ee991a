//! The small groups of options that several commands share: the database, dates and selection.

use anyhow::{Context, Result};
use clap::Args;
use clap::builder::PossibleValuesParser;
use slicebook_accounting::report::{RangePreset, ReportError};
use slicebook_model::time::{Span, Zone};
use slicebook_render::Address;

use crate::store::{DatabaseLocation, Store};

/// Which database to use.
#[derive(Args)]
pub struct DatabaseOptions {
    /// sqlite://PATH or postgres://USER@HOST/NAME [default: slicebook/slicebook.db in your data
    /// folder]
    #[arg(
        long,
        env = "SLICEBOOK_DATABASE",
        value_name = "URL",
        hide_env_values = true,
        global = true
    )]
    database: Option<String>,
}

impl DatabaseOptions {
    pub fn is_given(&self) -> bool {
        self.database.is_some()
    }

    pub fn location(&self) -> Result<DatabaseLocation> {
        DatabaseLocation::from_url(self.database.as_deref())
    }

    pub async fn open(&self) -> Result<Store> {
        Store::open(&self.location()?).await
    }
}

/// A period, and the time zone that it is given in.
#[derive(Args)]
pub struct DateOptions {
    /// The start: a date, or an RFC 3339 time
    #[arg(long, env = "SLICEBOOK_FROM", value_name = "T")]
    pub from: Option<String>,
    /// The end, which is not included
    #[arg(long, env = "SLICEBOOK_TO", value_name = "T")]
    pub to: Option<String>,
    /// The time zone of dates, bins and usage sheets, such as Europe/Berlin [default: UTC]
    #[arg(long, env = "SLICEBOOK_TZ", value_name = "ZONE")]
    pub tz: Option<String>,
}

impl DateOptions {
    pub fn zone(&self) -> Result<Zone> {
        Ok(Zone::named(self.tz.as_deref())?)
    }

    /// An end that is not given is that of [`Span::ALWAYS`].
    pub fn span(&self) -> Result<Span> {
        let zone = self.zone()?;
        let mut span = Span::ALWAYS;
        if let Some(from) = &self.from {
            span.start = zone.parse(from).context("--from")?;
        }
        if let Some(to) = &self.to {
            span.end = zone.parse(to).context("--to")?;
        }
        if span.seconds() == 0 {
            return Err(ReportError::EmptyPeriod.into());
        }
        Ok(span)
    }
}

/// What a report counts, and how it is grouped.
#[derive(Args)]
pub struct SelectionOptions {
    /// What to count, such as "category = gpu and namespace like 'ml-%'"
    #[arg(long, env = "SLICEBOOK_FILTER", value_name = "EXPR")]
    filter: Vec<String>,
    /// A dimension, such as namespace, workload, gpu_model or label:team. Repeat it for more
    #[arg(long, env = "SLICEBOOK_GROUP_BY", value_name = "DIM")]
    group_by: Vec<String>,
    /// In place of dates: a period that moves with the calendar, or `now` for the run rate
    #[arg(
        long,
        env = "SLICEBOOK_RANGE",
        value_parser = PossibleValuesParser::new(RangePreset::NAMES),
        ignore_case = true
    )]
    range: Option<String>,
}

impl SelectionOptions {
    pub fn apply_to(&self, address: &mut Address) -> Result<()> {
        set_parameter(address, "filter", &self.filter)?;
        set_parameter(address, "group_by", &self.group_by)?;
        set_parameter(address, "range", &self.range)
    }
}

/// Sets a parameter once for each value that its option was given, if any.
pub fn set_parameter<'a>(
    address: &mut Address,
    name: &str,
    values: impl IntoIterator<Item = &'a String>,
) -> Result<()> {
    for value in values {
        address.set(name, value)?;
    }
    Ok(())
}

/// Who the change log names for a change from the command line.
pub fn change_author() -> String {
    match std::env::var("USER") {
        Ok(name) => format!("{name}, on the command line"),
        Err(_) => "The command line".into(),
    }
}
