//! Finds the DAG of each node job, and adds what `*.dagman.out` says about the nodes.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use super::LogFile;
use super::dagman_out::{DagmanOut, NodeJob, ScriptResult};
use super::event::Body;
use super::jobs::LoggedJob;
use super::time::differ_by_zone;

/// The deepest nesting of sub-DAGs that is followed.
const MAX_DAG_DEPTH: usize = 100;

/// One of the files that DAGMan names after the DAG file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DagFile {
    /// The events of the nodes' jobs.
    NodesLog,
    /// The events of the DAGMan job.
    DagmanLog,
    DagmanOut,
}

impl DagFile {
    pub const ALL: [DagFile; 3] = [DagFile::NodesLog, DagFile::DagmanLog, DagFile::DagmanOut];

    pub fn suffix(self) -> &'static str {
        match self {
            DagFile::NodesLog => ".nodes.log",
            DagFile::DagmanLog => ".dagman.log",
            DagFile::DagmanOut => ".dagman.out",
        }
    }

    /// Returns the kind of the file at `path`, and the path of its DAG file.
    pub fn recognise(path: &Path) -> Option<(DagFile, PathBuf)> {
        let name = path.file_name()?.to_str()?;
        let name = name.strip_suffix(".gz").unwrap_or(name);
        let dag_name = |kind: DagFile| name.strip_suffix(kind.suffix()).filter(|dag_name| !dag_name.is_empty());
        DagFile::ALL.into_iter().find_map(|kind| Some((kind, path.with_file_name(dag_name(kind)?))))
    }

    pub fn path(self, dag_path: &Path) -> PathBuf {
        let mut path = dag_path.as_os_str().to_owned();
        path.push(self.suffix());
        path.into()
    }
}

/// All runs of one DAG file.
#[derive(Default)]
pub struct Dag {
    /// The absolute path of the DAG file.
    pub path: PathBuf,
    /// The path of `*.dagman.out`, if that was read.
    pub out_path: Option<String>,
    pub out: DagmanOut,
    /// The results of POST scripts that `*.nodes.log` has for nodes without a job.
    pub post_results: Vec<ScriptResult>,
    pub scheduler: String,
    /// The index of the DAG of which this DAG is a node.
    pub parent: Option<usize>,
}

/// Returns the DAG that contains the DAG `index` and is in no other DAG.
pub fn outermost(dags: &[Dag], index: usize) -> &Dag {
    let ancestors = std::iter::successors(Some(&dags[index]), |dag| Some(&dags[dag.parent?]));
    ancestors.take(MAX_DAG_DEPTH).last().unwrap_or(&dags[index])
}

/// Completes the DAGs and their jobs. `jobs` must be sorted by id, and stays sorted.
pub fn complete(dags: &mut [Dag], jobs: &mut Vec<LoggedJob>, files: &[LogFile]) {
    if dags.is_empty() {
        return;
    }
    let mut unlogged_jobs = Vec::new();
    for (index, dag) in dags.iter_mut().enumerate() {
        unlogged_jobs.extend(claim_jobs(dag, index, jobs));
    }
    claim_jobs_by_folder(dags, jobs, files);
    for job in jobs.iter() {
        for index in [job.dag, job.managed_dag].into_iter().flatten() {
            if dags[index].scheduler.as_str() < job.scheduler() {
                dags[index].scheduler = job.scheduler().into();
            }
        }
    }
    for mut job in unlogged_jobs {
        if let Some(Body::Submit(submit)) = job.events.first_mut().map(|event| &mut event.body) {
            submit.host = job.dag.map(|index| dags[index].scheduler.clone()).unwrap_or_default();
        }
        jobs.push(job);
    }
    jobs.sort_by_key(|job| job.id);
    for job in jobs.iter() {
        if let Some(managed) = job.managed_dag
            && job.dag.is_some_and(|parent| parent != managed)
        {
            dags[managed].parent = job.dag;
        }
    }
}

/// Assigns the jobs that `*.dagman.out` names to the DAG, and returns those that no event log has.
fn claim_jobs(dag: &mut Dag, index: usize, jobs: &mut [LoggedJob]) -> Vec<LoggedJob> {
    let mut unlogged_jobs = Vec::new();
    // DAGMan's log is in local time, even if the event logs state their zone.
    let mut zone_shift = 0;
    for NodeJob { id, node, events } in std::mem::take(&mut dag.out.jobs) {
        let submitted = events.first().map_or(0, |event| event.time);
        let first_with_id = jobs.partition_point(|job| job.id < id);
        let is_same_job = |job: &&mut LoggedJob| match job.submit() {
            Some(_) => job.node() == Some(&node) && differ_by_zone(job.first_time(), submitted),
            None => job.dag == Some(index),
        };
        let Some(job) = jobs[first_with_id..].iter_mut().take_while(|job| job.id == id).find(is_same_job) else {
            unlogged_jobs.push(LoggedJob {
                id,
                events,
                files: Default::default(),
                factory_submitted: None,
                has_zone: false,
                dag: Some(index),
                managed_dag: None,
            });
            continue;
        };
        job.dag = Some(index);
        if job.submit().is_some() {
            zone_shift = job.first_time() - submitted;
        }
        // A node's own log has no event for the POST script.
        if job.post_script_exit().is_none() {
            job.events.extend(events.into_iter().filter(|event| matches!(event.body, Body::PostScript { .. })));
        }
    }

    for job in &mut unlogged_jobs {
        job.shift(zone_shift);
    }
    for result in &mut dag.out.script_results {
        result.time += zone_shift;
    }
    for result in std::mem::take(&mut dag.post_results) {
        let results = &mut dag.out.script_results;
        if dag.out_path.is_none() || !results.iter().rev().any(|known| *known == result) {
            results.push(result);
        }
    }
    unlogged_jobs
}

/// Assigns each node job whose DAG is still unknown to the DAG in the folder of the job's log, if that folder has one
/// DAG only.
fn claim_jobs_by_folder(dags: &[Dag], jobs: &mut [LoggedJob], files: &[LogFile]) {
    let mut dags_by_folder: HashMap<Option<&Path>, Option<usize>> = HashMap::new();
    for (index, dag) in dags.iter().enumerate() {
        dags_by_folder.entry(dag.path.parent()).and_modify(|only| *only = None).or_insert(Some(index));
    }
    for job in jobs.iter_mut().filter(|job| job.dag.is_none() && job.node().is_some()) {
        let mut own_logs = job.files.iter().map(|file| &files[*file]).filter(|file| !file.is_global);
        job.dag = own_logs.find_map(|file| *dags_by_folder.get(&Path::new(&file.path).parent())?);
    }
}

/// Returns each node's script results, in order.
pub fn script_results_by_node(dag: &Dag) -> BTreeMap<&str, Vec<&ScriptResult>> {
    let mut by_node: BTreeMap<&str, Vec<&ScriptResult>> = BTreeMap::new();
    for result in &dag.out.script_results {
        by_node.entry(&result.node).or_default().push(result);
    }
    for results in by_node.values_mut() {
        results.sort_by_key(|result| result.time);
    }
    by_node
}
