//! Processors, memory, load and pressure.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::Context;
use gridscope_schema::series::{Part, TimeSeriesKey};
use procfs::{FromRead, LoadAverage};

use super::probe::{Probe, Readings, member, number, read};

/// Ticks in user, system, I/O wait and idle. A guest's time is inside user already, and stolen time was not ours.
fn ticks(line: &str) -> Option<(&str, [u64; 4])> {
    let mut words = line.strip_prefix("cpu")?.split(' ');
    let id = words.next()?;
    let counts: Vec<u64> =
        words.filter(|word| !word.is_empty()).take(7).map(|word| word.parse().ok()).collect::<Option<_>>()?;
    let [user, nice, system, idle, wait, interrupts, soft] = counts[..] else { return None };
    Some((id, [user.saturating_add(nice), system.saturating_add(interrupts).saturating_add(soft), wait, idle]))
}

/// In percent. I/O wait may fall by itself; anything else falls only at a reset.
fn shares(before: [u64; 4], now: [u64; 4]) -> Option<[f64; 4]> {
    let rise = |part: usize| now[part].checked_sub(before[part]).map(|rise| rise as f64);
    let rises = [rise(0)?, rise(1)?, rise(2).unwrap_or(0.0), rise(3)?];
    let all: f64 = rises.iter().sum();
    (all > 0.0).then(|| rises.map(|rise| rise * 100.0 / all))
}

/// It reads `/proc/stat` by line, as cores that are offline leave holes in the numbers.
pub fn cpu(root: PathBuf) -> Probe {
    let (mut before, mut model) = (HashMap::<String, [u64; 4]>::new(), None);
    Box::new(move |readings| {
        let stat = read(root.join("proc/stat"))?.context("there is no /proc/stat")?;
        let now: HashMap<String, [u64; 4]> =
            stat.lines().filter_map(ticks).map(|(id, ticks)| (id.into(), ticks)).collect();
        anyhow::ensure!(now.len() > 1, "/proc/stat lists no processors");
        for (id, shares) in now.iter().filter_map(|(id, now)| Some((id, shares(*before.get(id)?, *now)))) {
            let used = shares.map(|[user, system, ..]| (user + system).min(100.0));
            readings
                .level(TimeSeriesKey::new("cpu_used", if id.is_empty() { Part::Node } else { Part::Core }, id), used);
            for (place, metric) in
                ["cpu_user", "cpu_system", "cpu_iowait"].into_iter().enumerate().filter(|_| id.is_empty())
            {
                readings.level(TimeSeriesKey::new(metric, Part::Node, ""), shares.map(|shares| shares[place]));
            }
        }
        before = now;
        if let Some(count) = member(&stat, "ctxt") {
            readings.rate(TimeSeriesKey::new("context_switches", Part::Node, ""), count, 1.0);
        }
        if let Some(count) = member(&stat, "procs_running") {
            readings.of_node("running_tasks", count as f64);
        }
        let (processor, sockets) = model.get_or_insert_with(|| {
            let info = read(root.join("proc/cpuinfo")).ok().flatten().unwrap_or_default();
            let values = |name| {
                info.lines().filter_map(move |line| Some(line.strip_prefix(name)?.split_once(':')?.1.trim().to_owned()))
            };
            (values("model name").next(), BTreeSet::from_iter(values("physical id")).len() as u32)
        });
        let hardware = &mut readings.found.hardware;
        (hardware.cpus, hardware.processor) = (Some(before.len() as u32 - 1), processor.clone());
        hardware.sockets = Some(*sockets).filter(|count| *count > 0);

        let frequency =
            |core: &str, file| number(root.join(format!("sys/devices/system/cpu/cpu{core}/cpufreq/{file}")));
        let Some(highest) = frequency("0", "cpuinfo_max_freq")? else { return Ok(()) };
        hardware.peaks.insert("cpu_frequency".into(), highest as f64 * 1000.0);
        for core in before.keys().filter(|id| !id.is_empty()) {
            let hertz = frequency(core, "scaling_cur_freq")?.map(|kilo| kilo as f64 * 1000.0);
            readings.level(TimeSeriesKey::new("cpu_frequency", Part::Core, core), hertz);
        }
        Ok(())
    })
}

pub fn memory(root: &Path, readings: &mut Readings) -> anyhow::Result<()> {
    let info = read(root.join("proc/meminfo"))?.unwrap_or_default();
    let [total, available] =
        ["MemTotal:", "MemAvailable:"].map(|name| member(&info, name).map(|kib| kib.saturating_mul(1024)));
    let (total, available) = total.zip(available).context("/proc/meminfo lacks MemTotal or MemAvailable")?;
    readings.of_node("memory_used", total.saturating_sub(available) as f64).limit = Some(total as f64);
    readings.found.hardware.memory_bytes = Some(total);
    if let Some(count) = member(&read(root.join("proc/vmstat"))?.unwrap_or_default(), "pgfault") {
        readings.rate(TimeSeriesKey::new("page_faults", Part::Node, ""), count, 1.0);
    }
    Ok(())
}

pub fn load(root: &Path, readings: &mut Readings) -> anyhow::Result<()> {
    readings.of_node("load", LoadAverage::from_file(root.join("proc/loadavg"))?.one.into());
    for resource in ["cpu", "memory", "io"] {
        let text = read(root.join("proc/pressure").join(resource))?.unwrap_or_default();
        if let Some(micros) =
            text.lines().find_map(|line| line.strip_prefix("some")?.rsplit_once("total=")?.1.parse().ok())
        {
            // The two clocks are read a moment apart.
            let track =
                readings.rate(TimeSeriesKey::new(&format!("pressure_{resource}"), Part::Node, ""), micros, 1e-4);
            track
                .into_iter()
                .flat_map(|track| &mut track.points)
                .for_each(|(_, value)| *value = value.map(|it| if it < 110.0 { it.min(100.0) } else { it }));
        }
    }
    Ok(())
}
