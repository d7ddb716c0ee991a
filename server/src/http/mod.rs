//! The HTTP server: the dashboard's files, and the engine's answers.

mod api;
mod assets;
mod guard;

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use slicebook_engine::answer::Failure;
use tower_http::CompressionLevel;
use tower_http::compression::CompressionLayer;

use crate::keeper::Keeper;

pub fn router(keeper: Arc<Keeper>) -> Router {
    let api = get(api::ask).post(api::edit).layer(CompressionLayer::new().quality(CompressionLevel::Fastest));
    Router::new()
        .route("/api/v1/{topic}", api)
        .fallback_service(get(assets::serve))
        .layer(axum::middleware::from_fn(guard::guard))
        .with_state(keeper)
}

/// Every failure leaves as a status and `{"error": "…"}`.
struct Refusal(StatusCode, String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, axum::Json(Failure { error: self.1 })).into_response()
    }
}
