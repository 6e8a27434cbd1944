//! Turns measured energy into CO2, with each site's own emission factors.

use std::collections::{BTreeMap, BTreeSet};

use gridscope_schema::field::Field;
use gridscope_store::query::{Filter, UsageRequest, Values};

use crate::Result;
use crate::query::{PilotUsage, QueryContext, ScopedQueries};
use crate::sites::settings;

const JOULES_PER_KWH: f64 = 3_600_000.0;

#[derive(Clone, Copy, Default)]
pub(super) struct Emissions {
    pub co2_grams: f64,
    /// The measured energy from which `co2_grams` was computed.
    pub joules: i128,
}

impl std::ops::AddAssign for Emissions {
    fn add_assign(&mut self, other: Emissions) {
        self.co2_grams += other.co2_grams;
        self.joules += other.joules;
    }
}

/// Returns the emissions of a usage request, by interval and by the values of `by`.
pub(super) async fn by_group(
    context: &QueryContext,
    queries: &ScopedQueries<'_>,
    request: &UsageRequest,
    by: &[Field],
    pilots: PilotUsage,
) -> Result<BTreeMap<(usize, Values), Emissions>> {
    let mut sites = settings::all(context.records()).await?;
    sites.retain(|_, settings| !settings.emission_factors.is_empty());
    let mut groups = BTreeMap::<(usize, Values), Emissions>::new();
    if sites.is_empty() {
        return Ok(groups);
    }
    // No factor changes between two cuts.
    let changes = sites.values().flat_map(|site| &site.emission_factors).map(|factor| factor.since.0);
    let changes = changes.filter(|at| request.range.start < *at && *at < request.range.end);
    let cuts = Vec::from_iter(BTreeSet::from_iter(changes.chain(request.boundaries.iter().copied())));
    let site_position = by.iter().position(|field| *field == Field::Site);
    let by_site = UsageRequest {
        filter: request.filter.clone().and(Filter::one_of(Field::Site, sites.keys().cloned())),
        boundaries: cuts.clone(),
        group_by: by.iter().copied().chain(site_position.is_none().then_some(Field::Site)).collect(),
        ..request.clone()
    };
    for bucket in queries.usage(by_site, pilots).await?.iter().filter(|bucket| bucket.usage.energy_joules > 0) {
        let start = bucket.interval.checked_sub(1).map_or(request.range.start, |previous| cuts[previous]);
        let site = bucket.key[site_position.unwrap_or(by.len())].as_ref().and_then(|site| sites.get(site.text()?));
        let factor = site.and_then(|site| site.emission_factors.iter().rfind(|factor| factor.since.0 <= start));
        let Some(factor) = factor else { continue };
        let joules = bucket.usage.energy_joules;
        let co2_grams = joules as f64 / JOULES_PER_KWH * factor.pue * factor.grams_per_kwh;
        let interval = request.boundaries.partition_point(|boundary| *boundary <= start);
        *groups.entry((interval, bucket.key[..by.len()].to_vec())).or_default() += Emissions { co2_grams, joules };
    }
    Ok(groups)
}
