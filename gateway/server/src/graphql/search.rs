//! One search for whatever has a name.

use std::collections::BTreeMap;

use async_graphql::{Enum, Result, SimpleObject};
use gridscope_schema::field::{Field, Scalar, Table};
use gridscope_store::StoreError;
use gridscope_store::query::{Aggregation, Bucket, Filter, Metric, PageRequest, Sort, Values};
use gridscope_store::scope::Scope;

use crate::reads::QueryContext;

const HITS_A_KIND: usize = 5;
const MAX_CANDIDATES: usize = 20_000;
const LATEST_ROWS: usize = 500;

/// What was found.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(rename_items = "camelCase")]
pub enum HitKind {
    /// A job, by the whole scheduler id of any of its attempts.
    Job,
    /// A site.
    Site,
    /// An account.
    User,
    /// A task.
    Task,
    /// A machine.
    Host,
}

/// Something whose name fits.
#[derive(SimpleObject)]
pub struct Hit {
    /// What it is.
    kind: HitKind,
    /// Its name.
    name: String,
    /// A task's or a job's id, and otherwise the name again.
    id: String,
    /// What tells it from others of its name: a job's task, a task's account, a machine's site.
    detail: Option<String>,
}

pub async fn search(reads: &QueryContext, text: &str) -> Result<Vec<Hit>> {
    if text.is_empty() || !reads.identity.may_read() {
        return Ok(Vec::new());
    }
    let (attempts, wanted) = (Filter::in_table(Table::Attempts), text.to_lowercase());
    let ids = Filter::one_of(Field::SchedulerId, [text.to_owned(), format!("{text}.0")]);
    let named = attempts.clone().and(Filter::Any(vec![ids, Filter::is(Field::JobId, text)]));
    let jobs = reads.page(PageRequest::first(named, &[Sort::descending(Field::Submitted)], 20)).await?.rows;
    let mut hits: Vec<Hit> = jobs
        .into_iter()
        .map(|row| row.attempt)
        .map(|job| Hit {
            kind: HitKind::Job,
            name: job.scheduler_id,
            id: job.job_id,
            detail: Some(job.description.task),
        })
        .collect();
    hits.dedup_by(|a, b| a.id == b.id);
    hits.truncate(HITS_A_KIND);

    // The fields are the name, the id and the detail.
    let everyone = Scope::everything();
    for (kind, scope, fields) in [
        (HitKind::Site, &everyone, &[Field::Site, Field::Site][..]),
        (HitKind::User, &reads.scope, &[Field::User, Field::User]),
        (HitKind::Task, &reads.scope, &[Field::Task, Field::TaskId, Field::User]),
        (HitKind::Host, &reads.scope, &[Field::Host, Field::Host, Field::Site]),
    ] {
        let buckets = candidates(reads, scope, fields, text).await?;
        let rank = |bucket: &Bucket| {
            let name = bucket.text(0)?.to_lowercase();
            Some((name != wanted, name.find(&wanted)? > 0, -bucket.metrics[0].unwrap_or(0.0) as i64))
        };
        let mut found: Vec<_> = buckets.iter().filter_map(|bucket| Some((rank(bucket)?, bucket))).collect();
        found.sort_by_key(|(rank, _)| *rank);
        hits.extend(found.iter().take(HITS_A_KIND).map(|(_, bucket)| {
            let part = |position| bucket.text(position).map(str::to_owned);
            Hit { kind, name: part(0).unwrap_or_default(), id: part(1).unwrap_or_default(), detail: part(2) }
        }));
    }
    Ok(hits)
}

/// The groups of `fields` whose first field has `text` in it, each with its last change. Of very many, only those that
/// are named exactly so, and those that changed last.
async fn candidates(reads: &QueryContext, scope: &Scope, fields: &[Field], text: &str) -> Result<Vec<Bucket>> {
    let store = reads.gateway.store();
    let attempts = |named: Filter| named.and(Filter::in_table(Table::Attempts));
    let request = |named: Filter| Aggregation::new(attempts(named), fields, &[Metric::Max(Field::Updated)]);
    let containing = Filter::contains(fields[0], text);
    match reads.in_turn(store.aggregate_up_to(MAX_CANDIDATES, scope, request(containing.clone()))).await {
        Err(error) if error == StoreError::too_many_groups() => {}
        found => return Ok(found?),
    }
    let mut latest = BTreeMap::new();
    for named in [Filter::is(fields[0], text), containing] {
        let request = PageRequest::first(attempts(named), &[Sort::descending(Field::Updated)], LATEST_ROWS);
        for row in reads.in_turn(store.page(scope, request)).await?.rows {
            let key: Values = fields.iter().map(|field| row.get(*field).map(Scalar::into_owned)).collect();
            latest.entry(key).or_insert(row.attempt.updated as f64);
        }
    }
    Ok(latest.into_iter().map(|(key, updated)| Bucket { key, count: 1, metrics: vec![Some(updated)] }).collect())
}
