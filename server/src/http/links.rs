//! Shared links. A link has one route, which takes no query and serves one finished page.

use slicebook_api::Dataset;
use slicebook_render::Address;
use std::num::NonZeroU32;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use axum::extract::State;
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri, header};
use axum::response::Response;
use axum::{Extension, Json};
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::report::{IDLE, RangePreset, Scope};
use slicebook_accounting::statement::{Statement, is_month_title, statements};
use slicebook_api::office::{LinkSubject, NewLink, NewStatementLinks, ShareLink};
use slicebook_api::{
    ApiRequest, Endpoint, RevisionCheck, efficiency_document, report_document, statement_document,
};
use slicebook_model::time::{DAY, Timestamp, Zone};
use slicebook_planner::{SCENARIO_BYTES_MAX, Scenario};
use slicebook_render::{self as document, Document, LinkCover};
use tokio::sync::Semaphore;

use super::guard::host;
use super::input::{self, SMALL_BYTES_MAX};
use super::page::{notice, page};
use super::{AppState, HttpError, SharedState, bad_request, internal_error, removed};
use crate::access::Caller;
use crate::cost_model_cache::EditError;
use crate::store::{self, CredentialKind, FrozenPage, secret_hash};

pub const PREFIX: &str = "/s/";
const DAYS_MAX: u32 = 3660;
const WAIT_MAX: Duration = Duration::from_secs(20);
const TEAMS_MAX: usize = 2000;
const VISITS_A_MINUTE: NonZeroU32 = NonZeroU32::new(60).unwrap();

/// By hash, and only of links that exist.
static VISITS: LazyLock<DefaultKeyedRateLimiter<String>> =
    LazyLock::new(|| RateLimiter::keyed(Quota::per_minute(VISITS_A_MINUTE)));
/// However many visit, those who have signed in keep most of the turns.
static DRAWING: Semaphore = Semaphore::const_new(2);

fn document(
    cost_model: &CostModel,
    subject: &LinkSubject,
    now: Timestamp,
) -> Result<Document, HttpError> {
    match subject {
        LinkSubject::Report(query) => {
            report_document(cost_model, &Scope::Everything, &(&input::query(query)?).into(), now)
                .map_err(bad_request)
        }
        LinkSubject::Efficiency(query) => efficiency_document(
            cost_model,
            &Scope::Everything,
            &(&input::query(query)?).into(),
            now,
        )
        .map_err(bad_request),
        LinkSubject::Statement(query) => {
            statement_document(cost_model, &Scope::Everything, &(&input::query(query)?).into(), now)
                .map_err(bad_request)
        }
        LinkSubject::Plan(file) => {
            Ok(document::plan(&Scenario::from_file(file.as_bytes()).map_err(bad_request)?))
        }
    }
}

/// The request whose answer a link shows. A plan comes whole, and asks nothing.
fn request_of(subject: &LinkSubject) -> Option<ApiRequest> {
    let (endpoint, query) = match subject {
        LinkSubject::Report(query) => (Endpoint::ReportHtml, query),
        LinkSubject::Efficiency(query) => (Endpoint::EfficiencyHtml, query),
        LinkSubject::Statement(query) => (Endpoint::StatementHtml, query),
        LinkSubject::Plan(_) => return None,
    };
    Some(ApiRequest::from(&slicebook_api::RequestUrl {
        endpoint,
        address: input::query(query).ok()?,
    }))
}

fn html(document: &Document, title: &str, is_live: bool, expires: Option<Timestamp>) -> String {
    let day = |time| Zone::UTC.format(time, "%-d %b %Y");
    let state = if is_live {
        "Live: these figures follow the data".into()
    } else {
        format!("Frozen on {}", day(crate::now()))
    };
    let state = expires
        .into_iter()
        .fold(state, |state, time| format!("{state}. This link ends on {}", day(time)));
    document.to_html(Some(LinkCover { title, freshness: &state }))
}

const LAST_MONTH: &str = "last month";

