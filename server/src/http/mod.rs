//! The HTTP server: the dashboard's files, the API, and shared links.

mod access;
mod api;
mod assets;
pub mod connections;
mod guard;
mod ingest;
mod input;
mod links;
mod month_end;
mod office;
mod openapi;
mod page;
mod parameters;
mod rates;
mod routes;
mod session;

use std::fmt::Display;
use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use slicebook_api::ErrorBody;
use tower_http::CompressionLevel;
use tower_http::compression::CompressionLayer;

pub use assets::static_site;

use crate::access::AccessControl;
use crate::cost_model_cache::{CostModelCache, EditError};
use crate::findings::FindingsMonitor;
use crate::ingest::IngestQueue;
use crate::metrics::ServerMetrics;
use crate::store::Store;

pub struct AppState {
    pub cache: Arc<CostModelCache>,
    pub access: AccessControl,
    pub metrics: Arc<ServerMetrics>,
    /// A temporary one while it shows files or the demo.
    pub store: Store,
    /// `None` while it shows files or the demo.
    pub ingest: Option<IngestQueue>,
    /// `None` then too, since what stands still is inspected for each request.
    pub inspector: Option<Arc<FindingsMonitor>>,
}

type SharedState = State<Arc<AppState>>;

pub fn router(server: AppState) -> Router {
    let server = Arc::new(server);
    let add = |router: Router<_>, route: routes::Route| {
        router.route(
            &route.path,
            route
                .handler
                .route_layer(from_fn_with_state((server.clone(), route.need), access::admit)),
        )
    };
    let own_path = server
        .access
        .public_url
        .as_ref()
        .map(|url| url.path().to_owned())
        .filter(|path| path != "/");
    let router = routes::all()
        .into_iter()
        .fold(Router::new(), add)
        .method_not_allowed_fallback(async || wrong_method())
        .layer(CompressionLayer::new().quality(CompressionLevel::Fastest))
        // Each handler sets its own limit.
        .layer(DefaultBodyLimit::disable())
        .fallback(elsewhere)
        .layer(from_fn_with_state(server.clone(), guard::guard))
        .with_state(server);
    // A proxy may or may not strip the path under which it shows the server.
    match own_path {
        Some(path) => Router::new()
            .without_v07_checks()
            .nest_service(&path, router.clone())
            .fallback_service(router),
        None => router,
    }
}

async fn elsewhere(method: Method, uri: Uri, headers: HeaderMap) -> Result<Response, HttpError> {
    match uri.path() {
        path if path.starts_with(links::PREFIX) => Ok(links::gone()),
        path if path.starts_with("/api/") => {
            let hint = api::request(&uri)
                .err()
                .map(|error| error.to_string())
                .filter(|hint| hint.contains("Did you mean"));
            Err(HttpError(
                StatusCode::NOT_FOUND,
                hint.unwrap_or("there is no such route. /api/v1/openapi.json lists them.".into()),
            ))
        }
        _ if method.is_safe() => assets::serve(&uri, &headers),
        _ => Err(wrong_method()),
    }
}

/// Every failure leaves as a status and `{"error": "…"}`.
struct HttpError(StatusCode, String);

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        (self.0, axum::Json(ErrorBody { error: self.1 })).into_response()
    }
}

impl From<EditError> for HttpError {
    fn from(error: EditError) -> HttpError {
        match error {
            EditError::Refused(cause) => bad_request(cause),
            EditError::Outdated(cause) => HttpError(StatusCode::PRECONDITION_FAILED, cause),
            EditError::Failed(error) => internal_error(error),
        }
    }
}

fn bad_request(cause: impl Display) -> HttpError {
    HttpError(StatusCode::BAD_REQUEST, cause.to_string())
}

fn wrong_method() -> HttpError {
    HttpError(StatusCode::METHOD_NOT_ALLOWED, "this route does not take that method.".into())
}

fn internal_error(error: impl Into<anyhow::Error>) -> HttpError {
    let message = format!("{:#}", error.into());
    tracing::error!("{message}");
    HttpError(StatusCode::INTERNAL_SERVER_ERROR, message)
}

/// The reply to a deletion.
fn removed(was_there: bool, what: &str) -> Result<StatusCode, HttpError> {
    was_there
        .then_some(StatusCode::NO_CONTENT)
        .ok_or_else(|| HttpError(StatusCode::NOT_FOUND, format!("no {what} has that id.")))
}
