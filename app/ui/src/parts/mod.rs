//! The components that pages are made of.

mod control;
mod download;
mod icon;
mod message;
mod name;
mod overlay;
mod rendered;
mod submission;
mod table;

pub use control::{
    FileButton, NodeSearch, NumberBox, SecretField, SegmentedControl, Switch, files_in,
    single_click,
};
pub use download::{Download, save_file};
pub use icon::{Icon, IconShape};
pub use message::{EmptyState, ErrorNotice};
pub use name::{Name, Swatch};
pub use overlay::{Dialog, Menu, focus_first};
pub use rendered::{Rendered, parse_html};
pub use submission::{ConfirmDialog, Confirmation, DialogForm, Submission};
pub use table::{Listing, ScrollArea, Table};
