//! Splits a batch's samples into host hours, and merges them into the stored hours and host records.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gridscope_schema::attempt::PLAUSIBLE_DATES;
use gridscope_schema::hostlist::short_name;
use gridscope_schema::metrics;
use gridscope_schema::series::{
    Chunk, HostHour, HostSamples, Part, TimeSeries, TimeSeriesKey, from_bytes, keys_under, to_bytes,
};
use gridscope_schema::time::{HOUR, start_of_hour};
use gridscope_store::{Change, Result, Step, Store};
use parking_lot::Mutex;

use super::sender::Sender;
use crate::series::dirty::{DirtyMarker, DirtyMarkers};
use crate::series::hosts::{Host, MAX_GPUS, Reporter, Sample, merge_hour};
use crate::series::{keys, values};

/// A batch's samples, grouped by the keys that they are written to.
#[derive(Default)]
pub struct SampleWrite {
    hours: BTreeMap<String, HostHour>,
    hosts: BTreeMap<String, Host>,
    /// The number of samples that were dropped before the write, by host key.
    dropped_by_host: BTreeMap<String, u64>,
    outcome: Mutex<WriteOutcome>,
}

/// What the write's steps found in the store. A step runs again after a write conflict, and then replaces its entries.
#[derive(Default)]
struct WriteOutcome {
    /// The number of samples that exceeded a stored hour's limits, by hour key.
    dropped_by_hour: BTreeMap<String, u64>,
    /// The keys of the hosts that had no record from the sender's origin.
    new_host_keys: BTreeSet<String>,
}

impl SampleWrite {
    /// Adds one host's samples to the write, and the host's dirty marker to `markers`.
    pub fn add(&mut self, samples: HostSamples, sender: &Sender<'_>, markers: &mut DirtyMarkers) {
        let HostSamples { site, host, at, mut chunk, hardware, notes } = samples;
        let site = keys::sanitize(site.as_deref().unwrap_or(sender.default_site()));
        let name = keys::sanitize(&short_name(&host));
        let host_key = keys::host(&site, &name);
        let dropped = self.dropped_by_host.entry(host_key.clone()).or_default();

        *dropped += chunk.drop_impossible_values();
        let received_count = chunk.times().count();
        chunk.retain_within(&(PLAUSIBLE_DATES.start..=PLAUSIBLE_DATES.end));
        *dropped += (received_count - chunk.times().count()) as u64;

        // A host with no usable samples still gets a record, for the notes that say why.
        let has_content = !notes.is_empty() || received_count > 0;
        let (first, last) = match (chunk.times().min(), chunk.times().max()) {
            (Some(first), Some(last)) => (first, last),
            _ if has_content && PLAUSIBLE_DATES.contains(&at) => (at, at),
            _ => return,
        };
        let is_site_granted = sender.is_site_granted(&site);

        let mut hour_starts = BTreeSet::new();
        hour_starts.extend(chunk.times().map(start_of_hour));
        for start in hour_starts {
            let empty_hour = HostHour {
                origin: sender.origin.into(),
                site: site.clone(),
                host: name.clone(),
                start,
                is_site_granted,
                chunk: Chunk::default(),
            };
            let mut new_hour = HostHour { chunk: chunk.clone(), ..empty_hour.clone() };
            new_hour.chunk.retain_within(&(start..=start + HOUR - 1));
            let hour = self.hours.entry(keys::host_hour(&site, &name, start, sender.origin)).or_insert(empty_hour);
            *dropped += merge_hour(hour, new_hour);
        }

        let marker = DirtyMarker::for_host(&site, &name, first..=last);
        match markers.entry(keys::dirty_host(&site, &name)) {
            Entry::Occupied(mut entry) => entry.get_mut().merge(marker),
            Entry::Vacant(entry) => _ = entry.insert(marker),
        }

        let reporter = Reporter {
            is_site_granted,
            first_sample_at: first,
            last_sample_at: last,
            hardware,
            notes: notes.into_iter().map(|note| (note, last)).collect(),
            latest_samples: latest_host_samples(&chunk),
            latest_gpu_samples: latest_gpu_samples(&chunk),
            ..Reporter::default()
        };
        let host = self.hosts.entry(host_key).or_insert_with(|| Host::new(site, name));
        host.merge_reporter(sender.origin.into(), reporter);
    }

    /// Returns the step that merges the samples into the stored hours.
    pub fn hours_step(self: Arc<Self>) -> Step {
        let hour_keys = self.hours.keys().cloned().collect();
        let change: Change = Arc::new(move |key, stored| {
            let new_hour = &self.hours[key];
            let Some(bytes) = stored else { return Ok(Some(to_bytes(new_hour))) };
            let mut hour: HostHour = from_bytes(bytes)?;
            let dropped = merge_hour(&mut hour, new_hour.clone());
            self.outcome.lock().dropped_by_hour.insert(key.into(), dropped);
            Ok(Some(to_bytes(&hour)))
        });
        (hour_keys, change)
    }

