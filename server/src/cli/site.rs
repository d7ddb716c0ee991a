//! `slicebook site`: the dashboard as plain files.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;

use crate::http::static_site;

#[derive(Args)]
pub struct SiteCommand {
    /// A new or empty folder, or one that holds an earlier site
    folder: PathBuf,
}

impl SiteCommand {
    pub fn run(self) -> Result<()> {
        let folder = &self.folder;
        let name = self.folder.display();
        let is_in_use = fs::read_dir(folder).is_ok_and(|mut files| files.next().is_some());
        ensure!(
            !is_in_use || folder.join("page_bg.wasm").exists(),
            "{name} holds other files. Name a new folder"
        );
        fs::create_dir_all(folder)
            .and_then(|()| {
                static_site().try_for_each(|(file, bytes)| fs::write(folder.join(file), bytes))
            })
            .with_context(|| format!("{name} cannot be written"))?;
        eprintln!("Wrote the dashboard to {name}. Put it on any web host, under any path.");
        Ok(())
    }
}
