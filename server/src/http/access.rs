//! Who is asking. Only a server that nobody else can reach answers without a token.

use std::collections::HashMap;

use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use url::Url;

use super::{Refusal, Server, Shared, our_fault};
use crate::store::{Role, token_hash};

const COOKIE: &str = "slicebook=";
const TOKEN_BYTES_MAX: usize = 1024;

pub struct Access {
    /// Reading and editing need no token. Delivering always does.
    pub is_open: bool,
    pub public_url: Option<Url>,
    /// Tokens from the server's options, by their hashes.
    pub given: HashMap<String, Role>,
}

pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

fn cookie(headers: &HeaderMap) -> Option<&str> {
    let pairs =
        headers.get_all(header::COOKIE).iter().filter_map(|line| line.to_str().ok()).flat_map(|line| line.split(';'));
    pairs.into_iter().find_map(|pair| pair.trim().strip_prefix(COOKIE))
}

impl Server {
    pub(super) async fn role(&self, token: Option<&str>) -> Result<Option<Role>, Refusal> {
        let Some(hash) = token.map(token_hash) else { return Ok(None) };
        match (self.access.given.get(&hash), &self.database) {
            (None, Some((store, _))) => store.role(&hash).await.map_err(our_fault),
            (given, _) => Ok(given.cloned()),
        }
    }

    async fn check_admin(&self, token: Option<&str>) -> Result<(), Refusal> {
        let (status, cause) = match self.role(token).await? {
            Some(Role::Admin) => return Ok(()),
            Some(Role::Collector(_)) => (StatusCode::FORBIDDEN, "this is a collector's token, which can only deliver."),
            None if token.is_some() => (StatusCode::UNAUTHORIZED, "this server does not know that token."),
            None => (
                StatusCode::UNAUTHORIZED,
                "this server needs a token. Make one there with `slicebook token create --admin`.",
            ),
        };
        Err(Refusal(status, cause.into()))
    }
}

pub async fn admit_admins(State(server): Shared, request: Request, next: Next) -> Result<Response, Refusal> {
    if !server.access.is_open {
        let headers = request.headers();
        server.check_admin(bearer(headers).or_else(|| cookie(headers))).await?;
    }
    Ok(next.run(request).await)
}

/// Puts the token in the body into a cookie, which no script can read.
pub async fn sign_in(State(server): Shared, headers: HeaderMap, body: Body) -> Result<impl IntoResponse, Refusal> {
    let body = to_bytes(body, TOKEN_BYTES_MAX).await.unwrap_or_default();
    let token = str::from_utf8(&body).unwrap_or_default().trim();
    server.check_admin(Some(token)).await?;
    let is_https = headers.get(header::ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    // Without a path it holds for the API's, wherever the server is mounted.
    let cookie = format!("{COOKIE}{token}; HttpOnly; SameSite=Strict{}", if is_https { "; Secure" } else { "" });
    let headers: [(HeaderName, String); 1] = [(header::SET_COOKIE, cookie)];
    Ok((StatusCode::NO_CONTENT, headers))
}
