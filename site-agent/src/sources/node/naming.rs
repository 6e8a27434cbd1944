//! Other collectors' names and units, in ours.

use std::borrow::Cow;
use std::collections::BTreeMap;

use gridscope_schema::metrics;
use gridscope_schema::series::Part;
use serde::Deserialize;

/// With the unit in which cc-metric-collector sends each, unless that is for each site to choose.
#[rustfmt::skip]
const KNOWN: &[(&str, &str, Option<&str>)] = &[
    ("cpu_load", "load", Some("")), ("load_one", "load", Some("")),
    ("cpufreq", "cpu_frequency", None), ("clock", "cpu_frequency", None),
    ("mem_used", "memory_used", None), ("mem_bw", "memory_bandwidth", None),
    ("flops_any", "flops", None), ("flops_sp", "flops_single", None), ("flops_dp", "flops_double", None),
    ("rapl_power", "cpu_power", Some("W")), ("pwr_pkg", "cpu_power", Some("W")),
    ("mem_power", "memory_power", Some("W")), ("pwr_dram", "memory_power", Some("W")),
    ("ib_recv", "infiniband_in", None), ("ib_xmit", "infiniband_out", None),
    ("ib_recv_bw", "infiniband_in", Some("B/s")), ("ib_xmit_bw", "infiniband_out", Some("B/s")),
    ("net_bytes_in_bw", "network_in", Some("B/s")), ("net_bytes_out_bw", "network_out", Some("B/s")),
    ("lustre_read_bw", "lustre_read", Some("B/s")), ("lustre_write_bw", "lustre_write", Some("B/s")),
    ("gpfs_bw_read", "gpfs_read", Some("B/s")), ("gpfs_bw_write", "gpfs_write", Some("B/s")),
    ("nv_util", "gpu_used", Some("%")), ("acc_utilization", "gpu_used", Some("%")), ("rocm_gfx_util", "gpu_used", Some("%")),
    ("nv_mem_util", "gpu_memory_busy", Some("%")), ("rocm_umc_util", "gpu_memory_busy", Some("%")),
    ("nv_fb_mem_used", "gpu_memory", Some("MiB")), ("acc_mem_used", "gpu_memory", None),
    ("nv_power_usage", "gpu_power", Some("W")), ("acc_power", "gpu_power", Some("W")), ("rocm_avg_power", "gpu_power", Some("W")),
    ("nv_temp", "gpu_temperature", Some("°C")), ("rocm_temp_edge", "gpu_temperature", Some("°C")),
    ("nv_sm_clock", "gpu_clock", Some("MHz")), ("nv_mem_clock", "gpu_memory_clock", Some("MHz")),
];

/// The `[node.metrics]` table, by the other collector's name.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Naming(BTreeMap<String, Renamed>);

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Renamed {
    /// The name that it goes by here.
    name: Option<String>,
    /// The unit in which it arrives, such as `GB/s`.
    unit: Option<String>,
}

/// How many of our `unit` one `given` is.
fn scale(given: &str, unit: &str) -> Option<f64> {
    let spellings: &[&str] = match unit {
        "B" => &["B", "Byte", "Bytes", "byte", "bytes"],
        "B/s" => &["B/s", "Byte/s", "Bytes/s", "bytes/s", "bytes/sec"],
        "FLOP/s" => &["FLOP/s", "F/s", "Flop/s", "Flops/s", "FLOPS", "Flops"],
        "W" => &["W", "Watt", "Watts", "watts"],
        "Hz" => &["Hz"],
        "%" => return ["%", "Percent", "percent", ""].contains(&given).then_some(1.0),
        "°C" => return ["°C", "degC", "C"].contains(&given).then_some(1.0),
        _ => return Some(1.0),
    };
    Some(match spellings.iter().find_map(|spelling| given.strip_suffix(spelling))? {
        "" => 1.0,
        "m" => 1e-3,
        prefix => {
            let power = 1 + "KMGTP"
                .find(&prefix.trim_end_matches('i').to_uppercase())
                .filter(|_| prefix.trim_end_matches('i').len() == 1)?;
            if prefix.ends_with('i') { 1024f64 } else { 1000f64 }.powi(power as i32)
        }
    })
}

