//! Sends messages from the worker to the page.

use slicebook_api::worker_protocol::WorkerMessage;
use wasm_bindgen::prelude::*;
use web_sys::DedicatedWorkerGlobalScope;

pub fn global_scope() -> DedicatedWorkerGlobalScope {
    js_sys::global().unchecked_into()
}

pub fn post_to_page(message: &WorkerMessage) {
    let json = serde_json::to_string(message).unwrap_throw();
    global_scope().post_message(&json.into()).unwrap_throw();
}
