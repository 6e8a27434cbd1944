//! Reads a CSV of readings: LDMS's columns, our metrics' names as columns, or the CSV of a job's report.

use std::collections::{BTreeMap, BTreeSet};

use gridscope_runtime::format::counted;
use gridscope_schema::metrics;

use crate::signals::{Points, step};
use crate::{Readings, Signal};

pub const MAX_ROWS: usize = 2_000_000;
const MAX_NODES: usize = 1000;
/// The header may have this many lines above it.
const MAX_TITLES: usize = 50;
const LONGEST_LINE: usize = 256 << 10;
const TIMES: [&str; 6] = ["time", "timestamp", "to", "until", "end", "seconds"];
const NODES: [&str; 7] = ["host", "hostname", "node", "producername", "component_id", "compid", "line"];
const SAMPLERS: [&str; 3] = ["meminfo", "vmstat", "procstat"];
/// LDMS's ticks, of which the first two are the programs' and the third is the kernel's.
const TICKS: [&str; 7] = ["user", "nice", "sys", "idle", "iowait", "irq", "softirq"];
const LDMS: [&str; 5] = ["memtotal", "memavailable", "pgfault", "context_switches", "procs_running"];
const OTHER_KNOWN: [&str; 6] = ["threads", "job_memory", "time_usec", "job_id", "app_id", "cores_up"];

pub struct Table {
    pub nodes: Vec<Readings>,
    /// What is missing, unknown or unreadable, though the rest has been read.
    pub notes: Vec<String>,
}

/// `meminfo.MemTotal`, `MemTotal::meminfo` and `MemTotal` are one column. Also says whether it named a sampler.
fn plain(name: &str) -> (String, bool) {
    let name = name.trim().trim_start_matches('#').trim().to_lowercase();
    let without =
        |sampler: &&str| name.strip_prefix(&format!("{sampler}.")).or(name.strip_suffix(&format!("::{sampler}")));
    SAMPLERS.iter().find_map(without).map_or((name.clone(), false), |bare| (bare.into(), true))
}

fn is_read(name: &str) -> bool {
    TICKS.contains(&name)
        || LDMS.contains(&name)
        || OTHER_KNOWN[..2].contains(&name)
        || Signal::ALL.iter().any(|it| it.metric() == name)
}

fn listed(names: &[&str]) -> String {
    let shown = Vec::from_iter(
        names.iter().take(12).map(|name| name.chars().filter(|c| !c.is_control()).take(40).collect::<String>()),
    );
    shown.join(", ") + &if names.len() > 12 { format!(" and {} more", names.len() - 12) } else { String::new() }
}

/// Rows below a header, each with its line.
pub struct Sheet<'a> {
    pub header: Vec<String>,
    reader: csv::Reader<&'a [u8]>,
    lines_above: u64,
    has_decimal_comma: bool,
}

