//! Reads a ClusterCockpit job archive, which has a folder for each job, with a `meta.json` and a `data.json`.
//!
//! The structs that are deserialized have ClusterCockpit's field names. Their own names appear in error messages.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::io::{BufReader, Read};
use std::path::Path;

use gridscope_runtime::format::count;
use gridscope_runtime::text;
use gridscope_schema::attempt::PLAUSIBLE_DATES;
use gridscope_schema::hostlist;
use gridscope_schema::series::{ArchivedSeries, Chunk, MAX_SERIES, TimeSeriesKey};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::input;
use crate::sources::collector::Collector;
use crate::sources::node::naming;
use crate::sources::node::naming::MetricMapping;
use crate::sources::slurm;
use crate::sources::slurm::{Column, Location, Record, Tool};

const MAX_META_BYTES: u64 = 16 << 20;
const MAX_DATA_BYTES: u64 = 512 << 20;
/// The largest number of samples for one job. Each sample takes about 30 bytes of memory.
const MAX_SAMPLES: usize = 30_000_000;
/// The names of the file with a job's time series, in order of preference.
const DATA_FILE_NAMES: [&str; 2] = ["data.json.gz", "data.json"];
/// The scopes in which the archive has only the job's own cores and GPUs, even on a shared node.
const EXCLUSIVE_SCOPES: [&str; 3] = ["hwthread", "core", "accelerator"];

/// A job's `meta.json`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Meta {
    job_id: u64,
    user: String,
    project: Option<String>,
    cluster: String,
    partition: Option<String>,
    submit_time: Option<i64>,
    start_time: i64,
    duration: i64,
    walltime: Option<i64>,
    job_state: String,
    num_hwthreads: Option<u32>,
    num_acc: Option<u32>,
    /// How the job's nodes are shared, from version 3 of the format on.
    shared: Option<String>,
    /// 1 if the job has its nodes to itself, before version 3 of the format.
    exclusive: Option<u8>,
    resources: Vec<Resource>,
    #[serde(default)]
    meta_data: serde_json::Value,
}

impl Meta {
    fn shares_nodes(&self) -> bool {
        match &self.shared {
            Some(sharing) => sharing != "none",
            None => self.exclusive != Some(1),
        }
    }

    /// Returns the record that `sacct` would have, so that the job merges with the same job from `sacct`.
    ///
    /// For an array's task, the archive has only the raw id.
    fn to_record(&self) -> Record {
        let hosts = hostlist::compress(self.resources.iter().map(|resource| resource.hostname.as_str()));
        let state = self.job_state.to_uppercase().replace("STOPPED", "CANCELLED");
        // A time limit that is far below the duration is not in seconds.
        let limit_seconds = self.walltime.filter(|seconds| *seconds >= self.duration / 2);
        let meta_data_text = |key: &str| self.meta_data.get(key)?.as_str().map(String::from);
        let values = [
            (Column::RawId, Some(self.job_id.to_string())),
            (Column::User, Some(self.user.clone())),
            (Column::Cluster, Some(self.cluster.clone())),
            (Column::Account, self.project.clone().filter(|name| name != "no project")),
            (Column::Partition, self.partition.clone()),
            (Column::Name, meta_data_text("jobName")),
            (Column::Script, meta_data_text("jobScript")),
            (Column::State, Some(state)),
            (Column::Submit, self.submit_time.map(|at| at.to_string())),
            (Column::Start, Some(self.start_time.to_string())),
            (Column::ElapsedRaw, Some(self.duration.to_string())),
            (Column::Limit, limit_seconds.map(|seconds| format!("0:{seconds}"))),
            (Column::Cpus, self.num_hwthreads.filter(|count| *count > 0).map(|count| count.to_string())),
            (Column::AllocGres, self.num_acc.map(|count| format!("gpu:{count}"))),
            (Column::NodeList, Some(hosts)),
        ];
        let mut record = Record::new(Tool::Accounting);
        for (column, value) in values {
            if let Some(value) = value {
                record.set(column, &value);
            }
        }
        // Some sites save the output of `scontrol show job` with each job.
        if let Some(details) = meta_data_text("slurmInfo") {
            slurm::add_free_text_values(&mut record, &details);
        }
        record
    }
}

#[derive(Deserialize)]
struct Resource {
    hostname: String,
}

/// A cluster's `cluster.json`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Cluster {
    sub_clusters: Vec<SubCluster>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SubCluster {
    /// A host list. A cluster's only subcluster may omit the list, and then has all nodes.
    nodes: Option<String>,
    flop_rate_simd: Peak,
    memory_bandwidth: Peak,
}

#[derive(Deserialize)]
struct Peak {
    unit: Unit,
    value: f64,
}

