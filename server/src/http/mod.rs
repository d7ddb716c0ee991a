//! The HTTP server: the dashboard's files, the engine's answers, and collectors' deliveries.

mod access;
mod api;
mod assets;
mod guard;
mod ingest;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use slicebook_collector::service::metrics_page;
use slicebook_collector::wire;
use slicebook_engine::answer::Failure;
use tower_http::CompressionLevel;
use tower_http::compression::CompressionLayer;

use crate::ingest::Ingest;
use crate::keeper::Keeper;
use crate::metrics::Metrics;
use crate::store::Store;
pub use access::Access;

pub struct Server {
    pub keeper: Arc<Keeper>,
    pub access: Access,
    pub metrics: Arc<Metrics>,
    /// `None` while it shows files or the demo.
    pub database: Option<(Store, Ingest)>,
}

type Shared = State<Arc<Server>>;

pub fn router(server: Server) -> Router {
    let server = Arc::new(server);
    let for_admins = Router::new()
        .route("/api/v1/pulse", get(api::pulse))
        .route("/api/v1/usage", get(api::usage))
        .route("/api/v1/{topic}", get(api::ask).post(api::edit))
        .route_layer(from_fn_with_state(server.clone(), access::admit_admins))
        .layer(CompressionLayer::new().quality(CompressionLevel::Fastest));
    Router::new()
        .merge(for_admins)
        .route("/api/v1/session", post(access::sign_in))
        .route(wire::PATH, get(ingest::greet).post(ingest::deliver))
        .route("/healthz", get(async || "ok\n"))
        .route("/metrics", get(async |State(server): Shared| metrics_page(&server.metrics.registry)))
        .fallback_service(get(assets::serve))
        .layer(from_fn_with_state(server.clone(), guard::guard))
        .with_state(server)
}

/// Every failure leaves as a status and `{"error": "…"}`.
struct Refusal(StatusCode, String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, axum::Json(Failure { error: self.1 })).into_response()
    }
}

fn our_fault(error: impl Into<anyhow::Error>) -> Refusal {
    let message = format!("{:#}", error.into());
    tracing::error!("{message}");
    Refusal(StatusCode::INTERNAL_SERVER_ERROR, message)
}

impl Server {
    fn database(&self) -> Result<&(Store, Ingest), Refusal> {
        let cause = "this server shows files or the demo, and has no database. Start it without them.";
        self.database.as_ref().ok_or_else(|| Refusal(StatusCode::CONFLICT, cause.into()))
    }
}
