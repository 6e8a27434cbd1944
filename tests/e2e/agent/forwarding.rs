//! `gridscope-agent run` and a gateway, as separate processes.

use std::io::Write;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use gridscope_schema::wire;
use gridscope_schema::wire::Record;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::agent::{Site, finished};
use crate::support::gateway::Gateway;
use crate::support::http::{Request, Response};
use crate::support::{http, *};

fn gateway() -> (Bench, Gateway) {
    let bench = Bench::new();
    let gateway = Gateway::start(&bench, &["serve"]);
    (bench, gateway)
}

/// How many attempts there are, and their wall time.
fn totals(gateway: &Gateway) -> Value {
    pick(
        &gateway.ask("{ attempts { totalCount } usage { total { coreSeconds } } }"),
        "attempts/totalCount usage/total/coreSeconds",
    )
}

fn count(gateway: &Gateway) -> Value {
    totals(gateway)[0].take()
}

/// The clusters of a request's jobs.
fn clusters(request: &Request) -> Vec<u32> {
    let cluster = |record: wire::EncodedRecord| match record.decode() {
        Ok(Record::Job(job)) => job.submissions.entries()[0].0.scheduler_id.split('.').next()?.parse().ok(),
        _ => None,
    };
    wire::unpack(&request.body).unwrap().into_iter().filter_map(cluster).collect()
}

/// The words after `NAME=` or `--NAME` in the command that `invite` prints.
fn invited(command: &str, name: &str) -> String {
    command.split_once(name).unwrap().1[1..].split(' ').next().unwrap().into()
}

#[test]
fn two_commands_join_a_site_and_its_jobs_equal_an_import() {
    for version in VERSIONS {
        let bench = Bench::new();
        let gateway = Gateway::start(&bench, &["serve", "--self-signed"]);
        let printed = bench.run(&["invite", "local"]).replace("/var/lib/gridscope-agent", &bench.path("state"));
        let script = format!("{} --once --htcondor-spool {}", printed.trim(), capture(version, "spool"));
        let path = format!("{}:/bin", binary("").display());
        let join = |script: &str| command("sh").args(["-c", script]).env("PATH", &path).output().unwrap();

        let pin = invited(&printed, "--pin");
        let other_key = join(&script.replace(&pin, &format!("sha256//{}=", "A".repeat(43))));
        assert_mentions(&text(&other_key.stderr), &["not the pinned one", "The spool keeps"]);
        stdout(join(&script));

        let imported = Bench::new();
        imported.run(&["import", &capture(version, "spool")]);
        let keys = "task job schedulerId user site state retry exitCode cpuSeconds holds";
        assert_eq!(pick(&bench.attempts(), keys), pick(&imported.attempts(), keys));
        let mut remote = command(binary("gridscope"));
        remote
            .args(["agents", "--format", "json", "--url", &gateway.url, "--pin", &pin])
            .env("BEARER_TOKEN", &gateway.admin_token);
        let agents: Value = serde_json::from_str(&stdout(remote.output().unwrap())).unwrap();
        assert_eq!(
            pick(&agents, "origin state version spoolRecords problems"),
            json!([["local", "ok", env!("CARGO_PKG_VERSION"), 0, []]])
        );
        assert!(!bench.stores("must-not-be-forwarded"));
    }
}

#[test]
fn a_folder_may_hold_history_alone_and_damage_in_it_is_counted() {
    let (bench, gateway) = gateway();
    let site = Site::of(&bench, "a", &gateway.url);
    std::fs::remove_file(site.files.path("schedd/job_queue.log")).unwrap();
    site.append("history", &(finished(1..3) + "not an attribute\n*** banner\n" + &finished(3..4)));
    let output = site.once(&[]);
    assert_eq!((output.status.code(), totals(&gateway)), (Some(3), json!([3, 180.0])), "{}", text(&output.stderr));
    assert_eq!(pick(&bench.json(&["agents"]), "state skipped problems"), json!([["ok", 1, []]]));
}

/// F12 and F13
#[test]
fn a_resend_counts_once_and_a_damaged_checkpoint_stops_nothing() {
    let (bench, gateway) = gateway();
    let url = gateway.url.clone();
    let unacknowledged =
        http::serve(move |request, _| request.try_send(&url).filter(|_| clusters(&request).is_empty()));
    let mut site = Site::of(&bench, "a", &unacknowledged);
    site.append("history", &finished(0..100));
    site.start(&[]);
    eventually_equal(|| count(&gateway), json!(100));
    site.kill();
    assert!(!site.segments().is_empty());
    site.url = gateway.url.clone();
    stdout(site.once(&[]));
    assert_eq!((totals(&gateway), site.segments().len()), (json!([100, 6000.0]), 0));

    let checkpoint = site.files.write("state/htcondor-checkpoint.json", "");
    site.append("history", &finished(100..105));
    assert_mentions(&text(&site.once(&[]).stderr), &["WARN", &checkpoint]);
    assert_eq!(totals(&gateway), json!([105, 6300.0]));
}

