//! The status board, and each site's settings.

use std::collections::BTreeSet;

use async_graphql::{ComplexObject, Context, Enum, InputObject, Result, SimpleObject};
use gridscope_insight::health;
use gridscope_runtime::clock::Rfc3339;
use gridscope_service::sites::{board, outcomes, settings};

use crate::context::request;
use crate::limits::SEARCH_COST;
use crate::report_types::Threshold;
use crate::scalars::{LocalTime, Time, convert};
use crate::sites::Capacity;
use crate::timeline::Moment;
use crate::usage::Interval;

/// A site's health, which follows from the failure rates of the people who ran jobs at the site.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(remote = "health::SiteHealth", rename_items = "camelCase")]
pub enum Verdict {
    /// Clearly fewer than a fifth of the attempts fail, or would fail without the attempts of one person.
    Good,
    /// Several people lose about a fifth of their attempts, or one machine fails several people's jobs, or an incident
    /// is open.
    Degraded,
    /// Three or more people each lose clearly more than a fifth of their attempts.
    Bad,
    /// There are too few attempts or people to tell, or the site's schedulers did not report for a tenth of the period.
    Unknown,
}

/// A site's health in one period, from everyone's attempts that ended at the site. CRAB's probe jobs do not count.
#[derive(SimpleObject)]
pub struct Health {
    /// Whether the site's health is good, degraded, bad or unknown.
    verdict: Verdict,
    /// The reason for the verdict, in a sentence.
    grounds: String,
    /// The number of attempts that succeeded at the site in the period.
    succeeded: u64,
    /// The number of attempts that failed at the site in the period, whoever was at fault.
    failed: u64,
    /// `succeeded` divided by the sum of `succeeded` and `failed`, from 0 to 1. Null if both are 0.
    success_rate: Option<f64>,
    /// The CPU time of the succeeded and failed attempts divided by their claimed core time, as a fraction. Null if no
    /// attempt reports its CPU time.
    cpu_efficiency: Option<f64>,
}

impl From<board::Assessment> for Health {
    fn from(health: board::Assessment) -> Self {
        Health {
            success_rate: health.success_rate(),
            verdict: health.verdict.into(),
            grounds: health.grounds,
            succeeded: health.succeeded,
            failed: health.failed,
            cpu_efficiency: health.cpu_efficiency,
        }
    }
}

/// The number of attempts that ended at a site in one interval. The attempts are those that `Health` counts.
#[derive(SimpleObject)]
pub struct SiteOutcomes {
    /// The start of the interval.
    start: Time,
    /// The end of the interval, which is not included.
    end: Time,
    /// The number of attempts that succeeded.
    succeeded: u64,
    /// The number of attempts that failed, whoever was at fault.
    failed: u64,
}

impl From<outcomes::Outcomes> for SiteOutcomes {
    fn from(outcomes::Outcomes { range, succeeded, failed }: outcomes::Outcomes) -> Self {
        SiteOutcomes { start: Time(range.start), end: Time(range.end), succeeded, failed }
    }
}

/// For each list in a site's settings, a text that changes whenever the list changes.
#[derive(SimpleObject, InputObject)]
#[graphql(input_name = "SiteRevisionsInput")]
pub struct SiteRevisions {
    /// The revision of the site's links.
    links: String,
    /// The revision of the site's pledges.
    pledges: String,
    /// The revision of the site's thresholds.
    thresholds: String,
    /// The revision of the site's emission factors.
    emission_factors: String,
}

impl From<settings::Revisions> for SiteRevisions {
    fn from(settings::Revisions { links, pledges, thresholds, emission_factors }: settings::Revisions) -> Self {
        SiteRevisions { links, pledges, thresholds, emission_factors }
    }
}

impl From<SiteRevisions> for settings::Revisions {
    fn from(SiteRevisions { links, pledges, thresholds, emission_factors }: SiteRevisions) -> Self {
        settings::Revisions { links, pledges, thresholds, emission_factors }
    }
}

/// A site on the status board. The counts cover everyone's jobs.
#[derive(SimpleObject)]
#[graphql(complex)]
pub struct BoardSite {
    /// The site's name.
    name: String,
    /// The number of attempts that run at the site now. Only schedulers that are reporting count. Null if no scheduler
    /// that uses the site is reporting.
    running: Option<u64>,
    /// The latest sample of the site's slots. Null if there is no recent sample.
    capacity: Option<Capacity>,
    /// The latest time at which any scheduler that uses the site reported. Null if no such scheduler has reported.
    as_of: Option<Time>,
    /// The origins that use the site and have stopped reporting.
    stale_origins: BTreeSet<String>,
    /// The origins whose waiting jobs count as the site's queue: the origin with the site's name, and the origins that
    /// report the site's slots.
    queue_origins: BTreeSet<String>,
    /// The links to the site's own web pages.
    links: Vec<Link>,
    /// The site's benchmark scores and pledges, earliest first.
    pledges: Vec<Pledge>,
    /// The site's CO2 intensities and PUEs, earliest first.
    emission_factors: Vec<EmissionFactor>,
    /// The site's own thresholds for colouring the statistics in job reports.
    thresholds: Vec<Threshold>,
    /// Whether the caller may call `postNotice` and `describeSite` for the site.
    editable: bool,
    #[graphql(skip)]
    site: board::BoardSite,
}

