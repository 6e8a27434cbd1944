//! Documents. A document holds all the facts about one job, and is the unit of merging.

use std::borrow::Cow;
use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::UnixSeconds;
use crate::attempt::Attempt;
pub use crate::encoding::{FormatError, decode, encode};
use crate::facts::{Description, JobFacts, JobKey, Phase, Role, Submission, SubmissionKey, Submissions};
pub use crate::ids::{JobId, Provenance, digest};
use crate::merge::{Merge, MergeMap, value};
use crate::tombstone::Tombstone;

/// The version of a stored document, which is its first byte.
const FORMAT: u8 = 2;

/// All that is known about one job.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Document {
    pub origin: String,
    pub key: JobKey,
    /// The facts, kept apart by provenance, so that withdrawing an import leaves exactly the facts from elsewhere.
    pub layers: MergeMap<Provenance, Submissions>,
    /// What is left of the submissions that have expired or been erased.
    #[serde(rename = "remains")]
    pub tombstone: Option<Tombstone>,
    /// The scheduler jobs that another origin reported first, and that count under that origin.
    #[serde(default)]
    pub duplicates: BTreeSet<Duplicate>,
}

/// A scheduler job that counts under another origin.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Duplicate {
    pub scheduler_id: String,
    /// The time of submission, or 0 if unknown, as in [`Attempt::submitted`].
    pub submitted: UnixSeconds,
    /// The origin under which the job counts.
    #[serde(rename = "of")]
    pub counted_origin: String,
    /// Whether the document's own origin reported the job first. `counted_origin` then took the job over while no agent
    /// of this origin was reporting it.
    pub was_first: bool,
}

impl Duplicate {
    /// Whether `attempt` belongs to this scheduler job.
    pub fn matches_attempt(&self, attempt: &Attempt) -> bool {
        self.scheduler_id == attempt.scheduler_id && self.submitted == attempt.submitted
    }
}

impl Merge for Document {
    /// Merges in another copy of the same job's document.
    fn merge(&mut self, other: Document) {
        if !other.layers.is_empty() {
            self.key = other.key;
        }
        if other.origin > self.origin {
            self.origin = other.origin;
        }
        self.layers.merge(other.layers);
        self.duplicates.extend(other.duplicates);
        if let Some(other_tombstone) = other.tombstone {
            self.tombstone.get_or_insert_with(|| other_tombstone.clone()).merge(other_tombstone);
        }
        self.apply_tombstone();
    }
}

impl Document {
    /// Merges in facts about this document's job.
    pub fn add(&mut self, origin: &str, provenance: &Provenance, facts: JobFacts) {
        origin.clone_into(&mut self.origin);
        self.key = facts.key;
        self.layers.add(provenance.clone(), facts.submissions);
        self.apply_tombstone();
    }

    /// Deletes the submissions that the tombstone covers, and records their provenance in the tombstone.
    pub(crate) fn apply_tombstone(&mut self) {
        let Some(tombstone) = &mut self.tombstone else { return };
        self.layers.retain(|provenance, layer| {
            layer.retain(|key, submission| {
                let is_covered = key.submitted <= tombstone.refused_through;
                if is_covered && submission.description.is_some() {
                    tombstone.provenances.insert(provenance.clone());
                }
                !is_covered
            });
            !layer.is_empty()
        });
        if self.layers.is_empty() {
            self.key = JobKey::default();
            self.duplicates.clear();
        }
    }

    /// Removes all that came from `provenance`, and returns whether there was anything. If no job is left, the key is
    /// cleared too, so that the document names no person.
    pub fn withdraw(&mut self, provenance: &Provenance) -> bool {
        let had_layer = self.layers.remove(provenance);
        // Without a description, a footprint or a lost status does not make a job.
        if had_layer && self.layer_entries().all(|(_, submission)| submission.description.is_none()) {
            self.key = JobKey::default();
            self.layers = MergeMap::default();
            self.duplicates.clear();
        }
        let was_in_tombstone = self.withdraw_from_tombstone(provenance);
        if self.layers.is_empty() && self.tombstone.is_none() {
            self.origin.clear();
        }
        had_layer || was_in_tombstone
    }

