//! dcgm-exporter's page, the only source of SM activity and NVLink traffic before Hopper.

use std::time::Duration;

use gridscope_schema::series::{Part, TimeSeriesKey};
use gridscope_transport::client;
use gridscope_transport::client::{Client, ClientCredential};
use tokio::runtime::Handle;

use super::probe::{Probe, Readings};

const FIELDS: [(&str, &str, f64); 13] = [
    ("DCGM_FI_PROF_SM_ACTIVE", "gpu_sm_active", 100.0),
    ("DCGM_FI_PROF_PIPE_TENSOR_ACTIVE", "gpu_tensor_active", 100.0),
    ("DCGM_FI_PROF_PCIE_RX_BYTES", "gpu_pcie_in", 1.0),
    ("DCGM_FI_PROF_PCIE_TX_BYTES", "gpu_pcie_out", 1.0),
    ("DCGM_FI_PROF_NVLINK_RX_BYTES", "gpu_nvlink_in", 1.0),
    ("DCGM_FI_PROF_NVLINK_TX_BYTES", "gpu_nvlink_out", 1.0),
    ("DCGM_FI_DEV_GPU_UTIL", "gpu_used", 1.0),
    ("DCGM_FI_DEV_MEM_COPY_UTIL", "gpu_memory_busy", 1.0),
    ("DCGM_FI_DEV_FB_USED", "gpu_memory", 1_048_576.0),
    ("DCGM_FI_DEV_POWER_USAGE", "gpu_power", 1.0),
    ("DCGM_FI_DEV_GPU_TEMP", "gpu_temperature", 1.0),
    ("DCGM_FI_DEV_SM_CLOCK", "gpu_clock", 1e6),
    ("DCGM_FI_DEV_MEM_CLOCK", "gpu_memory_clock", 1e6),
];

/// `NAME{LABEL="VALUE",...} VALUE`. `None` if it is one of our fields, and is not like that.
fn take(line: &str, by_device_file: bool, readings: &mut Readings) -> Option<()> {
    let Some((_, metric, scale)) = FIELDS.iter().find(|(name, ..)| line.split(['{', ' ']).next() == Some(name)) else {
        return Some(());
    };
    let (labels, value) = line.split_once('{')?.1.rsplit_once('}')?;
    let label = |name: &str| {
        labels
            .split("\",")
            .find_map(|pair| pair.trim().strip_prefix(name)?.strip_prefix("=\""))
            .map(|it| it.trim_end_matches('"'))
    };
    let (uuid, value) = (label("UUID").or(label("uuid"))?, value.split_whitespace().next()?.parse::<f64>().ok()?);
    let index = label("device")
        .and_then(|file| file.strip_prefix("nvidia"))
        .filter(|_| by_device_file)
        .or(label("gpu"))
        .and_then(|number| number.parse().ok());
    // A MIG instance's line repeats its GPU's power, temperature and clocks, and has its own share of the rest.
    match label("GPU_I_ID")
        .filter(|_| !["gpu_power", "gpu_temperature", "gpu_clock", "gpu_memory_clock"].contains(metric))
    {
        Some(instance) => {
            _ = readings
                .level(TimeSeriesKey::new(metric, Part::Device, format!("{uuid}/{instance}")), Some(value * scale))
        }
        None => readings.level(TimeSeriesKey::new(metric, Part::Gpu, uuid), Some(value * scale)).index = index,
    }
    Some(())
}

pub fn probe(url: &str, by_device_file: bool, runtime: Handle) -> anyhow::Result<Probe> {
    let client = Client::new(&client::parse_url(url)?, None, ClientCredential::Nothing)
        .map_err(|error| error.context("node.dcgm_url"))?;
    Ok(Box::new(move |readings| {
        let page = runtime
            .block_on(client.send(client.get(), Duration::from_secs(10), 8 << 20))
            .map_err(|failure| anyhow::anyhow!("{failure}"))?;
        for (number, line) in (1..).zip(String::from_utf8_lossy(&page).lines()) {
            take(line, by_device_file, readings).unwrap_or_else(|| {
                readings.found.note(format!("skipped line {number}, which has no UUID or no number"))
            });
        }
        anyhow::ensure!(!readings.found.hosts.is_empty(), "its page has none of the fields that are read");
        if !readings.found.hosts.values().any(|chunk| chunk.tracks_of("gpu_sm_active").next().is_some()) {
            readings.found.note("there is no SM activity: add DCGM_FI_PROF_SM_ACTIVE to its counters".into());
        }
        Ok(())
    }))
}
