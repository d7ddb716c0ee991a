//! Handlers that list and create access tokens.

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::{Extension, Json};
use axum_extra::extract::CookieJar;
use slicebook_accounting::report::KnownValues;
use slicebook_api::auth::{AccessToken, NewToken, Role};

use super::auth::token_principal;
use super::error::{HttpError, bad_request, internal_error};
use super::extract::{JsonBody, checked_name};
use super::state::SharedState;
use crate::access::Caller;

/// All tokens, without their secrets. One whose filter matches nothing gets a warning.
pub async fn list(State(state): SharedState) -> Result<Json<Vec<AccessToken>>, HttpError> {
    let tokens = state.store.tokens().await.map_err(internal_error)?;
    state
        .compute(move |cost_model, now| {
            let mut known = KnownValues::new(cost_model, now);
            let tokens = tokens.into_iter().map(|token| token.with_filter_warning(&mut known));
            Ok(Json(tokens.collect()))
        })
        .await
}

/// Replies with the only copy of the new token's secret.
pub async fn create(
    State(state): SharedState,
    Extension(caller): Extension<Caller>,
    headers: HeaderMap,
    JsonBody(NewToken { name, role }): JsonBody<NewToken>,
) -> Result<(CookieJar, Json<AccessToken>), HttpError> {
    let name = checked_name(&name)?.into();
    let role = role.validated().map_err(bad_request)?;
    if caller.is_local() && matches!(role, Role::Viewer { .. }) {
        let message = "make an admin's token first. Once anyone has a token, everyone needs one, \
                       also on this machine.";
        return Err(HttpError::new(StatusCode::CONFLICT, message));
    }
    let new_token = NewToken { name, role };
    let token = state.store.create_token(&new_token, &caller.name).await.map_err(internal_error)?;

    // From now on loopback needs a sign-in too, and the page must stay open to show the token.
    let mut cookies = CookieJar::new();
    if caller.is_local()
        && token.role == Role::Admin
        && let Some(secret) = &token.secret
    {
        cookies = cookies.add(state.begin_session(&headers, &token_principal(secret)).await?);
    }
    // This bypasses the work queue, since a busy server must not lose the secret.
    let cost_model = state.cache.recent_model().await;
    let token = tokio::task::block_in_place(|| {
        token.with_filter_warning(&mut KnownValues::new(&cost_model, state.cache.now()))
    });
    Ok((cookies, Json(token)))
}
