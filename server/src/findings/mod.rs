//! Runs the rules on a database, again and again, and tells people what they find.

mod message;
mod traces;
mod webhook;

use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use slicebook_accounting::books::Books;
use slicebook_analysis::findings::{Register, measured_from};
use slicebook_model::time::{MINUTE, Second};
use tokio::sync::Mutex;
use tokio::task::block_in_place;

use crate::keeper::Keeper;
use crate::store::{Store, in_time};
use traces::Recent;
pub use webhook::{Options, Webhooks};

/// Between inspections it rests ten times as long as one took, within these bounds.
const REST: [Duration; 2] = [Duration::from_secs(10), Duration::from_secs(60)];
/// A request waits for a new inspection if the last is older than this, and than twenty times what it took.
const FRESH: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(150)];
/// While findings only grow older they are stored this often. After a restart the traces tell the rest again.
const STORE_EVERY: Second = 5 * MINUTE;

pub struct Inspector {
    keeper: Arc<Keeper>,
    store: Store,
    webhooks: Webhooks,
    state: Mutex<State>,
    /// With the times at which its inspection began, and until which it is fresh.
    latest: RwLock<Option<(Arc<Register>, [Instant; 2])>>,
}

#[derive(Default)]
struct State {
    recent: Recent,
    register: Register,
    /// As the database has it, with its revision.
    stored: Option<(i64, Register)>,
}

/// For a command. It stores nothing, and tells nobody.
pub async fn inspect_once(store: &Store, books: Books) -> Result<Register> {
    let (now, (_, mut register)) = (crate::now(), store.register().await?);
    let books = books.with_roster(store.roster(now).await?);
    let books = Recent::default().follow(store, books, register.inspected).await?;
    block_in_place(|| register.inspect(&books, now));
    Ok(register)
}

impl Inspector {
    pub fn start(keeper: Arc<Keeper>, store: Store, webhooks: Webhooks) -> Arc<Inspector> {
        webhooks.start(&store);
        let inspector =
            Arc::new(Inspector { keeper, store, webhooks, state: Mutex::default(), latest: RwLock::default() });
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

    fn latest(&self) -> Option<(Arc<Register>, [Instant; 2])> {
        self.latest.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Never a stale one, whose nodes might no longer agree, nor one from before an edit.
    pub async fn register(self: &Arc<Self>) -> Result<Arc<Register>> {
        match self.latest() {
            Some((register, [began, fresh_until])) if Instant::now() < fresh_until && self.keeper.edited() < began => {
                Ok(register)
            }
            _ => self.inspect(Instant::now()).await,
        }
    }

    /// It changes when a finding opens or resolves.
    pub fn pulse(&self) -> String {
        let counts = |(register, _): (Arc<Register>, _)| {
            (register.findings.len(), register.findings.iter().filter(|own| own.resolved.is_none()).count())
        };
        let (all, open) = self.latest().map(counts).unwrap_or_default();
        format!("-{open}-{all}")
    }

    /// One that began after `asked`. It is a task of its own, so that it is never left half done.
    async fn inspect(self: &Arc<Self>, asked: Instant) -> Result<Arc<Register>> {
        let own = self.clone();
        let inspect = async move {
            let (state, start) = (&mut *own.state.lock().await, Instant::now());
            if let Some((register, _)) = own.latest().filter(|(_, [began, _])| *began >= asked) {
                return Ok(register);
            }
            let books = in_time(own.look(state)).await?;
            let (register, fresh_for) =
                (Arc::new(state.register.clone()), (start.elapsed() * 20).clamp(FRESH[0], FRESH[1]));
            *own.latest.write().unwrap_or_else(PoisonError::into_inner) =
                Some((register.clone(), [start, Instant::now() + fresh_for]));
            _ = in_time(own.keep(state, &books))
                .await
                .inspect_err(|error| tracing::error!("findings cannot be stored: {error:#}"));
            Ok(register)
        };
        tokio::spawn(inspect).await?
    }

    async fn look(&self, state: &mut State) -> Result<Books> {
        if Some(self.store.register_revision().await?) != state.stored.as_ref().map(|stored| stored.0) {
            state.register = state.stored.insert(self.store.register().await?).1.clone();
        }
        // Taken first, so that the time that the books take to load does not count as silence.
        let (now, books) = (crate::now(), Books::clone(&*self.keeper.latest_books().await?));
        let from = measured_from(&books);
        let books = self.keeper.with_measurements(books, from).await?;
        let books = state.recent.follow(&self.store, books, state.register.inspected).await?;
        block_in_place(|| state.register.inspect(&books, now));
        state.recent.forget(&books);
        Ok(books)
    }

    /// News is queued in the transaction that records it as told, so that it is neither lost nor told twice.
    async fn keep(&self, state: &mut State, books: &Books) -> Result<()> {
        let Some((revision, stored)) = &state.stored else { return Ok(()) };
        let (mut register, now) = (state.register.clone(), state.register.inspected);
        let is_routine = now / STORE_EVERY != stored.inspected / STORE_EVERY;
        let messages = self.webhooks.messages(&mut register, books, is_routine);
        let outline = |register: &Register| {
            Vec::from_iter(register.findings.iter().map(|own| (own.id.clone(), own.resolved, own.told)))
        };
        if (is_routine || !messages.is_empty() || outline(stored) != outline(&register))
            && self.store.replace_register((*revision, stored), &register, &messages).await?
        {
            (state.stored, state.register) = (Some((revision + 1, register.clone())), register);
        }
        Ok(())
    }
}