/// A job's `data.json`: for each metric's name, unparsed JSON with a [`Scoped`] for each scope.
type MetricData = BTreeMap<String, Box<RawValue>>;

/// The time series of one metric in one scope, such as `node` or `hwthread`.
#[derive(Deserialize)]
struct Scoped {
    unit: Option<Unit>,
    /// The seconds between two samples.
    timestep: u32,
    series: Vec<Series>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "its unit is neither text nor a base with a prefix")]
enum Unit {
    Text(String),
    Parts { base: String, prefix: Option<String> },
}

impl Unit {
    fn to_text(&self) -> String {
        match self {
            Unit::Text(unit) => unit.clone(),
            Unit::Parts { base, prefix } => format!("{}{base}", prefix.as_deref().unwrap_or_default()),
        }
    }
}

#[derive(Deserialize)]
struct Series {
    hostname: String,
    /// The number or the name of the core, socket or GPU.
    id: Option<serde_json::Value>,
    data: Vec<Option<f64>>,
}

/// Whether `start`, the first bytes of a file, is from a job's `meta.json`.
pub fn is_meta_file(start: &[u8]) -> bool {
    let start = text::decode(start);
    start.trim_start().starts_with('{')
        && ["\"resources\"", "\"hostname\""].iter().all(|key| start.contains(key))
        && ["\"jobId\"", "\"jobState\"", "\"subCluster\""].iter().any(|key| start.contains(key))
}

/// Whether the file has a job's time series. Such a file is read together with the `meta.json` next to it.
pub fn is_data_file(path: &Path) -> bool {
    let has_data_name = path.file_name().is_some_and(|name| DATA_FILE_NAMES.iter().any(|data_name| name == *data_name));
    has_data_name && path.with_file_name("meta.json").is_file()
}

/// Reads one job from its `meta.json`, and the job's time series from the same folder.
///
/// The outer error comes from the sink, and the inner one from `meta.json`.
pub fn read_job(
    meta_source: impl Read,
    meta_path: &Path,
    naming: &MetricMapping,
    intake: &mut slurm::Intake,
    collector: &mut Collector,
) -> anyhow::Result<io::Result<()>> {
    let meta: Meta = match parse_json(meta_source, MAX_META_BYTES) {
        Ok(meta) => meta,
        Err(error) => return Ok(Err(error)),
    };
    let file = meta_path.display().to_string();
    let records_before = collector.record_count;
    intake.add(meta.to_record(), Vec::new(), Location { file: &file, line: None }, collector)?;
    intake.finish(&file, collector)?;
    let is_job_imported = collector.record_count > records_before;
    if is_job_imported {
        import_time_series(&meta, meta_path, naming, collector)?;
    }
    Ok(Ok(()))
}

fn parse_json<T: DeserializeOwned>(source: impl Read, max_bytes: u64) -> io::Result<T> {
    let mut source = source.take(max_bytes);
    let result = serde_json::from_reader(BufReader::new(&mut source));
    if source.limit() == 0 {
        return Err(io::Error::other(format!("it is larger than {} MiB", max_bytes >> 20)));
    }
    Ok(result?)
}

/// Passes the job's time series to the collector, if the job has a data file.
fn import_time_series(
    meta: &Meta,
    meta_path: &Path,
    naming: &MetricMapping,
    collector: &mut Collector,
) -> anyhow::Result<()> {
    let mut data_paths = DATA_FILE_NAMES.iter().map(|name| meta_path.with_file_name(name));
    let Some(data_path) = data_paths.find(|path| path.exists()) else { return Ok(()) };
    let data_file = data_path.display().to_string();
    let data = match read_data(meta, &data_path) {
        Ok(data) => data,
        Err(error) => {
            collector.skip(&data_file, None, format!("the job is imported without its series: {error}"));
            return Ok(());
        }
    };
    let mut chunk_by_host = convert_data(meta, data, naming, |problem| collector.skip(&data_file, None, problem));

    let id = meta.job_id.to_string();
    // The path is CLUSTER/ID_PREFIX/ID_SUFFIX/START_TIME/meta.json.
    let cluster_path = meta_path.ancestors().nth(4).map(|folder| folder.join("cluster.json"));
    if !meta.shares_nodes()
        && let Some(cluster_path) = cluster_path.filter(|path| path.is_file())
        && let Err(error) = add_roofline_peaks(&mut chunk_by_host, &cluster_path, naming)
    {
        tracing::warn!("{}: job {id} has no peaks for its roofline: {error}", cluster_path.display());
    }
    for (host, chunk) in chunk_by_host {
        collector.add_series(ArchivedSeries { job: slurm::job_key(&id, &id), start: meta.start_time, host, chunk })?;
    }
    Ok(())
}

