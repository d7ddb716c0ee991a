//! `/api/v1`: a request's URL goes to the engine, and its answer comes back.

use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::extract::State;
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use slicebook_engine::answer::{self, AnswerError, Request, answer, read_price_edit};
use slicebook_engine::report::Scope;
use slicebook_engine::sheet::{SHEET_BYTES_MAX, ShapeError};
use tokio::sync::Semaphore;

use super::Refusal;
use crate::keeper::{EditError, Keeper};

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

fn our_fault(error: impl Into<anyhow::Error>) -> Refusal {
    let message = format!("{:#}", error.into());
    tracing::error!("{message}");
    Refusal(StatusCode::INTERNAL_SERVER_ERROR, message)
}

fn request(uri: &Uri) -> Result<Request, AnswerError> {
    uri.path_and_query().map_or("", |url| url.as_str()).trim_start_matches("/api/v1/").parse()
}

pub async fn ask(State(keeper): State<Arc<Keeper>>, uri: Uri) -> Result<Response, Refusal> {
    let request = request(&uri)?;
    let turn = ANSWERING.acquire().await.map_err(our_fault)?;
    let work = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        let response = answer(&keeper.books(), &Scope::Everything, &request, keeper.now())?;
        let media_type =
            if matches!(response, answer::Response::Csv(_)) { "text/csv; charset=utf-8" } else { "application/json" };
        Ok(([(header::CONTENT_TYPE, media_type), (header::CACHE_CONTROL, "no-store")], response.into_body())
            .into_response())
    });
    work.await.map_err(our_fault)?
}

pub async fn edit(State(keeper): State<Arc<Keeper>>, uri: Uri, body: Body) -> Result<StatusCode, Refusal> {
    let topic = request(&uri)?.topic;
    let body = to_bytes(body, SHEET_BYTES_MAX)
        .await
        .map_err(|_| Refusal(StatusCode::PAYLOAD_TOO_LARGE, ShapeError::TooLarge.to_string()))?;
    match keeper.edit_prices(&read_price_edit(topic, &body)?).await {
        Ok(()) => Ok(StatusCode::NO_CONTENT),
        Err(EditError::Refused(cause)) => Err(Refusal(StatusCode::BAD_REQUEST, cause)),
        Err(EditError::Failed(error)) => Err(our_fault(error)),
    }
}
