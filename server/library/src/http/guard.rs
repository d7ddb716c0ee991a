//! Refuses requests from other websites, and adds the security headers to every response.
//!
//! Listening on loopback is not enough: any page in the user's browser can send requests there, or
//! point a name of its own at 127.0.0.1 and read the answers.

use std::sync::LazyLock;

use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Uri, Version, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::error::forbidden;
use super::page::content_policy;
use super::state::SharedState;
use crate::access::AccessControl;

const PROXY_HEADERS: [&str; 6] =
    ["forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip"];

/// Each is added unless the route has set its own.
static DEFAULT_HEADERS: LazyLock<[(HeaderName, HeaderValue); 5]> = LazyLock::new(|| {
    let policy = content_policy() + "; frame-ancestors 'none'";
    [
        (header::CONTENT_SECURITY_POLICY, policy.as_str()),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "strict-origin"),
        (header::CACHE_CONTROL, "no-store"),
        (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    ]
    .map(|(name, value)| (name, value.parse().expect("they are plain ASCII")))
});

/// The outermost middleware.
pub async fn guard(State(state): SharedState, request: Request, next: Next) -> Response {
    let mut response = if is_same_origin(&state.access, request.headers()) {
        next.run(request).await
    } else {
        let message = "this server takes no requests from other websites. Behind a proxy, start \
                       it with --public-url.";
        forbidden(message).into_response()
    };
    for (name, value) in DEFAULT_HEADERS.iter() {
        response.headers_mut().entry(name).or_insert_with(|| value.clone());
    }
    state.metrics.count_request(response.status().as_u16());
    response
}

/// The `Host` header, or else the empty string.
pub fn host(headers: &HeaderMap) -> &str {
    headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default()
}

/// This reads the raw header, since a typed one would take a malformed `Origin` for a missing one.
fn is_same_origin(access: &AccessControl, headers: &HeaderMap) -> bool {
    let Some(origin) = headers.get(header::ORIGIN) else {
        return true;
    };
    let origin = origin.to_str().unwrap_or_default();
    let matches_host =
        origin.split_once("://").is_some_and(|(_, name)| name.eq_ignore_ascii_case(host(headers)));
    let public_url = access.public_url.as_ref();
    matches_host || public_url.is_some_and(|url| url.origin().ascii_serialization() == origin)
}

/// Whether a request is addressed to loopback and shows no sign of a proxy. One that adds no header
/// still gives itself away by the `Referer`, or as nginx does by HTTP/1.0.
pub fn is_direct(request: &Parts) -> bool {
    let headers = &request.headers;
    host(headers).parse().is_ok_and(|host| is_loopback(&host))
        && request.version != Version::HTTP_10
        && !PROXY_HEADERS.iter().any(|&name| headers.contains_key(name))
        && headers.get(header::REFERER).is_none_or(is_loopback_url)
}

fn is_loopback_url(url: &HeaderValue) -> bool {
    Uri::try_from(url.as_bytes()).is_ok_and(|url| url.authority().is_some_and(is_loopback))
}

fn is_loopback(authority: &Authority) -> bool {
    slicebook_collector::http::is_loopback(authority.host())
}
