//! `slicebook token`

use anyhow::{Result, anyhow, ensure};
use clap::{ArgGroup, Args, Subcommand};
use slicebook_accounting::report::KnownValues;
use slicebook_api::office::{NewToken, Role};

use super::input::DatabaseOptions;
use super::{printable, user};
use crate::cost_model_cache::{PriceOverrides, load_cost_model};
use crate::store::{CredentialKind, Store};

#[derive(Args)]
pub struct TokenCommand {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    database: DatabaseOptions,
}

#[derive(Subcommand)]
enum Action {
    /// Print a new token. Only its hash is stored, so it cannot be shown again
    #[command(group = ArgGroup::new("role").required(true))]
    Create {
        /// It can read and change everything
        #[arg(long, group = "role")]
        admin: bool,
        /// It can read
        #[arg(long, group = "role")]
        viewer: bool,
        /// All that the viewer can read, such as "owner = search"
        #[arg(long, value_name = "EXPR", conflicts_with_all = ["admin", "cluster"])]
        filter: Option<String>,
        /// It can deliver for this cluster, and read nothing
        #[arg(long, value_name = "NAME", group = "role")]
        cluster: Option<String>,
        /// Whose it is, or what it is for
        #[arg(long, default_value = "Unnamed")]
        name: String,
    },
    /// List each token's id, creation, name and role
    List,
    /// End a token, and its sessions, at once
    Revoke { id: String },
}

impl TokenCommand {
    pub async fn run(self) -> Result<()> {
        let store = Store::open(&self.database.location()?).await?;
        match self.action {
            Action::Create { admin, filter, cluster, name, .. } => {
                let role = match cluster {
                    Some(cluster) => Role::Collector { cluster: cluster.into() },
                    None if admin => Role::Admin,
                    None => Role::Viewer { filter },
                };
                let token = NewToken {
                    name: name.into(),
                    role: role.validated().map_err(|cause| anyhow!(cause))?,
                };
                let token = store.create_token(&token, &user()).await?;
                println!("{}", token.secret.as_deref().unwrap_or_default());
                if let Role::Viewer { filter: Some(_) } = token.role {
                    let cost_model = load_cost_model(&store, &PriceOverrides::default()).await?;
                    let remark = token
                        .clone()
                        .with_filter_warning(&mut KnownValues::new(&cost_model, crate::now()))
                        .remark;
                    for remark in remark.iter() {
                        eprintln!("note: {}", printable(remark));
                    }
                }
                if matches!(token.role, Role::Viewer { .. }) && !store.has_admin().await? {
                    eprintln!(
                        "note: Everyone now needs a token, also on this machine. Make your own with --admin."
                    );
                }
            }
            Action::List => {
                for token in store.tokens().await? {
                    println!(
                        "{}",
                        printable(&format!(
                            "{}  {}  {}: {}",
                            token.id, token.created, token.name, token.role
                        ))
                    );
                }
            }
            Action::Revoke { id } => {
                ensure!(
                    store.revoke(CredentialKind::Token, &id, &user()).await?,
                    "no token has that id. `slicebook token list` shows them"
                );
                println!("Revoked.");
            }
        }
        store.close().await;
        Ok(())
    }
}
