//! Receives collectors' deliveries at `/api/v1/ingest`.
//!
//! Only 422 tells a collector to drop a batch. After any other failure it tries again.

use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::{Extension, Json};
use slicebook_api::auth::Role;
use slicebook_collector::wire::{self, CLOCK_HEADER, IngestReceipt, PACKED_BYTES_MAX, UnpackError};
use slicebook_model::delivery::CLOCK_SKEW_MAX;
use slicebook_model::text::Text;
use slicebook_model::time::{Seconds, Timestamp};
use tokio::sync::Semaphore;

use super::error::{HttpError, bad_request, internal_error, too_many_requests};
use super::extract::read_body;
use super::state::{AppState, SharedState};
use super::work_queue::run_blocking;
use crate::access::Caller;
use crate::ingest::{CheckedDelivery, IngestQueue};
use crate::store::IngestOutcome;

const UPLOAD_TIMEOUT: Duration = Duration::from_secs(120);
/// A batch can unpack to a large cluster's whole state.
static UNPACKING: Semaphore = Semaphore::const_new(4);

/// Lets a collector try its token, and tells it its cluster's name.
pub async fn check_token(
    State(state): SharedState,
    Extension(caller): Extension<Caller>,
) -> Result<Json<IngestReceipt>, HttpError> {
    let (cluster, _) = cluster_and_queue(&state, caller)?;
    Ok(Json(IngestReceipt { cluster, is_new: false, wants_listing: false }))
}

/// Stores one delivery, and replies once it is committed.
pub async fn deliver(
    State(state): SharedState,
    Extension(caller): Extension<Caller>,
    request: Request,
) -> Result<Json<IngestReceipt>, HttpError> {
    let (cluster, queue) = cluster_and_queue(&state, caller)?;
    let _receiving =
        queue.admit_upload(&cluster).ok_or_else(|| too_many_requests("the server is busy."))?;
    let clock_skew = collector_time(request.headers())?.saturating_sub(crate::now());
    let packed = receive(request).await?;
    let delivery = unpack(cluster.clone(), packed).await?;
    // The wrong clock may be the server's, so the collector keeps the batch.
    if let Some(cause) = describe_excessive_skew(clock_skew) {
        queue.record_refusal(&cluster, delivery.node(), &cause).await.map_err(internal_error)?;
        return Err(HttpError::new(StatusCode::CONFLICT, cause));
    }
    match queue.submit(&cluster, delivery).await.map_err(internal_error)? {
        IngestOutcome::Refused(cause) => {
            Err(HttpError::new(StatusCode::UNPROCESSABLE_ENTITY, cause))
        }
        IngestOutcome::Accepted { is_new, follows_hole } => {
            Ok(Json(IngestReceipt { cluster, is_new, wants_listing: follows_hole }))
        }
    }
}

fn cluster_and_queue(state: &AppState, caller: Caller) -> Result<(Text, &IngestQueue), HttpError> {
    match (caller.role, &state.ingest) {
        (Role::Collector { cluster }, Some(queue)) => Ok((cluster, queue)),
        _ => Err(HttpError::new(
            StatusCode::CONFLICT,
            "this server shows files or the demo, and has no database. Start it without them.",
        )),
    }
}

/// The collector's clock when it sent the request.
fn collector_time(headers: &HeaderMap) -> Result<Timestamp, HttpError> {
    let time = headers.get(CLOCK_HEADER).and_then(|time| time.to_str().ok()?.parse().ok());
    time.ok_or_else(|| bad_request(format_args!("the header {CLOCK_HEADER} is missing.")))
}

async fn receive(request: Request) -> Result<Bytes, HttpError> {
    match tokio::time::timeout(UPLOAD_TIMEOUT, read_body(request, PACKED_BYTES_MAX)).await {
        Ok(body) => body,
        Err(_) => Err(HttpError::new(
            StatusCode::REQUEST_TIMEOUT,
            "the body took over two minutes to arrive.",
        )),
    }
}

async fn unpack(cluster: Text, packed: Bytes) -> Result<CheckedDelivery, HttpError> {
    let permit = UNPACKING.acquire().await.map_err(internal_error)?;
    let unpacked = run_blocking(permit, move || {
        wire::unpack(&packed).map(|delivery| CheckedDelivery::new(&cluster, delivery, &packed))
    });
    unpacked.await?.map_err(|error| match error {
        UnpackError::Newer(format) => HttpError::new(
            StatusCode::CONFLICT,
            format!("batches of format {format} are from a newer Slicebook. Upgrade the server."),
        ),
        UnpackError::Unreadable(cause) => {
            HttpError::new(StatusCode::UNPROCESSABLE_ENTITY, format!("it cannot be read: {cause}."))
        }
    })
}

/// `None` if the clocks are close enough.
fn describe_excessive_skew(skew: Seconds) -> Option<String> {
    if skew.unsigned_abs() <= CLOCK_SKEW_MAX as u64 {
        return None;
    }
    let minutes = skew.unsigned_abs() / 60;
    let side = if skew > 0 { "ahead of" } else { "behind" };
    Some(format!(
        "its time is {minutes} min {side} the server's. Batches wait until the clocks agree."
    ))
}
