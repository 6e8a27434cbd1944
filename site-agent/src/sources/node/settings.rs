//! The `[node]` table.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;

use gridscope_schema::{hostlist, metrics};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::exclusions::Exclusions;
use super::naming::Naming;
use crate::sources::settings::HtcondorSettings;
use crate::sources::slurm::SlurmSettings;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NodeSettings {
    /// Whether this host is sampled. By default `up` does, and an agent only with `--node`. With true, an agent does so
    /// beside reading its scheduler.
    pub enabled: Option<bool>,
    /// As the scheduler names this host. By default the host's own name.
    pub name: Option<String>,
    /// This host's site. By default the scheduler's `site`, the one site that the credential names, or the origin.
    pub site: Option<String>,
    /// Between two samples.
    pub interval_seconds: u32,
    /// Where the host's `proc`, `sys` and `dev` are, as in a container.
    pub root: PathBuf,
    /// Collectors that are not to run.
    pub skip: Vec<String>,
    /// NVIDIA's management library. By default `libnvidia-ml.so.1`.
    pub nvml_library: Option<PathBuf>,
    /// Whether Slurm numbers the GPUs as `/dev/nvidiaN` does, and not in the order of the PCI bus. By default it does if
    /// this node's `gres.conf` lists its GPUs with neither `AutoDetect` nor `Links`.
    pub gpus_by_device_file: Option<bool>,
    /// The address of dcgm-exporter's metrics, which are read at each sample.
    pub dcgm_url: Option<String>,
    /// Programs with their arguments. Each is run at each sample, and prints InfluxDB line protocol.
    pub commands: Vec<Vec<String>>,
    /// Where other collectors may post line protocol, on loopback.
    pub listen: Option<SocketAddr>,
    /// Holds the token that those posts must carry.
    pub token_file: Option<PathBuf>,
    /// Other collectors' metrics, by the name that they arrive under.
    pub metrics: Naming,
    /// Kinds of node, with their peaks. The first that covers a host applies.
    pub types: Vec<NodeType>,
    /// From the schedulers' tables.
    #[serde(skip)]
    pub exclusions: Exclusions,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NodeType {
    /// What this kind of node is called.
    pub name: String,
    /// The hosts of this kind, such as `"n[001-200]"`. Without it, all.
    #[serde(default, deserialize_with = "host_list")]
    hosts: Vec<String>,
    /// The most that a whole node can do, by metric and in its unit.
    #[serde(default)]
    pub peaks: BTreeMap<String, f64>,
}

fn host_list<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let names = hostlist::expand(&String::deserialize(deserializer)?).map_err(D::Error::custom)?;
    let mut names: Vec<String> = names.iter().map(|name| hostlist::short_name(name)).collect();
    names.sort();
    Ok(names)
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
            metrics: Naming::default(),
            types: Vec::new(),
            exclusions: Exclusions::default(),
        }
    }
}

impl NodeSettings {
    /// These settings with the site and the exclusions from the schedulers' tables.
    pub fn beside(&self, htcondor: &HtcondorSettings, slurm: &SlurmSettings) -> NodeSettings {
        let site = [&self.site, &slurm.site, &htcondor.site].into_iter().flatten().next().cloned();
        let exclusions = Exclusions { htcondor: htcondor.exclude.clone(), slurm: slurm.clone() };
        NodeSettings { site, exclusions, ..self.clone() }
    }

    pub(super) fn check(&self) -> anyhow::Result<()> {
        anyhow::ensure!(self.root.is_dir(), "node.root: {} is not a folder", self.root.display());
        let is_empty = |name: &String| hostlist::short_name(name).trim().is_empty();
        anyhow::ensure!(
            !self.name.as_ref().is_some_and(is_empty),
            "node.name: it is empty; leave it out for the host's own"
        );
        for (metric, peak) in self.types.iter().flat_map(|kind| &kind.peaks) {
            anyhow::ensure!(
                metrics::find(metric).is_some(),
                "node.types.peaks: there is no metric {metric:?}; `gridscope metrics` lists them"
            );
            anyhow::ensure!(
                *peak > 0.0 && metrics::is_possible(metrics::find(metric), *peak),
                "node.types.peaks: {metric} cannot be {peak}"
            );
        }
        Ok(())
    }

    pub(super) fn type_of(&self, host: &String) -> Option<&NodeType> {
        self.types.iter().find(|kind| kind.hosts.is_empty() || kind.hosts.binary_search(host).is_ok())
    }
}