    /// Removes `provenance` from the tombstone, and returns whether the tombstone listed it.
    fn withdraw_from_tombstone(&mut self, provenance: &Provenance) -> bool {
        let Some(tombstone) = &mut self.tombstone else { return false };
        if !tombstone.provenances.remove(provenance) {
            return false;
        }
        if tombstone.provenances.is_empty() {
            tombstone.usage_records.clear();
            if !tombstone.is_erased {
                self.tombstone = None;
            }
        }
        true
    }

    /// Returns the submissions of every layer, unmerged. A submission appears once for each layer that has it.
    pub(crate) fn layer_entries(&self) -> impl Iterator<Item = &(SubmissionKey, Submission)> {
        self.layers.values().flat_map(MergeMap::entries)
    }

    /// Returns the submissions of all layers, merged.
    pub fn submissions(&self) -> Cow<'_, Submissions> {
        if let [(_, only_layer)] = self.layers.entries() {
            return Cow::Borrowed(only_layer);
        }
        let mut merged = Submissions::default();
        for layer in self.layers.values() {
            merged.merge(layer.clone());
        }
        Cow::Owned(merged)
    }

    /// Returns facts that mark as lost each unfinished scheduler job for which `is_gone` is true.
    ///
    /// A lost status keeps the version of the job's last status, and wins only a tie. Any later status of the job
    /// therefore replaces the lost status, even if the later status shows no change.
    ///
    /// `last_seen` takes a provenance and the time at which a job's status last changed. It returns the time up to
    /// which that provenance confirmed that the job was queued.
    pub fn lost_facts(
        &self,
        is_gone: impl Fn(&SubmissionKey) -> bool,
        last_seen: impl Fn(&Provenance, Option<UnixSeconds>) -> Option<UnixSeconds>,
    ) -> Option<JobFacts> {
        let mut lost_submissions = Vec::new();
        for (key, submission) in self.submissions().entries() {
            let Some(status) = &submission.status else { continue };
            if !is_gone(key) || !status.value.is_unfinished() {
                continue;
            }
            let provenances = self.provenances_with_status(key);
            let mut lost_status = status.clone();
            lost_status.value.phase = Phase::Lost;
            lost_status.value.last_seen =
                provenances.filter_map(|provenance| last_seen(provenance, status.value.since)).max();
            lost_submissions.push((key.clone(), Submission { status: Some(lost_status), ..Submission::default() }));
        }
        if lost_submissions.is_empty() {
            return None;
        }
        Some(JobFacts { key: self.key.clone(), submissions: lost_submissions.into() })
    }

    /// Returns the provenance of each layer that has a status for the submission `key`.
    fn provenances_with_status(&self, key: &SubmissionKey) -> impl Iterator<Item = &Provenance> {
        let has_status = move |layer: &Submissions| {
            layer.entries().iter().any(|(other_key, submission)| other_key == key && submission.status.is_some())
        };
        self.layers.entries().iter().filter(move |(_, layer)| has_status(layer)).map(|(provenance, _)| provenance)
    }

    pub fn is_manager(&self) -> bool {
        let mut descriptions = self.layer_entries().filter_map(|(_, submission)| value(&submission.description));
        descriptions.any(|description| description.role == Role::Manager)
    }

    /// Whether the job is work, is not a duplicate, and has neither expired nor been withdrawn.
    pub fn counts_as_job(&self) -> bool {
        let is_work = |submission: &Submission| value(&submission.description).is_none_or(Description::is_work);
        !self.layers.is_empty() && self.duplicates.is_empty() && self.submissions().values().all(is_work)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        encode(FORMAT, self)
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, FormatError> {
        decode(FORMAT, bytes)
    }
}
