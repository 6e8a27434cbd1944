//! The `[node]` table. The doc comment of each key is its description in `docs/settings.md`.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;

use gridscope_schema::{hostlist, metrics};
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::exclusions::Exclusions;
use super::naming::MetricMapping;
use crate::sources::settings::HtcondorSettings;
use crate::sources::slurm::SlurmSettings;

/// The `[node]` table.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NodeSettings {
    /// Whether to sample this host. By default `gridscope up` does, and an agent does only with `--node`. If this is
    /// true, an agent samples the host and also reads its scheduler.
    pub enabled: Option<bool>,
    /// The name that the scheduler uses for this host. By default the host's own name.
    pub name: Option<String>,
    /// The site that this host belongs to. By default `slurm.site` or `htcondor.site`, or else the one site that the
    /// agent's credential names, or else the origin.
    pub site: Option<String>,
    /// The time between two samples, in seconds.
    pub interval_seconds: u32,
    /// The folder that holds the host's `proc`, `sys` and `dev`. Set this if they are mounted elsewhere, as in a
    /// container.
    pub root: PathBuf,
    /// The built-in collectors to turn off: `cpu`, `memory`, `load`, `network`, `infiniband`, `disks`, `lustre`,
    /// `gpfs`, `nfs`, `power`, `temperature`, `jobs`, `kernel_log`, `gpus` or `processes`.
    pub skip: Vec<String>,
    /// The path of NVML, NVIDIA's management library. By default `libnvidia-ml.so.1`.
    pub nvml_library: Option<PathBuf>,
    /// Whether Slurm numbers the GPUs by their device files (`/dev/nvidiaN`), and not in the order of the PCI bus. By
    /// default true if this node's `gres.conf` lists its GPUs with neither `AutoDetect` nor `Links`.
    pub gpus_by_device_file: Option<bool>,
    /// The URL of dcgm-exporter's metrics page, which is then read at each sample.
    pub dcgm_url: Option<String>,
    /// Commands to run at each sample, each as a list of the program and its arguments. A command must print InfluxDB
    /// line protocol.
    pub commands: Vec<Vec<String>>,
    /// A loopback address and port to which external collectors, such as cc-metric-collector, can post InfluxDB line
    /// protocol. This needs `token_file`.
    pub listen: Option<SocketAddr>,
    /// A file that holds the bearer token which posts to `listen` must carry.
    pub token_file: Option<PathBuf>,
    /// The names and units of external collectors' metrics. Each key is the name under which a metric arrives.
    pub metrics: MetricMapping,
    /// The types of node, with their peak performance. A host gets the first type that includes it.
    pub types: Vec<NodeType>,
    /// The job exclusions, which are copied from the `[htcondor]` and `[slurm]` tables.
    #[serde(skip)]
    pub exclusions: Exclusions,
}

/// One `[[node.types]]` table.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NodeType {
    /// The name of this type of node.
    pub name: String,
    /// The hosts of this type, as a Slurm host list such as `"n[001-200]"`. By default all hosts.
    #[serde(default, deserialize_with = "host_list")]
    #[schemars(with = "Option<String>", skip_serializing_if = "Vec::is_empty")]
    hosts: Vec<String>,
    /// The highest value that a whole node can reach, for each metric and in that metric's unit.
    #[serde(default)]
    pub peaks: BTreeMap<String, f64>,
}

impl NodeType {
    fn includes(&self, host: &str) -> bool {
        self.hosts.is_empty() || self.hosts.binary_search_by(|listed| listed.as_str().cmp(host)).is_ok()
    }
}

/// Expands a host list into sorted short host names.
fn host_list<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let names = hostlist::expand(&String::deserialize(deserializer)?).map_err(D::Error::custom)?;
    let mut short_names: Vec<String> = names.iter().map(|name| hostlist::short_name(name)).collect();
    short_names.sort();
    Ok(short_names)
}

impl Default for NodeSettings {
    fn default() -> Self {
        NodeSettings {
            enabled: None,
            name: None,
            site: None,
            interval_seconds: 30,
            root: "/".into(),
            skip: Vec::new(),
            nvml_library: None,
            gpus_by_device_file: None,
            dcgm_url: None,
            commands: Vec::new(),
            listen: None,
            token_file: None,
            metrics: MetricMapping::default(),
            types: Vec::new(),
            exclusions: Exclusions::default(),
        }
    }
}

impl NodeSettings {
    /// Returns these settings with the exclusions of the schedulers' tables, and with their site as the default.
    pub fn with_scheduler_settings(&self, htcondor: &HtcondorSettings, slurm: &SlurmSettings) -> NodeSettings {
        let site = self.site.as_ref().or(slurm.site.as_ref()).or(htcondor.site.as_ref()).cloned();
        let exclusions = Exclusions { htcondor: htcondor.exclude.clone(), slurm: slurm.clone() };
        NodeSettings { site, exclusions, ..self.clone() }
    }

    pub(super) fn validate(&self) -> anyhow::Result<()> {
        anyhow::ensure!(self.root.is_dir(), "node.root: {} is not a folder", self.root.display());
        if let Some(name) = &self.name {
            let is_empty = hostlist::short_name(name).trim().is_empty();
            anyhow::ensure!(!is_empty, "node.name: it is empty; leave it out for the host's own");
        }
        for (metric, peak) in self.types.iter().flat_map(|node_type| &node_type.peaks) {
            let definition = metrics::find(metric);
            anyhow::ensure!(
                definition.is_some(),
                "node.types.peaks: there is no metric {metric:?}; `gridscope metrics` lists them"
            );
            let is_valid = *peak > 0.0 && metrics::is_possible(definition, *peak);
            anyhow::ensure!(is_valid, "node.types.peaks: {metric} cannot be {peak}");
        }
        Ok(())
    }

    /// Returns the first node type that includes the host with this short name.
    pub(super) fn node_type(&self, host: &str) -> Option<&NodeType> {
        self.types.iter().find(|node_type| node_type.includes(host))
    }
}
