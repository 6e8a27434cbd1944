//! Property tests of the merge laws, and of the invariants that derivation keeps for any facts.

use gridscope_schema::attempt::State;
use gridscope_schema::derive;
use gridscope_schema::document::{Document, JobId};
use gridscope_schema::facts::*;
use gridscope_schema::field::{Field, Table};
use gridscope_schema::merge::{FieldGroup, Merge, Revision, Version, Versioned};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use proptest::{collection, option, sample};
use strum::VariantArray;

/// Generates the extreme numbers and only a few others, so that versions and keys are often equal.
fn number() -> impl Strategy<Value = i64> {
    prop_oneof![20 => 0..4i64, 4 => 1_800_000_000..1_800_000_004i64, 1 => sample::select(vec![i64::MIN, -1, i64::MAX])]
}

fn counter() -> impl Strategy<Value = u32> {
    prop_oneof![30 => 0..4u32, 1 => Just(u32::MAX)]
}

fn group<T: std::fmt::Debug>(value: impl Strategy<Value = T>) -> impl Strategy<Value = FieldGroup<T>> {
    let version =
        (collection::vec(0..2i64, 0..3), 0..2u32, 0..2u8, 0..2u64).prop_map(|(progress, code, rank, serial)| Version {
            progress,
            revision: Revision { code, settings: 0 },
            source_rank: rank,
            serial,
        });
    option::weighted(0.85, (version, value).prop_map(|(version, value)| Versioned { version, value }))
}

fn cause() -> impl Strategy<Value = StopCause> {
    option::of(0..3i64).prop_map(|code| StopCause { code, ..StopCause::default() })
}

fn run() -> impl Strategy<Value = Run> {
    let before = (counter(), counter(), option::of(number()), option::of(number()), option::of(number())).prop_map(
        |(executions, exits, wall_seconds, cpu_millis, first_start)| EarlierRuns {
            executions,
            exits,
            wall_seconds,
            cpu_millis,
            first_start,
            ..EarlierRuns::default()
        },
    );
    let usage = (counter(), any::<[bool; 2]>(), option::of(number()), option::of(number()), before).prop_map(
        |(launch, [executed, booked], wall_seconds, cpu_millis, before)| RunUsage {
            launch,
            executed,
            is_wall_time_final: booked,
            wall_seconds,
            cpu_millis,
            earlier_runs: before,
            ..RunUsage::default()
        },
    );
    let outcome = (option::of((0..2i64).prop_map(Exit::Code)), option::of(cause()), any::<bool>()).prop_map(
        |(exit, stop, false_start)| RunOutcome { exit, stop_cause: stop, false_start, exit_code_is_ambiguous: false },
    );
    let place = option::of("[ab]").prop_map(|host| Placement { site: Some(Site::Local), host });
    let request = option::of(counter()).prop_map(|cpus| Resources { cpus, ..Resources::default() });
    let checkpoints =
        (number(), any::<bool>()).prop_map(|(saved_seconds, ends_run)| Checkpoints { saved_seconds, ends_run });
    (group(place), group(request), group(usage), group(outcome), group(checkpoints), group(number())).prop_map(
        |(place, request, usage, outcome, checkpoints, last_contact)| Run {
            placement: place,
            request,
            usage,
            outcome,
            checkpoints,
            last_contact,
            ..Run::default()
        },
    )
}

fn submissions() -> impl Strategy<Value = Submissions> {
    let phases = vec![
        Phase::Pending,
        Phase::Running,
        Phase::Transferring,
        Phase::Held,
        Phase::Completed,
        Phase::Removed,
        Phase::Lost,
    ];
    let status = (sample::select(phases), option::of(number()), counter()).prop_map(|(phase, since, launches)| {
        Status { phase, since, launches, reason: None, not_before: None, verdict: None, keyword: None, last_seen: None }
    });
    let description =
        option::of(counter()).prop_map(|resubmission| Description { resubmission, ..Description::default() });
    let onset = (cause(), option::of(number()), any::<bool>(), option::of(cause()))
        .prop_map(|(cause, since, ended_run, previous)| HoldOnset { cause, since, ended_run, previous });
    let release = (cause(), option::of(number()), any::<bool>()).prop_map(|(cause, by, exact)| HoldRelease {
        cause,
        ended_by: by,
        is_exact: exact,
    });
    let hold = (group(onset), group(release)).prop_map(|(onset, release)| HoldFacts { onset, release });
    let submission = (
        group(description),
        group(status),
        collection::vec((number(), run()), 0..4),
        collection::vec((0..3i64, hold), 0..3),
    )
        .prop_map(|(description, status, runs, holds)| Submission {
            description,
            status,
            runs: runs.into(),
            holds: holds.into(),
            ..Submission::default()
        });
    let key =
        (0..2i64).prop_map(|submitted| SubmissionKey { submitted, scheduler: "s".into(), scheduler_id: "1.0".into() });
    collection::vec((key, submission), 0..3).prop_map(Submissions::from)
}

