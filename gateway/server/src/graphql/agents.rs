//! The agents that report to this gateway.

use async_graphql::{Enum, Result, SimpleObject};
use gridscope_runtime::format;
use gridscope_store::SchedulerStatus;

use super::scalars::Time;
use crate::agents::StoredAgent;
use crate::reads::QueryContext;
use crate::{LOCAL_ORIGIN, agents};

/// Less than this can be a slow request.
const NOTABLE_SKEW_SECONDS: i64 = 30;
/// Fewer than this can have been sampled while the last request was under way.
const NOTABLE_NODE_BACKLOG: u64 = 100;

/// How an agent is doing.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(rename_items = "camelCase")]
pub enum AgentState {
    /// Its scheduler or its node is known up to a moment ago.
    Ok,
    /// It reports, but is still reading or sending older records.
    Behind,
    /// It reports a problem.
    Troubled,
    /// It has not been heard from for a minute.
    Silent,
}

/// An agent, as of its last acknowledged request.
#[derive(SimpleObject)]
pub struct Agent {
    /// Names it for `forgetAgent`. Null for the one inside `gridscope up`.
    id: Option<String>,
    /// The origin that it reports as.
    origin: String,
    /// How it is doing.
    state: AgentState,
    /// The host that it runs on.
    host: Option<String>,
    /// What it reads there.
    source: Option<String>,
    /// The schedulers that it reports.
    schedulers: Vec<String>,
    /// Its version.
    version: Option<String>,
    /// The subject of its credential, or of its relay's.
    credential: Option<String>,
    /// When it was last heard from.
    last_heard: Option<Time>,
    /// How far the searchable data is behind its scheduler. Null until that has been read in full.
    lag_seconds: Option<i64>,
    /// Its clock less the gateway's, to about a second.
    clock_skew_seconds: Option<i64>,
    /// Records that wait in its spool.
    spool_records: Option<u64>,
    /// The room that they take.
    spool_bytes: Option<u64>,
    /// The room that they may take.
    spool_limit_bytes: Option<u64>,
    /// Records that the gateway has refused, and the agent has set aside.
    set_aside: Option<u64>,
    /// Samples that it has dropped: for lack of room, or because they were damaged or misdated.
    dropped_samples: Option<u64>,
    /// Records that it has found damaged since it started.
    skipped: u64,
    /// What is wrong with its sources, its spool or its clock.
    problems: Vec<String>,
    /// Whether it lacks privacy settings, and sends nothing until it has them or an admin calls `confirmPrivacy`.
    awaits_confirmation: bool,
}

fn of_reports(reads: &QueryContext, origin: &str, reports: &[&SchedulerStatus], problems: Vec<String>) -> Agent {
    let as_of = reports.iter().map(|report| report.heartbeat.as_of).min().flatten();
    let is_current = !reports.is_empty() && reports.iter().all(|report| reads.is_current(report));
    Agent {
        state: match () {
            () if !problems.is_empty() => AgentState::Troubled,
            () if is_current => AgentState::Ok,
            () => AgentState::Behind,
        },
        origin: origin.into(),
        schedulers: reports.iter().map(|it| it.heartbeat.scheduler.clone()).filter(|name| !name.is_empty()).collect(),
        lag_seconds: as_of.map(|as_of| reads.now.saturating_sub(as_of).max(0)),
        skipped: reports.first().map_or(0, |report| report.heartbeat.skipped),
        problems,
        awaits_confirmation: false,
        id: None,
        host: None,
        source: None,
        version: None,
        credential: None,
        last_heard: None,
        clock_skew_seconds: None,
        spool_records: None,
        spool_bytes: None,
        spool_limit_bytes: None,
        set_aside: None,
        dropped_samples: None,
    }
}

fn reports_of(agent: &StoredAgent, report: &SchedulerStatus) -> bool {
    report.origin == agent.origin && agent.schedulers.contains(&report.heartbeat.scheduler)
}

fn of_stored(reads: &QueryContext, stored: &StoredAgent, reports: &[&SchedulerStatus]) -> Agent {
    let (report, skew) = (&stored.report, stored.clock_skew_seconds);
    let mut problems = report.problems.clone();
    if skew.saturating_abs() > NOTABLE_SKEW_SECONDS {
        let (by, way) = (format::duration(skew.saturating_abs()), if skew > 0 { "ahead of" } else { "behind" });
        problems.push(format!("its clock is {by} {way} the gateway's"));
    }
    if report.spool.set_aside > 0 {
        problems.push(format!(
            "the gateway has refused {}; the agent's log says why",
            format::counted(report.spool.set_aside, "record")
        ));
    }
    let awaits_confirmation = !stored.unconfirmed.is_empty();
    if awaits_confirmation {
        problems.push(agents::privacy::explain(stored));
    }
    let agent = of_reports(reads, &stored.origin, reports, problems);
    let state = match agent.state {
        _ if stored.is_silent(reads.now) => AgentState::Silent,
        AgentState::Behind if report.is_node_only() && report.spool.records < NOTABLE_NODE_BACKLOG => AgentState::Ok,
        state => state,
    };
    Agent {
        id: Some(report.id.clone()),
        state,
        awaits_confirmation,
        host: Some(report.host.clone()),
        source: Some(report.source.clone()),
        version: Some(report.version.clone()),
        credential: Some(stored.credential.clone()),
        last_heard: Some(Time(stored.heard)),
        clock_skew_seconds: Some(skew),
        spool_records: Some(report.spool.records),
        spool_bytes: Some(report.spool.bytes),
        spool_limit_bytes: Some(report.spool.limit_bytes),
        set_aside: Some(report.spool.set_aside),
        dropped_samples: Some(report.spool.dropped_samples),
        ..agent
    }
}

pub async fn agents(reads: &QueryContext) -> Result<Vec<Agent>> {
    let stored = agents::list(reads.gateway.store(), reads.now).await?;
    let live: Vec<&SchedulerStatus> = reads.view.schedulers.iter().filter(|report| report.supplier.is_none()).collect();
    let mut agents = Vec::new();
    let own: Vec<&SchedulerStatus> = live
        .iter()
        .copied()
        .filter(|it| it.origin == LOCAL_ORIGIN && !stored.iter().any(|agent| reports_of(agent, it)))
        .collect();
    if !own.is_empty() && reads.identity.looks_after(LOCAL_ORIGIN, &[]) {
        agents.push(of_reports(reads, LOCAL_ORIGIN, &own, own[0].heartbeat.problems.clone()));
    }
    for agent in stored.iter().filter(|agent| reads.identity.looks_after(&agent.origin, &agent.sites)) {
        let reports: Vec<&SchedulerStatus> = live.iter().copied().filter(|report| reports_of(agent, report)).collect();
        agents.push(of_stored(reads, agent, &reports));
    }
    agents.sort_by(|a, b| (&a.origin, &a.host).cmp(&(&b.origin, &b.host)));
    Ok(agents)
}
