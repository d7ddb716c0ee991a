//! The HTTP client for servers that are sent credentials.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::http::Uri;
use ureq::Agent;
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Without its closing slash. `option` names it in a refusal, which never quotes it.
pub fn base_url(url: &str, option: &str) -> Result<String> {
    let is_sound =
        |uri: Uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.query().is_none();
    ensure!(
        url.trim().parse().is_ok_and(is_sound),
        "{option} takes a URL that begins with http:// or https://, without a query"
    );
    Ok(url.trim().trim_end_matches('/').into())
}

/// It follows no redirect, and gives replies of any status.
pub fn agent(ca_file: Option<&Path>, timeout: Duration) -> Result<Agent> {
    let roots =
        ca_file.map(|path| roots(path).with_context(|| path.display().to_string())).transpose()?;
    let config = Agent::config_builder()
        .tls_config(TlsConfig::builder().root_certs(roots.unwrap_or(RootCerts::WebPki)).build())
        .http_status_as_error(false)
        .max_redirects(0)
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_global(Some(timeout));
    Ok(config.build().new_agent())
}

fn roots(path: &Path) -> Result<RootCerts> {
    let pem = std::fs::read(path)?;
    let certificate =
        |item| if let PemItem::Certificate(certificate) = item { Some(certificate) } else { None };
    let certificates: Vec<_> = parse_pem(&pem)
        .collect::<Result<Vec<_>, _>>()?
        .into_iter()
        .filter_map(certificate)
        .collect();
    ensure!(!certificates.is_empty(), "it holds no PEM certificate");
    Ok(certificates.into())
}

/// `host` is as a URL spells it.
pub fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host
            .trim_matches(['[', ']'])
            .parse()
            .is_ok_and(|address: std::net::IpAddr| address.is_loopback())
}
