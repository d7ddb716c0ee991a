//! Serves the dashboard's files, which the build script embeds.

use std::io::Read;

use axum::http::{HeaderMap, HeaderName, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use flate2::read::GzDecoder;

use super::error::HttpError;
use super::page::content_policy;

const INDEX: &str = "index.html";

/// One embedded file. The build script writes values of this type.
pub struct Asset {
    pub name: &'static str,
    pub etag: &'static str,
    pub gzipped: &'static [u8],
    pub brotli: &'static [u8],
}

impl Asset {
    fn uncompressed(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        GzDecoder::new(self.gzipped).read_to_end(&mut bytes).expect("the build script wrote it");
        bytes
    }

    fn media_type(&self) -> &'static str {
        match self.name.rsplit('.').next() {
            Some("html") => "text/html; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("js") => "text/javascript; charset=utf-8",
            Some("svg") => "image/svg+xml",
            Some("wasm") => "application/wasm",
            _ => "application/octet-stream",
        }
    }
}

/// Each file's name and content, for a web host that does not run Slicebook.
pub fn static_site(assets: &'static [Asset]) -> impl Iterator<Item = (&'static str, Vec<u8>)> {
    assets.iter().map(|asset| match asset.name {
        INDEX => (INDEX, static_index(asset).into()),
        name => (name, asset.uncompressed()),
    })
}

/// The page is told that there is no server, and carries the policy that a server would send.
fn static_index(index: &Asset) -> String {
    let policy = content_policy();
    let meta = format!(r#"<meta http-equiv="Content-Security-Policy" content="{policy}" />"#);
    String::from_utf8_lossy(&index.uncompressed())
        .replace("<body>", "<body data-static>")
        .replace("<title>", &format!("{meta}\n    <title>"))
}

/// Responds with a file, in the best compression that the client accepts.
pub fn serve(assets: &[Asset], uri: &Uri, request: &HeaderMap) -> Result<Response, HttpError> {
    let name = uri.path().strip_prefix('/').filter(|name| !name.is_empty()).unwrap_or(INDEX);
    let Some(asset) = assets.iter().find(|asset| asset.name == name) else {
        let message = "there is no such page. The dashboard is at /.";
        return Err(HttpError::new(StatusCode::NOT_FOUND, message));
    };
    let headers = [
        (header::CONTENT_TYPE, asset.media_type()),
        (header::ETAG, asset.etag),
        // Always revalidated, so that an old page never meets a newer server's answers.
        (header::CACHE_CONTROL, "no-cache"),
        (header::VARY, "accept-encoding"),
    ];
    Ok(if header_contains(request, header::IF_NONE_MATCH, asset.etag) {
        (StatusCode::NOT_MODIFIED, headers).into_response()
    } else if header_contains(request, header::ACCEPT_ENCODING, "br") {
        (headers, [(header::CONTENT_ENCODING, "br")], asset.brotli).into_response()
    } else if header_contains(request, header::ACCEPT_ENCODING, "gzip") {
        (headers, [(header::CONTENT_ENCODING, "gzip")], asset.gzipped).into_response()
    } else {
        (headers, asset.uncompressed()).into_response()
    })
}

fn header_contains(headers: &HeaderMap, name: HeaderName, text: &str) -> bool {
    let value = headers.get(name).and_then(|value| value.to_str().ok());
    value.is_some_and(|value| value.contains(text))
}
