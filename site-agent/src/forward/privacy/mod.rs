//! Applies the `[privacy]` settings: drops fields, and replaces account names with pseudonyms.
//!
//! The settings are applied to every batch before it is spooled, so the spool holds nothing that may not leave the
//! site.

mod pseudonyms;
mod submissions;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use gridscope_schema::batch::Batch;
use gridscope_schema::document::digest;
use gridscope_schema::facts::{JobFacts, JobKey};
use gridscope_schema::merge::value;
use gridscope_schema::series::PROCESS_PREFIX;
use gridscope_schema::wire::{EncodedRecord, Record, Restrictions, restriction};

use self::pseudonyms::PseudonymKey;
use self::submissions::SubmissionRedactor;
use crate::settings::{JobField, PrivacySettings};
use crate::sources::node::exclusions::{WITHHELD, retain_jobs};

/// The fields that pseudonyms drop too, because they name people in ways that cannot be found and replaced.
const DROPPED_WITH_PSEUDONYMS: [JobField; 3] = [JobField::Subject, JobField::Logs, JobField::Requirements];

/// The `[privacy]` settings, validated and with their key loaded.
#[derive(Clone)]
pub struct Privacy {
    /// The fields in the `drop` setting.
    configured_fields: BTreeSet<JobField>,
    /// The fields in the `drop` setting, and those that pseudonyms imply.
    dropped_fields: BTreeSet<JobField>,
    key: Option<PseudonymKey>,
    sends_errors: bool,
}

impl Privacy {
    pub fn new(settings: &PrivacySettings) -> anyhow::Result<Privacy> {
        let key = settings.pseudonym_key_file.as_deref().map(PseudonymKey::from_file).transpose()?;
        let mut dropped_fields = settings.drop.clone();
        if key.is_some() {
            dropped_fields.extend(DROPPED_WITH_PSEUDONYMS);
        }
        anyhow::ensure!(
            key.is_some() || !dropped_fields.contains(&JobField::Task),
            "privacy.drop: `task` needs a pseudonym_key_file, as tasks must still be told apart"
        );
        // An excerpt can name anything, so it could give away whatever is dropped.
        let sends_errors = settings.error_excerpts && dropped_fields.is_empty();
        if settings.error_excerpts && !sends_errors {
            tracing::warn!("privacy.error_excerpts has no effect, as privacy.drop or pseudonyms are set");
        }
        Ok(Privacy { configured_fields: settings.drop.clone(), dropped_fields, key, sends_errors })
    }

    pub fn sends_errors(&self) -> bool {
        self.sends_errors
    }

    /// Returns a digest of these settings, or 0 for the defaults. The digest is stored, and must not change.
    pub fn digest(&self) -> u64 {
        if self.sends_errors {
            return digest(&["error_excerpts"]);
        }
        if self.dropped_fields.is_empty() {
            return 0;
        }
        digest(&[&format!("{:?} {:?}", self.dropped_fields, self.key_fingerprint())])
    }

    /// Returns these settings as restrictions. The gateway checks separately that an origin always uses the same key.
    pub fn restrictions(&self) -> Restrictions {
        let mut restrictions = Restrictions::new();
        for field in &self.configured_fields {
            restrictions.insert(format!("{} {field:?}", restriction::DROP).to_lowercase());
        }
        if self.key.is_some() {
            restrictions.insert(restriction::PSEUDONYMS.to_owned());
        }
        restrictions
    }

    /// Returns a fingerprint that identifies the pseudonym key without revealing it. `None` if there is no key.
    pub fn key_fingerprint(&self) -> Option<String> {
        self.key.as_ref().map(|key| key.pseudonym("key", ""))
    }

    /// Returns the name under which the gateway knows a local account.
    pub fn reported_account(&self, account: &str) -> String {
        self.key.as_ref().map_or_else(|| account.into(), |key| key.pseudonym("user", account))
    }

