//! The JSON of `sacct` and `squeue`, from 21.08 on. Any number may be wrapped, and any state may be a list.

use std::fmt;
use std::io::Read;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::record::{Column, Record, Tool};

/// Whether this start of a file is of such JSON.
pub fn lists_jobs(start: &[u8]) -> bool {
    let start = String::from_utf8_lossy(start);
    let has = |name: &str| start.contains(&format!("\"{name}\""));
    start.trim_start_matches('\u{feff}').trim_start().starts_with(['{', '['])
        && (has("job_id") && ["job_state", "association", "derived_exit_code", "submission"].into_iter().any(has)
            || has("jobs") && has("meta") && has("plugin"))
}

fn number(value: &Value) -> Option<i64> {
    let is_set = value["set"] != false && value["infinite"] != true;
    value
        .as_i64()
        .or_else(|| value.as_str()?.parse().ok())
        .or_else(|| value["number"].as_i64().filter(|_| is_set))
        .filter(|number| *number != 4_294_967_294)
}

fn text(value: &Value) -> Option<String> {
    value.as_str().or(value[0].as_str()).map(String::from).or_else(|| Some(number(value)?.to_string()))
}

fn tres(list: &Value) -> Option<String> {
    let entry = |entry: &Value| {
        let name = entry["name"].as_str().filter(|name| !name.is_empty()).map(|name| format!("/{name}"));
        Some(format!("{}{}={}", entry["type"].as_str()?, name.unwrap_or_default(), number(&entry["count"])?))
    };
    Some(Vec::from_iter(list.as_array()?.iter().filter_map(entry)).join(","))
}

fn exit_code(exit: &Value) -> Option<String> {
    let signal = number(&exit["signal"]["id"]).or(number(&exit["signal"]["signal_id"])).filter(|signal| *signal > 0);
    signal
        .map(|signal| format!("0:{signal}"))
        .or_else(|| Some(format!("{}:0", number(&exit["return_code"])?)))
        .or_else(|| text(exit))
}

fn cpu_time(time: &Value) -> Option<String> {
    let millis = number(&time["total"]["seconds"])?
        .checked_mul(1000)?
        .checked_add(number(&time["total"]["microseconds"])? / 1000)?;
    Some(format!("0:{}.{:03}", millis / 1000, millis % 1000))
}

/// Which option asked for the memory. The accounts' JSON says so from 23.02 on.
fn memory_per(request: &Value) -> Option<String> {
    let is_set = |option: &&str| number(&request[format!("memory_per_{option}")]) > Some(0);
    ["cpu", "node"].into_iter().find(is_set).map(String::from)
}

fn id(job: &Value, [array, task, tasks, het, offset]: [&Value; 5]) -> Option<String> {
    let parent = |id| number(id).filter(|id| *id > 0);
    let tasks =
        tasks.as_str().filter(|tasks| !tasks.is_empty()).map(|tasks| format!("[{}]", tasks.trim_matches(['[', ']'])));
    let in_array = parent(array).zip(tasks.or_else(|| text(task))).map(|(array, task)| format!("{array}_{task}"));
    in_array.or_else(|| Some(format!("{}+{}", parent(het)?, number(offset)?))).or_else(|| text(&job["job_id"]))
}

fn record(
    tool: Tool,
    from: &Value,
    plain: &[(Column, &str)],
    made: impl IntoIterator<Item = (Column, Option<String>)>,
) -> Record {
    let mut record = Record::new(tool);
    record.has_whole_exit_code = true;
    let plain = plain.iter().map(|(column, pointer)| (*column, from.pointer(pointer).and_then(text)));
    made.into_iter().chain(plain).for_each(|(column, text)| text.iter().for_each(|text| record.set(column, text)));
    record
}

