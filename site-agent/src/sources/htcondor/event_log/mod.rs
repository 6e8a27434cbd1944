//! Reads job event logs: a job's `log =` file, DAGMan's `*.nodes.log`, and a schedd's global event log.
//!
//! [`text`] and [`ads`] read each file into [`event`]s. A job's events can be in several files, so facts are made only
//! once all files are read: [`jobs`] joins the events of each job, [`dags`] finds the jobs' DAGs, [`replay`] finds each
//! job's launches and holds, and [`facts`] makes the facts.

mod ads;
mod dagman_out;
mod dags;
mod event;
mod facts;
mod identity;
mod job_attributes;
mod jobs;
mod replay;
mod runs;
mod scan;
mod text;
mod time;

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::io::BufRead;
use std::path::{Path, PathBuf};

use gridscope_schema::UnixSeconds;
use jiff::tz::TimeZone;
use smallvec::smallvec;

use self::dagman_out::ScriptResult;
use self::dags::{Dag, DagFile};
use self::event::{Body, Event, JobId};
use self::facts::FactBuilder;
use self::jobs::LoggedJob;
use self::time::WrittenTime;
use crate::sources::collector::Collector;
use crate::sources::settings::HtcondorSettings;

/// The usual size of one job's facts.
const TYPICAL_FACT_BYTES: usize = 2048;
/// The number of damaged places in one file that are named. The others are reported together.
const MAX_NAMED_PROBLEMS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    /// XML or JSON.
    Ads,
    DagmanOut,
}

impl Format {
    /// Detects the format from a file's path and first bytes.
    pub fn detect(path: &Path, start: &[u8]) -> Option<Format> {
        if ads::is_ad_log(start) {
            Some(Format::Ads)
        } else if text::is_text_log(start) {
            Some(Format::Text)
        } else if is_named_as_dagman_out(path) && dagman_out::is_dagman_out(start) {
            Some(Format::DagmanOut)
        } else {
            None
        }
    }
}

pub fn is_named_as_dagman_out(path: &Path) -> bool {
    matches!(DagFile::recognise(path), Some((DagFile::DagmanOut, _)))
}

/// A file that is to be read.
pub struct Source<'a> {
    /// The file's name in messages.
    pub name: &'a str,
    /// The absolute path, or `None` for a stream.
    pub path: Option<PathBuf>,
    pub format: Format,
    /// Returns the file's modification time.
    pub modified: &'a dyn Fn() -> UnixSeconds,
}

/// An event log that has been read.
struct LogFile {
    /// The absolute path, which is empty for a stream.
    path: String,
    /// Whether the file is a schedd's global log, which has everybody's jobs.
    is_global: bool,
    is_nodes_log: bool,
}

impl LogFile {
    /// Orders the files that have a job. The job's own log comes first.
    fn preference(&self) -> impl Ord + '_ {
        (self.path.is_empty(), self.is_global, self.is_nodes_log, &self.path)
    }
}

/// The events of one file, before their times are resolved.
#[derive(Default)]
struct FileEvents {
    times: Vec<WrittenTime>,
    events: Vec<(JobId, Event)>,
    /// The first damaged places, each with its line number.
    problems: Vec<(u64, String)>,
    unnamed_problem_count: u64,
}

impl FileEvents {
    fn add(&mut self, job: JobId, time: WrittenTime, body: Body, is_whole: bool) {
        self.times.push(time);
        self.events.push((job, Event { time: 0, is_whole, body }));
    }

    fn report(&mut self, line: u64, problem: impl Into<String>) {
        if self.problems.len() < MAX_NAMED_PROBLEMS {
            self.problems.push((line, problem.into()));
        } else {
            self.unnamed_problem_count += 1;
        }
    }
}

/// The event logs of one import.
pub struct EventLogs {
    zone: TimeZone,
    files: Vec<LogFile>,
    job_parts: Vec<LoggedJob>,
    dags: Vec<Dag>,
    dag_indexes: BTreeMap<PathBuf, usize>,
    /// The paths of the DAGs' files that have been read, without `.gz`.
    read_dag_files: HashSet<PathBuf>,
    /// The time of the last event in each of `files`.
    last_times: Vec<UnixSeconds>,
    pub has_seen_local_time: bool,
    pub has_seen_date_without_year: bool,
}

