//! Loading bills, and closing months.

use std::io::Write;
use std::path::Path;

use axum::extract::State;
use axum::extract::multipart::{Multipart, MultipartRejection};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::{Extension, Json};
use indicatif::ProgressBar;
use slicebook_accounting::statement::LoadedBill;
use tokio::sync::Semaphore;
use tokio::task::{block_in_place, spawn_blocking};

use super::{HttpError, SharedState, bad_request, input, internal_error};
use crate::access::Caller;
use crate::bill_file::BillFileReader;
use crate::month_end;

const PART_BYTES_MAX: usize = 16 << 30;
/// Each takes disk for a part, and memory for its instances.
static LOADING: Semaphore = Semaphore::const_new(1);

pub async fn bills(State(server): SharedState) -> Json<Vec<LoadedBill>> {
    Json(server.cache.recent_model().await.settings().bills.iter().map(LoadedBill::of).collect())
}

/// Each passes through a file, since Parquet is read from its end.
async fn read_parts(form: &mut Multipart, folder: &Path) -> Result<BillFileReader, HttpError> {
    let mut parts = BillFileReader::default();
    let cut_short = |_| bad_request("the upload did not arrive whole.");
    while let Some(mut field) = form.next_field().await.map_err(cut_short)? {
        let name: String = field.file_name().unwrap_or("a part").chars().take(200).collect();
        let mut file = tempfile::tempfile_in(folder).map_err(internal_error)?;
        let mut length = 0;
        while let Some(chunk) = field.chunk().await.map_err(cut_short)? {
            length += chunk.len();
            if length > PART_BYTES_MAX {
                return Err(HttpError(
                    StatusCode::PAYLOAD_TOO_LARGE,
                    format!("{name}: it is larger than the limit of 16 GiB."),
                ));
            }
            block_in_place(|| file.write_all(&chunk)).map_err(internal_error)?;
        }
        let read = spawn_blocking(move || parts.read(file, &ProgressBar::hidden()).map(|()| parts))
            .await
            .map_err(internal_error)?;
        parts = read.map_err(|error| bad_request(format_args!("{name}: {error:#}")))?;
    }
    Ok(parts)
}

pub async fn load_bill(
    State(server): SharedState,
    Extension(caller): Extension<Caller>,
    headers: HeaderMap,
    form: Result<Multipart, MultipartRejection>,
) -> Result<Json<Vec<String>>, HttpError> {
    let mut form =
        form.map_err(|_| bad_request("send the bill's parts as multipart/form-data."))?;
    let _turn = LOADING.try_acquire().map_err(|_| {
        HttpError(
            StatusCode::TOO_MANY_REQUESTS,
            "another bill is being loaded. Try again after it.".into(),
        )
    })?;
    let read = read_parts(&mut form, &server.store.temp_dir()).await;
    // A browser that is still sending would not read the refusal.
    while let Ok(Some(_)) = form.next_field().await {}
    let parts = read?;
    let what = server
        .cache
        .apply_month_end(input::author(&caller, &headers), |cost_model| {
            month_end::load_bills(cost_model, parts.finish().map_err(|error| error.to_string())?)
        })
        .await?;
    Ok(Json(what.lines().map(String::from).collect()))
}

pub async fn remove_bill(
    State(server): SharedState,
    Extension(caller): Extension<Caller>,
    headers: HeaderMap,
    uri: Uri,
) -> Result<StatusCode, HttpError> {
    let [account, period] = ["account", "period"].map(|name| {
        input::parameter(&uri, name).ok_or_else(|| bad_request("give account and period."))
    });
    let account = account?;
    let period = period?;
    server
        .cache
        .apply_month_end(input::author(&caller, &headers), |cost_model| {
            month_end::remove_bill(cost_model, &account, &period)
        })
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn close(
    State(server): SharedState,
    Extension(caller): Extension<Caller>,
    headers: HeaderMap,
    uri: Uri,
) -> Result<StatusCode, HttpError> {
    let query = input::query(uri.query().unwrap_or_default())?;
    let now = server.cache.now();
    if query.costs.from.is_none() && query.costs.range.is_none() {
        return Err(bad_request("name the month to close, such as month=2026-11."));
    }
    server
        .cache
        .apply_month_end(input::author(&caller, &headers), |cost_model| {
            month_end::close_month(cost_model, &query.costs, now, &caller.name)
        })
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn reopen(
    State(server): SharedState,
    Extension(caller): Extension<Caller>,
    headers: HeaderMap,
    uri: Uri,
) -> Result<StatusCode, HttpError> {
    server
        .cache
        .apply_month_end(input::author(&caller, &headers), |cost_model| {
            month_end::reopen_month(cost_model, input::last_part(&uri))
        })
        .await?;
    Ok(StatusCode::NO_CONTENT)
}
