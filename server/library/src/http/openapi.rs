//! Builds the OpenAPI document from the routes and the types that they carry.

use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};
use slicebook_api::ErrorBody;

use super::auth::RequiredRole;
use super::cookies::SESSION_COOKIE;
use super::route::{API_PREFIX, Payload, Route};

pub fn document(routes: &[Route]) -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut schemas = settings.into_generator();
    let mut paths = json!({});
    for route in routes {
        paths[&route.path][route.method.as_str().to_lowercase()] = operation(route, &mut schemas);
    }
    json!({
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
    })
}

fn operation(route: &Route, schemas: &mut SchemaGenerator) -> Value {
    let security = match route.role {
        RequiredRole::Public => json!([]),
        _ => json!([{"token": []}, {"session": []}]),
    };
    let mut operation = json!({
        "operationId": operation_id(route),
        "summary": route.summary,
        "description": audience(route.role),
        "security": security,
        "parameters": parameters(route),
        "responses": responses(route, schemas),
    });
    if let Some(content) = content(route.request_body, schemas) {
        operation["requestBody"] = json!({"required": true, "content": content});
    }
    operation
}

/// Such as `delete_links_id`.
fn operation_id(route: &Route) -> String {
    let method = route.method.as_str().to_lowercase();
    let path = route.path.trim_start_matches(API_PREFIX);
    let mut words = vec![method.as_str()];
    words.extend(path.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()));
    words.join("_")
}

fn audience(role: RequiredRole) -> &'static str {
    match role {
        RequiredRole::Public => "Open to anyone.",
        RequiredRole::Collector => "For collectors.",
        RequiredRole::Viewer => "For viewers and admins.",
        RequiredRole::WholeFleet => "For admins, and viewers who are not confined.",
        RequiredRole::Admin => "For admins.",
    }
}

fn parameters(route: &Route) -> Vec<Value> {
    let schema = json!({"type": "string"});
    let mut parameters = Vec::new();
    if let Some(name) = route.path.split(['{', '}']).nth(1) {
        parameters.push(json!({"name": name, "in": "path", "required": true, "schema": schema}));
    }
    for (name, description) in &route.parameters {
        parameters.push(json!({
            "name": name,
            "in": "query",
            "description": description,
            "schema": schema,
        }));
    }
    parameters
}

fn responses(route: &Route, schemas: &mut SchemaGenerator) -> Value {
    let (status, success) = match (route.response_body, content(route.response_body, schemas)) {
        (Payload::Redirect, _) => ("303", json!({"description": "A redirect"})),
        (_, None) => ("204", json!({"description": "Done"})),
        (_, Some(content)) => ("200", json!({"description": route.summary, "content": content})),
    };
    let error_content = content(Payload::json::<ErrorBody>(), schemas);
    json!({status: success, "default": {"description": "A failure", "content": error_content}})
}

fn content(payload: Payload, schemas: &mut SchemaGenerator) -> Option<Value> {
    match payload {
        Payload::Empty | Payload::Redirect => None,
        Payload::Json(schema) => Some(json!({"application/json": {"schema": schema(schemas)}})),
        Payload::Other(media_type) => Some(json!({media_type: {}})),
    }
}
