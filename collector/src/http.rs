//! The HTTP client for servers that are sent credentials, and checks of their URLs.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::http::Uri;
use ureq::Agent;
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Checks a URL, and returns it without a trailing slash. An error names `option` and never quotes
/// the URL, which can hold a password.
pub fn base_url(url: &str, option: &str) -> Result<String> {
    let url = url.trim();
    let is_valid = url.parse::<Uri>().is_ok_and(|uri| {
        matches!(uri.scheme_str(), Some("http" | "https")) && uri.query().is_none()
    });
    ensure!(is_valid, "{option} takes a URL that begins with http:// or https://, without a query");
    Ok(url.trim_end_matches('/').into())
}

/// A client that follows no redirect, and returns replies of any status. With `ca_file` it trusts
/// only the certificates in that file.
pub fn agent(ca_file: Option<&Path>, timeout: Duration) -> Result<Agent> {
    let roots = match ca_file {
        Some(path) => read_certificates(path).with_context(|| path.display().to_string())?,
        None => RootCerts::WebPki,
    };
    let config = Agent::config_builder()
        .tls_config(TlsConfig::builder().root_certs(roots).build())
        .http_status_as_error(false)
        .max_redirects(0)
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_global(Some(timeout));
    Ok(config.build().new_agent())
}

fn read_certificates(path: &Path) -> Result<RootCerts> {
    let pem = std::fs::read(path)?;
    let mut certificates = Vec::new();
    for item in parse_pem(&pem) {
        if let PemItem::Certificate(certificate) = item? {
            certificates.push(certificate);
        }
    }
    ensure!(!certificates.is_empty(), "it holds no PEM certificate");
    Ok(certificates.into())
}

/// `host` is as in a URL, where an IPv6 address has brackets.
pub fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
}
