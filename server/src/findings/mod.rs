//! Runs the rules on a database, again and again, and tells people what they find.

mod payload;
mod traces;
mod webhook;

use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use slicebook_accounting::cost_model::CostModel;
use slicebook_analysis::findings::{FindingTracker, measured_from};
use slicebook_model::time::{MINUTE, Timestamp};
use tokio::sync::Mutex;
use tokio::task::block_in_place;

use crate::cost_model_cache::CostModelCache;
use crate::store::{Store, with_database_timeout};
use traces::RecentTraces;
pub use webhook::{WebhookOptions, Webhooks};

/// Between inspections it rests ten times as long as one took, within these bounds.
const REST: [Duration; 2] = [Duration::from_secs(10), Duration::from_secs(60)];
/// A request waits for a new inspection if the last is older than this, and than twenty times what it took.
const FRESH: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(150)];
/// While findings only grow older they are stored this often. After a restart the traces tell the rest again.
const STORE_EVERY: Timestamp = 5 * MINUTE;

pub struct FindingsMonitor {
    cache: Arc<CostModelCache>,
    store: Store,
    webhooks: Webhooks,
    state: Mutex<State>,
    /// With the times at which its inspection began, and until which it is fresh.
    latest: RwLock<Option<(Arc<FindingTracker>, [Instant; 2])>>,
}

#[derive(Default)]
struct State {
    recent: RecentTraces,
    register: FindingTracker,
    /// As the database has it, with its revision.
    stored: Option<(i64, FindingTracker)>,
}

/// For a command. It stores nothing, and tells nobody.
pub async fn evaluate_once(store: &Store, cost_model: CostModel) -> Result<FindingTracker> {
    let now = crate::now();
    let (_, mut register) = store.load_findings().await?;
    let cost_model = cost_model.with_collectors(store.collectors(now).await?);
    let cost_model =
        RecentTraces::default().follow(store, cost_model, register.inspected_at).await?;
    block_in_place(|| register.inspect(&cost_model, now));
    Ok(register)
}

impl FindingsMonitor {
    pub fn start(
        cache: Arc<CostModelCache>,
        store: Store,
        webhooks: Webhooks,
    ) -> Arc<FindingsMonitor> {
        webhooks.start(&store);
        let inspector = Arc::new(FindingsMonitor {
            cache,
            store,
            webhooks,
            state: Mutex::default(),
            latest: RwLock::default(),
        });
        let own = inspector.clone();
        tokio::spawn(async move {
            let mut took = Duration::ZERO;
            loop {
                tokio::time::sleep((took * 10).clamp(REST[0], REST[1])).await;
                let start = Instant::now();
                _ = own
                    .inspect(start)
                    .await
                    .inspect_err(|error| tracing::error!("findings are out of date: {error:#}"));
                took = start.elapsed();
            }
        });
        inspector
    }

    fn latest(&self) -> Option<(Arc<FindingTracker>, [Instant; 2])> {
        self.latest.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Never a stale one, whose nodes might no longer agree, nor one from before an edit.
    pub async fn current_findings(self: &Arc<Self>) -> Result<Arc<FindingTracker>> {
        match self.latest() {
            Some((register, [began, fresh_until]))
                if Instant::now() < fresh_until && self.cache.settings_changed_at() < began =>
            {
                Ok(register)
            }
            _ => self.inspect(Instant::now()).await,
        }
    }

    /// It changes when a finding opens or resolves.
    pub fn version_tag(&self) -> String {
        let counts = |(register, _): (Arc<FindingTracker>, _)| {
            (
                register.findings.len(),
                register.findings.iter().filter(|own| own.resolved.is_none()).count(),
            )
        };
        let (all, open) = self.latest().map(counts).unwrap_or_default();
        format!("-{open}-{all}")
    }

    /// One that began after `asked`. It is a task of its own, so that it is never left half done.
    async fn inspect(self: &Arc<Self>, asked: Instant) -> Result<Arc<FindingTracker>> {
        let own = self.clone();
        let inspect = async move {
            let state = &mut *own.state.lock().await;
            let start = Instant::now();
            if let Some((register, _)) = own.latest().filter(|(_, [began, _])| *began >= asked) {
                return Ok(register);
            }
            let cost_model = with_database_timeout(own.look(state)).await?;
            let register = Arc::new(state.register.clone());
            let fresh_for = (start.elapsed() * 20).clamp(FRESH[0], FRESH[1]);
            *own.latest.write().unwrap_or_else(PoisonError::into_inner) =
                Some((register.clone(), [start, Instant::now() + fresh_for]));
            _ = with_database_timeout(own.keep(state, &cost_model))
                .await
                .inspect_err(|error| tracing::error!("findings cannot be stored: {error:#}"));
            Ok(register)
        };
        tokio::spawn(inspect).await?
    }

    async fn look(&self, state: &mut State) -> Result<CostModel> {
        if Some(self.store.findings_revision().await?)
            != state.stored.as_ref().map(|stored| stored.0)
        {
            state.register = state.stored.insert(self.store.load_findings().await?).1.clone();
        }
        // Taken first, so that the time that the books take to load does not count as silence.
        let now = crate::now();
        let cost_model = CostModel::clone(&*self.cache.latest_model().await?);
        let from = measured_from(&cost_model);
        let cost_model = self.cache.with_measurements(cost_model, from).await?;
        let cost_model =
            state.recent.follow(&self.store, cost_model, state.register.inspected_at).await?;
        block_in_place(|| state.register.inspect(&cost_model, now));
        state.recent.forget(&cost_model);
        Ok(cost_model)
    }

    /// News is queued in the transaction that records it as told, so that it is neither lost nor told twice.
    async fn keep(&self, state: &mut State, cost_model: &CostModel) -> Result<()> {
        let Some((revision, stored)) = &state.stored else { return Ok(()) };
        let mut register = state.register.clone();
        let now = state.register.inspected_at;
        let is_routine = now / STORE_EVERY != stored.inspected_at / STORE_EVERY;
        let messages = self.webhooks.messages(&mut register, cost_model, is_routine);
        let outline = |register: &FindingTracker| {
            Vec::from_iter(
                register
                    .findings
                    .iter()
                    .map(|own| (own.id.clone(), own.resolved, own.last_notification)),
            )
        };
        if (is_routine || !messages.is_empty() || outline(stored) != outline(&register))
            && self.store.replace_findings((*revision, stored), &register, &messages).await?
        {
            state.stored = Some((revision + 1, register.clone()));
            state.register = register;
        }
        Ok(())
    }
}
