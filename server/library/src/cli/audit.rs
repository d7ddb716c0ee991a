//! `slicebook audit`: prints which pods a device was allocated to, and who used it.

use anyhow::Result;
use clap::Args;
use slicebook_api::{AuditLog, Endpoint};
use slicebook_model::time::{Zone, rfc3339};
use slicebook_render::findings::entry_words;

use super::options::set_parameter;
use super::output::{ListFormat, local_time, pretty_json, print, text_table};
use super::source::SourceOptions;

/// The options of `slicebook audit`.
#[derive(Args)]
pub struct AuditCommand {
    /// A node's name, a GPU as NODE/0, or the UUID of a GPU or a MIG device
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
    format: ListFormat,
}

impl AuditCommand {
    pub async fn run(self) -> Result<()> {
        let mut address = self.source.address()?;
        address.set("device", &self.device)?;
        set_parameter(&mut address, "filter", &self.filter)?;
        let zone = Zone::named(address.costs.tz.as_deref())?;
        if let Some(at) = &self.at {
            let time = zone.parse(at)?;
            address = address.between([rfc3339(time).into(), rfc3339(time + 1).into()]);
        }
        let audit: AuditLog = self.source.fetch_json(Endpoint::Audit, address).await?;
        print(&match self.format {
            ListFormat::Table => table(&audit, &zone),
            ListFormat::Csv => audit.to_csv(),
            ListFormat::Json => pretty_json(&audit)?,
        })
    }
}

fn table(audit: &AuditLog, zone: &Zone) -> String {
    if audit.entries.is_empty() {
        return "No node of that name is known in this period.\n".into();
    }
    let headings = [&format!("from ({})", zone.name()), "to", "view", "owner", "what"];
    let rows = audit.entries.iter().map(|entry| {
        vec![
            local_time(&entry.from, zone, "%F %T"),
            local_time(&entry.to, zone, "%F %T"),
            entry.view.name().into(),
            entry.owner.as_deref().unwrap_or_default().into(),
            entry_words(entry),
        ]
    });
    text_table(&headings, headings.len(), rows) + "\n"
}
