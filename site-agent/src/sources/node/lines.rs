//! InfluxDB's line protocol, as cc-metric-collector and a site's own commands write it.

use std::io::Read;
use std::process::Command;
use std::time::Duration;

use gridscope_runtime::format::counted;
use gridscope_schema::series::{Part, TimeSeriesKey};
use gridscope_schema::{UnixSeconds, hostlist};
use influxdb_line_protocol::{FieldValue, ParsedLine, parse_lines};

use super::naming;
use super::naming::Naming;
use super::probe::{Findings, Probe};
use crate::sources::commands;

pub const MAX_BYTES: usize = 8 << 20;
const LINE_BYTES: usize = 4096;
const NAME_BYTES: usize = 100;
const MAX_HOSTS: usize = 5000;
const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);
const WEEK: i64 = 7 * 86_400;

/// Its size tells seconds from milli-, micro- and nanoseconds.
fn seconds(stamp: i64) -> UnixSeconds {
    std::iter::successors(Some(stamp), |stamp| Some(stamp / 1000))
        .find(|stamp| *stamp < 100_000_000_000)
        .unwrap_or(stamp)
}

/// The other collector's name for the metric, and what the reading is of.
fn subject<'a>(line: &'a ParsedLine) -> (&'a str, Part, String) {
    let tag = |name| line.tag_value(name).map(|value| value.as_str());
    let (name, (part, id)) =
        (line.series.measurement.as_str(), naming::part(tag("type").unwrap_or("node"), tag("type-id")));
    if let ("rapl_average_power", Some(id)) = (name, tag("id")) {
        let socket = id.split(':').next().unwrap_or(id).into();
        return match tag("sub_zone_name").or(tag("zone_name")).unwrap_or_default() {
            zone if zone.starts_with("package") => ("pwr_pkg", Part::Socket, socket),
            "dram" => ("pwr_dram", Part::Socket, socket),
            zone => (name, Part::Device, format!("{id} {zone}")),
        };
    }
    let Some(device) = tag("stype-id").or(tag("device")).or(tag("filesystem")) else { return (name, part, id) };
    let kind = if tag("stype") == Some("mig") { "mig " } else { "" };
    let port = tag("port").map(|port| format!("/{port}")).unwrap_or_default();
    (name, Part::Device, format!("{id} {kind}{device}{port}").trim().into())
}

fn take(line: &str, naming: &Naming, now: UnixSeconds, found: &mut Findings) -> Result<(), String> {
    if line.len() > LINE_BYTES {
        return Err(format!("it is longer than {LINE_BYTES} bytes"));
    }
    let Some(line) = parse_lines(line).next().transpose().map_err(|_| "it is not line protocol")? else {
        return Ok(());
    };
    let tag = |name| line.tag_value(name).map(|value| value.as_str());
    let value = match line.field_value("value") {
        Some(FieldValue::F64(value)) => *value,
        Some(FieldValue::I64(value)) => *value as f64,
        Some(FieldValue::U64(value)) => *value as f64,
        _ => return Err("it has no number called `value`".into()),
    };
    let at = Some(line.timestamp.map_or(now, seconds))
        .filter(|at| (now - WEEK..now + 600).contains(at))
        .ok_or("its time is not within the last week")?;
    let ((name, part, id), host) = (subject(&line), tag("hostname").or(tag("host")).unwrap_or_default());
    if !host.is_empty() && hostlist::short_name(host).trim().is_empty() {
        return Err("its host has no name".into());
    }
    if [name, host, &id].iter().any(|name| name.len() > NAME_BYTES || name.contains(char::is_control)) {
        return Err(format!("a name is longer than {NAME_BYTES} bytes, or has a control character"));
    }
    if found.hosts.len() >= MAX_HOSTS && !found.hosts.contains_key(host) {
        return Err(format!("there are more than {MAX_HOSTS} hosts"));
    }
    let unit = tag("unit").map(|label| naming::true_unit(name, label));
    let ((metric, scale), index) = (naming.metric(name, unit), id.parse().ok().filter(|_| part == Part::Gpu));
    if part == Part::Gpu && index.is_none() {
        found.note("a GPU's type-id is not its number, so Slurm's jobs do not get its readings".into());
    }
    let track =
        found.hosts.entry(host.into()).or_default().add(TimeSeriesKey::new(&metric, part, id), at, Some(value * scale));
    (track.index, track.is_second_hand) = (index, true);
    naming.doubt(name, unit).into_iter().for_each(|doubt| found.note(doubt));
    Ok(())
}

/// Returns how many lines were skipped, and why the first was.
pub fn read(bytes: &[u8], naming: &Naming, now: UnixSeconds, found: &mut Findings) -> Option<String> {
    let text = String::from_utf8_lossy(bytes);
    let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines());
    let mut problems = lines.filter_map(|(number, line)| Some((number, take(line.trim(), naming, now, found).err()?)));
    let (number, first) = problems.next()?;
    Some(format!("skipped {}; line {number}: {first}", counted(1 + problems.count() as u64, "line")))
}

pub fn command(words: Vec<String>, naming: Naming) -> Probe {
    Box::new(move |readings| {
        let (mut command, mut output) = (Command::new(&words[0]), Vec::new());
        command.args(&words[1..]);
        commands::run_prepared("the command", command, COMMAND_TIMEOUT, |out| {
            Read::take(&mut *out, MAX_BYTES as u64 + 1).read_to_end(&mut output)?;
            // It would otherwise die of the closed pipe, and so count as failed.
            std::io::copy(out, &mut std::io::sink())
        })??;
        if output.len() > MAX_BYTES {
            output.truncate(output.iter().rposition(|byte| *byte == b'\n').unwrap_or(0));
            readings.found.note(format!("its output is left out from {} MiB on", MAX_BYTES >> 20));
        }
        read(&output, &naming, readings.at, &mut readings.found)
            .map_or(Ok(()), |problem| Err(anyhow::Error::msg(problem)))
    })
}
