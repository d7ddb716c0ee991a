//! `slicebook audit`

use anyhow::Result;
use clap::Args;
use slicebook_analysis::findings::audit::AuditEntry;
use slicebook_api::{self as answer, Endpoint, RequestUrl};
use slicebook_model::time::{Zone, rfc3339};

use super::findings::Format;
use super::source::SourceOptions;
use super::table::listing;

#[derive(Args)]
pub struct AuditCommand {
    /// A node's name, a card as NODE/0, or the UUID of a card or a MIG device
    #[arg(long, env = "SLICEBOOK_DEVICE", value_name = "NAME")]
    device: String,
    /// One moment, in place of --from and --to [default: the last day]
    #[arg(long, env = "SLICEBOOK_AT", value_name = "T", conflicts_with_all = ["from", "to"])]
    at: Option<String>,
    /// Such as "cluster = production", where several clusters have a node of that name
    #[arg(long, env = "SLICEBOOK_FILTER", value_name = "EXPR")]
    filter: Option<String>,
    #[command(flatten)]
    source: SourceOptions,
    #[arg(long, env = "SLICEBOOK_FORMAT", default_value = "table", ignore_case = true)]
    format: Format,
}

impl AuditCommand {
    pub async fn run(self) -> Result<()> {
        let mut query = self.source.query()?;
        query.set("device", &self.device)?;
        self.filter.iter().try_for_each(|filter| query.set("filter", filter))?;
        let zone = Zone::named(query.costs.tz.as_deref())?;
        if let Some(at) = &self.at {
            let time = zone.parse(at)?;
            query = query.between([time, time + 1].map(|time| rfc3339(time).into()));
        }
        let body =
            self.source.ask(&RequestUrl { endpoint: Endpoint::Audit, address: query }).await?;
        let audit: answer::AuditLog = super::source::read(&body)?;
        let local = |time: &String| {
            zone.parse(time).map_or_else(|_| time.clone(), |time| zone.format(time, "%F %T"))
        };
        let line = |entry: &AuditEntry| {
            let owner = entry.owner.as_deref().unwrap_or_default();
            vec![
                local(&entry.from),
                local(&entry.to),
                entry.view.name().into(),
                owner.into(),
                slicebook_render::findings::entry_words(entry),
            ]
        };
        super::print(&match self.format {
            Format::Table if audit.entries.is_empty() => {
                "No node of that name is known in this period.\n".into()
            }
            Format::Table => {
                listing(
                    &[&format!("from ({})", zone.name()), "to", "view", "owner", "what"],
                    5,
                    audit.entries.iter().map(line),
                ) + "\n"
            }
            Format::Csv => audit.to_csv(),
            Format::Json => serde_json::to_string_pretty(&audit)? + "\n",
        })
    }
}
