//! Reads the JSON of `sacct` and `squeue`, from release 21.08 on.
//!
//! Depending on the release, any number may be wrapped in an object, and any state may be a list.

use std::fmt;
use std::io::Read;

use gridscope_runtime::text;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::record::{Column, Record, Tool};

const NO_VAL: i64 = 4_294_967_294;

/// Columns whose values are taken from the JSON unchanged, each with the JSON pointer to its value.
type ColumnPointers = [(Column, &'static str)];

/// The columns that `sacct` and `squeue` have in the same place.
const COMMON_COLUMNS: &ColumnPointers = &[
    (Column::RawId, "/job_id"),
    (Column::Cluster, "/cluster"),
    (Column::Account, "/account"),
    (Column::Partition, "/partition"),
    (Column::Qos, "/qos"),
    (Column::Name, "/name"),
    (Column::NodeList, "/nodes"),
    (Column::SubmitLine, "/submit_line"),
];
const SQUEUE_COLUMNS: &ColumnPointers = &[
    (Column::User, "/user_name"),
    (Column::State, "/job_state"),
    (Column::Reason, "/state_reason"),
    (Column::Dependency, "/dependency"),
    (Column::Submit, "/submit_time"),
    (Column::Start, "/start_time"),
    (Column::End, "/end_time"),
    (Column::LimitMinutes, "/time_limit"),
    (Column::ReqTres, "/tres_req_str"),
    (Column::AllocTres, "/tres_alloc_str"),
    (Column::MemPerTres, "/memory_per_tres"),
    (Column::TresPerNode, "/tres_per_node"),
    (Column::WorkDir, "/current_working_directory"),
    (Column::StdOut, "/standard_output"),
    (Column::StdErr, "/standard_error"),
    (Column::Command, "/command"),
    (Column::Comment, "/comment"),
];
/// The columns that `sacct`'s jobs and steps have in the same place.
const SACCT_TIME_COLUMNS: &ColumnPointers =
    &[(Column::Start, "/time/start"), (Column::End, "/time/end"), (Column::ElapsedRaw, "/time/elapsed")];
const SACCT_JOB_COLUMNS: &ColumnPointers = &[
    (Column::User, "/user"),
    (Column::User, "/association/user"),
    (Column::Uid, "/user"),
    (Column::Reason, "/state/reason"),
    (Column::Submit, "/time/submission"),
    (Column::LimitMinutes, "/time/limit"),
    (Column::WorkDir, "/working_directory"),
    (Column::StdOut, "/stdout"),
    (Column::StdErr, "/stderr"),
    (Column::Comment, "/comment/job"),
];
const SACCT_STEP_COLUMNS: &ColumnPointers = &[
    (Column::Name, "/step/name"),
    (Column::State, "/state"),
    (Column::Nodes, "/nodes/count"),
    (Column::NodeList, "/nodes/range"),
];

/// Whether `start`, the first bytes of a file, is JSON from `sacct` or `squeue`.
pub fn is_job_listing(start: &[u8]) -> bool {
    let start = text::decode(start);
    if !start.trim_start().starts_with(['{', '[']) {
        return false;
    }
    let has_key = |key: &str| start.contains(&format!("\"{key}\""));
    let has_job =
        has_key("job_id") && ["job_state", "association", "derived_exit_code", "submission"].into_iter().any(has_key);
    has_job || ["jobs", "meta", "plugin"].into_iter().all(has_key)
}

/// Calls `visit` with the record of each job and step, until `visit` returns false.
///
/// The source may have several JSON documents in a row, and a document may be a single job.
pub fn read(source: impl Read, mut visit: impl FnMut(Record) -> bool) -> serde_json::Result<()> {
    let mut deserializer = serde_json::Deserializer::from_reader(source);
    loop {
        JobVisitor { visit: &mut visit }.deserialize(&mut deserializer)?;
        match deserializer.end() {
            // The "trailing characters" are the next document.
            Err(error) if error.is_syntax() => {}
            result => return result,
        }
    }
}

/// Deserializes one job at a time, as a month of jobs can be larger than memory.
struct JobVisitor<'a, F> {
    visit: &'a mut F,
}

impl<F: FnMut(Record) -> bool> JobVisitor<'_, F> {
    fn visit_job<E: Error>(&mut self, job: &Value) -> Result<(), E> {
        for record in job_records(job) {
            if !(self.visit)(record) {
                return Err(E::custom("reading was stopped"));
            }
        }
        Ok(())
    }
}

