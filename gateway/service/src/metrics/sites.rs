//! The Prometheus metrics that name a site or an origin. They are computed for each scrape, within the caller's rights.

use gridscope_schema::attempt::State;
use gridscope_schema::facts::Role;
use gridscope_schema::field::{Field, Table};
use gridscope_schema::time::HOUR;
use gridscope_store::group_type;
use gridscope_store::query::Filter;
use prometheus_client::registry::Registry;

use super::Gauges;
use crate::agents::AgentState;
use crate::freshness::Freshness;
use crate::jobs::ended_within;
use crate::query::{CallerScope, QueryContext};
use crate::{Result, agents, incidents};

const QUEUE_STATES: [State; 3] = [State::Pending, State::Running, State::Held];
const AGENT_STATES: [(AgentState, &str); 4] = [
    (AgentState::Ok, "ok"),
    (AgentState::Behind, "behind"),
    (AgentState::Troubled, "troubled"),
    (AgentState::Silent, "silent"),
];

struct Scrape(Registry);

struct Metric(Gauges);

impl Scrape {
    fn metric(&mut self, name: &str, help: &str) -> Metric {
        let gauges = Gauges::default();
        self.0.register(name, help, gauges.clone());
        Metric(gauges)
    }
}

impl Metric {
    fn add(&self, labels: &[(&'static str, &str)], amount: i64) {
        // The library writes a label's value as it is.
        let escape = |value: &str| value.replace('\\', "\\\\").replace('"', "\\\"").replace(char::is_control, " ");
        let labels = labels.iter().map(|(name, value)| (*name, escape(value))).collect();
        self.0.get_or_create(&labels).inc_by(amount);
    }
}

/// Returns the metrics in the OpenMetrics text format.
pub async fn render(context: &QueryContext) -> Result<String> {
    let mut scrape = Scrape(Registry::with_prefix("gridscope"));
    add_agents(context, &mut scrape).await?;
    add_schedulers(context, &mut scrape).await;
    add_incidents(context, &mut scrape).await?;
    // While the index is rebuilt, the counts would be too low.
    if context.is_complete() {
        add_queues(context, &mut scrape).await?;
        add_outcomes(context, &mut scrape).await?;
    }
    Ok(super::render(&scrape.0))
}

async fn add_agents(context: &QueryContext, scrape: &mut Scrape) -> Result<()> {
    let by_state = scrape.metric("agents", "The number of agents in each state");
    let silence = scrape.metric("agent_silence_seconds", "The time since a scheduler's agent last reported");
    let spooled = scrape.metric("agent_spooled_records", "The records that wait in the spool of a scheduler's agent");
    for agent in agents::list(context).await? {
        let is_on_node = agent.last_request.as_ref().is_some_and(|request| request.info.is_node_only());
        let origin = ("origin", agent.origin.as_str());
        for (state, name) in AGENT_STATES {
            let kind = if is_on_node { "node" } else { "scheduler" };
            by_state.add(&[origin, ("kind", kind), ("state", name)], (agent.state == state).into());
        }
        // A site can have thousands of node agents, so only schedulers' agents get series of their own.
        if let Some(request) = agent.last_request.as_ref().filter(|_| !is_on_node) {
            let labels = [origin, ("host", &request.info.host), ("agent", &request.info.id)];
            silence.add(&labels, (context.now - request.last_reported_at).max(0));
            spooled.add(&labels, request.info.spool.records as i64);
        }
    }
    Ok(())
}

async fn add_schedulers(context: &QueryContext, scrape: &mut Scrape) {
    let lag = scrape.metric("scheduler_lag_seconds", "The time since an agent last read a scheduler in full");
    for scheduler in Freshness::of(context).await.schedulers.iter().filter(|scheduler| scheduler.has_agent) {
        if let Some(seconds) = scheduler.lag_seconds {
            lag.add(&[("origin", &scheduler.origin), ("scheduler", &scheduler.scheduler)], seconds);
        }
    }
}

async fn add_incidents(context: &QueryContext, scrape: &mut Scrape) -> Result<()> {
    let open = scrape.metric("incident_open", "1 for each open incident");
    for incident in incidents::list(context, None, None).await? {
        let subject = &incident.detection.subject;
        let part = subject.part.as_deref().unwrap_or_default();
        let silenced = if incident.is_silenced { "true" } else { "false" };
        open.add(
            &[("kind", subject.kind.into()), ("place", &subject.place), ("part", part), ("silenced", silenced)],
            1,
        );
    }
    Ok(())
}

group_type! {
    struct Queue<'a> {
        by {
            origin: &'a str = Origin,
            scheduler: &'a str = Scheduler,
            partition: Option<&'a str> = Partition,
            state: State = State,
        }
        metrics { first_queued: Option<i64> = Min(WaitStart) }
    }
}

async fn add_queues(context: &QueryContext, scrape: &mut Scrape) -> Result<()> {
    let jobs = scrape.metric("jobs", "The number of queued jobs in each state");
    let longest_wait = scrape.metric("longest_wait_seconds", "How long the oldest pending job has waited");
    let queued =
        Filter::in_table(Table::Attempts).and(Filter::flag(Field::IsLast)).and(Filter::in_states(QUEUE_STATES));
    let queues = context.scoped(CallerScope::Totals).aggregate(Queue::query(queued)).await?;
    // The queue of a scheduler that has stopped reporting is unknown.
    for queue in queues.iter().filter(|queue| !context.is_stale(queue.origin, queue.scheduler)) {
        let labels = [
            ("origin", queue.origin),
            ("scheduler", queue.scheduler),
            ("partition", queue.partition.unwrap_or_default()),
        ];
        for state in QUEUE_STATES {
            let count = if state == queue.state { queue.count as i64 } else { 0 };
            jobs.add(&[&labels[..], &[("state", state.into())]].concat(), count);
        }
        if let (State::Pending, Some(first_queued)) = (queue.state, queue.first_queued) {
            longest_wait.add(&labels, (context.now - first_queued).max(0));
        }
    }
    Ok(())
}

group_type! {
    struct SiteOutcomes<'a> {
        by { site: Option<&'a str> = Site }
        metrics { succeeded: u64 = Sum(Succeeded), failed: u64 = Sum(Failed) }
    }
}

async fn add_outcomes(context: &QueryContext, scrape: &mut Scrape) -> Result<()> {
    let attempts =
        scrape.metric("last_hour_attempts", "The number of attempts that succeeded or failed in the last hour");
    let hour = context.now - HOUR..i64::MAX;
    let ended = Filter::in_table(Table::Attempts)
        .and(ended_within(Some(hour.start), None))
        .and(Filter::has_role(Role::Probe).negated())
        .and(context.counted_attempts(&hour).await?);
    for SiteOutcomes { site, succeeded, failed, .. } in
        context.all_users().aggregate(SiteOutcomes::query(ended)).await?.iter()
    {
        let Some(site) = site else { continue };
        attempts.add(&[("site", site), ("outcome", "succeeded")], succeeded as i64);
        attempts.add(&[("site", site), ("outcome", "failed")], failed as i64);
    }
    Ok(())
}
