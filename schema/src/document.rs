//! The unit of merging: all that is known of one job.

use std::borrow::Cow;
use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::attempt::Attempt;
use crate::facts::{Description, JobFacts, JobKey, Phase, Role, Submission, SubmissionKey, Submissions};
use crate::merge::{Keyed, Merge, value};
use crate::remains::{Tombstone, UsageRecord};
use crate::time::Watermarks;
use crate::{UnixSeconds, derive};

/// The version of a stored document. It is the document's first byte.
const FORMAT: u8 = 2;

/// Who supplied some facts: the origin's agent (`None`), or an import, by its id.
pub type Provenance = Option<String>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Document {
    pub origin: String,
    pub key: JobKey,
    /// Kept apart, so that withdrawing an import leaves exactly what the others supplied.
    pub layers: Keyed<Provenance, Submissions>,
    #[serde(default)]
    pub remains: Option<Tombstone>,
    /// The scheduler jobs that another origin reported first, and that count there.
    #[serde(default)]
    pub duplicates: BTreeSet<Duplicate>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Duplicate {
    pub scheduler_id: String,
    /// As in [`Attempt::submitted`].
    pub submitted: UnixSeconds,
    /// The origin under which it counts.
    pub of: String,
    /// This origin reported the job first, and handed it over while it had no agent.
    pub was_first: bool,
}

impl Duplicate {
    pub fn is_about(&self, attempt: &Attempt) -> bool {
        self.scheduler_id == attempt.scheduler_id && self.submitted == attempt.submitted
    }
}

/// For two copies of one job's document.
impl Merge for Document {
    fn merge(&mut self, other: Document) {
        if !other.layers.entries().is_empty() {
            self.key = other.key;
        }
        self.origin = other.origin.max(std::mem::take(&mut self.origin));
        self.layers.merge(other.layers);
        self.duplicates.extend(other.duplicates);
        if let Some(remains) = other.remains {
            self.remains.get_or_insert_with(|| remains.clone()).merge(remains);
        }
        self.drop_forgotten();
    }
}

#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    #[error("it has format {0}, which needs a newer gridscope")]
    Newer(u8),
    #[error("it is damaged: {0}")]
    Damaged(String),
}

/// A version byte, then MessagePack with fields by position.
pub fn encode(format: u8, value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(1024);
    bytes.push(format);
    rmp_serde::encode::write(&mut bytes, value).expect("plain data always encodes");
    bytes
}

pub fn decode<'a, T: Deserialize<'a>>(format: u8, bytes: &'a [u8]) -> Result<T, FormatError> {
    match bytes.split_first() {
        Some((&found, _)) if found > format => Err(FormatError::Newer(found)),
        Some((_, body)) => rmp_serde::from_slice(body).map_err(|error| FormatError::Damaged(error.to_string())),
        None => Err(FormatError::Damaged("it is empty".into())),
    }
}

impl Document {
    /// Merges in facts about this document's job.
    pub fn add(&mut self, origin: &str, supplier: &Provenance, facts: JobFacts) {
        origin.clone_into(&mut self.origin);
        self.key = facts.key;
        self.layers.add(supplier.clone(), facts.submissions);
        self.drop_forgotten();
    }

    fn drop_forgotten(&mut self) {
        let Some(Tombstone { through, suppliers, .. }) = &mut self.remains else { return };
        self.layers.retain(|supplier, layer| {
            layer.retain(|key, submission| {
                let is_gone = key.submitted <= *through;
                suppliers.extend((is_gone && submission.description.is_some()).then(|| supplier.clone()));
                !is_gone
            });
            !layer.entries().is_empty()
        });
        if self.layers.entries().is_empty() {
            self.key = JobKey::default();
            self.duplicates.clear();
        }
    }

    /// Keeps only the usage of what is known now, and refuses those facts from then on.
    pub fn reduce_to_usage(&mut self, clocks: &Watermarks) {
        let attempts = derive::attempts(self);
        let submitted =
            self.layers.entries().iter().flat_map(|(_, layer)| layer.entries()).map(|(key, _)| key.submitted);
        // Saved output may have lacked the time of submission, which a later record then has.
        let times = submitted.chain(attempts.iter().map(|attempt| attempt.updated));
        let remains = self.remains.get_or_insert_default();
        remains.through = times.fold(remains.through, i64::max);
        remains.stays.extend(attempts.into_iter().filter_map(|attempt| UsageRecord::of(attempt, clocks)));
        self.drop_forgotten();
    }

