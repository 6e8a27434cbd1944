//! What the gateway refuses of an agent or a client, and that the others do not suffer by it.

use std::io::{Read, Write};

use gridscope_schema::batch::{Capacity, Heartbeat};
use gridscope_schema::facts::{Description, JobFacts, JobKey, Run, Submission, SubmissionKey};
use gridscope_schema::merge::{Version, Versioned};
use gridscope_schema::wire;
use gridscope_schema::wire::{AgentInfo, Record};
use serde_json::json;

use crate::support::gateway::Gateway;
use crate::support::http::{Request, Response};
use crate::support::{http, *};

const ME: &str = r#"{"query": "{ me { subject } }"}"#;

fn start(settings: &str) -> (Bench, Gateway, String) {
    let bench = Bench::new();
    bench.write("data/gridscope.toml", settings);
    let gateway = Gateway::start(&bench, &["serve"]);
    let token = bench.run(&["token", "--role", "agent", "--origin", "a"]).trim().into();
    (bench, gateway, token)
}

fn now() -> i64 {
    jsonwebtoken::get_current_timestamp() as i64
}

fn segment(sent: i64, records: impl IntoIterator<Item = Record>) -> Vec<u8> {
    let report = Record::Agent(AgentInfo { id: "1".into(), sent, await_searchable: true, ..AgentInfo::default() });
    wire::pack(&[report].into_iter().chain(records).map(|record| record.encode()).collect::<Vec<_>>())
}

fn job(name: &str, submissions: i64) -> Record {
    let submission = |submitted| {
        (SubmissionKey { submitted, scheduler: "s".into(), scheduler_id: "1.0".into() }, Submission::default())
    };
    let key = JobKey { owner: "alice".into(), task: "t".into(), job: name.into() };
    Record::Job(JobFacts { key, submissions: (0..submissions).map(submission).collect::<Vec<_>>().into() })
}

#[test]
fn a_batch_beyond_a_limit_is_refused_with_that_limit() {
    let (_bench, gateway, token) = start("");
    let packed = |plain: &[u8]| [&[1], &zstd::encode_all(plain, 1).unwrap()[..]].concat();
    let whole = segment(now(), [job("1", 1)]);
    for (body, verdict, words) in [
        (vec![1; (8 << 20) + 1], "413 too-large", "8192 KiB"),
        (packed(&vec![0; 1 << 30]), "413 too-large", "16 MiB once decompressed"),
        (segment(now(), (0..10_000).map(|_| job("1", 1))), "413 too-large", "more than 10000 records"),
        (segment(now(), (0..11).map(|_| job("1", 10_000))), "413 too-large", "more than 100000 scheduler jobs"),
        (packed(&[1, 255, 255, 255, 255]), "400 damaged", "cut off"),
        (whole[..whole.len() - 1].into(), "400 damaged", "damaged"),
        (wire::pack([&job("1", 1).encode()]), "400 damaged", "an agent's report"),
        (Vec::new(), "400 damaged", "empty"),
        (b"{}".into(), "400 version", "reads up to 2"),
    ] {
        let answer = Request::new("POST /ingest", Some(&token), body).send(&gateway.url);
        assert_eq!(answer.verdict(), verdict, "{}", answer.body);
        assert_mentions(&answer.body, &[words]);
    }
    assert_eq!(gateway.ask("{ agents { id } }")["agents"], json!([]));
}

#[test]
fn a_bad_record_is_refused_alone_and_a_clock_that_runs_ahead_is_shown_and_not_believed() {
    let (bench, gateway, token) = start("");
    let ahead = now() + 86_400;
    let heartbeat =
        Heartbeat { scheduler: "s".into(), as_of: Some(ahead), period_seconds: Some(5), ..Heartbeat::default() };
    let records = [
        job(&"x".repeat(3000), 1),
        job("good", 1),
        job("huge", 50_000),
        Record::Capacity(Capacity { at: ahead, ..Capacity::default() }),
        Record::Heartbeat(heartbeat),
    ];
    let answer = Request::new("POST /ingest", Some(&token), segment(ahead + 30, records)).send(&gateway.url).json();
    assert_eq!(pick(&answer["refused"], "position"), json!([[0], [2], [3]]), "{answer}");
    assert_mentions(&answer.to_string(), &["2048 bytes", "512 KiB", "future"]);
    assert_mentions(&bench.run(&["agents"]), &["troubled", "its clock is 24 h ahead of the gateway's"]);
    let as_of = gateway.ask("{ freshness { sources { asOf } } agents { lastHeard } }");
    assert!(as_of["freshness"]["sources"][0]["asOf"].as_str() <= as_of["agents"][0]["lastHeard"].as_str(), "{as_of}");
}

