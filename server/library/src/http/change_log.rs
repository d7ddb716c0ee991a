//! The handler that pages through the log of who changed what.

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use serde::Deserialize;
use slicebook_api::change_log::ChangeLogEntry;

use super::error::{HttpError, bad_request, internal_error};
use super::state::SharedState;

/// Which page of the log is wanted.
#[derive(Deserialize)]
pub struct ChangeLogQuery {
    /// Only entries with a lower number.
    before: Option<i64>,
}

pub async fn list(
    State(state): SharedState,
    query: Result<Query<ChangeLogQuery>, QueryRejection>,
) -> Result<Json<Vec<ChangeLogEntry>>, HttpError> {
    let Query(query) = query.map_err(|_| bad_request("before: write a change's number."))?;
    state.store.changes(query.before.unwrap_or(i64::MAX)).await.map(Json).map_err(internal_error)
}