/// What stands before the month in a statement's usual title, if a live link has that title. It must not keep its first month.
fn before_month<'a>(title: &'a str, document: &Document) -> Option<&'a str> {
    let (stem, month) = title.rsplit_once(" for ")?;
    let is_month = month == LAST_MONTH || is_month_title(month);
    (is_month && document.title.rsplit_once(" for ")?.0 == stem).then_some(stem)
}

fn live_html(document: &Document, title: &str, expires: Option<Timestamp>) -> String {
    html(
        document,
        if before_month(title, document).is_some() { &document.title } else { title },
        true,
        expires,
    )
}

fn expiry(days: u32) -> Result<Option<Timestamp>, HttpError> {
    match days {
        0..=DAYS_MAX => Ok((days > 0).then(|| crate::now() + i64::from(days) * DAY)),
        _ => Err(bad_request("a link lasts at most 3,660 days, or with 0 for ever.")),
    }
}

/// A new link, and the page that it shows now.
async fn prepare(
    server: &Arc<AppState>,
    body: input::Upload,
) -> Result<(store::SharedLink, String), HttpError> {
    let NewLink { subject, title, is_live, days } = input::json(body, SCENARIO_BYTES_MAX).await?;
    let expires = expiry(days)?;
    let request = request_of(&subject);
    let prepare = move |dataset: Dataset, now| {
        let document = document(dataset.cost_model, &subject, now)?;
        let mut title =
            if title.trim().is_empty() { &document.title } else { input::name(&title)? }.to_owned();
        let moves_on = matches!(&subject, LinkSubject::Statement(query) if input::query(query)?.costs.range == Some(RangePreset::LastMonth));
        if let Some(stem) = before_month(&title, &document).filter(|_| is_live && moves_on) {
            title = format!("{stem} for {LAST_MONTH}");
        }
        let html = if is_live {
            live_html(&document, &title, expires)
        } else {
            html(&document, &title, false, expires)
        };
        let subject = match subject {
            LinkSubject::Plan(_) if is_live => {
                return Err(bad_request(
                    "a plan does not follow the data, so its link cannot be live.",
                ));
            }
            LinkSubject::Plan(_) => LinkSubject::Plan(String::new()),
            LinkSubject::Report(query) => LinkSubject::Report(input::query(&query)?.to_string()),
            LinkSubject::Efficiency(query) => {
                LinkSubject::Efficiency(input::query(&query)?.to_string())
            }
            LinkSubject::Statement(query) => {
                LinkSubject::Statement(input::query(&query)?.to_string())
            }
        };
        Ok((
            store::SharedLink {
                title,
                subject,
                expires,
                page: (!is_live).then(|| FrozenPage::pack(&html)),
            },
            html,
        ))
    };
    server.work_for(request, prepare).await
}

async fn store_links(
    server: &AppState,
    all: Vec<store::SharedLink>,
    request: &HeaderMap,
    by: &Caller,
) -> Result<Vec<ShareLink>, HttpError> {
    let origin = request.get(header::ORIGIN).and_then(|origin| origin.to_str().ok()).map_or_else(
        || {
            format!(
                "{}://{}",
                if request.get("x-forwarded-proto").is_some_and(|scheme| scheme == "https") {
                    "https"
                } else {
                    "http"
                },
                host(request)
            )
        },
        String::from,
    );
    let base = server
        .access
        .public_url
        .as_ref()
        .map_or(origin.as_str(), |url| url.as_str().trim_end_matches('/'));
    server
        .store
        .create_links(all, &format!("{base}{PREFIX}"), &by.name)
        .await
        .map_err(internal_error)
}

pub async fn preview(
    State(server): SharedState,
    body: input::Upload,
) -> Result<Response, HttpError> {
    Ok(page(StatusCode::OK, prepare(&server, body).await?.1))
}

pub async fn create(
    State(server): SharedState,
    Extension(caller): Extension<Caller>,
    headers: HeaderMap,
    body: input::Upload,
) -> Result<Json<ShareLink>, HttpError> {
    let (shared, _) = prepare(&server, body).await?;
    Ok(Json(store_links(&server, vec![shared], &headers, &caller).await?.remove(0)))
}