    /// Returns the step that updates the host records. It must follow [`SampleWrite::hours_step`], because it counts
    /// the samples which that step drops.
    pub fn hosts_step(self: Arc<Self>, origin: String) -> Step {
        let host_keys = self.hosts.keys().cloned().collect();
        let change: Change = Arc::new(move |key, stored| {
            let new_host = &self.hosts[key];
            let mut host = match stored {
                Some(bytes) => from_bytes(bytes)?,
                None => Host::new(new_host.site.clone(), new_host.name.clone()),
            };
            let mut outcome = self.outcome.lock();
            if !host.reporters.contains_key(&origin) {
                outcome.new_host_keys.insert(key.into());
            }
            host.merge(new_host.clone());
            if let Some(reporter) = host.reporters.get_mut(&origin) {
                let hour_keys = keys_under(&[keys::HOST_HOUR, &new_host.site, &new_host.name]);
                let dropped_in_hours: u64 = outcome.dropped_by_hour.range(hour_keys).map(|(_, count)| count).sum();
                reporter.add_dropped(self.dropped_by_host[key] + dropped_in_hours);
            }
            Ok(Some(to_bytes(&host)))
        });
        (host_keys, change)
    }

    /// Extends each new host record back to the host's first stored hour. Call this after the steps have run.
    ///
    /// Readers find a host's hours only through its record, and a new record may have replaced a damaged record.
    pub async fn recover_earlier_hours(&self, store: &dyn Store, origin: &str) -> Result<()> {
        let new_host_keys = std::mem::take(&mut self.outcome.lock().new_host_keys);
        let mut extended_hosts = BTreeMap::new();
        for key in new_host_keys {
            let mut host = self.hosts[&key].clone();
            if let Some(first_hour) = host.first_stored_hour(store).await?
                && let Some(reporter) = host.reporters.get_mut(origin)
                && first_hour + HOUR <= reporter.first_sample_at
            {
                reporter.first_sample_at = first_hour;
                extended_hosts.insert(key, host);
            }
        }
        if extended_hosts.is_empty() {
            return Ok(());
        }
        values::merge(store, extended_hosts, Host::merge).await
    }

    /// Returns the number of samples that were dropped before and during the write.
    pub fn dropped_samples(&self) -> u64 {
        let before_write: u64 = self.dropped_by_host.values().sum();
        let during_write: u64 = self.outcome.lock().dropped_by_hour.values().sum();
        before_write + during_write
    }
}

/// Returns the last sample of a series that is not a gap.
fn last_sample(series: &TimeSeries) -> Option<Sample> {
    series.points.iter().rev().find_map(|&(at, value)| Some((at, value?)))
}

/// Returns the whole host's latest sample of each metric. A metric that only jobs have is left out.
fn latest_host_samples(chunk: &Chunk) -> BTreeMap<String, Sample> {
    let mut latest = BTreeMap::new();
    for metric in chunk.metrics() {
        let is_host_metric = chunk.series_of(metric).any(|(key, _)| key.part != Part::Job);
        if is_host_metric
            && let Some(series) = chunk.host_series(metric)
            && let Some(sample) = last_sample(&series)
        {
            latest.insert(metric.to_owned(), sample);
        }
    }
    latest
}

/// Returns each GPU's latest sample of each known metric, by metric and GPU number.
fn latest_gpu_samples(chunk: &Chunk) -> BTreeMap<(String, u32), Sample> {
    // On a node with MIG, GPUs and instances go by the numbers under which Slurm allocates them.
    let has_mig = chunk.series.values().any(|series| series.slurm_number.is_some());
    let mut latest = BTreeMap::new();
    for metric in chunk.metrics() {
        if metrics::find(metric).is_none() {
            continue;
        }
        let metric_series = if has_mig { chunk.series_of(metric).collect() } else { chunk.part_series(metric) };
        for (key, series) in metric_series {
            let number = if has_mig { series.slurm_number } else { gpu_index(key, series) };
            if let Some(number) = number
                && number < MAX_GPUS
                && let Some(sample) = last_sample(series)
            {
                latest.insert((key.metric.clone(), number), sample);
            }
        }
    }
    latest
}

/// Returns the index of a series' GPU on its node, or `None` if the series is not of a GPU.
fn gpu_index(key: &TimeSeriesKey, series: &TimeSeries) -> Option<u32> {
    if key.part == Part::Gpu { series.name(key).parse().ok() } else { None }
}