fn merged(a: &Submissions, b: &Submissions) -> Submissions {
    let mut result = a.clone();
    result.merge(b.clone());
    result
}

fn document(layers: &[(Option<&str>, &Submissions)]) -> Document {
    let mut document = Document::default();
    for (provenance, submissions) in layers {
        document.add(
            "origin",
            &provenance.map(String::from),
            JobFacts { key: JobKey::default(), submissions: (*submissions).clone() },
        );
    }
    document
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), cases: 2000, failure_persistence: None, ..Config::default() })]

    #[test]
    fn merging_is_commutative_associative_and_idempotent(a in submissions(), b in submissions(), c in submissions()) {
        prop_assert_eq!(merged(&a, &b), merged(&b, &a));
        prop_assert_eq!(merged(&merged(&a, &b), &c), merged(&a, &merged(&b, &c)));
        prop_assert_eq!(merged(&merged(&a, &b), &a), merged(&a, &b));
    }

    #[test]
    fn the_provenance_of_a_fact_does_not_change_the_attempts(a in submissions(), b in submissions()) {
        let mut layered = document(&[(None, &a), (Some("import"), &b)]);
        prop_assert_eq!(derive::attempts(&layered), derive::attempts(&document(&[(None, &b), (None, &a)])));
        prop_assert_eq!(&Document::from_bytes(&layered.to_bytes()).unwrap(), &layered);
        layered.layers.remove(&Some("import".into()));
        prop_assert_eq!(layered, document(&[(None, &a)]));
    }

    #[test]
    fn an_expired_job_keeps_its_usage_and_no_replay_or_copy_brings_it_back(a in submissions(), b in submissions()) {
        let original = document(&[(None, &a), (Some("import"), &b)]);
        let usage = |document: &Document| {
            let fields = [Field::RunStart, Field::RunSeconds, Field::FalseStartSeconds, Field::Cpus, Field::RatedCpuMillis, Field::State];
            let mut rows = derive::rows(JobId::default(), document);
            rows.retain(|row| matches!(row.table, Table::Attempts | Table::Usage) && !row.attempt.is_open && row.attempt.wall_seconds().is_some());
            rows.iter().map(|row| format!("{:?}", fields.map(|field| row.get(field)))).collect::<Vec<_>>()
        };
        let mut expired = original.clone();
        expired.reduce_to_usage(&Default::default());
        if derive::attempts(&original).iter().all(|attempt| !attempt.is_open) {
            prop_assert_eq!(usage(&expired), usage(&original));
        }
        let mut replayed = expired.clone();
        let mut restored = expired.clone();
        let mut copied = original.clone();
        replayed.add("origin", &None, JobFacts { key: JobKey::default(), submissions: a });
        restored.merge(original);
        copied.merge(expired.clone());
        prop_assert_eq!([&replayed, &restored, &copied], [&expired; 3]);
    }

    #[test]
    fn any_facts_give_ordered_attempts_of_which_only_the_last_is_active(facts in submissions()) {
        let document = document(&[(None, &facts)]);
        let attempts = derive::attempts(&document);
        let is_described = facts.entries().iter().any(|(_, submission)| submission.description.is_some());
        prop_assert_eq!(attempts.last().map(|last| last.is_last), is_described.then_some(true));
        for pair in attempts.windows(2) {
            prop_assert!(pair[0].retry < pair[1].retry || pair[1].retry == u32::MAX);
            prop_assert!(!pair[0].is_last && !pair[0].is_open);
            prop_assert!(![State::Pending, State::Running, State::Held, State::Transferring].contains(&pair[0].state));
            prop_assert!(pair[0].holds.iter().all(|hold| !hold.is_active));
        }
        for row in derive::rows(JobId::default(), &document) {
            prop_assert!(Field::VARIANTS.iter().filter_map(|field| row.get(*field)).count() > 10);
        }
    }
}
