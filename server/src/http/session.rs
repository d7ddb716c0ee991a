//! Signing in and out. A cookie holds only a random secret, which no script can read.

use std::sync::Arc;

use axum::Json;
use axum::body::{Body, to_bytes};
use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, StatusCode, Uri, header};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use slicebook_accounting::report::Scope;
use slicebook_api::office::{Identity, Role, Session};
use slicebook_model::time::Timestamp;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use super::access::{scope_of, unknown_token};
use super::input::parameter;
use super::page::notice;
use super::{AppState, HttpError, SharedState, internal_error};
use crate::access::{OidcProvider, SignInAttempt};
use crate::store::{Principal, SESSION_SECONDS, secret_hash};

pub const SESSION_COOKIE: &str = "slicebook";
const ATTEMPT_COOKIE: &str = "slicebook_attempt";
const ATTEMPT_SECONDS: Timestamp = 600;
const TOKEN_BYTES_MAX: usize = 1024;
/// A cookie holds 4 kB.
const BACK_BYTES_MAX: usize = 2000;

static ASKING: Semaphore = Semaphore::const_new(16);

pub fn cookie<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let pairs = headers
        .get_all(header::COOKIE)
        .iter()
        .filter_map(|line| line.to_str().ok())
        .flat_map(|line| line.split(';'));
    pairs.into_iter().find_map(|pair| pair.trim().strip_prefix(name)?.strip_prefix('='))
}

impl AppState {
    /// Without a path it holds for the API's, wherever the server is mounted.
    fn set_cookie(
        &self,
        request: &HeaderMap,
        name: &str,
        value: &str,
        seconds: Timestamp,
    ) -> (HeaderName, String) {
        let is_https = match request.get(header::ORIGIN) {
            Some(origin) => origin.as_bytes().starts_with(b"https:"),
            None => self.access.public_url.as_ref().is_some_and(|url| url.scheme() == "https"),
        };
        // The attempt must come back with the provider's redirect, which is from another site.
        let same_site = if name == ATTEMPT_COOKIE { "Lax" } else { "Strict" };
        let secure = if is_https { "; Secure" } else { "" };
        (
            header::SET_COOKIE,
            format!("{name}={value}; Max-Age={seconds}; HttpOnly; SameSite={same_site}{secure}"),
        )
    }

    /// Begins a session, and gives the header that sets its cookie.
    pub(super) async fn sign_in(
        &self,
        request: &HeaderMap,
        principal: &Principal,
    ) -> Result<(HeaderName, String), HttpError> {
        let secret = self.store.begin_session(principal).await.map_err(internal_error)?;
        Ok(self.set_cookie(request, SESSION_COOKIE, &secret, SESSION_SECONDS))
    }

    /// Anyone can cause these calls, so only a few run at once.
    async fn ask_provider<T: Send + 'static>(
        self: &Arc<Self>,
        ask: impl FnOnce(&OidcProvider) -> T + Send + 'static,
    ) -> Result<T, HttpError> {
        let turn = ASKING.try_acquire().map_err(|_| {
            HttpError(StatusCode::TOO_MANY_REQUESTS, "many are signing in. Try again.".into())
        })?;
        let server = self.clone();
        spawn_blocking(move || (server.provider().map(ask), turn).0)
            .await
            .map_err(internal_error)?
    }

    fn provider(&self) -> Result<&OidcProvider, HttpError> {
        self.access.provider.as_ref().ok_or_else(|| {
            HttpError(
                StatusCode::NOT_FOUND,
                "this server has no OpenID provider. Sign in with a token.".into(),
            )
        })
    }
}

pub async fn show(State(server): SharedState, request: Parts) -> Result<Json<Session>, HttpError> {
    let caller = server.caller(&request).await?.map(|caller| Identity {
        is_admin: caller.role == Role::Admin,
        is_confined: caller.role.scope() != Some(Scope::Everything),
        is_local: caller.is_local(),
        name: caller.name,
    });
    Ok(Json(Session { caller, has_provider: server.access.provider.is_some() }))
}