    /// Returns whether `supplier` had supplied anything. A document with nothing left names no one.
    pub fn withdraw(&mut self, supplier: &Provenance) -> bool {
        let was_supplier = self.layers.remove(supplier);
        // A footprint alone, or the word that a job is lost, is no job.
        let mut left = self.layers.entries().iter().flat_map(|(_, layer)| layer.entries());
        if was_supplier && left.all(|(_, submission)| submission.description.is_none()) {
            (self.key, self.layers, self.duplicates) = Default::default();
        }
        let mut had_remains = false;
        if let Some(remains) = self.remains.as_mut().filter(|remains| remains.suppliers.contains(supplier)) {
            had_remains = true;
            remains.suppliers.remove(supplier);
            if remains.suppliers.is_empty() {
                remains.stays.clear();
                self.remains.take_if(|remains| !remains.is_erased);
            }
        }
        if self.layers.entries().is_empty() && self.remains.is_none() {
            self.origin.clear();
        }
        was_supplier || had_remains
    }

    pub fn submissions(&self) -> Cow<'_, Submissions> {
        if let [(_, only)] = self.layers.entries() {
            return Cow::Borrowed(only);
        }
        let mut all = Submissions::default();
        self.layers.entries().iter().for_each(|(_, layer)| all.merge(layer.clone()));
        Cow::Owned(all)
    }

    /// The fact that the unfinished scheduler jobs which `is_gone` picks are lost. It keeps the version of their
    /// last status and wins only the tie, so any later reading of a job outranks it, even one that shows no change.
    ///
    /// `last_seen` gives the time up to which a supplier vouched for a scheduler job, from when its status last changed.
    pub fn lost(
        &self,
        is_gone: impl Fn(&SubmissionKey) -> bool,
        last_seen: impl Fn(&Provenance, Option<UnixSeconds>) -> Option<UnixSeconds>,
    ) -> Option<JobFacts> {
        let lose = |(key, submission): &(SubmissionKey, Submission)| {
            let mut status = submission.status.clone().filter(|_| is_gone(key))?;
            let has_status =
                |(known, submission): &(SubmissionKey, Submission)| known == key && submission.status.is_some();
            let layers = self.layers.entries().iter().filter(|(_, layer)| layer.entries().iter().any(has_status));
            status.value.last_seen = layers.filter_map(|(supplier, _)| last_seen(supplier, status.value.since)).max();
            let is_unfinished = status.value.is_unfinished();
            status.value.phase = Phase::Lost;
            let submission = Submission { status: Some(status), ..Submission::default() };
            is_unfinished.then(|| (key.clone(), submission))
        };
        let lost: Vec<_> = self.submissions().entries().iter().filter_map(lose).collect();
        (!lost.is_empty()).then(|| JobFacts { key: self.key.clone(), submissions: lost.into() })
    }

    pub fn is_manager(&self) -> bool {
        let mut submissions = self.layers.entries().iter().flat_map(|(_, layer)| layer.entries());
        submissions.any(|(_, submission)| value(&submission.description).is_some_and(|it| it.role == Role::Manager))
    }

    /// The job is work and no duplicate, and has neither expired nor been withdrawn.
    pub fn counts_as_job(&self) -> bool {
        let is_work = |submission: &Submission| value(&submission.description).is_none_or(Description::is_work);
        !self.layers.entries().is_empty()
            && self.duplicates.is_empty()
            && self.submissions().entries().iter().all(|(_, submission)| is_work(submission))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        encode(FORMAT, self)
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, FormatError> {
        decode(FORMAT, bytes)
    }
}

/// Names a job everywhere. Its first half names the task, which keeps a task's jobs together in a store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(pub [u8; 16]);

impl JobId {
    pub fn new(origin: &str, key: &JobKey) -> Self {
        let task = digest(&[origin, &key.owner, &key.task]);
        let job = digest(&[origin, &key.owner, &key.task, &key.job]);
        JobId((u128::from(task) << 64 | u128::from(job)).to_be_bytes())
    }

    pub fn from_hex(text: &str) -> Option<Self> {
        u128::from_str_radix(text, 16).ok().map(|bits| JobId(bits.to_be_bytes()))
    }

    pub fn to_hex(self) -> String {
        let digit = |nibble: u8| char::from(b"0123456789abcdef"[usize::from(nibble)]);
        self.0.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]).collect()
    }
}

/// 64 bits that depend on each part and on where the parts divide.
pub fn digest(parts: &[&str]) -> u64 {
    let mut bytes = Vec::with_capacity(256);
    for part in parts {
        bytes.extend((part.len() as u32).to_le_bytes());
        bytes.extend(part.as_bytes());
    }
    let hash = blake3::hash(&bytes);
    hash.as_bytes().first_chunk().copied().map_or(0, u64::from_be_bytes)
}
