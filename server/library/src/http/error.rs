//! The one shape in which the API reports a failure.

use std::fmt::Display;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use slicebook_api::{AnswerError, ErrorBody};

use crate::cost_model_cache::EditError;

/// A failure, which is sent as its status and `{"error": "…"}`.
pub struct HttpError {
    pub status: StatusCode,
    pub message: String,
}

impl HttpError {
    pub fn new(status: StatusCode, message: impl Display) -> HttpError {
        HttpError { status, message: message.to_string() }
    }
}

pub fn bad_request(message: impl Display) -> HttpError {
    HttpError::new(StatusCode::BAD_REQUEST, message)
}

pub fn forbidden(message: impl Display) -> HttpError {
    HttpError::new(StatusCode::FORBIDDEN, message)
}

pub fn too_many_requests(message: impl Display) -> HttpError {
    HttpError::new(StatusCode::TOO_MANY_REQUESTS, message)
}

/// For the deletion of a `noun` that does not exist.
pub fn unknown_id(noun: &str) -> HttpError {
    HttpError::new(StatusCode::NOT_FOUND, format_args!("no {noun} has that id."))
}

/// Also logs the error.
pub fn internal_error(error: impl Into<anyhow::Error>) -> HttpError {
    let message = format!("{:#}", error.into());
    tracing::error!("{message}");
    HttpError { status: StatusCode::INTERNAL_SERVER_ERROR, message }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        (self.status, Json(ErrorBody { error: self.message })).into_response()
    }
}

impl From<AnswerError> for HttpError {
    fn from(error: AnswerError) -> HttpError {
        if error.is_internal() {
            return internal_error(error);
        }
        let status = match error {
            AnswerError::UnknownEndpoint(_) => StatusCode::NOT_FOUND,
            AnswerError::OutOfScope => StatusCode::FORBIDDEN,
            AnswerError::BadEdit(_) | AnswerError::Report(_) | AnswerError::Plan(_) => {
                StatusCode::BAD_REQUEST
            }
        };
        HttpError::new(status, error)
    }
}

impl From<EditError> for HttpError {
    fn from(error: EditError) -> HttpError {
        match error {
            EditError::Refused(cause) => bad_request(cause),
            EditError::Outdated(cause) => HttpError::new(StatusCode::PRECONDITION_FAILED, cause),
            EditError::Failed(error) => internal_error(error),
        }
    }
}