#[test]
fn a_refused_credential_or_version_or_a_strangers_answer_leaves_the_spool_whole() {
    let (bench, gateway) = gateway();
    let (url, user) = (gateway.url.clone(), bench.run(&["token", "--role", "admin"]));
    let newer =
        http::serve(move |request, _| Request { body: [&[99], &request.body[1..]].concat(), ..request }.try_send(&url));
    let mut site = Site::of(&bench, "a", &gateway.url);
    let token = site.token.clone();
    site.append("history", &finished(0..20));
    for (url, token, complaint) in [
        (&gateway.url, "wrong", "unknown or revoked"),
        (&gateway.url, user.trim(), "not an agent's"),
        (&newer, &token, "upgrade the gateway first"),
        (&http::serve(|_, _| Some(Response::new(200, "", "{}"))), &token, "not as a gridscope gateway does"),
        (
            &http::serve(|_, _| Some(Response::new(400, "", "bad request"))),
            &token,
            "does not come from a gridscope gateway",
        ),
    ] {
        (site.url, site.token) = (url.clone(), token.into());
        site.start(&[]);
        site.logged(complaint);
        site.await_spooled(20);
    }
    site.kill();
    (site.url, site.token) = (gateway.url.clone(), "wrong".into());
    assert_eq!((site.once(&[]).status.code(), count(&gateway)), (Some(1), json!(0)));
    // Only the spool has them now.
    std::fs::remove_file(site.files.path("schedd/history")).unwrap();
    site.token = token;
    stdout(site.once(&[]));
    assert_eq!(count(&gateway), 20);
}

#[test]
fn a_store_that_is_restored_or_replaced_gets_everything_again() {
    let (bench, mut gateway) = gateway();
    let current = Arc::new(Mutex::new(gateway.url.clone()));
    let address = current.clone();
    let front = http::serve(move |request, _| request.try_send(&address.lock().unwrap().clone()));
    let (mut site, other) = (Site::of(&bench, "a", &front), Site::of(&bench, "b", &front));
    let copy = |from: &str, to: &str| {
        _ = std::fs::remove_dir_all(bench.path(to));
        stdout(command("cp").args(["-a", &bench.path(from), &bench.path(to)]).output().unwrap());
        bench.cluster.iter().for_each(|indexes| indexes.copy(from, to));
    };
    let restart = |gateway: Gateway, from: &str, to: &str| {
        drop(gateway);
        copy(from, to);
        let gateway = Gateway::start(&bench, &["serve"]);
        current.lock().unwrap().clone_from(&gateway.url);
        gateway
    };
    gateway = restart(gateway, "data", "empty");
    site.append("history", &finished(0..10));
    stdout(site.once(&[]));
    gateway = restart(gateway, "data", "backup");
    site.append("history", &finished(10..30));
    stdout(site.once(&[]));
    assert_eq!(count(&gateway), 30);

    // Another agent takes the restored store past where it was.
    gateway = restart(gateway, "backup", "data");
    other.append("history", &agent::on_schedd("other", &finished(0..100)));
    stdout(other.once(&[]));
    assert_eq!(count(&gateway), 110);
    assert_mentions(&text(&site.once(&[]).stderr), &["restored or replaced"]);
    assert_eq!(count(&gateway), 130);

    site.start(&[]);
    site.logged("accepts this agent");
    assert!(!site.log().contains("restored"));
    gateway = restart(gateway, "empty", "data");
    eventually_equal(|| count(&gateway), json!(30));
}

