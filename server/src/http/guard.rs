//! Keeps other websites out. Listening on loopback is not enough: any page in the user's browser
//! can send requests there, or point a name of its own at 127.0.0.1 and read the answers.

use std::sync::LazyLock;

use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Uri, Version, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use slicebook_render::STYLESHEET;

use super::page::style_source;
use super::{HttpError, SharedState};
use crate::access::AccessControl;

const PROXY_HEADERS: [&str; 6] =
    ["forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip"];

/// The preview of a link is a document within the page, with its style and icon.
pub fn content_policy() -> String {
    format!(
        "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'; style-src 'self' {}; img-src 'self' data:; object-src 'none'; base-uri 'none'; form-action 'none'",
        style_source(STYLESHEET)
    )
}

/// Each stands unless a route has set its own.
static HEADERS: LazyLock<[(HeaderName, HeaderValue); 5]> = LazyLock::new(|| {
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

pub async fn guard(State(server): SharedState, request: Request, next: Next) -> Response {
    let mut response = if is_from_own_site(&server.access, request.headers()) {
        next.run(request).await
    } else {
        let cause = "this server takes no requests from other websites. Behind a proxy, start it with --public-url.";
        HttpError(StatusCode::FORBIDDEN, cause.into()).into_response()
    };
    HEADERS.iter().for_each(|(name, value)| {
        _ = response.headers_mut().entry(name).or_insert_with(|| value.clone())
    });
    server.metrics.count_request(response.status().as_u16());
    response
}

pub fn host(headers: &HeaderMap) -> &str {
    headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default()
}

fn is_from_own_site(access: &AccessControl, headers: &HeaderMap) -> bool {
    headers.get(header::ORIGIN).is_none_or(|origin| {
        let origin = origin.to_str().unwrap_or_default();
        origin.split_once("://").is_some_and(|(_, name)| name.eq_ignore_ascii_case(host(headers)))
            || access
                .public_url
                .as_ref()
                .is_some_and(|url| url.origin().ascii_serialization() == origin)
    })
}

/// Whether nothing shows a proxy. One that adds no header still gives itself away by the page's address, or as nginx does by HTTP/1.0.
pub fn is_direct(request: &Parts) -> bool {
    let headers = &request.headers;
    let is_local_page = |page: &HeaderValue| {
        Uri::try_from(page.as_bytes()).is_ok_and(|page| page.authority().is_some_and(is_loopback))
    };
    host(headers).parse().is_ok_and(|host| is_loopback(&host))
        && request.version != Version::HTTP_10
        && !PROXY_HEADERS.iter().any(|&name| headers.contains_key(name))
        && headers.get(header::REFERER).is_none_or(is_local_page)
}

fn is_loopback(authority: &Authority) -> bool {
    slicebook_collector::http::is_loopback(authority.host())
}
