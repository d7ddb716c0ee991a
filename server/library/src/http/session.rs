//! Handlers that sign people in and out, with a token or through OpenID Connect.

use std::sync::Arc;

use anyhow::anyhow;
use axum::Json;
use axum::body::{Body, to_bytes};
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use axum_extra::extract::CookieJar;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::Deserialize;
use slicebook_accounting::report::Scope;
use slicebook_api::auth::{Identity, Role, Session};
use tokio::sync::Semaphore;

use super::auth::{scope_of, token_principal, unknown_token};
use super::cookies::{ATTEMPT_COOKIE, SESSION_COOKIE};
use super::error::{HttpError, internal_error, too_many_requests};
use super::page::notice;
use super::state::{AppState, SharedState};
use super::work_queue::run_blocking;
use crate::access::{OidcProvider, SignInAttempt};
use crate::store::Principal;

const TOKEN_BYTES_MAX: usize = 1024;
/// The query string to come back to waits in a cookie, which holds 4 kB.
const BACK_BYTES_MAX: usize = 2000;

/// Anyone can cause a call to the provider, so only a few run at once.
static PROVIDER_CALLS: Semaphore = Semaphore::const_new(16);

/// Tells a page who is signed in, and how one can sign in.
pub async fn show(State(state): SharedState, request: Parts) -> Result<Json<Session>, HttpError> {
    let caller = state.identify(&request).await?.map(|caller| Identity {
        is_admin: caller.role == Role::Admin,
        is_confined: caller.role.scope() != Some(Scope::Everything),
        is_local: caller.is_local(),
        name: caller.name,
    });
    Ok(Json(Session { caller, has_provider: state.access.provider.is_some() }))
}

/// The body is the token. One that cannot be read counts as an unknown token.
pub async fn sign_in_with_token(
    State(state): SharedState,
    cookies: CookieJar,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, CookieJar), HttpError> {
    let body = to_bytes(body, TOKEN_BYTES_MAX).await.unwrap_or_default();
    let token = str::from_utf8(&body).unwrap_or_default().trim();
    let caller = state.caller_with_token(token).await?.ok_or_else(unknown_token)?;
    // Refuses a token that can read nothing, such as a collector's.
    scope_of(&caller)?;
    let session = state.begin_session(&headers, &token_principal(token)).await?;
    Ok((StatusCode::NO_CONTENT, cookies.add(session)))
}

pub async fn sign_out(
    State(state): SharedState,
    cookies: CookieJar,
    headers: HeaderMap,
) -> Result<(StatusCode, CookieJar), HttpError> {
    if let Some(session) = cookies.get(SESSION_COOKIE) {
        state.store.end_session(session.value()).await.map_err(internal_error)?;
    }
    Ok((StatusCode::NO_CONTENT, cookies.add(state.expired_cookie(&headers, SESSION_COOKIE))))
}

/// What a page says when it sends its user to sign in.
#[derive(Deserialize)]
pub struct SignInQuery {
    /// The query string of the page to come back to.
    back: String,
}

/// Redirects to the OpenID provider.
pub async fn begin_oidc(
    State(state): SharedState,
    cookies: CookieJar,
    headers: HeaderMap,
    query: Result<Query<SignInQuery>, QueryRejection>,
) -> Result<Response, HttpError> {
    let back = match query {
        Ok(Query(SignInQuery { back })) if back.len() <= BACK_BYTES_MAX => back,
        _ => String::new(),
    };
    let (url, attempt) = match call_provider(&state, |provider| provider.begin(back)).await? {
        Ok(begun) => begun,
        Err(error) => return Ok(sign_in_failed(StatusCode::BAD_GATEWAY, &error)),
    };
    let cookies = cookies.add(state.attempt_cookie(&headers, encode_attempt(&attempt)?));
    Ok((cookies, Redirect::to(url.as_str())).into_response())
}

/// What the provider says when it sends a user back.
#[derive(Default, Deserialize)]
pub struct CallbackQuery {
    state: Option<String>,
    code: Option<String>,
    error: Option<String>,
}

/// Begins a session, and redirects to the page that the user came from.
pub async fn finish_oidc(
    State(state): SharedState,
    cookies: CookieJar,
    headers: HeaderMap,
    query: Result<Query<CallbackQuery>, QueryRejection>,
) -> Result<Response, HttpError> {
    let provider = configured_provider(&state)?;
    let Query(callback) = query.unwrap_or_default();
    let attempt = cookies.get(ATTEMPT_COOKIE).and_then(|cookie| decode_attempt(cookie.value()));
    let (Some(attempt), Some(csrf_state), Some(code), Some(mut page_url)) =
        (attempt, callback.state, callback.code, state.access.public_url.clone())
    else {
        let said: Option<String> = callback.error.map(|error| error.chars().take(100).collect());
        let error = anyhow!("its cookie or its code is missing. The provider said {said:?}");
        return Ok(sign_in_failed(StatusCode::BAD_REQUEST, &error));
    };
    page_url
        .set_query(Some(attempt.back.trim_start_matches('?')).filter(|query| !query.is_empty()));

    let outcome =
        call_provider(&state, move |provider| provider.finish(attempt, &csrf_state, &code));
    let person = match outcome.await? {
        Ok(person) => person,
        Err(error) => return Ok(sign_in_failed(StatusCode::BAD_REQUEST, &error)),
    };
    if let Principal::Person { groups, .. } = &person
        && provider.roles.role_for(groups).is_none()
    {
        return Ok(notice(
            StatusCode::FORBIDDEN,
            "You have no access",
            "None of your groups has a role in Slicebook. Ask its admin for one.",
        ));
    }
    let session = state.begin_session(&headers, &person).await?;
    let cookies = cookies.add(session).add(state.expired_cookie(&headers, ATTEMPT_COOKIE));
    Ok((cookies, Redirect::to(page_url.as_str())).into_response())
}

fn encode_attempt(attempt: &SignInAttempt) -> Result<String, HttpError> {
    let json = serde_json::to_vec(attempt).map_err(internal_error)?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(json))
}

fn decode_attempt(cookie_value: &str) -> Option<SignInAttempt> {
    let json = BASE64_URL_SAFE_NO_PAD.decode(cookie_value).ok()?;
    serde_json::from_slice(&json).ok()
}

fn configured_provider(state: &AppState) -> Result<&OidcProvider, HttpError> {
    let message = "this server has no OpenID provider. Sign in with a token.";
    state.access.provider.as_ref().ok_or_else(|| HttpError::new(StatusCode::NOT_FOUND, message))
}

async fn call_provider<T: Send + 'static>(
    state: &Arc<AppState>,
    call: impl FnOnce(&OidcProvider) -> T + Send + 'static,
) -> Result<T, HttpError> {
    let permit = PROVIDER_CALLS
        .try_acquire()
        .map_err(|_| too_many_requests("many are signing in. Try again."))?;
    let state = state.clone();
    run_blocking(permit, move || configured_provider(&state).map(call)).await?
}

/// The cause may reveal the server's network, so it is only logged.
fn sign_in_failed(status: StatusCode, error: &anyhow::Error) -> Response {
    tracing::warn!("a sign-in failed: {error:#}");
    notice(
        status,
        "Signing in failed",
        "Go back to Slicebook and try again. If it fails again, the server's log says why.",
    )
}
