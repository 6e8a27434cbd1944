//! Network interfaces, InfiniBand ports and disks.

use std::path::Path;

use gridscope_schema::series::{Part, TimeSeriesKey};
use procfs::net::InterfaceDeviceStatus;
use procfs::{DiskStats, FromBufRead};

use super::probe::{Readings, entries, number, read};

/// Only interfaces with hardware behind them, as bonds, bridges and VLANs carry the same bytes again.
pub fn network(root: &Path, readings: &mut Readings) -> anyhow::Result<()> {
    let Some(text) = read(root.join("proc/net/dev"))? else { return Ok(()) };
    for (name, status) in InterfaceDeviceStatus::from_buf_read(text.as_bytes())?.0 {
        if root.join("sys/class/net").join(&name).join("device").exists() {
            readings.rate(TimeSeriesKey::new("network_in", Part::Device, &name), status.recv_bytes, 1.0);
            readings.rate(TimeSeriesKey::new("network_out", Part::Device, &name), status.sent_bytes, 1.0);
        }
    }
    Ok(())
}

pub fn infiniband(root: &Path, readings: &mut Readings) -> anyhow::Result<()> {
    // Data is counted in words of four bytes.
    let counters = [
        ("infiniband_in", "port_rcv_data", 4.0),
        ("infiniband_out", "port_xmit_data", 4.0),
        ("infiniband_packets_in", "port_rcv_packets", 1.0),
        ("infiniband_packets_out", "port_xmit_packets", 1.0),
    ];
    for (adapter, folder) in entries(root.join("sys/class/infiniband"))? {
        for (port, folder) in entries(folder.join("ports"))? {
            let gigabits = read(folder.join("rate"))?.and_then(|text| text.split(' ').next()?.parse::<f64>().ok());
            for (metric, file, scale) in counters {
                let key = TimeSeriesKey::new(metric, Part::Device, format!("{adapter}/{port}"));
                let track = match number(folder.join("counters").join(file))? {
                    // An old counter stays at its greatest value.
                    Some(count) if count == u64::from(u32::MAX) => Some(readings.level(key, None)),
                    Some(count) => readings.rate(key, count, scale),
                    None => None,
                };
                track
                    .into_iter()
                    .filter(|_| scale > 1.0)
                    .for_each(|track| track.limit = gigabits.map(|rate| rate * 1.25e8));
            }
        }
    }
    Ok(())
}

/// Only whole disks with hardware behind them, as partitions and arrays repeat their sectors.
pub fn disks(root: &Path, readings: &mut Readings) -> anyhow::Result<()> {
    let Some(text) = read(root.join("proc/diskstats"))? else { return Ok(()) };
    for disk in DiskStats::from_buf_read(text.as_bytes())?.0 {
        if root.join("sys/block").join(&disk.name).join("device").exists() {
            readings.rate(TimeSeriesKey::new("disk_read", Part::Device, &disk.name), disk.sectors_read, 512.0);
            readings.rate(TimeSeriesKey::new("disk_write", Part::Device, &disk.name), disk.sectors_written, 512.0);
        }
    }
    Ok(())
}
