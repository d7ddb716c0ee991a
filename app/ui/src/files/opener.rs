//! Collects the files that the user chooses, and opens them in a new worker.

use std::rc::Rc;

use futures_util::future::{AbortHandle, Aborted, abortable};
use leptos::prelude::*;
use leptos::task::spawn_local;
use slicebook_accounting::price::is_sheet_name;
use slicebook_api::worker_protocol::{OpenFilesOptions, WorkerCall};
use slicebook_model::cluster::DEFAULT_CLUSTER;
use web_sys::{Blob, File};

use crate::app::{App, app};
use crate::route::Route;
use crate::source::{FileSelection, OpenedFiles, SelectedFile};
use crate::worker::EngineWorker;

const NO_DUMP: &str = "a price file needs a cluster dump beside it, so add one. \
                       To price the server's data with it, upload it on the Prices page.";

/// The state behind the "Open files" dialog.
#[derive(Clone, Copy)]
pub struct FileOpener {
    app: App,
    /// Is offered new files first, with whether the dialog is open. Returns whether it took them.
    intercept: Callback<(Vec<File>, bool), bool>,
    pub is_dialog_open: RwSignal<bool>,
    pub selection: RwSignal<FileSelection, LocalStorage>,
    /// The superseded dumps that the user wants to keep anyway.
    pub kept_dumps: RwSignal<Vec<File>, LocalStorage>,
    /// The fraction that has been read, while reading.
    pub progress: RwSignal<Option<f64>>,
    pub error: RwSignal<Option<String>>,
    reading: StoredValue<Option<AbortHandle>>,
}

fn is_dump(file: &File) -> bool {
    !is_sheet_name(&file.name())
}

impl FileOpener {
    pub fn new(intercept: impl Fn(Vec<File>, bool) -> bool + Send + Sync + 'static) -> FileOpener {
        FileOpener {
            app: app(),
            intercept: Callback::new(move |(files, is_open)| intercept(files, is_open)),
            is_dialog_open: RwSignal::new(false),
            selection: RwSignal::new_local(FileSelection::default()),
            kept_dumps: RwSignal::new_local(Vec::new()),
            progress: RwSignal::new(None),
            error: RwSignal::new(None),
            reading: StoredValue::new(None),
        }
    }

    /// Opens the dialog, starting from the files that are in view.
    pub fn show_dialog(self) {
        if self.is_dialog_open.get_untracked() {
            return;
        }
        let is_history = self.app.route.read_untracked().is_history;
        let mut selection = match self.app.files_in_view() {
            Some(opened) => opened.selection,
            None => FileSelection { files: Vec::new(), is_history },
        };
        // Fresh signals, so that a cancelled dialog does not rename the open files' clusters.
        for entry in &mut selection.files {
            entry.cluster = ArcRwSignal::new(entry.cluster.get_untracked());
        }
        self.selection.set(selection);
        self.kept_dumps.set(Vec::new());
        self.error.set(None);
        self.is_dialog_open.set(true);
    }

    pub fn close_dialog(self) {
        self.cancel_reading();
        self.is_dialog_open.set(false);
    }

    fn cancel_reading(self) {
        if let Some(reading) = self.reading.get_value() {
            reading.abort();
        }
        self.progress.set(None);
    }

    /// Adds files to the selection, and opens it unless the user has something to decide first.
    pub fn receive(self, files: Vec<File>) {
        let is_dialog_open = self.is_dialog_open.get_untracked();
        if files.is_empty() || self.intercept.run((files.clone(), is_dialog_open)) {
            return;
        }
        self.cancel_reading();
        self.show_dialog();
        self.add_to_selection(&files);
        self.error.set(None);
        // A further dump may be the rest of this cluster, another cluster, or a later day.
        let needs_decision = files.iter().any(is_dump) && self.app.files_in_view().is_some();
        if !needs_decision {
            self.open();
        }
    }

    fn add_to_selection(self, files: &[File]) {
        let has_failed = self.error.read_untracked().is_some();
        let mut selection = self.selection.write();
        // Dumps of different clusters often share a name. So a file replaces its namesake only if
        // it is a price file, or a correction after a failure.
        selection.files.retain(|old| {
            let has_namesake = files.iter().any(|new| new.name() == old.file.name());
            !has_namesake || (is_dump(&old.file) && !has_failed)
        });
        for file in files {
            let cluster = ArcRwSignal::new(DEFAULT_CLUSTER.into());
            selection.files.push(SelectedFile { file: file.clone(), cluster });
        }
    }

    /// The open dumps whose cluster now has a newer one. If the two were merged, deleted pods
    /// would still be charged.
    pub fn superseded_dumps(self) -> Vec<File> {
        let selection = self.selection.get();
        if selection.is_history {
            return Vec::new();
        }
        let Some(opened) = self.app.files_in_view() else { return Vec::new() };
        let (old_dumps, new_dumps): (Vec<_>, Vec<_>) =
            selection.files.iter().filter(|entry| is_dump(&entry.file)).partition(|entry| {
                opened.selection.files.iter().any(|open| open.file == entry.file)
            });
        let mut superseded = Vec::new();
        for old in old_dumps {
            let cluster = old.cluster.get();
            if new_dumps.iter().any(|new| new.cluster.get().trim() == cluster.trim()) {
                superseded.push(old.file.clone());
            }
        }
        superseded
    }

    /// Reads the selection, and shows it if that succeeds.
    pub fn open(self) {
        let mut selection = self.selection.get_untracked();
        let superseded = untrack(|| self.superseded_dumps());
        let kept = self.kept_dumps.get_untracked();
        selection
            .files
            .retain(|entry| !superseded.contains(&entry.file) || kept.contains(&entry.file));
        if !selection.files.iter().any(|entry| is_dump(&entry.file)) {
            self.error.set(Some(NO_DUMP.into()));
            return;
        }
        self.error.set(None);
        self.progress.set(Some(0.0));
        let (reading, handle) = abortable(self.read(selection));
        self.reading.set_value(Some(handle));
        spawn_local(async move {
            match reading.await {
                Ok(Ok(opened)) => self.show_files(opened),
                Ok(Err(cause)) => {
                    self.progress.set(None);
                    self.error.set(Some(cause));
                }
                Err(Aborted) => {}
            }
        });
    }

    async fn read(self, selection: FileSelection) -> Result<OpenedFiles, String> {
        let engine = EngineWorker::start(move |fraction| self.progress.set(Some(fraction))).await?;
        // Prices and rules that were set for the files in view carry over.
        let edits = match self.app.files_in_view() {
            Some(previous) => previous.engine.call(WorkerCall::Edits, &[]).await.ok(),
            None => None,
        };
        let mut clusters = Vec::new();
        let mut files: Vec<Blob> = Vec::new();
        for entry in &selection.files {
            clusters.push(entry.cluster.get_untracked().into());
            files.push(entry.file.clone().into());
        }
        let options = OpenFilesOptions { clusters, is_history: selection.is_history, edits };
        engine.call(WorkerCall::Open(options), &files).await?;
        Ok(OpenedFiles { selection, engine: Rc::new(engine) })
    }

    fn show_files(self, opened: OpenedFiles) {
        let current = self.app.route.get_untracked();
        let is_history = opened.selection.is_history;
        // A query about files is kept, as after a reload. One about the server's data is not.
        let keeps_query = current.is_local && current.is_history == is_history;
        let query = if keeps_query { current.query } else { None };
        let route = Route { page: current.page, is_local: true, is_history, query, error: None };
        self.close_dialog();
        self.app.opened_files.set(Some(opened));
        self.app.navigate(route);
        self.app.invalidated.set(());
    }
}
