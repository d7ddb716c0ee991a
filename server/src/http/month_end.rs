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

use super::{Refusal, Shared, bad_request, input, our_fault};
use crate::access::Caller;
use crate::bill_file::Parts;
use crate::month_end;

const PART_BYTES_MAX: usize = 16 << 30;
/// Each takes disk for a part, and memory for its instances.
static LOADING: Semaphore = Semaphore::const_new(1);

pub async fn bills(State(server): Shared) -> Json<Vec<LoadedBill>> {
    Json(server.keeper.recent_books().await.terms().bills.iter().map(LoadedBill::of).collect())
}

/// Each passes through a file, since Parquet is read from its end.
async fn read_parts(form: &mut Multipart, folder: &Path) -> Result<Parts, Refusal> {
    let (mut parts, cut_short) = (Parts::default(), |_| bad_request("the upload did not arrive whole."));
    while let Some(mut field) = form.next_field().await.map_err(cut_short)? {
        let name: String = field.file_name().unwrap_or("a part").chars().take(200).collect();
        let (mut file, mut length) = (tempfile::tempfile_in(folder).map_err(our_fault)?, 0);
        while let Some(chunk) = field.chunk().await.map_err(cut_short)? {
            length += chunk.len();
            if length > PART_BYTES_MAX {
                return Err(Refusal(
                    StatusCode::PAYLOAD_TOO_LARGE,
                    format!("{name}: it is larger than the limit of 16 GiB."),
                ));
            }
            block_in_place(|| file.write_all(&chunk)).map_err(our_fault)?;
        }
        let read = spawn_blocking(move || parts.read(file, &ProgressBar::hidden()).map(|()| parts))
            .await
            .map_err(our_fault)?;
        parts = read.map_err(|error| bad_request(format_args!("{name}: {error:#}")))?;
    }
    Ok(parts)
}

pub async fn load_bill(
    State(server): Shared,
    Extension(caller): Extension<Caller>,
    headers: HeaderMap,
    form: Result<Multipart, MultipartRejection>,
) -> Result<Json<Vec<String>>, Refusal> {
    let mut form = form.map_err(|_| bad_request("send the bill's parts as multipart/form-data."))?;
    let _turn = LOADING.try_acquire().map_err(|_| {
        Refusal(StatusCode::TOO_MANY_REQUESTS, "another bill is being loaded. Try again after it.".into())
    })?;
    let read = read_parts(&mut form, &server.store.folder()).await;
    // A browser that is still sending would not read the refusal.
    while let Ok(Some(_)) = form.next_field().await {}
    let parts = read?;
    let what = server
        .keeper
        .decide(input::author(&caller, &headers), |books| {
            month_end::load_bills(books, parts.finish().map_err(|error| error.to_string())?)
        })
        .await?;
    Ok(Json(what.lines().map(String::from).collect()))
}

pub async fn remove_bill(
    State(server): Shared,
    Extension(caller): Extension<Caller>,
    headers: HeaderMap,
    uri: Uri,
) -> Result<StatusCode, Refusal> {
    let [account, period] = ["account", "period"]
        .map(|name| input::parameter(&uri, name).ok_or_else(|| bad_request("give account and period.")));
    let (account, period) = (account?, period?);
    server
        .keeper
        .decide(input::author(&caller, &headers), |books| month_end::remove_bill(books, &account, &period))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn close(
    State(server): Shared,
    Extension(caller): Extension<Caller>,
    headers: HeaderMap,
    uri: Uri,
) -> Result<StatusCode, Refusal> {
    let (query, now) = (input::query(uri.query().unwrap_or_default())?, server.keeper.now());
    if query.costs.from.is_none() && query.costs.range.is_none() {
        return Err(bad_request("name the month to close, such as month=2026-11."));
    }
    server
        .keeper
        .decide(input::author(&caller, &headers), |books| month_end::close(books, &query.costs, now, &caller.name))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn reopen(
    State(server): Shared,
    Extension(caller): Extension<Caller>,
    headers: HeaderMap,
    uri: Uri,
) -> Result<StatusCode, Refusal> {
    server
        .keeper
        .decide(input::author(&caller, &headers), |books| month_end::reopen(books, input::last_part(&uri)))
        .await?;
    Ok(StatusCode::NO_CONTENT)
}
