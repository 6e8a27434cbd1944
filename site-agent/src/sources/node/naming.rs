//! Translates the metric names and units of external collectors into gridscope's.

use std::borrow::Cow;
use std::collections::BTreeMap;

use gridscope_schema::metrics;
use gridscope_schema::series::Part;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A metric of cc-metric-collector or ClusterCockpit that gridscope knows without any settings.
struct KnownMetric {
    external_name: &'static str,
    name: &'static str,
    /// The unit in which cc-metric-collector sends the metric. `None` if each site chooses the unit.
    unit: Option<&'static str>,
}

const fn known(external_name: &'static str, name: &'static str, unit: Option<&'static str>) -> KnownMetric {
    KnownMetric { external_name, name, unit }
}

const KNOWN_METRICS: &[KnownMetric] = &[
    known("cpu_load", "load", Some("")),
    known("load_one", "load", Some("")),
    known("cpufreq", "cpu_frequency", None),
    known("clock", "cpu_frequency", None),
    known("mem_used", "memory_used", None),
    known("mem_bw", "memory_bandwidth", None),
    known("flops_any", "flops", None),
    known("flops_sp", "flops_single", None),
    known("flops_dp", "flops_double", None),
    known("rapl_power", "cpu_power", Some("W")),
    known("pwr_pkg", "cpu_power", Some("W")),
    known("mem_power", "memory_power", Some("W")),
    known("pwr_dram", "memory_power", Some("W")),
    known("ib_recv", "infiniband_in", None),
    known("ib_xmit", "infiniband_out", None),
    known("ib_recv_bw", "infiniband_in", Some("B/s")),
    known("ib_xmit_bw", "infiniband_out", Some("B/s")),
    known("net_bytes_in_bw", "network_in", Some("B/s")),
    known("net_bytes_out_bw", "network_out", Some("B/s")),
    known("lustre_read_bw", "lustre_read", Some("B/s")),
    known("lustre_write_bw", "lustre_write", Some("B/s")),
    known("gpfs_bw_read", "gpfs_read", Some("B/s")),
    known("gpfs_bw_write", "gpfs_write", Some("B/s")),
    known("nv_util", "gpu_used", Some("%")),
    known("acc_utilization", "gpu_used", Some("%")),
    known("rocm_gfx_util", "gpu_used", Some("%")),
    known("nv_mem_util", "gpu_memory_busy", Some("%")),
    known("rocm_umc_util", "gpu_memory_busy", Some("%")),
    known("nv_fb_mem_used", "gpu_memory", Some("MiB")),
    known("acc_mem_used", "gpu_memory", None),
    known("nv_power_usage", "gpu_power", Some("W")),
    known("acc_power", "gpu_power", Some("W")),
    known("rocm_avg_power", "gpu_power", Some("W")),
    known("nv_temp", "gpu_temperature", Some("°C")),
    known("rocm_temp_edge", "gpu_temperature", Some("°C")),
    known("nv_sm_clock", "gpu_clock", Some("MHz")),
    known("nv_mem_clock", "gpu_memory_clock", Some("MHz")),
];

/// The `[node.metrics]` table, whose keys are the names that an external collector uses.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct MetricMapping(BTreeMap<String, MetricSettings>);

/// One `[node.metrics.NAME]` table.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct MetricSettings {
    /// The name to store the metric under, such as one that `gridscope metrics` lists.
    name: Option<String>,
    /// The unit in which the collector sends the metric, such as `GB/s`. This overrides a unit that the collector
    /// sends.
    unit: Option<String>,
}

fn find_known(external_name: &str) -> Option<&'static KnownMetric> {
    KNOWN_METRICS.iter().find(|known| known.external_name == external_name)
}

impl MetricMapping {
    /// Returns the name that a metric gets if its unit can be converted.
    fn preferred_name<'a>(&'a self, external_name: &'a str) -> &'a str {
        let configured_name = self.0.get(external_name).and_then(|settings| settings.name.as_deref());
        configured_name.or_else(|| Some(find_known(external_name)?.name)).unwrap_or(external_name)
    }

