//! The cluster collector: watches the Kubernetes API, and scrapes inference servers.
//!
//! `watch` is the main loop. It reads objects through `api`, and `tracker` keeps those changes
//! that matter to cost.

mod api;
mod inference;
mod tracker;
mod unreadable;
mod watch;

pub use api::KubernetesApi;
pub use watch::{ClusterWatch, DEFAULT_ROUND};