#[test]
fn a_small_record_whose_attempts_would_fill_the_memory_is_refused() {
    let (_bench, gateway, token) = start("");
    let with_runs = |runs: i64| {
        let value = Description { dataset: Some("x".repeat(100_000)), ..Description::default() };
        let submission = Submission {
            description: Some(Versioned { version: Version::default(), value }),
            runs: Vec::from_iter((0..runs).map(|start| (start, Run::default()))).into(),
            ..Submission::default()
        };
        let key = SubmissionKey { submitted: 0, scheduler: "s".into(), scheduler_id: "1.0".into() };
        let job = JobKey { owner: "alice".into(), task: "t".into(), job: runs.to_string() };
        Record::Job(JobFacts { key: job, submissions: vec![(key, submission)].into() })
    };
    let answer =
        Request::new("POST /ingest", Some(&token), segment(now(), [20, 1000].map(with_runs))).send(&gateway.url);
    assert_eq!(pick(&answer.json()["refused"], "position"), json!([[1]]), "{}", answer.body);
    assert_mentions(&answer.body, &["more than 64 MiB"]);
}

#[test]
fn a_caller_beyond_its_rate_is_told_to_wait_and_others_are_served() {
    let (bench, gateway, token) = start("server.requests_per_second = 1");
    let ask = |token: &str| Request::new("POST /graphql", Some(token), ME).send(&gateway.url);
    let refused = (0..100).map(|_| ask(&token)).find(|answer| answer.status != 200).unwrap();
    assert_eq!(refused.verdict(), "429 rate");
    assert_mentions(&(refused.head + &refused.body), &["retry-after: 1", "1 a second"]);
    assert_eq!(ask(&gateway.admin_token).status, 200);
    // The command line waits by itself.
    let user = bench.run(&["token", "--role", "support"]);
    for _ in 0..4 {
        stdout(
            command(binary("gridscope"))
                .args(["whoami", "--url", &gateway.url])
                .env("BEARER_TOKEN", &user)
                .output()
                .unwrap(),
        );
    }
}

#[test]
fn slow_and_idle_clients_are_cut_off_and_keep_no_one_out() {
    let (bench, gateway, token) = start("");
    let files = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: files.maximum, ..files },
    )
    .unwrap();
    let begin = |request: Request, missing: usize| {
        let (mut stream, bytes) = (http::connect(&gateway.url).unwrap(), request.to_bytes());
        stream.write_all(&bytes[..bytes.len() - missing]).unwrap();
        stream
    };
    let slow_body = begin(Request::new("POST /graphql", Some(&gateway.admin_token), ME), 5);
    let upload =
        |token: &str| Request::new("POST /ingest", Some(token), segment(now(), [])).send(&gateway.url).verdict();
    let slow_upload = || begin(Request::new("POST /ingest", Some(&token), segment(now(), [])), 5);
    let mut slow_uploads: Vec<_> = (0..63).map(|_| slow_upload()).collect();
    // One that arrives while the question below has the last place is turned away, so each round adds another.
    eventually(|| {
        slow_uploads.push(slow_upload());
        let answer = Request::new("POST /graphql", Some(&token), ME).send(&gateway.url);
        (answer.verdict() == "429 rate" && answer.body.contains("64 at once")).then_some(()).ok_or(answer.body)
    });
    let mut idle: Vec<_> = (0..900).map(|_| begin(Request::new("GET /healthz", None, ""), 5)).collect();

    assert_eq!(upload(bench.run(&["token", "--role", "agent", "--origin", "b"]).trim()), "200");
    gateway.ask("{ me { subject } }");
    // The newest is still open, so the answers above did not wait for a time-out.
    let newest = idle.last_mut().unwrap();
    newest.set_nonblocking(true).unwrap();
    assert_eq!(newest.read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    assert_eq!(Response::read(slow_body).unwrap().verdict(), "408 too-slow");
    newest.set_nonblocking(false).unwrap();
    newest.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
    newest.read_to_end(&mut Vec::new()).unwrap();
}

#[test]
fn a_full_disk_gives_a_retryable_error_and_no_acknowledgement() {
    let (bench, gateway, token) = start("");
    let upload = || Request::new("POST /ingest", Some(&token), segment(now(), [job("1", 1)])).send(&gateway.url);
    bench.fill_stores_disk(&gateway.process, true);
    let refused = upload();
    assert_eq!((refused.verdict(), refused.head.contains("retry-after")), ("503 store".into(), true));
    assert_eq!(gateway.http("GET /healthz", None, "").0, 503);
    gateway.ask("{ jobs { totalCount } }");
    bench.fill_stores_disk(&gateway.process, false);
    assert_eq!((upload().status, gateway.http("GET /healthz", None, "").0), (200, 200));
}
