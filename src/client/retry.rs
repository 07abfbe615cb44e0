//! The retry policy for calls to etcd. It ends at the deadline, and with the cause.

use std::time::Duration;

use backon::Retryable;

use crate::health::{Fault, FaultKind};

const ATTEMPTS: u32 = 9;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const JITTER: f64 = 0.1;

/// A missing leader or a refusal outlasts these pauses, and by then the check behind the call would be stale.
fn is_transient(fault: &Fault) -> bool {
    matches!(fault.kind, FaultKind::Unavailable | FaultKind::Disconnected | FaultKind::Refused | FaultKind::Unreachable)
}

pub fn timed_out(deadline: Duration) -> Fault {
    FaultKind::Timeout.because(format!("no answer within {deadline:?}"))
}

/// Runs `call` once, under a deadline.
pub async fn once<T>(deadline: Duration, call: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    tokio::time::timeout(deadline, call).await.unwrap_or_else(|_| Err(timed_out(deadline)))
}

/// Repeats `call`, which must be safe to repeat, through transient faults.
pub async fn call<T, F>(deadline: Duration, call: impl FnMut() -> F) -> Result<T, Fault>
where
    F: Future<Output = Result<T, Fault>>,
{
    repeat(deadline, is_transient, call).await
}

pub(super) async fn repeat<T, F>(
    deadline: Duration,
    when: fn(&Fault) -> bool,
    call: impl FnMut() -> F,
) -> Result<T, Fault>
where
    F: Future<Output = Result<T, Fault>>,
{
    // backon's own jitter is fixed at up to 100 %.
    let pauses = (0..ATTEMPTS - 1).map(|n| (FIRST_PAUSE * (1 << n)).mul_f64(1.0 + JITTER * fastrand::f64()));
    let mut last = None;
    let attempts = call.retry(pauses).when(when).notify(|fault, pause| {
        tracing::debug!(%fault, ?pause, "retrying");
        last = Some(fault.clone());
    });
    let outcome = tokio::time::timeout(deadline, attempts).await;
    outcome.unwrap_or_else(|_| Err(last.unwrap_or_else(|| timed_out(deadline))))
}

#[cfg(test)]
mod tests {
    use std::{cell::RefCell, future::pending};

    use tokio::time::Instant;

    use super::*;

    /// Returns the result, when each attempt began, and when it all ended, in milliseconds.
    async fn run(
        deadline: u64,
        reply: impl Fn(usize) -> Option<Result<(), Fault>>,
    ) -> (Result<(), Fault>, Vec<u128>, u128) {
        let (start, attempts) = (Instant::now(), RefCell::new(Vec::new()));
        let result = call(Duration::from_secs(deadline), || async {
            attempts.borrow_mut().push(start.elapsed().as_millis());
            let count = attempts.borrow().len();
            match reply(count) {
                Some(result) => result,
                None => pending().await,
            }
        })
        .await;
        (result, attempts.into_inner(), start.elapsed().as_millis())
    }

    fn unavailable(attempt: usize) -> Fault {
        FaultKind::Unavailable.because(format!("attempt {attempt}"))
    }

    #[tokio::test(start_paused = true)]
    async fn follows_the_schedule() {
        let (result, attempts, _) = run(60, |n| Some(Err(unavailable(n)))).await;
        assert_eq!(result, Err(unavailable(9)));
        for (pair, pause) in attempts.windows(2).zip([50, 100, 200, 400, 800, 1600, 3200, 6400]) {
            assert!((pause..=pause * 11 / 10 + 1).contains(&(pair[1] - pair[0])), "{attempts:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn ends_at_the_deadline_with_the_last_cause() {
        let (result, attempts, ended) = run(2, |n| Some(Err(unavailable(n)))).await;
        assert_eq!((result, attempts.len(), ended), (Err(unavailable(6)), 6, 2000));
    }

    #[tokio::test(start_paused = true)]
    async fn a_hung_attempt_keeps_the_cause_before_it() {
        assert_eq!(run(2, |n| (n == 1).then(|| Err(unavailable(n)))).await.0, Err(unavailable(1)));
        assert_eq!(run(2, |_| None).await, (Err(timed_out(Duration::from_secs(2))), vec![0], 2000));
    }

    #[tokio::test(start_paused = true)]
    async fn stops_at_a_success_or_a_permanent_error() {
        assert_eq!(run(5, |n| Some(if n < 3 { Err(unavailable(n)) } else { Ok(()) })).await.1.len(), 3);
        let denied = FaultKind::AuthFailed.because("denied");
        assert_eq!(run(5, |_| Some(Err(denied.clone()))).await, (Err(denied), vec![0], 0));
    }
}