    /// Returns the name to store a metric under, and the factor that converts its values.
    ///
    /// A metric whose unit is unknown or cannot be converted is never stored under one of gridscope's own names.
    pub fn translate<'a>(&'a self, external_name: &'a str, sent_unit: Option<&str>) -> (Cow<'a, str>, f64) {
        let name = self.preferred_name(external_name);
        let Some(definition) = metrics::find(name) else { return (name.into(), 1.0) };
        let configured_unit = self.0.get(external_name).and_then(|settings| settings.unit.as_deref());
        let usual_unit = match find_known(external_name) {
            Some(known) => known.unit,
            None => Some(definition.unit),
        };
        let unit = configured_unit.or(sent_unit).or(usual_unit);
        match unit.and_then(|unit| conversion_factor(unit, definition.unit)) {
            Some(factor) => (name.into(), factor),
            None if metrics::find(external_name).is_some() => (format!("other_{external_name}").into(), 1.0),
            None => (external_name.into(), 1.0),
        }
    }

    /// Returns a note that says which setting is needed, if only its unit keeps a metric from being translated.
    pub fn unknown_unit_note(&self, external_name: &str, sent_unit: Option<&str>) -> Option<String> {
        let definition = metrics::find(self.preferred_name(external_name))?;
        let (stored_name, _) = self.translate(external_name, sent_unit);
        if stored_name == definition.name {
            return None;
        }
        Some(format!(
            "{external_name} is not taken as {}, as its unit is unknown: under [node.metrics], set {external_name}.unit to the one in which it is sent: {:?}, with any prefix",
            definition.name, definition.unit
        ))
    }
}

/// Returns the factor that converts a value in `from_unit` to `to_unit`, which is one of gridscope's units.
fn conversion_factor(from_unit: &str, to_unit: &str) -> Option<f64> {
    let spellings: &[&str] = match to_unit {
        "B" => &["B", "Byte", "Bytes", "byte", "bytes"],
        "B/s" => &["B/s", "Byte/s", "Bytes/s", "bytes/s", "bytes/sec"],
        "FLOP/s" => &["FLOP/s", "F/s", "Flop/s", "Flops/s", "FLOPS", "Flops"],
        "W" => &["W", "Watt", "Watts", "watts"],
        "Hz" => &["Hz"],
        "%" => return ["%", "Percent", "percent", ""].contains(&from_unit).then_some(1.0),
        "°C" => return ["°C", "degC", "C"].contains(&from_unit).then_some(1.0),
        _ => return Some(1.0),
    };
    let prefix = spellings.iter().find_map(|spelling| from_unit.strip_suffix(spelling))?;
    prefix_factor(prefix)
}

/// Returns the factor of a unit prefix such as `m`, `k`, `G` or `Gi`.
fn prefix_factor(prefix: &str) -> Option<f64> {
    match prefix {
        "" => return Some(1.0),
        "m" => return Some(1e-3),
        _ => {}
    }
    let letter = prefix.trim_end_matches('i');
    if letter.len() != 1 {
        return None;
    }
    let exponent = 1 + "KMGTP".find(&letter.to_uppercase())?;
    let base: f64 = if prefix.ends_with('i') { 1024.0 } else { 1000.0 };
    Some(base.powi(exponent as i32))
}

/// Returns the real unit of a metric. cc-metric-collector labels some metrics with the wrong unit.
pub fn corrected_unit<'a>(external_name: &str, label: &'a str) -> &'a str {
    match (external_name, label) {
        ("cpufreq", "Hz") => "kHz",
        ("mem_used", "kB" | "KB") => "KiB",
        ("nv_fb_mem_used", "MByte" | "MB") => "MiB",
        _ => label,
    }
}

/// Translates ClusterCockpit's scope and id into the part and the id of a time series key.
pub fn translate_scope(scope: &str, id: Option<&str>) -> (Part, String) {
    let id = id.unwrap_or_default();
    match scope {
        "node" => (Part::Node, String::new()),
        "socket" => (Part::Socket, id.into()),
        "hwthread" => (Part::Core, id.into()),
        "accelerator" => (Part::Gpu, id.into()),
        _ => (Part::Device, format!("{scope} {id}").trim().into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_is_converted_or_the_metric_keeps_its_own_name() {
        let settings = "flops_any.unit = 'MFLOP/s'\nipmi = { name = 'node_power', unit = 'kW' }";
        let mapping: MetricMapping = gridscope_runtime::settings::parse(settings).unwrap();
        let translate = |external_name, unit| {
            let (name, factor) = mapping.translate(external_name, unit);
            format!("{name} {factor}")
        };
        assert_eq!(translate("flops_any", None), "flops 1000000");
        assert_eq!(translate("ipmi", None), "node_power 1000");
        assert_eq!(translate("mem_bw", Some("GB/s")), "memory_bandwidth 1000000000");
        assert_eq!(translate("mem_used", Some("MiB")), "memory_used 1048576");
        assert_eq!(translate("mem_bw", None), "mem_bw 1");
        assert_eq!(translate("ib_recv", Some("bytes")), "ib_recv 1");
        assert_eq!(translate("cpu_power", Some("J")), "other_cpu_power 1");
        assert!(mapping.unknown_unit_note("mem_bw", None).is_some());
        assert!(mapping.unknown_unit_note("beegfs_read", None).is_none());
    }
}
