//! Made-up logs, in the shapes of old versions, of glideins and of settings that the test pool lacks.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use gridscope_schema::attempt::Attempt;
use gridscope_schema::facts::{GpuUsage, Role};
use jiff::tz::TimeZone;

use crate::support::{Folder, MEGABYTE, Store, at, outcomes, recorded_text, recording};

const SUBMITTED: &str = "Job submitted from host: <192.0.2.1:9618?alias=ap1.example.org>";
const EXECUTING: &str = "Job executing on host: <192.0.2.7:9618?alias=wn7.example.org>";
const SUCCEEDED: &str = "Job terminated.\n\t(1) Normal termination (return value 0)";

/// Returns a log of one job, from each event's type, time on 2 March 2026, and text.
fn log_of(job: &str, events: &[(u16, &str, &str)]) -> String {
    events
        .iter()
        .map(|(number, time, text)| format!("{number:03} ({job}.000) 2026-03-02 {time} {text}\n...\n"))
        .collect()
}

fn one_run(submitted: &str, started: &str, ended: &str) -> String {
    format!(
        "000 (5.0.0) {submitted} {SUBMITTED}\n...\n001 (5.0.0) {started} {EXECUTING}\n...\n\
         005 (5.0.0) {ended} {SUCCEEDED}\n...\n"
    )
}

fn import_modified_at(text: &str, modified: &str) -> Store {
    let folder = Folder::new();
    let path = folder.write("job.log", text);
    File::open(&path).unwrap().set_modified(UNIX_EPOCH + Duration::from_secs(at(modified) as u64)).unwrap();
    Store::of(&[path])
}

#[test]
fn the_smallest_log_gives_one_failed_job() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/cases/htcondor/event.log");
    let attempts = Store::of(&[path]).attempts();
    assert_eq!(outcomes(&attempts), "failed 1");
    let job = &attempts[0];
    assert_eq!(
        (job.request.cpus, job.site.as_deref(), job.host.as_deref()),
        (Some(4), Some("Site-A"), Some("wn7.example.org"))
    );
    assert_eq!(
        (job.wall_seconds(), job.cpu_millis, job.memory_bytes),
        (Some(3600), Some(3_600_000), Some(900 * MEGABYTE))
    );
    assert_eq!((job.scheduler.as_str(), job.description.task.as_str()), ("ap1.example.org", "500"));
}

#[test]
fn an_old_log_crosses_new_year() {
    let store = import_modified_at(&recorded_text("made-up/old.log"), "2009-06-01T00:00:00Z");
    let checkpointed = store.job("7.0");
    assert_eq!(outcomes(&checkpointed), "evicted, succeeded 0");
    assert_eq!(checkpointed[0].checkpointed_seconds, Some(3600));
    let last = &checkpointed[1];
    assert_eq!((last.started, last.ended), (Some(at("2008-12-31T23:30:00Z")), Some(at("2009-01-01T00:30:00Z"))));
    assert_eq!((last.disk_bytes, last.request.disk_bytes), (Some(1_234_567_890 << 10), Some(2_000_000_000 << 10)));
    assert_eq!((last.request.cpus, last.host.as_deref(), last.site.as_deref()), (Some(1), Some("192.0.2.8"), None));

    let crashed = store.job("7.1");
    assert_eq!(outcomes(&crashed), "evicted, failed signal 11");
    let first = &crashed[0];
    assert_eq!((first.cpu_millis, first.memory_bytes, first.request.cpus), (None, None, None));

    let removed = store.job("7.2");
    assert_eq!(outcomes(&removed), "cancelled hold -1");
    assert_eq!((removed[0].wall_seconds(), removed[0].cpu_millis), (Some(1200), Some(1_140_000)));
    assert!(store.summary.warnings[0].contains("without a year"));
}

