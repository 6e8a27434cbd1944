//! Looks for incidents, and sends notifications. Neither waits for the other.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;

use crate::reads::QueryContext;
use crate::{Gateway, Settings, http, incidents};

/// While records are being loaded, so that the first look comes soon after.
const LOADING_PAUSE: Duration = Duration::from_secs(1);
/// A wall clock that departs this far from the monotonic one has been set.
const MAX_CLOCK_DRIFT_SECONDS: i64 = 300;
const SETTLING_PERIODS: i64 = 10;
const TRUSTED_AFTER_SECONDS: i64 = 3600;

/// What one look knows of the watch itself.
#[derive(Clone, Copy)]
pub struct Round {
    pub period_seconds: i64,
    /// The time since the gateway started, or since its clock last jumped.
    steady_seconds: i64,
}

impl Round {
    /// Whether agents have had time to report by the present clock.
    pub fn is_settled(self) -> bool {
        self.steady_seconds >= SETTLING_PERIODS * self.period_seconds
    }

    /// Whether the clock has run evenly for so long that records may be dropped for their age.
    pub fn is_clock_trusted(self) -> bool {
        self.steady_seconds >= TRUSTED_AFTER_SECONDS
    }
}

/// Notices when the wall clock jumps.
struct ClockWatch {
    steady_since: Instant,
    last_reading: (Instant, UnixSeconds),
}

impl ClockWatch {
    fn new(instant: Instant, wall: UnixSeconds) -> ClockWatch {
        ClockWatch { steady_since: instant, last_reading: (instant, wall) }
    }

    fn steady_seconds(&mut self, instant: Instant, wall: UnixSeconds) -> i64 {
        let (last_instant, last_wall) = std::mem::replace(&mut self.last_reading, (instant, wall));
        let elapsed = instant.duration_since(last_instant).as_secs() as i64;
        if (wall - last_wall - elapsed).abs() > MAX_CLOCK_DRIFT_SECONDS {
            self.steady_since = instant;
        }
        instant.duration_since(self.steady_since).as_secs() as i64
    }
}

/// Runs one of several independent pieces of work. Its error or its panic becomes a message, and stops no other.
pub async fn isolated<T, E: Into<async_graphql::Error>>(work: impl Future<Output = Result<T, E>>) -> Result<T, String> {
    match AssertUnwindSafe(work).catch_unwind().await {
        Ok(result) => result.map_err(|error| error.into().message),
        Err(_) => Err("an internal error, which the gateway's log shows".into()),
    }
}

impl Gateway {
    /// A part of the records would show trouble that is not there, so there is no look until all are searchable.
    /// A look is followed by a pause of at least `rest` times its length. It returns what went wrong in it.
    async fn repeat<Look>(
        self: &Arc<Self>,
        period: Duration,
        rest: u32,
        what: &str,
        look: impl Fn(QueryContext, Round) -> Look,
    ) where
        Look: Future<Output = Vec<String>>,
    {
        let mut clock = ClockWatch::new(Instant::now(), clock::now());
        let mut known_problems = Vec::new();
        loop {
            let began = Instant::now();
            let problems = match self.store.snapshot().await {
                Ok(view) if !view.is_complete || self.is_loading.load(Relaxed) => {
                    tokio::time::sleep(LOADING_PAUSE).await;
                    continue;
                }
                Ok(view) => {
                    let reads = QueryContext::new(self.clone(), http::local_admin(), None, view);
                    let steady_seconds = clock.steady_seconds(Instant::now(), reads.now);
                    let round = Round { period_seconds: period.as_secs() as i64, steady_seconds };
                    isolated(look(reads, round).map(Ok::<_, String>)).await.unwrap_or_else(|problem| vec![problem])
                }
                Err(error) => vec![error.to_string()],
            };
            for problem in problems.iter().filter(|problem| !known_problems.contains(*problem)) {
                tracing::warn!(error = problem, "cannot {what}; trying again soon");
            }
            known_problems = problems;
            tokio::time::sleep(period.max(began.elapsed() * rest)).await;
        }
    }

    /// It never returns.
    pub fn watch(self: &Arc<Self>, settings: &Settings) -> std::pin::Pin<Box<dyn Future<Output = ()> + '_>> {
        let period = Duration::from_secs(settings.watch_seconds.get().into());
        let incidents = self.repeat(period, 15, "look for incidents", |reads, round| async move {
            // A bad file of rules is logged when it appears, and not only when someone asks.
            reads.rules();
            incidents::watch(&reads, round).await
        });
        let news = self.repeat(period, 4, "send notifications", |reads, round| async move {
            let Some(notifier) = reads.gateway.notifier.get() else { return Vec::new() };
            notifier.tell_all(&reads, round).await
        });
        Box::pin(async { _ = tokio::join!(incidents, news) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_counts_as_steady_only_from_its_last_jump() {
        let start = Instant::now();
        let mut clock = ClockWatch::new(start, 1000);
        let readings = [(30, 1031), (60, 1060 + 30 * 86_400), (90, 1090), (120, 1120)];
        let steady = readings.map(|(seconds, wall)| clock.steady_seconds(start + Duration::from_secs(seconds), wall));
        assert_eq!(steady, [30, 0, 0, 30]);
    }

    #[tokio::test]
    async fn a_panic_in_isolated_work_is_an_error() {
        let index = |place: usize| async move { Ok::<_, String>([7][place]) };
        assert!(isolated(index(1)).await.is_err());
        assert_eq!(isolated(index(0)).await, Ok(7));
    }
}
