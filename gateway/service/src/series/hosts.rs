//! The records of the hosts that have samples, and the lists of nodes that schedulers report.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use gridscope_runtime::clock;
use gridscope_runtime::format::counted;
use gridscope_schema::UnixSeconds;
use gridscope_schema::merge::Merge;
use gridscope_schema::series::{Hardware, HostHour, MAX_EVENTS, MAX_SERIES, NodeList, keys_under};
use gridscope_schema::time::{HOUR, start_of_hour};
use gridscope_schema::wire::MAX_CLOCK_LEAD_SECONDS;
use gridscope_store::{Result, SeriesStore};
use serde::{Deserialize, Serialize};

use super::{keys, values};

/// The limit on the number of metrics whose latest sample is stored for a host.
const MAX_LATEST_METRICS: usize = 200;
/// The limit on the number of GPUs whose latest samples are stored for a host.
pub const MAX_GPUS: u32 = 64;
const MAX_NOTES: usize = 30;
/// A note or a latest sample is removed once it is this much older than the host's last sample.
const MAX_AGE_SECONDS: i64 = 600;
/// The start of the gateway's own note about dropped samples.
const DROPPED_NOTE_PREFIX: &str = "the gateway has dropped";

/// A sample's time and value.
pub type Sample = (UnixSeconds, f64);

/// What one origin has reported about a host.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Reporter {
    /// Whether the origin's credential names the host's site.
    pub is_site_granted: bool,
    /// The time of the first sample.
    pub first_sample_at: UnixSeconds,
    /// The time of the last sample.
    pub last_sample_at: UnixSeconds,
    pub hardware: Option<Hardware>,
    /// The problems that collectors report, each with the time of its last report.
    pub notes: BTreeMap<String, UnixSeconds>,
    /// The latest sample of each metric.
    pub latest_samples: BTreeMap<String, Sample>,
    /// The latest samples of the GPUs, by metric and GPU number.
    pub latest_gpu_samples: BTreeMap<(String, u32), Sample>,
    /// The latest sample time that was ever ahead of the gateway's clock. That time can be later than the last sample,
    /// because a clock was wrong then or is wrong now.
    #[serde(default)]
    pub(super) future_sample_at: UnixSeconds,
    /// The number of samples and events that the gateway has dropped.
    #[serde(default)]
    pub dropped_samples: u64,
}

/// A host that has samples.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Host {
    pub site: String,
    pub name: String,
    /// Each origin's reports about the host, by origin.
    pub reporters: BTreeMap<String, Reporter>,
}

/// A scheduler's latest list of nodes.
#[derive(Clone, Serialize, Deserialize)]
pub struct StoredNodeList {
    pub origin: String,
    pub site: String,
    /// Whether the origin's credential names the site.
    pub is_site_granted: bool,
    pub list: NodeList,
}

/// Whether a time is further ahead of the gateway's clock than an agent's clock may be.
pub fn is_in_future(at: UnixSeconds) -> bool {
    at > clock::now() + MAX_CLOCK_LEAD_SECONDS
}

impl Reporter {
    /// Returns the latest time for which the store may have samples.
    fn samples_end(&self) -> UnixSeconds {
        self.last_sample_at.max(self.future_sample_at)
    }

    /// Removes the latest samples and the notes. If these are dated in the future, they would hide all that follow.
    fn clear_latest(&mut self) {
        self.latest_samples.clear();
        self.latest_gpu_samples.clear();
        self.notes.clear();
    }

    /// Adds to the count of dropped samples, and updates the note that reports the count.
    pub(super) fn add_dropped(&mut self, count: u64) {
        if count == 0 {
            return;
        }
        self.dropped_samples += count;
        self.notes.retain(|note, _| !note.starts_with(DROPPED_NOTE_PREFIX));
        let note = format!(
            "{DROPPED_NOTE_PREFIX} {} that cannot be right, or are past its limits of {MAX_SERIES} series and \
             {MAX_EVENTS} events an hour",
            counted(self.dropped_samples, "reading")
        );
        self.notes.insert(note, self.last_sample_at);
    }