impl<'de, F: FnMut(Record) -> bool> DeserializeSeed<'de> for JobVisitor<'_, F> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de, F: FnMut(Record) -> bool> Visitor<'de> for JobVisitor<'_, F> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a list of jobs")
    }

    /// Visits an object that either has a list `jobs` or is a job.
    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<(), A::Error> {
        let mut other_members = Map::new();
        while let Some(key) = members.next_key::<String>()? {
            if key == "jobs" {
                members.next_value_seed(JobVisitor { visit: &mut *self.visit })?;
            } else {
                other_members.insert(key, members.next_value()?);
            }
        }
        if other_members.contains_key("job_id") { self.visit_job(&other_members.into()) } else { Ok(()) }
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut jobs: A) -> Result<(), A::Error> {
        while let Some(job) = jobs.next_element::<Value>()? {
            self.visit_job(&job)?;
        }
        Ok(())
    }
}

/// Returns the job's record, followed by the records of its steps.
fn job_records(job: &Value) -> Vec<Record> {
    let is_from_squeue = !job["job_state"].is_null();
    if is_from_squeue {
        return vec![squeue_job_record(job)];
    }
    let id_parts = IdParts {
        raw_id: &job["job_id"],
        array_id: &job["array"]["job_id"],
        array_index: &job["array"]["task_id"],
        array_range: &job["array"]["task"],
        het_id: &job["het"]["job_id"],
        het_offset: &job["het"]["job_offset"],
    };
    let id = id_parts.format();
    let mut records = vec![sacct_job_record(job, id.clone())];
    for step in job["steps"].as_array().into_iter().flatten() {
        records.push(sacct_step_record(step, id.as_deref()));
    }
    records
}

fn squeue_job_record(job: &Value) -> Record {
    let id_parts = IdParts {
        raw_id: &job["job_id"],
        array_id: &job["array_job_id"],
        array_index: &job["array_task_id"],
        array_range: &job["array_task_string"],
        het_id: &job["het_job_id"],
        het_offset: &job["het_job_offset"],
    };
    let converted = [
        (Column::JobId, id_parts.format()),
        (Column::ExitCode, format_exit_code(&job["exit_code"])),
        (Column::MemoryPer, memory_per(job)),
        (Column::BatchFlag, job["batch_flag"].as_bool().map(|is_batch| u8::from(is_batch).to_string())),
    ];
    build_record(Tool::Controller, job, &converted, &[COMMON_COLUMNS, SQUEUE_COLUMNS])
}

fn sacct_job_record(job: &Value, id: Option<String>) -> Record {
    let converted = [
        (Column::JobId, id),
        (Column::State, format_sacct_state(job)),
        (Column::ExitCode, format_exit_code(&job["exit_code"])),
        (Column::TotalCpu, format_cpu_time(&job["time"])),
        (Column::MemoryPer, memory_per(&job["required"])),
        (Column::ReqTres, format_tres(&job["tres"]["requested"])),
        (Column::AllocTres, format_tres(&job["tres"]["allocated"])),
    ];
    build_record(Tool::Accounting, job, &converted, &[COMMON_COLUMNS, SACCT_TIME_COLUMNS, SACCT_JOB_COLUMNS])
}

fn sacct_step_record(step: &Value, job_id: Option<&str>) -> Record {
    let converted = [
        (Column::JobId, format_step_id(&step["step"]["id"], job_id)),
        (Column::ExitCode, format_exit_code(&step["exit_code"])),
        (Column::TotalCpu, format_cpu_time(&step["time"])),
        (Column::UsageTotal, format_tres(&step["tres"]["requested"]["total"])),
    ];
    build_record(Tool::Accounting, step, &converted, &[SACCT_TIME_COLUMNS, SACCT_STEP_COLUMNS])
}

/// Builds a record from values that were converted to the text of a table, and from the values at the `pointers`.
fn build_record(
    tool: Tool,
    object: &Value,
    converted: &[(Column, Option<String>)],
    pointers: &[&ColumnPointers],
) -> Record {
    let mut record = Record::new(tool);
    record.has_full_exit_code = true;
    for (column, value) in converted {
        if let Some(value) = value {
            record.set(*column, value);
        }
    }
    for (column, pointer) in pointers.iter().copied().flatten() {
        if let Some(value) = object.pointer(pointer).and_then(to_text) {
            record.set(*column, &value);
        }
    }
    record
}

/// Reads a number that is plain, in a string, or wrapped as in `{"set": true, "infinite": false, "number": 8}`.
fn to_number(value: &Value) -> Option<i64> {
    let number = match value {
        Value::String(digits) => digits.parse().ok(),
        Value::Object(_) if value["set"] == false || value["infinite"] == true => None,
        Value::Object(_) => value["number"].as_i64(),
        _ => value.as_i64(),
    };
    number.filter(|number| *number != NO_VAL)
}

