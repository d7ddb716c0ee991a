//! Tokens, saved reports and the record of changes.

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{AppendHeaders, IntoResponse};
use axum::{Extension, Json};
use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::report::{KnownValues, Scope};
use slicebook_api::office::{
    AccessToken, ChangeLogEntry, NewSavedReport, NewToken, Role, SavedReport,
};

use super::input::{self, SMALL_BYTES_MAX};
use super::{AppState, HttpError, SharedState, bad_request, internal_error, removed};
use crate::access::Caller;
use crate::store::{CredentialKind, Principal, secret_hash};

const SAVED_BY_ONE_MAX: usize = 500;
const QUERY_BYTES_MAX: usize = 16 << 10;

pub async fn tokens(State(server): SharedState) -> Result<Json<Vec<AccessToken>>, HttpError> {
    let all = server.store.tokens().await.map_err(internal_error)?;
    let remark = move |cost_model: &CostModel, now| {
        let mut known = KnownValues::new(cost_model, now);
        Ok(Json(all.into_iter().map(|token| token.with_filter_warning(&mut known)).collect()))
    };
    server.work(remark).await
}

pub async fn create_token(
    State(server): SharedState,
    Extension(caller): Extension<Caller>,
    headers: HeaderMap,
    body: input::Upload,
) -> Result<impl IntoResponse, HttpError> {
    let NewToken { name, role } = input::json(body, SMALL_BYTES_MAX).await?;
    let token =
        NewToken { name: input::name(&name)?.into(), role: role.validated().map_err(bad_request)? };
    if caller.is_local() && matches!(token.role, Role::Viewer { .. }) {
        let cause = "make an admin's token first. Once anyone has a token, everyone needs one, also on this machine.";
        return Err(HttpError(StatusCode::CONFLICT, cause.into()));
    }
    let token = server.store.create_token(&token, &caller.name).await.map_err(internal_error)?;
    // From now on loopback needs a sign-in too, and the page must stay open to show the token.
    let cookie =
        match token.secret.as_ref().filter(|_| caller.is_local() && token.role == Role::Admin) {
            Some(secret) => Some(
                server.sign_in(&headers, &Principal::Token { hash: secret_hash(secret) }).await?,
            ),
            None => None,
        };
    // Not in line with reports, since a busy server must not lose the only copy of a secret.
    let cost_model = server.cache.recent_model().await;
    let token = tokio::task::block_in_place(|| {
        token.with_filter_warning(&mut KnownValues::new(&cost_model, server.cache.now()))
    });
    Ok((AppendHeaders(cookie), Json(token)))
}

pub async fn revoke_token(
    State(server): SharedState,
    Extension(caller): Extension<Caller>,
    uri: Uri,
) -> Result<StatusCode, HttpError> {
    removed(
        server
            .store
            .revoke(CredentialKind::Token, input::last_part(&uri), &caller.name)
            .await
            .map_err(internal_error)?,
        "token",
    )
}

pub async fn changes(
    State(server): SharedState,
    uri: Uri,
) -> Result<Json<Vec<ChangeLogEntry>>, HttpError> {
    let before = input::parameter(&uri, "before").map(|number| number.parse()).transpose();
    let before = before.map_err(|_| bad_request("before: write a change's number."))?;
    server.store.changes(before.unwrap_or(i64::MAX)).await.map(Json).map_err(internal_error)
}

/// Others' names and filters may tell of other teams, so a confined viewer has only their own.
async fn visible(server: &AppState, caller: &Caller) -> Result<Vec<SavedReport>, HttpError> {
    let mut all = server.store.saved_reports(&caller.id).await.map_err(internal_error)?;
    let sees_all = caller.role.scope() == Some(Scope::Everything);
    all.retain(|saved| saved.may_delete || sees_all);
    for saved in all.iter_mut() {
        saved.may_delete |= caller.role == Role::Admin;
    }
    Ok(all)
}

pub async fn saved_reports(
    State(server): SharedState,
    Extension(caller): Extension<Caller>,
) -> Result<Json<Vec<SavedReport>>, HttpError> {
    visible(&server, &caller).await.map(Json)
}

pub async fn save_report(
    State(server): SharedState,
    Extension(caller): Extension<Caller>,
    body: input::Upload,
) -> Result<StatusCode, HttpError> {
    let NewSavedReport { name, query } = input::json(body, SMALL_BYTES_MAX).await?;
    let report = NewSavedReport {
        name: input::name(&name)?.into(),
        query: input::query(&query)?.to_string(),
    };
    let all = server.store.saved_reports(&caller.id).await.map_err(internal_error)?;
    if all.iter().filter(|saved| saved.may_delete && saved.name != report.name).count()
        >= SAVED_BY_ONE_MAX
        || report.query.len() > QUERY_BYTES_MAX
    {
        return Err(bad_request("you can save 500 reports, each with a query of 16 KiB."));
    }
    server.store.save_report(&report, &caller.id, &caller.name).await.map_err(internal_error)?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn delete_report(
    State(server): SharedState,
    Extension(caller): Extension<Caller>,
    uri: Uri,
) -> Result<StatusCode, HttpError> {
    let id = input::last_part(&uri);
    let status = removed(
        visible(&server, &caller).await?.iter().any(|saved| saved.id == id && saved.may_delete),
        "report of yours",
    )?;
    server.store.delete_report(id).await.map_err(internal_error)?;
    Ok(status)
}