impl<'a> Sheet<'a> {
    /// The header is the line, near the top, and with whichever separator, that has the most names that `is_known`.
    pub fn find(text: &'a str, is_known: impl Fn(&str) -> bool) -> Result<Sheet<'a>, String> {
        let (text, mut offset) = (text.trim_start_matches('\u{feff}'), 0);
        if let Some(line) = text.split('\n').position(|line| line.split('\r').any(|it| it.len() > LONGEST_LINE)) {
            return Err(format!("line {}: it is longer than {} KiB", line + 1, LONGEST_LINE >> 10));
        }
        let mut best: Option<((usize, bool), usize, u8)> = None;
        for (number, line) in text.split_inclusive(['\n', '\r']).take(2 * MAX_TITLES).enumerate() {
            for separator in [b',', b';', b'\t', b'|', b' '] {
                let cells = line.split(char::from(separator));
                let known = cells.clone().filter(|cell| is_known(&plain(cell.trim().trim_matches('"')).0)).count();
                let rank = (known, cells.count() > 1 && separator != b' ');
                if best.is_none_or(|(most, ..)| rank > most) && (number == 0 || !line.trim().is_empty()) {
                    best = Some((rank, offset, separator));
                }
            }
            offset += line.len();
        }
        let (_, offset, separator) = best.filter(|_| !text.trim().is_empty()).ok_or("it is empty")?;
        let mut builder = csv::ReaderBuilder::new();
        let mut reader = builder.delimiter(separator).flexible(true).from_reader(&text.as_bytes()[offset..]);
        let header =
            reader.headers().map_err(|error| error.to_string())?.iter().map(|name| name.trim().into()).collect();
        Ok(Sheet {
            header,
            reader,
            lines_above: text[..offset].matches('\n').count() as u64,
            has_decimal_comma: separator != b',',
        })
    }

    pub fn column(&self, names: &[&str]) -> Option<usize> {
        names.iter().find_map(|name| self.header.iter().position(|it| plain(it).0 == *name))
    }

    /// Returns the row's line. Blank rows, and repeats of the header, are passed over.
    pub fn next_row(&mut self, row: &mut csv::StringRecord) -> Option<u64> {
        while self.reader.read_record(row).ok()? {
            if !row.iter().all(|cell| cell.trim().is_empty()) && !row.iter().map(str::trim).eq(&self.header) {
                return Some(self.lines_above + row.position().map_or(0, csv::Position::line));
            }
        }
        None
    }

    /// `Ok(None)` where no value is given.
    pub fn number(&self, cell: &str) -> Result<Option<f64>, String> {
        let cell = cell.trim();
        let parsed =
            cell.parse().ok().or_else(|| cell.replace(',', ".").parse().ok().filter(|_| self.has_decimal_comma));
        match parsed.filter(|number: &f64| number.abs() < 1e21) {
            None if !["", "-", "na", "n/a", "nan", "null", "none"].contains(&cell.to_lowercase().as_str()) => {
                Err(format!("{:?} is no number", cell.chars().take(30).collect::<String>()))
            }
            number => Ok(number),
        }
    }

    /// Seconds, or Unix time in a smaller unit, or a date. One without a zone is taken as UTC.
    pub fn time(&self, cell: &str) -> Result<f64, String> {
        if let Ok(number) = self.number(cell) {
            let unit = |number: f64| [1e9, 1e6, 1e3].into_iter().find(|unit| number >= 1e8 * unit).unwrap_or(1.0);
            return number.map(|number| number / unit(number)).ok_or_else(|| "the time is missing".into());
        }
        let cell = cell.trim().trim_end_matches(" UTC");
        let spelled = ["%Y/%m/%d %H:%M:%S%.f", "%d.%m.%Y %H:%M:%S%.f", "%d %b %Y %H:%M:%S%.f"];
        let civil = || {
            cell.parse().ok().or_else(|| spelled.iter().find_map(|it| jiff::civil::DateTime::strptime(it, cell).ok()))
        };
        let at = cell.parse().ok().or_else(|| jiff::tz::Offset::UTC.to_timestamp(civil()?).ok());
        at.map(|at: jiff::Timestamp| at.as_millisecond() as f64 / 1000.0).ok_or_else(|| {
            let doubt = if cell.contains('/') { ", as day and month could be either way round" } else { "" };
            format!(
                "{:?} is no time{doubt}: write seconds, or 2026-12-25 14:10:00",
                cell.chars().take(30).collect::<String>()
            )
        })
    }
}

/// From 1995 to 2064, as a spreadsheet counts days.
const SERIAL_DATES: std::ops::Range<f64> = 35_000.0..60_000.0;

/// One node's, by column.
type Columns = BTreeMap<String, Points>;

/// A counter that falls has been reset, which gives a gap.
fn rates(counts: &Points) -> Points {
    let rate = |pair: &[(f64, f64)]| {
        (pair[1].1 >= pair[0].1).then(|| (pair[1].0, (pair[1].1 - pair[0].1) / (pair[1].0 - pair[0].0)))
    };
    let mut rates = Points::from_iter(counts.windows(2).filter_map(rate));
    // The first reading has no rate of its own.
    rates.splice(..0, counts.first().zip(rates.first()).map(|(first, second)| (first.0, second.1)));
    rates
}

fn at(points: &Points, time: f64) -> Option<f64> {
    points.binary_search_by(|point| point.0.total_cmp(&time)).ok().map(|place| points[place].1)
}

fn readings(node: Option<String>, mut columns: Columns, is_ldms: bool) -> Readings {
    for points in columns.values_mut() {
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        points.dedup_by(|later, first| later.0 - first.0 < 1e-3);
    }
    let mut own = |name: &str| columns.remove(name).filter(|points| !points.is_empty());
    let (mut signals, mut threads) = (BTreeMap::new(), own("threads").map(|points| points[0].1));
    signals.extend(own("job_memory").map(|points| (Signal::Memory, points)));
    signals.extend(Signal::ALL.into_iter().filter_map(|signal| Some((signal, own(signal.metric())?))));
    if is_ldms {
        signals.entry(Signal::Switches).and_modify(|counts| *counts = rates(counts));
    }
    signals.extend(own("pgfault").map(|counts| (Signal::Faults, rates(&counts))));
    signals.extend(own("procs_running").map(|points| (Signal::Running, points)));
    if let Some((total, available)) = own("memtotal").zip(own("memavailable")) {
        signals.insert(
            Signal::Memory,
            available.iter().filter_map(|(time, kib)| Some((*time, 1024.0 * (at(&total, *time)? - kib)))).collect(),
        );
    }
    let ticks = TICKS.map(|name| own(name).map(|counts| rates(&counts)));
    if let [Some(user), _, Some(_), Some(_), ..] = &ticks {
        let sum = |parts: &[Option<Points>], time| parts.iter().flatten().map(|it| at(it, time)).sum::<Option<f64>>();
        let share = |parts: &[Option<Points>]| {
            Points::from_iter(
                user.iter()
                    .filter_map(|(time, _)| Some((*time, 100.0 * sum(parts, *time)? / sum(&ticks, *time)?.max(1.0)))),
            )
        };
        signals.extend([(Signal::User, share(&ticks[..2])), (Signal::System, share(&ticks[2..3]))]);
        // A hardware thread has 100 ticks a second.
        let mut totals = Vec::from_iter(user.iter().filter_map(|(time, _)| sum(&ticks, *time)));
        totals.sort_unstable_by(f64::total_cmp);
        threads = totals.get(totals.len() / 2).map(|all| (all / 100.0).round()).or(threads);
    }
    signals.retain(|_, points| step(points).is_some());
    Readings { node, signals, threads: threads.filter(|threads| *threads >= 1.0) }
}

/// The columns that are missing for the memory's anomalies, and for the CPUs'.
fn missing(has: impl Fn(&str) -> bool, is_ldms: bool) -> [Vec<&'static str>; 2] {
    let ldms: [&[&str]; 2] = [
        &["meminfo.MemTotal", "meminfo.MemAvailable"],
        &[
            "procstat.user",
            "procstat.sys",
            "procstat.idle",
            "procstat.context_switches",
            "procstat.procs_running",
            "vmstat.pgfault",
        ],
    ];
    let ours: [&[&str]; 2] =
        [&["memory_used"], &["cpu_user", "cpu_system", "page_faults", "context_switches", "running_tasks", "threads"]];
    let is_there = |name: &str| has(&plain(name).0) || (name == "memory_used" && has("job_memory"));
    (if is_ldms { ldms } else { ours }).map(|names| names.iter().copied().filter(|name| !is_there(name)).collect())
}

/// An error leaves out the file's name.
pub fn parse(text: &str) -> Result<Table, String> {
    let mut sheet =
        Sheet::find(text, |name| is_read(name) || TIMES.contains(&name) || ["metric", "mean"].contains(&name))?;
    let (header, node_column) = (sheet.header.clone(), sheet.column(&NODES));
    let (names, long) = (
        Vec::from_iter(header.iter().map(|name| plain(name))),
        sheet.column(&["metric"]).zip(sheet.column(&["mean", "value"])),
    );
    let is_ldms = names.iter().any(|(name, has_sampler)| {
        *has_sampler || ["memtotal", "memavailable", "procs_running", "sys"].contains(&name.as_str())
    });
    // Without their samplers' names, LDMS's many other columns cannot be told from a mistake.
    let is_known = |(name, has_sampler): &(String, bool)| {
        *has_sampler
            || is_read(name)
            || metrics::find(name).is_some()
            || [&TIMES[..], &NODES, &OTHER_KNOWN].concat().contains(&name.as_str())
    };
    let unknown = Vec::from_iter(
        header
            .iter()
            .zip(&names)
            .filter(|(_, it)| long.is_none() && !it.0.is_empty() && !is_known(it))
            .map(|(name, _)| name.as_str()),
    );
    let unknown = (!unknown.is_empty()).then(|| format!("unknown columns, which are not used: {}", listed(&unknown)));
    let with_unknown =
        |problem: String| unknown.iter().fold(problem, |problem, unknown| format!("{problem}; {unknown}"));
    let time_column = sheet.column(&TIMES).ok_or_else(|| with_unknown("the column time is missing".into()))?;
    let wanted = Vec::from_iter(
        names
            .iter()
            .enumerate()
            .filter(|(_, (name, _))| is_read(name))
            .map(|(place, (name, _))| (place, name.as_str())),
    );

    let (mut nodes, mut row, mut rows) = (BTreeMap::<Option<String>, Columns>::new(), csv::StringRecord::new(), 0);
    let (mut first_problem, mut problems) = (None, 0);
    let named_columns = header.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
    while let Some(line) = sheet.next_row(&mut row) {
        let mut note = |problem: String| {
            first_problem.get_or_insert(format!("line {line}: {problem}"));
            problems += 1;
        };
        rows += 1;
        if rows > MAX_ROWS || nodes.len() > MAX_NODES {
            return Err(format!("line {line}: a file has at most {MAX_ROWS} rows, and {MAX_NODES} nodes"));
        }
        let is_whole = row.len() >= named_columns && row.iter().skip(header.len()).all(|cell| cell.trim().is_empty());
        let whole = is_whole
            .then_some(())
            .ok_or_else(|| format!("it has {}, and the header {}", counted(row.len() as u64, "cell"), header.len()));
        let Some(time) = whole.and_then(|()| sheet.time(&row[time_column])).map_err(&mut note).ok() else { continue };
        let of_long = long.map(|(metric, value)| (value, row[metric].trim())).filter(|(_, name)| is_read(name));
        for (place, name) in wanted.iter().copied().chain(of_long) {
            if let Some(value) =
                sheet.number(&row[place]).map_err(|it| note(format!("{}: {it}", header[place]))).ok().flatten()
            {
                let columns =
                    nodes.entry(node_column.map(|it| row[it].trim().chars().take(100).collect())).or_default();
                columns.entry(name.into()).or_default().push((time, value));
            }
        }
    }
    let read = BTreeSet::from_iter(nodes.values().flat_map(Columns::keys).map(String::as_str));
    let [memory, cpu] =
        missing(|name| read.contains(name) || (nodes.is_empty() && wanted.iter().any(|it| it.1 == name)), is_ldms);
    if !memory.is_empty() && !cpu.is_empty() {
        let other = if is_ldms { "" } else { ", or LDMS's meminfo.MemTotal and meminfo.MemAvailable" };
        let first = first_problem.map(|first| format!("{first}; ")).unwrap_or_default();
        return Err(with_unknown(format!(
            "{first}columns are missing or empty: {}{other}; and for contention {}",
            listed(&memory),
            listed(&cpu)
        )));
    }
    let times = || nodes.values().flat_map(Columns::values).flatten().map(|(time, _)| *time);
    let (first, last) = (times().fold(f64::MAX, f64::min), times().fold(f64::MIN, f64::max));
    if SERIAL_DATES.contains(&first) && first < last && last - first < 31.0 && times().any(|time| time.fract() != 0.0) {
        return Err(format!(
            "the time {first} may be a spreadsheet's count of days: write seconds, or 2026-12-25 14:10:00"
        ));
    }
    let lack = |names: &[&str], what| {
        (!names.is_empty())
            .then(|| format!("{what} cannot be judged, as columns are missing or empty: {}", listed(names)))
    };
    let skipped = first_problem.map(|first| {
        if problems > 1 {
            format!("{first} ({problems} such places are taken as gaps)")
        } else {
            format!("{first} (taken as a gap)")
        }
    });
    let nodes = Vec::from_iter(
        nodes.into_iter().map(|(node, columns)| readings(node, columns, is_ldms)).filter(|it| !it.signals.is_empty()),
    );
    if nodes.is_empty() {
        return Err(skipped.map_or("it has fewer than two readings below its header".into(), |it| {
            format!("it has no readings that can be read: {it}")
        }));
    }
    Ok(Table {
        nodes,
        notes: [lack(&memory, "leak and memeater"), lack(&cpu, "dcopy and dial"), unknown, skipped]
            .into_iter()
            .flatten()
            .collect(),
    })
}
