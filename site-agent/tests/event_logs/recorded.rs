//! The logs that `tests/htcondor/run-event-logs` recorded on a real pool.

use std::collections::BTreeSet;
use std::path::PathBuf;

use gridscope_agent::sources::files::is_event_log;
use gridscope_schema::attempt::{Attempt, State};
use gridscope_schema::facts::{Role, TaskKind, UNKNOWN_USER};

use crate::support::{Folder, MEGABYTE, Store, outcomes, recorded_text, recording};

fn scenario(name: &str) -> Vec<Attempt> {
    Store::of(&[recording(&format!("jobs/{name}.log"))]).attempts()
}

#[test]
fn each_scenario_has_the_planted_attempts() {
    for (name, expected) in [
        ("busy", "succeeded 0"),
        ("checkpoints", "succeeded 0"),
        ("crashes", "failed signal 11"),
        ("evicted", "evicted, succeeded 0"),
        ("factory", "succeeded 0, succeeded 0, succeeded 0"),
        ("fails", "failed 1"),
        ("held", "evicted hold 1, succeeded 0"),
        ("held-on-exit", "evicted hold 3, succeeded 0"),
        ("idle", "cancelled"),
        ("json", "failed 2, failed 1"),
        ("local", "succeeded 0"),
        ("no-input", "cancelled hold 13"),
        ("no-output", "cancelled hold 12"),
        ("no-program", "cancelled hold 6"),
        ("removed", "cancelled"),
        ("requeues", "succeeded 85, succeeded 0"),
        ("retries", "failed 2, failed 3, succeeded 0"),
        ("suspended", "succeeded 0"),
        ("too-long", "cancelled hold 47"),
        ("xml", "failed 2, failed 1"),
    ] {
        assert_eq!(outcomes(&scenario(name)), expected, "{name}");
    }
}

#[test]
fn the_logs_agree_with_the_same_jobs_ads() {
    let ads = Store::of(&[recording("history.gz"), recording("epoch_history.gz")]).attempts();
    let logged = Store::of(&[recording("jobs")]).attempts();
    assert_eq!(logged.len(), 30);
    for attempt in &logged {
        let id = &attempt.scheduler_id;
        let same_job = |other: &&Attempt| other.scheduler_id == *id;
        assert_eq!(ads.iter().filter(same_job).count(), logged.iter().filter(same_job).count(), "{id}");
        let ad = ads.iter().filter(same_job).find(|ad| ad.retry == attempt.retry).unwrap();
        let exact = |attempt: &Attempt| {
            let start = (attempt.started.is_some(), attempt.description.is_local, attempt.scheduler.clone());
            (start, attempt.reason.clone(), attempt.signal)
        };
        assert_eq!(exact(attempt), exact(ad), "{id}");
        assert!((0..=1).contains(&(attempt.submitted - ad.submitted)), "{id}");
        // A log has no exit code for a run that ended in a hold.
        if attempt.holds.is_empty() {
            assert_eq!((attempt.state, attempt.exit_code), (ad.state, ad.exit_code), "{id}");
        }
        // The ads of the job that ran too long also give a hold with no cause.
        for hold in ad.holds.iter().filter(|hold| hold.cause.reason.is_some()) {
            assert!(attempt.holds.iter().any(|logged| logged.cause == hold.cause), "{id}: {hold:?}");
        }
        if attempt.started.is_none() || attempt.description.is_local {
            continue;
        }
        assert_eq!((&attempt.host, attempt.request.cpus), (&ad.host, ad.request.cpus), "{id}");
        assert!((0..=3).contains(&(attempt.started.unwrap() - ad.started.unwrap())), "{id}");
        assert!((attempt.ended.unwrap() - ad.ended.unwrap()).abs() <= 1, "{id}");
        if attempt.is_last && attempt.state != State::Cancelled {
            assert_eq!(attempt.request, ad.request, "{id}");
            assert_eq!(attempt.cpu_millis, ad.cpu_millis, "{id}");
            assert!((attempt.memory_bytes.unwrap_or(0) - ad.memory_bytes.unwrap_or(0)).abs() <= MEGABYTE, "{id}");
        }
    }
}

