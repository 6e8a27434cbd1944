//! Chooses the origin for imported records. Without `--origin`, a scheduler's records join those of its agent.

use std::collections::{BTreeMap, HashMap};

use gridscope_auth::LOCAL_ORIGIN;
use gridscope_schema::batch::Batch;
use gridscope_schema::document::JobId;

use crate::client::Client;
use crate::queries::{ListSchedulers, list_schedulers};

/// Names from examples and installers, which many unrelated clusters have.
const STOCK_NAMES: [&str; 9] =
    ["cluster", "linux", "slurm", "slurm_cluster", "mycluster", "localcluster", "localhost", "hpc", "test"];

pub struct Router {
    pub default_origin: String,
    /// By scheduler: the origin of its agent. `None` if several origins have a scheduler of that name.
    agents: HashMap<String, Option<String>>,
    /// The schedulers of the jobs that went to an agent's origin, as a job's series can follow in a later batch.
    routed_jobs: HashMap<JobId, String>,
}

impl Router {
    pub fn new(client: &mut Client, origin: Option<&str>) -> anyhow::Result<Router> {
        let mut agents = HashMap::new();
        if origin.is_none() {
            let sources = client.query::<ListSchedulers>(list_schedulers::Variables)?.data.freshness.sources;
            // A repeated import must reach the jobs that it brought before there was an agent.
            for source in sources.into_iter().filter(|source| source.live || source.origin == LOCAL_ORIGIN) {
                let scheduler = source.scheduler;
                if !scheduler.is_empty() && !STOCK_NAMES.contains(&scheduler.to_lowercase().as_str()) {
                    agents.entry(scheduler).and_modify(|known| *known = None).or_insert(Some(source.origin));
                }
            }
        }
        Ok(Router { default_origin: origin.unwrap_or(LOCAL_ORIGIN).into(), agents, routed_jobs: HashMap::new() })
    }

    fn origin_of(&self, scheduler: &str) -> String {
        self.agents.get(scheduler).cloned().flatten().unwrap_or_else(|| self.default_origin.clone())
    }

    /// Divides a batch by origin.
    pub fn divide(&mut self, batch: Batch) -> BTreeMap<String, Batch> {
        if self.agents.is_empty() {
            return [(self.default_origin.clone(), batch)].into();
        }
        let Batch {
            jobs,
            heartbeats,
            capacity,
            queue_analyses: analyses,
            queue_snapshots: censuses,
            samples,
            node_lists,
            archived_series: archived,
        } = batch;
        let mut parts =
            BTreeMap::from([(self.default_origin.clone(), Batch { capacity, samples, ..Batch::default() })]);
        for job in jobs {
            let scheduler = job.submissions.entries().first().map_or("", |(key, _)| &key.scheduler);
            let origin = self.origin_of(scheduler);
            if origin != self.default_origin {
                self.routed_jobs.insert(JobId::new("", &job.key), scheduler.into());
            }
            parts.entry(origin).or_default().jobs.push(job);
        }
        for run in archived {
            let scheduler = self.routed_jobs.get(&JobId::new("", &run.job)).map_or("", String::as_str);
            parts.entry(self.origin_of(scheduler)).or_default().archived_series.push(run);
        }
        for heartbeat in heartbeats {
            parts.entry(self.origin_of(&heartbeat.scheduler)).or_default().heartbeats.push(heartbeat);
        }
        for analysis in analyses {
            parts.entry(self.origin_of(&analysis.scheduler)).or_default().queue_analyses.push(analysis);
        }
        for census in censuses {
            parts.entry(self.origin_of(&census.scheduler)).or_default().queue_snapshots.push(census);
        }
        for list in node_lists {
            parts.entry(self.origin_of(&list.scheduler)).or_default().node_lists.push(list);
        }
        parts.retain(|_, part| *part != Batch::default());
        parts
    }
}
