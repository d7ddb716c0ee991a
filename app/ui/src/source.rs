//! Sends requests to the data source: the server, or the engine in a Web Worker.
//!
//! Both take the same requests and give the same responses, so pages need not know which it is.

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
const UNAUTHORIZED: u16 = 401;
const PRECONDITION_FAILED: u16 = 412;

/// Why an edit was not made.
pub struct EditRefusal {
    pub cause: String,
    /// Someone else edited the same thing first, so the page has to reload it.
    pub is_outdated: bool,
}

impl From<String> for EditRefusal {
    fn from(cause: String) -> EditRefusal {
        EditRefusal { cause, is_outdated: false }
    }
}

/// A file that the user chose.
#[derive(Clone)]
pub struct SelectedFile {
    pub file: File,
    /// The name of the cluster that it is a dump of.
    pub cluster: ArcRwSignal<String>,
}

/// The files to open in the browser, and how to read them.
#[derive(Clone, Default)]
pub struct FileSelection {
    pub files: Vec<SelectedFile>,
    /// They also have the pods that have ended, and so are more than a snapshot.
    pub is_history: bool,
}

/// Files that have been read, and the worker that has their data.
#[derive(Clone)]
pub struct OpenedFiles {
    pub selection: FileSelection,
    pub engine: Rc<EngineWorker>,
}

/// Where a page's figures come from.
#[derive(Clone, PartialEq)]
pub enum DataSource {
    Server,
    Files(Rc<EngineWorker>),
}

impl DataSource {
    /// Returns the response's body, or an error message.
    pub async fn ask(
        &self,
        request: &RequestUrl,
        abort: Option<&AbortSignal>,
    ) -> Result<String, String> {
        let url = request.to_string();
        match self {
            DataSource::Files(engine) => engine.call(WorkerCall::Ask(url), &[]).await,
            DataSource::Server => {
                let request = api_request(Method::GET, &url).abort_signal(abort);
                send(request, &JsValue::NULL).await.map_err(|refusal| refusal.cause)
            }
        }
    }

    /// `revision` is the one that the edit's author saw. Local files have no other editors.
    pub async fn edit(
        &self,
        endpoint: Endpoint,
        edit: Blob,
        revision: Option<&str>,
    ) -> Result<(), EditRefusal> {
        match self {
            DataSource::Files(engine) => engine.call(WorkerCall::Edit(endpoint), &[edit]).await?,
            DataSource::Server => change(Method::POST, endpoint.name(), &edit, revision).await?,
        };
        Ok(())
    }
}

/// A value as a request body.
pub fn json(value: &impl Serialize) -> Blob {
    blob(&serde_json::to_string(value).unwrap_throw().into())
}

/// A string as a request body.
pub fn blob(text: &JsValue) -> Blob {
    Blob::new_with_str_sequence(&Array::of1(text)).unwrap_throw()
}

/// Parses a response's body.
pub fn read<T: DeserializeOwned>(body: &str) -> Result<T, String> {
    serde_json::from_str(body).map_err(|_| "the response cannot be read. Reload the page.".into())
}

// The functions below go to the server, whichever source is shown. Paths are within its API.

pub async fn get(path: &str) -> Result<String, String> {
    send(api_request(Method::GET, path), &JsValue::NULL).await.map_err(|refusal| refusal.cause)
}

pub async fn post(path: &str, body: &JsValue) -> Result<String, String> {
    change(Method::POST, path, body, None).await.map_err(|refusal| refusal.cause)
}

pub async fn delete(path: &str) -> Result<String, String> {
    change(Method::DELETE, path, &JsValue::NULL, None).await.map_err(|refusal| refusal.cause)
}

/// With a `revision`, the server refuses the change unless its target is still at that revision.
pub async fn change(
    method: Method,
    path: &str,
    body: &JsValue,
    revision: Option<&str>,
) -> Result<String, EditRefusal> {
    let mut request = api_request(method, path);
    if let Some(revision) = revision {
        request = request.header("if-match", &format!("\"{revision}\""));
    }
    send(request, body).await
}

/// Posts files as a multipart form. `on_progress` gets the fraction that has been sent.
pub async fn upload(
    path: &str,
    files: &[File],
    on_progress: impl Fn(f64) + 'static,
) -> Result<String, String> {
    let on_progress = Closure::<dyn Fn(ProgressEvent)>::new(move |event: ProgressEvent| {
        on_progress(event.loaded() / event.total().max(1.0));
    });
    match post_files(path, files, on_progress.as_ref().unchecked_ref()).await {
        // The status is 0 if the connection failed.
        Ok((0, _)) | Err(_) => Err(UNREACHABLE.into()),
        Ok((status, body)) => body_or_error(status, body),
    }
}

/// Returns the status and the body. It uses `XMLHttpRequest`, since `fetch` reports no progress.
async fn post_files(
    path: &str,
    files: &[File],
    on_progress: &Function,
) -> Result<(u16, String), JsValue> {
    let form = FormData::new()?;
    for file in files {
        form.append_with_blob("part", file)?;
    }
    let request = XmlHttpRequest::new()?;
    request.open("POST", &api_url(path))?;
    request.upload()?.set_onprogress(Some(on_progress));
    let ended = Promise::new(&mut |resolve: Function, _| request.set_onloadend(Some(&resolve)));
    request.send_with_opt_form_data(Some(&form))?;
    JsFuture::from(ended).await?;
    Ok((request.status()?, request.response_text()?.unwrap_or_default()))
}

fn api_url(path: &str) -> String {
    format!("api/v1/{path}")
}

fn api_request(method: Method, path: &str) -> RequestBuilder {
    RequestBuilder::new(&api_url(path)).method(method)
}

async fn send(request: RequestBuilder, body: &JsValue) -> Result<String, EditRefusal> {
    if !has_server() {
        return Err(String::from("no cluster is open. Drop a dump on this page first.").into());
    }
    let request = request.body(body).map_err(|error| error.to_string())?;
    let response = request.send().await.map_err(|_| UNREACHABLE.to_owned())?;
    let status = response.status();
    let body = response.text().await.map_err(|_| UNREACHABLE.to_owned())?;
    let is_outdated = status == PRECONDITION_FAILED;
    body_or_error(status, body).map_err(|cause| EditRefusal { cause, is_outdated })
}

fn body_or_error(status: u16, body: String) -> Result<String, String> {
    match status {
        200..300 => Ok(body),
        UNAUTHORIZED => Err(SIGNED_OUT.into()),
        _ => match serde_json::from_str(&body) {
            Ok(ErrorBody { error }) => Err(error),
            Err(_) => Err(format!("the server answered with status {status}.")),
        },
    }
}
