//! NVIDIA's GPUs, through the driver's library. A reading that one GPU lacks voids no other.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use gridscope_schema::series::{EventKind, Part, TimeSeriesKey};
use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::bitmasks::event::EventTypes;
use nvml_wrapper::enum_wrappers::device::{Clock, EccCounter, MemoryError, PcieUtilCounter, TemperatureSensor};
use nvml_wrapper::enums::event::XidError;
use nvml_wrapper::enums::gpm::GpmMetricId;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, EventSet, GpmSample, Nvml, gpm};

use super::probe::{Probe, Readings, entries};
use super::slurm_gpus;
use super::slurm_gpus::{Card, Order};

const MAX_EVENTS: usize = 20;
const MIB: f64 = 1_048_576.0;
const PROFILED: [(GpmMetricId, &str, f64); 6] = [
    (GpmMetricId::SmUtil, "gpu_sm_active", 1.0),
    (GpmMetricId::AnyTensorUtil, "gpu_tensor_active", 1.0),
    (GpmMetricId::PcieRxPerSec, "gpu_pcie_in", MIB),
    (GpmMetricId::PcieTxPerSec, "gpu_pcie_out", MIB),
    (GpmMetricId::NvlinkTotalRxPerSec, "gpu_nvlink_in", MIB),
    (GpmMetricId::NvlinkTotalTxPerSec, "gpu_nvlink_out", MIB),
];

/// Writes one GPU's readings.
struct Gpu<'a> {
    uuid: String,
    index: Option<u32>,
    readings: &'a mut Readings,
}

impl Gpu<'_> {
    fn key(&self, metric: &str) -> TimeSeriesKey {
        TimeSeriesKey::new(metric, Part::Gpu, &self.uuid)
    }

    /// What it cannot measure has no track. What it fails to measure is a gap, and is said.
    fn level(&mut self, metric: &str, reading: Result<f64, &NvmlError>, limit: Option<f64>) {
        if let Err(NvmlError::NotSupported | NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound) = reading {
            return;
        }
        reading.err().into_iter().for_each(|error| self.readings.found.note(format!("{}: {error}", self.uuid)));
        let track = self.readings.level(self.key(metric), reading.ok());
        (track.index, track.limit) = (self.index, limit);
    }

    fn scaled(&mut self, metric: &str, reading: Result<u32, NvmlError>, scale: f64) {
        self.level(metric, reading.as_ref().map(|value| f64::from(*value) * scale), None);
    }

    fn memory_and_processes(&mut self, device: &Device) {
        let memory = device.memory_info();
        self.level(
            "gpu_memory",
            memory.as_ref().map(|it| it.used as f64),
            memory.as_ref().ok().map(|it| it.total as f64),
        );
        self.level("gpu_processes", device.running_compute_processes().as_ref().map(|all| all.len() as f64), None);
    }

    /// The energy counter gives the mean since the last sample, and not one moment.
    fn power(&mut self, device: &Device) {
        let (key, limit) =
            (self.key("gpu_power"), device.enforced_power_limit().ok().map(|milli| f64::from(milli) / 1000.0));
        match device.total_energy_consumption().ok().and_then(|millijoules| self.readings.rate(key, millijoules, 1e-3))
        {
            Some(track) => (track.index, track.limit) = (self.index, limit),
            None => {
                self.level("gpu_power", device.power_usage().as_ref().map(|milli| f64::from(*milli) / 1000.0), limit)
            }
        }
    }

    fn basics(&mut self, device: &Device) {
        let rates = device.utilization_rates();
        self.level("gpu_used", rates.as_ref().map(|it| it.gpu.into()), None);
        self.level("gpu_memory_busy", rates.as_ref().map(|it| it.memory.into()), None);
        self.memory_and_processes(device);
        self.power(device);
        self.scaled("gpu_temperature", device.temperature(TemperatureSensor::Gpu), 1.0);
        self.scaled("gpu_clock", device.clock_info(Clock::SM), 1e6);
        self.scaled("gpu_memory_clock", device.clock_info(Clock::Memory), 1e6);
        let reasons = device.current_throttle_reasons();
        // The power cap and the power brake; both kinds of thermal slowdown; the hardware's slowdown for any cause.
        for (metric, bits) in
            [("gpu_power_throttled", 0x84), ("gpu_heat_throttled", 0x60), ("gpu_hardware_throttled", 0x8)]
        {
            let share = |reasons: &ThrottleReasons| if reasons.bits() & bits == 0 { 0.0 } else { 100.0 };
            self.level(metric, reasons.as_ref().map(share), None);
        }
        for (metric, kind) in
            [("gpu_ecc_corrected", MemoryError::Corrected), ("gpu_ecc_uncorrected", MemoryError::Uncorrected)]
        {
            self.level(
                metric,
                device.total_ecc_errors(kind, EccCounter::Volatile).as_ref().map(|count| *count as f64),
                None,
            );
        }
    }

    /// Without GPM, PCIe is a sample of 20 ms. The wrapper can ask only for one NVLink's counters, which would mislead.
    fn links(&mut self, device: &Device) {
        self.scaled("gpu_pcie_in", device.pcie_throughput(PcieUtilCounter::Receive), 1000.0);
        self.scaled("gpu_pcie_out", device.pcie_throughput(PcieUtilCounter::Send), 1000.0);
    }
}

