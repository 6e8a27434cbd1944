//! gridscope with no gateway: the caller's own jobs, read once into a store in memory.

use std::sync::Arc;

use anyhow::Context;
use gridscope_agent::sources::collector::{Sink, Skipped};
use gridscope_agent::sources::commands::is_on_path;
use gridscope_agent::sources::htcondor::own_jobs;
use gridscope_agent::sources::htcondor::own_jobs::Request;
use gridscope_agent::sources::slurm;
use gridscope_schema::batch::{Batch, Delivery};
use gridscope_server::{Gateway, LOCAL_ORIGIN};
use gridscope_store::embedded::Embedded;
use tokio::runtime::Handle;

use crate::arguments::Source;
use crate::settings::SettingsFile;

pub fn has_tools() -> bool {
    is_on_path("condor_q") || slurm::discover::is_installed()
}

/// The account that this process runs as, which `USER` does not always name.
pub fn account() -> Option<String> {
    let from_id = std::process::Command::new("id").arg("-un").output().ok().filter(|output| output.status.success());
    from_id
        .and_then(|output| Some(String::from_utf8(output.stdout).ok()?.trim().into()))
        .or_else(|| std::env::var("USER").ok())
}

/// Delivers straight to a gateway in this process.
#[derive(Clone)]
pub struct LocalSink {
    pub gateway: Arc<Gateway>,
    pub runtime: Handle,
}

impl Sink for LocalSink {
    fn deliver(&mut self, batch: Batch) -> anyhow::Result<()> {
        self.runtime.block_on(self.gateway.ingest(Delivery { origin: LOCAL_ORIGIN.into(), import: None, batch }))?;
        Ok(())
    }

    fn skipped(&mut self, skipped: Skipped) {
        tracing::warn!("skipped {}", crate::output::cell::safe(&skipped.to_string()));
    }
}

pub fn gateway(source: &Source, with_slots: bool) -> anyhow::Result<Arc<Gateway>> {
    let account = account().context("cannot tell which account this is: set USER")?;
    let settings = SettingsFile { config: std::env::var_os("GRIDSCOPE_CONFIG").map(Into::into) }.load(None)?;
    let mut sink =
        LocalSink { gateway: Gateway::new(Arc::new(Embedded::in_memory()?), None), runtime: Handle::current() };
    let request =
        Request { account: &account, schedd: source.name.as_deref(), pool: source.pool.as_deref(), with_slots };
    if request.schedd.or(request.pool).is_none() && !is_on_path("condor_q") {
        slurm::monitor::Monitor::read_own(&account, &settings.slurm, &mut sink)
            .context("cannot read your jobs from Slurm")?;
    } else {
        own_jobs::read(&request, &settings.htcondor, &mut sink).context("cannot read your jobs from the schedd")?;
    }
    sink.runtime.block_on(sink.gateway.store().refresh())?;
    Ok(sink.gateway)
}
