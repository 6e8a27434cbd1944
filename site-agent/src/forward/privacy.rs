//! What a site keeps to itself: fields that are dropped, and accounts that go by pseudonyms.
//!
//! It is applied to every batch before the spool, so the spool holds nothing that may not leave.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Context;
use gridscope_schema::batch::Batch;
use gridscope_schema::document::digest;
use gridscope_schema::facts::{Cause, Description, JobFacts, JobKey, Submission, TaskKind};
use gridscope_schema::merge::Group;
use gridscope_schema::wire::{Encoded, Record, Restrictions, restriction};
use serde::Deserialize;

use crate::sources::node::exclusions::remove_jobs;

const SHORTEST_KEY: usize = 20;
pub const WITHHELD: &str = "[withheld]";

/// The `[privacy]` table.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PrivacySettings {
    /// The fields that are taken out of every job.
    drop: BTreeSet<Field>,
    /// Holds a secret of 20 characters or more. With it, accounts go by pseudonyms.
    pseudonym_key_file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Field {
    /// Of the certificate or the token that submitted the job.
    Subject,
    Vo,
    Group,
    Project,
    /// The task's and the job's names, which give way to digests.
    Task,
    /// The job's description, or its program's name.
    Name,
    Software,
    Dataset,
    Logs,
    Host,
    /// The words of hold, eviction and removal reasons. Their codes stay.
    Reasons,
    /// The text of an idle job's requirements.
    Requirements,
}

/// These name people in ways that cannot be found and replaced.
const IMPLIED_BY_PSEUDONYMS: [Field; 3] = [Field::Subject, Field::Logs, Field::Requirements];

pub struct Privacy {
    /// The `drop` setting.
    listed: BTreeSet<Field>,
    /// With the fields that pseudonyms imply.
    dropped: BTreeSet<Field>,
    key: Option<[u8; 32]>,
}

fn inside<T>(group: &mut Group<T>) -> Option<&mut T> {
    group.as_mut().map(|versioned| &mut versioned.value)
}

impl Privacy {
    pub fn new(settings: &PrivacySettings) -> anyhow::Result<Privacy> {
        let read = |path: &PathBuf| {
            let secret =
                std::fs::read(path).with_context(|| format!("cannot read the pseudonym key {}", path.display()))?;
            anyhow::ensure!(
                secret.trim_ascii().len() >= SHORTEST_KEY,
                "the pseudonym key {} has fewer than {SHORTEST_KEY} characters: make one with `openssl rand -base64 32`",
                path.display()
            );
            Ok(blake3::derive_key("gridscope pseudonyms 1", secret.trim_ascii()))
        };
        let mut dropped = settings.drop.clone();
        let key = settings.pseudonym_key_file.as_ref().map(read).transpose()?;
        dropped.extend(key.iter().flat_map(|_| IMPLIED_BY_PSEUDONYMS));
        anyhow::ensure!(
            key.is_some() || !dropped.contains(&Field::Task),
            "privacy.drop: `task` needs a pseudonym_key_file, as tasks must still be told apart"
        );
        Ok(Privacy { listed: settings.drop.clone(), dropped, key })
    }

    /// A digest of what decides the facts that leave. 0 where nothing is kept back.
    pub fn digest(&self) -> u64 {
        if self.dropped.is_empty() { 0 } else { digest(&[&format!("{:?} {:?}", self.dropped, self.key_name())]) }
    }

    /// What these settings keep back. The gateway checks separately that an origin keeps to one key.
    pub fn restrictions(&self) -> Restrictions {
        let dropped = self.listed.iter().map(|field| format!("{} {field:?}", restriction::DROP).to_lowercase());
        dropped.chain(self.key.map(|_| restriction::PSEUDONYMS.to_owned())).collect()
    }

    /// What may leave of a sample that was spooled under other settings. Whether its jobs are excluded now cannot be
    /// told, so it loses them all.
    pub fn redact_spooled(&self, record: &Encoded) -> Vec<Encoded> {
        let mut batch = Batch::default();
        match record.decode() {
            Ok(Record::Sample(mut sample)) => {
                remove_jobs(&mut sample.chunk, |_| false);
                batch.samples.extend((!self.hides_hosts()).then_some(sample));
            }
            Ok(Record::NodeList(mut list)) => {
                list.expected_starts.clear();
                batch.node_lists.push(list);
            }
            Ok(Record::Capacity(capacity)) => batch.capacity.push(capacity),
            _ => {}
        }
        self.apply(&mut batch);
        batch.into_records().map(|record| record.encode()).collect()
    }