impl EventLogs {
    /// `zone` is the time zone of the times that state none.
    pub fn new(zone: TimeZone) -> EventLogs {
        EventLogs {
            zone,
            files: Vec::new(),
            job_parts: Vec::new(),
            dags: Vec::new(),
            dag_indexes: BTreeMap::new(),
            read_dag_files: HashSet::new(),
            last_times: Vec::new(),
            has_seen_local_time: false,
            has_seen_date_without_year: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.dags.is_empty()
    }

    /// Reads one file, and reports its damaged parts to `collector`. What came before an error is kept.
    pub fn read(&mut self, source: Source, text: impl BufRead, collector: &mut Collector) -> io::Result<()> {
        let dag_file = source.path.as_deref().and_then(DagFile::recognise);
        let dag_file = dag_file.map(|(kind, dag_path)| (kind, self.register_dag_file(kind, dag_path)));
        let path = source.path.as_deref().unwrap_or(Path::new(""));
        let mut events = FileEvents::default();
        let result = match (source.format, dag_file) {
            (Format::Text, _) => text::read(text, &mut events),
            (Format::Ads, _) => ads::read(text, &mut events),
            (Format::DagmanOut, None) => return Err(io::Error::other("DAGMan's log must be a regular file")),
            (Format::DagmanOut, Some((_, index))) => {
                let (out, result) = dagman_out::read(text, &self.zone, (source.modified)());
                collector.record_count += (out.jobs.len() + out.script_results.len()) as u64;
                self.has_seen_local_time = true;
                self.dags[index].out = out;
                self.dags[index].out_path = Some(path.to_string_lossy().into());
                return result;
            }
        };
        for (line, problem) in std::mem::take(&mut events.problems) {
            collector.skip(source.name, Some(line), problem);
        }
        if events.unnamed_problem_count > 0 {
            collector.skip(source.name, None, format!("{} more places are damaged", events.unnamed_problem_count));
        }
        collector.record_count += events.events.len() as u64;

        let dag_with = |wanted: DagFile| dag_file.filter(|(kind, _)| *kind == wanted).map(|(_, index)| index);
        let name = path.file_name().unwrap_or_default();
        self.files.push(LogFile {
            path: path.to_string_lossy().into(),
            is_global: source.path.is_none() || name.as_encoded_bytes().starts_with(b"EventLog"),
            is_nodes_log: dag_with(DagFile::NodesLog).is_some(),
        });
        self.add_events(events, source.modified, dag_with(DagFile::NodesLog), dag_with(DagFile::DagmanLog));
        result
    }

    /// Notes that one of a DAG's files is being read, and returns the DAG's index.
    fn register_dag_file(&mut self, kind: DagFile, dag_path: PathBuf) -> usize {
        self.read_dag_files.insert(kind.path(&dag_path));
        *self.dag_indexes.entry(dag_path).or_insert_with_key(|path| {
            self.dags.push(Dag { path: path.clone(), ..Dag::default() });
            self.dags.len() - 1
        })
    }

    /// Divides the events of the last file among their jobs.
    fn add_events(
        &mut self,
        file: FileEvents,
        modified: &dyn Fn() -> UnixSeconds,
        dag: Option<usize>,
        managed_dag: Option<usize>,
    ) {
        let lacks_year = !file.times.iter().all(WrittenTime::has_year);
        let has_zone = file.times.iter().all(WrittenTime::has_zone);
        self.has_seen_date_without_year |= lacks_year;
        self.has_seen_local_time |= !has_zone;
        let times = time::resolve(&file.times, &self.zone, if lacks_year { modified() } else { 0 });
        self.last_times.push(times.last().copied().unwrap_or(0));

        let mut part_indexes: BTreeMap<JobId, usize> = BTreeMap::new();
        let mut factory_times: BTreeMap<i64, UnixSeconds> = BTreeMap::new();
        for (time, (id, event)) in times.into_iter().zip(file.events) {
            let event = Event { time, ..event };
            match event.body {
                Body::Other => {}
                Body::ClusterSubmit => _ = factory_times.insert(id.cluster, time),
                Body::PostScript { node: Some(node), exit } if !id.is_real() => {
                    if let Some(index) = dag {
                        self.dags[index].post_results.push(ScriptResult::of_post_script(node, time, exit));
                    }
                }
                _ if !id.is_real() => {}
                _ => match part_indexes.get(&id).map(|index| &mut self.job_parts[*index].events) {
                    // A job that names one file as two of its logs has each event twice.
                    Some(events) if events.last() == Some(&event) => {}
                    Some(events) if !matches!(event.body, Body::Submit(_)) => events.push(event),
                    _ => {
                        part_indexes.insert(id, self.job_parts.len());
                        self.job_parts.push(LoggedJob {
                            id,
                            events: vec![event],
                            files: smallvec![self.files.len() - 1],
                            factory_submitted: factory_times.get(&id.cluster).copied(),
                            has_zone,
                            dag,
                            managed_dag,
                        });
                    }
                },
            }
        }
    }

    /// Returns the paths of the DAGs' other files, which have not been read. The files need not exist.
    pub fn unread_dag_files(&self) -> Vec<PathBuf> {
        let paths = self.dags.iter().flat_map(|dag| DagFile::ALL.map(|kind| kind.path(&dag.path)));
        paths.filter(|path| !self.read_dag_files.contains(path)).collect()
    }

    /// Adds the facts of all jobs to `collector`. With `single_task`, the jobs outside DAGs are one task of that name.
    pub fn finish(
        self,
        settings: &HtcondorSettings,
        single_task: Option<&str>,
        collector: &mut Collector,
    ) -> anyhow::Result<()> {
        let EventLogs { files, job_parts, mut dags, last_times, .. } = self;
        let mut jobs = jobs::join(job_parts);
        // Events such as a lone POST script's say nothing about a job that no log has otherwise.
        jobs.retain(|job| {
            job.events.iter().any(|event| !matches!(event.body, Body::PostScript { .. } | Body::JobAd(_)))
        });
        dags::complete(&mut dags, &mut jobs, &files);

        let builder = FactBuilder { files: &files, dags: &dags, settings, single_task };
        for cluster in jobs.chunk_by(|job, next| job.id.cluster == next.id.cluster) {
            for (job, facts) in cluster.iter().zip(builder.of_cluster(cluster)) {
                let own_last_time = job.events.last().filter(|_| job.files.is_empty()).map(|event| event.time);
                let last_time = job.files.iter().map(|file| last_times[*file]).max().or(own_last_time);
                collector.note_scheduler(job.scheduler(), last_time);
                collector.add(facts, TYPICAL_FACT_BYTES)?;
            }
        }
        let nodes_with_jobs = jobs.iter().filter_map(|job| job.dag.zip(job.node())).collect();
        for index in 0..dags.len() {
            for facts in builder.of_scripts(index, &nodes_with_jobs) {
                collector.add(facts, TYPICAL_FACT_BYTES)?;
            }
        }
        Ok(())
    }
}
