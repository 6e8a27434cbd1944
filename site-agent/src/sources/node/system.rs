//! Measures the processors, memory, load average and pressure stall information.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::Context;
use gridscope_schema::series::{Part, TimeSeriesKey};
use procfs::{FromRead, LoadAverage};

use super::kernel_files::{number_for_key, read_if_present, read_number};
use super::probe::{Probe, Recorder, node_key};

/// The id of the line `cpu` in `/proc/stat`, which sums all cores. The other lines have the core's number as their id.
const ALL_CORES: &str = "";
/// The highest pressure that is rounded down to 100%. Pressure can exceed 100% because the counter and the clock are
/// read a moment apart.
const MAX_PRESSURE_OVERSHOOT_PERCENT: f64 = 110.0;

/// The clock ticks that a core has spent in each state since boot.
struct CpuTicks {
    user: u64,
    system: u64,
    iowait: u64,
    idle: u64,
}

/// The percentage of an interval that a core spent in each state.
#[derive(Clone, Copy)]
struct CpuPercentages {
    user: f64,
    system: f64,
    iowait: f64,
}

/// Parses a `cpu` line of `/proc/stat` into its id and its ticks.
///
/// The later columns are ignored: guest time is already part of user time, and stolen time was not this host's.
fn parse_cpu_line(line: &str) -> Option<(String, CpuTicks)> {
    let mut words = line.strip_prefix("cpu")?.split(' ');
    let id = words.next()?;
    let columns: Vec<u64> =
        words.filter(|word| !word.is_empty()).take(7).map(|word| word.parse().ok()).collect::<Option<_>>()?;
    let [user, nice, system, idle, iowait, irq, softirq] = columns[..] else { return None };
    let ticks = CpuTicks {
        user: user.saturating_add(nice),
        system: system.saturating_add(irq).saturating_add(softirq),
        iowait,
        idle,
    };
    Some((id.into(), ticks))
}

impl CpuTicks {
    /// Returns the percentages since `previous`, or `None` if no time has passed or the counters were reset.
    fn percentages_since(&self, previous: &CpuTicks) -> Option<CpuPercentages> {
        let user = self.user.checked_sub(previous.user)? as f64;
        let system = self.system.checked_sub(previous.system)? as f64;
        // Unlike the other counters, I/O wait can fall without a reset.
        let iowait = self.iowait.saturating_sub(previous.iowait) as f64;
        let idle = self.idle.checked_sub(previous.idle)? as f64;
        let total = user + system + iowait + idle;
        let percent = |ticks: f64| ticks * 100.0 / total;
        (total > 0.0).then(|| CpuPercentages { user: percent(user), system: percent(system), iowait: percent(iowait) })
    }
}

/// The facts from `/proc/cpuinfo`, which is read only once.
struct CpuInfo {
    model: Option<String>,
    sockets: Option<u32>,
}

impl CpuInfo {
    fn read(root: &Path) -> CpuInfo {
        let content = read_if_present(root.join("proc/cpuinfo")).ok().flatten().unwrap_or_default();
        let values = |key| {
            content.lines().filter_map(move |line| {
                let (_, value) = line.strip_prefix(key)?.split_once(':')?;
                Some(value.trim())
            })
        };
        let socket_ids: BTreeSet<&str> = values("physical id").collect();
        let model = values("model name").next().map(String::from);
        CpuInfo { model, sockets: (!socket_ids.is_empty()).then_some(socket_ids.len() as u32) }
    }
}

struct CpuProbe {
    root: PathBuf,
    /// The ticks at the latest sample, by the id in `/proc/stat`. Offline cores leave holes in the numbers.
    ticks: HashMap<String, CpuTicks>,
    info: Option<CpuInfo>,
}

impl CpuProbe {
    fn sample(&mut self, recorder: &mut Recorder) -> anyhow::Result<()> {
        let stat = read_if_present(self.root.join("proc/stat"))?.context("there is no /proc/stat")?;
        let current_ticks: HashMap<String, CpuTicks> = stat.lines().filter_map(parse_cpu_line).collect();
        anyhow::ensure!(current_ticks.len() > 1, "/proc/stat lists no processors");
        for (id, ticks) in &current_ticks {
            if let Some(previous) = self.ticks.get(id) {
                record_cpu_use(id, ticks.percentages_since(previous), recorder);
            }
        }
        self.ticks = current_ticks;
        if let Some(count) = number_for_key(&stat, "ctxt") {
            recorder.rate(node_key("context_switches"), count, 1.0);
        }
        if let Some(count) = number_for_key(&stat, "procs_running") {
            recorder.node_gauge("running_tasks", count as f64);
        }

        let info = self.info.get_or_insert_with(|| CpuInfo::read(&self.root));
        let hardware = &mut recorder.output.hardware;
        // One of the lines is the sum of all cores.
        hardware.cpus = Some(self.ticks.len() as u32 - 1);
        hardware.processor = info.model.clone();
        hardware.sockets = info.sockets;
        self.record_frequencies(recorder)
    }