/// A job, and then its steps.
fn records(job: &Value) -> Vec<Record> {
    use Column::*;
    let names = [
        (RawId, "/job_id"),
        (Cluster, "/cluster"),
        (Account, "/account"),
        (Partition, "/partition"),
        (Name, "/name"),
        (NodeList, "/nodes"),
    ];
    if !job["job_state"].is_null() {
        let own = [
            (User, "/user_name"),
            (State, "/job_state"),
            (Reason, "/state_reason"),
            (Dependency, "/dependency"),
            (Submit, "/submit_time"),
            (Start, "/start_time"),
            (End, "/end_time"),
            (LimitMinutes, "/time_limit"),
            (ReqTres, "/tres_req_str"),
            (AllocTres, "/tres_alloc_str"),
            (MemPerTres, "/memory_per_tres"),
            (TresPerNode, "/tres_per_node"),
        ];
        let id = id(
            job,
            ["array_job_id", "array_task_id", "array_task_string", "het_job_id", "het_job_offset"].map(|key| &job[key]),
        );
        return vec![record(
            Tool::Controller,
            job,
            &[&names[..], &own].concat(),
            [(JobId, id), (ExitCode, exit_code(&job["exit_code"])), (MemoryPer, memory_per(job))],
        )];
    }
    let (array, het) = (&job["array"], &job["het"]);
    let id = id(job, [&array["job_id"], &array["task_id"], &array["task"], &het["job_id"], &het["job_offset"]]);
    let killer = job["kill_request_user"]
        .as_str()
        .filter(|name| !name.is_empty())
        .map(|name| if name == "root" { "0" } else { name });
    // A flag follows the base state, so a requeued run is ["PENDING", "REQUEUED"].
    let current = &job["state"]["current"];
    let mut words = current.as_array().into_iter().flatten();
    let flag = words.find(|word| matches!(word.as_str(), Some("REQUEUED" | "RESIZING" | "REVOKED")));
    let state = text(flag.unwrap_or(current))
        .map(|state| killer.filter(|_| state == "CANCELLED").map_or(state, |by| format!("CANCELLED by {by}")));
    let times = [(Start, "/time/start"), (End, "/time/end"), (ElapsedRaw, "/time/elapsed")];
    let own = [
        (User, "/user"),
        (User, "/association/user"),
        (Uid, "/user"),
        (Reason, "/state/reason"),
        (Submit, "/time/submission"),
        (LimitMinutes, "/time/limit"),
    ];
    let made = [
        (JobId, id.clone()),
        (State, state),
        (ExitCode, exit_code(&job["exit_code"])),
        (TotalCpu, cpu_time(&job["time"])),
        (MemoryPer, memory_per(&job["required"])),
        (ReqTres, tres(&job["tres"]["requested"])),
        (AllocTres, tres(&job["tres"]["allocated"])),
    ];
    let step = |step: &Value| {
        let name = text(&step["step"]["id"]).or_else(|| text(&step["step"]["id"]["step_id"]));
        let made = [
            (
                JobId,
                id.as_ref().zip(name).map(|(id, name)| format!("{id}.{}", name.rsplit('.').next().unwrap_or_default())),
            ),
            (ExitCode, exit_code(&step["exit_code"])),
            (TotalCpu, cpu_time(&step["time"])),
            (UsageTotal, tres(&step["tres"]["requested"]["total"])),
        ];
        let own = [(Name, "/step/name"), (State, "/state"), (Nodes, "/nodes/count"), (NodeList, "/nodes/range")];
        record(Tool::Accounting, step, &[&times[..], &own].concat(), made)
    };
    let steps = job["steps"].as_array().into_iter().flatten().map(step);
    std::iter::once(record(Tool::Accounting, job, &[&names[..], &times, &own].concat(), made)).chain(steps).collect()
}

/// Visits the jobs one at a time, as a month of them can be larger than memory.
struct Jobs<'a, F>(&'a mut F);

impl<'de, F: FnMut(Record) -> bool> DeserializeSeed<'de> for Jobs<'_, F> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de, F: FnMut(Record) -> bool> Visitor<'de> for Jobs<'_, F> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a list of jobs")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let mut rest = Map::new();
        while let Some(name) = members.next_key::<String>()? {
            if name == "jobs" {
                members.next_value_seed(Jobs(self.0))?
            } else {
                _ = rest.insert(name, members.next_value()?)
            }
        }
        if rest.contains_key("job_id") { self.visit_job(&rest.into()) } else { Ok(()) }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut jobs: A) -> Result<(), A::Error> {
        while let Some(job) = jobs.next_element::<Value>()? {
            Jobs(&mut *self.0).visit_job(&job)?;
        }
        Ok(())
    }
}

impl<F: FnMut(Record) -> bool> Jobs<'_, F> {
    fn visit_job<E: Error>(self, job: &Value) -> Result<(), E> {
        records(job).into_iter().all(self.0).then_some(()).ok_or_else(|| E::custom("reading was stopped"))
    }
}

/// Several answers may follow each other, and a job may stand alone. `visit` returns whether to go on.
pub fn read(source: impl Read, mut visit: impl FnMut(Record) -> bool) -> serde_json::Result<()> {
    let mut json = serde_json::Deserializer::from_reader(source);
    loop {
        Jobs(&mut visit).deserialize(&mut json)?;
        match json.end() {
            Err(error) if error.is_syntax() => {}
            other => return other,
        }
    }
}