    pub fn hides_hosts(&self) -> bool {
        self.drops(JobField::Host)
    }

    fn drops(&self, field: JobField) -> bool {
        self.dropped_fields.contains(&field)
    }

    /// Removes from a batch everything that must not leave the site.
    pub fn apply(&self, batch: &mut Batch) {
        if self.dropped_fields.is_empty() {
            return;
        }
        for job in &mut batch.jobs {
            self.redact_job(job);
        }
        if self.hides_hosts() {
            batch.node_lists.clear();
        }
        // An admin's note on a node, or a line of the kernel's log, can name any person and any program.
        let hides_free_text = self.key.is_some() || self.drops(JobField::Reasons);
        if hides_free_text {
            for node in batch.node_lists.iter_mut().flat_map(|list| &mut list.nodes) {
                node.reason = None;
            }
        }
        if hides_free_text || self.drops(JobField::Name) {
            for event in batch.samples.iter_mut().flat_map(|sample| &mut sample.chunk.events) {
                event.text = WITHHELD.into();
            }
        }
        if self.key.is_some() || self.drops(JobField::Name) || self.drops(JobField::Software) {
            for sample in &mut batch.samples {
                sample.chunk.series.retain(|key, _| !key.metric.starts_with(PROCESS_PREFIX));
            }
        }
        // An account or a QOS can be named after a person.
        if self.key.is_some() || self.drops(JobField::Project) {
            let entries = batch.node_lists.iter_mut().flat_map(|list| &mut list.queue);
            for limit in entries.filter_map(|entry| entry.limit.as_mut()) {
                limit.holder_name = None;
            }
        }
        // A requirement can name the machines that a job wants or avoids.
        if self.drops(JobField::Requirements) || self.hides_hosts() {
            let classes = batch.queue_analyses.iter_mut().flat_map(|analysis| &mut analysis.classes);
            for class in classes {
                for clause in &mut class.verdict.clauses {
                    clause.text = WITHHELD.into();
                }
                // A concurrency limit can be named after a person or a machine.
                class.verdict.concurrency_limits.clear();
            }
        }
    }

    fn redact_job(&self, job: &mut JobFacts) {
        // The pattern has no `..`, so a new field does not compile until someone decides whether it may leave the site.
        let JobFacts { key: job_key, submissions } = job;
        let mut accounts = Vec::new();
        if let Some(key) = &self.key {
            let descriptions =
                submissions.entries().iter().filter_map(|(_, submission)| value(&submission.description));
            accounts.extend(descriptions.map(|description| description.user.clone()));
            accounts.push(job_key.owner.clone());
            *job_key = JobKey {
                owner: key.pseudonym("user", &job_key.owner),
                task: key.hash_identifier(&job_key.task),
                job: key.hash_identifier(&job_key.job),
            };
        }
        for submission in submissions.values_mut() {
            SubmissionRedactor::new(&self.dropped_fields, self.key.as_ref(), &accounts).redact(submission);
        }
    }

    /// Applies these settings to a sample record that was spooled under other settings. Returns the records to send.
    ///
    /// All data about individual jobs is removed, because there is no telling whether those jobs are excluded now.
    pub fn redact_spooled_sample(&self, record: &EncodedRecord) -> Vec<EncodedRecord> {
        let mut batch = Batch::default();
        match record.decode() {
            Ok(Record::Sample(mut sample)) if !self.hides_hosts() => {
                retain_jobs(&mut sample.chunk, |_| false);
                batch.samples.push(sample);
            }
            Ok(Record::NodeList(mut list)) => {
                list.expected_starts.clear();
                list.queue.clear();
                batch.node_lists.push(list);
            }
            Ok(Record::Capacity(capacity)) => batch.capacity.push(capacity),
            _ => {}
        }
        self.apply(&mut batch);
        batch.into_records().map(|record| record.encode()).collect()
    }
}
