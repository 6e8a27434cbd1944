//! Measures NVIDIA GPUs through NVML, the driver's library. A value that one GPU lacks does not affect other values.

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

use super::kernel_files::list_folder;
use super::probe::{Probe, Recorder, device_key};
use super::slurm_gpus;
use super::slurm_gpus::{Gpu, GpuOrder};

/// The limit on the XID events in one sample.
const MAX_EVENTS: usize = 20;
const MIB: f64 = 1_048_576.0;
/// NVML's value for a GPU on which MIG is enabled.
const MIG_ENABLED: u32 = 1;

// The bits of NVML's throttle reasons that each metric covers.
/// The software power cap, and the hardware power brake.
const POWER_THROTTLE_BITS: u64 = 0x84;
/// Thermal slowdown by software and by hardware.
const HEAT_THROTTLE_BITS: u64 = 0x60;
/// Slowdown by the hardware, for any cause.
const HARDWARE_THROTTLE_BITS: u64 = 0x8;

/// A metric of GPU Performance Monitoring (GPM), which Hopper and later GPUs have.
struct GpmMetric {
    id: GpmMetricId,
    name: &'static str,
    /// The factor that converts NVML's values to the metric's unit.
    scale: f64,
}

const GPM_METRICS: [GpmMetric; 6] = [
    GpmMetric { id: GpmMetricId::SmUtil, name: "gpu_sm_active", scale: 1.0 },
    GpmMetric { id: GpmMetricId::AnyTensorUtil, name: "gpu_tensor_active", scale: 1.0 },
    GpmMetric { id: GpmMetricId::PcieRxPerSec, name: "gpu_pcie_in", scale: MIB },
    GpmMetric { id: GpmMetricId::PcieTxPerSec, name: "gpu_pcie_out", scale: MIB },
    GpmMetric { id: GpmMetricId::NvlinkTotalRxPerSec, name: "gpu_nvlink_in", scale: MIB },
    GpmMetric { id: GpmMetricId::NvlinkTotalTxPerSec, name: "gpu_nvlink_out", scale: MIB },
];

/// Records the values of one GPU.
struct GpuRecorder<'a> {
    uuid: String,
    /// The number by which the scheduler knows the GPU.
    index: u32,
    recorder: &'a mut Recorder,
}

