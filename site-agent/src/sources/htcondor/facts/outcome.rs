//! Works out how a job's last run ended.
//!
//! Attributes outlive their run: an evicted job may show the exit code of the run before, and a finished job the signal
//! of an earlier eviction. An attribute is therefore used only where something else ties it to the last run.

use gridscope_schema::UnixSeconds;
use gridscope_schema::facts::{Exit, RunOutcome, StopCause};

use super::job::Job;
use super::job::job_status::{HELD, IDLE, RUNNING};
use super::{checkpoints, status};
use crate::sources::htcondor::attributes::Attributes;

/// The hold codes which mean that the program never ran, although HTCondor counts a start.
pub const CANNOT_START_CODES: [i64; 7] = [6, 7, 8, 9, 10, 14, 35];
/// The hold codes which mean that the program exited by itself, but its output could not be delivered.
const BAD_OUTPUT_CODES: [i64; 2] = [12, 33];

/// How well an ad proves an outcome. The values are stored in versions, where the highest wins.
#[derive(Clone, Copy)]
pub enum Certainty {
    /// The run is over, and nothing in the ad says how it ended.
    Guessed = -1,
    /// The run was stopped, and the ad has no code for the cause.
    StoppedWithoutCode = 0,
    /// The job's counters or timestamps show that the program exited.
    InferredExit = 1,
    /// The ad has a hold or eviction code, or is the run's own epoch ad and shows an exit.
    Recorded = 2,
    Completed = 3,
}

/// The outcome of a run, and how well the ad proves the outcome.
pub struct Ending {
    pub outcome: RunOutcome,
    pub certainty: Certainty,
}

/// Returns how the run that began at `start` ended. `executed` says whether its program got to start.
pub fn read(job: &Job, start: Option<UnixSeconds>, executed: bool) -> Ending {
    let ad = &job.ad;
    if job.has_completed() {
        return Ending {
            outcome: RunOutcome { exit: last_exit(ad), ..RunOutcome::default() },
            certainty: Certainty::Completed,
        };
    }
    let execution_start = start.max(ad.date("JobCurrentStartExecutingDate"));
    let vacate_code = ad.int("VacateReasonCode");
    let was_vacated = ad.date("LastVacateTime").is_some_and(|vacated| {
        // The previous run's eviction can fall in the second in which this run started.
        let may_be_previous_run = Some(vacated) <= start && job.launches > 1 && vacate_code.is_none();
        Some(vacated) >= execution_start && !may_be_previous_run
    });
    let may_have_ended_in_hold = job.is_from_epoch() || (job.status == HELD && ad.int("LastJobStatus") != Some(IDLE));
    let hold = if may_have_ended_in_hold { status::current_hold_cause(ad) } else { None };

    let exit = last_exit(ad);
    let took_checkpoint = exit.is_some_and(|exit| checkpoints::is_checkpoint_exit(ad, exit));
    if executed && !was_vacated && !took_checkpoint && has_exited(job, execution_start) {
        let certainty = if job.is_from_epoch() { Certainty::Recorded } else { Certainty::InferredExit };
        return Ending { outcome: RunOutcome { exit, ..RunOutcome::default() }, certainty };
    }

    let stop = hold.unwrap_or_else(|| StopCause {
        keyword: None,
        code: vacate_code,
        subcode: ad.int("VacateReasonSubCode").unwrap_or(0),
        reason: ad.reason("VacateReason"),
    });
    let has_code_in = |codes: &[i64]| stop.code.is_some_and(|code| codes.contains(&code));
    let exit_is_stale = ad.nested_int("ToE", "When").is_some_and(|exited| Some(exited) < execution_start);
    let exited_before_stop = executed && has_code_in(&BAD_OUTPUT_CODES) && !exit_is_stale && !took_checkpoint;
    let certainty = if stop.code.is_some() {
        Certainty::Recorded
    } else if was_vacated || ad.int("LastJobStatus") == Some(RUNNING) {
        Certainty::StoppedWithoutCode
    } else {
        Certainty::Guessed
    };
    let outcome = RunOutcome {
        exit: if exited_before_stop { exit } else { None },
        false_start: has_code_in(&CANNOT_START_CODES),
        stop_cause: Some(stop),
        exit_code_is_ambiguous: false,
    };
    Ending { outcome, certainty }
}

/// Returns whether the last exit that the ad counts belongs to the run that began executing at `execution_start`.
fn has_exited(job: &Job, execution_start: Option<UnixSeconds>) -> bool {
    let ad = &job.ad;
    let Some(exits @ 1..) = ad.count("NumJobCompletions") else { return false };
    let is_in_this_run = |timestamp: UnixSeconds| Some(timestamp) >= execution_start;
    exits + ad.count("NumVacates").unwrap_or(0) >= job.launches
        || ad.nested_int("ToE", "When").is_some_and(is_in_this_run)
        || ad.date("JobCurrentStartTransferOutputDate").is_some_and(is_in_this_run)
}

/// Returns the last exit that the ad records, from whichever run.
///
/// The code that a CMS application reports through Chirp is preferred, because `ExitCode` keeps only the low byte.
fn last_exit(ad: &Attributes) -> Option<Exit> {
    if ad.is_true("ExitBySignal") {
        return ad.int("ExitSignal").map(Exit::Signal);
    }
    let exit_code = ad.int("ExitCode");
    let chirp_attributes = ["Chirp_CRAB3_Job_ExitCode", "Chirp_WMCore_cmsRun_ExitCode"];
    let application_code = chirp_attributes.iter().filter_map(|name| ad.int(name)).find(|code| *code > 0);
    let code = application_code.or(exit_code).or_else(|| ad.is_true("IsNoopJob").then_some(0));
    code.map(Exit::Code)
}
