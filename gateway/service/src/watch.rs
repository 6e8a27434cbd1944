//! The periodic tasks that look for incidents and send notifications. None waits for another.

use std::pin::Pin;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::join_all;
use gridscope_auth::Identity;
use gridscope_runtime::clock;

use crate::background::{ClockWatch, Tick, isolated};
use crate::gateway::Gateway;
use crate::incidents;
use crate::query::QueryContext;

/// The pause while jobs are being loaded, so that the first run comes soon after.
const LOADING_PAUSE: Duration = Duration::from_secs(1);

struct Schedule {
    period: Duration,
    /// After a run, the task pauses for at least this many times the run's length.
    rest_factor: u32,
    /// What the task does, for the log.
    action: &'static str,
}

/// Runs `task` periodically, and logs each new problem that it returns.
///
/// The task does not run until all jobs are searchable, because incomplete data would show problems that do not exist.
async fn repeat<Run>(gateway: &Gateway, schedule: Schedule, task: impl Fn(QueryContext, Tick) -> Run)
where
    Run: Future<Output = Vec<String>>,
{
    let Schedule { period, rest_factor, action } = schedule;
    let mut clock = ClockWatch::new(Instant::now(), clock::now());
    let mut logged_problems = Vec::new();
    loop {
        let began = Instant::now();
        let problems = match gateway.queries.context(Identity::folder_owner(), None).await {
            Ok(context) if !context.is_complete() => {
                tokio::time::sleep(LOADING_PAUSE).await;
                continue;
            }
            Ok(context) => {
                let steady_seconds = clock.steady_seconds(Instant::now(), context.now);
                let tick = Tick { period_seconds: period.as_secs() as i64, steady_seconds };
                isolated(task(context, tick).map(Ok::<_, String>)).await.unwrap_or_else(|problem| vec![problem])
            }
            Err(error) => vec![error.to_string()],
        };
        for problem in problems.iter().filter(|problem| !logged_problems.contains(*problem)) {
            tracing::warn!(error = problem, "cannot {action}; trying again soon");
        }
        logged_problems = problems;
        tokio::time::sleep(period.max(began.elapsed() * rest_factor)).await;
    }
}

/// Runs all tasks. Never returns. The future is boxed so that its code is compiled only in this crate.
pub fn run(gateway: &Gateway, period: Duration) -> Pin<Box<dyn Future<Output = ()> + '_>> {
    let schedule = Schedule { period, rest_factor: 15, action: "look for incidents" };
    let incidents = repeat(gateway, schedule, |context, tick| async move {
        // Loading the rules logs a bad rule file when it appears, and not only when someone needs it.
        context.rules();
        incidents::detect_and_update(&context, tick).await
    });
    let mut notifications = Vec::new();
    if let Some(notifier) = gateway.notifier.get() {
        for route in notifier.routes() {
            let schedule = Schedule { period, rest_factor: 4, action: "send notifications" };
            notifications.push(repeat(gateway, schedule, move |context, tick| async move {
                notifier.notify_through(route, &context, &gateway.tokens, tick).await
            }));
        }
    }
    Box::pin(async { _ = tokio::join!(incidents, join_all(notifications)) })
}
