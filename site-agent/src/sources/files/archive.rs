//! A ClusterCockpit job archive: a folder for each job, with its `meta.json` and its `data.json`.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::io::{BufReader, Read};
use std::path::Path;

use gridscope_runtime::format::count;
use gridscope_schema::attempt::PLAUSIBLE_DATES;
use gridscope_schema::hostlist;
use gridscope_schema::series::{Archived, Chunk, MAX_TRACKS, TimeSeriesKey};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::sources::collector::Collector;
use crate::sources::files::input;
use crate::sources::node::naming;
use crate::sources::node::naming::Naming;
use crate::sources::slurm;
use crate::sources::slurm::{Column, Record, Tool};

const META_BYTES: u64 = 16 << 20;
const DATA_BYTES: u64 = 512 << 20;
/// Of one job. Each takes about 30 bytes of memory.
const MAX_READINGS: usize = 30_000_000;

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
    /// Version 3 says `shared`, and the earlier ones `exclusive`.
    shared: Option<String>,
    exclusive: Option<u8>,
    resources: Vec<Resource>,
    #[serde(default)]
    meta_data: serde_json::Value,
}

impl Meta {
    fn is_shared(&self) -> bool {
        self.shared.as_ref().map_or(self.exclusive != Some(1), |kind| kind != "none")
    }
}