impl GpuRecorder<'_> {
    fn key(&self, metric: &str) -> TimeSeriesKey {
        TimeSeriesKey::new(metric, Part::Gpu, &self.uuid)
    }

    /// Records the result of an NVML call.
    ///
    /// A metric that the GPU or the driver does not support gets no time series. Any other error gives a gap and a
    /// note.
    fn gauge_with_limit(&mut self, metric: &str, result: Result<f64, &NvmlError>, limit: Option<f64>) {
        match result {
            Ok(_) => {}
            Err(NvmlError::NotSupported | NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound) => return,
            Err(error) => self.recorder.output.add_note(format!("{}: {error}", self.uuid)),
        }
        let series = self.recorder.gauge(self.key(metric), result.ok());
        series.index = Some(self.index);
        series.limit = limit;
    }

    fn gauge(&mut self, metric: &str, result: Result<f64, &NvmlError>) {
        self.gauge_with_limit(metric, result, None);
    }

    fn scaled_gauge(&mut self, metric: &str, result: Result<u32, NvmlError>, scale: f64) {
        self.gauge(metric, result.as_ref().map(|value| f64::from(*value) * scale));
    }

    /// Records all values that do not need GPM, except PCIe traffic.
    fn record_basics(&mut self, device: &Device) {
        let utilization = device.utilization_rates();
        self.gauge("gpu_used", utilization.as_ref().map(|percent| percent.gpu.into()));
        self.gauge("gpu_memory_busy", utilization.as_ref().map(|percent| percent.memory.into()));
        self.record_memory(device);
        self.gauge(
            "gpu_processes",
            device.running_compute_processes().as_ref().map(|processes| processes.len() as f64),
        );
        self.record_power(device);
        self.scaled_gauge("gpu_temperature", device.temperature(TemperatureSensor::Gpu), 1.0);
        self.scaled_gauge("gpu_clock", device.clock_info(Clock::SM), 1e6);
        self.scaled_gauge("gpu_memory_clock", device.clock_info(Clock::Memory), 1e6);
        self.record_throttling(device);
        self.record_ecc_errors(device, "gpu_ecc_corrected", MemoryError::Corrected);
        self.record_ecc_errors(device, "gpu_ecc_uncorrected", MemoryError::Uncorrected);
    }

    fn record_memory(&mut self, device: &Device) {
        let memory = device.memory_info();
        let total_bytes = memory.as_ref().ok().map(|memory| memory.total as f64);
        self.gauge_with_limit("gpu_memory", memory.as_ref().map(|memory| memory.used as f64), total_bytes);
    }

    /// Records the mean power since the previous sample, from the energy counter. If that is not available, records the
    /// power at this moment.
    fn record_power(&mut self, device: &Device) {
        let to_watts = |milliwatts: u32| f64::from(milliwatts) / 1000.0;
        let limit = device.enforced_power_limit().ok().map(to_watts);
        if let Ok(millijoules) = device.total_energy_consumption()
            && let Some(series) = self.recorder.rate(self.key("gpu_power"), millijoules, 1e-3)
        {
            series.index = Some(self.index);
            series.limit = limit;
            return;
        }
        self.gauge_with_limit("gpu_power", device.power_usage().as_ref().copied().map(to_watts), limit);
    }

    /// Records each kind of throttling as 100% while it applies, and otherwise as 0%.
    fn record_throttling(&mut self, device: &Device) {
        let reasons = device.current_throttle_reasons();
        for (metric, bits) in [
            ("gpu_power_throttled", POWER_THROTTLE_BITS),
            ("gpu_heat_throttled", HEAT_THROTTLE_BITS),
            ("gpu_hardware_throttled", HARDWARE_THROTTLE_BITS),
        ] {
            let to_percent = |reasons: &ThrottleReasons| if reasons.bits() & bits == 0 { 0.0 } else { 100.0 };
            self.gauge(metric, reasons.as_ref().map(to_percent));
        }
    }

    fn record_ecc_errors(&mut self, device: &Device, metric: &str, kind: MemoryError) {
        let count = device.total_ecc_errors(kind, EccCounter::Volatile);
        self.gauge(metric, count.as_ref().map(|count| *count as f64));
    }

    /// Records the PCIe traffic of a GPU without GPM. NVML measures it over 20 ms.
    ///
    /// NVLink traffic is not recorded: `nvml_wrapper` can query only one link's counters, which would be misleading.
    fn record_pcie_traffic(&mut self, device: &Device) {
        self.scaled_gauge("gpu_pcie_in", device.pcie_throughput(PcieUtilCounter::Receive), 1000.0);
        self.scaled_gauge("gpu_pcie_out", device.pcie_throughput(PcieUtilCounter::Send), 1000.0);
    }
}

/// Returns the GPU instance id of each of a GPU's compute instances. The ids ascend, which is also NVML's order.
fn gpu_instance_ids(root: &Path, minor: u32) -> Vec<u32> {
    let mig_folder = root.join(format!("proc/driver/nvidia/capabilities/gpu{minor}/mig"));
    let mut ids = Vec::new();
    for (name, instance_folder) in list_folder(mig_folder).unwrap_or_default() {
        let Some(id) = number_after_prefix(&name, "gi") else { continue };
        for name in list_folder(instance_folder).unwrap_or_default().keys() {
            let is_compute_instance = number_after_prefix(name, "ci").is_some();
            if is_compute_instance {
                ids.push(id);
            }
        }
    }
    ids.sort();
    ids
}

fn number_after_prefix(name: &str, prefix: &str) -> Option<u32> {
    name.strip_prefix(prefix)?.parse().ok()
}

