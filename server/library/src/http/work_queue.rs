//! Limits how many answers are computed at once, and keeps that work off the async threads.

use slicebook_accounting::cost_model::CostModel;
use slicebook_api::{ApiRequest, Dataset};
use slicebook_model::time::Timestamp;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::error::{HttpError, internal_error, too_many_requests};
use super::state::AppState;
use crate::loading::load;

/// A report can take 100 MB, so further ones wait their turn.
static RUNNING: Semaphore = Semaphore::const_new(8);
/// Those that run or wait. Any more are told at once to come back.
static QUEUED: Semaphore = Semaphore::const_new(256);

/// Takes a place in the queue, unless that is full.
pub fn join_queue() -> Result<SemaphorePermit<'static>, HttpError> {
    QUEUED
        .try_acquire()
        .map_err(|_| too_many_requests("the server is busy. Try again in a moment."))
}

/// Waits until one more answer may be computed.
pub async fn wait_for_turn() -> Result<SemaphorePermit<'static>, HttpError> {
    RUNNING.acquire().await.map_err(internal_error)
}

/// Runs `work` on a blocking thread. The permit goes with it, so it stays taken until the work ends
/// even if the client has gone.
pub async fn run_blocking<T: Send + 'static>(
    permit: SemaphorePermit<'static>,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, HttpError> {
    let task = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        work()
    });
    task.await.map_err(internal_error)
}

impl AppState {
    /// Runs `work` on the cost model and the current time, when its turn comes.
    pub(super) async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce(&CostModel, Timestamp) -> Result<T, HttpError> + Send + 'static,
    ) -> Result<T, HttpError> {
        self.compute_for(None, |dataset, now| work(dataset.cost_model, now)).await
    }

    /// The same, with the measurements, findings and traces that `request` needs.
    pub(super) async fn compute_for<T: Send + 'static>(
        &self,
        request: Option<ApiRequest>,
        work: impl FnOnce(Dataset, Timestamp) -> Result<T, HttpError> + Send + 'static,
    ) -> Result<T, HttpError> {
        let _queued = join_queue()?;
        let cost_model = self.cache.recent_model().await;
        let now = self.cache.now();
        let loaded = match request {
            Some(request) => load(self, cost_model, &request, now).await.map_err(internal_error)?,
            None => cost_model.into(),
        };
        let turn = wait_for_turn().await?;
        run_blocking(turn, move || work(loaded.dataset(), now)).await?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_queue_refuses_at_once_and_takes_more_when_it_moves() {
        let mut queue: Vec<_> = std::iter::from_fn(|| join_queue().ok()).collect();
        assert_eq!(queue.len(), 256);
        assert_eq!(join_queue().unwrap_err().status, 429);
        queue.pop();
        assert!(join_queue().is_ok());
    }
}
