//! `slicebook token`: creates, lists and revokes access tokens.

use anyhow::{Result, ensure};
use clap::{ArgGroup, Args, Subcommand};
use slicebook_accounting::report::KnownValues;
use slicebook_api::auth::{NewToken, Role};
use slicebook_model::text::printable;

use super::options::{DatabaseOptions, change_author};
use super::output::print_note;
use crate::cost_model_cache::{PriceOverrides, load_cost_model};
use crate::store::{CredentialKind, Store};

/// The options of `slicebook token`.
#[derive(Args)]
pub struct TokenCommand {
    #[command(subcommand)]
    action: TokenAction,
    #[command(flatten)]
    database: DatabaseOptions,
}

#[derive(Subcommand)]
enum TokenAction {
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
    /// List each token's id, creation time, name and role
    List,
    /// End a token, and its sessions, at once
    Revoke { id: String },
}

impl TokenCommand {
    pub async fn run(self) -> Result<()> {
        let store = self.database.open().await?;
        match self.action {
            TokenAction::Create { admin, filter, cluster, name, .. } => {
                let role = match cluster {
                    Some(cluster) => Role::Collector { cluster: cluster.into() },
                    None if admin => Role::Admin,
                    None => Role::Viewer { filter },
                };
                create(&store, &name, role).await?;
            }
            TokenAction::List => list(&store).await?,
            TokenAction::Revoke { id } => revoke(&store, &id).await?,
        }
        store.close().await;
        Ok(())
    }
}

async fn create(store: &Store, name: &str, role: Role) -> Result<()> {
    let role = role.validated().map_err(anyhow::Error::msg)?;
    let token = store.create_token(&NewToken { name: name.into(), role }, &change_author()).await?;
    println!("{}", token.secret.as_deref().unwrap_or_default());
    let Role::Viewer { filter } = &token.role else {
        return Ok(());
    };
    if filter.is_some() {
        let cost_model = load_cost_model(store, &PriceOverrides::default()).await?;
        let mut known = KnownValues::new(&cost_model, crate::now());
        if let Some(warning) = token.with_filter_warning(&mut known).remark {
            print_note(&warning);
        }
    }
    if !store.has_admin().await? {
        print_note("Everyone now needs a token, also on this machine. Make your own with --admin.");
    }
    Ok(())
}

async fn list(store: &Store) -> Result<()> {
    for token in store.tokens().await? {
        let line = format!("{}  {}  {}: {}", token.id, token.created, token.name, token.role);
        println!("{}", printable(&line));
    }
    Ok(())
}

async fn revoke(store: &Store, id: &str) -> Result<()> {
    let existed = store.revoke(CredentialKind::Token, id, &change_author()).await?;
    ensure!(existed, "no token has that id. `slicebook token list` shows them");
    println!("Revoked.");
    Ok(())
}
