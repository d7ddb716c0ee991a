//! Handlers that pass a request on to the `slicebook-api` crate, and two that read live state.

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, Request, State};
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::Deserialize;
use slicebook_accounting::report::Scope;
use slicebook_accounting::sheet::SHEET_BYTES_MAX;
use slicebook_api::{AnswerError, ApiRequest, ApiResponse, RequestUrl, answer};
use slicebook_model::time::{DAY, Span, Timestamp, Zone};
use slicebook_model::usage::NodeUsage;

use super::auth::scope_of;
use super::error::{HttpError, bad_request, forbidden, internal_error};
use super::extract::{Editor, read_body};
use super::page::page;
use super::route::API_PREFIX;
use super::state::SharedState;
use super::work_queue::{join_queue, wait_for_turn};
use crate::access::Caller;

/// The `slicebook-api` crate parses its own URLs, since the Web Worker must read them alike.
pub fn parse_url(uri: &Uri) -> Result<RequestUrl, AnswerError> {
    uri.path_and_query().map_or("", |url| url.as_str()).trim_start_matches(API_PREFIX).parse()
}

/// Answers `GET` of any endpoint, within the caller's scope.
pub async fn read(
    State(state): SharedState,
    Extension(caller): Extension<Caller>,
    uri: Uri,
) -> Result<Response, HttpError> {
    let url = parse_url(&uri)?;
    let scope = scope_of(&caller)?;
    if url.address.costs.share_idle && scope != Scope::Everything {
        return Err(forbidden(
            "shared idle tells how much others leave unused, which is outside what you may see. \
             An admin can share such a report.",
        ));
    }
    let request = ApiRequest::from(&url);
    let content_type = [(header::CONTENT_TYPE, url.endpoint.media_type())];
    state
        .compute_for(Some(request.clone()), move |dataset, now| {
            Ok(match answer(dataset, &scope, &request, now)? {
                ApiResponse::Html(html) => page(StatusCode::OK, html),
                other => (content_type, other.into_body()).into_response(),
            })
        })
        .await
}

/// Applies a `POST` to an endpoint that can be edited, such as `prices` or `budgets`.
pub async fn edit(
    State(state): SharedState,
    editor: Editor,
    request: Request,
) -> Result<StatusCode, HttpError> {
    let endpoint = parse_url(request.uri())?.endpoint;
    let body = read_body(request, SHEET_BYTES_MAX).await?;
    let findings = if endpoint.needs_findings() {
        state.tracked_findings().await.map_err(internal_error)?
    } else {
        None
    };
    state.cache.edit(editor.author(), endpoint, &body, findings).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// A text that changes whenever answers may have. Open pages poll it.
pub async fn pulse(State(state): SharedState) -> String {
    let mut tag = state.cache.version_tag().await;
    if let Some(monitor) = &state.findings_monitor {
        tag += &monitor.version_tag();
    }
    tag
}

/// Which node's samples are wanted, and for what period.
#[derive(Deserialize)]
pub struct UsageQuery {
    cluster: String,
    node: String,
    from: String,
    to: String,
}

/// One node's raw samples.
pub async fn usage(
    State(state): SharedState,
    query: Result<Query<UsageQuery>, QueryRejection>,
) -> Result<Json<NodeUsage>, HttpError> {
    let Query(query) = query.map_err(|_| bad_request("give cluster, node, from and to."))?;
    let window = Span::new(parse_time("from", &query.from)?, parse_time("to", &query.to)?);
    if !(1..=DAY).contains(&window.seconds()) {
        return Err(bad_request("`to` must be after `from`, by at most a day."));
    }
    let _queued = join_queue()?;
    let _turn = wait_for_turn().await?;
    let usage = state.store.usage(&query.cluster, &query.node, window).await;
    usage.map(Json).map_err(internal_error)
}

fn parse_time(parameter: &str, text: &str) -> Result<Timestamp, HttpError> {
    Zone::UTC.parse(text).map_err(|error| bad_request(format_args!("{parameter}: {error}")))
}
