//! Handlers that create, list and open shared links.
//!
//! A visitor reaches one route, which takes no query and serves one finished page.

use std::num::NonZeroU32;
use std::sync::LazyLock;
use std::time::Duration;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::report::{IDLE, Scope};
use slicebook_accounting::statement::statements;
use slicebook_api::RevisionCheck;
use slicebook_api::links::{LinkSubject, NewLink, NewStatementLinks, ShareLink};
use slicebook_model::time::{DAY, Timestamp};
use slicebook_planner::SCENARIO_BYTES_MAX;
use slicebook_render::Address;
use tokio::sync::Semaphore;

use super::error::{HttpError, bad_request, internal_error};
use super::extract::{Editor, JsonBody, PathParameter, checked_name, parse_address};
use super::guard::host;
use super::link_pages::{document, frozen_html, live_html, live_title, request_for};
use super::page::{notice, page};
use super::state::{AppState, SharedState};
use crate::access::Caller;
use crate::cost_model_cache::EditError;
use crate::store::{FrozenPage, SharedLink, secret_hash};

/// What comes before the secret in a link's path.
pub const PREFIX: &str = "/s/";
const DAYS_MAX: u32 = 3660;
const TEAMS_MAX: usize = 2000;
const RENDER_WAIT_MAX: Duration = Duration::from_secs(20);
const VISITS_PER_MINUTE: NonZeroU32 = NonZeroU32::new(60).unwrap();

/// Keyed by the secret's hash. Only links that exist get an entry.
static VISIT_LIMITER: LazyLock<DefaultKeyedRateLimiter<String>> =
    LazyLock::new(|| RateLimiter::keyed(Quota::per_minute(VISITS_PER_MINUTE)));
/// However many visit live links, those who have signed in keep most of the work queue.
static RENDERING: Semaphore = Semaphore::const_new(2);

/// A link to a plan carries the whole scenario.
type NewLinkBody = JsonBody<NewLink, SCENARIO_BYTES_MAX>;

/// The page that a new link would show. Nothing is stored.
pub async fn preview(
    State(state): SharedState,
    JsonBody(new_link): NewLinkBody,
) -> Result<Response, HttpError> {
    let prepared = prepare(&state, new_link).await?;
    Ok(page(StatusCode::OK, prepared.html))
}

pub async fn create(
    State(state): SharedState,
    Extension(caller): Extension<Caller>,
    headers: HeaderMap,
    JsonBody(new_link): NewLinkBody,
) -> Result<Json<ShareLink>, HttpError> {
    let prepared = prepare(&state, new_link).await?;
    let mut stored = store_links(&state, vec![prepared.link], &headers, &caller).await?;
    Ok(Json(stored.remove(0)))
}

/// A link that is not stored yet, and the page that it shows now.
struct PreparedLink {
    link: SharedLink,
    html: String,
}

async fn prepare(state: &AppState, new_link: NewLink) -> Result<PreparedLink, HttpError> {
    let NewLink { subject, title, is_live, days } = new_link;
    let expires = expiry(days)?;
    state
        .compute_for(request_for(&subject), move |dataset, now| {
            let document = document(dataset.cost_model, &subject, now)?;
            let title =
                if title.trim().is_empty() { &document.title } else { checked_name(&title)? };
            let (title, html) = if is_live {
                let title = live_title(title, &subject, &document)?;
                let html = live_html(&document, &title, expires);
                (title, html)
            } else {
                (title.to_owned(), frozen_html(&document, title, expires))
            };
            let subject = stored_subject(subject, is_live)?;
            let page = (!is_live).then(|| FrozenPage::pack(&html));
            Ok(PreparedLink { link: SharedLink { title, subject, expires, page }, html })
        })
        .await
}

/// Zero days means never.
fn expiry(days: u32) -> Result<Option<Timestamp>, HttpError> {
    match days {
        0 => Ok(None),
        1..=DAYS_MAX => Ok(Some(crate::now() + i64::from(days) * DAY)),
        _ => Err(bad_request("a link lasts at most 3,660 days, or with 0 for ever.")),
    }
}

/// A query is stored in its normal form. A plan's scenario is not stored, since its page is.
fn stored_subject(subject: LinkSubject, is_live: bool) -> Result<LinkSubject, HttpError> {
    Ok(match subject {
        LinkSubject::Report(query) => LinkSubject::Report(parse_address(&query)?.to_string()),
        LinkSubject::Efficiency(query) => {
            LinkSubject::Efficiency(parse_address(&query)?.to_string())
        }
        LinkSubject::Statement(query) => LinkSubject::Statement(parse_address(&query)?.to_string()),
        LinkSubject::Plan(_) if is_live => {
            return Err(bad_request(
                "a plan does not follow the data, so its link cannot be live.",
            ));
        }
        LinkSubject::Plan(_) => LinkSubject::Plan(String::new()),
    })
}

