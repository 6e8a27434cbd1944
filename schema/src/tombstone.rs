//! Tombstones. A tombstone keeps the usage of an expired or erased job, and stops the job's facts from coming back.
//!
//! These types are stored by position. Follow the rules in [`crate::facts`] when changing them.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::attempt::{Attempt, Span, State};
use crate::facts::{Accounting, Description, Resources, Role};
use crate::ids::Provenance;
use crate::merge::Merge;
use crate::time::Watermarks;
use crate::{UnixSeconds, applications, plausibility};

/// The user of every anonymised usage record.
pub const ANONYMOUS_USER: &str = "(anonymous)";

/// What is left of a job that has expired or been erased.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Tombstone {
    /// Facts about a scheduler job that was submitted at or before this time are refused.
    #[serde(rename = "through")]
    pub refused_through: UnixSeconds,
    /// Whether the job's owner was erased. The tombstone then outlasts even a withdrawal, so the job cannot come back.
    pub is_erased: bool,
    /// Every provenance that has reported the job. The usage records are deleted when the last of them is withdrawn.
    #[serde(rename = "suppliers")]
    pub provenances: BTreeSet<Provenance>,
    #[serde(rename = "stays")]
    pub usage_records: Vec<UsageRecord>,
}

impl Tombstone {
    /// Returns the number of usage records that still name a person.
    pub fn named_record_count(&self) -> usize {
        self.usage_records.iter().filter(|record| record.person.is_some()).count()
    }

    /// Returns the key by which a merge chooses a tombstone. The later `refused_through` wins. In a tie, the tombstone
    /// with fewer usage records wins, and then the one with fewer records that name a person.
    fn merge_priority(&self) -> impl Ord + '_ {
        (
            self.refused_through,
            Reverse(self.usage_records.len()),
            Reverse(self.named_record_count()),
            &self.usage_records,
        )
    }
}

impl Merge for Tombstone {
    /// Keeps the tombstone with the higher priority. An erasure in either tombstone applies to the result.
    fn merge(&mut self, mut other: Tombstone) {
        if other.merge_priority() > self.merge_priority() {
            std::mem::swap(self, &mut other);
        }
        if other.is_erased {
            self.is_erased = true;
            for record in &mut self.usage_records {
                if record.submitted <= other.refused_through {
                    record.anonymise();
                }
            }
        }
        self.provenances.extend(other.provenances);
    }
}

/// The time that one attempt spent on machines, with the fields by which usage is grouped.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct UsageRecord {
    /// `None` once the record is anonymised.
    pub person: Option<Person>,
    pub group: Option<String>,
    pub project: Option<String>,
    pub vo: Option<String>,
    pub partition: Option<String>,
    pub role: Role,
    pub scheduler: String,
    pub site: Option<String>,
    pub state: State,
    pub exit_code: Option<i64>,
    pub signal: Option<i64>,
    pub cpus: Option<u32>,
    pub gpus: Option<u32>,
    pub nodes: Option<u32>,
    pub submitted: UnixSeconds,
    pub updated: UnixSeconds,
    pub run: Option<Span>,
    pub false_starts: Option<Span>,
    pub cpu_millis: Option<i64>,
    pub is_implausible: bool,
    #[serde(default)]
    pub checkpointed_seconds: Option<i64>,
    #[serde(default)]
    pub is_on_own_machines: bool,
    #[serde(default)]
    pub qos: Option<String>,
    #[serde(default)]
    pub billing: Option<u32>,
    #[serde(default)]
    pub energy_joules: Option<i64>,
    #[serde(default)]
    pub application: Option<String>,
}

/// The fields of a job that identify a person.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Person {
    pub user: String,
    pub subject: Option<String>,
    pub token_subject: Option<String>,
}

impl Person {
    pub fn from_description(description: &Description) -> Person {
        Person {
            user: description.user.clone(),
            subject: description.subject.clone(),
            token_subject: description.token_subject.clone(),
        }
    }

