//! The HTTP server: the API, shared links and the dashboard's files.
//!
//! A request passes `guard` (its origin), then `auth` (its caller's role), and then reaches the
//! handler that `routes` lists for it.

mod api;
mod assets;
mod auth;
mod bills;
mod change_log;
mod closings;
pub mod connections;
mod cookies;
mod error;
mod extract;
mod guard;
mod ingest;
mod link_pages;
mod links;
mod metrics;
mod openapi;
mod page;
mod parameters;
mod revocations;
mod route;
mod routes;
mod saved_reports;
mod session;
mod state;
mod tokens;
mod work_queue;

use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::middleware::from_fn_with_state;
use axum::response::Response;
use slicebook_api::{AnswerError, Endpoint};
use slicebook_model::text::closest_match;
use tower_http::CompressionLevel;
use tower_http::compression::CompressionLayer;

pub use assets::{Asset, static_site};
use error::HttpError;
use route::API_PREFIX;
pub use state::AppState;

/// The whole application, with its middleware.
pub fn router(state: AppState) -> Router {
    let mount_path = state.access.public_url.as_ref().map(|url| url.path().to_owned());
    let state = Arc::new(state);
    let mut router = Router::new();
    for route in routes::all() {
        let authorize = from_fn_with_state((state.clone(), route.role), auth::authorize);
        router = router.route(&route.path, route.handler.route_layer(authorize));
    }
    let router = router
        .method_not_allowed_fallback(async || wrong_method())
        .layer(CompressionLayer::new().quality(CompressionLevel::Fastest))
        // Each handler sets its own limit.
        .layer(DefaultBodyLimit::disable())
        .fallback(fallback)
        .layer(from_fn_with_state(state.clone(), guard::guard))
        .with_state(state);
    match mount_path {
        // A proxy may or may not strip the path under which it shows the server.
        Some(path) if path != "/" => Router::new()
            .without_v07_checks()
            .nest_service(&path, router.clone())
            .fallback_service(router),
        _ => router,
    }
}

/// Handles every path that has no route, which includes the dashboard's files.
async fn fallback(
    State(state): State<Arc<AppState>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, HttpError> {
    if uri.path().starts_with(links::PREFIX) {
        Ok(links::not_found_page())
    } else if uri.path().starts_with("/api/") {
        Err(unknown_api_route(&uri))
    } else if method.is_safe() {
        assets::serve(state.dashboard, &uri, &headers)
    } else {
        Err(wrong_method())
    }
}

fn unknown_api_route(uri: &Uri) -> HttpError {
    let name = uri.path().trim_start_matches(API_PREFIX);
    let is_typo = closest_match(name, Endpoint::NAMES).is_some();
    match api::parse_url(uri) {
        Err(error @ AnswerError::UnknownEndpoint(_)) if is_typo => error.into(),
        _ => HttpError::new(
            StatusCode::NOT_FOUND,
            "there is no such route. /api/v1/openapi.json lists them.",
        ),
    }
}

fn wrong_method() -> HttpError {
    HttpError::new(StatusCode::METHOD_NOT_ALLOWED, "this route does not take that method.")
}
