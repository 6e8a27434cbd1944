//! Chooses the origin of each imported record.
//!
//! Without `--origin`, a scheduler's records go to the origin of the agent that reports the same scheduler.

use std::collections::{BTreeMap, HashMap};

use gridscope_auth::LOCAL_ORIGIN;
use gridscope_schema::batch::Batch;
use gridscope_schema::document::JobId;

use crate::client::Client;
use crate::queries::{ListSchedulers, list_schedulers};

/// The cluster names from examples and installers. Many unrelated clusters have these names, so they identify nothing.
const GENERIC_NAMES: [&str; 9] =
    ["cluster", "linux", "slurm", "slurm_cluster", "mycluster", "localcluster", "localhost", "hpc", "test"];

pub struct Router {
    /// The origin of the records whose scheduler has no known origin.
    pub default_origin: String,
    /// The origin of each known scheduler. The value is `None` if several origins have a scheduler of that name.
    origins_by_scheduler: HashMap<String, Option<String>>,
    /// The scheduler of each job that did not go to the default origin. A job's series name no scheduler, and can
    /// follow in a later batch. The ids are made with an empty origin.
    schedulers_by_job: HashMap<JobId, String>,
}

impl Router {
    /// With an `origin`, all records go to that origin.
    pub fn new(client: &mut Client, origin: Option<&str>) -> anyhow::Result<Router> {
        let origins_by_scheduler = if origin.is_some() { HashMap::new() } else { fetch_scheduler_origins(client)? };
        Ok(Router {
            default_origin: origin.unwrap_or(LOCAL_ORIGIN).into(),
            origins_by_scheduler,
            schedulers_by_job: HashMap::new(),
        })
    }

    fn origin_of(&self, scheduler: &str) -> String {
        match self.origins_by_scheduler.get(scheduler) {
            Some(Some(origin)) => origin.clone(),
            _ => self.default_origin.clone(),
        }
    }

    /// Splits a batch into one batch for each origin. Capacity and node samples always go to the default origin.
    pub fn split_by_origin(&mut self, batch: Batch) -> BTreeMap<String, Batch> {
        if self.origins_by_scheduler.is_empty() {
            return BTreeMap::from([(self.default_origin.clone(), batch)]);
        }
        let Batch { jobs, heartbeats, capacity, queue_analyses, queue_snapshots, samples, node_lists, archived_series } =
            batch;
        let mut batches = BTreeMap::new();
        batches.insert(self.default_origin.clone(), Batch { capacity, samples, ..Batch::default() });
        for job in jobs {
            let scheduler = job.submissions.entries().first().map_or("", |(key, _)| &key.scheduler);
            let origin = self.origin_of(scheduler);
            if origin != self.default_origin {
                self.schedulers_by_job.insert(JobId::new("", &job.key), scheduler.into());
            }
            batches.entry(origin).or_default().jobs.push(job);
        }
        for run in archived_series {
            let scheduler = self.schedulers_by_job.get(&JobId::new("", &run.job)).map_or("", String::as_str);
            batches.entry(self.origin_of(scheduler)).or_default().archived_series.push(run);
        }
        for heartbeat in heartbeats {
            batches.entry(self.origin_of(&heartbeat.scheduler)).or_default().heartbeats.push(heartbeat);
        }
        for analysis in queue_analyses {
            batches.entry(self.origin_of(&analysis.scheduler)).or_default().queue_analyses.push(analysis);
        }
        for snapshot in queue_snapshots {
            batches.entry(self.origin_of(&snapshot.scheduler)).or_default().queue_snapshots.push(snapshot);
        }
        for node_list in node_lists {
            batches.entry(self.origin_of(&node_list.scheduler)).or_default().node_lists.push(node_list);
        }
        batches.retain(|_, batch| *batch != Batch::default());
        batches
    }
}

/// Returns the value for [`Router::origins_by_scheduler`], from the schedulers that the store knows.
fn fetch_scheduler_origins(client: &mut Client) -> anyhow::Result<HashMap<String, Option<String>>> {
    let sources = client.query::<ListSchedulers>(list_schedulers::Variables)?.data.freshness.sources;
    let mut origins = HashMap::new();
    for source in sources {
        // The local origin counts even without an agent. A repeated import must reach the jobs that it stored there
        // before the scheduler had an agent.
        let is_candidate = source.live || source.origin == LOCAL_ORIGIN;
        if is_candidate && is_distinctive(&source.scheduler) {
            origins.entry(source.scheduler).and_modify(|origin| *origin = None).or_insert(Some(source.origin));
        }
    }
    Ok(origins)
}

fn is_distinctive(scheduler: &str) -> bool {
    !scheduler.is_empty() && !GENERIC_NAMES.contains(&scheduler.to_lowercase().as_str())
}