    fn record_frequencies(&self, recorder: &mut Recorder) -> anyhow::Result<()> {
        let Some(max_hertz) = self.read_hertz("0", "cpuinfo_max_freq")? else { return Ok(()) };
        recorder.output.hardware.peaks.insert("cpu_frequency".into(), max_hertz);
        for core in self.ticks.keys().filter(|id| *id != ALL_CORES) {
            let hertz = self.read_hertz(core, "scaling_cur_freq")?;
            recorder.gauge(TimeSeriesKey::new("cpu_frequency", Part::Core, core), hertz);
        }
        Ok(())
    }

    fn read_hertz(&self, core: &str, file: &str) -> anyhow::Result<Option<f64>> {
        let kilohertz = read_number(self.root.join(format!("sys/devices/system/cpu/cpu{core}/cpufreq/{file}")))?;
        Ok(kilohertz.map(|kilohertz| kilohertz as f64 * 1000.0))
    }
}

/// Records the use of one core, or of [`ALL_CORES`]. Only the latter is broken down by state.
fn record_cpu_use(id: &str, percentages: Option<CpuPercentages>, recorder: &mut Recorder) {
    let used = percentages.map(|percent| (percent.user + percent.system).min(100.0));
    if id == ALL_CORES {
        recorder.gauge(node_key("cpu_used"), used);
        recorder.gauge(node_key("cpu_user"), percentages.map(|percent| percent.user));
        recorder.gauge(node_key("cpu_system"), percentages.map(|percent| percent.system));
        recorder.gauge(node_key("cpu_iowait"), percentages.map(|percent| percent.iowait));
    } else {
        recorder.gauge(TimeSeriesKey::new("cpu_used", Part::Core, id), used);
    }
}

pub fn cpu_probe(root: PathBuf) -> Probe {
    let mut probe = CpuProbe { root, ticks: HashMap::new(), info: None };
    Box::new(move |recorder| probe.sample(recorder))
}

/// Records the memory in use and the rate of page faults.
pub fn memory(root: &Path, recorder: &mut Recorder) -> anyhow::Result<()> {
    let meminfo = read_if_present(root.join("proc/meminfo"))?.unwrap_or_default();
    let bytes = |key| {
        let kib = number_for_key(&meminfo, key).context("/proc/meminfo lacks MemTotal or MemAvailable")?;
        anyhow::Ok(kib.saturating_mul(1024))
    };
    let total = bytes("MemTotal:")?;
    let available = bytes("MemAvailable:")?;
    let series = recorder.node_gauge("memory_used", total.saturating_sub(available) as f64);
    series.limit = Some(total as f64);
    recorder.output.hardware.memory_bytes = Some(total);

    let vmstat = read_if_present(root.join("proc/vmstat"))?.unwrap_or_default();
    if let Some(count) = number_for_key(&vmstat, "pgfault") {
        recorder.rate(node_key("page_faults"), count, 1.0);
    }
    Ok(())
}

/// Records the one-minute load average, and the percentage of time in which some task was stalled on each resource.
pub fn load(root: &Path, recorder: &mut Recorder) -> anyhow::Result<()> {
    let load_average = LoadAverage::from_file(root.join("proc/loadavg"))?;
    recorder.node_gauge("load", load_average.one.into());
    for resource in ["cpu", "memory", "io"] {
        let pressure = read_if_present(root.join("proc/pressure").join(resource))?.unwrap_or_default();
        let Some(microseconds) = pressure.lines().find_map(parse_stalled_microseconds) else { continue };
        let Some(series) = recorder.rate(node_key(&format!("pressure_{resource}")), microseconds, 1e-4) else {
            continue;
        };
        for (_, value) in &mut series.points {
            if let Some(percent) = value
                && *percent < MAX_PRESSURE_OVERSHOOT_PERCENT
            {
                *percent = percent.min(100.0);
            }
        }
    }
    Ok(())
}

/// Parses the total from the line `some avg10=... total=MICROSECONDS`.
fn parse_stalled_microseconds(line: &str) -> Option<u64> {
    let (_, total) = line.strip_prefix("some")?.rsplit_once("total=")?;
    total.parse().ok()
}
