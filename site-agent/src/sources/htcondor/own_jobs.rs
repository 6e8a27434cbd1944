//! One account's jobs, read once through HTCondor's own tools. It needs no privilege and keeps nothing.

use classad::{Expr, Syntax};
use gridscope_runtime::clock;

use super::{Intake, Source};
use crate::sources::collector::Sink;
use crate::sources::settings::HtcondorSettings;

/// A remote schedd sends no more finished jobs than this, unless its admin has raised the limit.
const REMOTE_HISTORY_LIMIT: u64 = 10_000;

pub struct Request<'a> {
    pub account: &'a str,
    /// `-name` and `-pool`.
    pub schedd: Option<&'a str>,
    pub pool: Option<&'a str>,
    /// Whether to read the slots too, which only explaining an idle job needs.
    pub with_slots: bool,
}

/// Selects the jobs that the account owns, and those that a service account has submitted for it.
fn constraint(account: &str, service_accounts: &[String]) -> String {
    let quoted =
        |name: &str| String::from_utf8_lossy(&Expr::Str(name.as_bytes().into()).to_text(Syntax::Old)).into_owned();
    let account = quoted(account);
    let mut clauses = vec![format!("Owner == {account}")];
    for service in service_accounts {
        let person = "CRAB_UserHN ?: CMS_SubmissionUser ?: AcctGroupUser";
        clauses.push(format!("(Owner == {} && ({person}) =?= {account})", quoted(service)));
    }
    clauses.join(" || ")
}

pub fn read(request: &Request, settings: &HtcondorSettings, sink: &mut dyn Sink) -> anyhow::Result<()> {
    let mut intake = Intake::new(sink, settings);
    let pool: Vec<&str> = request.pool.iter().flat_map(|pool| ["-pool", pool]).collect();
    let constraint = constraint(request.account, &settings.service_accounts);
    let schedd = request.schedd.iter().flat_map(|name| ["-name", name]);
    let own: Vec<&str> = pool.iter().copied().chain(schedd).chain(["-long", "-constraint", &constraint]).collect();
    let mut problems = Vec::new();

    if request.with_slots {
        let read =
            intake.read_command("condor_status", &[&pool[..], &super::slots::SLOT_QUERY].concat(), Source::Listing)?;
        problems.extend(read.as_ref().err().map(|error| format!("{error}, so idle jobs cannot be explained")));
        if read.is_err() {
            intake = Intake::new(sink, settings);
        }
    }
    let slots = intake.take_pool();
    let began = clock::now();
    // The queue first: a job that leaves it meanwhile is then in the history.
    intake.read_command("condor_q", &[&["-allusers"], &own[..]].concat(), Source::Listing)??;
    match intake.read_command("condor_history", &own, Source::History)? {
        Ok(outcome) if outcome.ads == REMOTE_HISTORY_LIMIT && request.schedd.is_some() => {
            problems.push(format!("the schedd sent only your latest {REMOTE_HISTORY_LIMIT} finished jobs"));
        }
        Ok(_) => {}
        Err(error) => problems.push(format!("{error}, so finished jobs are missing")),
    }
    // Many schedds keep no epochs. Earlier runs are then estimated, and marked so.
    _ = intake.read_command("condor_history", &[&["-epochs"], &own[..]].concat(), Source::Epoch { written: None })?;

    slots.iter().for_each(|pool| intake.judge(pool));
    intake.collector.add_heartbeats(Some(began), 600, &problems);
    intake.collector.flush()
}
