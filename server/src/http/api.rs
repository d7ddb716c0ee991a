//! A request's URL goes to the engine, and its answer comes back.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::report::Scope;
use slicebook_accounting::sheet::SHEET_BYTES_MAX;
use slicebook_api::{self as answer, AnswerError, ApiRequest, answer};
use slicebook_model::time::{DAY, Span, Timestamp, Zone};
use slicebook_model::usage::NodeUsage;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::access::scope_of;
use super::page::page;
use super::{AppState, HttpError, SharedState, bad_request, input, internal_error};
use crate::access::Caller;
use crate::loading::{Loader, load};
use crate::store::Store;
use slicebook_accounting::cost_model::Provenance;
use slicebook_analysis::findings::FindingTracker;
use slicebook_api::{Dataset, RequestUrl};

/// A report can take 100 MB, so further ones wait their turn.
static ANSWERING: Semaphore = Semaphore::const_new(8);
/// Those that are being answered or wait. Any more are told at once to come back.
static ASKING: Semaphore = Semaphore::const_new(256);

fn place_in_line() -> Result<SemaphorePermit<'static>, HttpError> {
    let busy = |_| {
        HttpError(
            StatusCode::TOO_MANY_REQUESTS,
            "the server is busy. Try again in a moment.".into(),
        )
    };
    ASKING.try_acquire().map_err(busy)
}

impl From<AnswerError> for HttpError {
    fn from(error: AnswerError) -> HttpError {
        let status = match error {
            AnswerError::UnknownEndpoint(_) => StatusCode::NOT_FOUND,
            AnswerError::OutOfScope => StatusCode::FORBIDDEN,
            AnswerError::BadEdit(_) | AnswerError::Report(_) | AnswerError::Plan(_) => {
                StatusCode::BAD_REQUEST
            }
        };
        HttpError(status, error.to_string())
    }
}

impl AppState {
    /// Runs `work` on the books and the time, in its turn and on a thread of its own.
    pub(super) async fn work<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&CostModel, Timestamp) -> Result<T, HttpError> + Send + 'static,
    ) -> Result<T, HttpError> {
        self.work_for(None, |dataset, now| work(dataset.cost_model, now)).await
    }

    /// The same, with the measurements, findings and traces that a request needs.
    pub(super) async fn work_for<T: Send + 'static>(
        self: &Arc<Self>,
        request: Option<ApiRequest>,
        work: impl FnOnce(Dataset, Timestamp) -> Result<T, HttpError> + Send + 'static,
    ) -> Result<T, HttpError> {
        let _place = place_in_line()?;
        let cost_model = self.cache.recent_model().await;
        let now = self.cache.now();
        let loaded = match request {
            Some(request) => {
                load(&**self, cost_model, &request, now).await.map_err(internal_error)?
            }
            None => cost_model.into(),
        };
        let turn = ANSWERING.acquire().await.map_err(internal_error)?;
        tokio::task::spawn_blocking(move || (work(loaded.dataset(), now), turn).0)
            .await
            .map_err(internal_error)?
    }
}

impl Loader for AppState {
    async fn with_measurements(
        &self,
        cost_model: CostModel,
        from: Timestamp,
    ) -> anyhow::Result<CostModel> {
        if cost_model.provenance != Provenance::Database {
            return Ok(cost_model);
        }
        self.cache.with_measurements(cost_model, from).await
    }

    async fn findings(&self, _: &CostModel) -> anyhow::Result<Option<Arc<FindingTracker>>> {
        match &self.inspector {
            Some(inspector) => Ok(Some(inspector.current_findings().await?)),
            None => Ok(None),
        }
    }

    fn trace_store(&self) -> Option<&Store> {
        self.inspector.is_some().then_some(&self.store)
    }
}

pub fn request(uri: &Uri) -> Result<RequestUrl, AnswerError> {
    uri.path_and_query().map_or("", |url| url.as_str()).trim_start_matches("/api/v1/").parse()
}

pub async fn ask(
    State(server): SharedState,
    Extension(caller): Extension<Caller>,
    uri: Uri,
) -> Result<Response, HttpError> {
    let request = request(&uri)?;
    let scope = scope_of(&caller)?;
    if request.address.costs.share_idle && scope != Scope::Everything {
        let cause = "shared idle tells how much others leave unused, which is outside what you may see. An admin can share such a report.";
        return Err(HttpError(StatusCode::FORBIDDEN, cause.into()));
    }
    let request = ApiRequest::from(&request);
    let asked = Some(request.clone());
    let respond = move |dataset: Dataset, now| {
        Ok(match answer(dataset, &scope, &request, now)? {
            answer::ApiResponse::Html(html) => page(StatusCode::OK, html),
            other => ([(header::CONTENT_TYPE, request.endpoint().media_type())], other.into_body())
                .into_response(),
        })
    };
    server.work_for(asked, respond).await
}

pub async fn edit(
    State(server): SharedState,
    Extension(caller): Extension<Caller>,
    uri: Uri,
    headers: HeaderMap,
    body: input::Upload,
) -> Result<StatusCode, HttpError> {
    let endpoint = request(&uri)?.endpoint;
    let body = input::bytes(body, SHEET_BYTES_MAX).await?;
    let register = match server.inspector.as_ref().filter(|_| endpoint.needs_findings()) {
        Some(inspector) => Some(inspector.current_findings().await.map_err(internal_error)?),
        None => None,
    };
    server.cache.edit(input::author(&caller, &headers), endpoint, &body, register).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn pulse(State(server): SharedState) -> String {
    server.cache.version_tag().await
        + &server.inspector.as_ref().map(|inspector| inspector.version_tag()).unwrap_or_default()
}

pub async fn usage(State(server): SharedState, uri: Uri) -> Result<Json<NodeUsage>, HttpError> {
    let parameter = |name| {
        input::parameter(&uri, name).ok_or_else(|| bad_request("give cluster, node, from and to."))
    };
    let time = |name| {
        Zone::UTC
            .parse(&parameter(name)?)
            .map_err(|error| bad_request(format_args!("{name}: {error}")))
    };
    let window = Span::new(time("from")?, time("to")?);
    if !(1..=DAY).contains(&window.seconds()) {
        return Err(bad_request("`to` must be after `from`, by at most a day."));
    }
    let _turn = (place_in_line()?, ANSWERING.acquire().await.map_err(internal_error)?);
    server
        .store
        .usage(&parameter("cluster")?, &parameter("node")?, window)
        .await
        .map(Json)
        .map_err(internal_error)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_line_refuses_at_once_and_takes_more_when_it_moves() {
        let mut line: Vec<_> = std::iter::from_fn(|| place_in_line().ok()).collect();
        assert_eq!(
            (line.len(), place_in_line().err().map(|refusal| refusal.0.as_u16())),
            (256, Some(429))
        );
        line.pop();
        assert!(place_in_line().is_ok());
    }
}
