//! Limits how many reconciles use the API server at once. Without that, a restart queues a whole fleet's requests:
//! they hold their memory while they wait, and then all miss their deadlines.

use std::{cell::Cell, pin::pin, sync::Arc, time::Duration};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

const AT_ONCE: usize = 64;
/// Members that are well answer within this.
const PATIENCE: Duration = Duration::from_millis(250);

tokio::task_local!(static TURN: Cell<Option<OwnedSemaphorePermit>>);

pub struct Turns(Arc<Semaphore>);

impl Default for Turns {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(AT_ONCE)))
    }
}

impl Turns {
    /// The work is made only when its turn has come, so that the many that wait stay small.
    pub async fn take<F: Future>(&self, work: impl FnOnce() -> F) -> F::Output {
        let turn = self.0.clone().acquire_owned().await.ok();
        TURN.scope(Cell::new(turn), Box::pin(work())).await
    }
}

/// If the members are slow, the reconcile goes on without its turn, so that no number of them delays another cluster.
pub async fn await_members<T>(answer: impl Future<Output = T>) -> T {
    let mut answer = pin!(answer);
    if let Ok(answer) = timeout(PATIENCE, &mut answer).await {
        return answer;
    }
    let _ = TURN.try_with(Cell::take);
    answer.await
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use futures::future::join_all;

    use super::*;

    /// Whether a reconcile gets its turn behind ten times the limit of others that do this.
    async fn is_served_behind<F: Future<Output = ()>>(stuck: fn() -> F) -> bool {
        let turns = Turns::default();
        tokio::select! {
            biased;
            _ = join_all((0..10 * AT_ONCE).map(|_| turns.take(stuck))) => unreachable!(),
            served = async {
                tokio::time::sleep(Duration::from_millis(1)).await;
                timeout(Duration::from_secs(5), turns.take(|| async {})).await
            } => served.is_ok(),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn waiting_for_the_api_server_takes_a_turn_and_waiting_for_members_does_not() {
        assert!(!is_served_behind(pending).await);
        assert!(is_served_behind(|| await_members(pending())).await);
    }
}
