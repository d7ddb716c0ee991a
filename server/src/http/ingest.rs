//! `/api/v1/ingest`. Only 422 tells a collector to give a batch up; after any other failure it tries again.

use std::time::Duration;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::{Extension, Json};
use slicebook_api::office::Role;
use slicebook_collector::wire::{self, CLOCK_HEADER, IngestReceipt, PACKED_BYTES_MAX, UnpackError};
use slicebook_model::delivery::CLOCK_SKEW_MAX;
use slicebook_model::text::Text;
use slicebook_model::time::Timestamp;
use tokio::sync::Semaphore;

use super::{AppState, HttpError, SharedState, input, internal_error};
use crate::access::Caller;
use crate::ingest::{CheckedDelivery, IngestQueue};
use crate::store::IngestOutcome;

const UPLOAD_TIMEOUT: Duration = Duration::from_secs(120);
/// Each can hold a body. Beyond these, collectors are told to come back.
static RECEIVING: Semaphore = Semaphore::const_new(256);
/// A batch can unpack to a large cluster's whole state.
static UNPACKING: Semaphore = Semaphore::const_new(4);

fn destination(server: &AppState, caller: Caller) -> Result<(Text, &IngestQueue), HttpError> {
    match (caller.role, &server.ingest) {
        (Role::Collector { cluster }, Some(ingest)) => Ok((cluster, ingest)),
        _ => Err(HttpError(
            StatusCode::CONFLICT,
            "this server shows files or the demo, and has no database. Start it without them."
                .into(),
        )),
    }
}

pub async fn greet(
    State(server): SharedState,
    Extension(caller): Extension<Caller>,
) -> Result<Json<IngestReceipt>, HttpError> {
    Ok(Json(IngestReceipt {
        cluster: destination(&server, caller)?.0,
        is_new: false,
        wants_listing: false,
    }))
}

pub async fn deliver(
    State(server): SharedState,
    Extension(caller): Extension<Caller>,
    headers: HeaderMap,
    body: input::Upload,
) -> Result<Json<IngestReceipt>, HttpError> {
    let (cluster, ingest) = destination(&server, caller)?;
    let _turn = RECEIVING
        .try_acquire()
        .map_err(|_| HttpError(StatusCode::TOO_MANY_REQUESTS, "the server is busy.".into()))?;
    let sent: Option<Timestamp> =
        headers.get(CLOCK_HEADER).and_then(|time| time.to_str().ok()?.parse().ok());
    let sent = sent.ok_or_else(|| {
        HttpError(StatusCode::BAD_REQUEST, format!("the header {CLOCK_HEADER} is missing."))
    })?;
    let skew = sent.saturating_sub(crate::now());
    let too_slow = |_| {
        HttpError(StatusCode::REQUEST_TIMEOUT, "the body took over two minutes to arrive.".into())
    };
    let packed = tokio::time::timeout(UPLOAD_TIMEOUT, input::bytes(body, PACKED_BYTES_MAX))
        .await
        .map_err(too_slow)??;

    let turn = UNPACKING.acquire().await.map_err(internal_error)?;
    let own = cluster.clone();
    let prepare = move || {
        let _turn = turn;
        wire::unpack(&packed).map(|delivery| CheckedDelivery::new(&own, delivery, &packed))
    };
    let prepared =
        tokio::task::spawn_blocking(prepare).await.map_err(internal_error)?.map_err(|error| {
            match error {
                UnpackError::Newer(format) => HttpError(
                    StatusCode::CONFLICT,
                    format!(
                        "batches of format {format} are from a newer Slicebook. Upgrade the server."
                    ),
                ),
                UnpackError::Unreadable(cause) => HttpError(
                    StatusCode::UNPROCESSABLE_ENTITY,
                    format!("it cannot be read: {cause}."),
                ),
            }
        })?;
    // The wrong clock may be the server's, so the collector keeps the batch.
    if skew.unsigned_abs() > CLOCK_SKEW_MAX as u64 {
        let side = if skew > 0 { "ahead of" } else { "behind" };
        let cause = format!(
            "its time is {} min {side} the server's. Batches wait until the clocks agree.",
            skew.unsigned_abs() / 60
        );
        ingest.record_refusal(&cluster, prepared.node(), &cause).await.map_err(internal_error)?;
        return Err(HttpError(StatusCode::CONFLICT, cause));
    }
    match ingest.submit(&cluster, prepared).await.map_err(internal_error)? {
        IngestOutcome::Refused(cause) => Err(HttpError(StatusCode::UNPROCESSABLE_ENTITY, cause)),
        IngestOutcome::Accepted { is_new, follows_hole } => {
            Ok(Json(IngestReceipt { cluster, is_new, wants_listing: follows_hole }))
        }
    }
}
