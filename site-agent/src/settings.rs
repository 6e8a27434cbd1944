//! The agent's settings file, `agent.toml`.
//!
//! The doc comment of each key is its description in `docs/settings.md`.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use gridscope_error_text::Catalogue;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::sources::node::NodeSettings;
use crate::sources::settings::HtcondorSettings;
use crate::sources::slurm::SlurmSettings;

/// The contents of `agent.toml`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AgentSettings {
    /// How the agent reads the HTCondor schedd.
    pub htcondor: HtcondorSettings,
    /// How the agent reads the Slurm cluster.
    pub slurm: SlurmSettings,
    /// How the agent samples this host.
    pub node: NodeSettings,
    /// Which job fields and account names must not leave the site.
    pub privacy: PrivacySettings,
    /// How errors are found in the files of failed jobs.
    pub errors: ErrorSettings,
    /// The disk space for records that the gateway has not acknowledged yet.
    pub spool: SpoolSettings,
    /// Makes this agent a relay, which forwards the requests of agents that cannot reach the gateway themselves.
    pub relay: Option<RelaySettings>,
}

/// The `[privacy]` table.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PrivacySettings {
    /// The fields that are removed from every job before it leaves the site. `"task"` needs `pseudonym_key_file`.
    pub drop: BTreeSet<JobField>,
    /// A file that holds a secret of 20 characters or more. If this is set, account names are replaced by pseudonyms,
    /// and `"subject"`, `"logs"` and `"requirements"` are dropped too.
    pub pseudonym_key_file: Option<PathBuf>,
    /// Whether to read the files of failed jobs, and to send a few lines with the error, without secrets. Any `drop`,
    /// and pseudonyms, switch this off.
    pub error_excerpts: bool,
}

/// The `[errors]` table.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ErrorSettings {
    /// Files with the site's own kinds of errors, which take precedence over the built-in ones. The paths are relative
    /// to the settings file.
    pub catalogues: Vec<PathBuf>,
}

impl ErrorSettings {
    /// Makes the paths relative to `folder`, which holds the settings file.
    pub fn resolve_paths(&mut self, folder: &Path) {
        for path in &mut self.catalogues {
            *path = folder.join(&*path);
        }
    }

    /// Loads the site's catalogues and the built-in catalogue.
    pub fn load_catalogue(&self) -> anyhow::Result<Catalogue> {
        Catalogue::with_files(&self.catalogues).map_err(anyhow::Error::msg)
    }
}

/// A field of a job that `privacy.drop` can remove.
// The variants' names and their order go into stored hashes through `Debug`, and must not change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum JobField {
    /// The subject of the certificate or token that submitted the job.
    Subject,
    /// The job's virtual organisation.
    Vo,
    /// The job's group.
    Group,
    /// The job's project.
    Project,
    /// The names of the task and of the DAG node. They are replaced by hashes.
    Task,
    /// The job's description, or the name of its program.
    Name,
    /// The software that the job uses.
    Software,
    /// The dataset that the job reads.
    Dataset,
    /// The locations of the job's logs.
    Logs,
    /// The hosts on which the job ran.
    Host,
    /// The text of hold, eviction and removal reasons. Their codes are kept.
    Reasons,
    /// The text of an idle job's requirements.
    Requirements,
    /// The excerpts of failed jobs' files, even if `error_excerpts` is set.
    Errors,
}

/// The `[spool]` table.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SpoolSettings {
    /// The maximum size of the spool, in MiB. Records that the gateway has refused may use a tenth of it. Below about
    /// 32, old history can fill the spool and delay changes in the queue.
    pub limit_mib: u32,
    /// The space that the spool leaves free on its disk, in MiB.
    pub keep_free_mib: u32,
}

impl Default for SpoolSettings {
    fn default() -> Self {
        SpoolSettings { limit_mib: 1024, keep_free_mib: 512 }
    }
}

/// The `[relay]` table.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RelaySettings {
    /// The address and port on which the relay accepts HTTPS connections from the other agents.
    pub listen: SocketAddr,
    /// The agents whose requests the relay forwards.
    pub agents: Vec<RelayedAgentSettings>,
}

/// One `[[relay.agents]]` table.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RelayedAgentSettings {
    /// A file that holds the token which the agent presents to the relay. The token needs 20 characters or more.
    pub token_file: PathBuf,
    /// The origin that the agent reports as. By default the relay's own origin. Any other origin must be allowed with
    /// `gridscope invite --relay-for`.
    pub origin: Option<String>,
}
