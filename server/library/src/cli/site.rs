//! `slicebook site`: writes the dashboard as plain files, for any web host.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;

use crate::http::{Asset, static_site};

/// The options of `slicebook site`.
#[derive(Args)]
pub struct SiteCommand {
    /// A new or empty folder, or one that holds an earlier site
    folder: PathBuf,
}

impl SiteCommand {
    pub fn run(self, dashboard: &'static [Asset]) -> Result<()> {
        let name = self.folder.display();
        let has_files = fs::read_dir(&self.folder).is_ok_and(|mut files| files.next().is_some());
        let is_earlier_site = self.folder.join("page_bg.wasm").exists();
        ensure!(!has_files || is_earlier_site, "{name} holds other files. Name a new folder");
        write_site(&self.folder, dashboard).with_context(|| format!("{name} cannot be written"))?;
        eprintln!("Wrote the dashboard to {name}. Put it on any web host, under any path.");
        Ok(())
    }
}

fn write_site(folder: &Path, dashboard: &'static [Asset]) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    for (name, bytes) in static_site(dashboard) {
        fs::write(folder.join(name), bytes)?;
    }
    Ok(())
}
