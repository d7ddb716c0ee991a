//! Handlers that list, save and delete saved reports.

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use slicebook_accounting::report::Scope;
use slicebook_api::auth::Role;
use slicebook_api::saved_reports::{NewSavedReport, SavedReport};

use super::error::{HttpError, bad_request, internal_error, unknown_id};
use super::extract::{JsonBody, PathParameter, checked_name, parse_address};
use super::state::{AppState, SharedState};
use crate::access::Caller;

const REPORTS_PER_USER_MAX: usize = 500;
const QUERY_BYTES_MAX: usize = 16 << 10;

pub async fn list(
    State(state): SharedState,
    Extension(caller): Extension<Caller>,
) -> Result<Json<Vec<SavedReport>>, HttpError> {
    visible_reports(&state, &caller).await.map(Json)
}

/// Others' names and filters may reveal other teams, so a confined viewer sees only their own.
async fn visible_reports(state: &AppState, caller: &Caller) -> Result<Vec<SavedReport>, HttpError> {
    // The store sets `may_delete` on the caller's own reports.
    let mut reports = state.store.saved_reports(&caller.id).await.map_err(internal_error)?;
    if caller.role.scope() != Some(Scope::Everything) {
        reports.retain(|report| report.may_delete);
    }
    if caller.role == Role::Admin {
        for report in &mut reports {
            report.may_delete = true;
        }
    }
    Ok(reports)
}

/// Replaces any report of the caller's that has the same name.
pub async fn save(
    State(state): SharedState,
    Extension(caller): Extension<Caller>,
    JsonBody(NewSavedReport { name, query }): JsonBody<NewSavedReport>,
) -> Result<StatusCode, HttpError> {
    let report = NewSavedReport {
        name: checked_name(&name)?.into(),
        query: parse_address(&query)?.to_string(),
    };
    let existing = state.store.saved_reports(&caller.id).await.map_err(internal_error)?;
    let kept_count =
        existing.iter().filter(|other| other.may_delete && other.name != report.name).count();
    if kept_count >= REPORTS_PER_USER_MAX || report.query.len() > QUERY_BYTES_MAX {
        return Err(bad_request("you can save 500 reports, each with a query of 16 KiB."));
    }
    state.store.save_report(&report, &caller.id, &caller.name).await.map_err(internal_error)?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn delete(
    State(state): SharedState,
    Extension(caller): Extension<Caller>,
    PathParameter(id): PathParameter,
) -> Result<StatusCode, HttpError> {
    let reports = visible_reports(&state, &caller).await?;
    if !reports.iter().any(|report| report.id == id && report.may_delete) {
        return Err(unknown_id("report of yours"));
    }
    state.store.delete_report(&id).await.map_err(internal_error)?;
    Ok(StatusCode::NO_CONTENT)
}
