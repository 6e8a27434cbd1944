//! Reads what CRAB writes into its ads: the stage of a DAG, the post-job's verdict and the links to logs.

use gridscope_schema::attempt::State;
use gridscope_schema::facts::{CrabDag, Log, ManagerVerdict};

use super::job::Job;
use super::job::job_status::REMOVED;
use crate::sources::htcondor::attributes::Attributes;

/// A processing DAG with more main jobs than this starts three tail DAGs. A smaller processing DAG starts one.
const MAX_JOBS_WITH_ONE_TAIL: u64 = 100;

/// Returns which of a task's DAGs the job runs, if any. Early versions call the base DAG `ROOT`, in `TaskType`.
pub fn dag(ad: &Attributes) -> Option<CrabDag> {
    let stage = ad.first_raw_text(&["CRAB_DAGType", "TaskType"])?;
    match stage.bytes().to_ascii_uppercase().as_slice() {
        b"BASE" | b"ROOT" => Some(CrabDag::Base),
        b"PROCESSING" => Some(CrabDag::Processing),
        b"TAIL" => Some(CrabDag::Tail),
        _ => None,
    }
}

/// Returns whether the job's task uses automatic splitting, which has probe jobs, main jobs and tail jobs.
pub fn is_split_automatically(ad: &Attributes) -> bool {
    ad.text("CRAB_SplitAlgo").is_some_and(|algorithm| algorithm == "Automatic")
        || ad.text("CRAB_Id").is_some_and(|id| id.contains('-'))
        || matches!(dag(ad), Some(CrabDag::Processing | CrabDag::Tail))
}

/// Returns how many jobs a DAG will submit. `nodes` is DAGMan's count of nodes, which it gives only once it runs.
///
/// With automatic splitting, some nodes are not jobs: their PRE scripts submit the DAGs of the next stage.
pub fn planned_jobs(ad: &Attributes, dag: CrabDag, nodes: Option<u64>) -> Option<u64> {
    let Some(nodes) = nodes else {
        let job_count = ad.count("CRAB_JobCount")?;
        // The later DAGs only inherit the base DAG's count.
        return (dag == CrabDag::Base).then_some(job_count.into());
    };
    let next_stage_nodes = match dag {
        CrabDag::Base if is_split_automatically(ad) => 1,
        CrabDag::Processing if nodes > MAX_JOBS_WITH_ONE_TAIL + 1 => 3,
        CrabDag::Processing => 1,
        CrabDag::Base | CrabDag::Tail => 0,
    };
    Some(nodes.saturating_sub(next_stage_nodes))
}

/// Returns the state that the post-job has given the job.
///
/// The attribute is not evaluated: after a permanent stage-out error, the post-job writes the state without quotes.
pub fn post_job_state(ad: &Attributes) -> Option<State> {
    const STATES: [(&str, State); 4] = [
        ("TRANSFERRING", State::Transferring),
        ("COOLOFF", State::Retrying),
        ("FAILED", State::Failed),
        ("FINISHED", State::Succeeded),
    ];
    STATES.into_iter().find(|(word, _)| ad.mentions("CRAB_PostJobStatus", word)).map(|(_, state)| state)
}

/// Returns whether the job has a post-job that had not given its verdict when the ad was written.
fn awaits_verdict(ad: &Attributes) -> bool {
    ad.has("CRAB_PostJobStatus") && post_job_state(ad).is_none_or(|state| state == State::Transferring)
}

fn exited_with_zero(ad: &Attributes) -> bool {
    ad.int("ExitCode") == Some(0) && !ad.is_true("ExitBySignal")
}

/// Returns whether the job was removed, as by `crab kill`, after a successful run but before its output was delivered.
pub fn is_killed_in_transfer(job: &Job) -> bool {
    job.status == REMOVED && awaits_verdict(&job.ad) && exited_with_zero(&job.ad)
}

/// Returns CRAB's verdict on a job that has ended. The post-job decides afterwards, so exit code 0 can still fail.
pub fn verdict(job: &Job) -> Option<ManagerVerdict> {
    let ad = &job.ad;
    let exit_code = ad.int("JobExitCode");
    let state = if awaits_verdict(ad) {
        state_without_verdict(job, exit_code)?
    } else if let Some(state) = post_job_state(ad) {
        state
    } else if !ad.has("CRAB_Id") || !job.has_completed() {
        return None;
    } else if exit_code? == 0 {
        State::Succeeded
    } else {
        State::Failed
    };
    let is_failure = matches!(state, State::Failed | State::Retrying);
    Some(ManagerVerdict { state, exit_code: exit_code.filter(|code| *code != 0 || !is_failure) })
}

/// Returns the state of a completed job whose post-job has given no verdict.
fn state_without_verdict(job: &Job, exit_code: Option<i64>) -> Option<State> {
    if job.status == REMOVED || !job.has_completed() {
        None
    } else if !job.has_left_queue() {
        Some(State::Transferring)
    } else if exited_with_zero(&job.ad) && exit_code.is_none_or(|code| code == 0) {
        // HTCondor keeps a finished job for 30 hours, and a transfer can take longer.
        Some(State::Unknown)
    } else {
        Some(State::Failed)
    }
}

/// Returns the link to the task's web folder, which a DAG's ad has.
pub fn task_link(ad: &Attributes) -> Option<Log> {
    let folder = web_folder(ad)?;
    Some(Log { kind: "web".into(), location: format!("{}/", folder.trim_end_matches('/')) })
}

/// Returns the links to the logs of a job and of its post-job.
///
/// The ads of early versions have no such links, but name the task's web folder, which holds the logs.
pub fn job_links(ad: &Attributes, job_name: &str, retry: Option<u32>) -> impl Iterator<Item = Log> + use<> {
    let folder = web_folder(ad);
    let link = |kind: &str, attribute: &str, file_stem: &str| {
        let location = first_url(ad, &[attribute]).or_else(|| {
            let folder = folder.as_ref()?.trim_end_matches('/');
            Some(format!("{folder}/{file_stem}.{job_name}.{}.txt", retry.unwrap_or(0)))
        })?;
        Some(Log { kind: kind.into(), location })
    };
    let job_log = link("job", "CRAB_JobLogURL", "job_out");
    let post_job_log = link("post-job", "CRAB_PostJobLogURL", "postjob");
    job_log.into_iter().chain(post_job_log)
}

fn web_folder(ad: &Attributes) -> Option<String> {
    first_url(ad, &["CRAB_UserWebDirPrx", "CRAB_WebDirURL", "CRAB_UserWebDir"])
}

/// Returns the first of the attributes that has any text, if that text is an HTTP or HTTPS address.
fn first_url(ad: &Attributes, names: &[&str]) -> Option<String> {
    ad.first_text(names).filter(|url| url.starts_with("https://") || url.starts_with("http://"))
}
