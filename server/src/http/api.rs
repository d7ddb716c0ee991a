//! `/api/v1`: a request's URL goes to the engine, and its answer comes back.

use axum::Json;
use axum::body::{Body, to_bytes};
use axum::extract::State;
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use slicebook_engine::answer::{self, AnswerError, Request, answer, read_price_edit};
use slicebook_engine::report::Scope;
use slicebook_engine::sheet::{SHEET_BYTES_MAX, ShapeError};
use slicebook_engine::time::{DAY, Span, Zone};
use slicebook_engine::usage::Usage;
use tokio::sync::Semaphore;

use super::{Refusal, Shared, our_fault};
use crate::keeper::EditError;

/// A report can take 100 MB, so further ones wait their turn.
static ANSWERING: Semaphore = Semaphore::const_new(8);

impl From<AnswerError> for Refusal {
    fn from(error: AnswerError) -> Refusal {
        let status = match error {
            AnswerError::UnknownTopic(_) => StatusCode::NOT_FOUND,
            AnswerError::OutOfScope => StatusCode::FORBIDDEN,
            AnswerError::BadEdit(_) | AnswerError::Report(_) | AnswerError::Plan(_) => StatusCode::BAD_REQUEST,
        };
        Refusal(status, error.to_string())
    }
}

fn request(uri: &Uri) -> Result<Request, AnswerError> {
    uri.path_and_query().map_or("", |url| url.as_str()).trim_start_matches("/api/v1/").parse()
}

pub async fn ask(State(server): Shared, uri: Uri) -> Result<Response, Refusal> {
    let request = request(&uri)?;
    let books = server.keeper.recent_books().await;
    let turn = ANSWERING.acquire().await.map_err(our_fault)?;
    let work = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        let response = answer(&books, &Scope::Everything, &request, server.keeper.now())?;
        let media_type =
            if matches!(response, answer::Response::Csv(_)) { "text/csv; charset=utf-8" } else { "application/json" };
        Ok(([(header::CONTENT_TYPE, media_type), (header::CACHE_CONTROL, "no-store")], response.into_body())
            .into_response())
    });
    work.await.map_err(our_fault)?
}

pub async fn edit(State(server): Shared, uri: Uri, body: Body) -> Result<StatusCode, Refusal> {
    let topic = request(&uri)?.topic;
    let body = to_bytes(body, SHEET_BYTES_MAX)
        .await
        .map_err(|_| Refusal(StatusCode::PAYLOAD_TOO_LARGE, ShapeError::TooLarge.to_string()))?;
    match server.keeper.edit_prices(&read_price_edit(topic, &body)?).await {
        Ok(()) => Ok(StatusCode::NO_CONTENT),
        Err(EditError::Refused(cause)) => Err(Refusal(StatusCode::BAD_REQUEST, cause)),
        Err(EditError::Failed(error)) => Err(our_fault(error)),
    }
}

/// Changes whenever answers may have, so that an open page knows when to ask again.
pub async fn pulse(State(server): Shared) -> impl IntoResponse {
    ([(header::CACHE_CONTROL, "no-store")], server.keeper.pulse().await)
}

/// One node's samples, as they are stored.
pub async fn usage(State(server): Shared, uri: Uri) -> Result<Json<Usage>, Refusal> {
    let refuse = |cause: String| Refusal(StatusCode::BAD_REQUEST, cause);
    let parameter = |name: &str| {
        let mut pairs = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        pairs
            .find(|(key, _)| key == name)
            .map(|(_, value)| value)
            .ok_or_else(|| refuse("give cluster, node, from and to.".into()))
    };
    let time = |name| Zone::UTC.parse(&parameter(name)?).map_err(|error| refuse(format!("{name}: {error}")));
    let window = Span::new(time("from")?, time("to")?);
    if !(1..=DAY).contains(&window.seconds()) {
        return Err(refuse("`to` must be after `from`, by at most a day.".into()));
    }
    let _turn = ANSWERING.acquire().await.map_err(our_fault)?;
    server.database()?.0.usage(&parameter("cluster")?, &parameter("node")?, window).await.map(Json).map_err(our_fault)
}
