//! Describes one route: its handler, who may call it, and what it carries.

use std::sync::Arc;

use axum::handler::Handler;
use axum::http::Method;
use axum::routing::{MethodFilter, MethodRouter, on};
use schemars::{JsonSchema, Schema, SchemaGenerator};

use super::auth::RequiredRole;
use super::state::AppState;

pub const API_PREFIX: &str = "/api/v1/";

/// The body of a request or a response, as OpenAPI describes it.
#[derive(Clone, Copy)]
pub enum Payload {
    Empty,
    Redirect,
    Json(fn(&mut SchemaGenerator) -> Schema),
    /// Of this media type.
    Other(&'static str),
}

impl Payload {
    pub const TEXT: Payload = Payload::Other("text/plain");
    pub const HTML: Payload = Payload::Other("text/html");
    pub const CSV: Payload = Payload::Other("text/csv");

    pub fn json<T: JsonSchema>() -> Payload {
        Payload::Json(SchemaGenerator::subschema_for::<T>)
    }
}

/// All that the router and the OpenAPI document need to know of a route.
pub struct Route {
    pub method: Method,
    pub path: String,
    pub role: RequiredRole,
    pub summary: &'static str,
    /// The name and description of each query parameter.
    pub parameters: Vec<(&'static str, &'static str)>,
    pub request_body: Payload,
    pub response_body: Payload,
    pub handler: MethodRouter<Arc<AppState>>,
}

impl Route {
    /// `path` is within the API unless it begins with a slash.
    pub fn new<T: 'static>(
        method: Method,
        path: &str,
        role: RequiredRole,
        handler: impl Handler<T, Arc<AppState>>,
    ) -> Route {
        let filter = MethodFilter::try_from(method.clone()).expect("a usual method");
        Route {
            method,
            path: if path.starts_with('/') { path.into() } else { format!("{API_PREFIX}{path}") },
            role,
            summary: "",
            parameters: Vec::new(),
            request_body: Payload::Empty,
            response_body: Payload::Empty,
            handler: on(filter, handler),
        }
    }

    pub fn summary(self, summary: &'static str) -> Route {
        Route { summary, ..self }
    }

    pub fn parameters(self, parameters: &[(&'static str, &'static str)]) -> Route {
        Route { parameters: parameters.to_vec(), ..self }
    }

    pub fn accepts(self, request_body: Payload) -> Route {
        Route { request_body, ..self }
    }

    pub fn returns(self, response_body: Payload) -> Route {
        Route { response_body, ..self }
    }
}