pub async fn with_token(
    State(server): SharedState,
    headers: HeaderMap,
    body: Body,
) -> Result<impl IntoResponse, HttpError> {
    let body = to_bytes(body, TOKEN_BYTES_MAX).await.unwrap_or_default();
    let token = str::from_utf8(&body).unwrap_or_default().trim();
    scope_of(&server.holder_of(token).await?.ok_or_else(unknown_token)?)?;
    Ok((
        StatusCode::NO_CONTENT,
        [server.sign_in(&headers, &Principal::Token { hash: secret_hash(token) }).await?],
    ))
}

pub async fn end(
    State(server): SharedState,
    headers: HeaderMap,
) -> Result<impl IntoResponse, HttpError> {
    if let Some(secret) = cookie(&headers, SESSION_COOKIE) {
        server.store.end_session(secret).await.map_err(internal_error)?;
    }
    Ok((StatusCode::NO_CONTENT, [server.set_cookie(&headers, SESSION_COOKIE, "", 0)]))
}

/// The cause may tell of the server's network, so it goes to the log alone.
fn failed(status: StatusCode, error: &anyhow::Error) -> Response {
    tracing::warn!("a sign-in failed: {error:#}");
    notice(
        status,
        "Signing in failed",
        "Go back to Slicebook and try again. If it fails again, the server's log says why.",
    )
}

pub async fn begin(
    State(server): SharedState,
    headers: HeaderMap,
    uri: Uri,
) -> Result<Response, HttpError> {
    let back =
        parameter(&uri, "back").filter(|back| back.len() <= BACK_BYTES_MAX).unwrap_or_default();
    let (url, attempt) = match server.ask_provider(|provider| provider.begin(back)).await? {
        Ok(begun) => begun,
        Err(error) => return Ok(failed(StatusCode::BAD_GATEWAY, &error)),
    };
    let attempt =
        BASE64_URL_SAFE_NO_PAD.encode(serde_json::to_vec(&attempt).map_err(internal_error)?);
    Ok((
        [server.set_cookie(&headers, ATTEMPT_COOKIE, &attempt, ATTEMPT_SECONDS)],
        Redirect::to(url.as_str()),
    )
        .into_response())
}

pub async fn finish(
    State(server): SharedState,
    headers: HeaderMap,
    uri: Uri,
) -> Result<Response, HttpError> {
    let provider = server.provider()?;
    let attempt = cookie(&headers, ATTEMPT_COOKIE).and_then(|packed| {
        serde_json::from_slice::<SignInAttempt>(&BASE64_URL_SAFE_NO_PAD.decode(packed).ok()?).ok()
    });
    let (Some(attempt), Some(state), Some(code), Some(mut back)) = (
        attempt,
        parameter(&uri, "state"),
        parameter(&uri, "code"),
        server.access.public_url.clone(),
    ) else {
        let said: Option<String> =
            parameter(&uri, "error").map(|error| error.chars().take(100).collect());
        return Ok(failed(
            StatusCode::BAD_REQUEST,
            &anyhow::anyhow!("its cookie or its code is missing. The provider said {said:?}"),
        ));
    };
    back.set_query(Some(attempt.back.trim_start_matches('?')).filter(|query| !query.is_empty()));
    let person =
        match server.ask_provider(move |provider| provider.finish(attempt, &state, &code)).await? {
            Ok(Principal::Person { groups, .. }) if provider.roles.of(&groups).is_none() => {
                return Ok(notice(
                    StatusCode::FORBIDDEN,
                    "You have no access",
                    "None of your groups has a role in Slicebook. Ask its admin for one.",
                ));
            }
            Ok(person) => person,
            Err(error) => return Ok(failed(StatusCode::BAD_REQUEST, &error)),
        };
    let cookies = [
        server.sign_in(&headers, &person).await?,
        server.set_cookie(&headers, ATTEMPT_COOKIE, "", 0),
    ];
    Ok((AppendHeaders(cookies), Redirect::to(back.as_str())).into_response())
}
