//! A request's URL goes to the engine, and its answer comes back.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use slicebook_accounting::books::Books;
use slicebook_accounting::report::Scope;
use slicebook_accounting::sheet::SHEET_BYTES_MAX;
use slicebook_api::{self as answer, AnswerError, Request, answer};
use slicebook_model::time::{DAY, Second, Span, Zone};
use slicebook_model::usage::Usage;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::access::scope_of;
use super::page::page;
use super::{Refusal, Server, Shared, bad_request, input, our_fault};
use crate::access::Caller;
use crate::loading::{Loader, load};
use crate::store::Store;
use slicebook_accounting::books::Provenance;
use slicebook_analysis::findings::Register;
use slicebook_api::{Dataset, RequestUrl};

/// A report can take 100 MB, so further ones wait their turn.
static ANSWERING: Semaphore = Semaphore::const_new(8);
/// Those that are being answered or wait. Any more are told at once to come back.
static ASKING: Semaphore = Semaphore::const_new(256);

fn place_in_line() -> Result<SemaphorePermit<'static>, Refusal> {
    let busy = |_| Refusal(StatusCode::TOO_MANY_REQUESTS, "the server is busy. Try again in a moment.".into());
    ASKING.try_acquire().map_err(busy)
}

impl From<AnswerError> for Refusal {
    fn from(error: AnswerError) -> Refusal {
        let status = match error {
            AnswerError::UnknownTopic(_) => StatusCode::NOT_FOUND,
            AnswerError::OutOfScope => StatusCode::FORBIDDEN,
            AnswerError::BadEdit(_) | AnswerError::Report(_) | AnswerError::Plan(_) => StatusCode::BAD_REQUEST,
        };
        Refusal(status, error.to_string())
    }
}

impl Server {
    /// Runs `work` on the books and the time, in its turn and on a thread of its own.
    pub(super) async fn work<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Books, Second) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        self.work_for(None, |dataset, now| work(dataset.books, now)).await
    }

    /// The same, with the measurements, findings and traces that a request needs.
    pub(super) async fn work_for<T: Send + 'static>(
        self: &Arc<Self>,
        request: Option<Request>,
        work: impl FnOnce(Dataset, Second) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let _place = place_in_line()?;
        let books = self.keeper.recent_books().await;
        let now = self.keeper.now();
        let loaded = match request {
            Some(request) => load(&**self, books, &request, now).await.map_err(our_fault)?,
            None => books.into(),
        };
        let turn = ANSWERING.acquire().await.map_err(our_fault)?;
        tokio::task::spawn_blocking(move || (work(loaded.dataset(), now), turn).0).await.map_err(our_fault)?
    }
}

impl Loader for Server {
    async fn with_measurements(&self, books: Books, from: Second) -> anyhow::Result<Books> {
        if books.provenance != Provenance::Database {
            return Ok(books);
        }
        self.keeper.with_measurements(books, from).await
    }

    async fn findings(&self, _: &Books) -> anyhow::Result<Option<Arc<Register>>> {
        match &self.inspector {
            Some(inspector) => Ok(Some(inspector.register().await?)),
            None => Ok(None),
        }
    }

    fn trace_store(&self) -> Option<&Store> {
        self.inspector.is_some().then_some(&self.store)
    }
}

pub fn request(uri: &Uri) -> Result<RequestUrl, AnswerError> {
    uri.path_and_query().map_or("", |url| url.as_str()).trim_start_matches("/api/v1/").parse()
}

pub async fn ask(State(server): Shared, Extension(caller): Extension<Caller>, uri: Uri) -> Result<Response, Refusal> {
    let (request, scope) = (request(&uri)?, scope_of(&caller)?);
    if request.query.costs.share_idle && scope != Scope::Everything {
        let cause = "shared idle tells how much others leave unused, which is outside what you may see. An admin can share such a report.";
        return Err(Refusal(StatusCode::FORBIDDEN, cause.into()));
    }
    let request = Request::from(&request);
    let asked = Some(request.clone());
    let respond = move |dataset: Dataset, now| {
        Ok(match answer(dataset, &scope, &request, now)? {
            answer::Response::Html(html) => page(StatusCode::OK, html),
            other => ([(header::CONTENT_TYPE, request.endpoint().media_type())], other.into_body()).into_response(),
        })
    };
    server.work_for(asked, respond).await
}

pub async fn edit(
    State(server): Shared,
    Extension(caller): Extension<Caller>,
    uri: Uri,
    headers: HeaderMap,
    body: input::Upload,
) -> Result<StatusCode, Refusal> {
    let (topic, body) = (request(&uri)?.topic, input::bytes(body, SHEET_BYTES_MAX).await?);
    let register = match server.inspector.as_ref().filter(|_| topic.needs_findings()) {
        Some(inspector) => Some(inspector.register().await.map_err(our_fault)?),
        None => None,
    };
    server.keeper.edit(input::author(&caller, &headers), topic, &body, register).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn pulse(State(server): Shared) -> String {
    server.keeper.pulse().await + &server.inspector.as_ref().map(|inspector| inspector.pulse()).unwrap_or_default()
}

pub async fn usage(State(server): Shared, uri: Uri) -> Result<Json<Usage>, Refusal> {
    let parameter = |name| input::parameter(&uri, name).ok_or_else(|| bad_request("give cluster, node, from and to."));
    let time = |name| Zone::UTC.parse(&parameter(name)?).map_err(|error| bad_request(format_args!("{name}: {error}")));
    let window = Span::new(time("from")?, time("to")?);
    if !(1..=DAY).contains(&window.seconds()) {
        return Err(bad_request("`to` must be after `from`, by at most a day."));
    }
    let _turn = (place_in_line()?, ANSWERING.acquire().await.map_err(our_fault)?);
    server.store.usage(&parameter("cluster")?, &parameter("node")?, window).await.map(Json).map_err(our_fault)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_line_refuses_at_once_and_takes_more_when_it_moves() {
        let mut line: Vec<_> = std::iter::from_fn(|| place_in_line().ok()).collect();
        assert_eq!((line.len(), place_in_line().err().map(|refusal| refusal.0.as_u16())), (256, Some(429)));
        line.pop();
        assert!(place_in_line().is_ok());
    }
}