pub async fn create_for_teams(
    State(server): SharedState,
    Extension(caller): Extension<Caller>,
    headers: HeaderMap,
    body: input::Upload,
) -> Result<Json<Vec<ShareLink>>, HttpError> {
    let NewStatementLinks { query, days } = input::json(body, SMALL_BYTES_MAX).await?;
    let query = input::query(&query)?;
    let expires = expiry(days)?;
    let seen = input::author(&caller, &headers).seen_revision.map(String::from);
    let prepare = move |cost_model: &CostModel, now| {
        let all =
            statements(cost_model, &Scope::Everything, &query.costs, query.team.as_deref(), now)
                .map_err(bad_request)?;
        let refusal = "the statements have changed since you saw them, so no link was made. Check them again.".into();
        let basis = RevisionCheck {
            revision: all.revision.clone().unwrap_or_default(),
            conflict_message: refusal,
        };
        basis.check(seen.as_deref()).map_err(EditError::Outdated)?;
        if all.teams.len() > TEAMS_MAX {
            return Err(bad_request(
                "there are more than 2,000 teams. Group by something coarser.",
            ));
        }
        let form = input::query(&all.query)?;
        let shared = |own: &Statement| {
            let document = document::statement(&all.head, own);
            let subject = LinkSubject::Statement(
                Address { team: Some(own.team.clone()), ..form.clone() }.to_string(),
            );
            store::SharedLink {
                page: Some(FrozenPage::pack(&html(&document, &document.title, false, expires))),
                title: document.title,
                subject,
                expires,
            }
        };
        Ok(all.teams.iter().filter(|own| own.team != IDLE).map(shared).collect())
    };
    Ok(Json(store_links(&server, server.work(prepare).await?, &headers, &caller).await?))
}

pub async fn list(State(server): SharedState) -> Result<Json<Vec<ShareLink>>, HttpError> {
    server.store.links().await.map(Json).map_err(internal_error)
}

pub async fn revoke(
    State(server): SharedState,
    Extension(caller): Extension<Caller>,
    uri: Uri,
) -> Result<StatusCode, HttpError> {
    removed(
        server
            .store
            .revoke(CredentialKind::Link, input::last_part(&uri), &caller.name)
            .await
            .map_err(internal_error)?,
        "link",
    )
}

pub fn gone() -> Response {
    notice(
        StatusCode::NOT_FOUND,
        "This link does not work",
        "It may have expired, been revoked or been cut short. Ask whoever sent it for a new one.",
    )
}

/// A cause could name what the visitor may not see, so it goes to the log alone.
pub async fn visit(State(server): SharedState, uri: Uri) -> Response {
    open(&server, secret_hash(input::last_part(&uri))).await.unwrap_or_else(|HttpError(_, cause)| {
        tracing::warn!("a link cannot be shown: {cause}");
        notice(
            StatusCode::SERVICE_UNAVAILABLE,
            "There is nothing to show just now",
            "There may be no figures for this period yet. Try again later, or ask whoever sent the link.",
        )
    })
}

async fn open(server: &Arc<AppState>, hash: String) -> Result<Response, HttpError> {
    let Some(shared) = server.store.shared_link(&hash).await.map_err(internal_error)? else {
        return Ok(gone());
    };
    if VISITS.check_key(&hash).is_err() {
        let mut response = notice(
            StatusCode::TOO_MANY_REQUESTS,
            "This link is busy",
            "It has been opened very often. Try again in a minute.",
        );
        response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from(60));
        return Ok(response);
    }
    let store::SharedLink { title, subject, expires, page: frozen } = shared;
    let html = match frozen {
        Some(frozen) => frozen.unpack().map_err(internal_error)?,
        None => {
            let turn = tokio::time::timeout(WAIT_MAX, DRAWING.acquire())
                .await
                .map_err(internal_error)?
                .map_err(internal_error)?;
            server
                .work_for(request_of(&subject), move |dataset, now| {
                    (
                        document(dataset.cost_model, &subject, now)
                            .map(|document| live_html(&document, &title, expires)),
                        turn,
                    )
                        .0
                })
                .await?
        }
    };
    Ok(page(StatusCode::OK, html))
}
