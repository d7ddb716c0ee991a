//! Runs the engine in a Web Worker, for files that are opened in the browser and for the planner.
//!
//! It is a Wasm module of its own, so that only those who need it download it.

mod file;
mod messages;
mod open;
mod state;

use js_sys::Array;
use slicebook_api::worker_protocol::{WorkerCall, WorkerMessage};
use wasm_bindgen::prelude::*;
use web_sys::{File, MessageEvent};

use messages::{global_scope, post_to_page};
use state::WorkerState;

#[wasm_bindgen(start)]
fn start() {
    std::panic::set_hook(Box::new(|panic| {
        console_error_panic_hook::hook(panic);
        post_to_page(&WorkerMessage::Stopped);
    }));
    let mut state = WorkerState::default();
    let listener = Closure::<dyn FnMut(MessageEvent)>::new(move |event: MessageEvent| {
        on_message(&mut state, &event);
    });
    global_scope().set_onmessage(Some(listener.into_js_value().unchecked_ref()));
    post_to_page(&WorkerMessage::Ready);
}

/// A message is an array: a call and its number as JSON, followed by any files.
fn on_message(state: &mut WorkerState, event: &MessageEvent) {
    let message: Array = event.data().unchecked_into();
    let header = message.get(0).as_string().unwrap_throw();
    let (number, call): (u32, WorkerCall) = serde_json::from_str(&header).unwrap_throw();
    let files: Vec<File> = message.iter().skip(1).map(JsCast::unchecked_into).collect();
    let reply = state.handle(call, &files).map_err(|error| error.to_string());
    post_to_page(&WorkerMessage::Reply(number, reply));
}
