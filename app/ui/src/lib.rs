//! The dashboard. It shows the engine's answers as they come, and does no arithmetic on money.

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

use wasm_bindgen::prelude::wasm_bindgen;

#[wasm_bindgen(start)]
fn start() {
    console_error_panic_hook::set_once();
    leptos::prelude::document()
        .get_element_by_id("starting")
        .inspect(|placeholder| placeholder.remove());
    leptos::mount::mount_to_body(shell::Shell);
}
