//! Opens cluster dumps and price files in the browser. Nothing in them is sent anywhere.

mod controls;
mod dialog;
mod opener;

pub use controls::{DropZone, OpenButton, OpenedFilesBanner, drop_advice};
pub use opener::FileOpener;
