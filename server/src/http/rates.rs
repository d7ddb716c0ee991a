//! `/metrics`: the server's counters for anyone, and the run rate and findings for those who may see them.

use axum::extract::State;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use prometheus_client::registry::Registry;
use slicebook_collector::service::metrics_page;
use slicebook_engine::answer::{Request, Topic};
use slicebook_engine::books::Books;
use slicebook_engine::report::{Query, Scope};

use super::{Refusal, Shared, our_fault};
use crate::metrics::{findings, rates};

pub async fn metrics(State(server): Shared, request: Parts) -> Result<Response, Refusal> {
    let (rates, findings) = match server.caller(&request).await?.and_then(|caller| caller.role.scope()) {
        Some(scope) => {
            let sees_all = scope == Scope::Everything;
            let figures = move |books: &Books, now| {
                Ok((
                    rates(books, &scope, now).map_err(our_fault)?,
                    if sees_all { findings(books, now) } else { Registry::default() },
                ))
            };
            server
                .work_for(sees_all.then(|| Request { topic: Topic::Findings, query: Query::default() }), figures)
                .await?
        }
        None => Default::default(),
    };
    Ok(metrics_page(&[&server.metrics.registry, &rates, &findings]).into_response())
}
