//! The OpenAPI document, made from the routes and the types that they carry.

use axum::Json;
use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};
use slicebook_api::ErrorBody;

use super::access::RequiredRole;
use super::routes::{self, Payload, Route};
use super::session::SESSION_COOKIE;

fn content(payload: Payload, schemas: &mut SchemaGenerator) -> Option<Value> {
    match payload {
        Payload::Empty | Payload::Redirect => None,
        Payload::Json(schema) => Some(json!({"application/json": {"schema": schema(schemas)}})),
        Payload::Other(media_type) => Some(json!({media_type: {}})),
    }
}

fn operation(route: &Route, schemas: &mut SchemaGenerator) -> Value {
    let text = json!({"type": "string"});
    let in_path = route
        .path
        .split(['{', '}'])
        .nth(1)
        .map(|name| json!({"name": name, "in": "path", "required": true, "schema": text}));
    let in_query = route
        .parameters
        .iter()
        .map(|(name, meaning)| json!({"name": name, "in": "query", "description": meaning, "schema": text}));
    let (status, success) = match (route.gives, content(route.gives, schemas)) {
        (Payload::Redirect, _) => ("303", json!({"description": "A redirect"})),
        (_, None) => ("204", json!({"description": "Done"})),
        (_, Some(content)) => ("200", json!({"description": route.summary, "content": content})),
    };
    let failure = json!({"description": "A failure", "content": content(Payload::Json(SchemaGenerator::subschema_for::<ErrorBody>), schemas)});
    let words = route
        .path
        .trim_start_matches("/api/v1")
        .split(|character: char| !character.is_alphanumeric())
        .filter(|word| !word.is_empty());
    let mut operation = json!({
        "operationId": words.fold(route.method.as_str().to_lowercase(), |id, word| format!("{id}_{word}")),
        "summary": route.summary,
        "description": match route.need {
            RequiredRole::Nothing => "Open to anyone.",
            RequiredRole::Collector => "For collectors.",
            RequiredRole::Viewer => "For viewers and admins.",
            RequiredRole::WholeFleet => "For admins, and viewers who are not confined.",
            RequiredRole::Admin => "For admins.",
        },
        "security": if route.need == RequiredRole::Nothing { json!([]) } else { json!([{"token": []}, {"session": []}]) },
        "parameters": in_path.into_iter().chain(in_query).collect::<Vec<_>>(),
        "responses": {status: success, "default": failure},
    });
    if let Some(content) = content(route.takes, schemas) {
        operation["requestBody"] = json!({"required": true, "content": content});
    }
    operation
}

pub async fn serve() -> Json<Value> {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut schemas = settings.into_generator();
    let mut paths = json!({});
    for route in routes::all() {
        paths[&route.path][route.method.as_str().to_lowercase()] = operation(&route, &mut schemas);
    }
    Json(json!({
        "openapi": "3.1.0",
        "info": {"title": "Slicebook", "version": env!("CARGO_PKG_VERSION")},
        "servers": [{"url": "../.."}],
        "paths": paths,
        "components": {
            "schemas": schemas.take_definitions(true),
            "securitySchemes": {
                "token": {"type": "http", "scheme": "bearer"},
                "session": {"type": "apiKey", "in": "cookie", "name": SESSION_COOKIE},
            },
        },
    }))
}
