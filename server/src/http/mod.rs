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
use slicebook_api::Failure;
use tower_http::CompressionLevel;
use tower_http::compression::CompressionLayer;

pub use assets::static_site;

use crate::access::Access;
use crate::findings::Inspector;
use crate::ingest::Ingest;
use crate::keeper::{EditError, Keeper};
use crate::metrics::Metrics;
use crate::store::Store;

pub struct Server {
    pub keeper: Arc<Keeper>,
    pub access: Access,
    pub metrics: Arc<Metrics>,
    /// A temporary one while it shows files or the demo.
    pub store: Store,
    /// `None` while it shows files or the demo.
    pub ingest: Option<Ingest>,
    /// `None` then too, since what stands still is inspected for each request.
    pub inspector: Option<Arc<Inspector>>,
}

type Shared = State<Arc<Server>>;

pub fn router(server: Server) -> Router {
    let server = Arc::new(server);
    let add = |router: Router<_>, route: routes::Route| {
        router.route(
            &route.path,
            route.handler.route_layer(from_fn_with_state((server.clone(), route.need), access::admit)),
        )
    };
    let own_path = server.access.public_url.as_ref().map(|url| url.path().to_owned()).filter(|path| path != "/");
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
        Some(path) => Router::new().without_v07_checks().nest_service(&path, router.clone()).fallback_service(router),
        None => router,
    }
}

async fn elsewhere(method: Method, uri: Uri, headers: HeaderMap) -> Result<Response, Refusal> {
    match uri.path() {
        path if path.starts_with(links::PREFIX) => Ok(links::gone()),
        path if path.starts_with("/api/") => {
            let hint =
                api::request(&uri).err().map(|error| error.to_string()).filter(|hint| hint.contains("Did you mean"));
            Err(Refusal(
                StatusCode::NOT_FOUND,
                hint.unwrap_or("there is no such route. /api/v1/openapi.json lists them.".into()),
            ))
        }
        _ if method.is_safe() => assets::serve(&uri, &headers),
        _ => Err(wrong_method()),
    }
}

/// Every failure leaves as a status and `{"error": "…"}`.
struct Refusal(StatusCode, String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, axum::Json(Failure { error: self.1 })).into_response()
    }
}

impl From<EditError> for Refusal {
    fn from(error: EditError) -> Refusal {
        match error {
            EditError::Refused(cause) => bad_request(cause),
            EditError::Outdated(cause) => Refusal(StatusCode::PRECONDITION_FAILED, cause),
            EditError::Failed(error) => our_fault(error),
        }
    }
}

fn bad_request(cause: impl Display) -> Refusal {
    Refusal(StatusCode::BAD_REQUEST, cause.to_string())
}

fn wrong_method() -> Refusal {
    Refusal(StatusCode::METHOD_NOT_ALLOWED, "this route does not take that method.".into())
}

fn our_fault(error: impl Into<anyhow::Error>) -> Refusal {
    let message = format!("{:#}", error.into());
    tracing::error!("{message}");
    Refusal(StatusCode::INTERNAL_SERVER_ERROR, message)
}

/// The reply to a deletion.
fn removed(was_there: bool, what: &str) -> Result<StatusCode, Refusal> {
    was_there
        .then_some(StatusCode::NO_CONTENT)
        .ok_or_else(|| Refusal(StatusCode::NOT_FOUND, format!("no {what} has that id.")))
}