impl Naming {
    fn ours<'a>(&'a self, name: &'a str) -> (&'a str, Option<&'a str>) {
        let (set, known) = (self.0.get(name), KNOWN.iter().find(|(theirs, ..)| *theirs == name));
        let ours = set.and_then(|set| set.name.as_deref()).or(known.map(|(_, ours, _)| *ours)).unwrap_or(name);
        (ours, known.map_or_else(|| Some(metrics::find(ours)?.unit), |(.., unit)| *unit))
    }

    /// Its name here, and what to multiply it by. One whose unit is in doubt never goes by one of our names.
    pub fn metric<'a>(&'a self, name: &'a str, sent_unit: Option<&str>) -> (Cow<'a, str>, f64) {
        let (ours, usual_unit) = self.ours(name);
        let Some(metric) = metrics::find(ours) else { return (ours.into(), 1.0) };
        let unit = self.0.get(name).and_then(|set| set.unit.as_deref()).or(sent_unit).or(usual_unit);
        match unit.and_then(|unit| scale(unit, metric.unit)) {
            Some(scale) => (ours.into(), scale),
            None if metrics::find(name).is_some() => (format!("other_{name}").into(), 1.0),
            None => (name.into(), 1.0),
        }
    }

    /// What to set, if only its unit keeps it from being one of ours.
    pub fn doubt(&self, name: &str, sent_unit: Option<&str>) -> Option<String> {
        let metric = metrics::find(self.ours(name).0).filter(|metric| self.metric(name, sent_unit).0 != metric.name)?;
        Some(format!(
            "{name} is not taken as {}, as its unit is unknown: under [node.metrics], set {name}.unit to the one in which it is sent: {:?}, with any prefix",
            metric.name, metric.unit
        ))
    }
}

/// cc-metric-collector labels some readings with another unit than they are in.
pub fn true_unit<'a>(name: &str, label: &'a str) -> &'a str {
    match (name, label) {
        ("cpufreq", "Hz") => "kHz",
        ("mem_used", "kB" | "KB") => "KiB",
        ("nv_fb_mem_used", "MByte" | "MB") => "MiB",
        _ => label,
    }
}

/// From ClusterCockpit's scope and id.
pub fn part(scope: &str, id: Option<&str>) -> (Part, String) {
    match (scope, id.unwrap_or_default()) {
        ("node", _) => (Part::Node, String::new()),
        ("socket", id) => (Part::Socket, id.into()),
        ("hwthread", id) => (Part::Core, id.into()),
        ("accelerator", id) => (Part::Gpu, id.into()),
        (other, id) => (Part::Device, format!("{other} {id}").trim().into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_is_converted_or_the_metric_keeps_its_own_name() {
        let naming: Naming = gridscope_runtime::settings::parse(
            "flops_any.unit = 'MFLOP/s'\nipmi = { name = 'node_power', unit = 'kW' }",
        )
        .unwrap();
        let read = |name, unit| Some(naming.metric(name, unit)).map(|(name, scale)| format!("{name} {scale}")).unwrap();
        assert_eq!([read("flops_any", None), read("ipmi", None)], ["flops 1000000", "node_power 1000"]);
        assert_eq!(
            [read("mem_bw", Some("GB/s")), read("mem_used", Some("MiB"))],
            ["memory_bandwidth 1000000000", "memory_used 1048576"]
        );
        assert_eq!(
            [read("mem_bw", None), read("ib_recv", Some("bytes")), read("cpu_power", Some("J"))],
            ["mem_bw 1", "ib_recv 1", "other_cpu_power 1"]
        );
        assert!(naming.doubt("mem_bw", None).is_some() && naming.doubt("beegfs_read", None).is_none());
    }
}