    fn anonymous() -> Person {
        Person { user: ANONYMOUS_USER.into(), subject: None, token_subject: None }
    }
}

/// Returns the run of an open attempt, up to its scheduler's watermark.
fn open_run(attempt: &Attempt, watermarks: &Watermarks) -> Option<Span> {
    let start = attempt.started?;
    let watermark = watermarks.get(&(attempt.origin.clone(), attempt.scheduler.clone()))?;
    Some(Span { start, seconds: watermark.saturating_sub(start).max(0) })
}

impl UsageRecord {
    /// Returns the usage of `attempt`, or `None` if the attempt counts in no usage. An open attempt counts up to its
    /// scheduler's watermark.
    pub fn from_attempt(attempt: Attempt, watermarks: &Watermarks) -> Option<UsageRecord> {
        let run = if attempt.is_open { open_run(&attempt, watermarks) } else { attempt.run };
        let was_on_machine = run.is_some() || attempt.false_starts.is_some();
        let application = applications::of_attempt(&attempt).map(String::from);
        let energy_joules = attempt.energy_joules();
        let description = attempt.description;
        if !description.is_work() || !was_on_machine {
            return None;
        }
        Some(UsageRecord {
            person: Some(Person::from_description(&description)),
            group: description.group,
            project: description.project,
            vo: description.vo,
            partition: description.partition,
            role: description.role,
            scheduler: attempt.scheduler,
            site: attempt.site,
            state: attempt.state,
            exit_code: attempt.exit_code,
            signal: attempt.signal,
            cpus: attempt.request.cpus,
            gpus: attempt.request.gpus,
            nodes: attempt.request.nodes,
            submitted: attempt.submitted,
            updated: attempt.updated,
            run,
            false_starts: attempt.false_starts,
            cpu_millis: if attempt.is_open { None } else { attempt.cpu_millis },
            is_implausible: attempt.is_implausible,
            checkpointed_seconds: attempt.checkpointed_seconds,
            is_on_own_machines: attempt.is_on_own_machines,
            qos: description.qos,
            billing: attempt.request.billing,
            energy_joules,
            application,
        })
    }

    /// Removes the person from the record, and also a group or project that is named after the person.
    pub fn anonymise(&mut self) {
        let Some(Person { user, .. }) = self.person.take() else { return };
        let is_named_after_user = |name: &mut String| name.rsplit('.').next() == Some(&user) || *name == user;
        self.group.take_if(is_named_after_user);
        self.project.take_if(is_named_after_user);
    }

    /// Returns an attempt that has the same usage as this record.
    pub fn to_attempt(&self, job_id: &str, origin: &str) -> Attempt {
        let record = self.clone();
        let person = record.person.unwrap_or_else(Person::anonymous);
        let description = Description {
            user: person.user,
            subject: person.subject,
            token_subject: person.token_subject,
            group: record.group,
            project: record.project,
            vo: record.vo,
            partition: record.partition,
            role: record.role,
            qos: record.qos,
            application: record.application,
            ..Description::default()
        };
        let mut attempt = Attempt {
            job_id: job_id.into(),
            origin: origin.into(),
            scheduler: record.scheduler,
            description,
            site: record.site,
            state: record.state,
            exit_code: record.exit_code,
            signal: record.signal,
            request: Resources {
                cpus: record.cpus,
                gpus: record.gpus,
                nodes: record.nodes,
                billing: record.billing,
                ..Resources::default()
            },
            accounting: Accounting { energy_joules: record.energy_joules, ..Accounting::default() },
            submitted: record.submitted,
            updated: record.updated,
            run: record.run,
            false_starts: record.false_starts,
            cpu_millis: record.cpu_millis,
            is_implausible: record.is_implausible,
            checkpointed_seconds: record.checkpointed_seconds,
            is_on_own_machines: record.is_on_own_machines,
            ..Attempt::default()
        };
        attempt.has_impossible_cpu_time = plausibility::has_impossible_cpu_time(&attempt);
        attempt
    }
}