#[test]
fn an_oversized_batch_is_split_and_a_refused_record_is_set_aside() {
    let (bench, gateway) = gateway();
    let url = gateway.url.clone();
    let strict = http::serve(move |mut request, _| {
        let sent = clusters(&request);
        if sent.len() > 300 || sent.contains(&777) {
            return Some(Response::new(413, "", "<html>too large</html>"));
        }
        let mut records = wire::unpack(&request.body).unwrap();
        if let Some(position) = sent.iter().position(|cluster| *cluster == 5) {
            let Ok(Record::Job(mut job)) = records[position + 1].decode() else { panic!() };
            job.key.owner.clear();
            records[position + 1] = Record::Job(job).encode();
        }
        request.body = wire::pack(&records);
        request.try_send(&url)
    });
    let mut site = Site::of(&bench, "a", &strict);
    site.append("history", &finished(0..2000));
    let output = site.once(&[]);
    assert_mentions(
        &text(&output.stderr),
        &["job=\"5.0\" reason=\"the job has no owner", "job=\"777.0\" reason=\"it is too large"],
    );
    assert_eq!((output.status.code(), count(&gateway), site.segments().len()), (Some(3), json!(1998), 0));
    assert_eq!(pick(&bench.json(&["agents"]), "state setAside"), json!([["troubled", 2]]));

    std::fs::remove_file(site.files.path("schedd/history")).unwrap();
    site.url = gateway.url.clone();
    stdout(site.once(&["--resend"]));
    assert_eq!((count(&gateway), pick(&bench.json(&["agents"]), "state setAside")), (json!(2000), json!([["ok", 0]])));
}

#[test]
fn the_agent_waits_as_long_as_it_is_asked_to() {
    let (bench, gateway) = gateway();
    let (url, times) = (gateway.url.clone(), Arc::new(Mutex::new(Vec::new())));
    let seen = times.clone();
    let busy = http::serve(move |request, _| {
        seen.lock().unwrap().push(Instant::now());
        if seen.lock().unwrap().len() == 1 {
            Some(Response::new(429, "retry-after: 3\r\n", ""))
        } else {
            request.try_send(&url)
        }
    });
    stdout(Site::of(&bench, "a", &busy).once(&[]));
    let times = times.lock().unwrap();
    assert!(times[1] - times[0] >= Duration::from_secs(3));
}

#[test]
fn https_goes_through_the_proxy_that_the_environment_names() {
    let bench = Bench::new();
    let gateway = Gateway::start(&bench, &["serve", "--self-signed"]);
    let (url, printed) = (gateway.url.clone(), bench.run(&["invite", "a"]));
    let proxy = http::serve(move |request, mut client| {
        let mut server = http::connect(&url).filter(|_| request.line == "CONNECT gateway.invalid:8470")?;
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").ok()?;
        let (mut from, mut to) = (client.try_clone().ok()?, server.try_clone().ok()?);
        std::thread::spawn(move || std::io::copy(&mut from, &mut to));
        _ = std::io::copy(&mut server, &mut client);
        None
    });
    let site = Site::new("https://gateway.invalid:8470", &invited(&printed, "BEARER_TOKEN"));
    site.append("history", &finished(0..3));
    stdout(
        site.command("run", &["--once", "--pin", &invited(&printed, "--pin")])
            .env("HTTPS_PROXY", proxy)
            .output()
            .unwrap(),
    );
    assert_eq!(bench.attempts().as_array().unwrap().len(), 3);
}

#[test]
fn in_an_outage_the_spool_keeps_to_its_limit_and_afterwards_the_queue_goes_first() {
    let (bench, gateway) = gateway();
    let (url, is_up, order) = (gateway.url.clone(), Arc::new(AtomicBool::new(false)), Arc::new(Mutex::new(Vec::new())));
    let (may_pass, seen) = (is_up.clone(), order.clone());
    let front = http::serve(move |request, _| {
        may_pass.load(SeqCst).then(|| seen.lock().unwrap().extend(clusters(&request)))?;
        request.try_send(&url)
    });
    let mut site = Site::of(&bench, "a", &front);
    site.configure("limit_mib = 1");
    let mut random = fastrand::Rng::with_seed(1);
    let mut job = |cluster| {
        Ad::completed(cluster, 60, 0)
            .text("JobDescription", &(0..100).map(|_| random.alphanumeric()).collect::<String>())
    };
    site.append("history", &ad::history(&(100..30_100).map(&mut job).collect::<Vec<_>>()));
    site.append("job_queue.log", &Ad::running(1).logged());
    site.start(&["--listen", "127.0.0.1:0"]);
    site.logged("the spool is at its limit of 1 MiB");
    let address = site.logged_value("/healthz", "address");
    let health = Request::new("GET /healthz", None, "").send(&address);
    assert_eq!(health.status, 503);
    assert_mentions(&health.body, &["at its limit"]);
    let bytes: u64 = site.segments().iter().map(|path| path.metadata().unwrap().len()).sum();
    assert!((400_000..=1 << 20).contains(&bytes), "{bytes}");

    is_up.store(true, SeqCst);
    eventually_equal(|| count(&gateway), json!(30_001));
    assert_eq!(order.lock().unwrap()[0], 1);
    eventually_equal(|| Request::new("GET /healthz", None, "").send(&address).body.into(), json!("ok\n"));

    // This job's last change lies in the middle of what piles up.
    is_up.store(false, SeqCst);
    let passing = |clusters: std::ops::Range<u32>| {
        clusters.map(|it| format!("{}102 {it}.0\n", Ad::completed(it, 60, 0).logged())).collect::<String>()
    };
    site.append("job_queue.log", &(passing(40_000..43_000) + &Ad::running(2).logged() + &passing(43_000..46_000)));
    let failures = || {
        let metrics = Request::new("GET /metrics", None, "").send(&address).body;
        metrics
            .lines()
            .find_map(|line| line.strip_prefix("gridscope_agent_failed_requests_total ")?.parse::<u32>().ok())
            .unwrap()
    };
    // Six pauses take more than the ten seconds that make an outage.
    let before = failures();
    eventually(|| (failures() >= before + 7).then_some(()).ok_or("too few tries".into()));
    order.lock().unwrap().clear();
    is_up.store(true, SeqCst);
    eventually_equal(|| count(&gateway), json!(36_002));
    assert_eq!(order.lock().unwrap()[..2], [1, 2]);
}

