//! Measures the traffic of network interfaces, InfiniBand ports and disks.

use std::path::Path;

use procfs::net::InterfaceDeviceStatus;
use procfs::{DiskStats, FromBufRead};

use super::kernel_files::{list_folder, read_if_present, read_number};
use super::probe::{Recorder, device_key};

const SECTOR_BYTES: f64 = 512.0;
/// InfiniBand counts data in words of this size.
const INFINIBAND_WORD_BYTES: f64 = 4.0;
const BYTES_PER_GIGABIT: f64 = 1.25e8;

struct InfinibandCounter {
    metric: &'static str,
    file: &'static str,
    /// Whether the file counts words of data, and not packets.
    counts_data: bool,
}

const INFINIBAND_COUNTERS: [InfinibandCounter; 4] = [
    InfinibandCounter { metric: "infiniband_in", file: "port_rcv_data", counts_data: true },
    InfinibandCounter { metric: "infiniband_out", file: "port_xmit_data", counts_data: true },
    InfinibandCounter { metric: "infiniband_packets_in", file: "port_rcv_packets", counts_data: false },
    InfinibandCounter { metric: "infiniband_packets_out", file: "port_xmit_packets", counts_data: false },
];

/// Records the traffic of physical interfaces. Bonds, bridges and VLANs would count the same bytes again.
pub fn network(root: &Path, recorder: &mut Recorder) -> anyhow::Result<()> {
    let Some(content) = read_if_present(root.join("proc/net/dev"))? else { return Ok(()) };
    let InterfaceDeviceStatus(interfaces) = InterfaceDeviceStatus::from_buf_read(content.as_bytes())?;
    for (name, status) in interfaces {
        let is_physical = root.join("sys/class/net").join(&name).join("device").exists();
        if is_physical {
            recorder.rate(device_key("network_in", &name), status.recv_bytes, 1.0);
            recorder.rate(device_key("network_out", &name), status.sent_bytes, 1.0);
        }
    }
    Ok(())
}

/// Records the traffic of each InfiniBand port, with the link's rate as the limit.
pub fn infiniband(root: &Path, recorder: &mut Recorder) -> anyhow::Result<()> {
    for (adapter, adapter_folder) in list_folder(root.join("sys/class/infiniband"))? {
        for (port, port_folder) in list_folder(adapter_folder.join("ports"))? {
            record_infiniband_port(&format!("{adapter}/{port}"), &port_folder, recorder)?;
        }
    }
    Ok(())
}

fn record_infiniband_port(port: &str, folder: &Path, recorder: &mut Recorder) -> anyhow::Result<()> {
    // The file reads like `200 Gb/sec (4X HDR)`.
    let link_rate = read_if_present(folder.join("rate"))?;
    let gigabits_per_second = link_rate.and_then(|text| text.split(' ').next()?.parse::<f64>().ok());
    for counter in INFINIBAND_COUNTERS {
        let Some(count) = read_number(folder.join("counters").join(counter.file))? else { continue };
        let key = device_key(counter.metric, port);
        // An old adapter's 32-bit counter stops at its maximum, which gives a gap.
        let series = if count == u64::from(u32::MAX) {
            Some(recorder.gauge(key, None))
        } else {
            recorder.rate(key, count, if counter.counts_data { INFINIBAND_WORD_BYTES } else { 1.0 })
        };
        if let Some(series) = series
            && counter.counts_data
        {
            series.limit = gigabits_per_second.map(|gigabits| gigabits * BYTES_PER_GIGABIT);
        }
    }
    Ok(())
}

/// Records the traffic of whole physical disks. Partitions and arrays would count the same sectors again.
pub fn disks(root: &Path, recorder: &mut Recorder) -> anyhow::Result<()> {
    let Some(content) = read_if_present(root.join("proc/diskstats"))? else { return Ok(()) };
    let DiskStats(disks) = DiskStats::from_buf_read(content.as_bytes())?;
    for disk in disks {
        let is_physical = root.join("sys/block").join(&disk.name).join("device").exists();
        if is_physical {
            recorder.rate(device_key("disk_read", &disk.name), disk.sectors_read, SECTOR_BYTES);
            recorder.rate(device_key("disk_write", &disk.name), disk.sectors_written, SECTOR_BYTES);
        }
    }
    Ok(())
}
