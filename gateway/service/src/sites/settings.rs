//! What a site's admins set for it: links, benchmark scores, pledges, emission factors, thresholds and budgets.

use std::collections::BTreeMap;

use gridscope_report::thresholds::Threshold;
use gridscope_runtime::clock::Rfc3339;
use gridscope_schema::document::digest;
use gridscope_store::records::{Record, Records};
use gridscope_store::renames::Renames;
use gridscope_store::{RecordStore, RecordTable, Result, StoreError};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::budgets::Budget;
use crate::query::QueryContext;

const MAX_LINKS: usize = 12;
const MAX_PLEDGES: usize = 100;
const MAX_THRESHOLDS: usize = 200;
const MAX_EMISSION_FACTORS: usize = 200;

/// One of a site's own pages.
#[derive(Clone, Serialize, Deserialize)]
pub struct Link {
    pub label: String,
    pub url: String,
}

/// A site's benchmark score and pledge, which hold until the next one.
#[derive(Clone, Serialize, Deserialize)]
pub struct Pledge {
    pub since: Rfc3339,
    pub hs23_per_core: f64,
    pub pledged_hs23: Option<f64>,
}

/// The CO2 intensity of a site's electricity and the site's PUE, which hold until the next factor.
#[derive(Clone, Serialize, Deserialize)]
pub struct EmissionFactor {
    pub since: Rfc3339,
    pub grams_per_kwh: f64,
    pub pue: f64,
}

/// One site's settings, stored under the site's name. Empty settings are stored too, so that a restore does not bring
/// back earlier settings.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SiteSettings {
    pub links: Vec<Link>,
    /// Oldest first.
    pub pledges: Vec<Pledge>,
    pub thresholds: Vec<Threshold>,
    /// Oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub emission_factors: Vec<EmissionFactor>,
    /// The budgets of the projects at the origin that has this name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub budgets: Vec<Budget>,
}

impl Record for SiteSettings {
    const TABLE: RecordTable = RecordTable::Sites;
}

/// The parts of a site's settings to replace. A part that is `None` stays as it is.
#[derive(Default)]
pub struct SiteUpdate {
    pub links: Option<Vec<Link>>,
    pub pledges: Option<Vec<Pledge>>,
    pub thresholds: Option<Vec<Threshold>>,
    pub emission_factors: Option<Vec<EmissionFactor>>,
    /// The revisions that the caller has edited. If a part to replace has changed since, the update is refused.
    pub based_on: Option<Revisions>,
}

/// A hash of each part of a site's settings.
pub struct Revisions {
    pub links: String,
    pub pledges: String,
    pub thresholds: String,
    pub emission_factors: String,
}

fn revision_of(part: &impl Serialize) -> String {
    format!("{:016x}", digest(&[&serde_json::json!(part).to_string()]))
}

impl SiteUpdate {
    /// Refuses the update if it would overwrite a change that the caller has not seen.
    fn check_revisions(&self, stored: &SiteSettings) -> std::result::Result<(), String> {
        let Some(seen) = &self.based_on else { return Ok(()) };
        let current = stored.revisions();
        let conflicts = [
            ("links", self.links.is_some() && seen.links != current.links),
            ("pledges", self.pledges.is_some() && seen.pledges != current.pledges),
            ("thresholds", self.thresholds.is_some() && seen.thresholds != current.thresholds),
            ("emission factors", self.emission_factors.is_some() && seen.emission_factors != current.emission_factors),
        ];
        match conflicts.into_iter().find(|(_, has_conflict)| *has_conflict) {
            Some((part, _)) => Err(format!(
                "someone else changed the site's {part} while you were editing, so nothing was saved. \
                 Open the {part} again to see their change, and then repeat yours"
            )),
            None => Ok(()),
        }
    }
}

impl Link {
    fn check(&self) -> std::result::Result<(), String> {
        let Link { label, url } = self;
        let is_web = url.starts_with("https://") || url.starts_with("http://");
        if !(1..=60).contains(&label.trim().chars().count()) || url.len() > 2000 || !is_web || Url::parse(url).is_err()
        {
            return Err(format!("the link {label:?} needs a label of up to 60 characters, and an http(s) address"));
        }
        Ok(())
    }
}

impl Pledge {
    fn is_valid(&self) -> bool {
        self.hs23_per_core > 0.0 && self.hs23_per_core <= 1000.0 && self.pledged_hs23.is_none_or(|power| power > 0.0)
    }
}

impl SiteSettings {
    pub fn revisions(&self) -> Revisions {
        Revisions {
            links: revision_of(&self.links),
            pledges: revision_of(&self.pledges),
            thresholds: revision_of(&self.thresholds),
            emission_factors: revision_of(&self.emission_factors),
        }
    }

    fn is_empty(&self) -> bool {
        !self.describes_site() && self.budgets.is_empty()
    }

