//! Reads one account's jobs once, through HTCondor's tools. This needs no privileges, and saves no state.

use classad::{Expr, Syntax};
use gridscope_runtime::{clock, text};

use super::concurrency::PoolLimits;
use super::idle_jobs::IdleJobs;
use super::queue_order::Submitters;
use super::slots::SLOT_QUERY;
use super::{AdSource, Intake};
use crate::sources::collector::Sink;
use crate::sources::settings::HtcondorSettings;

/// The most finished jobs that a remote schedd sends, unless its admin has raised the limit.
const REMOTE_HISTORY_LIMIT: u64 = 10_000;
/// How long the jobs count as current after they were read.
const HEARTBEAT_PERIOD_SECONDS: u32 = 600;

/// Whose jobs to read, and from where.
pub struct Request<'a> {
    pub account: &'a str,
    /// The value for the tools' `-name` option.
    pub schedd: Option<&'a str>,
    /// The value for the tools' `-pool` option.
    pub pool: Option<&'a str>,
    /// Whether to read the slots too. They are needed only to explain why a job is idle.
    pub with_slots: bool,
}

/// Returns a constraint that selects the account's own jobs, and the jobs that a service account submitted for it.
fn constraint(account: &str, service_accounts: &[String]) -> String {
    let account = string_literal(account);
    let person = "CRAB_UserHN ?: CMS_SubmissionUser ?: AcctGroupUser";
    let mut clauses = vec![format!("Owner == {account}")];
    for service_account in service_accounts {
        clauses.push(format!("(Owner == {} && ({person}) =?= {account})", string_literal(service_account)));
    }
    clauses.join(" || ")
}

/// Quotes a name as a ClassAd string.
fn string_literal(name: &str) -> String {
    text::decode(&Expr::Str(name.as_bytes().into()).to_text(Syntax::Old)).into_owned()
}

/// Reads the account's queued and finished jobs into `sink`.
///
/// A failure of `condor_q` is an error. A failure to read the slots or the history is reported in the heartbeat.
pub fn read(request: &Request, settings: &HtcondorSettings, sink: &mut dyn Sink) -> anyhow::Result<()> {
    let mut pool_arguments = Vec::new();
    if let Some(pool) = request.pool {
        pool_arguments.extend(["-pool", pool]);
    }
    let constraint = constraint(request.account, &settings.service_accounts);
    let mut job_arguments = pool_arguments.clone();
    if let Some(schedd) = request.schedd {
        job_arguments.extend(["-name", schedd]);
    }
    job_arguments.extend(["-long", "-constraint", &constraint]);

    let mut intake = Intake::new(sink, settings);
    let mut problems = Vec::new();
    if request.with_slots {
        let slot_arguments = [&pool_arguments[..], &SLOT_QUERY].concat();
        if let Err(error) = intake.read_command("condor_status", &slot_arguments, AdSource::Listing)? {
            problems.push(format!("{error}, so idle jobs cannot be explained"));
            // Drop the slots that were read before the failure.
            intake = Intake::new(sink, settings);
        }
    }
    let mut pool = intake.take_pool();

    let started = clock::now();
    // The queue is read first, so that a job which leaves the queue in the meantime is found in the history.
    let queue_arguments = [&["-allusers"], &job_arguments[..]].concat();
    intake.read_command("condor_q", &queue_arguments, AdSource::Listing)??;
    match intake.read_command("condor_history", &job_arguments, AdSource::History)? {
        Ok(summary) if summary.ads == REMOTE_HISTORY_LIMIT && request.schedd.is_some() => {
            problems.push(format!("the schedd sent only your latest {REMOTE_HISTORY_LIMIT} finished jobs"));
        }
        Ok(_) => {}
        Err(error) => problems.push(format!("{error}, so finished jobs are missing")),
    }
    // A failure is ignored, because many schedds keep no epochs. Earlier runs are then estimated, and marked as
    // estimates.
    let epoch_arguments = [&["-epochs"], &job_arguments[..]].concat();
    _ = intake.read_command("condor_history", &epoch_arguments, AdSource::Epoch { written: None })?;

    if let Some(pool) = &mut pool {
        if intake.idle_jobs.as_ref().is_some_and(IdleJobs::have_concurrency_limits) {
            pool.limits = Some(PoolLimits::read(request.pool, settings.command_timeout()));
        }
        if intake.idle_jobs.as_ref().is_some_and(|idle_jobs| !idle_jobs.order.is_empty()) {
            pool.submitters = Some(Submitters::read(request.pool, settings.command_timeout()));
        }
        intake.match_idle_jobs(pool);
    }
    intake.collector.add_heartbeats(Some(started), HEARTBEAT_PERIOD_SECONDS, &problems);
    intake.collector.flush()
}
