//! Reads the errors of a task's failed jobs from their files, as the caller.
//!
//! No text from a file leaves this process. The gateway learns only which attempts have the same error, and what the
//! catalogue says about that kind of error. It returns the causes, and the texts are then filled in here.

pub mod locate;
mod ownership;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use gridscope_error_text::{Access, Catalogue, describe_variation, with_time_limit};
use gridscope_runtime::format::count;
use gridscope_schema::facts::{self, ErrorText, RunError};
use serde_json::{Value, json};

use self::locate::Locator;
use crate::client::{Client, PageRequest};
use crate::queries::{
    AttemptFiles, ErrorClass, ErrorGroup, JobFilter, ListAttemptFiles, State, Time, enum_from_name, enum_name,
    list_attempt_files,
};
use crate::{output, own_jobs};

/// The most attempts whose files are read. Their ids must fit in one request to the gateway.
const MAX_ATTEMPTS: u64 = 20_000;
/// The most attempts whose files are read in a task without a failed job.
const MAX_SUCCESSES: u64 = 20;
/// The most different errors that are told apart. The rarer errors stay grouped by exit code.
const MAX_GROUPS: usize = 300;
/// More threads than cores help on a shared file system, where most of the time is spent waiting.
const READER_THREADS: usize = 8;
/// How long to wait for the next file before giving up on a file system that hangs.
const FILE_TIMEOUT: Duration = Duration::from_secs(10);

/// The task whose errors are read.
pub struct Target<'a> {
    pub task_id: &'a str,
    pub user: &'a str,
    /// The folder to search for the files. Without one, only the caller's own jobs are read.
    pub folder: Option<&'a Path>,
}

/// The attempts that have one error.
struct Group {
    class: Option<facts::ErrorClass>,
    attempt_ids: Vec<String>,
    /// The text for each attempt, with the attempt's scheduler id.
    texts: Vec<(String, ErrorText)>,
}

/// The errors that were found, by the number under which the gateway knows each error.
#[derive(Default)]
pub struct JobErrors(BTreeMap<u32, Group>);

impl JobErrors {
    pub fn read(client: &mut Client, target: &Target) -> anyhow::Result<JobErrors> {
        if target.folder.is_none() && own_jobs::process_account().as_deref() != Some(target.user) {
            return Ok(JobErrors::default());
        }
        let troubled = vec![State::Failed, State::Retrying, State::Held, State::Cancelled];
        let filter =
            JobFilter { task_id: Some(vec![target.task_id.into()]), state: Some(troubled), ..JobFilter::default() };
        let (mut attempts, total) = list_attempts(client, &filter, MAX_ATTEMPTS)?;
        if total == 0 {
            // A Slurm job can succeed although one of its steps has failed.
            attempts =
                list_attempts(client, &JobFilter { state: Some(vec![State::Succeeded]), ..filter }, MAX_SUCCESSES)?.0;
            attempts.retain(|attempt| !attempt.scheduler_id.contains('.'));
        }
        if total > MAX_ATTEMPTS {
            output::note(format!(
                "note: the files of only {} of {} attempts were read",
                count(MAX_ATTEMPTS),
                count(total)
            ));
        }
        let stored_templates: HashSet<i64> = attempts.iter().filter_map(|attempt| attempt.error_template).collect();
        let locator = Arc::new(Locator::new(target.folder, &attempts)?);
        attempts.retain(|attempt| attempt.started.is_some() && attempt.error_template.is_none());
        if attempts.is_empty() {
            return Ok(JobErrors::default());
        }

        let attempts = Arc::new(attempts);
        let mut readings = read_files(&attempts, &locator, own_jobs::error_catalogue()?);
        let has_failed_job = total > 0 && attempts.iter().any(|attempt| attempt.last);
        if readings.is_empty() && has_failed_job && !locator.has_folder() && !has_any_file(&locator, &attempts) {
            output::note("note: the jobs' error files are not at the paths on record; `--logs DIR` searches a folder");
        }
        keep_own_files(client, target, &locator, &attempts, &mut readings)?;

        let mut groups: HashMap<u32, Group> = HashMap::new();
        for Reading { attempt, error: RunError { signature, text }, .. } in readings {
            let new_group = || Group { class: signature.class, attempt_ids: Vec::new(), texts: Vec::new() };
            let group = groups.entry(signature.template).or_insert_with(new_group);
            group.attempt_ids.push(attempts[attempt].id.clone());
            group.texts.push((attempts[attempt].scheduler_id.clone(), text));
        }
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_key(|(template, group)| (Reverse(group.attempt_ids.len()), *template));
        groups.truncate(MAX_GROUPS);
        // Even the hash of a template stays on this host, unless the gateway already has that hash.
        let is_remote = client.url().is_some();
        let numbered = groups.into_iter().zip(0..).map(|((template, group), position)| {
            let is_secret = is_remote && !stored_templates.contains(&template.into());
            (if is_secret { position } else { template }, group)
        });
        Ok(JobErrors(numbered.collect()))
    }

