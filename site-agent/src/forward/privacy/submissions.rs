//! Redacts one submission of a job.
//!
//! The patterns that take a [`Submission`] and a [`Description`] apart have no `..`. A new field therefore does not
//! compile until someone has decided whether it may leave the site.

use std::collections::BTreeSet;

use gridscope_schema::derive::{is_task_name, recognise_workflow};
use gridscope_schema::facts::{Description, HoldFacts, Log, Run, Submission, TaskKind, Workflow, WorkflowTool};
use gridscope_schema::merge::FieldGroup;

use super::pseudonyms::PseudonymKey;
use crate::settings::JobField;
use crate::sources::node::exclusions::WITHHELD;

/// A dropped value that is shorter than this is not searched for in free text, because it would match too often.
const MIN_SEARCHED_VALUE_BYTES: usize = 3;

pub struct SubmissionRedactor<'a> {
    dropped_fields: &'a BTreeSet<JobField>,
    key: Option<&'a PseudonymKey>,
    /// The real names of the job's accounts.
    accounts: &'a [String],
    /// The values that have been dropped from their own fields. They must not leave in a reason or an extra attribute.
    dropped_values: Vec<String>,
}

fn value_mut<T>(group: &mut FieldGroup<T>) -> Option<&mut T> {
    group.as_mut().map(|versioned| &mut versioned.value)
}

impl<'a> SubmissionRedactor<'a> {
    pub fn new(dropped_fields: &'a BTreeSet<JobField>, key: Option<&'a PseudonymKey>, accounts: &'a [String]) -> Self {
        SubmissionRedactor { dropped_fields, key, accounts, dropped_values: Vec::new() }
    }

    fn drops(&self, field: JobField) -> bool {
        self.dropped_fields.contains(&field)
    }

    pub fn redact(mut self, submission: &mut Submission) {
        let Submission {
            description,
            status,
            plan: _,
            runs,
            holds,
            generation: _,
            dependencies: _,
            failed_script: _,
            link: _,
            reported_logs,
        } = submission;

        // The structured fields come first, because they fill `dropped_values`.
        for run in runs.values_mut() {
            self.redact_run(run);
        }
        if let Some(description) = value_mut(description) {
            self.redact_logs_named_after_job(description, value_mut(reported_logs));
            self.redact_description(description);
        }
        if self.drops(JobField::Logs) {
            *reported_logs = None;
        }

        for stop in runs.values_mut().filter_map(|run| value_mut(&mut run.outcome)?.stop_cause.as_mut()) {
            self.redact_reason(&mut stop.reason);
        }
        for hold in holds.values_mut() {
            self.redact_hold(hold);
        }
        if let Some(status) = value_mut(status) {
            // Slurm's reasons list nodes in ways that cannot be recognised, and the keyword already gives the cause.
            if status.keyword.is_some() && self.drops(JobField::Host) {
                status.reason = None;
            }
            self.redact_reason(&mut status.reason);
        }
        if let Some(description) = value_mut(description) {
            self.redact_extra_attributes(description);
        }
    }

    /// Redacts a run's script, error, hosts and step names.
    fn redact_run(&mut self, run: &mut Run) {
        // A script or an error can name anything.
        run.script = None;
        run.error = None;
        if self.drops(JobField::Host) {
            let earlier_places =
                value_mut(&mut run.usage).into_iter().flat_map(|usage| &mut usage.earlier_runs.placements);
            for place in earlier_places.chain(value_mut(&mut run.placement)) {
                self.dropped_values.extend(place.host.take());
            }
            run.host_allocations = None;
        }
        let Some(accounting) = value_mut(&mut run.accounting) else { return };
        for step in &mut accounting.steps {
            if self.drops(JobField::Name) {
                step.name = None;
            } else if let Some(name) = &mut step.name {
                *name = self.replace_accounts(name);
            }
        }
    }

    /// Removes the logs whose paths would reveal a dropped name: a Slurm job's name, or a workflow's step.
    fn redact_logs_named_after_job(&self, description: &mut Description, reported_logs: Option<&mut Vec<Log>>) {
        if !self.drops(JobField::Name) {
            return;
        }
        let step = recognise_workflow(description).and_then(|workflow| workflow.step);
        let slurm_name = description.name.clone().filter(|_| description.task_kind == TaskKind::Slurm);
        for logs in reported_logs.into_iter().chain([&mut description.logs]) {
            logs.retain(|log| !step.iter().chain(&slurm_name).any(|name| log.location.contains(name)));
        }
    }

    /// Redacts a job's place in a workflow. A step's name is dropped with the job's name, and hashed with the task's.
    fn redact_workflow(&mut self, workflow: &mut Workflow) {
        let Workflow { tool, run, step, unit } = workflow;
        if self.drops(JobField::Name) {
            self.dropped_values.extend(step.take());
        }
        if let Some(key) = self.key {
            if let Some(step) = step {
                self.redact_chosen_name(key, "step", step);
            }
            *run = run.map(|hash| key.rehash(hash));
            *unit = unit.map(|hash| key.rehash(hash));
            return;
        }
        // A plain hash would confirm a guess of the dropped value: a rule with its wildcards, or the address of Dask's
        // scheduler.
        if self.drops(JobField::Name) {
            *unit = None;
        }
        if self.drops(JobField::Host) && *tool == WorkflowTool::Dask {
            *run = None;
        }
    }

