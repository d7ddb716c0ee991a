//! Sends edits of the prices to the data source.

use leptos::prelude::*;
use leptos::task::spawn_local;
use slicebook_accounting::price::PriceEdit;
use slicebook_api::{Endpoint, PriceList};
use web_sys::{Blob, File};

use crate::app::{App, app};
use crate::asking::Latest;
use crate::source;

/// Sends each edit with the revision that the page shows, so that a conflicting one is refused.
#[derive(Clone, Copy)]
pub struct PriceEditor {
    app: App,
    latest: Latest<PriceList>,
}

/// The editor that the Prices page provides.
pub fn editor() -> PriceEditor {
    expect_context()
}

impl PriceEditor {
    pub fn new(latest: Latest<PriceList>) -> PriceEditor {
        PriceEditor { app: app(), latest }
    }

    /// Runs `on_saved`, or else sets `error` to why the edit was refused.
    pub fn save(self, edit: &PriceEdit, error: RwSignal<Option<String>>, on_saved: Callback<()>) {
        let body = source::json(edit);
        spawn_local(async move {
            let outcome = self.send(Endpoint::Prices, body).await;
            if outcome.is_ok() {
                on_saved.try_run(());
            }
            error.try_set(outcome.err());
        });
    }

    /// Uploads the first of `files` as a price file.
    pub fn upload(self, files: Vec<File>, error: RwSignal<Option<String>>) {
        let Some(file) = files.into_iter().next() else { return };
        let name = file.name();
        spawn_local(async move {
            let cause = self.send(Endpoint::PricesCsv, file.into()).await.err();
            error.try_set(cause.map(|cause| format!("nothing was changed. {name}: {cause}")));
        });
    }

    async fn send(self, endpoint: Endpoint, body: Blob) -> Result<(), String> {
        let revision = self.latest.get_untracked().map(|loaded| loaded.answer.revision.clone());
        let outcome = self.app.source().edit(endpoint, body, revision.as_deref()).await;
        self.app.finish_edit(outcome)?;
        self.app.show_status("Prices saved. Every figure now uses them.");
        Ok(())
    }
}
