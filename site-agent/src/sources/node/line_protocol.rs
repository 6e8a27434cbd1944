//! Parses InfluxDB line protocol, as cc-metric-collector and a site's own commands write it.

use std::io;
use std::io::Read;
use std::process::Command;
use std::time::Duration;

use gridscope_runtime::format::counted;
use gridscope_runtime::text;
use gridscope_schema::series::{Part, TimeSeriesKey};
use gridscope_schema::{UnixSeconds, hostlist};
use influxdb_line_protocol::{FieldValue, ParsedLine, parse_lines};

use super::naming;
use super::naming::MetricMapping;
use super::probe::{Probe, ProbeOutput, THIS_HOST};
use crate::sources::commands;

/// The maximum size of one post, and of one command's output.
pub const MAX_INPUT_BYTES: usize = 8 << 20;
const MAX_LINE_BYTES: usize = 4096;
/// The maximum length of the name of a metric, a host or a device.
const MAX_NAME_BYTES: usize = 100;
const MAX_HOSTS: usize = 5000;
// How far a line's timestamp may be in the past and in the future.
const MAX_AGE_SECONDS: i64 = 7 * 86_400;
const MAX_LEAD_SECONDS: i64 = 600;
const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);

/// Converts a timestamp to seconds. Its magnitude shows whether it is in seconds or in milli-, micro- or nanoseconds.
fn to_seconds(mut timestamp: i64) -> UnixSeconds {
    while timestamp >= 100_000_000_000 {
        timestamp /= 1000;
    }
    timestamp
}

fn tag_value<'a>(line: &'a ParsedLine, name: &str) -> Option<&'a str> {
    line.tag_value(name).map(|value| value.as_str())
}

/// What a line measures, before the metric's name is translated.
struct ExternalKey<'a> {
    name: &'a str,
    part: Part,
    id: String,
}