/// Makes a frozen link to each team's statement.
pub async fn create_for_teams(
    State(state): SharedState,
    Editor { caller, seen_revision }: Editor,
    headers: HeaderMap,
    JsonBody(NewStatementLinks { query, days }): JsonBody<NewStatementLinks>,
) -> Result<Json<Vec<ShareLink>>, HttpError> {
    let address = parse_address(&query)?;
    let expires = expiry(days)?;
    let links = state.compute(move |cost_model, now| {
        statement_links(cost_model, &address, seen_revision.as_deref(), expires, now)
    });
    Ok(Json(store_links(&state, links.await?, &headers, &caller).await?))
}

fn statement_links(
    cost_model: &CostModel,
    address: &Address,
    seen_revision: Option<&str>,
    expires: Option<Timestamp>,
    now: Timestamp,
) -> Result<Vec<SharedLink>, HttpError> {
    let team = address.team.as_deref();
    let month = statements(cost_model, &Scope::Everything, &address.costs, team, now)
        .map_err(bad_request)?;
    let revision_check = RevisionCheck {
        revision: month.revision.clone().unwrap_or_default(),
        conflict_message: "the statements have changed since you saw them, so no link was made. \
                           Check them again."
            .into(),
    };
    revision_check.check(seen_revision).map_err(EditError::Outdated)?;
    if month.teams.len() > TEAMS_MAX {
        return Err(bad_request("there are more than 2,000 teams. Group by something coarser."));
    }
    let month_address = parse_address(&month.query)?;
    let mut links = Vec::new();
    for statement in month.teams.iter().filter(|statement| statement.team != IDLE) {
        let document = slicebook_render::statement(&month.head, statement);
        let html = frozen_html(&document, &document.title, expires);
        let team_address = Address { team: Some(statement.team.clone()), ..month_address.clone() };
        links.push(SharedLink {
            title: document.title,
            subject: LinkSubject::Statement(team_address.to_string()),
            expires,
            page: Some(FrozenPage::pack(&html)),
        });
    }
    Ok(links)
}

async fn store_links(
    state: &AppState,
    links: Vec<SharedLink>,
    request: &HeaderMap,
    caller: &Caller,
) -> Result<Vec<ShareLink>, HttpError> {
    let url_prefix = base_url(state, request) + PREFIX;
    state.store.create_links(links, &url_prefix, &caller.name).await.map_err(internal_error)
}

/// Where people reach this server: its public URL, or else where this request reached it.
fn base_url(state: &AppState, request: &HeaderMap) -> String {
    if let Some(url) = &state.access.public_url {
        return url.as_str().trim_end_matches('/').to_owned();
    }
    if let Some(origin) = request.get(header::ORIGIN).and_then(|origin| origin.to_str().ok()) {
        return origin.to_owned();
    }
    let is_https = request.get("x-forwarded-proto").is_some_and(|scheme| scheme == "https");
    let scheme = if is_https { "https" } else { "http" };
    format!("{scheme}://{}", host(request))
}

pub async fn list(State(state): SharedState) -> Result<Json<Vec<ShareLink>>, HttpError> {
    state.store.links().await.map(Json).map_err(internal_error)
}

/// Opens a link. A failure's cause could name what the visitor may not see, so it is only logged.
pub async fn visit(State(state): SharedState, PathParameter(secret): PathParameter) -> Response {
    open(&state, secret_hash(&secret)).await.unwrap_or_else(|error| {
        tracing::warn!("a link cannot be shown: {}", error.message);
        notice(
            StatusCode::SERVICE_UNAVAILABLE,
            "There is nothing to show just now",
            "There may be no figures for this period yet. Try again later, or ask whoever sent \
             the link.",
        )
    })
}

async fn open(state: &AppState, hash: String) -> Result<Response, HttpError> {
    let Some(link) = state.store.shared_link(&hash).await.map_err(internal_error)? else {
        return Ok(not_found_page());
    };
    if VISIT_LIMITER.check_key(&hash).is_err() {
        let busy = notice(
            StatusCode::TOO_MANY_REQUESTS,
            "This link is busy",
            "It has been opened very often. Try again in a minute.",
        );
        return Ok(([(header::RETRY_AFTER, "60")], busy).into_response());
    }
    let html = match link.page {
        Some(frozen) => frozen.unpack().map_err(internal_error)?,
        None => render_live(state, link).await?,
    };
    Ok(page(StatusCode::OK, html))
}

async fn render_live(state: &AppState, link: SharedLink) -> Result<String, HttpError> {
    let acquired = tokio::time::timeout(RENDER_WAIT_MAX, RENDERING.acquire()).await;
    let permit = acquired.map_err(internal_error)?.map_err(internal_error)?;
    state
        .compute_for(request_for(&link.subject), move |dataset, now| {
            let _permit = permit;
            let document = document(dataset.cost_model, &link.subject, now)?;
            Ok(live_html(&document, &link.title, link.expires))
        })
        .await
}

/// The same for a link that has expired, was revoked or never existed.
pub fn not_found_page() -> Response {
    notice(
        StatusCode::NOT_FOUND,
        "This link does not work",
        "It may have expired, been revoked or been cut short. Ask whoever sent it for a new one.",
    )
}
