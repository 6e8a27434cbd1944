//! The quantities that are read from a telemetry file, and the units that they may be given in.

const KIB: f64 = 1024.0;

/// A quantity that the reader takes from a file: one of gridscope's metrics, or one of LDMS's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Field {
    MemoryUsed,
    JobMemory,
    CpuUser,
    CpuSystem,
    PageFaults,
    RunningTasks,
    Threads,
    /// A rate in gridscope's files, and a counter in LDMS's.
    ContextSwitches,
    MemTotal,
    MemAvailable,
    PageFaultCounter,
    ProcsRunning,
    UserTicks,
    NiceTicks,
    SystemTicks,
    IdleTicks,
    IowaitTicks,
    IrqTicks,
    SoftirqTicks,
}

const NAMES: [(&str, Field); 19] = [
    ("memory_used", Field::MemoryUsed),
    ("job_memory", Field::JobMemory),
    ("cpu_user", Field::CpuUser),
    ("cpu_system", Field::CpuSystem),
    ("page_faults", Field::PageFaults),
    ("running_tasks", Field::RunningTasks),
    ("threads", Field::Threads),
    ("context_switches", Field::ContextSwitches),
    ("memtotal", Field::MemTotal),
    ("memavailable", Field::MemAvailable),
    ("pgfault", Field::PageFaultCounter),
    ("procs_running", Field::ProcsRunning),
    ("user", Field::UserTicks),
    ("nice", Field::NiceTicks),
    ("sys", Field::SystemTicks),
    ("idle", Field::IdleTicks),
    ("iowait", Field::IowaitTicks),
    ("irq", Field::IrqTicks),
    ("softirq", Field::SoftirqTicks),
];

/// LDMS's counters of CPU time, from `/proc/stat`.
pub const TICKS: [Field; 7] = [
    Field::UserTicks,
    Field::NiceTicks,
    Field::SystemTicks,
    Field::IdleTicks,
    Field::IowaitTicks,
    Field::IrqTicks,
    Field::SoftirqTicks,
];

fn bytes_per_unit(unit: &str) -> Option<f64> {
    match unit {
        "b" | "byte" | "bytes" => Some(1.0),
        "kb" => Some(1e3),
        "mb" => Some(1e6),
        "gb" => Some(1e9),
        "tb" => Some(1e12),
        "kib" => Some(KIB),
        "mib" => Some(KIB * KIB),
        "gib" => Some(KIB * KIB * KIB),
        "tib" => Some(KIB * KIB * KIB * KIB),
        _ => None,
    }
}

impl Field {
    /// Looks up a column's name, which must be in lower case and have no sampler or unit.
    pub fn from_name(name: &str) -> Option<Field> {
        NAMES.iter().find(|(known, _)| *known == name).map(|(_, field)| *field)
    }

    pub fn name(self) -> &'static str {
        NAMES.iter().find(|(_, field)| *field == self).map_or("", |(name, _)| name)
    }

    /// Returns the factor from `unit`, in lower case, to the field's usual unit. An empty unit is the usual one.
    ///
    /// The error says which units the field can have.
    pub fn unit_factor(self, unit: &str) -> Result<f64, &'static str> {
        const MEMORY_UNITS: &str = "its unit must be B, KiB, MiB, GiB, TiB, kB, MB, GB or TB";
        if unit.is_empty() {
            return Ok(1.0);
        }
        match (self, unit) {
            (Field::MemoryUsed | Field::JobMemory, _) => bytes_per_unit(unit).ok_or(MEMORY_UNITS),
            // `/proc/meminfo` writes "kB" for KiB.
            (Field::MemTotal | Field::MemAvailable, "kb") => Ok(1.0),
            (Field::MemTotal | Field::MemAvailable, _) => Ok(bytes_per_unit(unit).ok_or(MEMORY_UNITS)? / KIB),
            (Field::CpuUser | Field::CpuSystem, "%" | "percent") => Ok(1.0),
            (Field::CpuUser | Field::CpuSystem, _) => Err("its unit must be %"),
            (Field::PageFaults | Field::ContextSwitches, "1/s" | "/s") => Ok(1.0),
            (Field::PageFaults | Field::ContextSwitches, _) => Err("its unit must be 1/s"),
            _ => Err("it must be a count, without a unit"),
        }
    }
}

/// Returns the function that converts a time in `unit`, in lower case, to seconds.
pub fn time_conversion(unit: &str) -> Option<fn(f64) -> f64> {
    match unit {
        "ns" => Some(|time| time / 1e9),
        "us" | "µs" | "μs" => Some(|time| time / 1e6),
        "ms" => Some(|time| time / 1e3),
        "s" | "sec" | "seconds" => Some(|time| time),
        "min" | "minutes" => Some(|time| time * 60.0),
        "h" | "hours" => Some(|time| time * 3600.0),
        _ => None,
    }
}
