//! The dashboard's files, which the build script embeds.

use std::io::Read;

use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};

use super::HttpError;
use super::guard::content_policy;

struct Asset {
    name: &'static str,
    etag: &'static str,
    gzipped: &'static [u8],
    brotli: &'static [u8],
}

static ASSETS: &[Asset] = include!(concat!(env!("OUT_DIR"), "/assets.rs"));

impl Asset {
    fn plain(&self) -> Vec<u8> {
        let mut plain = Vec::new();
        flate2::read::GzDecoder::new(self.gzipped)
            .read_to_end(&mut plain)
            .expect("the build script wrote it");
        plain
    }
}

/// Each file's name and content, for a web host without Slicebook. The page is told so, and carries its own policy.
pub fn static_site() -> impl Iterator<Item = (&'static str, Vec<u8>)> {
    ASSETS.iter().map(|asset| match asset.name {
        "index.html" => {
            let policy = format!(
                r#"<meta http-equiv="Content-Security-Policy" content="{}" />"#,
                content_policy()
            );
            let page =
                String::from_utf8_lossy(&asset.plain()).replace("<body>", "<body data-static>");
            (asset.name, page.replace("<title>", &format!("{policy}\n    <title>")).into())
        }
        name => (name, asset.plain()),
    })
}

pub fn serve(uri: &Uri, request: &HeaderMap) -> Result<Response, HttpError> {
    let name = uri.path().strip_prefix('/').filter(|name| !name.is_empty()).unwrap_or("index.html");
    let asset = ASSETS.iter().find(|asset| asset.name == name);
    let asset = asset.ok_or_else(|| {
        HttpError(StatusCode::NOT_FOUND, "there is no such page. The dashboard is at /.".into())
    })?;
    let media_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("svg") => "image/svg+xml",
        Some("wasm") => "application/wasm",
        _ => "application/octet-stream",
    };
    // Always revalidated, so that a page never meets a newer server's answers.
    let headers = [
        (header::CONTENT_TYPE, media_type),
        (header::ETAG, asset.etag),
        (header::CACHE_CONTROL, "no-cache"),
        (header::VARY, "accept-encoding"),
    ];
    let mentions = |name, text| {
        request
            .get(name)
            .and_then(|value| value.to_str().ok())
            .is_some_and(|value| value.contains(text))
    };
    Ok(if mentions(header::IF_NONE_MATCH, asset.etag) {
        (StatusCode::NOT_MODIFIED, headers).into_response()
    } else if mentions(header::ACCEPT_ENCODING, "br") {
        (headers, [(header::CONTENT_ENCODING, "br")], asset.brotli).into_response()
    } else if mentions(header::ACCEPT_ENCODING, "gzip") {
        (headers, [(header::CONTENT_ENCODING, "gzip")], asset.gzipped).into_response()
    } else {
        (headers, asset.plain()).into_response()
    })
}
