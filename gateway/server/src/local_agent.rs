//! The agent that runs within `up`. It reads this host's schedulers, and samples the host itself.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, TryRecvError};
use std::time::Duration;

use gridscope_agent::forward::errors::{ErrorForwarding, ErrorSink};
use gridscope_agent::forward::restrictions;
use gridscope_agent::sources::collector::{Sink, SkippedRecord};
use gridscope_agent::sources::htcondor::discover;
use gridscope_agent::sources::node::Sampler;
use gridscope_agent::sources::settings::forget_digest_before_upgrade;
use gridscope_agent::sources::slurm;
use gridscope_agent::sources::watch::{PASS_INTERVAL, Scheduler};
use gridscope_auth::LOCAL_ORIGIN;
use gridscope_runtime::text;
use gridscope_schema::batch::{Batch, Delivery};
use gridscope_schema::wire::{PrivacyStatus, restriction};
use gridscope_service::Gateway;
use tokio::runtime::Handle;

use crate::settings::Settings;

const RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// Delivers batches directly to a gateway in this process.
#[derive(Clone)]
pub struct LocalSink {
    pub gateway: Arc<Gateway>,
    pub runtime: Handle,
}

impl Sink for LocalSink {
    fn deliver(&mut self, batch: Batch) -> anyhow::Result<()> {
        let delivery = Delivery { origin: LOCAL_ORIGIN.into(), import: None, batch };
        self.runtime.block_on(self.gateway.ingest.deliver(delivery))?;
        Ok(())
    }

    fn report_skipped(&mut self, skipped: SkippedRecord) {
        tracing::warn!("skipped {}", text::for_terminal(&skipped.to_string()));
    }
}

/// One part of the agent, which runs on a thread of its own.
pub(crate) struct AgentTask {
    kind: TaskKind,
    privacy: PrivacyStatus,
    /// The data folder, which holds the checkpoints.
    folder: PathBuf,
}

enum TaskKind {
    WatchScheduler(Box<Scheduler>, Option<ErrorForwarding>),
    SampleHost(Box<Sampler>),
}

/// Returns this host's schedulers. Fails if the host has none.
pub(crate) fn find_schedulers(settings: &Settings) -> anyhow::Result<Vec<Scheduler>> {
    let has_slurm = slurm::discover::is_configured();
    let mut schedulers = Vec::new();
    match discover::paths(&settings.htcondor) {
        Ok(paths) => schedulers.push(Scheduler::Htcondor(paths.into(), settings.htcondor.clone().into())),
        Err(_) if has_slurm => {}
        Err(error) => {
            let message = "found no HTCondor schedd and no Slurm to monitor (`gridscope doctor` says more; `up --demo` needs none)";
            return Err(anyhow::Error::from(error).context(message));
        }
    }
    if has_slurm {
        schedulers.push(Scheduler::Slurm(settings.slurm.clone()));
    }
    Ok(schedulers)
}

/// Returns a task for each scheduler, and a task that samples the host. The data folder must be locked, and the
/// settings must have their revision.
pub(crate) fn prepare_tasks(
    schedulers: Vec<Scheduler>,
    settings: &Settings,
    folder: &Path,
    sink: &LocalSink,
) -> anyhow::Result<Vec<AgentTask>> {
    let is_new_store = is_new_store(sink);
    let errors = match settings.privacy.error_scope() {
        Some(scope) => Some(ErrorForwarding::new(scope, settings.errors.load_catalogue()?)),
        None => None,
    };
    let mut kinds = Vec::new();
    for mut scheduler in schedulers {
        match &mut scheduler {
            Scheduler::Htcondor(_, htcondor) => htcondor.revision = settings.htcondor.revision,
            Scheduler::Slurm(slurm) => slurm.revision = settings.slurm.revision,
        }
        if is_new_store {
            _ = std::fs::remove_file(folder.join(scheduler.checkpoint_file()));
        }
        if let Some(errors) = &errors {
            errors.enable_in(&mut scheduler);
        }
        kinds.push(TaskKind::WatchScheduler(Box::new(scheduler), errors.clone()));
    }
    let privacy = privacy_status(settings, folder, is_new_store);
    if settings.node.enabled != Some(false) {
        let node_settings = settings.node.with_scheduler_settings(&settings.htcondor, &settings.slurm);
        kinds.push(TaskKind::SampleHost(Box::new(Sampler::start(&node_settings, &sink.runtime, true)?)));
    }
    if let Ok(Some(problem)) = sink.runtime.block_on(sink.gateway.agents.check_embedded_agent(privacy.clone())) {
        tracing::warn!("{problem}");
    }
    Ok(kinds.into_iter().map(|kind| AgentTask { kind, privacy: privacy.clone(), folder: folder.into() }).collect())
}

