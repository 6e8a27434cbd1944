//! RAPL's energy counters, and hwmon's temperatures.

use std::path::Path;

use gridscope_schema::series::{Part, TimeSeriesKey};

use super::probe::{Readings, entries, number, read};

/// `core` lies inside `package`, and `dram` does not. The `mmio` zones repeat the others.
pub fn power(root: &Path, readings: &mut Readings) -> anyhow::Result<()> {
    for (zone, folder) in entries(root.join("sys/class/powercap"))? {
        let Some(socket) = zone.strip_prefix("intel-rapl:").and_then(|numbers| numbers.split(':').next()) else {
            continue;
        };
        let metric = match read(folder.join("name"))?.unwrap_or_default().trim() {
            "dram" => "memory_power",
            name if name.starts_with("package") => "cpu_power",
            _ => continue,
        };
        if let Some(microjoules) = number(folder.join("energy_uj"))? {
            readings.wrapping_rate(
                TimeSeriesKey::new(metric, Part::Socket, socket),
                microjoules,
                1e-6,
                number(folder.join("max_energy_range_uj"))?,
            );
        }
    }
    Ok(())
}

/// A chip goes by its name and its device, as hwmon's own numbers change at boot.
pub fn temperature(root: &Path, readings: &mut Readings) -> anyhow::Result<()> {
    for folder in entries(root.join("sys/class/hwmon"))?.into_values() {
        let sensors =
            entries(&folder)?.into_iter().filter(|(name, _)| name.starts_with("temp") && name.ends_with("_input"));
        // A sensor that is not wired up fails, or gives nonsense.
        let hottest = sensors.filter_map(|(_, file)| number(file).ok()?).filter(|millis| *millis < 127_000).max();
        let device =
            folder.join("device").read_link().ok().and_then(|path| Some(format!(" {}", path.file_name()?.to_str()?)));
        if let Some((millis, name)) = hottest.zip(read(folder.join("name"))?) {
            let id = name.trim().to_owned() + &device.unwrap_or_default();
            readings.level(TimeSeriesKey::new("temperature", Part::Device, id), Some(millis as f64 / 1000.0));
        }
    }
    Ok(())
}