impl<'a> ExternalKey<'a> {
    fn from_line(line: &'a ParsedLine) -> ExternalKey<'a> {
        let tag = |name| tag_value(line, name);
        let name = line.series.measurement.as_str();
        if name == "rapl_average_power"
            && let Some(zone_id) = tag("id")
        {
            let zone_name = tag("sub_zone_name").or(tag("zone_name")).unwrap_or_default();
            return ExternalKey::from_rapl_zone(name, zone_id, zone_name);
        }
        let (part, id) = naming::translate_scope(tag("type").unwrap_or("node"), tag("type-id"));
        let Some(device) = tag("stype-id").or(tag("device")).or(tag("filesystem")) else {
            return ExternalKey { name, part, id };
        };
        let mig_prefix = if tag("stype") == Some("mig") { "mig " } else { "" };
        let port_suffix = tag("port").map(|port| format!("/{port}")).unwrap_or_default();
        let device_id = format!("{id} {mig_prefix}{device}{port_suffix}");
        ExternalKey { name, part: Part::Device, id: device_id.trim().into() }
    }

    /// Returns the key for a RAPL zone. cc-metric-collector sends all zones under one name, with ids such as `1:0`.
    fn from_rapl_zone(name: &'a str, zone_id: &str, zone_name: &str) -> ExternalKey<'a> {
        let socket = zone_id.split(':').next().unwrap_or(zone_id);
        if zone_name.starts_with("package") {
            ExternalKey { name: "pwr_pkg", part: Part::Socket, id: socket.into() }
        } else if zone_name == "dram" {
            ExternalKey { name: "pwr_dram", part: Part::Socket, id: socket.into() }
        } else {
            ExternalKey { name, part: Part::Device, id: format!("{zone_id} {zone_name}") }
        }
    }
}

fn numeric_value(line: &ParsedLine) -> Option<f64> {
    match line.field_value("value")? {
        FieldValue::F64(value) => Some(*value),
        FieldValue::I64(value) => Some(*value as f64),
        FieldValue::U64(value) => Some(*value as f64),
        _ => None,
    }
}

fn validate_names(key: &ExternalKey, host: &str) -> Result<(), String> {
    if host != THIS_HOST && hostlist::short_name(host).trim().is_empty() {
        return Err("its host has no name".into());
    }
    if [key.name, host, &key.id].iter().any(|name| name.len() > MAX_NAME_BYTES || name.contains(char::is_control)) {
        return Err(format!("a name is longer than {MAX_NAME_BYTES} bytes, or has a control character"));
    }
    Ok(())
}

/// Adds one line's value to `output`, or returns why the line is skipped. Empty lines and comments add nothing.
fn add_line(line: &str, mapping: &MetricMapping, now: UnixSeconds, output: &mut ProbeOutput) -> Result<(), String> {
    if line.len() > MAX_LINE_BYTES {
        return Err(format!("it is longer than {MAX_LINE_BYTES} bytes"));
    }
    let line = match parse_lines(line).next() {
        Some(Ok(line)) => line,
        Some(Err(_)) => return Err("it is not line protocol".into()),
        None => return Ok(()),
    };
    let value = numeric_value(&line).ok_or("it has no number called `value`")?;
    let at = line.timestamp.map_or(now, to_seconds);
    if !(now - MAX_AGE_SECONDS..now + MAX_LEAD_SECONDS).contains(&at) {
        return Err("its time is not within the last week".into());
    }
    let key = ExternalKey::from_line(&line);
    let host = tag_value(&line, "hostname").or(tag_value(&line, "host")).unwrap_or(THIS_HOST);
    validate_names(&key, host)?;
    if output.hosts.len() >= MAX_HOSTS && !output.hosts.contains_key(host) {
        return Err(format!("there are more than {MAX_HOSTS} hosts"));
    }

    let unit = tag_value(&line, "unit").map(|label| naming::corrected_unit(key.name, label));
    let (metric, factor) = mapping.translate(key.name, unit);
    let mut gpu_index = None;
    if key.part == Part::Gpu {
        gpu_index = key.id.parse().ok();
        if gpu_index.is_none() {
            output.add_note("a GPU's type-id is not its number, so Slurm's jobs do not get its readings".into());
        }
    }
    let chunk = output.hosts.entry(host.into()).or_default();
    let series = chunk.add(TimeSeriesKey::new(&metric, key.part, key.id), at, Some(value * factor));
    series.index = gpu_index;
    series.is_external = true;
    if let Some(note) = mapping.unknown_unit_note(key.name, unit) {
        output.add_note(note);
    }
    Ok(())
}

/// Adds the values of all valid lines to `output`. If lines were skipped, returns a message that counts them and gives
/// the reason for the first.
pub fn add_lines(input: &[u8], mapping: &MetricMapping, now: UnixSeconds, output: &mut ProbeOutput) -> Option<String> {
    let mut skipped_count = 0;
    let mut first_problem = None;
    for (index, line) in text::decode(input).lines().enumerate() {
        if let Err(problem) = add_line(line.trim(), mapping, now, output) {
            skipped_count += 1;
            first_problem.get_or_insert_with(|| format!("line {}: {problem}", index + 1));
        }
    }
    first_problem.map(|problem| format!("skipped {}; {problem}", counted(skipped_count, "line")))
}

/// Returns a probe that runs a command and parses its output. `command_line` holds the program and its arguments.
pub fn command_probe(command_line: Vec<String>, mapping: MetricMapping) -> Probe {
    Box::new(move |recorder| {
        let mut stdout = run_command(&command_line)?;
        if stdout.len() > MAX_INPUT_BYTES {
            let last_line_end = stdout.iter().rposition(|byte| *byte == b'\n').unwrap_or(0);
            stdout.truncate(last_line_end);
            recorder.output.add_note(format!("its output is left out from {} MiB on", MAX_INPUT_BYTES >> 20));
        }
        match add_lines(&stdout, &mapping, recorder.at, &mut recorder.output) {
            Some(problem) => anyhow::bail!(problem),
            None => Ok(()),
        }
    })
}

/// Runs a command, and returns its output up to one byte more than [`MAX_INPUT_BYTES`].
fn run_command(command_line: &[String]) -> anyhow::Result<Vec<u8>> {
    let mut command = Command::new(&command_line[0]);
    command.args(&command_line[1..]);
    let mut bytes = Vec::new();
    commands::run_command("the command", command, COMMAND_TIMEOUT, |stdout| {
        stdout.by_ref().take(MAX_INPUT_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        // The rest is read and discarded. Otherwise the command would die of SIGPIPE, and count as failed.
        io::copy(stdout, &mut io::sink())
    })??;
    Ok(bytes)
}
