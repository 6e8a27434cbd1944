//! The notes on standard error that say why a response may be incomplete or out of date.

use gridscope_runtime::format;
use serde::Deserialize;

use super::Client;
use crate::output;
use crate::output::cell;
use crate::queries::gateway_health::SchedulerFreshness;
use crate::queries::{Time, unsigned};

/// With more imported schedulers than this, one note stands for all of them.
const MAX_IMPORT_NOTES: usize = 3;

/// The `extensions.freshness` of a response, which has the fields of the schema's `Freshness`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Freshness {
    complete: bool,
    simulated: bool,
    expired_before: Option<Time>,
    usage_expired_before: Option<Time>,
    /// A gateway of release 0.1.0 does not send this field.
    #[serde(default)]
    damaged_records: u64,
    sources: Vec<SchedulerFreshness>,
}

impl Client {
    /// Prints a note if jobs that ended after `since` have expired. A `since` of `None` means all time.
    pub fn note_expiry(&self, since: Option<i64>) {
        if let Some(freshness) = &self.freshness
            && let Some(cutoff) = cutoff_after(freshness.expired_before, since)
        {
            note_expired_jobs(cutoff, ", and are not among these");
        }
    }

    /// Prints a note if usage totals from `since` on lack expired jobs.
    ///
    /// The usage record of an expired job has no task or machine, so totals by either lose jobs earlier than other
    /// totals.
    pub fn note_expired_usage(&self, since: Option<i64>, is_by_task_or_host: bool) {
        let Some(freshness) = &self.freshness else { return };
        if let Some(cutoff) = cutoff_after(freshness.usage_expired_before, since) {
            note_expired_jobs(cutoff, " with their usage");
        } else if is_by_task_or_host && let Some(cutoff) = cutoff_after(freshness.expired_before, since) {
            note_expired_jobs(cutoff, ", and their usage is no longer known by task or machine");
        }
    }

    /// Whether each live scheduler of these origins has reported in the last `seconds`. No origins stand for all.
    pub fn knows_last(&self, seconds: u64, origins: &[String]) -> bool {
        let is_awaited =
            |source: &&SchedulerFreshness| source.live && (origins.is_empty() || origins.contains(&source.origin));
        let is_recent = |source: &SchedulerFreshness| source.lag_seconds.is_some_and(|lag| unsigned(lag) < seconds);
        let is_known =
            |freshness: &Freshness| freshness.complete && freshness.sources.iter().filter(is_awaited).all(is_recent);
        self.reads_scheduler() || self.freshness.as_ref().is_some_and(is_known)
    }

    /// Prints the reasons why the last response may be incomplete or out of date.
    ///
    /// Schedulers that are known only from imports are mentioned only if the response `has_unfinished_jobs`.
    pub fn note_freshness(&self, has_unfinished_jobs: bool) {
        let Some(freshness) = &self.freshness else { return };
        let mut notes = freshness.store_notes();
        notes.extend(freshness.problem_notes(self.reads_scheduler()));
        notes.extend(freshness.stale_agent_notes());
        if has_unfinished_jobs {
            notes.extend(freshness.import_notes());
        }
        for note in notes {
            output::note(format!("note: {note}"));
        }
    }
}

/// Returns the expiry cutoff if a time range that starts at `since` reaches back before the cutoff.
fn cutoff_after(cutoff: Option<Time>, since: Option<i64>) -> Option<Time> {
    cutoff.filter(|Time(cutoff)| since.is_none_or(|since| since < cutoff.as_second()))
}

fn note_expired_jobs(cutoff: Time, consequence: &str) {
    output::note(format!("note: jobs that ended before {} have expired{consequence}", cell::time(cutoff)));
}

impl Freshness {
    fn store_notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if !self.complete {
            let activity = if self.simulated { "still loading the demo" } else { "rebuilding its index" };
            notes.push(format!("the gateway is {activity}, so jobs may be missing"));
        }
        if self.damaged_records > 0 {
            let records = format::counted(self.damaged_records, "stored record");
            notes.push(format!(
                "{records} cannot be read, so jobs may be missing; `gridscope check` names and clears them"
            ));
        }
        if self.simulated {
            notes.push("these jobs are simulated".into());
        }
        notes
    }

    fn problem_notes(&self, with_skipped_ads: bool) -> Vec<String> {
        let mut notes = Vec::new();
        for source in &self.sources {
            for problem in &source.problems {
                notes.push(format!("{}: {}", scheduler_name(source), cell::text(problem)));
            }
            if with_skipped_ads && source.skipped != 0 {
                notes.push(format!("{} could not be read", format::counted(unsigned(source.skipped), "ad")));
            }
        }
        notes
    }

    fn stale_agent_notes(&self) -> Vec<String> {
        let note = |source: &SchedulerFreshness| {
            let name = scheduler_name(source);
            match source.lag_seconds.map(format::duration) {
                Some(lag) => format!("{name} was last read {lag} ago, so its unfinished jobs are stale"),
                None => format!("{name} has not been read in full yet"),
            }
        };
        self.sources.iter().filter(|source| source.stale && source.live).map(note).collect()
    }

    fn import_notes(&self) -> Vec<String> {
        let imported: Vec<_> = self.sources.iter().filter(|source| source.stale && !source.live).collect();
        if imported.len() > MAX_IMPORT_NOTES {
            return vec![format!(
                "{} schedulers were imported from files, so their unfinished jobs are stale",
                imported.len()
            )];
        }
        let note = |source: &SchedulerFreshness| {
            format!("{} was imported from files that end at {}", scheduler_name(source), cell::time(source.as_of))
        };
        imported.into_iter().map(note).collect()
    }
}

fn scheduler_name(source: &SchedulerFreshness) -> String {
    let scheduler =
        if source.scheduler.is_empty() { "an unnamed scheduler".into() } else { cell::text(&source.scheduler) };
    format!("{scheduler} ({})", cell::text(&source.origin))
}
