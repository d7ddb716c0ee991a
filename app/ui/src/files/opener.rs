//! The files that are about to be opened, and their opening.

use std::rc::Rc;

use futures_util::future::{AbortHandle, abortable};
use leptos::prelude::*;
use leptos::task::spawn_local;
use slicebook_accounting::price::is_sheet_name;
use slicebook_api::worker_protocol::{OpenFilesOptions, WorkerCall};
use slicebook_model::cluster::DEFAULT_CLUSTER;
use web_sys::{Blob, File};

use crate::app::{App, app};
use crate::route::Route;
use crate::source::{FileSelection, OpenedFiles};
use crate::worker::EngineWorker;

#[derive(Clone, Copy)]
pub struct FileOpener {
    app: App,
    /// Offered files first, with whether the tray is shown. It says whether it takes them.
    divert: Callback<(Vec<File>, bool), bool>,
    pub is_shown: RwSignal<bool>,
    pub choice: RwSignal<FileSelection, LocalStorage>,
    /// The open dumps that a new one of their cluster goes beside, and not in place of.
    pub kept: RwSignal<Vec<File>, LocalStorage>,
    /// The part that has been read, while reading.
    pub progress: RwSignal<Option<f64>>,
    pub failure: RwSignal<Option<String>>,
    reading: StoredValue<Option<AbortHandle>>,
}

impl FileOpener {
    pub fn new(divert: impl Fn(Vec<File>, bool) -> bool + Send + Sync + 'static) -> FileOpener {
        FileOpener {
            app: app(),
            divert: Callback::new(move |(files, is_shown)| divert(files, is_shown)),
            is_shown: RwSignal::new(false),
            choice: RwSignal::new_local(FileSelection::default()),
            kept: RwSignal::new_local(Vec::new()),
            progress: RwSignal::new(None),
            failure: RwSignal::new(None),
            reading: StoredValue::new(None),
        }
    }

    fn in_view(self) -> Option<OpenedFiles> {
        self.app.opened_files.get_untracked().filter(|_| self.app.route.read_untracked().is_local)
    }

    /// Starts from the files that are in view.
    pub fn show(self) {
        if !self.is_shown.get_untracked() {
            let fresh = FileSelection {
                files: Vec::new(),
                is_history: self.app.route.read_untracked().is_history,
            };
            let mut choice = self.in_view().map_or(fresh, |opened| opened.selection);
            for (_, cluster) in choice.files.iter_mut() {
                *cluster = ArcRwSignal::new(cluster.get_untracked());
            }
            self.choice.set(choice);
            self.kept.set(Vec::new());
            self.failure.set(None);
            self.is_shown.set(true);
        }
    }

    pub fn hide(self) {
        self.stop();
        self.is_shown.set(false);
    }

    fn stop(self) {
        self.reading.get_value().inspect(AbortHandle::abort);
        self.progress.set(None);
    }

    pub fn receive(self, files: Vec<File>) {
        if files.is_empty() || self.divert.run((files.clone(), self.is_shown.get_untracked())) {
            return;
        }
        self.stop();
        self.show();
        let has_dump = files.iter().any(|file| !is_sheet_name(&file.name()));
        self.choice.update(|choice| {
            // Clusters' dumps often share a name, so only the same file saved again takes another's place.
            let is_corrected = |old: &File| {
                let may_replace =
                    is_sheet_name(&old.name()) || self.failure.read_untracked().is_some();
                may_replace && files.iter().any(|new| new.name() == old.name())
            };
            choice.files.retain(|(old, _)| !is_corrected(old));
            choice.files.extend(
                files.iter().map(|file| (file.clone(), ArcRwSignal::new(DEFAULT_CLUSTER.into()))),
            );
        });
        self.failure.set(None);
        // A further dump may be the rest of this cluster, another one, or a later day. Only the user knows.
        if !has_dump || self.in_view().is_none() {
            self.open();
        }
    }

    /// The open dumps for whose cluster a further one has come. Merged with it, they would keep deleted pods charged.
    pub fn older_dumps(self) -> Vec<File> {
        let choice = self.choice.get();
        let open = self.in_view().map(|opened| opened.selection.files).unwrap_or_default();
        let dumps = choice
            .files
            .iter()
            .filter(|(file, _)| !choice.is_history && !is_sheet_name(&file.name()));
        let (old, new): (Vec<_>, Vec<_>) =
            dumps.partition(|(file, _)| open.iter().any(|(known, _)| known == file));
        let has_newer = |cluster: &ArcRwSignal<String>| {
            new.iter().any(|(_, other)| other.get().trim() == cluster.get().trim())
        };
        old.into_iter()
            .filter(|(_, cluster)| has_newer(cluster))
            .map(|(file, _)| file.clone())
            .collect()
    }

    pub fn open(self) {
        let mut choice = self.choice.get_untracked();
        let replaced = untrack(|| self.older_dumps());
        choice.files.retain(|(file, _)| {
            !replaced.contains(file) || self.kept.read_untracked().contains(file)
        });
        if choice.files.iter().all(|(file, _)| is_sheet_name(&file.name())) {
            let cause = "a price file needs a cluster dump beside it, so add one. \
                         To price the server's data with it, upload it on the Prices page.";
            return self.failure.set(Some(cause.into()));
        }
        self.failure.set(None);
        self.progress.set(Some(0.0));
        let (reading, handle) = abortable(self.read(choice));
        self.reading.set_value(Some(handle));
        spawn_local(async move {
            match reading.await {
                Ok(Ok(opened)) => self.present(opened),
                Ok(Err(cause)) => {
                    self.progress.set(None);
                    self.failure.set(Some(cause));
                }
                Err(_cancelled) => {}
            }
        });
    }

    async fn read(self, choice: FileSelection) -> Result<OpenedFiles, String> {
        let engine = EngineWorker::start(move |part| self.progress.set(Some(part))).await?;
        let clusters =
            choice.files.iter().map(|(_, cluster)| cluster.get_untracked().into()).collect();
        let files: Vec<Blob> = choice.files.iter().map(|(file, _)| file.clone().into()).collect();
        let edits = match self.in_view() {
            Some(before) => before.engine.call(WorkerCall::Edits, &[]).await.ok(),
            None => None,
        };
        engine
            .call(
                WorkerCall::Open(OpenFilesOptions {
                    clusters,
                    is_history: choice.is_history,
                    edits,
                }),
                &files,
            )
            .await?;
        Ok(OpenedFiles { selection: choice, engine: Rc::new(engine) })
    }

    fn present(self, opened: OpenedFiles) {
        let place = self.app.route.get_untracked();
        let is_history = opened.selection.is_history;
        // A view of files is kept, as after a reload. One of the server's data would mean nothing here.
        let query = place.query.filter(|_| place.is_local && place.is_history == is_history);
        self.hide();
        self.app.opened_files.set(Some(opened));
        self.app.navigate(Route {
            page: place.page,
            is_local: true,
            is_history,
            query,
            error: None,
        });
        self.app.invalidated.set(());
    }
}
