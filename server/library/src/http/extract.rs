//! Extractors and checks for the parts of a request, which fail in the API's one error shape.

use std::convert::Infallible;
use std::error::Error;

use axum::body::{Bytes, to_bytes};
use axum::extract::rejection::ExtensionRejection;
use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::{Extension, Json};
use axum_extra::headers::{ContentLength, HeaderMapExt};
use serde::de::DeserializeOwned;
use slicebook_render::Address;

use super::error::{HttpError, bad_request};
use crate::access::Caller;
use crate::cost_model_cache::Author;

/// Enough for any request that carries no file.
const SMALL_BODY_BYTES_MAX: usize = 1 << 20;
const NAME_CHARACTERS_MAX: usize = 200;

/// Reads a whole body. One that declares a length over the limit is refused unread.
pub async fn read_body(request: Request, limit: usize) -> Result<Bytes, HttpError> {
    let declared = request.headers().typed_get::<ContentLength>();
    if declared.is_some_and(|ContentLength(length)| length > limit as u64) {
        return Err(too_large(limit));
    }
    to_bytes(request.into_body(), limit).await.map_err(|_| too_large(limit))
}

fn too_large(limit: usize) -> HttpError {
    let mib = limit >> 20;
    let message = format!("it is larger than the limit of {mib} MiB, or did not arrive whole.");
    HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, message)
}

/// Axum's [`Json`] with a limit in bytes. It takes any `Content-Type`, so a plain `curl -d` works.
pub struct JsonBody<T, const LIMIT: usize = SMALL_BODY_BYTES_MAX>(pub T);

impl<T: DeserializeOwned, S: Sync, const LIMIT: usize> FromRequest<S> for JsonBody<T, LIMIT> {
    type Rejection = HttpError;

    async fn from_request(request: Request, _: &S) -> Result<Self, HttpError> {
        match Json::from_bytes(&read_body(request, LIMIT).await?) {
            Ok(Json(value)) => Ok(JsonBody(value)),
            Err(rejection) => {
                let cause = rejection.source().unwrap_or(&rejection);
                Err(bad_request(format_args!("the body cannot be read: {cause}")))
            }
        }
    }
}

/// A route's one [`Path`] parameter. One that is not UTF-8 names nothing, and so becomes empty.
pub struct PathParameter(pub String);

impl<S: Send + Sync> FromRequestParts<S> for PathParameter {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Infallible> {
        let path = Path::<String>::from_request_parts(parts, state).await;
        Ok(PathParameter(path.map(|Path(value)| value).unwrap_or_default()))
    }
}

/// The caller who sends an edit, with the revision that `If-Match` says they saw.
pub struct Editor {
    pub caller: Caller,
    pub seen_revision: Option<String>,
}

impl Editor {
    pub fn author(&self) -> Author<'_> {
        Author { name: &self.caller.name, seen_revision: self.seen_revision.as_deref() }
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Editor {
    type Rejection = ExtensionRejection;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Self::Rejection> {
        let Extension(caller) = Extension::<Caller>::from_request_parts(parts, state).await?;
        // The typed `IfMatch` would refuse a revision without quotes, as the API's JSON gives it.
        let if_match = parts.headers.get(header::IF_MATCH);
        let revision = if_match.map(|value| value.to_str().unwrap_or_default().trim_matches('"'));
        let seen_revision = revision.filter(|&revision| revision != "*").map(String::from);
        Ok(Editor { caller, seen_revision })
    }
}

/// Parses the query string of a page.
pub fn parse_address(query: &str) -> Result<Address, HttpError> {
    query.trim_start_matches('?').parse().map_err(bad_request)
}

/// Trims and checks the name of a token or a saved report, or the title of a link.
pub fn checked_name(name: &str) -> Result<&str, HttpError> {
    let trimmed = name.trim();
    let has_valid_length = (1..=NAME_CHARACTERS_MAX).contains(&trimmed.chars().count());
    if !has_valid_length || name.contains(char::is_control) {
        return Err(bad_request("a name or title has 1 to 200 characters, on one line."));
    }
    Ok(trimmed)
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn numbers(body: &'static str) -> Result<Vec<u8>, HttpError> {
        let extracted = JsonBody::<_, 8>::from_request(Request::new(body.into()), &()).await;
        extracted.map(|JsonBody(numbers)| numbers)
    }

    #[tokio::test]
    async fn a_json_body_needs_no_content_type_and_fails_with_400_or_413() {
        assert_eq!(numbers("[1,2]").await.ok(), Some(vec![1, 2]));
        for (body, status) in [("[1,", 400), ("{}", 400), ("[1] x", 400), ("[1,2,3,4,5]", 413)] {
            assert_eq!(numbers(body).await.unwrap_err().status, status, "{body}");
        }
    }
}
