//! The people who have been erased. Neither an agent nor a restore can bring their jobs back.

use std::collections::HashMap;

use gridscope_auth::{account_name, fingerprint, split_account_name, subject_key};
use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::Batch;
use gridscope_schema::merge::value;
use gridscope_schema::tombstone::Person;
use gridscope_store::deletion_log::PERSON;
use gridscope_store::renames::Renames;
use gridscope_store::{RecordStore, Result, deletion_log};

/// Returns the deletion log's key for a credential's subject or for an [`account_name`].
///
/// The key holds only a hash of the name. All spellings of one certificate's subject have the same hash.
pub fn person_key(name: &str) -> String {
    let is_certificate_subject = name.starts_with('/');
    let hash = if is_certificate_subject { subject_key(name) } else { fingerprint(name) };
    format!("{PERSON}{hash}")
}

/// A set of erased people. What a person created up to the time of their erasure is erased, and later jobs are not.
#[derive(Clone, Default)]
pub struct ErasedPeople {
    /// The time of each erasure, by the person's key in the deletion log.
    erased_at: HashMap<String, UnixSeconds>,
    /// An account's key is a hash, which includes the name that the origin had at the time of the erasure. Each former
    /// name must therefore be tried.
    renames: Renames,
}

impl ErasedPeople {
    /// Returns everyone who is in the deletion log.
    pub async fn read(store: &dyn RecordStore) -> Result<ErasedPeople> {
        let erased_at = deletion_log::list(store, PERSON).await?.into_iter().collect();
        Ok(ErasedPeople { erased_at, renames: Renames::read(store).await? })
    }

    /// Returns a set of only these people, which covers everything that they created at any time.
    pub async fn from_names(store: &dyn RecordStore, names: &[String]) -> Result<ErasedPeople> {
        let erased_at = names.iter().map(|name| (person_key(name), i64::MAX)).collect();
        Ok(ErasedPeople { erased_at, renames: Renames::read(store).await? })
    }

    pub fn is_empty(&self) -> bool {
        self.erased_at.is_empty()
    }

    /// Whether an erasure covers what a subject or an [`account_name`] created at `created_at`.
    pub fn covers(&self, name: &str, created_at: UnixSeconds) -> bool {
        if self.is_empty() {
            return false;
        }
        let Some((origin, user)) = split_account_name(name) else {
            return self.covers_exact_name(name, created_at);
        };
        let mut origin_names = self.renames.all_names(origin);
        origin_names.any(|origin_name| self.covers_exact_name(&account_name(origin_name, user), created_at))
    }

    fn covers_exact_name(&self, name: &str, created_at: UnixSeconds) -> bool {
        self.erased_at.get(&person_key(name)).is_some_and(|erased_at| created_at <= *erased_at)
    }

    /// Whether an erasure covers what an account created at `created_at`.
    pub fn covers_account(&self, origin: &str, user: &str, created_at: UnixSeconds) -> bool {
        self.covers(&account_name(origin, user), created_at)
    }

    /// Whether an erasure covers a job, by its owner's account, certificate subject or token subject.
    pub fn covers_owner(&self, origin: &str, owner: &Person, submitted: UnixSeconds) -> bool {
        let mut subjects = owner.subject.iter().chain(&owner.token_subject);
        self.covers_account(origin, &owner.user, submitted) || subjects.any(|subject| self.covers(subject, submitted))
    }

    /// Removes the erased scheduler jobs and their archived series from a batch.
    pub fn remove_from_batch(&self, origin: &str, batch: &mut Batch) {
        if self.is_empty() {
            return;
        }
        batch.jobs.retain_mut(|job| {
            job.submissions.retain(|key, submission| {
                let is_erased = match value(&submission.description) {
                    Some(description) => {
                        self.covers_owner(origin, &Person::from_description(description), key.submitted)
                    }
                    None => self.covers_account(origin, &job.key.owner, key.submitted),
                };
                !is_erased
            });
            !job.submissions.entries().is_empty()
        });
        batch.archived_series.retain(|series| !self.covers_account(origin, &series.job.owner, series.start));
    }
}