#[test]
fn a_year_is_the_latest_that_fits() {
    for (date, end, modified, expected) in [
        ("03/02", "03/02", "2026-03-02T10:00:00Z", "2026-03-02T09:00:00Z"),
        ("11/20", "11/20", "2026-03-02T10:00:00Z", "2025-11-20T09:00:00Z"),
        ("02/29", "03/01", "2026-06-01T00:00:00Z", "2024-02-29T09:00:00Z"),
        ("12/30", "2021-01-02", "2026-06-01T00:00:00Z", "2020-12-30T09:00:00Z"),
    ] {
        let log = one_run(&format!("{date} 08:00:00"), &format!("{date} 09:00:00"), &format!("{end} 10:00:00"));
        assert_eq!(import_modified_at(&log, modified).attempts()[0].started, Some(at(expected)), "{date}");
    }
}

#[test]
fn only_a_time_without_a_zone_is_in_the_given_zone() {
    let import =
        |log: &str, zone: Option<TimeZone>| Store { zone, ..Store::new() }.import(&[Folder::new().write("a", log)]);
    let geneva = Some(TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap());
    for (time, has_zone) in [
        ("2026-03-02 10:00:00", false),
        ("2026-03-02T10:00:00.250", false),
        ("2026-03-02 09:00:00.250Z", true),
        ("2026-03-02T14:30:00+05:30", true),
        ("2026-03-02 03:00:00-0600", true),
    ] {
        let log = one_run(time, time, time);
        assert_eq!(import(&log, geneva.clone()).attempts()[0].started, Some(at("2026-03-02T09:00:00Z")), "{time}");
        assert_eq!(import(&log, None).summary.warnings.iter().any(|warning| warning.contains("--tz")), !has_zone);
    }
    let across_the_change = one_run("2026-10-25 02:40:00", "2026-10-25 02:50:00", "2026-10-25 02:10:00");
    assert_eq!(import(&across_the_change, geneva).attempts()[0].wall_seconds(), Some(1200));
}

#[test]
fn a_global_log_in_utc_joins_a_jobs_log_in_local_time() {
    let folder = Folder::new();
    folder.write("job.log", one_run("2026-03-02 03:00:00", "2026-03-02 03:10:00", "2026-03-02 03:20:00"));
    folder.write("EventLog", one_run("2026-03-02 09:00:00Z", "2026-03-02 09:10:00Z", "2026-03-02 09:20:00Z"));
    let attempts = Store::of(&[folder.0.path().into()]).attempts();
    assert_eq!(attempts.iter().map(|attempt| attempt.started).collect::<Vec<_>>(), [Some(at("2026-03-02T09:10:00Z"))]);
}

#[test]
fn runs_on_glideins_have_their_own_sites_causes_and_requests() {
    let store = Store::of(&[recording("made-up/ospool.log")]);
    let place = |attempt: &Attempt| format!("{} {}", attempt.site.as_ref().unwrap(), attempt.host.as_ref().unwrap());
    let disconnected = store.job("900.0");
    assert_eq!(outcomes(&disconnected), "evicted, failed 1");
    assert_eq!(
        disconnected.iter().map(place).collect::<Vec<_>>(),
        ["Site-A wn1.a.example.edu", "Site-B node2.b.example.net"]
    );
    assert_eq!(disconnected[0].stop_cause.as_ref().unwrap().code, Some(1008));
    assert_eq!((disconnected[1].false_starts, disconnected[1].request.gpus), (None, Some(0)));

    let held = store.job("900.1");
    assert_eq!(outcomes(&held), "evicted hold 34, succeeded 0");
    let hold = &held[0].holds[0];
    assert_eq!((hold.cause.subcode, hold.until), (102, Some(at("2026-03-02T09:50:00Z"))));
    assert_eq!(hold.host.as_deref(), Some("wn1.a.example.edu"));
    assert_eq!((held[0].request.memory_bytes, held[1].request.memory_bytes), (None, Some(4096 * MEGABYTE)));

    let [on_gpu] = &store.job("900.2")[..] else { panic!() };
    assert_eq!(on_gpu.false_starts.map(|span| span.seconds), Some(60));
    assert_eq!((on_gpu.request.gpus, on_gpu.stop_cause.as_ref()), (Some(1), None));
    assert_eq!(on_gpu.gpu_usage, Some(GpuUsage { busy_permille: Some(250), memory_bytes: Some(3000 * MEGABYTE) }));
}

