//! Opens NVML for each reading and closes it again. An open client would block a repartition,
//! and would keep dead handles after a restart of the driver.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures_util::future::join_all;
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings::NvmlLib;
use slicebook_model::usage::{CollectorError, NodeSnapshot, SourceCoverage};

use super::gpu::{GpuReading, WHOLE_CARD};
use super::processes::ProcessTable;
use super::raw;

/// Without persistence mode, opening sets up every card, which takes seconds each.
const OPEN_TIMEOUT: Duration = Duration::from_secs(30);
const CARD_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Task {
    Open,
    Card(u32),
    Close,
}

pub struct NvmlDriver {
    library: PathBuf,
    /// NVML leaks a file descriptor each time that it is loaded anew, so it stays loaded between readings.
    loaded: Option<NvmlLib>,
    processes: ProcessTable,
    /// Calls that have not come back. None is made again meanwhile, so that threads do not pile up.
    running: Arc<Mutex<BTreeSet<Task>>>,
    has_worked: bool,
    /// The kernel had no driver when this started.
    came_early: bool,
    /// Only a new container gets the files of a driver that was replaced, or installed late.
    pub wants_restart: bool,
}

fn explain(error: &NvmlError) -> (String, &'static str) {
    match error {
        NvmlError::LibloadingError(_) | NvmlError::LibraryNotFound => (
            "libnvidia-ml.so.1 cannot be loaded".into(),
            "Install the NVIDIA driver, or name the file with --nvml. In a container, use NVIDIA's runtime with NVIDIA_VISIBLE_DEVICES=all and NVIDIA_DRIVER_CAPABILITIES=utility.",
        ),
        NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound => {
            ("this driver lacks the call".into(), "Use driver 510 or later.")
        }
        NvmlError::NoPermission => (
            "permission is denied".into(),
            "Run it as root. A container needs the capability SYS_ADMIN and NVIDIA_MIG_MONITOR_DEVICES=all.",
        ),
        NvmlError::GpuLost | NvmlError::ResetRequired => (
            "the card has fallen off the bus, or needs a reset".into(),
            "Look for Xid errors in the kernel's log, and reset the card or the node.",
        ),
        NvmlError::DriverNotLoaded | NvmlError::LibRmVersionMismatch => {
            (error.to_string(), "If this outlasts a restart of the driver, restart the collector.")
        }
        NvmlError::Timeout => {
            ("the driver does not answer".into(), "Check that `nvidia-smi` works on this node.")
        }
        _ => (error.to_string(), "Check that `nvidia-smi` works on this node."),
    }
}

impl NvmlDriver {
    pub fn new(library: Option<PathBuf>, processes: ProcessTable) -> NvmlDriver {
        NvmlDriver {
            came_early: !processes.shows_driver(),
            library: library.unwrap_or("libnvidia-ml.so.1".into()),
            loaded: None,
            processes,
            running: Arc::default(),
            has_worked: false,
            wants_restart: false,
        }
    }

    /// On a thread of its own, since a call on a failing card can hang for ever.
    async fn run<T: Send + 'static>(
        &self,
        task: Task,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, NvmlError> {
        let running = self.running.clone();
        let (sender, done) = tokio::sync::oneshot::channel();
        if running.lock().unwrap_or_else(PoisonError::into_inner).insert(task) {
            std::thread::spawn(move || {
                let result = work();
                running.lock().unwrap_or_else(PoisonError::into_inner).remove(&task);
                _ = sender.send(result);
            });
        } else {
            return Err(NvmlError::Timeout);
        }
        let limit = if matches!(task, Task::Card(_)) { CARD_TIMEOUT } else { OPEN_TIMEOUT };
        tokio::time::timeout(limit, done).await.ok().and_then(Result::ok).ok_or(NvmlError::Timeout)
    }

    /// An error if not even the number of cards is known.
    pub async fn read(&mut self) -> Result<NodeSnapshot, CollectorError> {
        let library = self.library.clone();
        self.loaded = self.loaded.take().or_else(|| raw::load(&library));
        let open = move || {
            let nvml = Nvml::builder().lib_path(library.as_os_str()).init()?;
            Ok((nvml.device_count()?, Arc::new(nvml)))
        };
        let opened = self.run(Task::Open, open).await.flatten();
        // A new driver has brought a new library.
        self.loaded.take_if(|_| matches!(opened, Err(NvmlError::LibRmVersionMismatch)));
        self.wants_restart = opened.as_ref().is_err_and(|error| {
            self.has_worked
                || (self.came_early && self.processes.shows_driver())
                || matches!(error, NvmlError::LibRmVersionMismatch | NvmlError::Timeout)
        });
        let (count, nvml) = opened.map_err(|error| trouble("NVML".into(), &error))?;
        self.has_worked = true;
        let read = |index| {
            let nvml = nvml.clone();
            self.run(Task::Card(index), move || GpuReading::of(&nvml, index))
        };
        let cards = join_all((0..count).map(read)).await;
        _ = self.run(Task::Close, move || drop(nvml)).await;
        let hung = |index, error| GpuReading {
            failures: vec![(WHOLE_CARD, error)],
            ..GpuReading::unreadable(index)
        };
        Ok(self.gather(
            (0..).zip(cards).map(|(index, card)| card.unwrap_or_else(|error| hung(index, error))),
        ))
    }

    fn gather(&self, cards: impl Iterator<Item = GpuReading>) -> NodeSnapshot {
        let sights = [SourceCoverage::Gpus]
            .into_iter()
            .chain(self.processes.trouble().is_none().then_some(SourceCoverage::Processes));
        let mut moment = NodeSnapshot { coverage: sights.collect(), ..NodeSnapshot::default() };
        let mut failures: BTreeMap<(&str, String), (NvmlError, BTreeSet<usize>)> = BTreeMap::new();
        for (index, card) in cards.enumerate() {
            moment.coverage.retain(|&sight| !card.hides(sight));
            moment.gpus.push(card.card);
            moment.readings.extend(card.readings);
            moment.processes.extend(
                card.processes
                    .into_iter()
                    .map(|((device, pid), used)| (self.processes.identify(device, pid), used)),
            );
            for (what, error) in card.failures {
                failures
                    .entry((what, error.to_string()))
                    .or_insert((error, BTreeSet::new()))
                    .1
                    .insert(index);
            }
        }
        for ((what, _), (error, cards)) in failures {
            let what = if what == WHOLE_CARD { "Card".into() } else { format!("{what} of card") };
            let numbers: Vec<String> = cards.iter().map(usize::to_string).collect();
            moment.errors.push(trouble(
                format!("{what}{} {}", if cards.len() > 1 { "s" } else { "" }, numbers.join(", ")),
                &error,
            ));
        }
        moment.errors.extend(self.processes.trouble());
        moment
    }
}

fn trouble(part: String, error: &NvmlError) -> CollectorError {
    let (cause, remedy) = explain(error);
    CollectorError { part, cause: cause + ".", remedy: remedy.into() }
}