    fn merge(&mut self, other: Reporter) {
        self.future_sample_at = self.future_sample_at.max(other.future_sample_at);
        self.dropped_samples = self.dropped_samples.max(other.dropped_samples);
        if is_in_future(self.last_sample_at) {
            self.clear_latest();
            self.future_sample_at = self.samples_end();
            self.last_sample_at = other.last_sample_at;
        }

        let is_other_later = other.last_sample_at >= self.last_sample_at;
        let own_detail = HardwareDetail::of(self.hardware.as_ref());
        let other_detail = HardwareDetail::of(other.hardware.as_ref());
        if other_detail > own_detail || (other_detail == own_detail && is_other_later) {
            self.hardware = other.hardware;
        }
        if is_other_later {
            self.is_site_granted = other.is_site_granted;
        }
        self.first_sample_at = self.first_sample_at.min(other.first_sample_at);
        self.last_sample_at = self.last_sample_at.max(other.last_sample_at);

        for (note, at) in other.notes {
            self.add_note(note, at);
        }
        for (metric, sample) in other.latest_samples {
            let is_wanted = match self.latest_samples.get(&metric) {
                Some(stored) => is_at_least_as_new(sample, *stored),
                None => self.latest_samples.len() < MAX_LATEST_METRICS,
            };
            if is_wanted {
                self.latest_samples.insert(metric, sample);
            }
        }
        for (gpu, sample) in other.latest_gpu_samples {
            if self.latest_gpu_samples.get(&gpu).is_none_or(|stored| is_at_least_as_new(sample, *stored)) {
                self.latest_gpu_samples.insert(gpu, sample);
            }
        }
        self.remove_outdated();
    }

    /// Adds a note. The note replaces any earlier note that differs from it only in a count.
    fn add_note(&mut self, note: String, at: UnixSeconds) {
        self.notes.retain(|stored, stored_at| *stored_at >= at || without_counts(stored) != without_counts(&note));
        if self.notes.len() < MAX_NOTES {
            let stored_at = self.notes.entry(note).or_insert(at);
            *stored_at = at.max(*stored_at);
        }
    }

    fn remove_outdated(&mut self) {
        let cutoff = self.last_sample_at.saturating_sub(MAX_AGE_SECONDS);
        self.notes.retain(|_, at| *at > cutoff);
        self.latest_samples.retain(|_, (at, _)| *at > cutoff);
        self.latest_gpu_samples.retain(|_, (at, _)| *at > cutoff);
    }
}

/// How much a report says about a host's hardware. A report with more detail is preferred to a later report.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum HardwareDetail {
    Unknown,
    /// An external collector's samples name at most the node's type.
    NodeType,
    Full,
}

impl HardwareDetail {
    fn of(hardware: Option<&Hardware>) -> HardwareDetail {
        match hardware {
            None => HardwareDetail::Unknown,
            Some(Hardware { cpus: None, .. }) => HardwareDetail::NodeType,
            Some(_) => HardwareDetail::Full,
        }
    }
}

fn is_at_least_as_new((at, _): Sample, (other_at, _): Sample) -> bool {
    at >= other_at
}

/// Removes the characters that change with a count: digits, thousands separators, and the `s` of a plural.
fn without_counts(note: &str) -> String {
    note.replace(|character: char| character.is_ascii_digit() || character == 's' || character == ',', "")
}

impl Host {
    /// Returns a host with no reporters.
    pub(super) fn new(site: String, name: String) -> Host {
        Host { site, name, reporters: BTreeMap::new() }
    }

    pub(super) fn merge(&mut self, other: Host) {
        for (origin, reporter) in other.reporters {
            self.merge_reporter(origin, reporter);
        }
    }

    pub(super) fn merge_reporter(&mut self, origin: String, reporter: Reporter) {
        let empty = Reporter { first_sample_at: reporter.first_sample_at, ..Reporter::default() };
        self.reporters.entry(origin).or_insert(empty).merge(reporter);
    }

    /// Returns the record as it is without the samples from before `cutoff`, or `None` if no samples remain.
    pub(super) fn trim_before(mut self, cutoff: UnixSeconds) -> Option<Host> {
        self.reporters.retain(|_, reporter| reporter.samples_end() >= cutoff);
        for reporter in self.reporters.values_mut() {
            reporter.first_sample_at = reporter.first_sample_at.max(cutoff);
        }
        (!self.reporters.is_empty()).then_some(self)
    }

    /// Returns the start of the host's earliest stored hour.
    pub(super) async fn first_stored_hour(&self, store: &dyn SeriesStore) -> Result<Option<UnixSeconds>> {
        let key_range = keys_under(&[keys::HOST_HOUR, &keys::sanitize(&self.site), &keys::sanitize(&self.name)]);
        let hours = store.series_within(key_range, 1).await?;
        Ok(hours.first().and_then(|(key, _)| keys::parse_hour_start(key)))
    }