#[test]
fn an_unfinished_job_counts_up_to_the_last_event() {
    let store = Store::of(&[recording("made-up/ospool.log")]);
    assert_eq!(["900.3", "900.4", "900.5"].map(|job| outcomes(&store.job(job))), ["running", "running", "pending"]);
    let [heartbeat] = &store.heartbeats[..] else { panic!() };
    assert_eq!((heartbeat.scheduler.as_str(), heartbeat.as_of), ("ap1.example.org", Some(at("2026-03-02T11:00:00Z"))));
    assert_eq!(store.job("900.3")[0].wall_seconds_at(heartbeat.as_of), Some(570));
    assert_eq!(store.job("900.4")[0].wall_seconds_at(heartbeat.as_of), None);
}

#[test]
fn a_job_that_checkpoints_itself_loses_only_the_rest_of_its_run() {
    let log = log_of(
        "5.0",
        &[
            (0, "08:00:00", SUBMITTED),
            (1, "09:00:00", EXECUTING),
            (40, "09:40:00", "Finished transferring output files"),
            (4, "10:00:00", "Job was evicted.\n\t(0) CPU times"),
        ],
    );
    let attempts = Store::of_text(log).attempts();
    assert_eq!(outcomes(&attempts), "evicted, pending");
    assert_eq!(attempts[0].checkpointed_seconds, Some(2400));
}

#[test]
fn a_run_without_an_end_lasts_until_its_last_event() {
    let log = log_of(
        "5.0",
        &[
            (0, "08:00:00", SUBMITTED),
            (1, "09:00:00", EXECUTING),
            (6, "09:05:00", "Image size of job updated: 1"),
            (1, "12:00:00", EXECUTING),
            (10, "12:10:00", "Job was suspended."),
        ],
    );
    let attempts = Store::of_text(log).attempts();
    assert_eq!(outcomes(&attempts), "evicted, running");
    assert_eq!((attempts[0].wall_seconds(), attempts[0].ended_unobserved), (Some(300), true));
    assert!(attempts[1].is_suspended);
}

#[test]
fn a_reused_id_in_one_log_is_another_job() {
    let first = one_run("2026-03-02 08:00:00", "2026-03-02 09:00:00", "2026-03-02 10:00:00");
    let attempts = Store::of_text(format!("{first}{first}{}", first.replace("03-02", "03-09"))).attempts();
    assert_eq!(outcomes(&attempts), "succeeded 0, succeeded 0");
    assert_ne!(attempts[0].job_id, attempts[1].job_id);
}

#[test]
fn a_sub_dag_belongs_to_the_outer_dag() {
    let node = |job: &str, name: &str| {
        let submitted = format!("{SUBMITTED}\n    [ DAGNodeName = \"{name}\"; JobBatchName = \"outer.dag+1\" ]");
        log_of(job, &[(0, "08:00:00", &submitted), (1, "08:01:00", EXECUTING), (5, "08:02:00", SUCCEEDED)])
    };
    let folder = Folder::new();
    folder.write("outer.dag.nodes.log", node("2.0", "inner"));
    folder.write("inner.dag.dagman.log", node("2.0", "inner"));
    folder.write("inner.dag.nodes.log", node("3.0", "fit"));
    let store = Store::of(&[folder.0.path().into()]);
    let [manager, work] = ["inner", "fit"].map(|name| store.job(name).remove(0));
    assert_eq!((manager.description.role, work.description.role), (Role::Manager, Role::Work));
    assert_eq!((work.task_id(), work.description.task.as_str()), (manager.task_id(), "outer.dag"));
}
