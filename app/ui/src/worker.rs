//! The page's end of the Web Worker that runs the engine.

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
const STOPPED: &str = "the engine stopped, most likely for want of memory. Open fewer files, or use `slicebook serve FILE`.";
const PANICKED: &str =
    "the engine stopped through a fault in Slicebook. The browser's console has the details.";
/// The number under which the start is awaited.
const START: u32 = 0;

type Reply = Result<String, String>;
/// Who waits for which reply. `None` once the worker has stopped.
type Waiting = Rc<RefCell<Option<BTreeMap<u32, oneshot::Sender<Reply>>>>>;

pub struct EngineWorker {
    worker: Worker,
    waiting: Waiting,
    calls: Cell<u32>,
    _listener: Closure<dyn Fn(Event)>,
}

impl EngineWorker {
    pub async fn start(on_progress: impl Fn(f64) + 'static) -> Result<EngineWorker, String> {
        let options = WorkerOptions::new();
        options.set_type(WorkerType::Module);
        let worker = Worker::new_with_options("worker.js", &options).map_err(|_| NOT_STARTED)?;
        let (sender, started) = oneshot::channel();
        let waiting: Waiting = Rc::new(RefCell::new(Some([(START, sender)].into())));
        let replies = waiting.clone();
        let listener = Closure::<dyn Fn(Event)>::new(move |event: Event| {
            let text =
                event.dyn_ref::<MessageEvent>().and_then(|message| message.data().as_string());
            let (number, reply) = match text.and_then(|text| serde_json::from_str(&text).ok()) {
                Some(WorkerMessage::Progress(part)) => return on_progress(part),
                Some(WorkerMessage::Ready) => (START, Ok(String::new())),
                Some(WorkerMessage::Reply(number, reply)) => (number, reply),
                // Running out of memory is no panic, and comes as the worker's own error.
                Some(WorkerMessage::Stopped) => {
                    let waiting = replies.take().into_iter().flatten();
                    return waiting.for_each(|(_, sender)| _ = sender.send(Err(PANICKED.into())));
                }
                None => return drop(replies.take()),
            };
            let sender = replies.borrow_mut().as_mut().and_then(|waiting| waiting.remove(&number));
            _ = sender.map(|sender| sender.send(reply));
        });
        worker.set_onmessage(Some(listener.as_ref().unchecked_ref()));
        worker.set_onerror(Some(listener.as_ref().unchecked_ref()));
        let engine = EngineWorker { worker, waiting, calls: Cell::new(START), _listener: listener };
        started.await.map(|_| engine).map_err(|_| NOT_STARTED.into())
    }

    pub async fn call(&self, call: WorkerCall, files: &[Blob]) -> Reply {
        self.calls.update(|number| number + 1);
        let (sender, reply) = oneshot::channel();
        self.waiting
            .borrow_mut()
            .as_mut()
            .ok_or("the engine has stopped. Open the files again.")?
            .insert(self.calls.get(), sender);
        let head = JsValue::from(
            serde_json::to_string(&(self.calls.get(), call)).map_err(|error| error.to_string())?,
        );
        let message: Array = [&head].into_iter().chain(files.iter().map(AsRef::as_ref)).collect();
        self.worker.post_message(&message).map_err(|_| STOPPED)?;
        reply.await.map_err(|_| STOPPED)?
    }

    pub fn has_stopped(&self) -> bool {
        self.waiting.borrow().is_none()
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
