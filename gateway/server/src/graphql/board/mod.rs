//! The status board. Its counts are over everyone's jobs, and name no one.

mod assessment;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use async_graphql::{ComplexObject, Context, Enum, Result, SimpleObject};
use gridscope_insight::health;
use gridscope_insight::incidents::Incident;
use gridscope_report::thresholds::Threshold;
use gridscope_runtime::format::{count, counted, duration};
use gridscope_schema::attempt::State;
use gridscope_schema::field::{Field, Table};
use gridscope_store::query::{Aggregation, Filter, Metric};
use gridscope_store::scope::Scope;
use tokio::sync::Mutex;

use self::assessment::Assessment;
use super::filter::{ended_within, state_filter};
use super::limits::SEARCH;
use super::scalars::Time;
use super::sites::{Capacity, check_reader};
use super::timeline::Moment;
use super::{reads, timeline};
use crate::reads::QueryContext;
use crate::site_book;
use crate::site_book::{Link, Pledge};

/// A scheduler that has had no job at a site for this long before the site's last says nothing of its freshness.
const RECENT_SECONDS: i64 = 7 * 86_400;

/// What the failure rates of the people at a site say of it.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(remote = "health::Verdict", rename_items = "camelCase")]
pub enum Verdict {
    /// Clearly fewer than a fifth of the attempts fail, or would without one person's.
    Good,
    /// Several people lose about a fifth, a machine fails several people's jobs, or an incident is open.
    Degraded,
    /// Three or more people lose clearly more than a fifth.
    Bad,
    /// There are too few attempts or people to tell, or the site was not heard from for a tenth of the period.
    Unknown,
}

/// The attempts that ended at a site within a period, without CRAB's probes.
#[derive(SimpleObject)]
pub struct Health {
    /// What they say of the site.
    verdict: Verdict,
    /// Why, in a sentence.
    grounds: String,
    /// How many succeeded.
    succeeded: u64,
    /// How many failed, whoever was at fault.
    failed: u64,
    /// Succeeded over both. Null if there are none.
    success_rate: Option<f64>,
    /// Their CPU time over their claimed core time.
    cpu_efficiency: Option<f64>,
}

/// A site on the status board.
#[derive(SimpleObject, Default)]
#[graphql(complex)]
pub struct BoardSite {
    /// Its name.
    name: String,
    /// The attempts on its machines, by the schedulers that are being heard from. Null if none is.
    running: Option<u64>,
    /// The latest reading of its slots.
    capacity: Option<Capacity>,
    /// The latest time up to which any scheduler that uses it is known.
    as_of: Option<Time>,
    /// The origins that use it and are not being heard from.
    stale_origins: BTreeSet<String>,
    /// The origins whose waiting jobs count as its queue: its own, and those that report its slots.
    queue_origins: BTreeSet<String>,
    /// Its own pages.
    links: Vec<Link>,
    /// Its benchmark scores and pledges, the earliest first.
    pledges: Vec<Pledge>,
    /// Its own bounds for colouring jobs' figures.
    thresholds: Vec<Threshold>,
    /// Whether the caller may post for it and describe it.
    editable: bool,
    #[graphql(skip)]
    periods: Arc<Periods>,
}

/// What the sites' health in one period rests on.
struct Period {
    sites: HashMap<String, Assessment>,
    /// The open incidents of sites and machines that had begun by its end.
    incidents: Vec<Incident>,
}

/// The periods that one board is asked about. Each is fetched once, for all its sites.
#[derive(Default)]
struct Periods {
    /// The board's site, if it has only one.
    only: Option<String>,
    fetched: Mutex<HashMap<Range<i64>, Arc<Period>>>,
}

impl Periods {
    async fn get(&self, reads: &QueryContext, since: Time, until: Option<Time>) -> Result<Arc<Period>> {
        let range = since.0..until.map_or(i64::MAX, |until| until.0);
        let mut fetched = self.fetched.lock().await;
        if let Some(period) = fetched.get(&range) {
            return Ok(period.clone());
        }
        let attempts = ended_within(Some(since), until)
            .and(Filter::in_table(Table::Attempts))
            .and(state_filter([State::Succeeded, State::Failed, State::Retrying]))
            .and(Filter::is(Field::Role, "probe").negated())
            .and(reads.counted_attempts(&range).await?);
        let sites = assessment::assess(reads, attempts, self.only.as_deref()).await?;
        let mut incidents = crate::incidents::all(reads).await?;
        incidents.retain(|incident| {
            incident.is_open && incident.sighting.subject.kind.is_of_site() && incident.sighting.since < range.end
        });
        Ok(fetched.entry(range).or_insert(Arc::new(Period { sites, incidents })).clone())
    }
}

