//! Observes Kubernetes clusters and GPU nodes, and delivers what it sees to a Slicebook server.
//!
//! [`cluster`] watches the Kubernetes API, and `node` samples one host's GPUs. Both hand their
//! reports to a [`DeliverySender`](sender::DeliverySender), which numbers them and puts them into a
//! [`Sink`](sender::Sink). In the collector program that is the `outbox`, which spools them on disk
//! and posts them. The server uses this crate without the feature `program`, for its own watch.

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
