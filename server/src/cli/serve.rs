//! `slicebook serve`

use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use axum::serve::ListenerExt;
use clap::Args;
use clap::builder::BoolishValueParser;
use slicebook_engine::demo;
use tokio::net::TcpListener;

use super::input::{Dates, Input};
use crate::keeper::Keeper;
use crate::store::Store;

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    input: Input,
    #[command(flatten, next_help_heading = "The period that files cover, with --history")]
    dates: Dates,
    /// Show a synthetic fleet. The database is not touched
    #[arg(long, env = "SLICEBOOK_DEMO", value_parser = BoolishValueParser::new(), help_heading = None)]
    demo: bool,
    /// A loopback address and a port
    #[arg(long, env = "SLICEBOOK_LISTEN", value_name = "ADDRESS", default_value = "127.0.0.1:8080", help_heading = None)]
    listen: String,
}

impl Serve {
    pub async fn run(self) -> Result<()> {
        self.input.refuse_stray_cluster()?;
        let address = self.address()?;
        let listener = TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot listen on {address}. Choose another with --listen"))?;
        let (keeper, shown) = self.keeper().await?;
        eprintln!("Slicebook shows {shown} at http://{}/", listener.local_addr()?);
        // Without this, a reply that is written in two parts waits 40 ms for the first one's acknowledgement.
        let listener = listener.tap_io(|stream| _ = stream.set_nodelay(true));
        axum::serve(listener, crate::http::router(keeper))
            .with_graceful_shutdown(async { _ = tokio::signal::ctrl_c().await })
            .await?;
        Ok(())
    }

    fn address(&self) -> Result<SocketAddr> {
        let address = self.listen.to_socket_addrs().ok().and_then(|mut found| found.next());
        let address = address.context("--listen takes an address and a port, such as 127.0.0.1:8080")?;
        ensure!(
            address.ip().is_loopback(),
            "the server has no sign-in, so it listens on loopback only. Use 127.0.0.1:{}, and reach it from elsewhere through an SSH tunnel",
            address.port()
        );
        Ok(address)
    }

    async fn keeper(&self) -> Result<(Arc<Keeper>, String)> {
        let has_dates = self.dates.from.is_some() || self.dates.to.is_some();
        ensure!(
            !has_dates || (self.input.history && self.input.has_files()),
            "--from and --to say what files cover, so they need files and --history"
        );
        if self.demo {
            ensure!(!self.input.has_files(), "give files or --demo, not both");
            let books = demo::books(crate::now());
            let books = books.repriced(self.input.overlay()?.over(books.prices().clone())?)?;
            Ok((Keeper::in_memory(books), "a synthetic demo".into()))
        } else if self.input.has_files() {
            Ok((Keeper::in_memory(self.input.books_of_files(self.dates.span()?)?), "your files".into()))
        } else {
            let location = self.input.location()?;
            Ok((
                Keeper::following(Store::open(&location).await?, self.input.overlay()?).await?,
                location.0.display().to_string(),
            ))
        }
    }
}