#[test]
fn with_no_room_on_its_disk_the_agent_writes_no_records_and_still_delivers() {
    let (bench, gateway) = gateway();
    let mut site = Site::of(&bench, "a", &http::serve(|_, _| None));
    site.files.write("state/agent.toml", "spool.keep_free_mib = 4000000000");
    site.append("history", &finished(0..50));
    site.start(&[]);
    site.logged("less than 4000000000 MiB free");
    site.kill();
    assert!(site.segments().is_empty());
    site.url = gateway.url.clone();
    stdout(site.once(&[]));
    assert_eq!(count(&gateway), 50);
    assert_mentions(&bench.run(&["agents"]), &["troubled", "a: the spool's disk has less than"]);
}

#[test]
fn a_heartbeat_waits_for_its_records_and_a_job_that_vanished_is_closed() {
    let (bench, gateway) = gateway();
    let (url, passed) = (gateway.url.clone(), AtomicBool::new(false));
    let only_one = http::serve(move |request, _| {
        let is_backlog = clusters(&request).len() > 100;
        (!is_backlog || !passed.swap(true, SeqCst)).then(|| request.try_send(&url))?
    });
    let mut site = Site::of(&bench, "a", &only_one);
    site.append("job_queue.log", &Ad::running(1).logged());
    site.append("history", &finished(100..9100));
    site.start(&[]);
    site.logged("the records wait in the spool");
    let running = || pick(&bench.json(&["jobs", "--state", "running"]), "job stale");
    eventually_equal(running, json!([["1.0", true]]));
    site.kill();
    site.url = gateway.url.clone();
    stdout(site.once(&[]));
    assert_eq!(running(), json!([["1.0", false]]));

    site.files.write("schedd/job_queue.log", "107 30 CreationTimestamp 1780000000\n");
    stdout(site.once(&[]));
    assert_eq!(running(), json!([]));
    assert_mentions(&bench.run(&["why", "1.0"]), &["unknown"]);
}

#[test]
fn a_relay_passes_on_listed_agents_under_the_origins_granted_to_it() {
    let (bench, gateway) = gateway();
    let mut relay =
        Site::new(&gateway.url, &invited(&bench.run(&["invite", "hub", "--relay-for", "far"]), "BEARER_TOKEN"));
    let token = |name: &str| format!("{name}-0123456789abcdefghij");
    let file = |name: &str| relay.files.write(name, token(name) + "\n");
    relay.configure(&format!(
        "[relay]\nlisten = '127.0.0.1:0'\nagents = [{{ token_file = '{}' }}, {{ token_file = '{}', origin = 'far' }}, {{ token_file = '{}', origin = 'other' }}]",
        file("node"), file("far"), file("other")
    ));
    relay.start(&[]);
    let [address, pin] = ["address", "pin"].map(|name| relay.logged_value("relaying", name));
    let send = |name: &str| {
        let site = Site::new(&format!("https://{address}"), &token(name));
        site.append("history", &agent::on_schedd(name, &finished(0..2)));
        site.once(&["--pin", &pin])
    };
    stdout(send("node"));
    stdout(send("far"));
    assert_mentions(&text(&send("other").stderr), &["hub may not relay for \"other\""]);
    assert_mentions(&text(&send("unlisted").stderr), &["the relay does not list this token"]);
    let origins = gateway.ask("{ groups(by: origin) { key { origin } count } }");
    assert_eq!(pick(&origins["groups"], "key/origin count"), json!([["far", 2], ["hub", 2]]));
}

