//! Fetches the controls behind verdicts and incidents. They cover everyone's jobs, and only counts of them reach a caller.

use std::collections::{BTreeMap, BTreeSet};

use gridscope_insight::verdict::{Controls, SLOT_SECONDS, Signature, Tally, TaskFailures, Verdicts, Wanted, Window};
use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::{PLAUSIBLE_DATES, State};
use gridscope_schema::field::{Field, Table};
use gridscope_store::query::{Aggregation, Bucket, Dimension, Filter, Metric};
use gridscope_store::scope::Scope;
use gridscope_store::{Result, StoreError};

use crate::graphql::state_filter;
use crate::reads::QueryContext;

pub const MAX_SITES: usize = 100;
/// Of the task's own, and as many again of those on which others fail most.
const MAX_HOSTS: usize = 300;
const MAX_TASKS: usize = 5000;
/// So many are fetched at once, as a second try would cost more than it saves.
const FEW_ATTEMPTS: u64 = 20_000;
/// How far back from a site's last failure to look. The next is tried if the store finds too many groups.
const DEPTHS: [i64; 3] = [60 * 86_400, 3 * 86_400, 6 * 3600];
const OUTCOME: [Field; 6] =
    [Field::State, Field::ExitCode, Field::Signal, Field::Blame, Field::HoldCode, Field::HoldSubcode];

/// The rows that show how a run went: attempts that succeeded or failed, and holds on a machine.
pub fn outcomes() -> Filter {
    let ended = Filter::in_table(Table::Attempts).and(state_filter([State::Succeeded, State::Failed, State::Retrying]));
    let held = Filter::in_table(Table::Holds).and(Filter::Known(Field::HoldCode)).and(Filter::Known(Field::Host));
    Filter::All(vec![Filter::Any(vec![ended, held]), Filter::is(Field::Role, "probe").negated()])
}

pub fn is_failure() -> Filter {
    Filter::Any(vec![Filter::in_table(Table::Holds), state_filter([State::Succeeded]).negated()])
}

/// For a key that begins with [`OUTCOME`]. `None` for a failure that says nothing of a place, and `Some(None)` for success.
fn outcome(bucket: &Bucket) -> Option<Option<Signature>> {
    let signature = match bucket.number(4) {
        Some(code) => Signature::Hold(Some(code), bucket.number(5)),
        None if bucket.text(0) == Some(State::Succeeded.into()) => return Some(None),
        None => Signature::Exit(bucket.number(1), bucket.number(2)),
    };
    signature.may_be_local(bucket.text(3).and_then(|blame| blame.parse().ok())).then_some(Some(signature))
}

pub fn largest<'a>(counts: impl IntoIterator<Item = (&'a str, u64)>, most: usize) -> impl Iterator<Item = &'a str> {
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    counts.into_iter().take(most).map(|(name, _)| name)
}

/// There can be so many that other requests must not wait for them.
async fn each(reads: &QueryContext, request: Aggregation, visit: impl FnMut(&Bucket)) -> Result<()> {
    let buckets = reads.aggregate_within(&Scope::everything(), request).await?;
    tokio::task::block_in_place(move || buckets.iter().for_each(visit));
    Ok(())
}

async fn within(reads: &QueryContext, rows: Filter, own_hosts: BTreeSet<&str>) -> Result<Controls> {
    let (all, mut controls) = (Scope::everything(), Controls::default());
    let failing = Aggregation::new(rows.clone().and(is_failure()), &[Field::Host], &[]);
    let failing = reads.aggregate_within(&all, failing).await?;
    let failing = failing.iter().filter(|it| it.count >= 3).filter_map(|it| Some((it.text(0)?, it.count)));
    let hosts = Filter::one_of(Field::Host, &own_hosts | &largest(failing, MAX_HOSTS).collect());
    let mut failures: BTreeMap<String, u64> = BTreeMap::new();
    for (filter, host) in [(rows.clone(), None), (rows.and(hosts), Some(Field::Host))] {
        let key = Vec::from_iter(OUTCOME.into_iter().chain([Field::Site, Field::User, Field::TaskId]).chain(host));
        let mut request = Aggregation::new(filter, &key, &[Metric::Min(Field::Timestamp)]);
        request.group_by.push(Dimension::Histogram(Field::Timestamp, SLOT_SECONDS));
        each(reads, request, |bucket| {
            let (Some(failure), Some(at)) = (outcome(bucket), bucket.metrics[0]) else { return };
            let [site, user, task] = [6, 7, 8].map(|part| bucket.text(part).unwrap_or_default());
            controls.add(Tally { site, host: bucket.text(9), user, task, at: at as i64, failure, count: bucket.count });
            failure.into_iter().for_each(|_| *failures.entry(task.into()).or_default() += bucket.count);
        })
        .await?;
    }
    let tasks = largest(failures.iter().map(|(task, count)| (task.as_str(), *count)), MAX_TASKS);
    let key = Vec::from_iter(OUTCOME.into_iter().chain([Field::Site, Field::TaskId]));
    let request = Aggregation::new(outcomes().and(Filter::one_of(Field::TaskId, tasks)), &key, &[]);
    each(reads, request, |bucket| {
        if let (Some(failure), Some(site), Some(task)) = (outcome(bucket), bucket.text(6), bucket.text(7)) {
            controls.add_total(task, site, failure.is_some(), bucket.count);
        }
    })
    .await?;
    Ok(controls)
}

