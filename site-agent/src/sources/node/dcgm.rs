//! Reads dcgm-exporter's metrics page. On GPUs before Hopper, it is the only source of SM activity and NVLink traffic.

use std::time::Duration;

use anyhow::Context;
use gridscope_runtime::text;
use gridscope_schema::series::{Part, TimeSeriesKey};
use gridscope_transport::client;
use gridscope_transport::client::{Client, ClientCredential, Trust};
use tokio::runtime::Handle;

use super::probe::{Probe, Recorder, device_key};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_PAGE_BYTES: usize = 8 << 20;

/// A DCGM field that is read.
struct DcgmField {
    name: &'static str,
    metric: &'static str,
    /// The factor that converts the field's values to the metric's unit.
    scale: f64,
}

const FIELDS: [DcgmField; 13] = [
    DcgmField { name: "DCGM_FI_PROF_SM_ACTIVE", metric: "gpu_sm_active", scale: 100.0 },
    DcgmField { name: "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE", metric: "gpu_tensor_active", scale: 100.0 },
    DcgmField { name: "DCGM_FI_PROF_PCIE_RX_BYTES", metric: "gpu_pcie_in", scale: 1.0 },
    DcgmField { name: "DCGM_FI_PROF_PCIE_TX_BYTES", metric: "gpu_pcie_out", scale: 1.0 },
    DcgmField { name: "DCGM_FI_PROF_NVLINK_RX_BYTES", metric: "gpu_nvlink_in", scale: 1.0 },
    DcgmField { name: "DCGM_FI_PROF_NVLINK_TX_BYTES", metric: "gpu_nvlink_out", scale: 1.0 },
    DcgmField { name: "DCGM_FI_DEV_GPU_UTIL", metric: "gpu_used", scale: 1.0 },
    DcgmField { name: "DCGM_FI_DEV_MEM_COPY_UTIL", metric: "gpu_memory_busy", scale: 1.0 },
    DcgmField { name: "DCGM_FI_DEV_FB_USED", metric: "gpu_memory", scale: 1_048_576.0 },
    DcgmField { name: "DCGM_FI_DEV_POWER_USAGE", metric: "gpu_power", scale: 1.0 },
    DcgmField { name: "DCGM_FI_DEV_GPU_TEMP", metric: "gpu_temperature", scale: 1.0 },
    DcgmField { name: "DCGM_FI_DEV_SM_CLOCK", metric: "gpu_clock", scale: 1e6 },
    DcgmField { name: "DCGM_FI_DEV_MEM_CLOCK", metric: "gpu_memory_clock", scale: 1e6 },
];

/// The metrics for which a MIG instance's line repeats the value of the whole GPU. For other metrics, the line has the
/// instance's share.
const WHOLE_GPU_METRICS: [&str; 4] = ["gpu_power", "gpu_temperature", "gpu_clock", "gpu_memory_clock"];

/// One line of the page: `NAME{LABEL="VALUE",...} VALUE`.
struct MetricLine<'a> {
    labels: &'a str,
    gpu_uuid: &'a str,
    value: f64,
}

impl<'a> MetricLine<'a> {
    fn parse(line: &'a str) -> Option<MetricLine<'a>> {
        let (_name, rest) = line.split_once('{')?;
        let (labels, after_labels) = rest.rsplit_once('}')?;
        let gpu_uuid = label(labels, "UUID").or(label(labels, "uuid"))?;
        let value = after_labels.split_whitespace().next()?.parse().ok()?;
        Some(MetricLine { labels, gpu_uuid, value })
    }

    /// Returns the number by which the scheduler knows the GPU.
    fn gpu_index(&self, by_device_file: bool) -> Option<u32> {
        if by_device_file && let Some(minor) = label(self.labels, "device").and_then(|file| file.strip_prefix("nvidia"))
        {
            return minor.parse().ok();
        }
        label(self.labels, "gpu")?.parse().ok()
    }
}

fn label<'a>(labels: &'a str, name: &str) -> Option<&'a str> {
    let value = labels.split("\",").find_map(|pair| pair.trim().strip_prefix(name)?.strip_prefix("=\""))?;
    Some(value.trim_end_matches('"'))
}

fn record_line(field: &DcgmField, line: &MetricLine, by_device_file: bool, recorder: &mut Recorder) {
    let value = Some(line.value * field.scale);
    if let Some(instance) = label(line.labels, "GPU_I_ID")
        && !WHOLE_GPU_METRICS.contains(&field.metric)
    {
        recorder.gauge(device_key(field.metric, format!("{}/{instance}", line.gpu_uuid)), value);
    } else {
        let series = recorder.gauge(TimeSeriesKey::new(field.metric, Part::Gpu, line.gpu_uuid), value);
        series.index = line.gpu_index(by_device_file);
    }
}

fn record_page(page: &str, by_device_file: bool, recorder: &mut Recorder) -> anyhow::Result<()> {
    for (index, line) in page.lines().enumerate() {
        let name = line.split(['{', ' ']).next().unwrap_or_default();
        let Some(field) = FIELDS.iter().find(|field| field.name == name) else { continue };
        match MetricLine::parse(line) {
            Some(parsed) => record_line(field, &parsed, by_device_file, recorder),
            None => recorder.output.add_note(format!("skipped line {}, which has no UUID or no number", index + 1)),
        }
    }
    let output = &mut recorder.output;
    anyhow::ensure!(!output.hosts.is_empty(), "its page has none of the fields that are read");
    let has_sm_activity = output.hosts.values().any(|chunk| chunk.series_of("gpu_sm_active").next().is_some());
    if !has_sm_activity {
        output.add_note("there is no SM activity: add DCGM_FI_PROF_SM_ACTIVE to its counters".into());
    }
    Ok(())
}

pub fn probe(url: &str, by_device_file: bool, runtime: Handle) -> anyhow::Result<Probe> {
    let url = client::parse_url(url)?;
    let client = Client::new(&url, &Trust::KnownCas, ClientCredential::Anonymous).context("node.dcgm_url")?;
    Ok(Box::new(move |recorder| {
        let page = runtime.block_on(client.send(client.get(), REQUEST_TIMEOUT, MAX_PAGE_BYTES))?;
        record_page(&text::decode(&page), by_device_file, recorder)
    }))
}