#[test]
fn both_programs_log_json_and_stop_cleanly() {
    let bench = Bench::new();
    let mut serve = bench.command(&["serve"]);
    serve.env("GRIDSCOPE_LOG_FORMAT", "json");
    let mut gateway = Gateway::spawn(&bench, serve);
    let mut site = Site::of(&bench, "a", &gateway.url);
    site.append("history", &finished(0..4));
    let mut run = site.command("run", &[]);
    run.env("GRIDSCOPE_LOG_FORMAT", "json");
    site.spawn(run);
    eventually_equal(|| count(&gateway), json!(4));
    assert_mentions(&text(&site.once(&[]).stderr), &["another agent is running"]);
    for process in [site.process.as_mut().unwrap(), &mut gateway.process] {
        kill_process(Pid::from_child(process), Signal::TERM).unwrap();
        assert!(process.wait().unwrap().success());
    }
    let entries = |log: String| log.lines().map(|line| serde_json::from_str(line).expect(line)).collect::<Vec<Value>>();
    assert_eq!(pick(entries(site.log()).last().unwrap(), "message sent"), json!(["stopped", 4]));
    assert!(
        entries(gateway.log()).iter().any(|entry| pick(entry, "message origin") == json!(["an agent has joined", "a"]))
    );
}

#[test]
fn a_spool_of_a_newer_agent_is_left_untouched() {
    let site = Site::new("http://127.0.0.1:1", "token");
    let files =
        [("state/spool/ledger.json", "{\"format\": 2}"), ("state/spool/000000000001-00000000-jobs-5.parcel", "newer")];
    let paths = files.map(|(name, content)| site.files.write(name, content));
    assert_mentions(&text(&site.once(&[]).stderr), &["has format 2, which needs a newer agent"]);
    assert_eq!(paths.map(|path| std::fs::read_to_string(path).unwrap()), files.map(|(_, content)| content));
}

#[test]
fn a_census_that_waited_in_an_outage_spares_the_jobs_that_a_factory_made_meanwhile() {
    let (bench, gateway) = gateway();
    let (url, is_up) = (gateway.url.clone(), Arc::new(AtomicBool::new(false)));
    let may_pass = is_up.clone();
    let mut site =
        Site::of(&bench, "a", &http::serve(move |request, _| may_pass.load(SeqCst).then(|| request.try_send(&url))?));
    site.append("job_queue.log", &Ad::idle(1).logged());
    site.start(&[]);
    eventually(|| {
        std::fs::metadata(site.files.path("state/htcondor-checkpoint.json")).map_err(|error| error.to_string())
    });
    site.append("job_queue.log", &Ad::idle(1).set("ProcId", 1).submitted(ad::T).logged());
    site.await_spooled(2);
    is_up.store(true, SeqCst);
    eventually(|| site.segments().is_empty().then_some(()).ok_or_else(|| site.log()));
    eventually_equal(|| pick(&bench.attempts(), "state"), json!([["pending"], ["pending"]]));
    assert!(!gateway.log().contains("closed what left"));
}

#[test]
fn a_source_that_cannot_be_read_is_a_failure_and_is_tried_again() {
    let (bench, gateway) = gateway();
    let mut site = Site::of(&bench, "a", &gateway.url);
    std::fs::rename(site.files.path("schedd/job_queue.log"), site.files.path("log")).unwrap();
    for output in [site.once(&[]), site.command("preview", &[]).output().unwrap()] {
        assert_eq!(output.status.code(), Some(1));
        assert_mentions(&text(&output.stderr), &["gridscope-agent: cannot read", "job_queue.log"]);
    }
    std::fs::rename(site.files.path("log"), site.files.path("schedd/job_queue.log")).unwrap();
    let rotated = site.files.path("schedd/history.1");
    std::fs::create_dir(&rotated).unwrap();
    site.append("history", &finished(0..2));
    assert_eq!((site.once(&[]).status.code(), count(&gateway)), (Some(1), json!(2)));
    assert_mentions(&bench.run(&["agents"]), &["troubled", "a: cannot read", "history.1"]);
    site.start(&[]);
    site.logged("history.1");
    site.files.write("older", finished(2..5));
    let (older, flags) = (site.files.path("older"), rustix::fs::RenameFlags::EXCHANGE);
    rustix::fs::renameat_with(rustix::fs::CWD, &older, rustix::fs::CWD, &rotated, flags).unwrap();
    eventually_equal(|| json!([count(&gateway), bench.json(&["agents"])[0]["state"]]), json!([5, "ok"]));
}