    /// Returns the keys of the hours that may have samples within `span`.
    pub(super) fn hour_keys(&self, span: &RangeInclusive<UnixSeconds>) -> Vec<String> {
        let mut hour_keys = Vec::new();
        for (origin, reporter) in &self.reporters {
            let first_hour = start_of_hour(reporter.first_sample_at.max(*span.start()));
            let end = reporter.samples_end().min(*span.end());
            for start in (first_hour..=end).step_by(HOUR as usize) {
                hour_keys.push(keys::host_hour(&self.site, &self.name, start, origin));
            }
        }
        hour_keys
    }

    /// Returns every reporter's raw samples for the hours that overlap `span`.
    pub async fn hours(&self, store: &dyn SeriesStore, span: &RangeInclusive<UnixSeconds>) -> Result<Vec<HostHour>> {
        values::get_many(store, self.hour_keys(span)).await
    }
}

/// Merges new samples into an hour. Returns the number of samples, events and assignments that exceed the hour's limits
/// and are dropped. The series that the hour already has are never dropped.
pub(super) fn merge_hour(hour: &mut HostHour, mut new: HostHour) -> u64 {
    let dropped_samples = new.chunk.limit_series(&hour.chunk);
    hour.chunk.merge(new.chunk);
    let dropped_events = hour.chunk.limit_events();
    let dropped_assignments = hour.chunk.assignments.len().saturating_sub(MAX_SERIES) as u64;
    hour.chunk.assignments.truncate(MAX_SERIES);
    hour.is_site_granted |= new.is_site_granted;
    dropped_samples + dropped_events + dropped_assignments
}

/// Returns all hosts that have samples. Latest samples and notes that are dated in the future are left out.
pub async fn all(store: &dyn SeriesStore) -> Result<Vec<Host>> {
    let mut hosts = Vec::new();
    for (_, mut host) in values::list::<Host>(store, keys_under(&[keys::HOST])).await? {
        for reporter in host.reporters.values_mut() {
            if is_in_future(reporter.last_sample_at) {
                reporter.clear_latest();
            }
        }
        hosts.push(host);
    }
    Ok(hosts)
}

/// Returns the hosts with these names at a site. A host with no samples is left out.
pub async fn by_name(store: &dyn SeriesStore, site: &str, names: &[String]) -> Result<Vec<Host>> {
    let host_keys = names.iter().map(|name| keys::host(site, name)).collect();
    values::get_many(store, host_keys).await
}

/// Returns one scheduler's list of nodes.
pub async fn node_list(store: &dyn SeriesStore, origin: &str, scheduler: &str) -> Result<Option<StoredNodeList>> {
    values::get(store, keys::node_list(origin, scheduler)).await
}

/// Returns every scheduler's list of nodes.
pub async fn all_node_lists(store: &dyn SeriesStore) -> Result<Vec<StoredNodeList>> {
    let entries = values::list(store, keys_under(&[keys::NODE_LIST])).await?;
    Ok(entries.into_iter().map(|(_, node_list)| node_list).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reporter_at(at: UnixSeconds) -> Reporter {
        Reporter { first_sample_at: at, last_sample_at: at, ..Reporter::default() }
    }

    #[test]
    fn a_note_replaces_an_earlier_note_that_differs_only_in_a_count() {
        let mut reporter = reporter_at(1000);
        reporter.add_note("skipped 1 line".into(), 1000);
        reporter.add_note("no GPU driver".into(), 1000);
        reporter.add_note("skipped 1,200 lines".into(), 1060);
        assert_eq!(Vec::from_iter(reporter.notes.into_keys()), ["no GPU driver", "skipped 1,200 lines"]);
    }

    #[test]
    fn a_sample_from_the_future_hides_no_later_report_and_can_still_be_found() {
        let now = clock::now();
        let next_year = now + 365 * 86_400;
        let mut reporter =
            Reporter { latest_samples: [("load".into(), (next_year, 9.0))].into(), ..reporter_at(next_year) };
        reporter.merge(Reporter { latest_samples: [("load".into(), (now, 1.0))].into(), ..reporter_at(now) });
        assert_eq!(reporter.last_sample_at, now);
        assert_eq!(reporter.latest_samples["load"], (now, 1.0));
        assert_eq!(reporter.samples_end(), next_year);
    }
}
