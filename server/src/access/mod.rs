//! Who is asking, and what role that gives them.

mod groups;
mod provider;

use std::collections::HashMap;

use anyhow::Result;
use slicebook_api::office::{NewToken, Role};
use slicebook_model::text::Text;
use tokio::sync::Mutex;
use url::Url;

use crate::store::{Principal, Store};
pub use provider::{OidcOptions, OidcProvider, SignInAttempt};

pub struct AccessControl {
    /// Nobody else can reach the server, so those who come straight to it need not sign in until some person has a token.
    /// Delivering always needs a token.
    pub is_open: bool,
    /// It ends in a slash.
    pub public_url: Option<Url>,
    /// Tokens from the server's options, by their hashes.
    pub configured_tokens: HashMap<String, Role>,
    pub provider: Option<OidcProvider>,
    /// Held while a first admin's token is made.
    pub making_admin: Mutex<()>,
}

#[derive(Clone)]
pub struct Caller {
    /// It stays the same from one sign-in to the next.
    pub id: String,
    pub name: Text,
    pub role: Role,
}

const LOCAL: &str = "local";

impl Caller {
    pub fn local() -> Caller {
        Caller {
            id: LOCAL.into(),
            name: "Someone on the server's machine".into(),
            role: Role::Admin,
        }
    }

    pub fn is_local(&self) -> bool {
        self.id == LOCAL
    }
}

impl AccessControl {
    pub async fn caller(&self, store: &Store, principal: Principal) -> Result<Option<Caller>> {
        Ok(match principal {
            Principal::Token { hash } => {
                let named = match self.configured_tokens.get(&hash) {
                    Some(role) => Some(("The token in the server's options".into(), role.clone())),
                    None => store.token(&hash).await?.map(|token| {
                        (format!("{} (token {})", token.name, token.id).into(), token.role)
                    }),
                };
                named.map(|(name, role)| Caller { id: format!("token {hash}"), name, role })
            }
            Principal::Person { id, name, groups } => self
                .provider
                .as_ref()
                .and_then(|provider| provider.roles.of(&groups))
                .map(|role| Caller { id, name, role }),
        })
    }

    /// Makes an admin's token if nobody could otherwise be one, and tells it to `say`.
    pub async fn ensure_admin(&self, store: &Store, say: impl FnOnce(String)) -> Result<()> {
        let _turn = self.making_admin.lock().await;
        let is_admin = |role: &Role| *role == Role::Admin;
        let has_one = self.configured_tokens.values().any(is_admin)
            || self.provider.as_ref().is_some_and(|provider| provider.roles.has_admins())
            || store.has_admin().await?;
        if !has_one {
            let token = store
                .create_token(
                    &NewToken { name: "First admin".into(), role: Role::Admin },
                    "The server",
                )
                .await?;
            say(format!(
                "Sign in with this token, which is not shown again: {}",
                token.secret.unwrap_or_default()
            ));
        }
        Ok(())
    }
}