#[derive(Deserialize)]
struct Resource {
    hostname: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Cluster {
    sub_clusters: Vec<SubCluster>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SubCluster {
    /// A host list. Without one it has them all.
    nodes: Option<String>,
    flop_rate_simd: Peak,
    memory_bandwidth: Peak,
}

#[derive(Deserialize)]
struct Peak {
    unit: Unit,
    value: f64,
}

#[derive(Deserialize)]
struct Scoped {
    unit: Option<Unit>,
    timestep: u32,
    series: Vec<Series>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "its unit is neither text nor a base with a prefix")]
enum Unit {
    Whole(String),
    Parts { base: String, prefix: Option<String> },
}

impl Unit {
    fn text(&self) -> String {
        match self {
            Unit::Whole(unit) => unit.clone(),
            Unit::Parts { base, prefix } => format!("{}{base}", prefix.as_deref().unwrap_or_default()),
        }
    }
}

#[derive(Deserialize)]
struct Series {
    hostname: String,
    id: Option<serde_json::Value>,
    data: Vec<Option<f64>>,
}

pub fn is_job(start: &[u8]) -> bool {
    let start = String::from_utf8_lossy(start);
    start.trim_start_matches('\u{feff}').trim_start().starts_with('{')
        && ["\"resources\"", "\"hostname\""].iter().all(|name| start.contains(name))
        && ["\"jobId\"", "\"jobState\"", "\"subCluster\""].iter().any(|name| start.contains(name))
}

/// Whether the file is part of an archive, and is read with its `meta.json` or has nothing to read.
pub fn is_beside_job(path: &Path) -> bool {
    match path.file_name().and_then(|name| name.to_str()) {
        Some("data.json" | "data.json.gz") => path.with_file_name("meta.json").is_file(),
        _ => false,
    }
}

fn parse<T: DeserializeOwned>(source: impl Read, most_bytes: u64) -> io::Result<T> {
    let mut source = input::without_bom(source)?.take(most_bytes);
    let result = serde_json::from_reader(BufReader::new(&mut source));
    if source.limit() == 0 {
        Err(io::Error::other(format!("it is larger than {} MiB", most_bytes >> 20)))
    } else {
        Ok(result?)
    }
}

/// As `sacct` would have it, so that it joins the same job from there. An array's task has only its raw id here.
fn record(meta: &Meta) -> Record {
    let hosts = hostlist::compress(meta.resources.iter().map(|it| it.hostname.as_str()));
    let state = meta.job_state.to_uppercase().replace("STOPPED", "CANCELLED");
    // A limit that is far below the duration is in another unit.
    let limit = meta.walltime.filter(|seconds| *seconds >= meta.duration / 2).map(|seconds| format!("0:{seconds}"));
    let gpus = meta.num_acc.map(|count| format!("gpu:{count}"));
    let mut record = Record::new(Tool::Accounting);
    for (column, text) in [
        (Column::RawId, Some(meta.job_id.to_string())),
        (Column::User, Some(meta.user.clone())),
        (Column::Cluster, Some(meta.cluster.clone())),
        (Column::Account, meta.project.clone().filter(|name| name != "no project")),
        (Column::Partition, meta.partition.clone()),
        (Column::Name, meta.meta_data.get("jobName").and_then(|name| Some(name.as_str()?.into()))),
        (Column::Script, meta.meta_data.get("jobScript").and_then(|text| Some(text.as_str()?.into()))),
        (Column::State, Some(state)),
        (Column::Submit, meta.submit_time.map(|at| at.to_string())),
        (Column::Start, Some(meta.start_time.to_string())),
        (Column::ElapsedRaw, Some(meta.duration.to_string())),
        (Column::Limit, limit),
        (Column::Cpus, meta.num_hwthreads.filter(|count| *count > 0).map(|count| count.to_string())),
        (Column::AllocGres, gpus),
        (Column::NodeList, Some(hosts)),
    ] {
        text.iter().for_each(|text| record.set(column, text));
    }
    record
}

/// Tells `skip` of each metric that cannot be read.
fn series(
    meta: &Meta,
    data: BTreeMap<String, Box<RawValue>>,
    naming: &Naming,
    mut skip: impl FnMut(String),
) -> BTreeMap<String, Chunk> {
    let (mut hosts, mut room, mut left_out) = (BTreeMap::<String, Chunk>::new(), MAX_READINGS, 0);
    for (name, scopes) in data {
        let Some(left) = room.checked_sub(memchr::memchr_iter(b',', scopes.get().as_bytes()).count()) else {
            skip(format!(
                "the metric {name:?} is left out, as a job has at most {} readings",
                count(MAX_READINGS as u64)
            ));
            continue;
        };
        room = left;
        let scopes = serde_json::from_str::<BTreeMap<String, Scoped>>(scopes.get());
        let scopes = scopes.inspect_err(|error| skip(format!("the metric {name:?} is left out: {error} of its value")));
        for (scope, Scoped { unit, timestep, series }) in scopes.unwrap_or_default() {
            let unit = unit.as_ref().map(Unit::text);
            let (metric, scale) = naming.metric(&name, Some(unit.as_deref().unwrap_or_default()));
            for Series { hostname, id, data } in series {
                let id = id.map(|id| id.as_str().map_or_else(|| id.to_string(), String::from));
                let (chunk, (part, id)) =
                    (hosts.entry(hostlist::short_name(&hostname)).or_default(), naming::part(&scope, id.as_deref()));
                if chunk.tracks.len() < MAX_TRACKS {
                    let track = chunk.tracks.entry(TimeSeriesKey::new(&metric, part, id)).or_default();
                    let times = (meta.start_time..=meta.start_time.saturating_add(meta.duration))
                        .step_by(timestep.max(1) as usize);
                    track.points.extend(times.zip(data).map(|(at, value)| (at, value.map(|value| value * scale))));
                    // On a shared node, the archive has only the job's own cores and GPUs.
                    track.is_shared =
                        meta.is_shared() && !["hwthread", "core", "accelerator"].contains(&scope.as_str());
                } else {
                    left_out += 1;
                }
            }
        }
    }
    if left_out > 0 {
        skip(format!("a host has at most {} series, so {} are left out", count(MAX_TRACKS as u64), count(left_out)));
    }
    hosts
}

/// Gives each host the roofline's peaks of the one subcluster that lists it, from the `cluster.json` above the job.
fn add_peaks(hosts: &mut BTreeMap<String, Chunk>, file: &Path, naming: &Naming) -> io::Result<()> {
    let Cluster { sub_clusters } = parse(std::fs::File::open(file)?, META_BYTES)?;
    for SubCluster { nodes, flop_rate_simd, memory_bandwidth } in &sub_clusters {
        let names = nodes.as_deref().map(hostlist::expand).transpose().map_err(io::Error::other)?.unwrap_or_default();
        let names = BTreeSet::from_iter(names.iter().map(|name| hostlist::short_name(name)));
        let has_all = sub_clusters.len() == 1 && nodes.as_deref().is_none_or(|list| matches!(list, "" | "*"));
        for (_, chunk) in hosts.iter_mut().filter(|(host, _)| has_all || names.contains(*host)) {
            for (name, Peak { unit, value }) in [("flops_any", flop_rate_simd), ("mem_bw", memory_bandwidth)] {
                let (metric, scale) = naming.metric(name, Some(&unit.text()));
                chunk.set_peak(&metric, value * scale);
            }
        }
    }
    Ok(())
}

/// Reads one job from its `meta.json`. The outer error is the sink's.
pub fn read(
    meta: impl Read,
    path: &Path,
    naming: &Naming,
    intake: &mut slurm::Intake,
    collector: &mut Collector,
) -> anyhow::Result<io::Result<()>> {
    let (file, meta): (_, Meta) = match parse(meta, META_BYTES) {
        Ok(meta) => (path.display().to_string(), meta),
        Err(error) => return Ok(Err(error)),
    };
    let (record, records) = (record(&meta), collector.records);
    intake.add(record, Vec::new(), (&file, None), collector)?;
    intake.finish(&file, collector)?;
    let data =
        ["data.json.gz", "data.json"].map(|name| path.with_file_name(name)).into_iter().find(|path| path.exists());
    let Some(data) = data.filter(|_| collector.records > records) else {
        return Ok(Ok(()));
    };
    let found = match PLAUSIBLE_DATES.contains(&meta.start_time) {
        true => input::open(&data).and_then(input::decoded).and_then(|source| parse(source, DATA_BYTES)),
        false => Err(io::Error::other("its startTime is not a date in seconds")),
    };
    let data = data.display().to_string();
    match found {
        Ok(found) => {
            let id = meta.job_id.to_string();
            let mut hosts = series(&meta, found, naming, |problem| collector.skip(&data, None, problem));
            let cluster = path.ancestors().nth(4).map(|folder| folder.join("cluster.json"));
            if let Some(file) = cluster.filter(|file| !meta.is_shared() && file.is_file())
                && let Err(error) = add_peaks(&mut hosts, &file, naming)
            {
                tracing::warn!("{}: job {id} has no peaks for its roofline: {error}", file.display());
            }
            for (host, chunk) in hosts {
                collector.add_series(Archived {
                    job: slurm::job_key(&id, &id),
                    start: meta.start_time,
                    host,
                    chunk,
                })?;
            }
        }
        Err(error) => collector.skip(&data, None, format!("the job is imported without its series: {error}")),
    }
    Ok(Ok(()))
}
