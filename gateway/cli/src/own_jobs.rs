//! Runs without a gateway: reads the caller's own jobs once from the scheduler into a store in memory.

use std::process::Command;
use std::sync::Arc;

use anyhow::Context;
use gridscope_agent::sources::collector::{Sink, Skipped};
use gridscope_agent::sources::commands::is_on_path;
use gridscope_agent::sources::htcondor::own_jobs;
use gridscope_agent::sources::htcondor::own_jobs::Request;
use gridscope_agent::sources::slurm;
use gridscope_runtime::text;
use gridscope_schema::batch::{Batch, Delivery};
use gridscope_server::{Gateway, LOCAL_ORIGIN};
use gridscope_store::embedded::Embedded;
use tokio::runtime::Handle;

use crate::options::JobSource;
use crate::output::cell;
use crate::settings::SettingsFile;

/// Returns whether the command-line tools of HTCondor or Slurm are installed.
pub fn has_scheduler_tools() -> bool {
    is_on_path("condor_q") || slurm::discover::is_installed()
}

/// Returns the account that this process runs as. `USER` is only the fallback, as it can name another account.
pub fn process_account() -> Option<String> {
    match Command::new("id").arg("-un").output() {
        Ok(output) if output.status.success() => Some(text::decode(&output.stdout).trim().into()),
        _ => std::env::var("USER").ok(),
    }
}

/// Delivers batches directly to a gateway in this process.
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
        tracing::warn!("skipped {}", cell::safe(&skipped.to_string()));
    }
}

/// Returns a gateway in memory that holds the caller's jobs, and with `with_slots` also the pool's slots.
pub fn load_gateway(source: &JobSource, with_slots: bool) -> anyhow::Result<Arc<Gateway>> {
    let account = process_account().context("cannot tell which account this is: set USER")?;
    let settings = SettingsFile { config: std::env::var_os("GRIDSCOPE_CONFIG").map(Into::into) }.load(None)?;
    let mut sink =
        LocalSink { gateway: Gateway::new(Arc::new(Embedded::in_memory()?), None), runtime: Handle::current() };
    if source.names_schedd_or_pool() || is_on_path("condor_q") {
        let request =
            Request { account: &account, schedd: source.name.as_deref(), pool: source.pool.as_deref(), with_slots };
        own_jobs::read(&request, &settings.htcondor, &mut sink).context("cannot read your jobs from the schedd")?;
    } else {
        slurm::monitor::Monitor::read_own(&account, &settings.slurm, &mut sink)
            .context("cannot read your jobs from Slurm")?;
    }
    sink.runtime.block_on(sink.gateway.store().refresh())?;
    Ok(sink.gateway)
}
