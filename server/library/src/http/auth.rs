//! Identifies a request's caller, and lets it through only with the role that its route requires.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use axum_extra::extract::cookie::{Cookie, CookieJar};
use axum_extra::headers::authorization::Bearer;
use axum_extra::headers::{Authorization, HeaderMapExt};
use slicebook_accounting::report::Scope;
use slicebook_api::AnswerError;
use slicebook_api::auth::Role;

use super::cookies::SESSION_COOKIE;
use super::error::{HttpError, forbidden, internal_error};
use super::guard::is_direct;
use super::state::AppState;
use crate::access::Caller;
use crate::store::{Principal, secret_hash};

/// Who may call a route.
#[derive(Clone, Copy, PartialEq)]
pub enum RequiredRole {
    /// Anyone, without signing in.
    Public,
    Collector,
    /// Any viewer or admin.
    Viewer,
    /// A viewer without a filter, or an admin.
    WholeFleet,
    Admin,
}

/// The middleware of every route. It gives the handler an `Extension<Caller>`, unless the route is
/// public.
pub async fn authorize(
    State((state, required)): State<(Arc<AppState>, RequiredRole)>,
    request: Request,
    next: Next,
) -> Result<Response, HttpError> {
    if required == RequiredRole::Public {
        return Ok(next.run(request).await);
    }
    let (mut head, body) = request.into_parts();
    let caller = state.identify(&head).await?;
    let caller = match required {
        RequiredRole::Collector => require_collector(caller)?,
        _ => require_user(caller, required)?,
    };
    head.extensions.insert(caller);
    Ok(next.run(Request::from_parts(head, body)).await)
}

/// Delivering needs a token even on the server's own machine.
fn require_collector(caller: Option<Caller>) -> Result<Caller, HttpError> {
    let remedy = how_to_create_token("--cluster NAME");
    let Some(caller) = caller.filter(|caller| !caller.is_local()) else {
        return Err(token_needed(&remedy));
    };
    if !matches!(caller.role, Role::Collector { .. }) {
        return Err(forbidden(format_args!("this is not a collector's token. {remedy}")));
    }
    Ok(caller)
}

fn require_user(caller: Option<Caller>, required: RequiredRole) -> Result<Caller, HttpError> {
    let caller = caller.ok_or_else(|| token_needed(&how_to_create_token("--viewer")))?;
    let scope = scope_of(&caller)?;
    if required == RequiredRole::WholeFleet && scope != Scope::Everything {
        return Err(AnswerError::OutOfScope.into());
    }
    if required == RequiredRole::Admin && caller.role != Role::Admin {
        return Err(forbidden("only an admin can do this."));
    }
    Ok(caller)
}

/// What a caller may read. It fails for one who may read nothing.
pub fn scope_of(caller: &Caller) -> Result<Scope, HttpError> {
    caller.role.scope().ok_or_else(|| match caller.role {
        Role::Collector { .. } => forbidden("this is a collector's token, which can only deliver."),
        Role::Viewer { .. } | Role::Admin => forbidden(
            "the filters that confine you are too long together. Ask an admin to join them.",
        ),
    })
}

fn how_to_create_token(options: &str) -> String {
    format!("Make one on the server with `slicebook token create {options}`.")
}

fn token_needed(remedy: &str) -> HttpError {
    HttpError::new(StatusCode::UNAUTHORIZED, format_args!("this server needs a token. {remedy}"))
}

pub fn unknown_token() -> HttpError {
    let message = "the token is not known. `slicebook token create` makes one on the server.";
    HttpError::new(StatusCode::UNAUTHORIZED, message)
}

/// A token as the database knows it.
pub fn token_principal(token: &str) -> Principal {
    Principal::Token { hash: secret_hash(token) }
}

impl AppState {
    /// `None` for a token that is unknown or revoked.
    pub(super) async fn caller_with_token(&self, token: &str) -> Result<Option<Caller>, HttpError> {
        self.access.caller(&self.store, token_principal(token)).await.map_err(internal_error)
    }

    /// Finds the caller by a bearer token, by being on the server's own machine, or by a cookie.
    pub(super) async fn identify(&self, request: &Parts) -> Result<Option<Caller>, HttpError> {
        let cookies = CookieJar::from_headers(&request.headers);
        let session_secret = cookies.get(SESSION_COOKIE).map(Cookie::value);
        if let Some(bearer) = request.headers.typed_get::<Authorization<Bearer>>() {
            if let Some(caller) = self.caller_with_token(bearer.token().trim()).await? {
                return Ok(Some(caller));
            }
            // A proxy may add a token of its own to a browser's requests, so a cookie still counts.
            if session_secret.is_none() {
                return Err(unknown_token());
            }
        } else if self.needs_no_token(request).await? {
            return Ok(Some(Caller::local()));
        }
        // The first admin's token locks the server, which another website's page must not cause.
        if request.headers.get("sec-fetch-site").is_none_or(|site| site == "same-origin") {
            let ensured = self.access.ensure_admin(&self.store, |line| tracing::warn!("{line}"));
            ensured.await.map_err(internal_error)?;
        }
        match session_secret {
            Some(secret) => self.caller_with_session(secret, request).await,
            None => Ok(None),
        }
    }

    /// Once anyone has a token everyone needs one. Otherwise a confined viewer could become an
    /// admin by leaving theirs out.
    async fn needs_no_token(&self, request: &Parts) -> Result<bool, HttpError> {
        if !self.access.is_open || !is_direct(request) {
            return Ok(false);
        }
        Ok(!self.store.has_user_tokens().await.map_err(internal_error)?)
    }

    async fn caller_with_session(
        &self,
        secret: &str,
        request: &Parts,
    ) -> Result<Option<Caller>, HttpError> {
        // Browsers name the origin of every request that can change anything, and the guard has
        // checked it.
        if !request.method.is_safe() && !request.headers.contains_key(header::ORIGIN) {
            let message = "a change needs an Origin header, or a token in place of the cookie.";
            return Err(forbidden(message));
        }
        let Some(principal) = self.store.session(secret).await.map_err(internal_error)? else {
            return Ok(None);
        };
        self.access.caller(&self.store, principal).await.map_err(internal_error)
    }
}
