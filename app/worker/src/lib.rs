//! The engine in a Web Worker. It is a module of its own, so that only those who open files download it.

mod file;

use std::error::Error;

use js_sys::Array;
use slicebook_accounting::cost_model::{CostModel, Provenance};
use slicebook_accounting::price::{looks_like_price_file, read_price_file};
use slicebook_accounting::report::Scope;
use slicebook_accounting::sheet::SHEET_BYTES_MAX;
use slicebook_analysis::efficiency;
use slicebook_api::planner_session::{PlannerSession, PlannerTask};
use slicebook_api::worker_protocol::{
    BROWSER_FILE_BYTES_MAX, OpenFilesOptions, WorkerCall, WorkerMessage,
};
use slicebook_api::{PageEdits, ProposedEdit, answer};
use slicebook_model::cluster::{DumpLoader, Facts, ReadError};
use slicebook_model::time::{Span, Timestamp};
use slicebook_planner::SCENARIO_BYTES_MAX;
use wasm_bindgen::prelude::*;
use web_sys::{Blob, DedicatedWorkerGlobalScope, File, MessageEvent};

use file::BlobReader;

/// After this long a search shows its best so far, and can be cancelled.
const SEARCH_MILLISECONDS: f64 = 100.0;
const HEAD_BYTES: f64 = 4096.0;

type Outcome<T> = Result<T, Box<dyn Error>>;

fn scope() -> DedicatedWorkerGlobalScope {
    js_sys::global().unchecked_into()
}

fn signal(signal: &WorkerMessage) {
    scope().post_message(&serde_json::to_string(signal).unwrap_throw().into()).unwrap_throw();
}

fn now() -> Timestamp {
    (js_sys::Date::now() / 1000.0) as Timestamp
}

#[wasm_bindgen(start)]
fn start() {
    std::panic::set_hook(Box::new(|panic| {
        console_error_panic_hook::hook(panic);
        signal(&WorkerMessage::Stopped);
    }));
    let mut opened = None;
    let mut desk = PlannerSession::default();
    let on_message = Closure::<dyn FnMut(MessageEvent)>::new(move |event: MessageEvent| {
        let message: Array = event.data().unchecked_into();
        let (number, call): (u32, WorkerCall) =
            serde_json::from_str(&message.get(0).as_string().unwrap_throw()).unwrap_throw();
        let files: Vec<File> = message.iter().skip(1).map(JsCast::unchecked_into).collect();
        signal(&WorkerMessage::Reply(
            number,
            handle(&mut opened, &mut desk, call, &files).map_err(|error| error.to_string()),
        ));
    });
    scope().set_onmessage(Some(on_message.into_js_value().unchecked_ref()));
    signal(&WorkerMessage::Ready);
}

/// The open files, and what has been set for them.
type Opened = (CostModel, PageEdits);

fn handle(
    opened: &mut Option<Opened>,
    desk: &mut PlannerSession,
    call: WorkerCall,
    files: &[File],
) -> Outcome<String> {
    match (call, opened) {
        (WorkerCall::Open(opening), opened) => *opened = Some(open(&opening, files)?),
        (WorkerCall::Plan(task), _) => return plan(desk, task, files),
        (_, None) => return Err("no files are open".into()),
        (WorkerCall::Ask(url), Some((cost_model, _))) => {
            return Ok(answer(&*cost_model, &Scope::Everything, &url.parse()?, now())?.into_body());
        }
        (WorkerCall::Edits, Some((_, edits))) => return Ok(serde_json::to_string(edits)?),
        (WorkerCall::Edit(endpoint), Some((cost_model, edits))) => {
            let proposal = ProposedEdit::read(
                endpoint,
                &sheet_bytes(&files[0])?,
                &*cost_model,
                "You, in this browser",
                now(),
            )?;
            *cost_model = proposal.edit.applied_to(cost_model)?;
            edits.keep(cost_model.settings());
        }
    }
    Ok(String::new())
}

fn plan(desk: &mut PlannerSession, task: PlannerTask, files: &[File]) -> Outcome<String> {
    let read =
        |file: &File| Ok((file.name(), file::slice(file, 0.0, SCENARIO_BYTES_MAX as f64 + 1.0)?));
    let files = files.iter().map(read).collect::<Outcome<Vec<_>>>()?;
    let start = js_sys::Date::now();
    Ok(desk.handle(task, &files, || js_sys::Date::now() - start < SEARCH_MILLISECONDS)?)
}

/// One byte more than the limit, so that the reader can tell a file that is over it.
fn sheet_bytes(body: &Blob) -> Outcome<Vec<u8>> {
    Ok(file::slice(body, 0.0, SHEET_BYTES_MAX as f64 + 1.0)?)
}

fn open(opening: &OpenFilesOptions, files: &[File]) -> Outcome<Opened> {
    let named = |file: &File, error: &dyn std::fmt::Display| format!("{}: {error}", file.name());
    if let Some(file) = files.iter().find(|file| file.size() > BROWSER_FILE_BYTES_MAX as f64) {
        let error = ReadError::TooLarge(BROWSER_FILE_BYTES_MAX);
        return Err(
            named(file, &format_args!("{error} The command line takes larger ones.")).into()
        );
    }
    let facts = if opening.is_history { Facts::history() } else { Facts::snapshot(now()) };
    let mut intake = DumpLoader::new(facts, Span::ALWAYS);
    let mut sheets = Vec::new();
    let mut done = 0.0;
    let total = files.iter().map(|file| file.size()).sum::<f64>().max(1.0);
    for (file, cluster) in files.iter().zip(&opening.clusters) {
        let head = file::slice(file, 0.0, HEAD_BYTES).map_err(|error| named(file, &error))?;
        if looks_like_price_file(&file.name(), &head) {
            if efficiency::usage_csv::is_usage_csv(&head) {
                let cause = "usage is not read in the browser. Give it to `slicebook import` or `slicebook serve`.";
                return Err(named(file, &cause).into());
            }
            let bytes = sheet_bytes(file).map_err(|error| named(file, &error))?;
            sheets
                .push((file.name(), read_price_file(&bytes).map_err(|error| named(file, &error))?));
        } else {
            let reader = BlobReader::new(file, |read| {
                signal(&WorkerMessage::Progress((done + read) / total))
            });
            intake
                .read(cluster, reader, BROWSER_FILE_BYTES_MAX, |_| {})
                .map_err(|error| named(file, &error))?;
        }
        done += file.size();
    }
    let edits: PageEdits =
        opening.edits.as_deref().map(serde_json::from_str).transpose()?.unwrap_or_default();
    let before = edits.settings();
    let names_currency = sheets.iter().any(|(_, sheet)| sheet.currency.is_some());
    let edits = edits.with_price_files(sheets)?;
    let cost_model = CostModel::open(intake.finish()?, edits.settings(), Provenance::Files)?;
    if cost_model.prices().currency() != before.prices.currency() && !names_currency {
        cost_model.check_implied_currency()?;
    }
    Ok((cost_model, edits))
}