    /// Tells this key from others, and says nothing of it.
    pub fn key_name(&self) -> Option<String> {
        self.key.is_some().then(|| self.pseudonym("key", ""))
    }

    pub fn hides_hosts(&self) -> bool {
        self.drops(Field::Host)
    }

    fn drops(&self, field: Field) -> bool {
        self.dropped.contains(&field)
    }

    fn pseudonym(&self, kind: &str, name: &str) -> String {
        let hash = blake3::keyed_hash(&self.key.unwrap_or_default(), format!("{kind}\0{name}").as_bytes());
        format!("{kind}-{}", &hash.to_hex()[..12])
    }

    pub fn apply(&self, batch: &mut Batch) {
        if self.dropped.is_empty() {
            return;
        }
        batch.jobs.iter_mut().for_each(|job| self.apply_to_job(job));
        batch.node_lists.retain(|_| !self.drops(Field::Host));
        // An admin's note on a node, and a line of the kernel's log, can name anyone and any program.
        let hides_words = self.key.is_some() || self.drops(Field::Reasons);
        for node in batch.node_lists.iter_mut().flat_map(|list| &mut list.nodes).filter(|_| hides_words) {
            node.reason = None;
        }
        for event in batch.samples.iter_mut().flat_map(|sample| &mut sample.chunk.events) {
            if hides_words || self.drops(Field::Name) {
                event.text = WITHHELD.into();
            }
        }
        // A requirement can name the machines that a job wants or avoids.
        if self.drops(Field::Requirements) || self.drops(Field::Host) {
            let classes = batch.analyses.iter_mut().flat_map(|analysis| &mut analysis.classes);
            classes.flat_map(|class| &mut class.verdict.clauses).for_each(|clause| clause.text = WITHHELD.into());
        }
    }

    fn apply_to_job(&self, JobFacts { key, submissions }: &mut JobFacts) {
        let mut accounts = Vec::new();
        if self.key.is_some() {
            accounts.extend(submissions.values_mut().filter_map(|it| Some(inside(&mut it.description)?.user.clone())));
            accounts.push(key.owner.clone());
            let hidden =
                |part: &str| blake3::keyed_hash(&self.key.unwrap_or_default(), part.as_bytes()).to_hex()[..24].into();
            *key = JobKey { owner: self.pseudonym("user", &key.owner), task: hidden(&key.task), job: hidden(&key.job) };
        }
        submissions.values_mut().for_each(|submission| self.apply_to_submission(submission, &accounts));
    }

    fn apply_to_submission(&self, submission: &mut Submission, accounts: &[String]) {
        // Taken apart in full, so that a field that is added cannot pass unexamined.
        let Submission { description, status, plan: _, runs, holds, generation: _ } = submission;
        // A script can name anything.
        runs.values_mut().for_each(|run| run.script = None);
        // What is dropped from its own field must not leave in a reason or an extra attribute.
        let mut gone = Vec::new();
        for run in runs.values_mut().filter(|_| self.drops(Field::Host)) {
            let earlier = inside(&mut run.usage).into_iter().flat_map(|usage| &mut usage.before.places);
            gone.extend(earlier.chain(inside(&mut run.place)).filter_map(|place| place.host.take()));
            run.shares = None;
        }
        for step in runs.values_mut().filter_map(|run| inside(&mut run.accounts)).flat_map(|it| &mut it.steps) {
            step.name = step.name.take().filter(|_| !self.drops(Field::Name)).map(|name| self.renamed(&name, accounts));
        }
        // Slurm's reasons list nodes in ways that cannot be found, and the keyword says the rest.
        for status in inside(status).into_iter().filter(|status| status.keyword.is_some() && self.drops(Field::Host)) {
            status.reason = None;
        }
        let mut description = inside(description);
        description.iter_mut().for_each(|description| self.describe(description, accounts, &mut gone));

        let mut causes: Vec<&mut Cause> =
            runs.values_mut().filter_map(|run| inside(&mut run.outcome)?.stop.as_mut()).collect();
        for hold in holds.values_mut() {
            causes.extend(
                inside(&mut hold.onset)
                    .into_iter()
                    .flat_map(|onset| onset.previous.iter_mut().chain([&mut onset.cause])),
            );
            causes.extend(inside(&mut hold.release).map(|release| &mut release.cause));
        }
        for reason in
            causes.into_iter().map(|cause| &mut cause.reason).chain(inside(status).map(|status| &mut status.reason))
        {
            *reason =
                reason.take().filter(|_| !self.drops(Field::Reasons)).map(|text| self.sentence(&text, accounts, &gone));
        }
        if let Some(Description { extra, .. }) = description {
            let is_dropped = |name: &str| {
                let endings = [(Field::Reasons, "reason"), (Field::Requirements, "requirements")];
                endings.iter().any(|(field, ending)| self.drops(*field) && name.to_ascii_lowercase().ends_with(ending))
            };
            extra.retain(|(name, value)| !is_dropped(name) && !gone.iter().any(|gone| value.contains(gone)));
            extra.iter_mut().for_each(|(_, value)| *value = self.sentence(value, accounts, &gone));
        }
    }