/// Subscribes to the XID errors of all GPUs that can report them.
fn subscribe_to_xid_errors(nvml: &'static Nvml) -> Option<EventSet<'static>> {
    let device_count = nvml.device_count().unwrap_or(0);
    let mut events = nvml.create_event_set().ok()?;
    for device in (0..device_count).filter_map(|position| nvml.device_by_index(position).ok()) {
        if device.supported_event_types().is_ok_and(|types| types.contains(EventTypes::CRITICAL_XID_ERROR)) {
            events = device.register_events(EventTypes::CRITICAL_XID_ERROR, events).ok()?;
        }
    }
    Some(events)
}

/// An initialised NVML library, with the state that is kept between samples.
struct Driver {
    root: PathBuf,
    /// Whether the scheduler numbers the GPUs by their device files.
    by_device_file: bool,
    /// The order of Slurm's numbers. If that depends on Slurm's release, it is `None` until a MIG instance is seen.
    slurm_order: Option<GpuOrder>,
    nvml: &'static Nvml,
    xid_events: Option<EventSet<'static>>,
    /// Each GPU's previous GPM sample, by UUID.
    gpm_samples: HashMap<String, GpmSample<'static>>,
}

impl Driver {
    fn new(nvml: Nvml, root: PathBuf, by_device_file: bool) -> Driver {
        // The event set and the GPM samples borrow the library for as long as the probe runs.
        let nvml: &'static Nvml = Box::leak(Box::new(nvml));
        Driver {
            root,
            by_device_file,
            slurm_order: by_device_file.then_some(GpuOrder::DeviceFiles),
            nvml,
            xid_events: subscribe_to_xid_errors(nvml),
            gpm_samples: HashMap::new(),
        }
    }

    fn sample(&mut self, recorder: &mut Recorder) -> anyhow::Result<()> {
        let device_count = self.nvml.device_count()?;
        let mut gpus = Vec::new();
        for pci_position in 0..device_count {
            match self.record_gpu(pci_position, recorder) {
                Ok(gpu) => gpus.push(gpu),
                Err(error) => recorder.output.add_note(format!("GPU {pci_position}: {error}")),
            }
        }
        // A GPU that cannot be read has an unknown number of MIG instances, which shifts the other GPUs' numbers.
        let has_read_all = gpus.len() == device_count as usize;
        if has_read_all && gpus.iter().any(|gpu| !gpu.mig_instances.is_empty()) {
            self.add_slurm_numbers(&gpus, recorder);
        }
        self.record_xid_events(recorder);
        Ok(())
    }

    /// Records one GPU and its MIG instances. `pci_position` is NVML's index, which follows the order of the PCI bus
    /// and may differ from the number of the device file.
    fn record_gpu(&mut self, pci_position: u32, recorder: &mut Recorder) -> Result<Gpu, NvmlError> {
        let device = self.nvml.device_by_index(pci_position)?;
        recorder.output.hardware.gpus.push(device.name().unwrap_or_else(|_| "NVIDIA GPU".into()));
        let minor = device.minor_number().unwrap_or(pci_position);
        let mut gpu_recorder = GpuRecorder {
            uuid: device.uuid().unwrap_or_else(|_| pci_position.to_string()),
            index: if self.by_device_file { minor } else { pci_position },
            recorder,
        };
        gpu_recorder.record_basics(&device);
        let has_gpm = self.record_gpm_metrics(&device, &mut gpu_recorder);
        if !has_gpm {
            gpu_recorder.record_pcie_traffic(&device);
        }
        let mut gpu = Gpu { uuid: gpu_recorder.uuid, pci_position, minor, mig_instances: Vec::new() };
        if device.mig_mode().is_ok_and(|mode| mode.current == MIG_ENABLED) {
            gpu.mig_instances = record_mig_instances(&device, recorder);
            self.map_dcgm_names_to_uuids(&gpu, recorder);
        }
        Ok(gpu)
    }

    /// Records the GPM metrics since the previous sample. Returns false if the GPU has no GPM.
    fn record_gpm_metrics(&mut self, device: &Device<'static>, gpu_recorder: &mut GpuRecorder) -> bool {
        if !device.gpm_support().unwrap_or(false) {
            return false;
        }
        let Ok(current) = device.gpm_sample() else { return false };
        let ids = GPM_METRICS.map(|metric| metric.id);
        if let Some(previous) = self.gpm_samples.get(&gpu_recorder.uuid)
            && let Ok(results) = gpm::gpm_metrics_get(self.nvml, previous, &current, &ids)
        {
            for (result, metric) in results.iter().zip(GPM_METRICS) {
                gpu_recorder.gauge(metric.name, result.as_ref().map(|result| result.value * metric.scale));
            }
        }
        self.gpm_samples.insert(gpu_recorder.uuid.clone(), current);
        true
    }

    /// Records the UUID for dcgm-exporter's name of each MIG instance, which is `GPU_UUID/GPU_INSTANCE_ID`.
    ///
    /// The names are unambiguous only if each GPU instance has exactly one compute instance.
    fn map_dcgm_names_to_uuids(&self, gpu: &Gpu, recorder: &mut Recorder) {
        let ids = gpu_instance_ids(&self.root, gpu.minor);
        let are_ids_distinct = ids.is_sorted_by(|first, second| first < second);
        if ids.len() == gpu.mig_instances.len() && are_ids_distinct {
            for (id, instance_uuid) in ids.iter().zip(&gpu.mig_instances) {
                recorder.output.mig_uuids.insert(format!("{}/{id}", gpu.uuid), instance_uuid.clone());
            }
        }
    }

    /// Labels the time series of each GPU and MIG instance with the number by which Slurm allocates it.
    fn add_slurm_numbers(&mut self, gpus: &[Gpu], recorder: &mut Recorder) {
        let order = *self.slurm_order.get_or_insert_with(slurm_gpus::order_of_installed_release);
        let numbers = slurm_gpus::numbers_by_uuid(gpus, order);
        for (key, series) in &mut recorder.chunk().series {
            series.slurm_number = numbers.get(&key.id).copied();
        }
    }

    fn record_xid_events(&self, recorder: &mut Recorder) {
        let Some(xid_events) = &self.xid_events else { return };
        for _ in 0..MAX_EVENTS {
            let Ok(event) = xid_events.wait(0) else { break };
            let code = match event.event_data {
                Some(XidError::Value(code)) => code.to_string(),
                _ => "of unknown kind".into(),
            };
            let text = format!("XID {code} on {}", event.device.uuid().unwrap_or_default());
            recorder.event(recorder.at, EventKind::Xid, None, &text);
        }
    }
}

/// Records the memory of each of a GPU's MIG instances. Returns the instances' UUIDs.
fn record_mig_instances(device: &Device, recorder: &mut Recorder) -> Vec<String> {
    let mut uuids = Vec::new();
    for index in 0..device.mig_device_count().unwrap_or(0) {
        let Ok(instance) = device.mig_device_by_index(index) else { continue };
        let Ok(uuid) = instance.uuid() else { continue };
        let memory = instance.memory_info().ok();
        let series = recorder.gauge(device_key("gpu_memory", &uuid), memory.as_ref().map(|memory| memory.used as f64));
        series.limit = memory.map(|memory| memory.total as f64);
        uuids.push(uuid);
    }
    uuids
}

/// Loads NVML from `library` or from its default path. Returns `None` if the host has no NVIDIA driver.
fn load_nvml(library: Option<&Path>) -> Result<Option<Nvml>, NvmlError> {
    let result = match library {
        Some(path) => Nvml::builder().lib_path(path.as_os_str()).init(),
        None => Nvml::init(),
    };
    match result {
        Ok(nvml) => Ok(Some(nvml)),
        Err(NvmlError::LibloadingError(_)) if library.is_none() => Ok(None),
        // Nodes without a GPU often run the same image as the GPU nodes, which has the library.
        Err(NvmlError::DriverNotLoaded | NvmlError::LibraryNotFound) => Ok(None),
        Err(error) => Err(error),
    }
}

pub fn probe(root: PathBuf, library: Option<PathBuf>, by_device_file: bool) -> Probe {
    let mut driver = None;
    Box::new(move |recorder| {
        // Loading is tried at each sample, because the driver may be loaded after the sampler has started.
        if driver.is_none() {
            driver = load_nvml(library.as_deref())?.map(|nvml| Driver::new(nvml, root.clone(), by_device_file));
        }
        match &mut driver {
            Some(driver) => driver.sample(recorder),
            None => Ok(()),
        }
    })
}