    /// Returns the argument `errors` for a query of causes.
    pub fn groups(&self) -> Vec<ErrorGroup> {
        let to_class = |class: &facts::ErrorClass| ErrorClass {
            name: class.name.clone(),
            meaning: class.meaning.clone(),
            blame: enum_from_name(class.blame.into()),
            advice: class.advice.clone(),
            resource: class.resource.map(|resource| enum_from_name(&enum_name(&resource))),
        };
        let to_input = |(number, group): (&u32, &Group)| ErrorGroup {
            template: (*number).into(),
            class: group.class.as_ref().map(to_class),
            attempts: group.attempt_ids.clone(),
        };
        self.0.iter().map(to_input).collect()
    }

    /// Adds the texts to the causes in the JSON of a `Why`.
    pub fn fill_in(&self, why: &mut Value) {
        for cause in why["causes"].as_array_mut().into_iter().flatten() {
            let number = cause["errorTemplate"].as_u64().and_then(|number| u32::try_from(number).ok());
            let Some(group) = number.and_then(|number| self.0.get(&number)) else { continue };
            let examples = cause["examples"].as_array().into_iter().flatten();
            let listed: HashSet<&str> = examples.filter_map(|job| job["schedulerId"].as_str()).collect();
            let lists_all_jobs = cause["jobs"].as_u64() == Some(listed.len() as u64);
            let is_of_cause = |id: &String| listed.contains(id.as_str());
            let Some((_, text)) = group.texts.iter().find(|(id, _)| is_of_cause(id)).or(group.texts.first()) else {
                continue;
            };
            let compared = group.texts.iter().filter(|(id, _)| !lists_all_jobs || is_of_cause(id));
            let variation = describe_variation(&Vec::from_iter(compared.map(|(_, text)| text.clone())));
            cause["error"] = json!(text.line);
            cause["errorLocation"] = json!(text.location);
            cause["errorExcerpt"] = json!(text.excerpt);
            cause["errorFile"] = json!(text.file);
            cause["errorVariation"] = json!(variation);
        }
    }
}

/// Returns the first matching attempts, and the number of all.
fn list_attempts(client: &mut Client, filter: &JobFilter, limit: u64) -> anyhow::Result<(Vec<AttemptFiles>, u64)> {
    let mut attempts = Vec::new();
    let variables =
        |PageRequest { first, after }| list_attempt_files::Variables { filter: filter.clone(), first, after };
    let total = client.for_each_page::<ListAttemptFiles>(Some(limit), variables, |page| {
        attempts.extend_from_slice(page.data);
        Ok(())
    })?;
    Ok((attempts, total))
}

/// Whether a file of any of the first few attempts exists.
fn has_any_file(locator: &Locator, attempts: &[AttemptFiles]) -> bool {
    let files = attempts.iter().take(20).flat_map(|attempt| locator.files_of(attempt));
    let paths = Vec::from_iter(files.map(|file| file.path));
    with_time_limit(FILE_TIMEOUT, move || paths.iter().any(|path| path.exists())).unwrap_or(true)
}

/// An error in a file that an attempt may have written.
struct Reading {
    /// The attempt's index.
    attempt: usize,
    error: RunError,
    modified: i64,
}

