//! Generates the simulated load for `tests/bench`. Usage: `large-grid past|bulk|readings|live|table ANCHOR SHARE [DAYS]`.
//!
//! ANCHOR is the Unix time at which the history ends, and SHARE is the grid's size as a fraction of the full size. DAYS
//! is the length of a long history. The program prints requests. Each request is a line of JSON, followed by a body whose length is in the field `bytes`.
//!
//! - `past` prints all jobs up to the anchor, as agents would send them.
//! - `bulk` prints an index mapping, and then the same attempts as bulk requests for a search cluster.
//! - `readings` prints the nodes' samples before the anchor, reaching as far back as the longest run.
//! - `live` prints the jobs and samples after the anchor, in real time.
//! - `table` prints no requests, but the runs up to the anchor as CSV.

mod grid;

use std::io;
use std::io::{BufWriter, Write};
use std::time::Duration;

use gridscope_runtime::clock::now;
use gridscope_schema::batch::{Heartbeat, IdRange, QueueSnapshot};
use gridscope_schema::document::{Document, JobId};
use gridscope_schema::facts::JobFacts;
use gridscope_schema::field::Table;
use gridscope_schema::wire::{AgentInfo, Record};
use gridscope_schema::{UnixSeconds, derive, wire};
use gridscope_store::indexes::Index;
use serde_json::{Value, json};

use self::grid::{Grid, ORIGINS, RUN_SECONDS, origin_name, scheduler_name};

const RECORDS_A_REQUEST: usize = 4000;
/// The seconds between two reports of a schedd's agent.
const PERIOD: i64 = 5;
const SAMPLE_SECONDS: i64 = 60;
/// The time between two queue snapshots of one schedd.
const CENSUS_SECONDS: i64 = 600;

/// Prints one request: `header` as a line of JSON with the body's length in `bytes`, and then the body.
fn print(out: &mut impl Write, mut header: Value, body: &[u8]) -> io::Result<()> {
    header["bytes"] = body.len().into();
    writeln!(out, "{header}")?;
    out.write_all(body)
}

/// Encodes records as a spool segment from one agent. Agents 0 to 49 run on the schedds, and the others on the nodes.
fn segment(agent: u64, records: &[Record]) -> Vec<u8> {
    let agent_info =
        AgentInfo { id: format!("{agent:016x}"), host: "simulated".into(), sent: now(), ..AgentInfo::default() };
    wire::pack(&Vec::from_iter([&Record::Agent(agent_info)].into_iter().chain(records).map(Record::encode)))
}

/// Returns the jobs up to the anchor in batches, each with its origin, in about the order in which they ran.
fn past(grid: &Grid) -> impl Iterator<Item = (u64, Vec<JobFacts>)> {
    let batch_starts = (0..grid.numbers(grid.anchor, grid.anchor).end).step_by(RECORDS_A_REQUEST);
    let batch_for_origin = move |first: u64, origin| {
        let numbers = first..first + RECORDS_A_REQUEST as u64;
        (origin, Vec::from_iter(numbers.filter_map(|number| grid.job(origin, number).facts(grid.anchor - 1))))
    };
    batch_starts
        .flat_map(move |first| (0..ORIGINS).map(move |origin| batch_for_origin(first, origin)))
        .filter(|(_, jobs)| !jobs.is_empty())
}

/// Returns the body of a search cluster's bulk request that indexes the jobs' attempts.
fn bulk(origin: &str, jobs: Vec<JobFacts>) -> String {
    let mut lines = String::new();
    for facts in jobs {
        let (id, mut document) = (JobId::new(origin, &facts.key), Document::default());
        document.add(origin, &None, facts);
        for row in derive::rows(id, &document).iter().filter(|row| row.table == Table::Attempts) {
            lines += &format!(
                "{}\n{}\n",
                json!({ "index": { "_id": row.id() } }),
                Value::from(Index::Attempts.document(row))
            );
        }
    }
    lines
}

