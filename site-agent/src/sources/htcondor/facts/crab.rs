//! What CRAB writes into its ads: the stage of a DAG, the post-job's verdict and the links to logs.

use gridscope_schema::attempt::State;
use gridscope_schema::facts::{CrabDag, Log, Role, Verdict};

use super::Job;
use super::identity::Identity;
use super::job_status::REMOVED;
use crate::sources::htcondor::attributes::Attributes;

/// A processing DAG with more main jobs than this starts three tail DAGs, and any other starts one.
const MAX_JOBS_WITH_ONE_TAIL: u64 = 100;

/// Early versions call the base DAG `ROOT`, in `TaskType`.
pub fn dag(ad: &Attributes) -> Option<CrabDag> {
    match ad.first_text(&["CRAB_DAGType", "TaskType"])?.to_ascii_uppercase().as_str() {
        "BASE" | "ROOT" => Some(CrabDag::Base),
        "PROCESSING" => Some(CrabDag::Processing),
        "TAIL" => Some(CrabDag::Tail),
        _ => None,
    }
}

pub fn is_split_automatically(ad: &Attributes) -> bool {
    ad.text("CRAB_SplitAlgo").is_some_and(|algorithm| algorithm == "Automatic")
        || ad.text("CRAB_Id").is_some_and(|id| id.contains('-'))
        || matches!(dag(ad), Some(CrabDag::Processing | CrabDag::Tail))
}

/// How many jobs one of a task's DAGs is to submit. `nodes` is DAGMan's count, which it gives only once it runs.
///
/// With automatic splitting, some nodes are no jobs: their PRE scripts submit the DAGs of the next stage.
pub fn planned_jobs(ad: &Attributes, dag: CrabDag, nodes: Option<u64>) -> Option<u64> {
    let Some(nodes) = nodes else {
        // The later DAGs inherit the base DAG's count.
        return ad.count("CRAB_JobCount").map(u64::from).filter(|_| dag == CrabDag::Base);
    };
    let next_stages = match dag {
        CrabDag::Base => is_split_automatically(ad).into(),
        CrabDag::Processing if nodes > MAX_JOBS_WITH_ONE_TAIL + 1 => 3,
        CrabDag::Processing => 1,
        CrabDag::Tail => 0,
    };
    Some(nodes.saturating_sub(next_stages))
}

/// After a permanent stage-out error the post-job writes its word without quotes, which evaluates to undefined.
pub fn post_job_state(ad: &Attributes) -> Option<State> {
    const STATES: [(&str, State); 4] = [
        ("TRANSFERRING", State::Transferring),
        ("COOLOFF", State::Retrying),
        ("FAILED", State::Failed),
        ("FINISHED", State::Succeeded),
    ];
    STATES.into_iter().find(|(word, _)| ad.mentions("CRAB_PostJobStatus", word)).map(|(_, state)| state)
}

/// Whether the job waits in the queue, or did, for a verdict that it has not had.
fn lacks_verdict(ad: &Attributes) -> bool {
    ad.has("CRAB_PostJobStatus") && post_job_state(ad).is_none_or(|state| state == State::Transferring)
}

fn exited_well(ad: &Attributes) -> bool {
    ad.int("ExitCode") == Some(0) && !ad.is_true("ExitBySignal")
}

/// Whether the job was removed, as by `crab kill`, after it had run well and before its output was delivered.
pub fn is_killed_in_transfer(job: &Job) -> bool {
    job.status == REMOVED && lacks_verdict(&job.ad) && exited_well(&job.ad)
}

/// The outcome of a job that has ended. The post-job decides it afterwards, so exit code 0 can still fail.
pub fn verdict(job: &Job) -> Option<Verdict> {
    let ad = &job.ad;
    let exit_code = ad.int("JobExitCode");
    let state = match post_job_state(ad) {
        _ if lacks_verdict(ad) => match job.has_left_queue() {
            _ if job.status == REMOVED || !job.has_completed() => return None,
            false => State::Transferring,
            // HTCondor keeps a finished job for 30 hours, and a transfer can take longer.
            true if exited_well(ad) && exit_code.is_none_or(|code| code == 0) => State::Unknown,
            true => State::Failed,
        },
        Some(state) => state,
        None if !ad.has("CRAB_Id") || !job.has_completed() => return None,
        None if exit_code? == 0 => State::Succeeded,
        None => State::Failed,
    };
    let is_failure = matches!(state, State::Failed | State::Retrying);
    Some(Verdict { state, exit_code: exit_code.filter(|code| *code != 0 || !is_failure) })
}

/// A job's ad has the addresses of its two logs. A DAG's has the task's web folder, as did the jobs of early versions.
pub fn links(ad: &Attributes, identity: &Identity, retry: Option<u32>) -> Vec<Log> {
    let address = |names: &[&str]| {
        ad.first_text(names).filter(|address| address.starts_with("https://") || address.starts_with("http://"))
    };
    let folder = address(&["CRAB_UserWebDirPrx", "CRAB_WebDirURL", "CRAB_UserWebDir"]);
    let in_folder = |file: &str| Some(format!("{}/{file}", folder.as_ref()?.trim_end_matches('/')));
    let log = |kind: &str, location: Option<String>| Some(Log { kind: kind.into(), location: location? });
    if identity.role == Role::Manager {
        return log("web", in_folder("")).into_iter().collect();
    }
    let of_job = |attribute: &str, stem: &str| {
        address(&[attribute]).or_else(|| in_folder(&format!("{stem}.{}.{}.txt", identity.job, retry.unwrap_or(0))))
    };
    let job = log("job", of_job("CRAB_JobLogURL", "job_out"));
    let post_job = log("post-job", of_job("CRAB_PostJobLogURL", "postjob"));
    job.into_iter().chain(post_job).collect()
}