/// Reads each attempt's files on several threads. A thread that hangs is left behind, and ends with the process.
fn read_files(attempts: &Arc<Vec<AttemptFiles>>, locator: &Arc<Locator>, catalogue: Catalogue) -> Vec<Reading> {
    let catalogue = Arc::new(catalogue);
    let next_index = Arc::new(AtomicUsize::new(0));
    let (sender, receiver) = mpsc::channel();
    for _ in 0..READER_THREADS.min(attempts.len()) {
        let attempts = attempts.clone();
        let locator = locator.clone();
        let catalogue = catalogue.clone();
        let next_index = next_index.clone();
        let sender = sender.clone();
        std::thread::spawn(move || {
            loop {
                let index = next_index.fetch_add(1, Ordering::Relaxed);
                let Some(attempt) = attempts.get(index) else { return };
                let reading = read_error(attempt, &locator, &catalogue).map(|(error, modified)| Reading {
                    attempt: index,
                    error,
                    modified,
                });
                _ = sender.send(reading);
            }
        });
    }
    drop(sender);

    let mut readings = Vec::new();
    for read_count in 0..attempts.len() {
        let Ok(reading) = receiver.recv_timeout(FILE_TIMEOUT) else {
            let unread = count((attempts.len() - read_count) as u64);
            output::note(format!(
                "note: the file system does not answer, so the files of {unread} attempts were not read"
            ));
            break;
        };
        readings.extend(reading);
    }
    readings.sort_by_key(|reading| reading.attempt);
    readings
}

/// Returns the error in an attempt's files, and the time at which the file with the error was modified.
fn read_error(attempt: &AttemptFiles, locator: &Locator, catalogue: &Catalogue) -> Option<(RunError, i64)> {
    let modified = |path: &Path| Some(path.metadata().ok()?.mtime());
    let mut paths: Vec<PathBuf> = locator.files_of(attempt).into_iter().map(|file| file.path).collect();
    // A copied file has the time of its copying, or of another clock.
    if !locator.has_folder() {
        paths.retain(|path| modified(path).is_some_and(|time| !ownership::is_older_than(attempt, time)));
    }
    let error = catalogue.find_in_files(&paths, Access::Caller, None)?;
    let time = modified(Path::new(&error.text.file))?;
    Some((error, time))
}

/// Removes the readings of files that another attempt has written since.
fn keep_own_files(
    client: &mut Client,
    target: &Target,
    locator: &Locator,
    attempts: &[AttemptFiles],
    readings: &mut Vec<Reading>,
) -> anyhow::Result<()> {
    let doubtful =
        readings.iter().filter(|reading| ownership::is_newer_than(&attempts[reading.attempt], reading.modified));
    let earliest_doubt =
        doubtful.filter_map(|reading| attempts[reading.attempt].started).min_by_key(|Time(start)| *start);
    let mut others = Vec::new();
    if let Some(since) = earliest_doubt {
        let mut filter = JobFilter { user: Some(vec![target.user.into()]), since: Some(since), ..JobFilter::default() };
        if locator.has_folder() {
            filter.task_id = Some(vec![target.task_id.into()]);
        }
        let read_ids: HashSet<&str> = readings.iter().map(|reading| attempts[reading.attempt].id.as_str()).collect();
        others = list_attempts(client, &filter, MAX_ATTEMPTS)?.0;
        others.retain(|other| !read_ids.contains(other.id.as_str()));
    }

    let mut users_of_file: HashMap<PathBuf, Vec<&AttemptFiles>> = HashMap::new();
    for reading in readings.iter() {
        users_of_file.entry(reading.error.text.file.clone().into()).or_default().push(&attempts[reading.attempt]);
    }
    for other in &others {
        for file in locator.files_of(other) {
            if let Some(users) = users_of_file.get_mut(&file.path) {
                users.push(other);
            }
        }
    }
    let mut writers: HashMap<String, Option<&str>> = HashMap::new();
    readings.retain(|reading| {
        let file = &reading.error.text.file;
        let writer = writers.entry(file.clone()).or_insert_with(|| {
            let users = &users_of_file[Path::new(file)];
            ownership::writer(users, reading.modified).map(|index| users[index].id.as_str())
        });
        *writer == Some(attempts[reading.attempt].id.as_str())
    });
    Ok(())
}
