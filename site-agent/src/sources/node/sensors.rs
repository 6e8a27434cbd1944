//! Measures power with RAPL's energy counters, and temperatures with hwmon.

use std::path::Path;

use gridscope_schema::series::{Part, TimeSeriesKey};

use super::kernel_files::{list_folder, read_if_present, read_number};
use super::probe::{Recorder, device_key};

/// The temperature from which a sample is ignored. A sensor that is not wired up either fails or reports such nonsense.
const MIN_IMPLAUSIBLE_MILLIDEGREES: u64 = 127_000;

/// Records the power of each socket's package and memory.
///
/// The `core` zone is skipped because it is part of `package`, which `dram` is not. The `intel-rapl-mmio` zones are
/// skipped because they repeat the others.
pub fn power(root: &Path, recorder: &mut Recorder) -> anyhow::Result<()> {
    for (zone, folder) in list_folder(root.join("sys/class/powercap"))? {
        // A zone is named `intel-rapl:SOCKET` or `intel-rapl:SOCKET:SUBZONE`.
        let Some(socket) = zone.strip_prefix("intel-rapl:").and_then(|numbers| numbers.split(':').next()) else {
            continue;
        };
        let metric = match read_if_present(folder.join("name"))?.unwrap_or_default().trim() {
            "dram" => "memory_power",
            name if name.starts_with("package") => "cpu_power",
            _ => continue,
        };
        if let Some(microjoules) = read_number(folder.join("energy_uj"))? {
            let modulus = read_number(folder.join("max_energy_range_uj"))?;
            recorder.wrapping_rate(TimeSeriesKey::new(metric, Part::Socket, socket), microjoules, 1e-6, modulus);
        }
    }
    Ok(())
}

/// Records the temperature of each chip's hottest sensor.
///
/// A chip is identified by its name and its device, because hwmon's own numbers change at boot.
pub fn temperature(root: &Path, recorder: &mut Recorder) -> anyhow::Result<()> {
    for chip_folder in list_folder(root.join("sys/class/hwmon"))?.into_values() {
        let hottest = hottest_millidegrees(&chip_folder)?;
        let chip_name = read_if_present(chip_folder.join("name"))?;
        let Some((millidegrees, chip_name)) = hottest.zip(chip_name) else { continue };
        let id = match device_name(&chip_folder) {
            Some(device) => format!("{} {device}", chip_name.trim()),
            None => chip_name.trim().to_owned(),
        };
        recorder.gauge(device_key("temperature", id), Some(millidegrees as f64 / 1000.0));
    }
    Ok(())
}

fn hottest_millidegrees(chip_folder: &Path) -> anyhow::Result<Option<u64>> {
    let files = list_folder(chip_folder)?;
    let sensor_files = files.into_iter().filter(|(name, _)| name.starts_with("temp") && name.ends_with("_input"));
    let temperatures = sensor_files.filter_map(|(_, path)| read_number(path).ok()?);
    Ok(temperatures.filter(|millidegrees| *millidegrees < MIN_IMPLAUSIBLE_MILLIDEGREES).max())
}

fn device_name(chip_folder: &Path) -> Option<String> {
    let device_path = chip_folder.join("device").read_link().ok()?;
    Some(device_path.file_name()?.to_str()?.to_owned())
}
