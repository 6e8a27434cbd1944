//! Decides from the command line and `agent.toml` what the agent reads, and what it withholds. Both `run` and `preview`
//! start here.

use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Args;
use gridscope_runtime::clock;
use gridscope_runtime::settings::load;
use gridscope_schema::document::digest;
use gridscope_schema::wire::{AgentInfo, NODE_SOURCE, PrivacyStatus, Restrictions};

use super::errors::{ErrorForwarding, ErrorScope};
use super::privacy::Privacy;
use super::restrictions;
use super::spool::PrivacyHash;
use crate::settings::AgentSettings;
use crate::sources::node::NodeSettings;
use crate::sources::settings::assign_revision;
use crate::sources::watch::Scheduler;
use crate::sources::{htcondor, slurm};

/// The flags that choose the sources. Without `--htcondor-spool`, `--slurm` or `--node`, the agent reads this host's
/// schedd, or else its Slurm cluster.
#[derive(Args)]
pub struct SourceArguments {
    /// The schedd's spool folder, which holds job_queue.log and the history files. By default it is found with
    /// condor_config_val.
    #[arg(long, value_name = "DIR")]
    htcondor_spool: Option<PathBuf>,
    /// Read Slurm, even if this host also has a schedd.
    #[arg(long, conflicts_with = "htcondor_spool")]
    slurm: bool,
    /// Sample this node, its GPUs and its jobs. No scheduler is read unless --htcondor-spool or --slurm is given too.
    #[arg(long)]
    node: bool,
    /// The settings file. By default agent.toml in the state folder, if there is one.
    #[arg(long, value_name = "FILE", env = "GRIDSCOPE_AGENT_CONFIG")]
    config: Option<PathBuf>,
}

impl SourceArguments {
    /// Returns the file that `--config` names, or else the state folder's `agent.toml` if that exists.
    pub fn settings_file(&self, state_folder: Option<&Path>) -> Option<PathBuf> {
        if self.config.is_some() {
            return self.config.clone();
        }
        let default_file = state_folder?.join("agent.toml");
        // A dangling link counts as existing, so that reading it fails and its privacy settings are not silently lost.
        default_file.symlink_metadata().is_ok().then_some(default_file)
    }

    /// Reads the settings file, if there is one, and applies the flags that override it.
    pub fn load_settings(&self, state_folder: Option<&Path>) -> anyhow::Result<AgentSettings> {
        let mut settings = AgentSettings::default();
        if let Some(path) = self.settings_file(state_folder) {
            settings = load(&path)?;
            settings.errors.resolve_paths(path.parent().unwrap_or(&path));
        }
        if let Some(folder) = &self.htcondor_spool {
            settings.htcondor.spool = Some(folder.clone());
        }
        Ok(settings)
    }

    /// Finds the scheduler to read. Returns `None` if only the node is to be sampled.
    fn find_scheduler(&self, settings: &AgentSettings) -> anyhow::Result<Option<Scheduler>> {
        if self.slurm {
            anyhow::ensure!(slurm::discover::is_installed(), "found no Slurm: squeue is not on PATH");
            return Ok(Some(Scheduler::Slurm(settings.slurm.clone())));
        }
        if self.node && self.htcondor_spool.is_none() {
            return Ok(None);
        }
        if let Some(folder) = &settings.htcondor.spool {
            folder.read_dir().with_context(|| format!("cannot read the schedd's folder {}", folder.display()))?;
        }
        match htcondor::discover::paths(&settings.htcondor) {
            Ok(paths) => {
                if settings.htcondor.spool.is_none() && slurm::discover::is_configured() {
                    tracing::info!("this host has Slurm too, which needs a second agent with --slurm");
                }
                Ok(Some(Scheduler::Htcondor(paths.into(), settings.htcondor.clone().into())))
            }
            Err(_) if slurm::discover::is_configured() => Ok(Some(Scheduler::Slurm(settings.slurm.clone()))),
            Err(error) => {
                Err(error).context("found no HTCondor schedd and no Slurm: give --htcondor-spool DIR, or --node")
            }
        }
    }
}

/// The scheduler and the node that the agent reads, with the privacy settings that apply to their records.
pub struct ConfiguredSources {
    pub scheduler: Option<Scheduler>,
    pub node: Option<NodeSettings>,
    pub privacy: Privacy,
    /// `None` unless the site forwards the errors of failed runs.
    pub errors: Option<ErrorForwarding>,
    /// The restrictions of `privacy`, and those of both schedulers' exclusions.
    pub restrictions: Restrictions,
}