    /// Whether the settings have more than budgets, which are an origin's and do not make it a site.
    pub(crate) fn describes_site(&self) -> bool {
        !(self.links.is_empty()
            && self.pledges.is_empty()
            && self.thresholds.is_empty()
            && self.emission_factors.is_empty())
    }

    fn check(&self) -> std::result::Result<(), String> {
        let SiteSettings { links, pledges, thresholds, emission_factors, budgets: _ } = self;
        if links.len() > MAX_LINKS || pledges.len() > MAX_PLEDGES || thresholds.len() > MAX_THRESHOLDS {
            return Err(format!(
                "a site has at most {MAX_LINKS} links and {MAX_PLEDGES} pledges, and {MAX_THRESHOLDS} thresholds"
            ));
        }
        thresholds.iter().try_for_each(Threshold::check)?;
        links.iter().try_for_each(Link::check)?;
        if !pledges.iter().all(Pledge::is_valid) {
            return Err("a core's score is above 0 and at most 1000, and a pledge is above 0".into());
        }
        if !pledges.is_sorted_by(|a, b| a.since < b.since) {
            return Err("two pledges begin at the same time".into());
        }
        let is_valid = |factor: &EmissionFactor| {
            (0.0..=5000.0).contains(&factor.grams_per_kwh) && (1.0..=10.0).contains(&factor.pue)
        };
        if !emission_factors.iter().all(is_valid) {
            return Err("a CO2 intensity is from 0 to 5,000 g/kWh, and a PUE is from 1 to 10".into());
        }
        if emission_factors.len() > MAX_EMISSION_FACTORS || !emission_factors.is_sorted_by(|a, b| a.since < b.since) {
            return Err(format!(
                "a site has at most {MAX_EMISSION_FACTORS} emission factors, and no two begin at the same time"
            ));
        }
        Ok(())
    }
}

pub(crate) fn check_name(site: &str) -> std::result::Result<(), String> {
    if (1..=200).contains(&site.len()) { Ok(()) } else { Err("a site's name has 1 to 200 characters".into()) }
}

/// Returns a site's settings. A site without valid settings has the defaults.
pub(crate) async fn of_site(store: &dyn RecordStore, site: &str) -> Result<SiteSettings> {
    let (stored, _) = Records::new(store).load(site).await?;
    Ok(stored.valid().unwrap_or_default())
}

/// Returns the sites that have any setting.
pub(crate) async fn all(store: &dyn RecordStore) -> Result<BTreeMap<String, SiteSettings>> {
    let sites = Records::<SiteSettings>::new(store).list().await?;
    Ok(sites.into_iter().filter(|(_, settings)| !settings.is_empty()).collect())
}

/// Changes a site's settings. For its admins.
pub async fn update(context: &QueryContext, site: &str, update: SiteUpdate) -> crate::Result<()> {
    context.require_site_admin(Some(site))?;
    check_name(site)?;
    let apply = |stored: Option<SiteSettings>| {
        let stored = stored.unwrap_or_default();
        update.check_revisions(&stored).map_err(StoreError::Refused)?;
        let mut settings = SiteSettings {
            links: update.links.clone().unwrap_or(stored.links),
            pledges: update.pledges.clone().unwrap_or(stored.pledges),
            thresholds: update.thresholds.clone().unwrap_or(stored.thresholds),
            emission_factors: update.emission_factors.clone().unwrap_or(stored.emission_factors),
            budgets: stored.budgets,
        };
        settings.pledges.sort_by_key(|pledge| pledge.since);
        settings.emission_factors.sort_by_key(|factor| factor.since);
        settings.check().map_err(StoreError::Refused)?;
        Ok(Some(settings))
    };
    Records::new(context.records()).update(site, apply).await?;
    tracing::info!(site, by = context.identity.subject, "changed a site's description");
    Ok(())
}

/// Moves settings to their sites' current names. If two sites are merged, the target site's own settings win.
pub(crate) async fn rename(store: &dyn RecordStore, renames: &Renames) -> Result<()> {
    fn keep_or<T: Clone>(kept: Vec<T>, other: &[T]) -> Vec<T> {
        if kept.is_empty() { other.to_vec() } else { kept }
    }
    let records = Records::new(store);
    for (old_name, old) in all(store).await?.into_iter().filter(|(site, _)| renames.is_former(site)) {
        let merge = |kept: Option<SiteSettings>| {
            let kept = kept.unwrap_or_default();
            let is_new = |budget: &&Budget| !kept.budgets.iter().any(|other| other.is_replaced_by(budget));
            let budgets = kept.budgets.iter().chain(old.budgets.iter().filter(is_new)).cloned().collect();
            Ok(Some(SiteSettings {
                links: keep_or(kept.links, &old.links),
                pledges: keep_or(kept.pledges, &old.pledges),
                thresholds: keep_or(kept.thresholds, &old.thresholds),
                emission_factors: keep_or(kept.emission_factors, &old.emission_factors),
                budgets,
            }))
        };
        records.update(renames.current(&old_name), merge).await?;
        records.put(&old_name, &SiteSettings::default()).await?;
    }
    Ok(())
}
