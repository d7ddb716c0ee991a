//! Lets a request through to its route only if its caller has what the route needs.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use slicebook_accounting::report::Scope;
use slicebook_api::AnswerError;
use slicebook_api::office::Role;

use super::guard::is_direct;
use super::session::{SESSION_COOKIE, cookie};
use super::{AppState, HttpError, internal_error};
use crate::access::Caller;
use crate::store::{Principal, secret_hash};

#[derive(Clone, Copy, PartialEq)]
pub enum RequiredRole {
    Nothing,
    Collector,
    Viewer,
    /// A viewer without a filter.
    WholeFleet,
    Admin,
}

pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

pub fn scope_of(caller: &Caller) -> Result<Scope, HttpError> {
    let cause = match caller.role {
        Role::Collector { .. } => "this is a collector's token, which can only deliver.",
        _ => "the filters that confine you are too long together. Ask an admin to join them.",
    };
    caller.role.scope().ok_or_else(|| HttpError(StatusCode::FORBIDDEN, cause.into()))
}

pub fn unknown_token() -> HttpError {
    HttpError(
        StatusCode::UNAUTHORIZED,
        "the token is not known. `slicebook token create` makes one on the server.".into(),
    )
}

impl AppState {
    pub(super) async fn holder_of(&self, token: &str) -> Result<Option<Caller>, HttpError> {
        self.access
            .caller(&self.store, Principal::Token { hash: secret_hash(token) })
            .await
            .map_err(internal_error)
    }

    /// By its token, else by its cookie, else by being on the server's own machine.
    pub(super) async fn caller(&self, request: &Parts) -> Result<Option<Caller>, HttpError> {
        let token = bearer(&request.headers);
        let secret = cookie(&request.headers, SESSION_COOKIE);
        // A proxy may add a token of its own to a browser's requests.
        if let Some(token) = token
            && let holder = self.holder_of(token).await?
            && (holder.is_some() || secret.is_none())
        {
            return holder.map(Some).ok_or_else(unknown_token);
        }
        // Once anyone has a token everyone needs one, or leaving out a confined token would make its holder an admin.
        if token.is_none()
            && self.access.is_open
            && is_direct(request)
            && !self.store.has_user_tokens().await.map_err(internal_error)?
        {
            return Ok(Some(Caller::local()));
        }
        // Another website's page must not be able to lock the server.
        if request.headers.get("sec-fetch-site").is_none_or(|site| site == "same-origin") {
            self.access
                .ensure_admin(&self.store, |line| tracing::warn!("{line}"))
                .await
                .map_err(internal_error)?;
        }
        let Some(secret) = secret else { return Ok(None) };
        // Browsers name the origin of every request that can change anything, and the guard has checked it.
        if !request.method.is_safe() && !request.headers.contains_key(header::ORIGIN) {
            return Err(HttpError(
                StatusCode::FORBIDDEN,
                "a change needs an Origin header, or a token in place of the cookie.".into(),
            ));
        }
        let Some(principal) = self.store.session(secret).await.map_err(internal_error)? else {
            return Ok(None);
        };
        self.access.caller(&self.store, principal).await.map_err(internal_error)
    }
}

pub async fn admit(
    State((server, need)): State<(Arc<AppState>, RequiredRole)>,
    request: Request,
    next: Next,
) -> Result<Response, HttpError> {
    if need == RequiredRole::Nothing {
        return Ok(next.run(request).await);
    }
    let (mut head, body) = request.into_parts();
    let make = if need == RequiredRole::Collector { "--cluster NAME" } else { "--viewer" };
    let remedy = format!("Make one on the server with `slicebook token create {make}`.");
    let caller = server
        .caller(&head)
        .await?
        .filter(|caller| need != RequiredRole::Collector || !caller.is_local());
    let caller = caller.ok_or_else(|| {
        HttpError(StatusCode::UNAUTHORIZED, format!("this server needs a token. {remedy}"))
    })?;
    let forbid = |cause: String| Err(HttpError(StatusCode::FORBIDDEN, cause));
    match (need, &caller.role) {
        (RequiredRole::Collector, Role::Collector { .. }) => {}
        (RequiredRole::Collector, _) => {
            return forbid(format!("this is not a collector's token. {remedy}"));
        }
        _ if scope_of(&caller)? != Scope::Everything && need == RequiredRole::WholeFleet => {
            return Err(AnswerError::OutOfScope.into());
        }
        (RequiredRole::Admin, role) if *role != Role::Admin => {
            return forbid("only an admin can do this.".into());
        }
        _ => {}
    }
    head.extensions.insert(caller);
    Ok(next.run(Request::from_parts(head, body)).await)
}
