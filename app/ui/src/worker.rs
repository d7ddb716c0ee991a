//! Starts the Web Worker that runs the engine, and matches its replies to calls.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use futures_channel::oneshot;
use js_sys::Array;
use slicebook_api::worker_protocol::{WorkerCall, WorkerMessage};
use wasm_bindgen::prelude::*;
use web_sys::{Blob, Event, MessageEvent, Worker, WorkerOptions, WorkerType};

const NOT_STARTED: &str =
    "the engine could not be loaded. Check that Slicebook is still running, and try again.";
const OUT_OF_MEMORY: &str = "the engine stopped, most likely because it ran out of memory. \
                             Open fewer files, or use `slicebook serve FILE`.";
const PANICKED: &str =
    "the engine stopped because of a bug in Slicebook. The browser's console has the details.";
const ALREADY_STOPPED: &str = "the engine has stopped. Open the files again.";
/// The call number under which the worker's start is awaited.
const START_CALL: u32 = 0;

/// A response's body, or why there is none.
type Reply = Result<String, String>;
/// Where to send the reply to each call, by number. `None` once the worker has stopped.
type PendingCalls = RefCell<Option<BTreeMap<u32, oneshot::Sender<Reply>>>>;

/// A running Web Worker with the engine in it. Dropping this terminates the worker.
pub struct EngineWorker {
    worker: Worker,
    pending: Rc<PendingCalls>,
    last_call: Cell<u32>,
    _listener: Closure<dyn Fn(Event)>,
}

impl EngineWorker {
    /// `on_progress` gets the fraction of the files that has been read.
    pub async fn start(on_progress: impl Fn(f64) + 'static) -> Result<EngineWorker, String> {
        let options = WorkerOptions::new();
        options.set_type(WorkerType::Module);
        let worker = Worker::new_with_options("worker.js", &options).map_err(|_| NOT_STARTED)?;

        let (sender, started) = oneshot::channel();
        let pending = Rc::new(RefCell::new(Some(BTreeMap::from([(START_CALL, sender)]))));
        let listener = Closure::<dyn Fn(Event)>::new({
            let pending = pending.clone();
            move |event: Event| on_event(&event, &pending, &on_progress)
        });
        worker.set_onmessage(Some(listener.as_ref().unchecked_ref()));
        worker.set_onerror(Some(listener.as_ref().unchecked_ref()));

        let engine =
            EngineWorker { worker, pending, last_call: Cell::new(START_CALL), _listener: listener };
        match started.await {
            Ok(_) => Ok(engine),
            Err(oneshot::Canceled) => Err(NOT_STARTED.into()),
        }
    }

    pub async fn call(&self, call: WorkerCall, files: &[Blob]) -> Reply {
        let number = self.last_call.get() + 1;
        self.last_call.set(number);
        let (sender, reply) = oneshot::channel();
        self.pending.borrow_mut().as_mut().ok_or(ALREADY_STOPPED)?.insert(number, sender);

        let header = serde_json::to_string(&(number, call)).map_err(|error| error.to_string())?;
        let message = Array::of1(&header.into());
        for file in files {
            message.push(file);
        }
        self.worker.post_message(&message).map_err(|_| OUT_OF_MEMORY)?;
        reply.await.map_err(|_| OUT_OF_MEMORY)?
    }

    pub fn has_stopped(&self) -> bool {
        self.pending.borrow().is_none()
    }
}

fn on_event(event: &Event, pending: &PendingCalls, on_progress: &dyn Fn(f64)) {
    let text = event.dyn_ref::<MessageEvent>().and_then(|message| message.data().as_string());
    match text.and_then(|text| serde_json::from_str(&text).ok()) {
        Some(WorkerMessage::Progress(fraction)) => on_progress(fraction),
        Some(WorkerMessage::Ready) => deliver(pending, START_CALL, Ok(String::new())),
        Some(WorkerMessage::Reply(number, reply)) => deliver(pending, number, reply),
        Some(WorkerMessage::Stopped) => {
            for (_, sender) in pending.take().unwrap_or_default() {
                _ = sender.send(Err(PANICKED.into()));
            }
        }
        // Running out of memory is not a panic, but an error event. This cancels every call.
        None => drop(pending.take()),
    }
}

fn deliver(pending: &PendingCalls, number: u32, reply: Reply) {
    let sender = pending.borrow_mut().as_mut().and_then(|calls| calls.remove(&number));
    if let Some(sender) = sender {
        _ = sender.send(reply);
    }
}

impl PartialEq for EngineWorker {
    fn eq(&self, other: &EngineWorker) -> bool {
        self.worker == other.worker
    }
}

impl Drop for EngineWorker {
    fn drop(&mut self) {
        self.worker.set_onmessage(None);
        self.worker.set_onerror(None);
        self.worker.terminate();
    }
}
