//! Decides which role a token or a signed-in person has.

mod claims;
mod groups;
mod provider;

use std::collections::HashMap;

use anyhow::Result;
use slicebook_api::auth::{NewToken, Role};
use slicebook_model::text::Text;
use tokio::sync::Mutex;
use url::Url;

use crate::store::{Principal, Store};
pub use provider::{OidcOptions, OidcProvider, SignInAttempt};

const LOCAL_CALLER_ID: &str = "local";

/// A server's settings for who may use it.
pub struct AccessControl {
    /// Only this machine can reach the server, so direct requests need no token until some person
    /// has one. Delivering always needs a token.
    pub is_open: bool,
    /// Where people reach the server through a proxy. It ends in a slash.
    pub public_url: Option<Url>,
    /// Tokens from the server's options, by their hashes.
    pub configured_tokens: HashMap<String, Role>,
    pub provider: Option<OidcProvider>,
    /// Keeps concurrent requests from each making a first admin's token.
    pub first_admin_lock: Mutex<()>,
}

/// Who sent a request.
#[derive(Clone)]
pub struct Caller {
    /// Stays the same from one sign-in to the next.
    pub id: String,
    /// For the change log.
    pub name: Text,
    pub role: Role,
}

impl Caller {
    /// Someone who needs no token, because the server is open.
    pub fn local() -> Caller {
        Caller {
            id: LOCAL_CALLER_ID.into(),
            name: "Someone on the server's machine".into(),
            role: Role::Admin,
        }
    }

    pub fn is_local(&self) -> bool {
        self.id == LOCAL_CALLER_ID
    }
}

impl AccessControl {
    /// Looks up a principal's current role. `None` for an unknown token, or a person without one.
    pub async fn caller(&self, store: &Store, principal: Principal) -> Result<Option<Caller>> {
        match principal {
            Principal::Token { hash } => self.token_caller(store, &hash).await,
            Principal::Person { id, name, groups } => {
                let role =
                    self.provider.as_ref().and_then(|provider| provider.roles.role_for(&groups));
                Ok(role.map(|role| Caller { id, name, role }))
            }
        }
    }

    async fn token_caller(&self, store: &Store, hash: &str) -> Result<Option<Caller>> {
        let id = format!("token {hash}");
        if let Some(role) = self.configured_tokens.get(hash) {
            let name = "The token in the server's options".into();
            return Ok(Some(Caller { id, name, role: role.clone() }));
        }
        let Some(token) = store.token(hash).await? else {
            return Ok(None);
        };
        let name = format!("{} (token {})", token.name, token.id).into();
        Ok(Some(Caller { id, name, role: token.role }))
    }

    /// Makes an admin's token if nobody could otherwise be an admin, and passes it to `announce`.
    pub async fn ensure_admin(&self, store: &Store, announce: impl FnOnce(String)) -> Result<()> {
        let _guard = self.first_admin_lock.lock().await;
        let has_admin = self.configured_tokens.values().any(|role| *role == Role::Admin)
            || self.provider.as_ref().is_some_and(|provider| provider.roles.has_admins())
            || store.has_admin().await?;
        if has_admin {
            return Ok(());
        }
        let new_token = NewToken { name: "First admin".into(), role: Role::Admin };
        let secret = store.create_token(&new_token, "The server").await?.secret.unwrap_or_default();
        announce(format!("Sign in with this token, which is not shown again: {secret}"));
        Ok(())
    }
}
