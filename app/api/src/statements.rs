//! A month's statements, for programs and as a document.

use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::report::{ReportError, Scope};
use slicebook_accounting::statement::{self, Statements};
use slicebook_model::time::Timestamp;
use slicebook_render::{self as render, Document};

use crate::request::StatementsRequest;

/// One team with its rows, or else every team without them.
pub(crate) fn statements(
    cost_model: &CostModel,
    scope: &Scope,
    request: &StatementsRequest,
    now: Timestamp,
) -> Result<Statements, ReportError> {
    let mut month =
        statement::statements(cost_model, scope, &request.costs, request.team.as_deref(), now)?;
    let Some(team) = &request.team else {
        for statement in &mut month.teams {
            statement.rows.clear();
        }
        return Ok(month);
    };
    month.teams.retain(|statement| statement.team == *team);
    let Some(statement) = month.teams.first() else {
        let cause = format!("it has no statement for {}.", month.head.title);
        return Err(ReportError::parameter("team", &cause));
    };
    month.total = statement.clone();
    Ok(month)
}

/// One team's statement.
pub fn statement_document(
    cost_model: &CostModel,
    scope: &Scope,
    request: &StatementsRequest,
    now: Timestamp,
) -> Result<Document, ReportError> {
    let month = statements(cost_model, scope, request, now)?;
    match (&request.team, month.teams.first()) {
        (Some(_), Some(statement)) => Ok(render::statement(&month.head, statement)),
        _ => Err(ReportError::parameter("team", "name the team whose statement it is.")),
    }
}
