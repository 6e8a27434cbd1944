//! The status board, and each site's settings.

use std::collections::BTreeSet;

use async_graphql::{ComplexObject, Context, Enum, InputObject, Result, SimpleObject};
use gridscope_insight::health;
use gridscope_runtime::clock::Rfc3339;
use gridscope_service::sites::{board, settings};

use crate::context::request;
use crate::limits::SEARCH;
use crate::report_types::Threshold;
use crate::scalars::{Time, convert};
use crate::sites::Capacity;
use crate::timeline::Moment;

/// What the failure rates of the people at a site say of it.
#[derive(Enum, Clone, Copy, PartialEq, Eq)]
#[graphql(remote = "health::SiteHealth", rename_items = "camelCase")]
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

/// A site on the status board.
#[derive(SimpleObject)]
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
            thresholds: convert(site.settings.thresholds.clone()),
            editable: site.is_editable,
            site,
        }
    }
}

#[ComplexObject]
impl BoardSite {
    /// By the attempts that ended from `since` to `until`.
    #[graphql(complexity = "4 * SEARCH + child_complexity")]
    async fn health(&self, context: &Context<'_>, since: Time, until: Option<Time>) -> Result<Health> {
        Ok(self.site.health(request(context), since.0, until.map(Time::seconds)).await?.into())
    }

    /// What ran and ended here, and what waited or was held at its `queueOrigins`.
    #[graphql(complexity = "10 * SEARCH + 200 * child_complexity")]
    async fn timeline(&self, context: &Context<'_>, since: Time, until: Time) -> Result<Vec<Moment>> {
        Ok(convert(self.site.timeline(request(context), since.0..until.0).await?))
    }
}

/// One of a site's own pages, such as its tickets, storage or quotas.
#[derive(SimpleObject, InputObject)]
#[graphql(input_name = "LinkInput")]
pub struct Link {
    /// What to call it, in up to 60 characters.
    label: String,
    /// Its http(s) address.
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

/// A site's benchmark score and its pledge. They hold until the next.
#[derive(SimpleObject, InputObject)]
#[graphql(input_name = "PledgeInput")]
pub struct Pledge {
    /// From when.
    since: Time,
    /// The mean HEPScore23 of one of its cores.
    hs23_per_core: f64,
    /// The power that it has pledged, if it has.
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
