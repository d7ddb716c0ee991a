//! Observes clusters and GPU nodes, and hands what it saw to an [`Sink`](sender::Outlet).

mod backoff;
pub mod clock;
pub mod cluster;
pub mod help;
pub mod http;
#[cfg(feature = "program")]
pub mod node;
#[cfg(feature = "program")]
pub mod outbox;
pub mod sender;
pub mod service;
pub mod wire;