#[ComplexObject]
impl BoardSite {
    /// By the attempts that ended from `since` to `until`.
    #[graphql(complexity = "4 * SEARCH + child_complexity")]
    async fn health(&self, context: &Context<'_>, since: Time, until: Option<Time>) -> Result<Health> {
        let period = self.periods.get(reads(context), since, until).await?;
        let idle = Assessment::of_idle_site();
        let Assessment { mut verdict, ref grounds, succeeded, failed, cpu_efficiency } =
            *period.sites.get(&self.name).unwrap_or(&idle);
        let mut grounds = grounds.clone();
        let incident = period.incidents.iter().find(|incident| incident.sighting.subject.place == self.name);
        if let Some(incident) = incident.filter(|_| matches!(verdict, health::Verdict::Good | health::Verdict::Unknown))
        {
            verdict = health::Verdict::Degraded;
            let attempts = counted(succeeded + failed, "attempt");
            grounds =
                format!("{} of {attempts} failed, and an incident is open: {}", count(failed), incident.sighting.title);
        }
        let end = until.map_or(reads(context).now, |until| until.0.min(reads(context).now));
        let unheard = self.as_of.filter(|_| self.running.is_none()).map_or(0, |as_of| end - as_of.0);
        if verdict == health::Verdict::Good && unheard > (end - since.0) / 10 {
            verdict = health::Verdict::Unknown;
            grounds += &format!(", but nothing is known of the last {}", duration(unheard));
        }
        let success_rate = (succeeded + failed > 0).then(|| succeeded as f64 / (succeeded + failed) as f64);
        Ok(Health { verdict: verdict.into(), grounds, succeeded, failed, success_rate, cpu_efficiency })
    }

    /// What ran and ended here, and what waited or was held at its `queueOrigins`.
    #[graphql(complexity = "10 * SEARCH + 200 * child_complexity")]
    async fn timeline(&self, context: &Context<'_>, since: Time, until: Time) -> Result<Vec<Moment>> {
        let (placed, queued) =
            (Filter::is(Field::Site, self.name.clone()), Filter::one_of(Field::Origin, self.queue_origins.clone()));
        timeline::moments(reads(context), &Scope::everything(), placed, queued, since.0..until.0).await
    }
}

pub async fn sites(reads: &QueryContext, only: Option<String>) -> Result<Vec<BoardSite>> {
    check_reader(reads)?;
    let mut sites: BTreeMap<String, BoardSite> = BTreeMap::new();
    let placed = Filter::in_table(Table::Attempts)
        .and(only.as_deref().map_or(Filter::Known(Field::Site), |site| Filter::is(Field::Site, site)))
        .and(reads.counted_attempts(&(reads.now..i64::MAX)).await?);
    let (key, metrics) =
        ([Field::Site, Field::Origin, Field::Scheduler], [Metric::Count(Field::IsOpen), Metric::Max(Field::Updated)]);
    let request = Aggregation::new(placed, &key, &metrics);
    for sources in reads.aggregate_within(&Scope::everything(), request).await?.chunk_by(|a, b| a.key[0] == b.key[0]) {
        let name = sources[0].text(0).unwrap_or_default();
        let site = sites.entry(name.into()).or_default();
        let last = sources.iter().filter_map(|source| source.metrics[1]).fold(0.0, f64::max);
        for source in
            sources.iter().filter(|it| it.metrics[0] > Some(0.0) || it.metrics[1] > Some(last - RECENT_SECONDS as f64))
        {
            let names: (String, String) = [1, 2].map(|part| source.text(part).unwrap_or_default().to_owned()).into();
            site.as_of = site.as_of.map(|time| time.0).max(reads.clocks.get(&names).copied()).map(Time);
            site.queue_origins.extend(Some(names.0.clone()).filter(|origin| origin == name));
            if reads.is_stale(&names.0, &names.1) {
                site.stale_origins.insert(names.0);
            } else {
                *site.running.get_or_insert(0) += source.metrics[0].unwrap_or(0.0) as u64;
            }
        }
    }
    let newest = reads.clocks.values().max().map_or(reads.now, |newest| reads.now.min(*newest));
    let readings = reads.in_turn(reads.gateway.store.latest_capacity(newest - 86_400..reads.now + 3600)).await?;
    for reading in readings.into_iter().map(Capacity::from) {
        if let Some(site) = reading.site.clone().map(|name| sites.entry(name).or_default()) {
            site.queue_origins.insert(reading.origin.clone());
            site.capacity = Some(reading);
        }
    }
    for (name, entry) in site_book::all(reads.gateway.store()).await? {
        let site = sites.entry(name).or_default();
        (site.links, site.pledges, site.thresholds) = (entry.links, entry.pledges, entry.thresholds);
    }
    let periods = Arc::new(Periods { only: only.clone(), ..Periods::default() });
    let wanted = sites.into_iter().filter(|(name, _)| only.as_ref().is_none_or(|only| only == name));
    Ok(wanted
        .map(|(name, site)| BoardSite {
            editable: reads.identity.speaks_for(Some(&name)),
            periods: periods.clone(),
            name,
            ..site
        })
        .collect())
}
