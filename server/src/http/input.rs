//! Reads the parts of a request, and refuses them in the API's one shape.

use axum::body::{Bytes, to_bytes};
use axum::extract::Request;
use axum::http::header::{CONTENT_LENGTH, IF_MATCH};
use axum::http::{HeaderMap, StatusCode, Uri};
use serde::de::DeserializeOwned;
use slicebook_render::Address;

use super::{HttpError, bad_request};
use crate::access::Caller;
use crate::cost_model_cache::Author;

/// Enough for any request that carries no file.
pub const SMALL_BYTES_MAX: usize = 1 << 20;
const NAME_CHARACTERS_MAX: usize = 200;

/// A request whose body is yet to be read, by [`bytes`] or [`json`].
pub type Upload = Request;

pub fn parameter(uri: &Uri, name: &str) -> Option<String> {
    let mut pairs = url::form_urlencoded::parse(uri.query()?.as_bytes());
    pairs.find(|(key, _)| key == name).map(|(_, value)| value.into())
}

/// Who sends an edit, with the revision that `If-Match` says they saw.
pub fn author<'a>(caller: &'a Caller, headers: &'a HeaderMap) -> Author<'a> {
    let named =
        headers.get(IF_MATCH).map(|value| value.to_str().unwrap_or_default().trim_matches('"'));
    Author { name: &caller.name, seen_revision: named.filter(|&revision| revision != "*") }
}

pub fn last_part(uri: &Uri) -> &str {
    uri.path().rsplit('/').next().unwrap_or_default()
}

pub fn query(text: &str) -> Result<Address, HttpError> {
    text.trim_start_matches('?').parse().map_err(bad_request)
}

pub async fn bytes(request: Upload, limit: usize) -> Result<Bytes, HttpError> {
    let cause = || {
        HttpError(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("it is larger than the limit of {} MiB, or did not arrive whole.", limit >> 20),
        )
    };
    let declared = request
        .headers()
        .get(CONTENT_LENGTH)
        .and_then(|length| length.to_str().ok()?.parse::<u64>().ok());
    if declared > Some(limit as u64) {
        return Err(cause());
    }
    to_bytes(request.into_body(), limit).await.map_err(|_| cause())
}

pub async fn json<T: DeserializeOwned>(request: Upload, limit: usize) -> Result<T, HttpError> {
    serde_json::from_slice(&bytes(request, limit).await?)
        .map_err(|error| bad_request(format_args!("the body cannot be read: {error}")))
}

pub fn name(text: &str) -> Result<&str, HttpError> {
    let is_sound = (1..=NAME_CHARACTERS_MAX).contains(&text.trim().chars().count())
        && !text.contains(char::is_control);
    is_sound
        .then(|| text.trim())
        .ok_or_else(|| bad_request("a name or title has 1 to 200 characters, on one line."))
}
