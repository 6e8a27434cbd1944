//! Finds the site and the machine of a run, and the site of a slot.
//!
//! A site's name decides who may see a job, so it is read as an id.

use classad::Expr;
use gridscope_schema::facts::{Placement, Site};

use super::identity::{encode_id, read_id};
use crate::sources::htcondor::attributes::{Attributes, RawText};
use crate::sources::settings::HtcondorSettings;

/// The attributes in which a glidein's slot names its site: CMS's first, then OSG's.
pub const SLOT_SITE_ATTRIBUTES: [&str; 4] =
    ["GLIDEIN_CMSSite", "CMSProcessingSiteName", "GLIDEIN_ResourceName", "GLIDEIN_Site"];
/// The attributes in which a job ad records the slot's site at a match.
const JOB_SITE_ATTRIBUTES: [&str; 14] = [
    "MATCH_EXP_JOB_GLIDEIN_CMSSite",
    "MATCH_EXP_JOBGLIDEIN_CMSSite",
    "MATCH_GLIDEIN_CMSSite",
    "MachineAttrGLIDEIN_CMSSite0",
    "MachineAttrCMSProcessingSiteName0",
    "MATCH_EXP_JOBGLIDEIN_ResourceName",
    "MATCH_EXP_JOB_GLIDEIN_ResourceName",
    "MachineAttrGLIDEIN_ResourceName0",
    "MATCH_GLIDEIN_ResourceName",
    "MATCH_EXP_JOB_GLIDEIN_Site",
    "MATCH_GLIDEIN_Site",
    "MachineAttrGLIDEIN_Site0",
    "MATCH_EXP_JOB_Site",
    "LAST_MATCH_GLIDEIN_CMSSite",
];
/// The most earlier matches that are read, however large `SYSTEM_JOB_MACHINE_ATTRS_HISTORY_LENGTH` is.
const MAX_EARLIER_MATCHES: u32 = 10;
/// The maximum length of a site name that comes from an expression in the settings.
const MAX_CONFIGURED_NAME_BYTES: usize = 256;

/// Where a run took place.
pub struct RunLocation {
    pub place: Placement,
    /// Whether the run was on one of the pool's own machines.
    pub is_own_pool: bool,
}

/// Returns the location of the current or last run. A glidein that names no site is at an unknown site.
pub fn of_run(ad: &Attributes, settings: &HtcondorSettings) -> RunLocation {
    let slot = ad.first_text(&["RemoteHost", "LastRemoteHost"]);
    let host = slot.as_deref().map(host_name);
    if let Some(site) = named_site(ad, settings.site_expression.as_ref(), &JOB_SITE_ATTRIBUTES) {
        return RunLocation { place: Placement { site: Some(site), host }, is_own_pool: false };
    }
    let is_elsewhere = ["GridResource", "RemotePool", "LastRemotePool"].iter().any(|name| ad.has(name))
        || slot.is_some_and(|slot| slot.contains("glidein_"))
        || JOB_SITE_ATTRIBUTES.iter().any(|name| read_id(ad, name).is_some_and(|site| site != "Local Job"));
    let is_own_pool = !is_elsewhere;
    RunLocation { place: Placement { site: is_own_pool.then(|| own_site(settings)), host }, is_own_pool }
}

/// Returns the places of up to `runs` matches before the last match, the latest first, as far as the ad records them.
pub fn of_earlier_runs(ad: &Attributes, settings: &HtcondorSettings, runs: u32) -> Vec<Placement> {
    // `site_expression` describes only the last match, and may name sites differently from the standard attributes.
    let site_attributes: &[&str] = if settings.site_expression.is_some() { &[] } else { &SLOT_SITE_ATTRIBUTES };
    let mut places = Vec::new();
    for age in 1..=runs.min(MAX_EARLIER_MATCHES) {
        let site = site_attributes.iter().find_map(|name| site_in(ad, &format!("MachineAttr{name}{age}")));
        let place = Placement { site, host: ad.text(&format!("MachineAttrMachine{age}")) };
        if place == Placement::default() {
            break;
        }
        places.push(place);
    }
    places
}

/// Returns the site of a slot, or `None` for a glidein that names no site.
pub fn of_slot(ad: &Attributes, settings: &HtcondorSettings) -> Option<Site> {
    if let Some(site) = named_site(ad, settings.slot_site_expression.as_ref(), &SLOT_SITE_ATTRIBUTES) {
        return Some(site);
    }
    let is_glidein = ad.is_true("IS_GLIDEIN") || ad.mentions("Name", "glidein_");
    (!is_glidein).then(|| own_site(settings))
}

/// Returns the site that `expression` gives, or else the first site that one of the `attributes` names.
fn named_site(ad: &Attributes, expression: Option<&Expr>, attributes: &[&str]) -> Option<Site> {
    if let Some(expression) = expression
        && let Some(name) = RawText::new(ad.evaluate(expression))
    {
        return Some(Site::Named(encode_id(name.bytes(), MAX_CONFIGURED_NAME_BYTES).into_owned()));
    }
    attributes.iter().find_map(|attribute| site_in(ad, attribute))
}

fn site_in(ad: &Attributes, attribute: &str) -> Option<Site> {
    site_name(read_id(ad, attribute)?).map(Site::Named)
}

/// Returns the site that an attribute's value names, without CMS's `_Disk` suffix. A placeholder names no site.
pub fn site_name(name: String) -> Option<String> {
    let is_placeholder = name.starts_with("$$(")
        || ["unknown", "undefined", "Local Job"].iter().any(|word| name.eq_ignore_ascii_case(word));
    if is_placeholder {
        return None;
    }
    Some(name.strip_suffix("_Disk").map(str::to_owned).unwrap_or(name))
}

pub fn own_site(settings: &HtcondorSettings) -> Site {
    settings.site.clone().map_or(Site::Local, Site::Own)
}

/// Returns the host in a slot's name, such as `slot1@wn7`, or in a daemon's address, such as
/// `<192.0.2.7:9618?alias=wn7>`.
pub fn host_name(slot: &str) -> String {
    let Some((_, address)) = slot.split_once('<') else {
        return slot.rsplit('@').next().unwrap_or(slot).into();
    };
    let address = address.trim_end_matches('>');
    let (endpoint, parameters) = address.split_once('?').unwrap_or((address, ""));
    if let Some(alias) = parameters.split(['&', ';']).find_map(|parameter| parameter.strip_prefix("alias=")) {
        return alias.into();
    }
    let without_port = endpoint.rsplit_once(':').map_or(endpoint, |(host, _)| host);
    without_port.trim_matches(['[', ']']).into()
}