/// Reads a string, the first string of a list, or a number.
fn to_text(value: &Value) -> Option<String> {
    match value.as_str().or(value[0].as_str()) {
        Some(text) => Some(text.into()),
        None => to_number(value).map(|number| number.to_string()),
    }
}

fn non_empty_str(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

/// The members that make up a job's id.
struct IdParts<'a> {
    raw_id: &'a Value,
    array_id: &'a Value,
    array_index: &'a Value,
    array_range: &'a Value,
    het_id: &'a Value,
    het_offset: &'a Value,
}

impl IdParts<'_> {
    /// Returns the id as a table writes it, such as `7`, `7_3`, `7_[4-9]` or `7+1`.
    fn format(&self) -> Option<String> {
        self.format_array_tasks().or_else(|| self.format_het_component()).or_else(|| to_text(self.raw_id))
    }

    fn format_array_tasks(&self) -> Option<String> {
        let array_id = to_number(self.array_id).filter(|id| *id > 0)?;
        match non_empty_str(self.array_range) {
            Some(range) => Some(format!("{array_id}_[{}]", range.trim_matches(['[', ']']))),
            None => Some(format!("{array_id}_{}", to_text(self.array_index)?)),
        }
    }

    fn format_het_component(&self) -> Option<String> {
        let het_id = to_number(self.het_id).filter(|id| *id > 0)?;
        Some(format!("{het_id}+{}", to_number(self.het_offset)?))
    }
}

fn format_step_id(step_id: &Value, job_id: Option<&str>) -> Option<String> {
    let step_id = to_text(step_id).or_else(|| to_text(&step_id["step_id"]))?;
    let step_name = step_id.rsplit('.').next().unwrap_or_default();
    Some(format!("{}.{step_name}", job_id?))
}

/// Returns the job's state as `sacct`'s table writes it, such as `REQUEUED` or `CANCELLED by 0`.
fn format_sacct_state(job: &Value) -> Option<String> {
    // A flag follows the base state, so a requeued run is ["PENDING", "REQUEUED"].
    let current = &job["state"]["current"];
    let mut words = current.as_array().into_iter().flatten();
    let flag = words.find(|word| matches!(word.as_str(), Some("REQUEUED" | "RESIZING" | "REVOKED")));
    let state = to_text(flag.unwrap_or(current))?;
    if state == "CANCELLED"
        && let Some(user) = non_empty_str(&job["kill_request_user"])
    {
        let cancelled_by = if user == "root" { "0" } else { user };
        return Some(format!("CANCELLED by {cancelled_by}"));
    }
    Some(state)
}

/// Returns a list of TRES objects as a table writes it, such as `cpu=2,gres/gpu=1`.
fn format_tres(list: &Value) -> Option<String> {
    let format_entry = |entry: &Value| {
        let kind = entry["type"].as_str()?;
        let count = to_number(&entry["count"])?;
        Some(match non_empty_str(&entry["name"]) {
            Some(name) => format!("{kind}/{name}={count}"),
            None => format!("{kind}={count}"),
        })
    };
    let entries: Vec<String> = list.as_array()?.iter().filter_map(format_entry).collect();
    Some(entries.join(","))
}

/// Returns an exit code as a table writes it: `code:signal`, or a plain number.
fn format_exit_code(exit: &Value) -> Option<String> {
    let signal = to_number(&exit["signal"]["id"]).or(to_number(&exit["signal"]["signal_id"]));
    if let Some(signal @ 1..) = signal {
        return Some(format!("0:{signal}"));
    }
    match to_number(&exit["return_code"]) {
        Some(code) => Some(format!("{code}:0")),
        None => to_text(exit),
    }
}

/// Returns the total CPU time as a duration of the form `MM:SS.mmm`.
fn format_cpu_time(time: &Value) -> Option<String> {
    let seconds = to_number(&time["total"]["seconds"])?;
    let microseconds = to_number(&time["total"]["microseconds"])?;
    let millis = seconds.checked_mul(1000)?.checked_add(microseconds / 1000)?;
    Some(format!("0:{}.{:03}", millis / 1000, millis % 1000))
}

/// Returns `cpu` or `node`, for the option that requested the memory. `sacct`'s JSON has this from 23.02 on.
fn memory_per(request: &Value) -> Option<String> {
    let is_set = |unit: &&str| to_number(&request[format!("memory_per_{unit}")]).is_some_and(|amount| amount > 0);
    ["cpu", "node"].into_iter().find(is_set).map(String::from)
}
