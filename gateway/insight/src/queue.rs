//! Describes where a pending job stands in the queue.

use gridscope_runtime::format::{count, counted, duration};
use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::IdRange;
use gridscope_schema::queue::{LimitHolder, QueueEntry, QueueLimit, QueuePlace};
use gridscope_schema::series::NodeList;

use crate::format_utc;

/// One job's standing in the queue.
pub struct QueueStanding {
    /// When the queue was read.
    pub at: UnixSeconds,
    /// The job's entry, whose places count the entry's earlier jobs too.
    pub entry: QueueEntry,
    pub expected_start: Option<UnixSeconds>,
}

impl QueueStanding {
    pub fn find(list: &NodeList, scheduler_id: &str) -> Option<QueueStanding> {
        let job = IdRange::from_id(scheduler_id)?;
        let (entry, offset) = list.queue.iter().find_map(|entry| Some((entry, entry.offset_of(&job)?)))?;
        let mut entry = QueueEntry { jobs: vec![job], ..entry.clone() };
        for place in &mut entry.places {
            place.jobs_ahead = place.jobs_ahead.saturating_add(offset);
        }
        Some(QueueStanding { at: list.at, entry, expected_start: list.expected_starts.get(scheduler_id).copied() })
    }

    /// Whether the job needs more than its limit allows even with nothing else in use. Waiting cannot help it.
    pub fn exceeds_limit_alone(&self) -> bool {
        self.entry.limit.as_ref().is_some_and(|limit| limit.requested > Some(limit.allowed))
    }

    /// Returns the standing in sentences. `subject` names the job, such as `It` or `Job 12`.
    pub fn sentences(&self, subject: &str) -> Vec<String> {
        let entry = &self.entry;
        let mut sentences = Vec::from_iter(entry.limit.as_ref().map(describe_limit));
        if !entry.places.is_empty() {
            let places = Vec::from_iter(entry.places.iter().map(describe_place));
            sentences.push(format!("{subject} is {}.", places.join(", and ")));
        }
        if let Some(priority) = entry.priority.map(f64::from) {
            sentences.push(match entry.submitters_ahead {
                Some(ahead) => describe_user_priority(priority, ahead),
                None => describe_job_priority(priority, entry),
            });
        }
        let expected_start = self.expected_start.filter(|_| !self.exceeds_limit_alone());
        sentences.extend(expected_start.map(|at| format!("Slurm expects to start it at {}.", format_utc(at))));
        sentences
    }
}

fn describe_place(place: &QueuePlace) -> String {
    let queue = place.partition.as_ref().map_or("the pool".into(), |name| format!("the partition {name}"));
    let number = count(place.jobs_ahead.saturating_add(1));
    format!("number {number} of {} in {queue}", counted(place.waiting_jobs, "waiting job"))
}

fn describe_user_priority(priority: f64, submitters_ahead: u64) -> String {
    let others = match submitters_ahead {
        0 => "no user with idle jobs has a better one".into(),
        1 => "1 user with idle jobs has a better one".into(),
        _ => format!("{} users with idle jobs have a better one", count(submitters_ahead)),
    };
    format!("Its user's priority is {priority:.2} (lower is better), and {others}.")
}

fn describe_job_priority(priority: f64, entry: &QueueEntry) -> String {
    let factors = entry.factors.iter().map(|(name, value)| format!("{name} {:.0}", value.get()));
    let factors = Vec::from_iter(factors).join(", ");
    let mut text = format!("Its priority is {priority:.0}");
    if !factors.is_empty() {
        text += &format!(" ({factors})");
    }
    if let Some(share) = entry.fair_share {
        text += &format!(", and its fair-share factor is {:.2} of 1", share.get());
    }
    text + "."
}

/// Says which limit holds a job back, such as `The QOS small has a limit of 2 CPUs (GrpTRES); 2 CPUs in use.`.
pub fn describe_limit(limit: &QueueLimit) -> String {
    let holder = match (limit.holder, &limit.holder_name) {
        (LimitHolder::Qos, Some(name)) => format!("The QOS {name}"),
        (LimitHolder::Account, Some(name)) => format!("The account {name}"),
        (LimitHolder::User, Some(name)) => format!("Its user's association with the account {name}"),
        (LimitHolder::Partition, Some(name)) => format!("The partition {name}"),
        (LimitHolder::Qos, None) => "Its QOS".into(),
        (LimitHolder::Account, None) => "Its account".into(),
        (LimitHolder::User, None) => "Its user's association".into(),
        (LimitHolder::Partition, None) => "Its partition".into(),
    };
    let amount = |number: u64| match limit.resource.as_str() {
        "minutes" => duration(i64::try_from(number.saturating_mul(60)).unwrap_or(i64::MAX)),
        "jobs" => counted(number, "job"),
        "nodes" | "node" => counted(number, "node"),
        "cpu" => counted(number, "CPU"),
        "gres/gpu" => counted(number, "GPU"),
        "mem" => format!("{} MiB of memory", count(number)),
        "billing" => counted(number, "billing unit"),
        other => format!("{} {other}", count(number)),
    };
    let numbers = [
        limit.used.map(|used| format!("{} in use", amount(used))),
        limit.requested.map(|requested| format!("the job needs {}", amount(requested))),
    ];
    let numbers: String = numbers.into_iter().flatten().map(|part| format!("; {part}")).collect();
    format!("{holder} has a limit of {} ({}){numbers}.", amount(limit.allowed), limit.name)
}