    /// Redacts all of a description except its extra attributes.
    fn redact_description(&mut self, description: &mut Description) {
        // Pseudonyms drop the paths by which the gateway recognises a run, so the run is recognised here.
        if self.key.is_some() {
            description.workflow = recognise_workflow(description);
        }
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
            is_planned: _,
            reruns_on_failure: _,
            success_code: _,
            is_local: _,
            request: _,
            is_split_automatically: _,
            crab_dag: _,
            root_cluster: _,
            program,
            working_folder,
            workflow,
            retry_of: _,
            qos,
            application: _,
        } = description;
        if let Some(workflow) = workflow {
            self.redact_workflow(workflow);
        }
        // A Slurm job's name is also the name of its task.
        if let Some(key) = self.key
            && self.drops(JobField::Task)
            && *task_kind == TaskKind::Slurm
            && let Some(name) = name.as_mut().filter(|name| is_task_name(name))
        {
            self.redact_chosen_name(key, "task", name);
        }
        let optional_fields = [
            (JobField::Subject, subject),
            (JobField::Subject, token_subject),
            (JobField::Vo, vo),
            (JobField::Group, group),
            (JobField::Project, project),
            // Many centres give each project a QOS of its name.
            (JobField::Project, qos),
            (JobField::Name, name),
            (JobField::Software, software),
            (JobField::Dataset, dataset),
        ];
        for (field, value) in optional_fields {
            if self.drops(field) {
                self.dropped_values.extend(value.take());
            } else if let Some(text) = value {
                *text = self.replace_accounts(text);
            }
        }
        // The program's file name is the job's default name.
        if self.drops(JobField::Logs) || self.drops(JobField::Name) {
            *program = None;
        }
        if self.drops(JobField::Logs) {
            logs.clear();
            *working_folder = None;
        }
        let Some(key) = self.key else { return };
        *user = key.pseudonym("user", user);
        // Only names that a person chose are redacted. The others are numbers from the scheduler or from CRAB.
        if !matches!(task_kind, TaskKind::Cluster | TaskKind::Slurm) {
            self.redact_chosen_name(key, "task", task);
        }
        if *task_kind == TaskKind::Dag {
            self.redact_chosen_name(key, "job", job);
        }
    }

    /// Redacts the name of a task, a DAG node or a step. `kind` is the prefix of its pseudonym.
    fn redact_chosen_name(&mut self, key: &PseudonymKey, kind: &str, name: &mut String) {
        if self.drops(JobField::Task) {
            let pseudonym = key.pseudonym(kind, name);
            self.dropped_values.push(std::mem::replace(name, pseudonym));
        } else {
            *name = self.replace_accounts(name);
        }
    }

    fn redact_hold(&self, hold: &mut HoldFacts) {
        if let Some(onset) = value_mut(&mut hold.onset) {
            if let Some(previous) = &mut onset.previous {
                self.redact_reason(&mut previous.reason);
            }
            self.redact_reason(&mut onset.cause.reason);
        }
        if let Some(release) = value_mut(&mut hold.release) {
            self.redact_reason(&mut release.cause.reason);
        }
    }

    fn redact_reason(&self, reason: &mut Option<String>) {
        if self.drops(JobField::Reasons) {
            *reason = None;
        } else if let Some(text) = reason {
            *text = self.redact_text(text);
        }
    }

    /// Removes each extra attribute that is a dropped field or contains a dropped value, and redacts the others.
    fn redact_extra_attributes(&self, description: &mut Description) {
        description.extra.retain(|(name, value)| {
            !self.is_dropped_attribute(name) && !self.dropped_values.iter().any(|dropped| value.contains(dropped))
        });
        for (_, value) in &mut description.extra {
            *value = self.redact_text(value);
        }
    }

    fn is_dropped_attribute(&self, name: &str) -> bool {
        let ends_with = |suffix| name.to_ascii_lowercase().ends_with(suffix);
        (self.drops(JobField::Reasons) && ends_with("reason"))
            || (self.drops(JobField::Requirements) && ends_with("requirements"))
    }

    /// Redacts free text, such as a hold reason.
    fn redact_text(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for dropped in self.dropped_values.iter().filter(|dropped| dropped.len() >= MIN_SEARCHED_VALUE_BYTES) {
            text = text.replace(dropped, WITHHELD);
        }
        let mut redacted_words = Vec::new();
        let mut previous_word = "";
        for word in text.split(' ') {
            redacted_words.push(self.redact_word(word, previous_word));
            previous_word = word;
        }
        redacted_words.join(" ")
    }

    /// Redacts one word of free text.
    ///
    /// HTCondor's reasons name machines as `slot1@host` or `<address>`, files by their paths, and the person who held
    /// or removed the job as `(by user NAME)`.
    fn redact_word(&self, word: &str, previous_word: &str) -> String {
        if let Some(key) = self.key
            && previous_word == "user"
            && word.ends_with(')')
        {
            let account = word.trim_end_matches(')').split('@').next().unwrap_or_default();
            return format!("{})", key.pseudonym("user", account));
        }
        let is_address = word.contains('@') || word.starts_with('<') || word.contains("://");
        let is_machine = is_address
            || word.matches('.').count() > 1
            || matches!(previous_word, "host" | "machine" | "node" | "point");
        let is_email = word.contains('@') && !word.starts_with("slot");
        let is_path = word.contains('/');
        let is_withheld = (is_machine && self.drops(JobField::Host))
            || (is_email && self.key.is_some())
            || (is_path && self.drops(JobField::Logs));
        if is_withheld { WITHHELD.into() } else { self.replace_accounts(word) }
    }

    /// Replaces the job's account names in `text` with their pseudonyms, if pseudonyms are in use.
    fn replace_accounts(&self, text: &str) -> String {
        match self.key {
            Some(key) => key.replace_accounts(text, self.accounts),
            None => text.to_owned(),
        }
    }
}
