//! The people who have been erased. Neither an agent nor a restore brings their jobs back.

use std::collections::HashMap;

use gridscope_auth::{account_name, fingerprint, split_account_name, subject_key};
use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::Batch;
use gridscope_schema::facts::JobFacts;
use gridscope_schema::merge::value;
use gridscope_schema::tombstone::Person;
use gridscope_store::deletion_log::PERSON;
use gridscope_store::renames::Renames;
use gridscope_store::{RecordStore, Result, deletion_log};

/// For a subject, or an [`account_name`]. It holds only a hash, which is the same for a certificate's several spellings.
pub fn person(name: &str) -> String {
    format!("{PERSON}{}", if name.starts_with('/') { subject_key(name) } else { fingerprint(name) })
}

/// The people who have been erased.
#[derive(Clone, Default)]
pub struct Erased {
    /// When, by their keys.
    people: HashMap<String, UnixSeconds>,
    /// A key is a hash, so it keeps the name that the account's origin had at the time.
    renames: Renames,
}

impl Erased {
    pub async fn read(store: &dyn RecordStore) -> Result<Erased> {
        let people = deletion_log::list(store, PERSON).await?.into_iter().collect();
        Ok(Erased { people, renames: Renames::read(store).await? })
    }

    /// These people alone, with all that they have ever made.
    pub async fn named(store: &dyn RecordStore, names: &[String]) -> Result<Erased> {
        let people = names.iter().map(|name| (person(name), i64::MAX)).collect();
        Ok(Erased { people, renames: Renames::read(store).await? })
    }

    pub fn is_empty(&self) -> bool {
        self.people.is_empty()
    }

    /// Whether what was made under this name at that time is erased.
    pub fn has(&self, name: &str, made: UnixSeconds) -> bool {
        let has = |name: &str| self.people.get(&person(name)).is_some_and(|until| made <= *until);
        match split_account_name(name) {
            _ if self.is_empty() => false,
            Some((origin, user)) => self.renames.all_names(origin).any(|origin| has(&account_name(origin, user))),
            None => has(name),
        }
    }

    pub fn has_account(&self, origin: &str, user: &str, made: UnixSeconds) -> bool {
        self.has(&account_name(origin, user), made)
    }

    pub fn has_owner(
        &self,
        origin: &str,
        Person { user, subject, token_subject }: &Person,
        submitted: UnixSeconds,
    ) -> bool {
        self.has_account(origin, user, submitted)
            || [subject, token_subject].into_iter().flatten().any(|it| self.has(it, submitted))
    }

    /// Takes out the scheduler jobs that are theirs.
    pub fn screen(&self, origin: &str, batch: &mut Batch) {
        if self.is_empty() {
            return;
        }
        batch.jobs.retain_mut(|JobFacts { key: job, submissions }| {
            submissions.retain(|key, submission| match value(&submission.description) {
                Some(description) => !self.has_owner(origin, &Person::from_description(description), key.submitted),
                None => !self.has_account(origin, &job.owner, key.submitted),
            });
            !submissions.entries().is_empty()
        });
        batch.archived_series.retain(|run| !self.has_account(origin, &run.job.owner, run.start));
    }
}