#[test]
fn only_an_event_names_the_owner_the_program_and_the_site() {
    let [busy] = &scenario("busy")[..] else { panic!() };
    let description = &busy.description;
    assert_eq!((description.user.as_str(), description.name.as_deref()), ("alice", Some("busy")));
    assert_eq!(description.working_folder.as_deref(), Some("/var/lib/condor/home/alice/jobs"));
    for name in ["busy", "fails", "xml", "json"] {
        assert_eq!(scenario(name)[0].site.as_deref(), Some("T2_XX_Example"), "{name}");
    }

    let description = scenario("crashes").remove(0).description;
    assert_eq!(description.user, UNKNOWN_USER);
    assert!(description.is_from_event_log());
    let logs: Vec<_> = description.logs.iter().map(|log| (log.kind.as_str(), PathBuf::from(&log.location))).collect();
    assert_eq!(logs, [("events", recording("jobs/crashes.log"))]);
}

#[test]
fn a_hold_reason_keeps_no_arguments() {
    let text = format!("{:?}", scenario("no-program"));
    assert!(text.contains("Failed to execute") && !text.contains("s3cret"), "{text}");
}

#[test]
fn the_global_log_repeats_the_jobs_own_logs() {
    let own_logs = Store::of(&[recording("jobs"), recording("dag")]);
    let paths = [recording("EventLog.gz"), recording("dag"), recording("jobs"), recording("jobs/held.log")];
    let summary = |store: &Store| -> Vec<_> {
        let attempts = store.attempts().into_iter();
        attempts.map(|attempt| (attempt.job_id, attempt.state, attempt.run, attempt.holds, attempt.exit_code)).collect()
    };
    assert_eq!(summary(&Store::of(&paths)), summary(&own_logs));
}

#[test]
fn a_log_that_is_imported_as_it_grows_gives_the_same_in_either_order() {
    let folder = Folder::new();
    let scenarios = ["busy", "checkpoints", "factory", "held", "no-input", "no-program", "retries", "xml", "json"];
    let names = scenarios.iter().map(|name| format!("jobs/{name}.log")).chain(["made-up/ospool.log".into()]);
    for name in names {
        let text = recorded_text(&name);
        let import_start = |store: Store, length: usize| store.import(&[folder.write("job.log", &text[..length])]);
        let whole = import_start(Store::new(), text.len()).attempts();
        let lengths = (0..text.len()).step_by(37).chain([text.len()]);
        assert_eq!(lengths.clone().fold(Store::new(), import_start).attempts(), whole, "{name}");
        assert_eq!(lengths.rev().fold(Store::new(), import_start).attempts(), whole, "{name}");
    }
}

#[test]
fn a_log_that_was_rotated_at_any_event_gives_the_same_as_one_file() {
    let text = recorded_text("jobs/held.log");
    let whole = Store::of_text(&text).attempts_without_paths();
    let folder = Folder::new();
    for (position, marker) in text.match_indices("...\n") {
        let (older, newer) = text.split_at(position + marker.len());
        let paths = [folder.write("EventLog", newer), folder.write("EventLog.old", older)];
        assert_eq!(Store::of(&paths).attempts_without_paths(), whole, "at byte {position}");
    }
}

const RESCUED_NODES: [(&str, &str); 10] = [
    ("dependent", "succeeded 0"),
    ("good", "succeeded 0"),
    ("pair", "succeeded 0, succeeded 0"),
    ("post-agrees", "failed 6 Post Code(1), failed 6 Post Code(1)"),
    ("post-fails", "failed 0 Post Code(2), failed 0 Post Code(2)"),
    ("post-forgives", "succeeded 5"),
    ("pre-fails", "failed Pre Code(7), failed Pre Code(7)"),
    ("pre-retried", "failed Pre Code(8), succeeded 0"),
    ("rescued", "failed 4, failed 4, succeeded 0"),
    ("retried", "failed 3, succeeded 0"),
];

