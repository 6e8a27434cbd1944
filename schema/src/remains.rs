//! What is left of a job that has expired or been erased: its usage, and the word that its facts are not to come back.
//!
//! These types are stored by position, and the rules for changing [`crate::facts`] hold.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::UnixSeconds;
use crate::attempt::{Attempt, Span, State};
use crate::derive::plausibility::has_impossible_cpu_time;
use crate::document::Provenance;
use crate::facts::{Description, Resources, Role};
use crate::merge::Merge;
use crate::time::Watermarks;

/// Stands for everyone whose name has been dropped.
pub const ANONYMOUS_USER: &str = "(anonymous)";

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Tombstone {
    /// Facts about a scheduler job that was submitted by then are refused.
    pub through: UnixSeconds,
    /// Its owner was erased, so not even a withdrawal lets it come back.
    pub is_erased: bool,
    /// All who have supplied the job. The usage goes when the last is withdrawn.
    pub suppliers: BTreeSet<Provenance>,
    pub stays: Vec<UsageRecord>,
}

/// One attempt's time on machines, with what usage is added up by.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct UsageRecord {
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
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Person {
    pub user: String,
    pub subject: Option<String>,
    pub token_subject: Option<String>,
}

impl Person {
    pub fn of(description: &Description) -> Person {
        let Description { user, subject, token_subject, .. } = description;
        Person { user: user.clone(), subject: subject.clone(), token_subject: token_subject.clone() }
    }
}

impl UsageRecord {
    /// `None` for an attempt that counts in no usage. One that is open counts up to its scheduler's clock.
    pub fn of(attempt: Attempt, clocks: &Watermarks) -> Option<UsageRecord> {
        let Attempt { description, request, mut run, false_starts, .. } = attempt;
        if attempt.is_open {
            let times = attempt.started.zip(clocks.get(&(attempt.origin, attempt.scheduler.clone())));
            run = times.map(|(start, clock)| Span { start, seconds: clock.saturating_sub(start).max(0) });
        }
        let counts = description.is_work() && run.or(false_starts).is_some();
        counts.then(|| UsageRecord {
            person: Some(Person::of(&description)),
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
            cpus: request.cpus,
            gpus: request.gpus,
            nodes: request.nodes,
            submitted: attempt.submitted,
            updated: attempt.updated,
            run,
            false_starts,
            cpu_millis: attempt.cpu_millis.filter(|_| !attempt.is_open),
            is_implausible: attempt.is_implausible,
            checkpointed_seconds: attempt.checkpointed_seconds,
            is_on_own_machines: attempt.is_on_own_machines,
        })
    }

    /// A group or a project that goes by the person's name goes with it.
    pub fn drop_name(&mut self) {
        let Some(Person { user, .. }) = self.person.take() else { return };
        for name in [&mut self.group, &mut self.project] {
            name.take_if(|name| name.rsplit('.').next() == Some(&user) || *name == user);
        }
    }

    /// An attempt that gives the same usage.
    pub fn attempt(&self, job_id: &str, origin: &str) -> Attempt {
        let stay = self.clone();
        let Person { user, subject, token_subject } =
            stay.person.unwrap_or(Person { user: ANONYMOUS_USER.into(), subject: None, token_subject: None });
        let attempt = Attempt {
            job_id: job_id.into(),
            origin: origin.into(),
            scheduler: stay.scheduler,
            description: Description {
                user,
                subject,
                token_subject,
                group: stay.group,
                project: stay.project,
                vo: stay.vo,
                partition: stay.partition,
                role: stay.role,
                ..Description::default()
            },
            site: stay.site,
            state: stay.state,
            exit_code: stay.exit_code,
            signal: stay.signal,
            request: Resources { cpus: stay.cpus, gpus: stay.gpus, nodes: stay.nodes, ..Resources::default() },
            submitted: stay.submitted,
            updated: stay.updated,
            run: stay.run,
            false_starts: stay.false_starts,
            cpu_millis: stay.cpu_millis,
            is_implausible: stay.is_implausible,
            checkpointed_seconds: stay.checkpointed_seconds,
            is_on_own_machines: stay.is_on_own_machines,
            ..Attempt::default()
        };
        Attempt { has_impossible_cpu_time: has_impossible_cpu_time(&attempt), ..attempt }
    }
}

impl Tombstone {
    pub fn names(&self) -> usize {
        self.stays.iter().filter(|stay| stay.person.is_some()).count()
    }
}

impl Merge for Tombstone {
    /// The later one is kept, or else the one that has forgotten more. An erasure in either holds.
    fn merge(&mut self, mut other: Tombstone) {
        let progress = |it: &Tombstone| (it.through, Reverse(it.stays.len()), Reverse(it.names()));
        if (progress(&other), &other.stays) > (progress(self), &self.stays) {
            std::mem::swap(self, &mut other);
        }
        if other.is_erased {
            self.is_erased = true;
            self.stays.iter_mut().filter(|stay| stay.submitted <= other.through).for_each(UsageRecord::drop_name);
        }
        self.suppliers.extend(other.suppliers);
    }
}