impl From<board::BoardSite> for BoardSite {
    fn from(site: board::BoardSite) -> Self {
        BoardSite {
            name: site.name.clone(),
            running: site.running,
            capacity: site.capacity.clone().map(Capacity::from),
            as_of: site.last_reported.map(Time),
            stale_origins: site.stale_origins.clone(),
            queue_origins: site.queue_origins.clone(),
            links: convert(site.settings.links.clone()),
            pledges: convert(site.settings.pledges.clone()),
            emission_factors: convert(site.settings.emission_factors.clone()),
            thresholds: convert(site.settings.thresholds.clone()),
            editable: site.is_editable,
            site,
        }
    }
}

#[ComplexObject]
impl BoardSite {
    /// The site's health, from the attempts that ended at the site in a period.
    #[graphql(complexity = "4 * SEARCH_COST + child_complexity")]
    async fn health(
        &self,
        context: &Context<'_>,
        #[graphql(desc = "The start of the period.")] since: Time,
        #[graphql(desc = "The end of the period, which is not included. By default now.")] until: Option<Time>,
    ) -> Result<Health> {
        Ok(self.site.health(request(context), since.0, until.map(Time::seconds)).await?.into())
    }

    /// The number of attempts that succeeded and failed at the site, for each of up to 1,000 intervals.
    #[graphql(complexity = "2 * SEARCH_COST + 1000 * child_complexity")]
    async fn outcomes(
        &self,
        context: &Context<'_>,
        #[graphql(desc = "The start of the period.")] since: LocalTime,
        #[graphql(desc = "The end of the period, which is not included.")] until: LocalTime,
        interval: Interval,
        #[graphql(default = "UTC", desc = "The IANA name of the time zone in which days and months begin.")]
        time_zone: String,
    ) -> Result<Vec<SiteOutcomes>> {
        let intervals = interval.split(since, until, &time_zone)?;
        Ok(convert(self.site.outcomes(request(context), &intervals).await?))
    }

    /// The revisions of the site's settings, to pass to `describeSite` as `basedOn`.
    async fn revisions(&self) -> SiteRevisions {
        self.site.settings.revisions().into()
    }

    /// Counts at evenly spaced moments: of the attempts that ran or ended at the site, and of the attempts that waited
    /// or were held at the site's `queueOrigins`.
    #[graphql(complexity = "10 * SEARCH_COST + 200 * child_complexity")]
    async fn timeline(
        &self,
        context: &Context<'_>,
        #[graphql(desc = "The start of the period.")] since: Time,
        #[graphql(desc = "The end of the period.")] until: Time,
    ) -> Result<Vec<Moment>> {
        Ok(convert(self.site.timeline(request(context), since.0..until.0).await?))
    }
}

/// A link to one of a site's own web pages, such as its tickets, storage or quotas.
#[derive(SimpleObject, InputObject)]
#[graphql(input_name = "LinkInput")]
pub struct Link {
    /// The text to show for the link, of up to 60 characters.
    label: String,
    /// The link's HTTP or HTTPS URL.
    url: String,
}

impl From<settings::Link> for Link {
    fn from(settings::Link { label, url }: settings::Link) -> Self {
        Link { label, url }
    }
}

impl From<Link> for settings::Link {
    fn from(Link { label, url }: Link) -> Self {
        settings::Link { label, url }
    }
}

/// A site's benchmark score and pledge. Both apply until the site's next pledge begins.
#[derive(SimpleObject, InputObject)]
#[graphql(input_name = "PledgeInput")]
pub struct Pledge {
    /// The time from which the score and the pledge apply.
    since: Time,
    /// The mean HEPScore23 of one of the site's cores.
    hs23_per_core: f64,
    /// The computing power that the site has pledged, in HEPScore23. Null if the site has a score but no pledge.
    pledged_hs23: Option<f64>,
}

impl From<settings::Pledge> for Pledge {
    fn from(settings::Pledge { since, hs23_per_core, pledged_hs23 }: settings::Pledge) -> Self {
        Pledge { since: since.into(), hs23_per_core, pledged_hs23 }
    }
}

impl From<Pledge> for settings::Pledge {
    fn from(Pledge { since, hs23_per_core, pledged_hs23 }: Pledge) -> Self {
        settings::Pledge { since: Rfc3339(since.0), hs23_per_core, pledged_hs23 }
    }
}

/// What turns a site's measured energy into CO2. It applies until the site's next factor begins.
#[derive(SimpleObject, InputObject)]
#[graphql(input_name = "EmissionFactorInput")]
pub struct EmissionFactor {
    /// The time from which the factor applies.
    since: Time,
    /// The CO2 intensity of the site's electricity, in grams for a kWh.
    grams_per_kwh: f64,
    /// The site's power usage effectiveness: all of its energy divided by the energy of its computers.
    pue: f64,
}

impl From<settings::EmissionFactor> for EmissionFactor {
    fn from(settings::EmissionFactor { since, grams_per_kwh, pue }: settings::EmissionFactor) -> Self {
        EmissionFactor { since: since.into(), grams_per_kwh, pue }
    }
}

impl From<EmissionFactor> for settings::EmissionFactor {
    fn from(EmissionFactor { since, grams_per_kwh, pue }: EmissionFactor) -> Self {
        settings::EmissionFactor { since: Rfc3339(since.0), grams_per_kwh, pue }
    }
}