    /// Adds what it drops to `gone`.
    fn describe(&self, description: &mut Description, accounts: &[String], gone: &mut Vec<String>) {
        let Description {
            task,
            task_kind,
            job,
            user,
            name,
            group,
            project,
            vo,
            subject,
            token_subject,
            software,
            dataset,
            logs,
            extra: _,
            role: _,
            partition: _,
            raw_id: _,
            resubmission: _,
            planned: _,
            reruns_on_failure: _,
            success_code: _,
            is_local: _,
            request: _,
            is_split_automatically: _,
            crab_dag: _,
            root_cluster: _,
        } = description;
        for (field, text) in [
            (Field::Subject, subject),
            (Field::Subject, token_subject),
            (Field::Vo, vo),
            (Field::Group, group),
            (Field::Project, project),
            (Field::Name, name),
            (Field::Software, software),
            (Field::Dataset, dataset),
        ] {
            gone.extend(text.take_if(|_| self.drops(field)));
            text.iter_mut().for_each(|text| *text = self.renamed(text, accounts));
        }
        logs.retain(|_| !self.drops(Field::Logs));
        if self.key.is_none() {
            return;
        }
        *user = self.pseudonym("user", user);
        // The other tasks and jobs go by numbers that the scheduler or CRAB gave them.
        let chosen = [
            ("task", task, !matches!(task_kind, TaskKind::Cluster | TaskKind::Slurm)),
            ("job", job, *task_kind == TaskKind::Dag),
        ];
        for (kind, name, _) in chosen.into_iter().filter(|(.., is_chosen)| *is_chosen) {
            if self.drops(Field::Task) {
                gone.push(std::mem::replace(name, self.pseudonym(kind, name)));
            } else {
                *name = self.renamed(name, accounts);
            }
        }
    }

    /// Replaces each account's name where it stands apart from other letters and digits, in any case.
    fn renamed(&self, text: &str, accounts: &[String]) -> String {
        let mut renamed = String::with_capacity(text.len());
        let (mut rest, mut is_word_start) = (text, true);
        while let Some(first) = rest.chars().next() {
            let is_here = |account: &&String| {
                rest.split_at_checked(account.len()).is_some_and(|(word, after)| {
                    is_word_start
                        && !word.is_empty()
                        && word.eq_ignore_ascii_case(account)
                        && !after.starts_with(char::is_alphanumeric)
                })
            };
            let length = match accounts.iter().find(is_here) {
                Some(account) => {
                    renamed += &self.pseudonym("user", account);
                    account.len()
                }
                None => {
                    renamed.push(first);
                    first.len_utf8()
                }
            };
            (rest, is_word_start) = (&rest[length..], !first.is_alphanumeric());
        }
        renamed
    }

    /// HTCondor's reasons name machines as `slot1@host` or `<address>`, files by their paths, and whoever held or
    /// removed the job as `by user NAME`.
    fn sentence(&self, text: &str, accounts: &[String], gone: &[String]) -> String {
        let (hides_people, hides_hosts) = (self.key.is_some(), self.drops(Field::Host));
        // A very short name would match too much to mean anything.
        let text =
            gone.iter().filter(|gone| gone.len() > 2).fold(text.to_owned(), |text, gone| text.replace(gone, WITHHELD));
        let mut before = "";
        let word = |word| {
            let (before, word): (&str, &str) = (std::mem::replace(&mut before, word), word);
            let is_address = word.contains('@') || word.starts_with('<') || word.contains("://");
            let is_machine =
                is_address || word.matches('.').count() > 1 || matches!(before, "host" | "machine" | "node" | "point");
            let is_mail = word.contains('@') && !word.starts_with("slot");
            let is_hidden = (hides_hosts && is_machine)
                || (hides_people && is_mail)
                || (self.drops(Field::Logs) && word.contains('/'));
            if hides_people && before == "user" && word.ends_with(')') {
                let account = word.trim_end_matches(')').split('@').next().unwrap_or_default();
                format!("{})", self.pseudonym("user", account))
            } else if is_hidden {
                WITHHELD.into()
            } else {
                self.renamed(word, accounts)
            }
        };
        text.split(' ').map(word).collect::<Vec<String>>().join(" ")
    }
}
