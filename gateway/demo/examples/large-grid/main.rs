//! The load of `tests/bench scale`: `large-grid past|bulk|readings|live ANCHOR SHARE`. All of it is simulated.
//!
//! It prints requests, each as a line of JSON and then that many `bytes`. `past` is all up to the anchor as agents send
//! it, `bulk` the same attempts for a search cluster, after their mapping, `readings` the nodes' for as long as the
//! longest run before the anchor, and `live` what follows, as it happens.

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
const PERIOD: i64 = 5;
const SAMPLE_SECONDS: i64 = 60;
const CENSUS_SECONDS: i64 = 600;

fn print(out: &mut impl Write, mut about: Value, body: &[u8]) -> io::Result<()> {
    about["bytes"] = body.len().into();
    writeln!(out, "{about}")?;
    out.write_all(body)
}

/// Agents 0 to 49 are the schedds'.
fn segment(agent: u64, records: &[Record]) -> Vec<u8> {
    let report =
        AgentInfo { id: format!("{agent:016x}"), host: "simulated".into(), sent: now(), ..AgentInfo::default() };
    wire::pack(&Vec::from_iter([&Record::Agent(report)].into_iter().chain(records).map(Record::encode)))
}

/// In about the order in which they ran.
fn past(grid: &Grid) -> impl Iterator<Item = (u64, Vec<JobFacts>)> {
    let firsts = (0..grid.numbers(grid.anchor, grid.anchor).end).step_by(RECORDS_A_REQUEST);
    let of_origin = move |first: u64, origin| {
        let numbers = first..first + RECORDS_A_REQUEST as u64;
        (origin, Vec::from_iter(numbers.filter_map(|number| grid.job(origin, number).facts(grid.anchor - 1))))
    };
    firsts.flat_map(move |first| (0..ORIGINS).map(move |origin| of_origin(first, origin))).filter(|it| !it.1.is_empty())
}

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

/// What an origin's agent has read from `since` on, up to this second.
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
    for some in records.chunks(RECORDS_A_REQUEST) {
        print(out, json!({ "origin": origin, "jobs": some.len(), "ended": ended }), &segment(origin, some))?;
    }
    Ok(())
}

fn is_sampled(node: u64, at: UnixSeconds) -> bool {
    (node as i64 + at) % SAMPLE_SECONDS == 0
}

fn readings(grid: &Grid, node: u64, times: &[UnixSeconds], out: &mut impl Write) -> io::Result<()> {
    let (origin, sample) = grid.sample(node, times);
    print(out, json!({ "origin": origin, "node": node }), &segment(ORIGINS + node, &[Record::Sample(sample)]))
}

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
    let [form, anchor, share] = &arguments[..] else {
        return Err("usage: large-grid past|bulk|readings|live ANCHOR SHARE".into());
    };
    let (grid, mut out) =
        (Grid { anchor: anchor.parse()?, share: share.parse()? }, BufWriter::new(io::stdout().lock()));
    match form.as_str() {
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
        _ => live(&grid, &mut out)?,
    }
    Ok(out.flush()?)
}