/// The id of the GPU instance around each of a GPU's compute instances, in ascending order, as NVML lists them.
fn gpu_instance_ids(root: &Path, minor: u32) -> Vec<u32> {
    let numbered = |folder: &Path, prefix: &str| {
        let found = entries(folder).unwrap_or_default().into_iter();
        Vec::from_iter(found.filter_map(|(name, path)| Some((name.strip_prefix(prefix)?.parse::<u32>().ok()?, path))))
    };
    let mut ids = Vec::new();
    for (id, folder) in numbered(&root.join(format!("proc/driver/nvidia/capabilities/gpu{minor}/mig")), "gi") {
        ids.extend(numbered(&folder, "ci").iter().map(|_| id));
    }
    ids.sort();
    ids
}

struct Driver {
    root: PathBuf,
    by_device_file: bool,
    /// Found when the first MIG instance is seen.
    slurm_order: Option<Order>,
    nvml: &'static Nvml,
    events: Option<EventSet<'static>>,
    profiles: HashMap<String, GpmSample<'static>>,
}

impl Driver {
    fn new(nvml: Nvml, root: PathBuf, by_device_file: bool) -> Driver {
        let nvml: &'static Nvml = Box::leak(Box::new(nvml));
        let devices = (0..nvml.device_count().unwrap_or(0)).filter_map(|index| nvml.device_by_index(index).ok());
        let mut able = devices.filter(|device| {
            device.supported_event_types().is_ok_and(|kinds| kinds.contains(EventTypes::CRITICAL_XID_ERROR))
        });
        let events = nvml
            .create_event_set()
            .ok()
            .and_then(|set| able.try_fold(set, |set, it| it.register_events(EventTypes::CRITICAL_XID_ERROR, set).ok()));
        let slurm_order = by_device_file.then_some(Order::DeviceFiles);
        Driver { root, by_device_file, slurm_order, nvml, events, profiles: HashMap::new() }
    }

    /// Returns whether it has GPM, which Hopper brought.
    fn profile(&mut self, device: &Device<'static>, gpu: &mut Gpu) -> bool {
        let Some(now) = device.gpm_support().unwrap_or(false).then(|| device.gpm_sample().ok()).flatten() else {
            return false;
        };
        let results = self
            .profiles
            .get(&gpu.uuid)
            .and_then(|before| gpm::gpm_metrics_get(self.nvml, before, &now, &PROFILED.map(|(id, ..)| id)).ok());
        for (result, (_, metric, scale)) in results.iter().flatten().zip(PROFILED) {
            gpu.level(metric, result.as_ref().map(|it| it.value * scale), None);
        }
        self.profiles.insert(gpu.uuid.clone(), now);
        true
    }

