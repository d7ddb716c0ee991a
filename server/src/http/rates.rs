//! `/metrics`: the server's counters for anyone, and the run rate by namespace for those who may see it.

use axum::extract::State;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use slicebook_collector::service::metrics_page;

use super::{Refusal, Shared, our_fault};

pub async fn metrics(State(server): Shared, request: Parts) -> Result<Response, Refusal> {
    let rates = match server.caller(&request).await?.and_then(|caller| caller.role.scope()) {
        Some(scope) => {
            Some(server.work(move |books, now| crate::metrics::rates(books, &scope, now).map_err(our_fault)).await?)
        }
        None => None,
    };
    Ok(metrics_page(&[&server.metrics.registry, &rates.unwrap_or_default()]).into_response())
}