#[track_caller]
fn assert_is_rescued_dag(store: &Store) {
    for (node, expected) in RESCUED_NODES {
        assert_eq!(outcomes(&store.job(node)), expected, "{node}");
    }
    let attempts = store.attempts();
    let tasks: BTreeSet<_> = attempts.iter().map(|attempt| (attempt.task_id(), &attempt.description.task)).collect();
    assert_eq!(tasks.iter().map(|(_, name)| name.as_str()).collect::<Vec<_>>(), ["fit.dag"]);
    assert!(attempts.iter().all(|attempt| attempt.description.task_kind == TaskKind::Dag));
    assert!(attempts.iter().all(|attempt| attempt.scheduler == "pool.example.org"));
    assert_eq!(attempts.iter().filter(|attempt| attempt.is_last && attempt.description.is_work()).count(), 11);

    let managers: Vec<_> = attempts.into_iter().filter(|attempt| attempt.description.role == Role::Manager).collect();
    assert_eq!(outcomes(&managers), "failed 1, failed 1");
    assert_eq!(managers[1].plan.map(|plan| (plan.total, plan.failed)), Some((13, Some(4))));
}

#[test]
fn a_rescued_dag_is_one_task_by_any_of_its_files() {
    for name in ["dag", "dag/fit.dag.nodes.log", "dag/fit.dag.dagman.log", "dag/fit.dag.dagman.out"] {
        let store = Store { single_task: Some("other".into()), ..Store::new() }.import(&[recording(name)]);
        assert_eq!(store.skipped, []);
        assert_is_rescued_dag(&store);
    }
}

#[test]
fn a_dag_that_is_imported_before_and_after_its_rescue_keeps_the_first_runs_details() {
    let folder = Folder::new();
    let import = |store: Store, recorded_folder: &str| {
        for name in ["fit.dag.nodes.log", "fit.dag.dagman.log", "fit.dag.dagman.out"] {
            folder.write(name, recorded_text(&format!("{recorded_folder}/{name}")));
        }
        store.import(&[folder.0.path().into()])
    };
    let forwards = import(import(Store::new(), "dag-before-rescue"), "dag");
    assert_is_rescued_dag(&forwards);
    assert_eq!(forwards.job("good")[0].host.as_deref(), Some("pool.example.org"));
    assert_eq!(import(import(Store::new(), "dag"), "dag-before-rescue").attempts(), forwards.attempts());
}

#[test]
fn a_nodes_log_alone_has_the_retries_and_the_post_scripts() {
    let folder = Folder::new();
    let store = Store::of(&[folder.write("fit.dag.nodes.log", recorded_text("dag-before-rescue/fit.dag.nodes.log"))]);
    assert_eq!(outcomes(&store.job("rescued")), "failed 4, failed 4");
    assert_eq!(outcomes(&store.job("post-fails")), "failed 0 Post Code(2)");
    assert_eq!(outcomes(&store.job("post-forgives")), "succeeded 5");
    assert_eq!(store.job("noop"), []);
}

#[test]
fn a_nodes_own_log_alone_has_its_retries() {
    let attempts = Store::of(&[recording("dag/rescued.log")]).job("rescued");
    assert_eq!(outcomes(&attempts), "failed 4, failed 4, succeeded 0");
    assert_eq!(attempts.iter().map(|attempt| attempt.retry).collect::<Vec<_>>(), [0, 1, 2]);
}

#[test]
fn all_plain_jobs_can_be_one_task() {
    let store = Store { single_task: Some("results".into()), ..Store::new() }.import(&[recording("jobs")]);
    let attempts = store.attempts();
    assert_eq!(attempts.iter().map(Attempt::task_id).collect::<BTreeSet<_>>().len(), 1);
    assert_eq!(
        (attempts[0].description.task_kind, attempts[0].description.task.as_str()),
        (TaskKind::Batch, "results")
    );
    assert_eq!(attempts.iter().filter(|attempt| attempt.is_last).count(), 22);
}

#[test]
fn an_event_log_is_recognised_by_its_content() {
    for name in [
        "jobs/held.log",
        "jobs/xml.log",
        "jobs/json.log",
        "EventLog.gz",
        "dag/fit.dag.nodes.log",
        "dag/fit.dag.dagman.out",
    ] {
        assert!(is_event_log(&recording(name)), "{name}");
    }
    for name in ["jobs", "history.gz", "dag/fit.dag"] {
        assert!(!is_event_log(&recording(name)), "{name}");
    }
}
