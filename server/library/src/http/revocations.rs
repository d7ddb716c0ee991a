//! The handler that revokes a token or a shared link.

use axum::Extension;
use axum::extract::State;
use axum::http::StatusCode;

use super::error::{HttpError, internal_error, unknown_id};
use super::extract::PathParameter;
use super::state::SharedState;
use crate::access::Caller;
use crate::store::CredentialKind;

pub async fn revoke(
    kind: CredentialKind,
    State(state): SharedState,
    Extension(caller): Extension<Caller>,
    PathParameter(id): PathParameter,
) -> Result<StatusCode, HttpError> {
    let existed = state.store.revoke(kind, &id, &caller.name).await.map_err(internal_error)?;
    if existed { Ok(StatusCode::NO_CONTENT) } else { Err(unknown_id(kind.name())) }
}