fn read_data(meta: &Meta, path: &Path) -> io::Result<MetricData> {
    if !PLAUSIBLE_DATES.contains(&meta.start_time) {
        return Err(io::Error::other("its startTime is not a date in seconds"));
    }
    parse_json(input::decoded(input::open(path)?)?, MAX_DATA_BYTES)
}

/// Converts a job's metrics to one chunk for each host. Calls `report_skipped` for everything that is left out.
fn convert_data(
    meta: &Meta,
    data: MetricData,
    naming: &MetricMapping,
    mut report_skipped: impl FnMut(String),
) -> BTreeMap<String, Chunk> {
    let mut builder = ChunkBuilder { meta, naming, chunk_by_host: BTreeMap::new(), dropped_series_count: 0 };
    let mut remaining_samples = MAX_SAMPLES;
    for (name, json) in data {
        // Counting the commas estimates the number of samples before any memory is spent on them.
        let sample_count = memchr::memchr_iter(b',', json.get().as_bytes()).count();
        if sample_count > remaining_samples {
            let max_samples = count(MAX_SAMPLES as u64);
            report_skipped(format!("the metric {name:?} is left out, as a job has at most {max_samples} readings"));
            continue;
        }
        remaining_samples -= sample_count;
        match serde_json::from_str::<BTreeMap<String, Scoped>>(json.get()) {
            Ok(scopes) => {
                for (scope, scoped) in scopes {
                    builder.add(&name, &scope, scoped);
                }
            }
            Err(error) => report_skipped(format!("the metric {name:?} is left out: {error} of its value")),
        }
    }
    if builder.dropped_series_count > 0 {
        let max_series = count(MAX_SERIES as u64);
        let dropped = count(builder.dropped_series_count);
        report_skipped(format!("a host has at most {max_series} series, so {dropped} are left out"));
    }
    builder.chunk_by_host
}

/// Collects one job's time series by host.
struct ChunkBuilder<'a> {
    meta: &'a Meta,
    naming: &'a MetricMapping,
    chunk_by_host: BTreeMap<String, Chunk>,
    /// The number of time series that were dropped because their host had too many.
    dropped_series_count: u64,
}

impl ChunkBuilder<'_> {
    fn add(&mut self, metric_name: &str, scope: &str, scoped: Scoped) {
        let unit = scoped.unit.as_ref().map(Unit::to_text).unwrap_or_default();
        let (metric, scale) = self.naming.translate(metric_name, Some(&unit));
        let is_shared = self.meta.shares_nodes() && !EXCLUSIVE_SCOPES.contains(&scope);
        let start = self.meta.start_time;
        let end = start.saturating_add(self.meta.duration);
        for series in scoped.series {
            let chunk = self.chunk_by_host.entry(hostlist::short_name(&series.hostname)).or_default();
            if chunk.series.len() >= MAX_SERIES {
                self.dropped_series_count += 1;
                continue;
            }
            let id = series.id.map(|id| id.as_str().map_or_else(|| id.to_string(), String::from));
            let (part, part_id) = naming::translate_scope(scope, id.as_deref());
            let time_series = chunk.series.entry(TimeSeriesKey::new(&metric, part, part_id)).or_default();
            let times = (start..=end).step_by(scoped.timestep.max(1) as usize);
            let values = series.data.into_iter().map(|value| value.map(|value| value * scale));
            time_series.points.extend(times.zip(values));
            time_series.is_shared = is_shared;
        }
    }
}

/// Gives each host the peak flop rate and memory bandwidth of its subcluster, from the cluster's `cluster.json`.
fn add_roofline_peaks(
    chunk_by_host: &mut BTreeMap<String, Chunk>,
    path: &Path,
    naming: &MetricMapping,
) -> io::Result<()> {
    let cluster: Cluster = parse_json(text::utf8_reader(File::open(path)?), MAX_META_BYTES)?;
    for sub_cluster in &cluster.sub_clusters {
        let host_list = sub_cluster.nodes.as_deref();
        let hosts = match host_list {
            Some(list) => hostlist::expand(list).map_err(io::Error::other)?,
            None => Vec::new(),
        };
        let short_names: BTreeSet<String> = hosts.iter().map(|host| hostlist::short_name(host)).collect();
        let has_all_hosts = cluster.sub_clusters.len() == 1 && matches!(host_list, None | Some("" | "*"));
        let peaks = [("flops_any", &sub_cluster.flop_rate_simd), ("mem_bw", &sub_cluster.memory_bandwidth)];
        for (host, chunk) in chunk_by_host.iter_mut() {
            if !has_all_hosts && !short_names.contains(host) {
                continue;
            }
            for (metric_name, peak) in peaks {
                let (metric, scale) = naming.translate(metric_name, Some(&peak.unit.to_text()));
                chunk.set_peak(&metric, peak.value * scale);
            }
        }
    }
    Ok(())
}
