//! The agent within `up`: it reads this host's schedulers, and samples the host itself.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, TryRecvError};
use std::time::Duration;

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

const RETRY_AFTER: Duration = Duration::from_secs(5);

/// Delivers batches directly to a gateway in this process.
#[derive(Clone)]
pub struct LocalSink {
    pub gateway: Arc<Gateway>,
    pub runtime: Handle,
}

impl Sink for LocalSink {
    fn deliver(&mut self, batch: Batch) -> anyhow::Result<()> {
        self.runtime.block_on(self.gateway.ingest.deliver(Delivery {
            origin: LOCAL_ORIGIN.into(),
            import: None,
            batch,
        }))?;
        Ok(())
    }

    fn report_skipped(&mut self, skipped: SkippedRecord) {
        tracing::warn!("skipped {}", text::for_terminal(&skipped.to_string()));
    }
}

/// Each runs on a thread of its own.
pub struct Task {
    work: Work,
    privacy: PrivacyStatus,
    /// The data folder, which has the checkpoints.
    folder: PathBuf,
}

enum Work {
    Watch(Box<Scheduler>),
    Sample(Box<Sampler>),
}

/// An error if there is none.
pub fn schedulers(settings: &Settings) -> anyhow::Result<Vec<Scheduler>> {
    let in_slurm = slurm::discover::is_configured().then(|| Scheduler::Slurm(settings.slurm.clone()));
    match discover::paths(&settings.htcondor) {
        Ok(paths) => Ok([Scheduler::Htcondor(paths.into(), settings.htcondor.clone().into())]
            .into_iter()
            .chain(in_slurm)
            .collect()),
        Err(_) if in_slurm.is_some() => Ok(in_slurm.into_iter().collect()),
        Err(error) => Err(anyhow::Error::from(error).context(
            "found no HTCondor schedd and no Slurm to monitor (`gridscope doctor` says more; `up --demo` needs none)",
        )),
    }
}

/// After the folder has been locked, and the settings have their revision.
pub fn tasks(
    mut schedulers: Vec<Scheduler>,
    settings: &Settings,
    folder: &Path,
    sink: &LocalSink,
) -> anyhow::Result<Vec<Task>> {
    // A store that has never heard from the agent is new, whatever a checkpoint says.
    let store = sink.gateway.store();
    let view = sink.runtime.block_on(async { store.refresh().await.and(store.snapshot().await) });
    let is_new = view.is_ok_and(|view| {
        view.schedulers.iter().all(|report| report.provenance.is_some() || report.origin != LOCAL_ORIGIN)
    });
    for scheduler in &mut schedulers {
        match scheduler {
            Scheduler::Htcondor(_, own) => own.revision = settings.htcondor.revision,
            Scheduler::Slurm(own) => own.revision = settings.slurm.revision,
        }
        is_new.then(|| std::fs::remove_file(folder.join(scheduler.checkpoint_file())));
    }
    let mut privacy = PrivacyStatus {
        restrictions: restrictions::from_exclusions(&settings.htcondor, &settings.slurm),
        ..Default::default()
    };
    let of_htcondor = restrictions::legacy_htcondor_digests(&settings.htcondor);
    if !is_new
        && restrictions::may_have_been_stricter_before_upgrade(
            folder,
            &of_htcondor,
            &restrictions::legacy_slurm_digests(&settings.slurm),
        )
    {
        privacy.lifted.insert(restriction::UNKNOWN.into());
    }
    let mut works = Vec::from_iter(schedulers.into_iter().map(|scheduler| Work::Watch(scheduler.into())));
    if settings.node.enabled != Some(false) {
        let node = settings.node.with_scheduler_settings(&settings.htcondor, &settings.slurm);
        works.push(Work::Sample(Sampler::start(&node, &sink.runtime, true)?.into()));
    }
    if let Ok(Some(problem)) = sink.runtime.block_on(sink.gateway.agents.check_own_agent(privacy.clone())) {
        tracing::warn!("{problem}");
    }
    Ok(works.into_iter().map(|work| Task { work, privacy: privacy.clone(), folder: folder.into() }).collect())
}

impl Task {
    /// Reads nothing until its exclusions are accepted. Returns when the other end of `stopped` is dropped.
    pub fn run(self, mut sink: LocalSink, stopped: &Receiver<()>) {
        while !matches!(sink.runtime.block_on(sink.gateway.agents.check_own_agent(self.privacy.clone())), Ok(None)) {
            if stopped.recv_timeout(RETRY_AFTER) != Err(RecvTimeoutError::Timeout) {
                return;
            }
        }
        match self.work {
            Work::Watch(scheduler) => {
                forget_digest_before_upgrade(&self.folder);
                watch(&scheduler, &self.folder, sink, stopped);
            }
            Work::Sample(sampler) => sampler.run(&mut sink, || stopped.try_recv() == Err(TryRecvError::Empty)),
        }
    }
}

/// After a failed delivery, reading starts again from the checkpoint.
fn watch(scheduler: &Scheduler, folder: &Path, mut sink: LocalSink, stopped: &Receiver<()>) {
    let goes_on = |pause| stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout);
    loop {
        let mut monitor = scheduler.monitor(Some((folder, 0)), &mut sink);
        let error = loop {
            match monitor.pass() {
                Ok(has_backlog) if goes_on(if has_backlog { Duration::ZERO } else { PASS_INTERVAL }) => {}
                Ok(_) => return,
                Err(error) => break error,
            }
        };
        tracing::error!(%error, "cannot store what the agent has read; trying again soon");
        if !goes_on(RETRY_AFTER) {
            return;
        }
    }
}
