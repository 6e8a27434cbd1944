//! Gathers each job's events, which may be spread over several files and repeated in them.

use gridscope_schema::UnixSeconds;
use gridscope_schema::facts::Exit;
use smallvec::SmallVec;

use super::event::{Body, Event, JobId, Submit};
use super::time::differ_by_zone;

/// How long after a job's first event the schedd may write the job's submit event.
const MAX_SUBMIT_DELAY_SECONDS: i64 = 60;

/// One scheduler job, or the part of its events that one file has.
pub struct LoggedJob {
    pub id: JobId,
    /// The events, in order. Any submit event is the first.
    pub events: Vec<Event>,
    /// The indexes of the files that have the events. It is empty for a job that only `*.dagman.out` has.
    pub files: SmallVec<[usize; 2]>,
    /// When the job's factory was submitted. That is the job's time of submission in its ad too.
    pub factory_submitted: Option<UnixSeconds>,
    /// Whether the times state their zone.
    pub has_zone: bool,
    /// The index of the DAG of which the job is a node.
    pub dag: Option<usize>,
    /// The index of the DAG that the job runs, as its DAGMan job.
    pub managed_dag: Option<usize>,
}

impl LoggedJob {
    pub fn submit(&self) -> Option<&Submit> {
        match &self.events.first()?.body {
            Body::Submit(submit) => Some(submit),
            _ => None,
        }
    }

    /// Returns the name of the submit host, which is empty if unknown.
    pub fn scheduler(&self) -> &str {
        self.submit().map_or("", |submit| &submit.host)
    }

    pub fn node(&self) -> Option<&str> {
        self.submit()?.node.as_deref()
    }

    pub fn first_time(&self) -> UnixSeconds {
        self.events.first().map_or(0, |event| event.time)
    }

    pub fn submitted(&self) -> Option<UnixSeconds> {
        self.submit().map(|_| self.factory_submitted.unwrap_or(self.first_time()))
    }

    /// Returns how the POST script of the job's node ended, if this job has that event.
    pub fn post_script_exit(&self) -> Option<Exit> {
        self.events.iter().rev().find_map(|event| match event.body {
            Body::PostScript { exit, .. } => Some(exit),
            _ => None,
        })
    }

    fn is_same_submission(&self, other: &LoggedJob) -> bool {
        let may_differ_in_zone = self.has_zone != other.has_zone;
        self.scheduler() == other.scheduler()
            && (self.first_time() == other.first_time()
                || (may_differ_in_zone && differ_by_zone(self.first_time(), other.first_time())))
    }

    pub fn shift(&mut self, seconds: i64) {
        self.factory_submitted = self.factory_submitted.map(|time| time + seconds);
        for event in &mut self.events {
            event.time += seconds;
        }
    }

    fn absorb(&mut self, part: LoggedJob) {
        self.events = merge_events(std::mem::take(&mut self.events), part.events);
        if let Some(position) = self.events.iter().position(|event| matches!(event.body, Body::Submit(_))) {
            self.events[..=position].rotate_right(1);
        }
        self.files.extend(part.files);
        self.factory_submitted = self.factory_submitted.or(part.factory_submitted);
        self.dag = self.dag.or(part.dag);
        self.managed_dag = self.managed_dag.or(part.managed_dag);
    }
}

/// Joins the parts that belong to the same scheduler job. The jobs are returned in the order of their ids.
pub fn join(mut parts: Vec<LoggedJob>) -> Vec<LoggedJob> {
    // Among the parts with one id, those with a submit event come first, and of these the ones whose zone is certain.
    parts.sort_by_key(|part| {
        let has_submit = part.submit().is_some();
        (part.id, !has_submit, has_submit && !part.has_zone, part.first_time(), part.events.len())
    });
    let mut jobs: Vec<LoggedJob> = Vec::with_capacity(parts.len());
    for mut part in parts {
        let id = part.id;
        let same_id = jobs.iter_mut().rev().take_while(|job| job.id == id);
        let job = if part.submit().is_some() {
            let job = same_id.into_iter().find(|job| job.is_same_submission(&part));
            part.shift(job.as_ref().map_or(0, |job| job.first_time() - part.first_time()));
            job
        } else {
            let earlier_jobs = same_id.filter(|job| job.first_time() <= part.first_time() + MAX_SUBMIT_DELAY_SECONDS);
            earlier_jobs.max_by_key(|job| job.first_time())
        };
        match job {
            Some(job) => job.absorb(part),
            None => jobs.push(part),
        }
    }
    jobs
}

/// Merges two sequences of a job's events, and keeps one copy of each event that both have.
///
/// Many events share a second, so the common events decide the order, and times decide it only between common events.
fn merge_events(first: Vec<Event>, second: Vec<Event>) -> Vec<Event> {
    let mut merged = Vec::with_capacity(first.len().max(second.len()));
    let mut first = std::collections::VecDeque::from(first);
    // The start of the events in `merged` that follow the last common event.
    let mut gap_start = 0;
    let mut only_in_second = Vec::new();
    for event in second {
        while first.front().is_some_and(|next| next.time < event.time) {
            merged.extend(first.pop_front());
        }
        let mut same_second = first.iter().take_while(|candidate| candidate.time == event.time);
        let Some(position) = same_second.position(|candidate| candidate.is_copy_of(&event)) else {
            only_in_second.push(event);
            continue;
        };
        merged.extend(first.drain(..position));
        fill_gap(&mut merged, gap_start, &mut only_in_second);
        merged.push(first.pop_front().filter(|copy| copy.is_whole).unwrap_or(event));
        gap_start = merged.len();
    }
    merged.extend(first);
    fill_gap(&mut merged, gap_start, &mut only_in_second);
    merged
}

fn fill_gap(merged: &mut Vec<Event>, gap_start: usize, events: &mut Vec<Event>) {
    if !events.is_empty() {
        merged.append(events);
        merged[gap_start..].sort_by_key(|event| event.time);
    }
}