/// Whether the store has never had a report from the local agent. Any checkpoint then belongs to another store.
fn is_new_store(sink: &LocalSink) -> bool {
    let store = sink.gateway.store();
    let Ok(snapshot) = sink.runtime.block_on(async { store.refresh().await.and(store.snapshot().await) }) else {
        return false;
    };
    !snapshot.schedulers.iter().any(|status| status.origin == LOCAL_ORIGIN && status.provenance.is_none())
}

/// Returns what the settings exclude, for the gateway to compare with the exclusions that it has accepted before.
fn privacy_status(settings: &Settings, folder: &Path, is_new_store: bool) -> PrivacyStatus {
    let restrictions = restrictions::from_exclusions(&settings.htcondor, &settings.slurm);
    let mut privacy = PrivacyStatus { restrictions, ..PrivacyStatus::default() };
    let htcondor_digests = restrictions::legacy_htcondor_digests(&settings.htcondor);
    let slurm_digests = restrictions::legacy_slurm_digests(&settings.slurm);
    if !is_new_store && restrictions::may_have_been_stricter_before_upgrade(folder, &htcondor_digests, &slurm_digests) {
        privacy.lifted.insert(restriction::UNKNOWN.into());
    }
    privacy
}

impl AgentTask {
    /// Runs until the sender of `stop_signal` is dropped. Reads nothing until the gateway accepts the agent's
    /// exclusions.
    pub fn run(self, mut sink: LocalSink, stop_signal: &Receiver<()>) {
        while !self.is_accepted(&sink) {
            if stops_within(stop_signal, RETRY_INTERVAL) {
                return;
            }
        }
        match self.kind {
            TaskKind::WatchScheduler(scheduler, errors) => {
                forget_digest_before_upgrade(&self.folder);
                let mut sink = ErrorSink::continuous(&mut sink, errors.as_ref());
                watch_scheduler(&scheduler, &self.folder, &mut sink, stop_signal);
            }
            TaskKind::SampleHost(sampler) => {
                let should_continue = || stop_signal.try_recv() == Err(TryRecvError::Empty);
                sampler.run(&mut sink, should_continue);
            }
        }
    }

    fn is_accepted(&self, sink: &LocalSink) -> bool {
        let problem = sink.runtime.block_on(sink.gateway.agents.check_embedded_agent(self.privacy.clone()));
        matches!(problem, Ok(None))
    }
}

/// Reads a scheduler until the sender of `stop_signal` is dropped. After a failed delivery, reading starts again from
/// the checkpoint.
fn watch_scheduler(scheduler: &Scheduler, folder: &Path, sink: &mut dyn Sink, stop_signal: &Receiver<()>) {
    loop {
        let mut monitor = scheduler.monitor(Some((folder, 0)), &mut *sink);
        let error = loop {
            let has_backlog = match monitor.pass() {
                Ok(has_backlog) => has_backlog,
                Err(error) => break error,
            };
            let pause = if has_backlog { Duration::ZERO } else { PASS_INTERVAL };
            if stops_within(stop_signal, pause) {
                return;
            }
        };
        tracing::error!(%error, "cannot store what the agent has read; trying again soon");
        if stops_within(stop_signal, RETRY_INTERVAL) {
            return;
        }
    }
}

/// Waits for up to `pause`, and returns whether the task has been told to stop.
fn stops_within(stop_signal: &Receiver<()>, pause: Duration) -> bool {
    stop_signal.recv_timeout(pause) != Err(RecvTimeoutError::Timeout)
}
