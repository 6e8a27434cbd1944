//! Searches the names of jobs, sites, users, tasks and machines.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::Attempt;
use gridscope_schema::field::{Field, Table};
use gridscope_store::group_type;
use gridscope_store::query::{Filter, PageRequest, Sort};

use crate::Result;
use crate::query::QueryContext;

const MAX_HITS_PER_KIND: usize = 5;
/// The maximum number of matching names of one kind that are ranked. With more, only exact matches and the latest rows
/// are searched.
const MAX_CANDIDATES: usize = 20_000;
const LATEST_ROWS: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HitKind {
    Job,
    Site,
    User,
    Task,
    Host,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hit {
    pub kind: HitKind,
    pub name: String,
    /// The id of a task or a job. For the other kinds, the name.
    pub id: String,
    /// A job's task, a task's user, or a machine's site.
    pub detail: Option<String>,
}

impl Hit {
    fn new(kind: HitKind, name: &str, id: &str, detail: Option<&str>) -> Hit {
        Hit { kind, name: name.into(), id: id.into(), detail: detail.map(String::from) }
    }
}

/// Hits of one kind, each with the time of its last change.
type Candidates = Vec<(Hit, Option<UnixSeconds>)>;

group_type! {
    struct SiteMatch<'a> {
        by { name: &'a str = Site }
        metrics { updated: Option<i64> = Max(Updated) }
    }
}

group_type! {
    struct UserMatch<'a> {
        by { name: &'a str = User }
        metrics { updated: Option<i64> = Max(Updated) }
    }
}

group_type! {
    struct TaskMatch<'a> {
        by { name: &'a str = Task, id: &'a str = TaskId, user: Option<&'a str> = User }
        metrics { updated: Option<i64> = Max(Updated) }
    }
}

group_type! {
    struct HostMatch<'a> {
        by { name: &'a str = Host, site: Option<&'a str> = Site }
        metrics { updated: Option<i64> = Max(Updated) }
    }
}

/// Returns the best few hits of each kind.
pub async fn search(context: &QueryContext, text: &str) -> Result<Vec<Hit>> {
    let text = text.trim();
    if text.is_empty() || !context.identity.may_read() {
        return Ok(Vec::new());
    }
    let (tasks, mut hits, sites, users, hosts) = tokio::try_join!(
        tasks(context, text),
        jobs(context, text),
        sites(context, text),
        users(context, text),
        hosts(context, text)
    )?;
    hits.extend([sites, users, tasks, hosts].into_iter().flat_map(|candidates| best(text, candidates)));
    Ok(hits)
}

/// Ranks an exact match first, then names that start with the text, then the most recently changed.
fn best(text: &str, mut candidates: Candidates) -> impl Iterator<Item = Hit> {
    let text = text.to_lowercase();
    candidates.sort_by_cached_key(|(hit, updated)| {
        let name = hit.name.to_lowercase();
        (name != text, !name.starts_with(&text), Reverse(updated.unwrap_or(0)))
    });
    candidates.into_iter().take(MAX_HITS_PER_KIND).map(|(hit, _)| hit)
}

fn containing(field: Field, text: &str) -> Filter {
    Filter::contains(field, text).and(Filter::in_table(Table::Attempts))
}

/// Returns the jobs whose id or scheduler id equals the text. A part of an id does not match.
async fn jobs(context: &QueryContext, text: &str) -> Result<Vec<Hit>> {
    let scheduler_ids = Filter::one_of(Field::SchedulerId, [text.to_owned(), format!("{text}.0")]);
    let rows = Filter::in_table(Table::Attempts).and(Filter::Any(vec![scheduler_ids, Filter::is(Field::JobId, text)]));
    let latest = context.rows(PageRequest::first(rows, &[Sort::descending(Field::Submitted)], 20)).await?;
    let hit = |job: &Attempt| Hit::new(HitKind::Job, &job.scheduler_id, &job.job_id, Some(&job.description.task));
    let mut hits = Vec::from_iter(latest.iter().map(|row| hit(&row.attempt)));
    hits.dedup_by(|a, b| a.id == b.id);
    hits.truncate(MAX_HITS_PER_KIND);
    Ok(hits)
}

async fn sites(context: &QueryContext, text: &str) -> Result<Candidates> {
    let sites = context.all_users().aggregate(SiteMatch::query(containing(Field::Site, text))).await?;
    Ok(sites.iter().map(|site| (Hit::new(HitKind::Site, site.name, site.name, None), site.updated)).collect())
}

async fn users(context: &QueryContext, text: &str) -> Result<Candidates> {
    let hit = |name: &str| Hit::new(HitKind::User, name, name, None);
    match context.aggregate_up_to(MAX_CANDIDATES, UserMatch::query(containing(Field::User, text))).await? {
        Some(users) => Ok(users.iter().map(|user| (hit(user.name), user.updated)).collect()),
        None => latest(context, Field::User, text, |attempt| hit(&attempt.description.user)).await,
    }
}

async fn tasks(context: &QueryContext, text: &str) -> Result<Candidates> {
    let of_group = |task: TaskMatch| (Hit::new(HitKind::Task, task.name, task.id, task.user), task.updated);
    let of_attempt = |attempt: &Attempt| {
        Hit::new(HitKind::Task, &attempt.description.task, attempt.task_id(), Some(&attempt.description.user))
    };
    match context.aggregate_up_to(MAX_CANDIDATES, TaskMatch::query(containing(Field::Task, text))).await? {
        Some(tasks) => Ok(tasks.iter().map(of_group).collect()),
        None => latest(context, Field::Task, text, of_attempt).await,
    }
}

async fn hosts(context: &QueryContext, text: &str) -> Result<Candidates> {
    let hit = |name: &str, site: Option<&str>| Hit::new(HitKind::Host, name, name, site);
    let of_attempt = |attempt: &Attempt| hit(attempt.host.as_deref().unwrap_or_default(), attempt.site.as_deref());
    match context.aggregate_up_to(MAX_CANDIDATES, HostMatch::query(containing(Field::Host, text))).await? {
        Some(hosts) => Ok(hosts.iter().map(|host| (hit(host.name, host.site), host.updated)).collect()),
        None => latest(context, Field::Host, text, of_attempt).await,
    }
}

/// Returns the candidates among the latest attempts whose `field` equals the text, and the latest that contain it.
async fn latest(context: &QueryContext, field: Field, text: &str, hit: impl Fn(&Attempt) -> Hit) -> Result<Candidates> {
    let mut candidates = BTreeMap::new();
    for rows in [Filter::is(field, text).and(Filter::in_table(Table::Attempts)), containing(field, text)] {
        for row in context.rows(PageRequest::first(rows, &[Sort::descending(Field::Updated)], LATEST_ROWS)).await? {
            candidates.entry(hit(&row.attempt)).or_insert(Some(row.attempt.updated));
        }
    }
    Ok(candidates.into_iter().collect())
}
