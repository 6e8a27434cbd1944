//! Runs without a gateway: reads the caller's own jobs once from the scheduler into a store in memory.

use std::process::Command;
use std::sync::Arc;

use anyhow::Context;
use gridscope_agent::sources::commands::is_on_path;
use gridscope_agent::sources::htcondor::own_jobs;
use gridscope_agent::sources::htcondor::own_jobs::Request;
use gridscope_agent::sources::slurm;
use gridscope_error_text::Catalogue;
use gridscope_runtime::text;
use gridscope_server::local_agent::LocalSink;
use gridscope_server::settings::{Settings, SettingsFile};
use gridscope_service::{Gateway, GatewayOptions};
use gridscope_store::embedded::Embedded;
use tokio::runtime::Handle;

use crate::options::JobSource;
use crate::output;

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

/// Returns the settings for a command that reads a scheduler or its files directly.
pub fn settings() -> anyhow::Result<Settings> {
    SettingsFile { config: std::env::var_os("GRIDSCOPE_CONFIG").map(Into::into) }.load(None)
}

/// Returns the catalogue of errors, with the entries that the settings add.
pub fn error_catalogue() -> anyhow::Result<Catalogue> {
    settings()?.errors.load_catalogue()
}

pub fn empty_gateway() -> anyhow::Result<Arc<Gateway>> {
    Ok(Handle::current().block_on(Gateway::open(Arc::new(Embedded::in_memory()?), GatewayOptions::default())))
}

/// Returns a gateway in memory that holds the caller's jobs, and with `with_slots` also the pool's slots. Also returns
/// a description of what was read.
///
/// On a host with both schedulers, both are read. The failure of one is then only noted.
pub fn load_gateway(source: &JobSource, with_slots: bool) -> anyhow::Result<(Arc<Gateway>, String)> {
    let account = process_account().context("cannot tell which account this is: set USER")?;
    let mut settings = settings()?;
    let mut sink = LocalSink { gateway: empty_gateway()?, runtime: Handle::current() };
    let has_htcondor = source.names_schedd_or_pool() || is_on_path("condor_q");
    let mut results = Vec::new();
    if has_htcondor {
        let request =
            Request { account: &account, schedd: source.name.as_deref(), pool: source.pool.as_deref(), with_slots };
        let result = own_jobs::read(&request, &settings.htcondor, &mut sink);
        results.push(("HTCondor", result.context("cannot read your jobs from the schedd")));
    }
    if !has_htcondor || (!source.names_schedd_or_pool() && slurm::discover::is_configured()) {
        settings.slurm.may_read_script_files = true;
        let result = slurm::monitor::Monitor::read_user_jobs(&account, &settings.slurm, &mut sink);
        results.push(("Slurm", result.context("cannot read your jobs from Slurm")));
    }
    let schedulers = Vec::from_iter(results.iter().filter(|(_, result)| result.is_ok()).map(|(name, _)| *name));
    let problems =
        Vec::from_iter(results.iter().filter_map(|(_, result)| Some(format!("{:#}", result.as_ref().err()?))));
    anyhow::ensure!(!schedulers.is_empty(), "{}", problems.join("; and "));
    for problem in problems {
        output::note(format!("note: {problem}"));
    }
    sink.runtime.block_on(sink.gateway.ingest.refresh())?;
    Ok((sink.gateway, format!("the jobs of {account} in {}, read without a gateway", schedulers.join(" and "))))
}