    fn read_one(&mut self, position: u32, readings: &mut Readings) -> Result<Card, NvmlError> {
        let device = self.nvml.device_by_index(position)?;
        readings.found.hardware.gpus.push(device.name().unwrap_or_else(|_| "NVIDIA GPU".into()));
        // The library's order is that of the PCI bus, which the device files need not have.
        let minor = device.minor_number().unwrap_or(position);
        let index = Some(if self.by_device_file { minor } else { position });
        let mut gpu = Gpu { uuid: device.uuid().unwrap_or_else(|_| position.to_string()), index, readings };
        gpu.basics(&device);
        if !self.profile(&device, &mut gpu) {
            gpu.links(&device);
        }
        let mut card = Card { uuid: gpu.uuid, position, minor, instances: Vec::new() };
        if device.mig_mode().is_ok_and(|mode| mode.current == 1) {
            let parts =
                (0..device.mig_device_count().unwrap_or(0)).filter_map(|part| device.mig_device_by_index(part).ok());
            for (uuid, part) in parts.filter_map(|part| Some((part.uuid().ok()?, part))) {
                let memory = part.memory_info();
                let track = readings.level(
                    TimeSeriesKey::new("gpu_memory", Part::Device, &uuid),
                    memory.as_ref().ok().map(|it| it.used as f64),
                );
                track.limit = memory.ok().map(|it| it.total as f64);
                card.instances.push(uuid);
            }
            let ids = gpu_instance_ids(&self.root, minor);
            if ids.len() == card.instances.len() && ids.is_sorted_by(|first, second| first < second) {
                let names = ids.iter().map(|id| format!("{}/{id}", card.uuid));
                readings.found.instance_uuids.extend(names.zip(card.instances.clone()));
            }
        }
        Ok(card)
    }

    fn number_for_slurm(&mut self, cards: &[Card], readings: &mut Readings) {
        let numbers = slurm_gpus::numbers(cards, *self.slurm_order.get_or_insert_with(slurm_gpus::detected_order));
        for (key, track) in &mut readings.chunk().tracks {
            track.slurm_number = numbers.get(&key.id).copied();
        }
    }

    fn read(&mut self, readings: &mut Readings) -> anyhow::Result<()> {
        let count = self.nvml.device_count()?;
        let mut cards = Vec::new();
        for position in 0..count {
            match self.read_one(position, readings) {
                Ok(card) => cards.push(card),
                Err(error) => readings.found.note(format!("GPU {position}: {error}")),
            }
        }
        // A GPU that cannot be read has an unknown number of instances, which shifts the others' numbers.
        if cards.len() == count as usize && cards.iter().any(|card| !card.instances.is_empty()) {
            self.number_for_slurm(&cards, readings);
        }
        for event in std::iter::from_fn(|| self.events.as_ref()?.wait(0).ok()).take(MAX_EVENTS) {
            let code = if let Some(XidError::Value(code)) = event.event_data {
                code.to_string()
            } else {
                "of unknown kind".into()
            };
            readings.event(
                readings.at,
                EventKind::Xid,
                None,
                &format!("XID {code} on {}", event.device.uuid().unwrap_or_default()),
            );
        }
        Ok(())
    }
}

pub fn probe(root: PathBuf, library: Option<PathBuf>, by_device_file: bool) -> Probe {
    let mut driver = None;
    Box::new(move |readings| {
        if driver.is_none() {
            // A driver may be loaded after the sampler has started.
            match library.as_ref().map_or_else(Nvml::init, |path| Nvml::builder().lib_path(path.as_os_str()).init()) {
                Err(NvmlError::LibloadingError(_)) if library.is_none() => {}
                // Nodes without a GPU often share an image that has the library.
                Err(NvmlError::DriverNotLoaded | NvmlError::LibraryNotFound) => {}
                other => driver = Some(Driver::new(other?, root.clone(), by_device_file)),
            }
        }
        driver.as_mut().map_or(Ok(()), |driver| driver.read(readings))
    })
}
