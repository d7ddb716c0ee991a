//! The dashboard: Leptos pages that show the engine's responses, and do no arithmetic on money.
//!
//! [`shell`] is the root component. [`route`] maps the URL to a view, [`app`] has the shared state,
//! and [`asking`] loads a response from the [`source`]: the server, or the engine in a Web Worker.

mod access;
mod app;
mod asking;
mod chart;
mod efficiency;
mod files;
mod findings;
mod fleet;
mod live;
mod month_end;
mod navigation;
mod parts;
mod plan;
mod preferences;
mod prices;
mod report;
mod route;
mod share;
mod shell;
mod source;
mod sources_page;
mod worker;
mod workspace;

use wasm_bindgen::prelude::wasm_bindgen;

#[wasm_bindgen(start)]
fn start() {
    console_error_panic_hook::set_once();
    if let Some(placeholder) = leptos::prelude::document().get_element_by_id("starting") {
        placeholder.remove();
    }
    leptos::mount::mount_to_body(shell::Shell);
}
