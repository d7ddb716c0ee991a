//! `slicebook token`

use anyhow::{Result, ensure};
use clap::{ArgGroup, Args, Subcommand};
use slicebook_engine::cluster::cluster_name;
use slicebook_engine::time::rfc3339;

use super::input::Database;
use crate::store::{Role, Store};

#[derive(Args)]
pub struct Token {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    database: Database,
}

#[derive(Subcommand)]
enum Action {
    /// Print a new token. Only its hash is stored, so it cannot be shown again
    #[command(group = ArgGroup::new("role").required(true))]
    Create {
        /// For the collectors of this cluster. It can read nothing
        #[arg(long, value_name = "NAME", group = "role")]
        cluster: Option<String>,
        /// For people and scripts. It can read everything, and change prices
        #[arg(long, group = "role")]
        admin: bool,
    },
    /// List each token's id, creation and role
    List,
    /// End a token at once
    Revoke { id: String },
}

impl Token {
    pub async fn run(self) -> Result<()> {
        let store = Store::open(&self.database.location()?).await?;
        match self.action {
            Action::Create { cluster, .. } => {
                let role = cluster.as_deref().map(cluster_name).transpose()?.map_or(Role::Admin, Role::Collector);
                println!("{}", store.create_token(&role, crate::now()).await?);
            }
            Action::List => {
                for (id, role, created) in store.tokens().await? {
                    let role = if let Role::Collector(cluster) = role {
                        format!("collector of {cluster}")
                    } else {
                        "admin".into()
                    };
                    println!("{id}  {}  {role}", rfc3339(created));
                }
            }
            Action::Revoke { id } => {
                ensure!(store.revoke_token(&id).await?, "no token has that id. `slicebook token list` shows them");
                println!("Revoked.");
            }
        }
        store.close().await;
        Ok(())
    }
}