fn at(site: &str, from: UnixSeconds, to: UnixSeconds) -> Filter {
    Filter::is(Field::Site, site).and(Filter::Between(Field::Timestamp, from, to))
}

/// At the wanted sites, from `margin` before the first failure to as long after the last.
pub struct Request<'a> {
    pub wanted: &'a BTreeMap<String, Wanted>,
    pub margin: i64,
    /// This account's own jobs are left out.
    pub user: Option<&'a str>,
}

impl Request<'_> {
    fn sites(&self) -> Vec<&str> {
        largest(self.wanted.iter().map(|(site, it)| (site.as_str(), it.failures)), MAX_SITES).collect()
    }

    fn rows(&self, depth: i64, partial: &BTreeMap<String, Window>) -> Filter {
        let then = |site: &str| match (partial.get(site), &self.wanted[site]) {
            (Some(slots), _) => at(site, slots.start() * SLOT_SECONDS, (slots.end() + 1) * SLOT_SECONDS - 1),
            (None, Wanted { first, last, .. }) => {
                let from = last.saturating_sub(depth).max(*first);
                at(site, from.saturating_sub(self.margin), last.saturating_add(self.margin))
            }
        };
        let places = Filter::Any(self.sites().into_iter().map(then).collect());
        outcomes().and(places).and(Filter::one_of(Field::User, self.user).negated())
    }

    /// For each site that a fetch to this depth leaves out in part or whole, the time from which it is covered.
    fn gaps(&self, depth: i64) -> BTreeMap<String, UnixSeconds> {
        let fetched = self.sites();
        let covered_from = |(site, wanted): (&String, &Wanted)| {
            let start = if fetched.contains(&site.as_str()) { wanted.last.saturating_sub(depth) } else { i64::MAX };
            (start > wanted.first).then(|| (site.clone(), start))
        };
        self.wanted.iter().filter_map(covered_from).collect()
    }

    /// Of the `partial` sites, only the given slots.
    pub async fn fetch(&self, reads: &QueryContext, mut partial: BTreeMap<String, Window>) -> Result<Controls> {
        let hosts = self.sites().into_iter().flat_map(|site| &self.wanted[site].hosts);
        let hosts = BTreeSet::from_iter(largest(hosts.map(|(host, count)| (host.as_str(), *count)), MAX_HOSTS));
        let mut found = Ok(Controls::default());
        for depth in DEPTHS.into_iter().filter(|_| !self.wanted.is_empty()) {
            found = within(reads, self.rows(depth, &partial), hosts.clone()).await;
            match &mut found {
                Ok(controls) => {
                    controls.partial = partial;
                    controls.missing_before = self.gaps(depth);
                    break;
                }
                Err(StoreError::Refused(_)) => partial.clear(),
                Err(_) => break,
            }
        }
        found
    }

    /// If the controls cannot be fetched, the verdicts rest on the task's own jobs, and say so.
    pub async fn judge(&self, reads: &QueryContext, inquiry: &TaskFailures) -> Verdicts {
        self.judge_with_controls(reads, inquiry).await.unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot fetch other users' jobs for a verdict");
            let mut controls = Controls::default();
            controls.missing_before = self.wanted.keys().map(|site| (site.clone(), i64::MAX)).collect();
            tokio::task::block_in_place(|| inquiry.clone().judge(&controls))
        })
    }

    /// On a large grid, the hours next to the failures mostly decide. More is fetched where they do not.
    async fn judge_with_controls(&self, reads: &QueryContext, inquiry: &TaskFailures) -> Result<Verdicts> {
        let all = Aggregation::new(self.rows(DEPTHS[0], &BTreeMap::new()), &[], &[]);
        let all = reads.aggregate_within(&Scope::everything(), all).await?;
        let is_large = all.first().is_some_and(|all| all.count > FEW_ATTEMPTS);
        let near = self.sites().into_iter().map(|site| (site.to_owned(), self.wanted[site].near()));
        let is_recent = |(site, _): &(String, Window)| {
            let Wanted { first, last, .. } = self.wanted[site];
            is_large && PLAUSIBLE_DATES.contains(&first) && PLAUSIBLE_DATES.contains(&last) && last - first < DEPTHS[1]
        };
        let (mut partial, mut tries) = (BTreeMap::from_iter(near.filter(is_recent)), 0);
        loop {
            let controls = self.fetch(reads, partial.clone()).await?;
            let (verdicts, lacking) =
                tokio::task::block_in_place(|| (inquiry.clone().judge(&controls), controls.into_lacking()));
            if lacking.is_empty() {
                return Ok(verdicts);
            }
            tries += 1;
            match tries {
                1 => partial.extend(lacking),
                2 => partial.retain(|site, _| !lacking.contains_key(site)),
                _ => partial.clear(),
            }
        }
    }
}
