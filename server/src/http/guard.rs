//! Keeps other websites out. Listening on loopback is not enough: any page in the user's browser
//! can send requests there, or point a name of its own at 127.0.0.1 and read the answers.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::{Access, Refusal, Shared};

const POLICY: &str = "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const HEADERS: [(HeaderName, &str); 4] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];

pub async fn guard(State(server): Shared, request: Request, next: Next) -> Response {
    let mut response = match check(&server.access, request.headers()) {
        Ok(()) => next.run(request).await,
        Err(cause) => Refusal(StatusCode::FORBIDDEN, cause.into()).into_response(),
    };
    response.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    server.metrics.count_request(response.status().as_u16());
    response
}

fn check(access: &Access, headers: &HeaderMap) -> Result<(), &'static str> {
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let is_forwarded = [header::FORWARDED.as_str(), "x-forwarded-for"].iter().any(|&name| headers.contains_key(name));
    if access.is_open && (is_forwarded || !is_loopback(host)) {
        return Err(
            "this server answers only as localhost, 127.0.0.1 or [::1]. Behind a proxy, start it with --public-url.",
        );
    }
    let is_own = |origin: &HeaderValue| {
        let origin = origin.to_str().unwrap_or_default();
        origin.split_once("://").is_some_and(|(_, name)| name.eq_ignore_ascii_case(host))
            || access
                .public_url
                .as_ref()
                .is_some_and(|url| url.has_host() && url.origin().ascii_serialization() == origin && origin != "null")
    };
    if headers.get(header::ORIGIN).is_none_or(is_own) {
        Ok(())
    } else {
        Err("this server takes no requests from other websites.")
    }
}

fn is_loopback(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let name = authority.host();
    name.eq_ignore_ascii_case("localhost")
        || name.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
}
