//! Where a run took place, or a slot stands.

use classad::Expr;
use gridscope_schema::facts::{Place, Site};

use crate::sources::htcondor::attributes::{Attributes, text_of};
use crate::sources::settings::HtcondorSettings;

/// What glideins call their site: CMS's names first, then OSG's.
const SLOT_ATTRIBUTES: [&str; 4] = ["GLIDEIN_CMSSite", "CMSProcessingSiteName", "GLIDEIN_ResourceName", "GLIDEIN_Site"];
/// The same, as a job ad records them at a match.
const JOB_ATTRIBUTES: [&str; 14] = [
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
/// The longest `SYSTEM_JOB_MACHINE_ATTRS_HISTORY_LENGTH` that is read.
const REMEMBERED_MATCHES: u32 = 10;

fn site_name(name: String) -> Option<String> {
    let is_placeholder = name.starts_with("$$(")
        || ["unknown", "undefined", "Local Job"].iter().any(|word| name.eq_ignore_ascii_case(word));
    (!is_placeholder).then(|| name.strip_suffix("_Disk").map(str::to_owned).unwrap_or(name))
}

fn named(ad: &Attributes, configured: Option<&Expr>, attributes: &[&str]) -> Option<Site> {
    let configured = configured.and_then(|expr| text_of(&ad.evaluate(expr), 256));
    configured.or_else(|| attributes.iter().find_map(|name| site_name(ad.text(name)?))).map(Site::Named)
}

fn own_site(settings: &HtcondorSettings) -> Site {
    settings.site.clone().map_or(Site::Local, Site::Own)
}

/// The machine in a slot's name, such as `slot1@wn7`, or in a daemon's address, such as `<192.0.2.7:9618?alias=wn7>`.
fn host_of(slot: &str) -> String {
    let Some((_, address)) = slot.split_once('<') else { return slot.rsplit('@').next().unwrap_or(slot).into() };
    let address = address.trim_end_matches('>');
    let (endpoint, parameters) = address.split_once('?').unwrap_or((address, ""));
    let alias = parameters.split(['&', ';']).find_map(|parameter| parameter.strip_prefix("alias="));
    let without_port = endpoint.rsplit_once(':').map_or(endpoint, |(host, _)| host);
    alias.unwrap_or(without_port.trim_matches(['[', ']'])).into()
}

/// Also returns whether the run was on the pool's own machines. A glidein that names no site is at an unknown one.
pub fn of_run(ad: &Attributes, settings: &HtcondorSettings) -> (Place, bool) {
    let slot = ad.first_text(&["RemoteHost", "LastRemoteHost"]);
    let host = slot.as_deref().map(host_of);
    if let Some(site) = named(ad, settings.site_expression.as_ref(), &JOB_ATTRIBUTES) {
        return (Place { site: Some(site), host }, false);
    }
    let is_elsewhere = ["GridResource", "RemotePool", "LastRemotePool"].iter().any(|name| ad.has(name))
        || slot.is_some_and(|slot| slot.contains("glidein_"))
        || JOB_ATTRIBUTES.iter().any(|name| ad.text(name).is_some_and(|site| site != "Local Job"));
    (Place { site: (!is_elsewhere).then(|| own_site(settings)), host }, !is_elsewhere)
}

/// The places of the matches before the last, the latest first, as far as the ad remembers them.
pub fn of_earlier_runs(ad: &Attributes, settings: &HtcondorSettings, runs: u32) -> Vec<Place> {
    let place = |age| {
        let recorded = |name: &str| ad.text(&format!("MachineAttr{name}{age}"));
        // A site's own expression speaks of the last match alone, and the standard names may be other than its.
        let names = if settings.site_expression.is_some() { &[][..] } else { &SLOT_ATTRIBUTES };
        let site = names.iter().find_map(|name| site_name(recorded(name)?)).map(Site::Named);
        Some(Place { site, host: recorded("Machine") }).filter(|place| *place != Place::default())
    };
    (1..=runs.min(REMEMBERED_MATCHES)).map_while(place).collect()
}

pub fn of_slot(ad: &Attributes, settings: &HtcondorSettings) -> Option<Site> {
    named(ad, settings.slot_site_expression.as_ref(), &SLOT_ATTRIBUTES)
        .or_else(|| (!ad.is_true("IS_GLIDEIN") && !ad.mentions("Name", "glidein_")).then(|| own_site(settings)))
}
