//! Handlers that list, load and remove cloud bills.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use axum::Json;
use axum::extract::multipart::{Field, Multipart, MultipartError, MultipartRejection};
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use indicatif::ProgressBar;
use serde::Deserialize;
use slicebook_accounting::statement::LoadedBill;
use tokio::sync::Semaphore;
use tokio::task::{block_in_place, spawn_blocking};

use super::error::{HttpError, bad_request, internal_error, too_many_requests};
use super::extract::Editor;
use super::state::SharedState;
use crate::bill_file::BillFileReader;
use crate::month_end;

const PART_BYTES_MAX: usize = 16 << 30;
/// Loading a bill takes disk for one part, and memory for all its instances.
static LOADING: Semaphore = Semaphore::const_new(1);

pub async fn list(State(state): SharedState) -> Json<Vec<LoadedBill>> {
    let cost_model = state.cache.recent_model().await;
    Json(cost_model.settings().bills.iter().map(LoadedBill::of).collect())
}

/// Loads all the parts of a bill, and replies with sentences that say what they replaced.
pub async fn load(
    State(state): SharedState,
    editor: Editor,
    form: Result<Multipart, MultipartRejection>,
) -> Result<Json<Vec<String>>, HttpError> {
    let mut form =
        form.map_err(|_| bad_request("send the bill's parts as multipart/form-data."))?;
    let _loading = LOADING
        .try_acquire()
        .map_err(|_| too_many_requests("another bill is being loaded. Try again after it."))?;
    let outcome = read_parts(&mut form, &state.store.temp_dir()).await;
    // A browser that is still sending would not read an error, so the rest is drained first.
    while let Ok(Some(_)) = form.next_field().await {}
    let reader = outcome?;
    let description = state
        .cache
        .apply_month_end(editor.author(), |cost_model| {
            let bills = reader.finish().map_err(|error| error.to_string())?;
            month_end::load_bills(cost_model, bills)
        })
        .await?;
    Ok(Json(description.lines().map(String::from).collect()))
}

async fn read_parts(form: &mut Multipart, temp_dir: &Path) -> Result<BillFileReader, HttpError> {
    let mut reader = BillFileReader::default();
    while let Some(field) = form.next_field().await.map_err(incomplete_upload)? {
        let name: String = field.file_name().unwrap_or("a part").chars().take(200).collect();
        let file = save_part(field, &name, temp_dir).await?;
        let task =
            spawn_blocking(move || reader.read(file, &ProgressBar::hidden()).map(|()| reader));
        let outcome = task.await.map_err(internal_error)?;
        reader = outcome.map_err(|error| bad_request(format_args!("{name}: {error:#}")))?;
    }
    Ok(reader)
}

/// Each part passes through a temporary file, since Parquet is read from its end.
async fn save_part(mut field: Field<'_>, name: &str, temp_dir: &Path) -> Result<File, HttpError> {
    let mut file = tempfile::tempfile_in(temp_dir).map_err(internal_error)?;
    let mut length = 0;
    while let Some(chunk) = field.chunk().await.map_err(incomplete_upload)? {
        length += chunk.len();
        if length > PART_BYTES_MAX {
            let message = format!("{name}: it is larger than the limit of 16 GiB.");
            return Err(HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, message));
        }
        block_in_place(|| file.write_all(&chunk)).map_err(internal_error)?;
    }
    Ok(file)
}

fn incomplete_upload(_: MultipartError) -> HttpError {
    bad_request("the upload did not arrive whole.")
}

/// Which bill to remove.
#[derive(Deserialize)]
pub struct BillQuery {
    account: String,
    period: String,
}

pub async fn remove(
    State(state): SharedState,
    editor: Editor,
    query: Result<Query<BillQuery>, QueryRejection>,
) -> Result<StatusCode, HttpError> {
    let Query(bill) = query.map_err(|_| bad_request("give account and period."))?;
    state
        .cache
        .apply_month_end(editor.author(), |cost_model| {
            month_end::remove_bill(cost_model, &bill.account, &bill.period)
        })
        .await?;
    Ok(StatusCode::NO_CONTENT)
}