/// Prints what an origin's agent reports for the time from `since` through `at`: the changed jobs, a heartbeat, and a
/// queue snapshot if one is due.
fn news(grid: &Grid, origin: u64, since: UnixSeconds, at: UnixSeconds, out: &mut impl Write) -> io::Result<()> {
    let (times, scheduler) = (since..at + 1, scheduler_name(origin));
    let jobs = Vec::from_iter(grid.numbers(since, at).map(|number| grid.job(origin, number)));
    let mut records =
        Vec::from_iter(jobs.iter().filter(|job| job.has_news(&times)).filter_map(|job| job.facts(at)).map(Record::Job));
    let period_seconds = Some(PERIOD as u32);
    records.push(Record::Heartbeat(Heartbeat {
        scheduler: scheduler.clone(),
        as_of: Some(at),
        period_seconds,
        ..Heartbeat::default()
    }));
    if (at + origin as i64 * CENSUS_SECONDS / ORIGINS as i64) % CENSUS_SECONDS < PERIOD {
        let mut queued = Vec::from_iter(jobs.iter().filter_map(|job| job.queued(at)));
        queued.sort();
        records.push(Record::QueueSnapshot(QueueSnapshot { scheduler, at, queued: IdRange::covering(queued) }));
    }
    let ended = jobs.iter().find(|job| job.ends_within(&times)).and_then(|job| job.facts(at));
    let ended = ended.map(|facts| JobId::new(&origin_name(origin), &facts.key).to_hex());
    for batch in records.chunks(RECORDS_A_REQUEST) {
        print(out, json!({ "origin": origin, "jobs": batch.len(), "ended": ended }), &segment(origin, batch))?;
    }
    Ok(())
}

fn is_sampled(node: u64, at: UnixSeconds) -> bool {
    (node as i64 + at) % SAMPLE_SECONDS == 0
}

/// Prints one request with a node's samples at the given times.
fn readings(grid: &Grid, node: u64, times: &[UnixSeconds], out: &mut impl Write) -> io::Result<()> {
    let (origin, sample) = grid.sample(node, times);
    print(out, json!({ "origin": origin, "node": node }), &segment(ORIGINS + node, &[Record::Sample(sample)]))
}

/// Prints the requests of all agents in real time, until the process is stopped.
fn live(grid: &Grid, out: &mut impl Write) -> io::Result<()> {
    let mut read_until = [grid.anchor; ORIGINS as usize];
    for at in now().. {
        while now() < at {
            std::thread::sleep(Duration::from_millis(10));
        }
        for origin in (0..ORIGINS).filter(|origin| (*origin as i64 + at) % PERIOD == 0) {
            news(grid, origin, std::mem::replace(&mut read_until[origin as usize], at + 1), at, out)?;
        }
        for node in (0..grid.nodes()).filter(|node| is_sampled(*node, at)) {
            readings(grid, node, &[at], out)?;
        }
        out.flush()?;
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [mode, anchor, share, days @ ..] = &arguments[..] else {
        return Err("usage: large-grid past|bulk|readings|live|table ANCHOR SHARE [DAYS]".into());
    };
    let days = days.first().map(|days| days.parse()).transpose()?;
    let grid = Grid { anchor: anchor.parse()?, share: share.parse()?, days };
    let mut out = BufWriter::new(io::stdout().lock());
    match mode.as_str() {
        "past" => {
            for (origin, jobs) in past(&grid) {
                let records = Vec::from_iter(jobs.into_iter().map(Record::Job));
                print(&mut out, json!({ "origin": origin, "jobs": records.len() }), &segment(origin, &records))?;
            }
        }
        "bulk" => {
            print(
                &mut out,
                json!({}),
                json!({ "mappings": { "properties": Index::Attempts.properties() } }).to_string().as_bytes(),
            )?;
            for (origin, jobs) in past(&grid) {
                print(&mut out, json!({}), bulk(&origin_name(origin), jobs).as_bytes())?;
            }
        }
        "readings" => {
            for node in 0..grid.nodes() {
                let times = (grid.anchor - RUN_SECONDS.end..grid.anchor).filter(|at| is_sampled(node, *at));
                readings(&grid, node, &Vec::from_iter(times), &mut out)?;
            }
        }
        "table" => {
            for number in 0..grid.numbers(grid.anchor, grid.anchor).end {
                for origin in 0..ORIGINS {
                    out.write_all(String::from_iter(grid.job(origin, number).runs_as_csv(grid.anchor)).as_bytes())?;
                }
            }
        }
        _ => live(&grid, &mut out)?,
    }
    Ok(out.flush()?)
}
