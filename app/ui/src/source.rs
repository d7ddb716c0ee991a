//! Who answers: the server, or the engine in this browser. Pages cannot tell which.

use std::rc::Rc;

pub use gloo_net::http::Method;
use gloo_net::http::RequestBuilder;
use js_sys::{Array, Function, Promise};
use leptos::prelude::ArcRwSignal;
use serde::Serialize;
use serde::de::DeserializeOwned;
use slicebook_api::worker_protocol::WorkerCall;
use slicebook_api::{Endpoint, ErrorBody, RequestUrl};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::JsFuture;
use web_sys::{AbortSignal, Blob, File, FormData, ProgressEvent, XmlHttpRequest};

use crate::route::has_server;
use crate::worker::EngineWorker;

pub const SIGNED_OUT: &str = "you are not signed in. Sign in on the Report page.";
const UNREACHABLE: &str = "the server does not answer. Check that Slicebook is still running.";

/// Why an edit was not made.
pub struct EditRefusal {
    pub cause: String,
    /// Someone else came first, so the page has to ask again.
    pub is_outdated: bool,
}

impl From<String> for EditRefusal {
    fn from(cause: String) -> EditRefusal {
        EditRefusal { cause, is_outdated: false }
    }
}

#[derive(Clone, Default)]
pub struct FileSelection {
    /// Each with its cluster's name.
    pub files: Vec<(File, ArcRwSignal<String>)>,
    pub is_history: bool,
}

#[derive(Clone)]
pub struct OpenedFiles {
    pub selection: FileSelection,
    pub engine: Rc<EngineWorker>,
}

#[derive(Clone, PartialEq)]
pub enum DataSource {
    Server,
    Files(Rc<EngineWorker>),
}

impl DataSource {
    pub async fn ask(
        &self,
        request: &RequestUrl,
        abort: Option<&AbortSignal>,
    ) -> Result<String, String> {
        match self {
            DataSource::Files(engine) => {
                engine.call(WorkerCall::Ask(request.to_string()), &[]).await
            }
            DataSource::Server => {
                let request = builder(Method::GET, &request.to_string()).abort_signal(abort);
                send(request, &JsValue::NULL).await.map_err(|refusal| refusal.cause)
            }
        }
    }

    /// `seen` is the revision that its author saw. Nobody else can change files that are open here.
    pub async fn edit(
        &self,
        endpoint: Endpoint,
        edit: Blob,
        seen: Option<&str>,
    ) -> Result<(), EditRefusal> {
        match self {
            DataSource::Files(engine) => {
                Ok(engine.call(WorkerCall::Edit(endpoint), &[edit]).await.map(drop)?)
            }
            DataSource::Server => {
                change(Method::POST, endpoint.name(), &edit, seen).await.map(drop)
            }
        }
    }
}

pub fn json(value: &impl Serialize) -> Blob {
    blob(&serde_json::to_string(value).unwrap_throw().into())
}

pub fn blob(text: &JsValue) -> Blob {
    Blob::new_with_str_sequence(&Array::of1(text)).unwrap_throw()
}

pub fn read<T: DeserializeOwned>(body: &str) -> Result<T, String> {
    serde_json::from_str(body).map_err(|_| "the answer cannot be read. Reload the page.".into())
}

// These go to the server, whichever source is shown. Paths are within the API.

pub async fn get(path: &str) -> Result<String, String> {
    send(builder(Method::GET, path), &JsValue::NULL).await.map_err(|refusal| refusal.cause)
}

pub async fn post(path: &str, body: &JsValue) -> Result<String, String> {
    change(Method::POST, path, body, None).await.map_err(|refusal| refusal.cause)
}

pub async fn delete(path: &str) -> Result<String, String> {
    change(Method::DELETE, path, &JsValue::NULL, None).await.map_err(|refusal| refusal.cause)
}

/// It is refused unless what it changes is still at the revision `seen`.
pub async fn change(
    method: Method,
    path: &str,
    body: &JsValue,
    seen: Option<&str>,
) -> Result<String, EditRefusal> {
    let conditional = |request: RequestBuilder, revision: &str| {
        request.header("if-match", &format!("\"{revision}\""))
    };
    send(seen.into_iter().fold(builder(method, path), conditional), body).await
}

fn builder(method: Method, path: &str) -> RequestBuilder {
    RequestBuilder::new(&format!("api/v1/{path}")).method(method)
}

async fn send(request: RequestBuilder, body: &JsValue) -> Result<String, EditRefusal> {
    if !has_server() {
        return Err(String::from("no cluster is open. Drop a dump on this page first.").into());
    }
    let unreachable = |_| String::from(UNREACHABLE);
    let response =
        request.body(body).map_err(|error| error.to_string())?.send().await.map_err(unreachable)?;
    let status = response.status();
    let text = response.text().await.map_err(unreachable)?;
    outcome(status, text).map_err(|cause| EditRefusal { cause, is_outdated: status == 412 })
}

/// `fetch` cannot tell how much has been sent.
pub async fn upload(
    path: &str,
    files: &[File],
    on_progress: impl Fn(f64) + 'static,
) -> Result<String, String> {
    let on_progress = Closure::<dyn Fn(ProgressEvent)>::new(move |event: ProgressEvent| {
        on_progress(event.loaded() / event.total().max(1.0))
    });
    let send = async {
        let request = XmlHttpRequest::new()?;
        let form = FormData::new()?;
        files.iter().try_for_each(|file| form.append_with_blob("part", file))?;
        request.open("POST", &format!("api/v1/{path}"))?;
        request.upload()?.set_onprogress(Some(on_progress.as_ref().unchecked_ref()));
        let ended = Promise::new(&mut |resolve: Function, _| request.set_onloadend(Some(&resolve)));
        request.send_with_opt_form_data(Some(&form))?;
        JsFuture::from(ended).await?;
        Ok::<_, JsValue>((request.status()?, request.response_text()?.unwrap_or_default()))
    };
    let (status, text) = send.await.ok().filter(|&(status, _)| status != 0).ok_or(UNREACHABLE)?;
    outcome(status, text)
}

fn outcome(status: u16, text: String) -> Result<String, String> {
    match status {
        200..300 => Ok(text),
        401 => Err(SIGNED_OUT.into()),
        _ => Err(serde_json::from_str(&text).map_or_else(
            |_| format!("the server answered with status {status}."),
            |ErrorBody { error }| error,
        )),
    }
}
