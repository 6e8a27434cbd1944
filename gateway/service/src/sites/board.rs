//! The status board: each site's running jobs, capacity, freshness and health.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use gridscope_insight::health::SiteHealth;
use gridscope_insight::incidents::Incident;
use gridscope_runtime::format::{count, counted, duration};
use gridscope_schema::UnixSeconds;
use gridscope_schema::field::{Field, Table};
use gridscope_schema::time::HOUR;
use gridscope_store::group_type;
use gridscope_store::query::Filter;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::capacity::SiteCapacity;
use super::outcomes::{OutcomeCache, Outcomes, rated_attempts};
use super::settings;
use super::settings::SiteSettings;
use crate::jobs::ended_within;
use crate::query::QueryContext;
pub use crate::query::anonymous::health::Assessment;
use crate::usage::timeline::{Moment, TimelineRows};
use crate::usage::{Intervals, timeline};
use crate::{Result, incidents};

const DAY: i64 = 86_400;
/// A scheduler counts for a site's freshness if it had a job there within this time of the site's last job.
const RECENT_SECONDS: i64 = 7 * DAY;

#[derive(Default)]
pub struct BoardSite {
    pub name: String,
    /// The running attempts of the schedulers that are reporting. `None` if none is.
    pub running: Option<u64>,
    pub capacity: Option<SiteCapacity>,
    /// The latest report of any scheduler that uses the site.
    pub last_reported: Option<UnixSeconds>,
    /// The origins that use the site and have stopped reporting.
    pub stale_origins: BTreeSet<String>,
    /// The origins whose waiting jobs count as the site's queue.
    pub queue_origins: BTreeSet<String>,
    pub settings: SiteSettings,
    /// Whether the caller may post notices for the site and change its settings.
    pub is_editable: bool,
    health: Arc<HealthCache>,
    outcomes: Arc<OutcomeCache>,
}

/// The data from which the health of all sites in one period is computed.
struct PeriodHealth {
    assessments: HashMap<String, Assessment>,
    /// The open incidents of sites and machines that had begun by the end of the period.
    incidents: Vec<Incident>,
}

/// Is filled by the first site that needs the period.
type SharedHealth = Arc<OnceCell<Arc<PeriodHealth>>>;

/// Each period's health data. The sites of one board share it, so that each period is fetched only once.
#[derive(Default)]
struct HealthCache {
    /// The board's site, if it has only one.
    only: Option<String>,
    periods: Mutex<HashMap<Range<UnixSeconds>, SharedHealth>>,
}

impl HealthCache {
    async fn get(
        &self,
        context: &QueryContext,
        since: UnixSeconds,
        until: Option<UnixSeconds>,
    ) -> Result<Arc<PeriodHealth>> {
        let range = since..until.unwrap_or(i64::MAX);
        let period = self.periods.lock().entry(range).or_default().clone();
        period.get_or_try_init(|| self.fetch(context, since, until)).await.cloned()
    }

    async fn fetch(
        &self,
        context: &QueryContext,
        since: UnixSeconds,
        until: Option<UnixSeconds>,
    ) -> Result<Arc<PeriodHealth>> {
        let range = since..until.unwrap_or(i64::MAX);
        let attempts = ended_within(Some(since), until).and(rated_attempts(context, &range).await?);
        let assessments = context.all_users().assess_sites(attempts, self.only.as_deref()).await?;
        let mut incidents = incidents::all(context).await?;
        incidents.retain(|incident| {
            incident.is_open
                && incident.detection.subject.kind.is_site_failure()
                && incident.detection.since < range.end
        });
        Ok(Arc::new(PeriodHealth { assessments, incidents }))
    }
}

impl BoardSite {
    /// Returns the site's health from the attempts that ended in a period.
    ///
    /// An open incident makes a good or unknown site degraded. A long silence makes a good site unknown.
    pub async fn health(
        &self,
        context: &QueryContext,
        since: UnixSeconds,
        until: Option<UnixSeconds>,
    ) -> Result<Assessment> {
        let period = self.health.get(context, since, until).await?;
        let mut health = period.assessments.get(&self.name).cloned().unwrap_or_else(Assessment::of_idle_site);
        let incident = period.incidents.iter().find(|incident| incident.detection.subject.place == self.name);
        if let (Some(incident), SiteHealth::Good | SiteHealth::Unknown) = (incident, health.verdict) {
            health.verdict = SiteHealth::Degraded;
            health.grounds = format!(
                "{} of {} failed, and an incident is open: {}",
                count(health.failed),
                counted(health.succeeded + health.failed, "attempt"),
                incident.detection.title
            );
        }
        let end = until.map_or(context.now, |until| until.min(context.now));
        let silent_seconds = match (self.running, self.last_reported) {
            (None, Some(last_reported)) => end - last_reported,
            _ => 0,
        };
        if health.verdict == SiteHealth::Good && silent_seconds > (end - since) / 10 {
            health.verdict = SiteHealth::Unknown;
            health.grounds += &format!(", but nothing is known of the last {}", duration(silent_seconds));
        }
        Ok(health)
    }

