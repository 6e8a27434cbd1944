//! The number of attempts that succeeded and failed at each site, by hour or by day.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::State;
use gridscope_schema::facts::Role;
use gridscope_schema::field::{Field, Table};
use gridscope_store::group_type;
use gridscope_store::query::Filter;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::Result;
use crate::query::QueryContext;
use crate::usage::Intervals;

const MAX_INTERVALS: usize = 1000;

/// The attempts that ended at one site in one interval.
#[derive(Clone)]
pub struct Outcomes {
    pub range: Range<UnixSeconds>,
    pub succeeded: u64,
    pub failed: u64,
}

/// The outcomes in every interval, for each site that has any.
type OutcomesBySite = HashMap<String, Vec<Outcomes>>;

/// The outcomes that one board has fetched, by the edges of their intervals. All of the board's sites share one query.
#[derive(Default)]
pub(super) struct OutcomeCache {
    /// The board's site, if it has only one.
    only: Option<String>,
    periods: Mutex<HashMap<Vec<UnixSeconds>, Arc<OnceCell<OutcomesBySite>>>>,
}

group_type! {
    struct FinishedAttempts<'a>(starts: Arc<[UnixSeconds]>) {
        by { site: &'a str = Site, start: Option<i64> = Until.Steps(starts), state: State = State }
    }
}

group_type! {
    /// Failed attempts whose jobs wait for a retry. They have no `Until` yet.
    struct AwaitingRetry<'a>(starts: Arc<[UnixSeconds]>) {
        by { site: &'a str = Site, start: Option<i64> = RunEnd.Steps(starts) }
    }
}

/// Returns the filter for the attempts that count for a site's health and its success rate within `range`.
pub(super) async fn rated_attempts(context: &QueryContext, range: &Range<UnixSeconds>) -> Result<Filter> {
    Ok(Filter::in_table(Table::Attempts)
        .and(Filter::in_states([State::Succeeded, State::Failed, State::Retrying]))
        .and(Filter::has_role(Role::Probe).negated())
        .and(context.counted_attempts(range).await?))
}

fn without_attempts(edges: &[UnixSeconds]) -> Vec<Outcomes> {
    edges.windows(2).map(|edge| Outcomes { range: edge[0]..edge[1], succeeded: 0, failed: 0 }).collect()
}

impl OutcomeCache {
    pub fn new(only: Option<String>) -> OutcomeCache {
        OutcomeCache { only, ..OutcomeCache::default() }
    }

    pub async fn of_site(&self, context: &QueryContext, site: &str, intervals: &Intervals) -> Result<Vec<Outcomes>> {
        if intervals.range.is_empty() {
            return Err("`since` must be before `until`".into());
        }
        if intervals.boundaries.len() >= MAX_INTERVALS {
            return Err(format!("the period has more than {MAX_INTERVALS} intervals: choose a longer interval").into());
        }
        let edges = intervals.edges();
        context.spend_rows(edges.len()).await?;
        let period = self.periods.lock().entry(edges.clone()).or_default().clone();
        let sites = period.get_or_try_init(|| self.fetch(context, intervals)).await?;
        Ok(sites.get(site).cloned().unwrap_or_else(|| without_attempts(&edges)))
    }

    async fn fetch(&self, context: &QueryContext, intervals: &Intervals) -> Result<OutcomesBySite> {
        let edges = intervals.edges();
        let starts: Arc<[UnixSeconds]> = edges[..edges.len() - 1].into();
        let at_sites = self.only.as_deref().map_or(Filter::Exists(Field::Site), |site| Filter::is(Field::Site, site));
        let attempts = rated_attempts(context, &intervals.range).await?.and(at_sites);
        let within = |field| Filter::Between(field, intervals.range.start, intervals.range.end - 1);
        let awaits_retry = Filter::in_states([State::Retrying]).and(Filter::Exists(Field::Until).negated());

        let all_users = context.all_users();
        let (finished, awaiting_retry) = tokio::try_join!(
            all_users.aggregate(FinishedAttempts::query(attempts.clone().and(within(Field::Until)), starts.clone())),
            all_users.aggregate(AwaitingRetry::query(attempts.and(awaits_retry).and(within(Field::RunEnd)), starts)),
        )?;

        let mut sites = OutcomesBySite::new();
        let mut add = |site: &str, start: Option<UnixSeconds>, state: State, count: u64| {
            let Some(start) = start else { return };
            let of_site = sites.entry(site.into()).or_insert_with(|| without_attempts(&edges));
            let outcomes = &mut of_site[intervals.index_of(start)];
            match state {
                State::Succeeded => outcomes.succeeded += count,
                _ => outcomes.failed += count,
            }
        };
        for group in finished.iter() {
            add(group.site, group.start, group.state, group.count);
        }
        for group in awaiting_retry.iter() {
            add(group.site, group.start, State::Retrying, group.count);
        }
        Ok(sites)
    }
}
