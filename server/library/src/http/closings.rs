//! Handlers that close and reopen months.

use axum::extract::{RawQuery, State};
use axum::http::StatusCode;

use super::error::{HttpError, bad_request};
use super::extract::{Editor, PathParameter, parse_address};
use super::state::SharedState;
use crate::month_end;

/// The query names the month, and the filter and grouping with which its statements are kept.
pub async fn close(
    State(state): SharedState,
    editor: Editor,
    RawQuery(query): RawQuery,
) -> Result<StatusCode, HttpError> {
    let query = parse_address(&query.unwrap_or_default())?.costs;
    if query.from.is_none() && query.range.is_none() {
        return Err(bad_request("name the month to close, such as month=2026-11."));
    }
    let now = state.cache.now();
    state
        .cache
        .apply_month_end(editor.author(), |cost_model| {
            month_end::close_month(cost_model, &query, now, &editor.caller.name)
        })
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn reopen(
    State(state): SharedState,
    editor: Editor,
    PathParameter(month): PathParameter,
) -> Result<StatusCode, HttpError> {
    state
        .cache
        .apply_month_end(editor.author(), |cost_model| month_end::reopen_month(cost_model, &month))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}