    /// Returns the number of attempts that succeeded and failed at the site in each interval.
    pub async fn outcomes(&self, context: &QueryContext, intervals: &Intervals) -> Result<Vec<Outcomes>> {
        self.outcomes.of_site(context, &self.name, intervals).await
    }

    /// Returns what ran and ended at the site, and what waited at its queue's origins.
    pub async fn timeline(&self, context: &QueryContext, range: Range<UnixSeconds>) -> Result<Vec<Moment>> {
        let rows = TimelineRows {
            placed: Filter::is(Field::Site, self.name.as_str()),
            queued: Filter::one_of(Field::Origin, self.queue_origins.clone()),
        };
        timeline::count(&context.all_users(), rows, range).await
    }

    fn add_scheduler(&mut self, context: &QueryContext, group: &SchedulerAtSite) {
        self.last_reported = self.last_reported.max(context.last_reported(group.origin, group.scheduler));
        if group.origin == group.site {
            self.queue_origins.insert(group.origin.into());
        }
        if context.is_stale(group.origin, group.scheduler) {
            self.stale_origins.insert(group.origin.into());
        } else {
            *self.running.get_or_insert(0) += group.running;
        }
    }
}

group_type! {
    struct SchedulerAtSite<'a> {
        by { site: &'a str = Site, origin: &'a str = Origin, scheduler: &'a str = Scheduler }
        metrics { running: u64 = Count(IsOpen), last_change: Option<i64> = Max(Updated) }
    }
}

/// Returns every site, or `only` one, sorted by name.
pub async fn list(context: &QueryContext, only: Option<String>) -> Result<Vec<BoardSite>> {
    context.require_reader()?;
    let now = context.now;
    let mut sites: BTreeMap<String, BoardSite> = BTreeMap::new();

    let at_sites = only.as_deref().map_or(Filter::Exists(Field::Site), |site| Filter::is(Field::Site, site));
    let attempts =
        Filter::in_table(Table::Attempts).and(at_sites).and(context.counted_attempts(&(now..i64::MAX)).await?);
    let groups = context.all_users().aggregate(SchedulerAtSite::query(attempts)).await?;
    for schedulers in groups.to_vec().chunk_by(|a, b| a.site == b.site) {
        let site = sites.entry(schedulers[0].site.into()).or_default();
        let last_change = schedulers.iter().filter_map(|group| group.last_change).fold(0, i64::max);
        for group in schedulers {
            if group.running > 0 || group.last_change > Some(last_change - RECENT_SECONDS) {
                site.add_scheduler(context, group);
            }
        }
    }

    let newest_report = context.watermarks.values().max().map_or(now, |newest| now.min(*newest));
    for capacity in context.latest_capacity(newest_report - DAY..now + HOUR).await?.into_iter().map(SiteCapacity::from)
    {
        if let Some(name) = capacity.site.clone() {
            let site = sites.entry(name).or_default();
            site.queue_origins.insert(capacity.origin.clone());
            site.capacity = Some(capacity);
        }
    }

    for (name, settings) in settings::all(context.records()).await? {
        if settings.describes_site() {
            sites.entry(name).or_default().settings = settings;
        }
    }

    sites.retain(|name, _| only.as_ref().is_none_or(|only| only == name));
    let outcomes = Arc::new(OutcomeCache::new(only.clone()));
    let health = Arc::new(HealthCache { only, ..HealthCache::default() });
    let finish = |(name, site): (String, BoardSite)| BoardSite {
        is_editable: context.identity.may_edit_site(Some(&name)),
        health: health.clone(),
        outcomes: outcomes.clone(),
        name,
        ..site
    };
    Ok(sites.into_iter().map(finish).collect())
}
