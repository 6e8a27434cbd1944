//! What `run` and `preview` share: the agent's settings, and the sources that they name.

use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Args;
use gridscope_runtime::clock;
use gridscope_runtime::settings::load;
use gridscope_schema::document::digest;
use gridscope_schema::wire::{AgentReport, NODE_SOURCE, PrivacyReport, Restrictions};
use serde::Deserialize;

use crate::forward::privacy::{Privacy, PrivacySettings};
use crate::forward::spool::{PrivacyHash, SpoolSettings};
use crate::forward::{RelaySettings, restrictions};
use crate::sources::htcondor::discover;
use crate::sources::node::NodeSettings;
use crate::sources::settings::HtcondorSettings;
use crate::sources::slurm;
use crate::sources::slurm::SlurmSettings;
use crate::sources::watch::Scheduler;

/// `agent.toml`
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentSettings {
    /// How the schedd is read.
    pub htcondor: HtcondorSettings,
    /// How the Slurm cluster is read.
    pub slurm: SlurmSettings,
    /// How this host is sampled.
    pub node: NodeSettings,
    /// What does not leave the site.
    pub privacy: PrivacySettings,
    /// The room for records that the gateway does not have yet.
    pub spool: SpoolSettings,
    /// Passes on the requests of agents that have no route out.
    pub relay: Option<RelaySettings>,
}

/// With none of the first three, it is this host's schedd, or else its Slurm cluster.
#[derive(Args)]
pub struct SourceArguments {
    /// The schedd's folder, with its job_queue.log and history. By default where condor_config_val says.
    #[arg(long, value_name = "DIR")]
    htcondor_spool: Option<PathBuf>,
    /// Read Slurm, also where there is a schedd.
    #[arg(long, conflicts_with = "htcondor_spool")]
    slurm: bool,
    /// Sample this node, its GPUs and its jobs. Unless a scheduler is named too, none is read.
    #[arg(long)]
    node: bool,
    /// The settings file. By default agent.toml in the state folder, if there is one.
    #[arg(long, value_name = "FILE", env = "GRIDSCOPE_AGENT_CONFIG")]
    config: Option<PathBuf>,
}

impl SourceArguments {
    pub fn settings_file(&self, state_folder: Option<&Path>) -> Option<PathBuf> {
        self.config
            .clone()
            .or_else(|| Some(state_folder?.join("agent.toml")).filter(|path| path.symlink_metadata().is_ok()))
    }

    pub fn settings(&self, state_folder: Option<&Path>) -> anyhow::Result<AgentSettings> {
        let mut settings: AgentSettings =
            self.settings_file(state_folder).map(|path| load(&path)).transpose()?.unwrap_or_default();
        settings.htcondor.spool = self.htcondor_spool.clone().or(settings.htcondor.spool);
        Ok(settings)
    }

    fn scheduler(&self, AgentSettings { htcondor, slurm, .. }: &AgentSettings) -> anyhow::Result<Option<Scheduler>> {
        if self.slurm {
            anyhow::ensure!(slurm::discover::is_installed(), "found no Slurm: squeue is not on PATH");
            return Ok(Some(Scheduler::Slurm(slurm.clone())));
        }
        if self.node && self.htcondor_spool.is_none() {
            return Ok(None);
        }
        if let Some(folder) = &htcondor.spool {
            folder.read_dir().with_context(|| format!("cannot read the schedd's folder {}", folder.display()))?;
        }
        Ok(Some(match discover::paths(htcondor) {
            Err(_) if slurm::discover::is_set_up() => Scheduler::Slurm(slurm.clone()),
            other => {
                let paths =
                    other.context("found no HTCondor schedd and no Slurm: give --htcondor-spool DIR, or --node")?;
                Scheduler::Htcondor(paths.into(), htcondor.clone().into())
            }
        }))
    }
}

pub struct Source {
    pub scheduler: Option<Scheduler>,
    pub node: Option<NodeSettings>,
    pub privacy: Privacy,
    pub restrictions: Restrictions,
}

impl Source {
    pub fn new(arguments: &SourceArguments, settings: &AgentSettings) -> anyhow::Result<Source> {
        let node = (arguments.node || settings.node.enabled == Some(true))
            .then(|| settings.node.beside(&settings.htcondor, &settings.slurm));
        let privacy = Privacy::new(&settings.privacy)?;
        anyhow::ensure!(
            node.is_none() || !privacy.hides_hosts(),
            "privacy.drop has `host`, so no node can be reported"
        );
        let restrictions = &privacy.restrictions() | &restrictions::of_exclusions(&settings.htcondor, &settings.slurm);
        Ok(Source { scheduler: arguments.scheduler(settings)?, node, privacy, restrictions })
    }

    /// Whether the agent that used `folder` before an upgrade may have kept back more.
    pub fn is_changed_by_upgrade(&self, folder: &Path) -> bool {
        let of_scheduler = match &self.scheduler {
            Some(Scheduler::Htcondor(_, settings)) => restrictions::old_htcondor_digests(settings),
            Some(Scheduler::Slurm(settings)) => restrictions::old_slurm_digests(settings),
            None => return false,
        };
        restrictions::is_changed_by_upgrade(folder, &of_scheduler, &[self.privacy.digest(), 0])
    }

    /// Digests of the settings that keep something back.
    pub fn discretion(&self) -> PrivacyHash {
        let excluded = match &self.scheduler {
            Some(Scheduler::Htcondor(_, settings)) => {
                settings.exclude.as_ref().map_or(0, |it| digest(&[&it.to_string()]))
            }
            Some(Scheduler::Slurm(settings)) => settings.exclusions_digest(),
            None => 0,
        };
        let restrictions = Vec::from_iter(self.restrictions.iter().map(String::as_str));
        PrivacyHash {
            jobs: (self.privacy.digest() ^ excluded) as u32,
            samples: if restrictions.is_empty() { 0 } else { digest(&restrictions) as u32 },
        }
    }

    /// The part of the agent's report that does not depend on its spool.
    pub fn introduction(&self) -> AgentReport {
        let sources = self.scheduler.iter().map(Scheduler::source).chain(self.node.iter().map(|_| NODE_SOURCE.into()));
        AgentReport {
            host: gridscope_transport::host_name(),
            source: Vec::from_iter(sources).join(", "),
            version: env!("CARGO_PKG_VERSION").into(),
            sent: clock::now(),
            pseudonyms: self.privacy.key_name(),
            privacy: Some(PrivacyReport { restrictions: self.restrictions.clone(), ..PrivacyReport::default() }),
            node_name: self.node.as_ref().and_then(|node| node.name.clone()),
            ..AgentReport::default()
        }
    }
}
