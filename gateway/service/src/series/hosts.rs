//! The hosts that have readings, and the nodes that schedulers list.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use gridscope_runtime::clock;
use gridscope_runtime::format::counted;
use gridscope_schema::UnixSeconds;
use gridscope_schema::series::{Hardware, HostHour, MAX_EVENTS, MAX_SERIES, NodeList, key, keys_under, time_key};
use gridscope_schema::time::{HOUR, start_of_hour};
use gridscope_schema::wire::MAX_CLOCK_LEAD_SECONDS;
use gridscope_store::{Result, SeriesStore};
use serde::{Deserialize, Serialize};

use super::{fetch, list, plain};

/// The most metrics whose latest value is kept for a host.
const MAX_LATEST: usize = 200;
/// A collector's complaint is forgotten once it has not been repeated for this long.
const NOTE_SECONDS: i64 = 600;
const MAX_NOTES: usize = 30;
/// On one host, for their latest values.
pub const MAX_GPUS: u32 = 64;

/// What one origin has reported of a host.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Reporter {
    /// Its credential names the site.
    pub is_granted: bool,
    pub first: UnixSeconds,
    pub last: UnixSeconds,
    pub hardware: Option<Hardware>,
    /// Each with when it was last said.
    pub notes: BTreeMap<String, UnixSeconds>,
    /// By metric.
    pub latest: BTreeMap<String, (UnixSeconds, f64)>,
    /// By metric and the GPU's number.
    #[serde(default)]
    pub latest_of_gpus: BTreeMap<(String, u32), (UnixSeconds, f64)>,
    /// The time of a reading that is later than `last`, as a clock was wrong then or is wrong now.
    #[serde(default)]
    pub furthest: UnixSeconds,
    /// How many readings and events the gateway has dropped.
    #[serde(default)]
    pub dropped: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Host {
    pub site: String,
    pub name: String,
    /// By origin.
    pub reporters: BTreeMap<String, Reporter>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Listed {
    pub origin: String,
    pub site: String,
    pub is_granted: bool,
    pub list: NodeList,
}

pub fn is_in_future(at: UnixSeconds) -> bool {
    at > clock::now() + MAX_CLOCK_LEAD_SECONDS
}

impl Reporter {
    /// The end of the time for which it may have readings.
    fn end(&self) -> UnixSeconds {
        self.last.max(self.furthest)
    }

    /// Forgets the latest values if they are dated in the future, where they would hide all that follow.
    fn forget_future(&mut self) {
        if is_in_future(self.last) {
            self.latest.clear();
            self.latest_of_gpus.clear();
            self.notes.clear();
        }
    }

    /// Counts dropped readings, and says so in a note.
    pub(super) fn count_dropped(&mut self, count: u64) {
        const START: &str = "the gateway has dropped";
        if count > 0 {
            self.dropped += count;
            self.notes.retain(|note, _| !note.starts_with(START));
            let note = format!(
                "{START} {} that cannot be right, or are past its limits of {MAX_SERIES} series and {MAX_EVENTS} events an hour",
                counted(self.dropped, "reading")
            );
            self.notes.insert(note, self.last);
        }
    }

    fn merge(&mut self, other: Reporter) {
        self.furthest = self.furthest.max(other.furthest);
        self.dropped = self.dropped.max(other.dropped);
        if is_in_future(self.last) {
            self.forget_future();
            self.furthest = self.end();
            self.last = other.last;
        }
        let is_later = other.last >= self.last;
        // Another collector's sample knows the node's type at most.
        let richness = |hardware: &Option<Hardware>| hardware.as_ref().map(|it| it.cpus.is_some());
        if (richness(&other.hardware), is_later) > (richness(&self.hardware), false) {
            self.hardware = other.hardware;
        }
        self.is_granted = if is_later { other.is_granted } else { self.is_granted };
        (self.first, self.last) = (self.first.min(other.first), self.last.max(other.last));
        for (note, at) in other.notes {
            // A note that differs only in a count replaces the one before.
            let words = |note: &str| note.replace(|c: char| c.is_ascii_digit() || c == 's' || c == ',', "");
            self.notes.retain(|known, said| *said >= at || words(known) != words(&note));
            if self.notes.len() < MAX_NOTES {
                self.notes.entry(note).and_modify(|said| *said = at.max(*said)).or_insert(at);
            }
        }
        self.notes.retain(|_, at| *at > self.last - NOTE_SECONDS);
        for (metric, reading) in other.latest {
            if self.latest.get(&metric).map_or(self.latest.len() < MAX_LATEST, |known| known.0 <= reading.0) {
                self.latest.insert(metric, reading);
            }
        }
        for (gpu, reading) in other.latest_of_gpus {
            if self.latest_of_gpus.get(&gpu).is_none_or(|known| known.0 <= reading.0) {
                self.latest_of_gpus.insert(gpu, reading);
            }
        }
        self.latest.retain(|_, (at, _)| *at > self.last - NOTE_SECONDS);
        self.latest_of_gpus.retain(|_, (at, _)| *at > self.last - NOTE_SECONDS);
    }
}

impl Host {
    pub fn key(site: &str, name: &str) -> String {
        key(&["host", &plain(site), &plain(name)])
    }

    pub fn merge(&mut self, other: Host) {
        for (origin, reporter) in other.reporters {
            self.reporters
                .entry(origin)
                .or_insert_with(|| Reporter { first: reporter.first, ..Reporter::default() })
                .merge(reporter);
        }
    }

    /// What is left of it without the readings from before `oldest`.
    pub fn since(mut self, oldest: UnixSeconds) -> Option<Host> {
        self.reporters.retain(|_, reporter| reporter.end() >= oldest);
        self.reporters.values_mut().for_each(|reporter| reporter.first = reporter.first.max(oldest));
        (!self.reporters.is_empty()).then_some(self)
    }

    pub(super) fn hour_key(&self, start: UnixSeconds, origin: &str) -> String {
        key(&[HostHour::KIND, &plain(&self.site), &plain(&self.name), &time_key(start), origin])
    }

    /// The start of the earliest hour that the store has of this host.
    pub(super) async fn first_stored_hour(&self, store: &dyn SeriesStore) -> Result<Option<UnixSeconds>> {
        let first =
            store.series_within(keys_under(&[HostHour::KIND, &plain(&self.site), &plain(&self.name)]), 1).await?;
        Ok(first.first().and_then(|(key, _)| key.split('\t').nth(3)?.parse().ok()))
    }

    /// The keys that may hold readings from within `span`.
    pub(super) fn hour_keys(&self, span: &RangeInclusive<UnixSeconds>) -> Vec<String> {
        let hours = |reporter: &Reporter| {
            (start_of_hour(reporter.first.max(*span.start()))..=reporter.end().min(*span.end())).step_by(HOUR as usize)
        };
        self.reporters
            .iter()
            .flat_map(|(origin, reporter)| hours(reporter).map(|start| self.hour_key(start, origin)))
            .collect()
    }

    /// All that its reporters have for the hours that `span` touches.
    pub async fn hours(&self, store: &dyn SeriesStore, span: &RangeInclusive<UnixSeconds>) -> Result<Vec<HostHour>> {
        Ok(fetch(store, self.hour_keys(span)).await?.into_iter().flatten().collect())
    }
}

pub async fn all(store: &dyn SeriesStore) -> Result<Vec<Host>> {
    let mut hosts = Vec::from_iter(list::<Host>(store, keys_under(&["host"])).await?.into_iter().map(|(_, host)| host));
    for reporter in hosts.iter_mut().flat_map(|host| host.reporters.values_mut()) {
        reporter.forget_future();
    }
    Ok(hosts)
}

/// Those that are known, of these at one site.
pub async fn named(store: &dyn SeriesStore, site: &str, names: &[String]) -> Result<Vec<Host>> {
    Ok(fetch(store, names.iter().map(|name| Host::key(site, name)).collect()).await?.into_iter().flatten().collect())
}

pub async fn listed(store: &dyn SeriesStore, origin: &str, scheduler: &str) -> Result<Option<Listed>> {
    Ok(fetch(store, vec![list_key(origin, scheduler)]).await?.pop().flatten())
}

pub async fn all_listed(store: &dyn SeriesStore) -> Result<Vec<Listed>> {
    Ok(list(store, keys_under(&["nodes"])).await?.into_iter().map(|(_, listed)| listed).collect())
}

pub(super) fn list_key(origin: &str, scheduler: &str) -> String {
    key(&["nodes", origin, &plain(scheduler)])
}
