//! The attributes that an event can carry beside its fixed parts: the slot's in an execute event, and the job's in a
//! job ad information event. This module is the allow-list for both.

use super::event::event_type;
use crate::sources::htcondor::facts::site::{SLOT_SITE_ATTRIBUTES, site_name};

/// What a job ad puts before the name of a slot's attribute, in this order.
const JOB_PREFIXES: [&str; 5] = ["MATCH_EXP_", "MATCH_", "MachineAttr", "JOB_", "JOB"];
/// The names under which glideinWMS and CRAB also record the site, after `JOB_`.
const SHORT_SITE_ATTRIBUTES: [&str; 2] = ["CMSSite", "Site"];

/// Chooses the site among an event's attributes.
#[derive(Default)]
pub struct SiteChooser {
    /// The site so far, with the position of its attribute in the order of preference.
    best: Option<(usize, String)>,
}

impl SiteChooser {
    /// Considers one attribute. `read` is called for its value only if the attribute can name a site.
    pub fn offer(&mut self, name: &[u8], read: impl FnOnce() -> Option<String>) {
        let mut slot_attribute = name.strip_suffix(b"0").unwrap_or(name);
        for prefix in JOB_PREFIXES {
            if slot_attribute.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes())) {
                slot_attribute = &slot_attribute[prefix.len()..];
            }
        }
        let short_names: &[&str] = if slot_attribute.len() < name.len() { &SHORT_SITE_ATTRIBUTES } else { &[] };
        let mut candidates = SLOT_SITE_ATTRIBUTES.iter().chain(short_names);
        if let Some(rank) = candidates.position(|candidate| slot_attribute.eq_ignore_ascii_case(candidate.as_bytes()))
            && self.best.as_ref().is_none_or(|(best_rank, _)| rank < *best_rank)
            && let Some(site) = read().and_then(site_name)
        {
            self.best = Some((rank, site));
        }
    }

    pub fn finish(self) -> Option<String> {
        self.best.map(|(_, site)| site)
    }
}

/// The attributes of a job ad information event.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct JobAttributes {
    /// The site of the job's latest launch.
    pub site: Option<String>,
    pub owner: Option<String>,
    pub project: Option<String>,
    pub group: Option<String>,
    pub program: Option<String>,
    pub working_folder: Option<String>,
    pub stdout: Option<String>,
    pub stderr: Option<String>,
}

impl JobAttributes {
    /// Reads the attributes. `read_text` turns an attribute's value into text, and `trigger` is the type of the event
    /// that this event accompanies.
    pub fn read<'a, V>(
        attributes: impl Iterator<Item = (&'a [u8], V)>,
        trigger: Option<i64>,
        read_text: impl Fn(V) -> Option<String>,
    ) -> JobAttributes {
        let mut job = JobAttributes::default();
        let mut sites = SiteChooser::default();
        for (name, value) in attributes {
            let fields = [
                ("Owner", &mut job.owner),
                ("ProjectName", &mut job.project),
                ("AcctGroup", &mut job.group),
                ("Cmd", &mut job.program),
                ("Iwd", &mut job.working_folder),
                ("Out", &mut job.stdout),
                ("Err", &mut job.stderr),
            ];
            match fields.into_iter().find(|(field_name, _)| name.eq_ignore_ascii_case(field_name.as_bytes())) {
                Some((_, field)) => *field = read_text(value),
                None => sites.offer(name, || read_text(value)),
            }
        }
        // The schedd writes these events, and its ad may be of a match that the log does not show.
        let schedd_events = [event_type::SUBMIT, event_type::ABORTED, event_type::RELEASED];
        if !schedd_events.iter().any(|number| trigger == Some(i64::from(*number))) {
            job.site = sites.finish();
        }
        job
    }

    /// Takes the attributes that `later` has, apart from the site.
    pub fn update(&mut self, later: &JobAttributes) {
        let pairs = [
            (&mut self.owner, &later.owner),
            (&mut self.project, &later.project),
            (&mut self.group, &later.group),
            (&mut self.program, &later.program),
            (&mut self.working_folder, &later.working_folder),
            (&mut self.stdout, &later.stdout),
            (&mut self.stderr, &later.stderr),
        ];
        for (field, later_value) in pairs {
            if later_value.is_some() {
                field.clone_from(later_value);
            }
        }
    }
}
