//! The Content-Security-Policies of the dashboard and of standalone documents. Under its policy,
//! a document runs nothing, fetches nothing and tells nobody its address.

use axum::http::{HeaderName, StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sha2::{Digest, Sha256};
use slicebook_render::{STYLESHEET, notice_page};

/// How a Content-Security-Policy names one inline style.
fn style_source(style: &str) -> String {
    format!("'sha256-{}'", BASE64_STANDARD.encode(Sha256::digest(style)))
}

/// The dashboard's Content-Security-Policy. It allows the documents' inline style and icon, since
/// the preview of a link is a document within the page.
pub fn content_policy() -> String {
    format!(
        "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'; style-src 'self' {}; \
         img-src 'self' data:; object-src 'none'; base-uri 'none'; form-action 'none'",
        style_source(STYLESHEET)
    )
}

/// Responds with a document.
pub fn page(status: StatusCode, html: String) -> Response {
    // A frozen page has the style of the release that made it, so the hash is taken from the page.
    let policy = format!(
        "default-src 'none'; style-src {}; img-src data:; base-uri 'none'; form-action 'none'; \
         frame-ancestors 'none'",
        style_source(inline_style(&html).unwrap_or_default())
    );
    let headers = [
        (header::CONTENT_SECURITY_POLICY, policy.as_str()),
        (header::REFERRER_POLICY, "no-referrer"),
        (HeaderName::from_static("x-robots-tag"), "noindex"),
    ];
    (status, headers, Html(html)).into_response()
}

fn inline_style(html: &str) -> Option<&str> {
    let (_, rest) = html.split_once("<style>")?;
    let (style, _) = rest.split_once("</style>")?;
    Some(style)
}

/// Responds with a short message, for a failure that a person sees outside the dashboard.
pub fn notice(status: StatusCode, title: &str, text: &str) -> Response {
    page(status, notice_page(title, text))
}