impl ConfiguredSources {
    pub fn new(arguments: &SourceArguments, settings: &AgentSettings) -> anyhow::Result<ConfiguredSources> {
        let samples_node = arguments.node || settings.node.enabled == Some(true);
        let node = samples_node.then(|| settings.node.with_scheduler_settings(&settings.htcondor, &settings.slurm));
        let privacy = Privacy::new(&settings.privacy)?;
        anyhow::ensure!(
            !(samples_node && privacy.hides_hosts()),
            "privacy.drop has `host`, so no node can be reported"
        );
        let mut restrictions = privacy.restrictions();
        restrictions.extend(restrictions::from_exclusions(&settings.htcondor, &settings.slurm));
        let mut scheduler = arguments.find_scheduler(settings)?;
        let mut errors = None;
        if let Some(scheduler) = scheduler.as_mut().filter(|_| privacy.sends_errors()) {
            errors
                .insert(ErrorForwarding::new(ErrorScope::People, settings.errors.load_catalogue()?))
                .enable_in(scheduler);
        }
        Ok(ConfiguredSources { scheduler, node, privacy, errors, restrictions })
    }

    /// Gives the scheduler's settings their revision, which rises when they or the privacy settings have changed.
    pub fn assign_revision(&mut self, state_folder: &Path) {
        let revision = |scheduler_digest: u64| assign_revision(state_folder, scheduler_digest ^ self.privacy.digest());
        match &mut self.scheduler {
            Some(Scheduler::Htcondor(_, settings)) => settings.revision = revision(settings.digest()),
            Some(Scheduler::Slurm(settings)) => settings.revision = revision(settings.digest()),
            None => {}
        }
    }

    /// Returns whether the agent that used `state_folder` before an upgrade may have withheld more than this agent
    /// does.
    pub fn may_have_been_stricter_before_upgrade(&self, state_folder: &Path) -> bool {
        let scheduler_digests = match &self.scheduler {
            Some(Scheduler::Htcondor(_, settings)) => restrictions::legacy_htcondor_digests(settings),
            Some(Scheduler::Slurm(settings)) => restrictions::legacy_slurm_digests(settings),
            None => return false,
        };
        // The old agent is no stricter if it had the same privacy settings, or none.
        let privacy_digests = [self.privacy.digest(), 0];
        restrictions::may_have_been_stricter_before_upgrade(state_folder, &scheduler_digests, &privacy_digests)
    }

    /// Returns the hashes of the privacy settings and exclusions, with which the spool labels its segments.
    pub fn privacy_hash(&self) -> PrivacyHash {
        let exclusions_digest = match &self.scheduler {
            Some(Scheduler::Htcondor(_, settings)) => {
                settings.exclude.as_ref().map_or(0, |expression| digest(&[&expression.to_string()]))
            }
            Some(Scheduler::Slurm(settings)) => settings.exclusions_digest(),
            None => 0,
        };
        let restrictions: Vec<&str> = self.restrictions.iter().map(String::as_str).collect();
        PrivacyHash {
            jobs: (self.privacy.digest() ^ exclusions_digest) as u32,
            samples: if restrictions.is_empty() { 0 } else { digest(&restrictions) as u32 },
        }
    }

    /// Names the sources for a person, such as `squeue and sacct, this node`.
    pub fn description(&self) -> String {
        let mut names = Vec::new();
        if let Some(scheduler) = &self.scheduler {
            names.push(scheduler.describe_source());
        }
        if self.node.is_some() {
            names.push(NODE_SOURCE.into());
        }
        names.join(", ")
    }

    /// Builds the part of the agent's report that does not depend on the spool.
    pub fn base_report(&self) -> AgentInfo {
        AgentInfo {
            host: gridscope_transport::host_name(),
            source: self.description(),
            version: env!("CARGO_PKG_VERSION").into(),
            sent: clock::now(),
            pseudonyms: self.privacy.key_fingerprint(),
            privacy: Some(PrivacyStatus { restrictions: self.restrictions.clone(), ..PrivacyStatus::default() }),
            node_name: self.node.as_ref().and_then(|node| node.name.clone()),
            ..AgentInfo::default()
        }
    }
}
