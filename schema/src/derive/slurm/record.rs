//! Slurm's accounting records, and how two records with the same job id are related.

use super::truncated_runs;
use crate::UnixSeconds;
use crate::attempt::State;
use crate::facts::{Description, Role, Submission, SubmissionKey, UNKNOWN_START, UNKNOWN_USER};
use crate::merge::value;

/// The time within which Slurm is assumed not to reuse an id. An array id that its owner gets again this much later
/// belongs to another task.
pub const ID_REUSE_SECONDS: i64 = 90 * 86_400;
/// How long after a node failure or a preemption a job may still be requeued, if no record says that it was.
const REQUEUE_AFTER_FAULT_SECONDS: i64 = 3600;
/// The longest expected wait in the queue. If only start times are known, the time between two records includes a wait.
const MAX_QUEUE_WAIT_SECONDS: i64 = 7 * 86_400;
/// How long after its end a job can be requeued by hand. The controller forgets an ended job after `MinJobAge`.
const REQUEUE_AFTER_END_SECONDS: i64 = 300;

/// One of Slurm's records of a job. Each requeue makes a new record.
pub struct Record {
    pub key: SubmissionKey,
    pub submission: Submission,
}

impl Record {
    pub fn description(&self) -> Option<&Description> {
        value(&self.submission.description)
    }

    /// Returns the user, if the record names one.
    pub fn user(&self) -> Option<&str> {
        let user = self.description()?.user.as_str();
        (user != UNKNOWN_USER).then_some(user)
    }

    pub fn has_submission_time(&self) -> bool {
        self.key.submitted > 0
    }

    /// Whether the key has a negative number in place of the unknown time of submission.
    fn has_placeholder_key(&self) -> bool {
        self.key.submitted < 0
    }

    /// Returns the start of the last run.
    fn start(&self) -> Option<UnixSeconds> {
        let (start, _) = self.submission.runs.entries().last()?;
        (*start != UNKNOWN_START).then_some(*start)
    }

    /// Returns the time of submission, or else the start, which is the nearest known time.
    pub fn date(&self) -> Option<UnixSeconds> {
        if self.has_submission_time() { Some(self.key.submitted) } else { self.start() }
    }

    /// Whether this is a compute element's record of a job that the compute element handed to Slurm.
    pub fn is_from_compute_element(&self) -> bool {
        self.description().is_some_and(|description| description.role == Role::Pilot)
    }

    /// Returns the suffix of a sibling's id. A sibling is a job that had the same id and time of submission as another
    /// job in a saved table, as the tasks of an array can.
    pub fn sibling_suffix(&self) -> Option<&str> {
        let (_, suffix) = self.key.scheduler_id.split_once('#')?;
        Some(suffix)
    }

    /// Whether the two records can have the same cluster and user. Saved output may lack the cluster, and may lack the
    /// user or have only the uid.
    pub fn may_have_same_owner(&self, other: &Record) -> bool {
        let cluster = &self.key.scheduler;
        let other_cluster = &other.key.scheduler;
        let cluster_matches =
            cluster.is_empty() || other_cluster.is_empty() || may_be_same_name(cluster, other_cluster);
        let user_matches = match (self.user(), other.user()) {
            (Some(user), Some(other_user)) => {
                let is_only_one_a_uid = user.starts_with("uid ") != other_user.starts_with("uid ");
                is_only_one_a_uid || may_be_same_name(user, other_user)
            }
            _ => true,
        };
        cluster_matches && user_matches
    }

    /// Whether `other` is the same record, read from another source. `self` must have the more complete key.
    pub fn is_same_record(&self, other: &Record) -> bool {
        (self.has_matching_times(other) || self.is_piece_of_same_run(other)) && self.may_have_same_owner(other)
    }

    fn has_matching_times(&self, other: &Record) -> bool {
        if self.key.submitted == other.key.submitted {
            return true;
        }
        let Some(other_date) = other.date() else { return self.date().is_some() };
        if let Some(start) = self.start() {
            return other.start() == Some(start);
        }
        // This record has only the time of submission, and the other record has only the start.
        let wait_seconds = other_date.saturating_sub(self.key.submitted);
        self.has_submission_time() && other.has_placeholder_key() && (0..ID_REUSE_SECONDS).contains(&wait_seconds)
    }

    fn is_piece_of_same_run(&self, other: &Record) -> bool {
        other.has_placeholder_key()
            && (truncated_runs::continues_in(&self.submission, &other.submission)
                || truncated_runs::continues_in(&other.submission, &self.submission))
    }

    /// Whether `next` is a requeue of this record's job, and not another job that got the same id.
    pub fn is_requeued_as(&self, next: &Record) -> bool {
        let Some(status) = value(&self.submission.status) else { return false };
        if !self.may_have_same_owner(next) {
            return false;
        }
        let last_activity = status.since.or_else(|| self.date());
        let gap_seconds = next.date().zip(last_activity).map(|(next_date, last)| next_date.saturating_sub(last));
        let may_be_within = |max_seconds: i64| gap_seconds.is_none_or(|gap| gap <= max_seconds);

        if status.has_verdict(State::Evicted) {
            return may_be_within(ID_REUSE_SECONDS);
        }
        if matches!(status.keyword.as_deref(), Some("NODE_FAIL" | "PREEMPTED" | "BOOT_FAIL")) {
            let max_seconds =
                if next.has_submission_time() { REQUEUE_AFTER_FAULT_SECONDS } else { MAX_QUEUE_WAIT_SECONDS };
            return may_be_within(max_seconds);
        }
        let has_same_name = match (self.description(), next.description()) {
            (Some(first), Some(second)) => is_same_name(first.name.as_deref(), second.name.as_deref()),
            (first, second) => first.is_none() && second.is_none(),
        };
        if !has_same_name {
            return false;
        }
        if status.phase.has_recorded_end() {
            return gap_seconds.is_some_and(|gap| gap <= REQUEUE_AFTER_END_SECONDS);
        }
        // The end of this record was never seen, so the job may have run for as long as its time limit.
        let time_limit = self.description().and_then(|description| description.request.wall_seconds).unwrap_or(0);
        may_be_within(time_limit.clamp(MAX_QUEUE_WAIT_SECONDS, ID_REUSE_SECONDS))
    }
}

/// Whether two names can be the same. A fixed-width table truncates a long name, and ends it with `+`.
fn may_be_same_name(first: &str, second: &str) -> bool {
    let is_truncation =
        |truncated: &str, full: &str| truncated.strip_suffix('+').is_some_and(|prefix| full.starts_with(prefix));
    first == second || is_truncation(first, second) || is_truncation(second, first)
}

/// Compares two job names. Release 0.1.0 stored a byte that is not UTF-8 as Latin-1, where a later record has U+FFFD.
fn is_same_name(first: Option<&str>, second: Option<&str>) -> bool {
    let (Some(first), Some(second)) = (first, second) else { return first == second };
    if first.contains(char::REPLACEMENT_CHARACTER) || second.contains(char::REPLACEMENT_CHARACTER) {
        return first.chars().filter(char::is_ascii).eq(second.chars().filter(char::is_ascii));
    }
    first == second
}

#[cfg(test)]
mod tests {
    use super::is_same_name;

    #[test]
    fn a_name_in_latin1_matches_its_lossy_form_and_no_other() {
        assert!(is_same_name(Some("Zürich"), Some("Z\u{fffd}rich")));
        assert!(!is_same_name(Some("Zürich"), Some("Zärich")));
        assert!(!is_same_name(Some("Genève"), Some("Z\u{fffd}rich")));
    }
}
