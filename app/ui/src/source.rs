//! Who answers: the server, or the engine in this browser. Pages cannot tell which.

use std::rc::Rc;

use gloo_net::http;
use slicebook_engine::answer::local::Call;
use slicebook_engine::answer::{Failure, Request, Topic};
use web_sys::{AbortSignal, Blob};

use crate::files::Engine;

pub const SIGNED_OUT: &str = "the server needs a token that it knows. Sign in on the Report page.";

#[derive(Clone, PartialEq)]
pub enum Source {
    Server,
    Files(Rc<Engine>),
}

impl Source {
    pub async fn ask(&self, request: &Request, abort: Option<&AbortSignal>) -> Result<String, String> {
        match self {
            Source::Files(engine) => engine.call(Call::Ask(request.to_string()), &[]).await,
            Source::Server => {
                body(http::Request::get(&format!("api/v1/{request}")).abort_signal(abort).send().await).await
            }
        }
    }

    pub async fn edit(&self, topic: Topic, edit: Blob) -> Result<(), String> {
        match self {
            Source::Files(engine) => engine.edit(topic, edit).await,
            Source::Server => {
                let request = http::Request::post(&format!("api/v1/{}", topic.name())).body(edit);
                body(request.map_err(|error| error.to_string())?.send().await).await.map(drop)
            }
        }
    }
}

/// Changes whenever the server's answers may have.
pub async fn pulse() -> Result<String, String> {
    body(http::Request::get("api/v1/pulse").send().await).await
}

pub async fn sign_in(token: &str) -> Result<(), String> {
    let request = http::Request::post("api/v1/session").body(token).map_err(|error| error.to_string())?;
    let refusal =
        |cause: String| if cause == SIGNED_OUT { "this server does not know that token.".into() } else { cause };
    body(request.send().await).await.map(drop).map_err(refusal)
}

async fn body(response: Result<http::Response, gloo_net::Error>) -> Result<String, String> {
    let unreachable = |_| "the server does not answer. Check that Slicebook is still running.".to_owned();
    let response = response.map_err(unreachable)?;
    let text = response.text().await.map_err(unreachable)?;
    match response.ok() {
        true => Ok(text),
        false if response.status() == 401 => Err(SIGNED_OUT.into()),
        false => Err(serde_json::from_str(&text).map_or_else(
            |_| format!("the server answered with status {}.", response.status()),
            |Failure { error }| error,
        )),
    }
}
