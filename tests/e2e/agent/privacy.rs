//! What a site keeps to itself.

use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Output};
use std::sync::{Arc, Mutex};

use gridscope_schema::document::digest;
use gridscope_schema::wire;
use gridscope_schema::wire::{AgentInfo, Record};
use serde_json::{Value, json};

use crate::support::ad::history;
use crate::support::agent::Site;
use crate::support::gateway::Gateway;
use crate::support::http::Request;
use crate::support::*;

fn recorded_site(bench: &Bench, url: &str) -> Site {
    let site = Site::of(bench, "a", url);
    stdout(command("cp").args(["-rT", &capture(VERSIONS[0], "spool"), &site.files.path("schedd")]).output().unwrap());
    site
}

fn preview(site: &Site) -> String {
    stdout(site.command("preview", &[]).output().unwrap())
}

fn with_key(site: &Site, key: &str, more: &str) {
    site.configure(&format!("[privacy]\npseudonym_key_file = '{}'\n{more}", site.files.write("key", key.repeat(32))));
}

/// Passes requests on, and keeps every record that has left the site.
struct Tap {
    url: String,
    sent: Arc<Mutex<Vec<Value>>>,
}

impl Tap {
    fn before(gateway: &Gateway) -> Tap {
        let target = gateway.url.clone();
        let sent = Arc::new(Mutex::new(Vec::new()));
        let seen = sent.clone();
        let url = http::serve(move |request, _| {
            let records = wire::unpack(&request.body).unwrap();
            seen.lock().unwrap().extend(records.iter().map(|record| json!(record.decode().unwrap())));
            request.try_send(&target)
        });
        Tap { url, sent }
    }

    /// The records since the last call, other than the agents' own reports.
    fn take(&self) -> String {
        let sent = std::mem::take(&mut *self.sent.lock().unwrap());
        sent.iter().filter(|record| record.get("agent").is_none()).map(Value::to_string).collect()
    }

    #[track_caller]
    fn assert_held(&self, run: impl FnOnce() -> Output, lacking: &str) {
        self.take();
        let output = run();
        assert_mentions(&text(&output.stderr), &["--confirm-privacy", lacking]);
        assert_eq!((output.status.code(), self.take().as_str()), (Some(1), ""));
    }
}

#[test]
fn the_preview_is_what_goes_over_the_wire() {
    let bench = Bench::new();
    let gateway = Gateway::start(&bench, &["serve"]);
    let Tap { url, sent } = Tap::before(&gateway);
    let site = recorded_site(&bench, &url);
    with_key(&site, "k", "drop = ['dataset']");
    let shown: Vec<Value> = preview(&site).lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(sent.lock().unwrap().is_empty() && site.segments().is_empty());
    stdout(site.once(&[]));

    // The revision is the time at which the agent first ran under its settings.
    let lines = |records: &[Value]| {
        let jobs = records.iter().filter(|record| record.get("job").is_some()).map(Value::to_string);
        let mut lines: Vec<String> = jobs
            .map(|line| line.split("\"settings\":").map(|part| part.trim_start_matches(char::is_numeric)).collect())
            .collect();
        lines.sort();
        lines.dedup();
        lines
    };
    let kinds = |records: &[Value]| {
        records
            .iter()
            .flat_map(|record| record.as_object().unwrap().keys().cloned())
            .collect::<std::collections::BTreeSet<_>>()
    };
    let sent = sent.lock().unwrap();
    assert!(lines(&shown).len() > 38 && lines(&shown) == lines(&sent));
    assert_eq!(kinds(&shown), kinds(&sent));
}

#[test]
fn pseudonyms_leave_no_account_name_and_the_same_totals() {
    let bench = Bench::new();
    let gateway = Gateway::start(&bench, &["serve"]);
    let site = recorded_site(&bench, &gateway.url);
    let removed = Ad::removed(900, 60).text("RemoveReason", "via condor_rm (by user carol@example.org)");
    site.append(
        "history",
        &history(&[removed.text("x509userproxysubject", "/CN=Alice Adams").text("JobBatchName", "ALICE-fit")]),
    );
    let names = |text: String| ["alice", "bob", "carol", "adams"].map(|name| text.to_lowercase().contains(name));
    assert_eq!(names(preview(&site)), [true; 4]);
    with_key(&site, "k", "");
    assert_eq!(names(preview(&site)), [false; 4], "{}", preview(&site));
    stdout(site.once(&[]));

    let clear = Bench::new();
    clear.run(&["import", &site.files.path("schedd")]);
    let sizes = |bench: &Bench| {
        let mut counts = std::collections::BTreeMap::new();
        for row in bench.attempts().as_array().unwrap() {
            *counts.entry(pick(row, "user task state").to_string()).or_insert(0) += 1;
        }
        let mut counts: Vec<u32> = counts.into_values().collect();
        counts.sort();
        counts
    };
    assert_eq!(sizes(&bench), sizes(&clear));

    // Under another key, or none, every job would be stored a second time.
    with_key(&site, "other", "");
    assert_mentions(&text(&site.once(&[]).stderr), &["would count twice"]);
    with_key(&site, "k", "");
    assert_mentions(&text(&site.once(&[]).stderr), &["read under other privacy settings", "accepts this agent"]);
    assert_eq!(sizes(&bench), sizes(&clear));

    // Only deleting the jobs lets the naming change.
    site.configure("");
    bench.run(&["agents", "--forget", bench.json(&["agents"])[0]["id"].as_str().unwrap()]);
    assert_mentions(&text(&site.once(&[]).stderr), &["gridscope agents --withdraw a"]);
    bench.run(&["agents", "--withdraw", "a"]);
    stdout(site.once(&[]));
    assert_eq!(
        pick(&bench.json(&["usage", "--by", "user"]), "user"),
        pick(&clear.json(&["usage", "--by", "user"]), "user")
    );
    assert_eq!(sizes(&bench), sizes(&clear));
}

#[test]
fn a_dropped_field_does_not_leave_and_is_taken_back_from_the_gateway() {
    let bench = Bench::new();
    let gateway = Gateway::start(&bench, &["serve"]);
    let site = Site::of(&bench, "a", &gateway.url);
    let fields = [
        ("subject", "x509userproxysubject"),
        ("vo", "x509UserProxyVOName"),
        ("group", "AcctGroup"),
        ("project", "ProjectName"),
        ("task", "JobBatchName"),
        ("name", "JobDescription"),
        ("software", "CMSSW_Versions"),
        ("dataset", "DESIRED_CMSDataset"),
        ("logs", "Out"),
        ("host", "LastRemoteHost"),
        ("reasons", "RemoveReason"),
    ];
    let ad = fields
        .iter()
        .fold(Ad::removed(1, 60), |ad, (field, attribute)| ad.text(attribute, &format!("the-{field}-value")));
    let ad = ad.text("Out", "/home/the-logs-value");
    let held = "Error from slot1@the-host-value: cannot write /home/the-logs-value";
    site.append(
        "history",
        &history(&[ad.set("NumHolds", 1).set("LastHoldReasonCode", 12).text("LastHoldReason", held)]),
    );
    let leaving = || {
        fields
            .iter()
            .map(|(field, _)| *field)
            .filter(|field| preview(&site).contains(&format!("the-{field}-value")))
            .collect::<Vec<_>>()
    };
    let all = leaving();
    assert_eq!(all.len(), fields.len());
    for field in all.iter().filter(|field| **field != "task") {
        site.configure(&format!("[htcondor]\nextra_attributes = ['*']\n[privacy]\ndrop = ['{field}']"));
        assert_eq!(leaving(), all.iter().copied().filter(|other| other != field).collect::<Vec<_>>());
    }
    with_key(&site, "k", "drop = ['task']");
    assert!(!leaving().contains(&"task"));

    let host = || pick(&bench.attempts(), "host holds/0/code holds/0/reason");
    site.configure("");
    stdout(site.once(&[]));
    assert_eq!(host(), json!([["the-host-value", 12, held]]));
    site.configure("[privacy]\ndrop = ['host', 'reasons']");
    stdout(site.once(&[]));
    assert_eq!(host(), json!([[null, 12, null]]));
    site.configure("[privacy]\ndrop = ['hosts']");
    assert_mentions(&text(&site.once(&[]).stderr), &["agent.toml:4", "`hosts`", "`host`"]);
}

#[test]
fn an_excluded_job_leaves_not_even_its_id() {
    let site = Site::new("http://127.0.0.1:1", "token");
    site.configure("[htcondor]\nexclude = 'x509UserProxyVOName == \"secret\" || Level > 3'");
    let queued = [Ad::idle(1), Ad::running(4242).text("x509UserProxyVOName", "secret"), Ad::idle(3).set("Level", 2)];
    site.append("job_queue.log", &queued.map(|ad| ad.logged()).concat());
    site.append(
        "history",
        &history(&[
            Ad::completed(4343, 60, 0).set("Level", 4),
            Ad::completed(4444, 60, 0).text("Level", "not a number"),
        ]),
    );
    let shown = preview(&site);
    assert_mentions(&shown, &["\"1.0\"", "\"3.0\"", "census"]);
    site.configure("[htcondor]\nexclude = 'Levle > 3'");
    assert_mentions(
        &text(&site.command("preview", &[]).output().unwrap().stderr),
        &["WARN `exclude` was undefined for every ad"],
    );
    assert!(["4242.", "4343.", "4444."].iter().all(|id| !shown.contains(id)), "{shown}");
}

const STRICT: &str = "[htcondor]\nexclude = 'AcctGroup == \"medical\"'\n[privacy]\ndrop = ['host']";

fn medical_job() -> Ad {
    Ad::completed(4711, 60, 0).text("AcctGroup", "medical")
}

/// A site that has reported under [`STRICT`].
fn strict_site() -> (Bench, Gateway, Tap, Site) {
    let bench = Bench::new();
    let gateway = Gateway::start(&bench, &["serve"]);
    let tap = Tap::before(&gateway);
    let site = Site::of(&bench, "a", &tap.url);
    site.append("history", &history(&[Ad::completed(1, 60, 0), medical_job()]));
    site.configure(STRICT);
    stdout(site.once(&[]));
    assert_eq!(pick(&bench.attempts(), "job host"), json!([["1.0", null]]));
    (bench, gateway, tap, site)
}

fn lose_state(site: &Site) {
    std::fs::remove_dir_all(site.files.path("state")).unwrap();
    site.configure("");
}

#[test]
fn an_agent_that_has_lost_its_state_folder_sends_nothing_until_an_admin_confirms() {
    let (bench, gateway, tap, site) = strict_site();
    lose_state(&site);
    tap.assert_held(|| site.once(&[]), "htcondor.exclude, privacy.drop host");
    let waiting = || {
        bench.json(&["agents"]).as_array().unwrap().iter().find(|agent| agent["awaitsConfirmation"] == true).cloned()
    };
    assert_eq!(waiting().unwrap()["state"], "troubled");

    // Neither forgetting the agent nor withdrawing its jobs confirms anything.
    bench.run(&["agents", "--forget", waiting().unwrap()["id"].as_str().unwrap()]);
    tap.assert_held(|| site.once(&[]), "htcondor.exclude");
    bench.run(&["agents", "--withdraw", "a"]);
    tap.assert_held(|| site.once(&[]), "htcondor.exclude");
    let by_site_admin =
        gateway.ask_as(&bench.token("site-admin --site a"), "mutation { confirmPrivacy(agent: \"a\") }");
    assert_mentions(&by_site_admin.to_string(), &["only an admin"]);

    bench.run(&["agents", "--confirm-privacy", waiting().unwrap()["id"].as_str().unwrap()]);
    stdout(site.once(&[]));
    assert_eq!(pick(&bench.attempts(), "host"), json!([["node1"], ["node1"]]));

    // A confirmation covers one change.
    site.configure(STRICT);
    stdout(site.once(&[]));
    site.configure("[privacy]\ndrop = ['host']");
    tap.assert_held(|| site.once(&[]), "(htcondor.exclude)");
}

#[test]
fn settings_that_are_put_back_or_tightened_need_no_confirmation() {
    let (bench, _gateway, tap, site) = strict_site();
    site.configure("");
    tap.assert_held(|| site.once(&[]), "privacy.drop host");
    site.configure(&STRICT.replace("'host'", "'host', 'logs'"));
    stdout(site.once(&[]));
    assert!(!tap.take().contains("4711.") && site.segments().is_empty());
    assert_eq!(pick(&bench.json(&["agents"]), "state problems"), json!([["ok", []]]));
}

#[test]
fn a_new_invitation_a_new_store_or_a_restored_one_does_not_lift_the_settings() {
    let (bench, _gateway, tap, mut site) = strict_site();
    let backup = bench.path("backup.gz");
    bench.run(&["backup", &backup]);
    let other_bench = Bench::new();
    let other_gateway = Gateway::start(&other_bench, &["serve"]);
    let other_tap = Tap::before(&other_gateway);

    // Only the state folder remembers.
    site.configure("");
    (site.url, site.token) = (other_tap.url.clone(), other_bench.token("agent --origin a"));
    other_tap.assert_held(|| site.once(&[]), "htcondor.exclude");
    // Only the backup does.
    lose_state(&site);
    other_bench.run(&["restore", &backup]);
    other_tap.assert_held(|| site.once(&[]), "htcondor.exclude");
    // Only the gateway does, under another origin.
    lose_state(&site);
    (site.url, site.token) = (tap.url.clone(), bench.token("agent --origin b"));
    tap.assert_held(|| site.once(&[]), "htcondor.exclude");
}

#[test]
fn another_scheduler_of_the_origin_has_settings_of_its_own_and_a_moved_one_does_not() {
    let (bench, _gateway, tap, strict) = strict_site();
    let other = Site::of(&bench, "a", &tap.url);
    other.append("history", &history(&[Ad::completed(2, 60, 0).text("GlobalJobId", "other#2.0#1780000000")]));
    for site in [&other, &strict, &other] {
        stdout(site.once(&[]));
    }
    let moved = Site::of(&bench, "a", &tap.url);
    moved.append("history", &history(&[medical_job()]));
    tap.assert_held(|| moved.once(&[]), "htcondor.exclude");
    moved.configure(STRICT);
    stdout(moved.once(&[]));
    assert_eq!(bench.attempts().as_array().unwrap().len(), 2);
}

#[test]
fn an_upgrade_needs_a_confirmation_only_if_settings_may_have_been_lost_with_it() {
    let bench = Bench::new();
    let gateway = Gateway::start(&bench, &["serve"]);
    let tap = Tap::before(&gateway);
    let upgraded = |origin: &str, old_exclude: &str, settings: &str| {
        let site = Site::of(&bench, origin, &tap.url);
        let old = json!({ "format": 1, "digest": digest(&["", "", old_exclude, "", ""]), "revision": 1 });
        site.files.write("state/settings-revision.json", old.to_string());
        site.append("history", &history(&[medical_job()]));
        site.configure(settings);
        site
    };
    stdout(upgraded("plain", "", "").once(&[]));
    stdout(upgraded("tightened", "", STRICT).once(&[]));
    let lost = upgraded("lost", "Secret", "");
    tap.assert_held(|| lost.once(&[]), "cannot be compared");
    tap.assert_held(|| lost.once(&[]), "cannot be compared");
    lost.configure("[htcondor]\nexclude = 'Secret'");
    stdout(lost.once(&[]));

    // The old agent never told its settings, and its state folder is gone.
    let fresh = Site::of(&bench, "fresh", &tap.url);
    fresh.append("history", &history(&[medical_job()]));
    let host = gridscope_transport::host_name();
    let old = AgentInfo { id: "old".into(), host, source: fresh.files.path("schedd"), ..AgentInfo::default() };
    let segment = wire::pack([&Record::Agent(old).encode()]);
    assert_eq!(Request::new("POST /ingest", Some(&fresh.token), segment).send(&gateway.url).status, 200);
    tap.assert_held(|| fresh.once(&[]), "cannot be compared");
    bench.run(&["agents", "--confirm-privacy", "fresh"]);
    stdout(fresh.once(&[]));
}

#[test]
fn up_reads_nothing_without_its_exclusions_until_an_admin_confirms() {
    let bench = Bench::new();
    bench.write("spool/history", history(&[Ad::completed(1, 60, 0), medical_job()]));
    let start = |exclude: &str| {
        let settings = format!("node.enabled = false\n[htcondor]\nspool = '{}'\n{exclude}", bench.path("spool"));
        bench.write("data/gridscope.toml", settings);
        Gateway::start(&bench, &["up"])
    };
    let count = |gateway: &Gateway| gateway.ask("{ jobs { totalCount } }")["jobs"]["totalCount"].take();
    let gateway = start("exclude = 'AcctGroup == \"medical\"'");
    eventually_equal(|| count(&gateway), json!(1));
    drop(gateway);

    let gateway = start("");
    let heard = || {
        bench
            .json(&["agents"])
            .as_array()
            .unwrap()
            .iter()
            .find_map(|agent| agent["lastHeard"].as_str().map(String::from))
    };
    let first = heard().unwrap();
    eventually(|| (heard().unwrap() > first).then_some(()).ok_or_else(|| gateway.log()));
    assert_mentions(&gateway.log(), &["--confirm-privacy up"]);
    assert_eq!(count(&gateway), 1);
    bench.run(&["agents", "--confirm-privacy", "up"]);
    eventually_equal(|| count(&gateway), json!(2));
}

/// An agent on a node with the Slurm jobs 4711 to 4714 and two slots. `tools` are the names and scripts of its programs.
fn on_busy_node(site: &Site, settings: &str, tools: &[(&str, &str)]) -> Command {
    site.files.write("root/proc/self/mountinfo", "30 25 0:26 / /c rw - cgroup2 cgroup2 rw\n");
    let jobs = (4711..=4714).map(|id| format!("slurmstepd.scope/job_{id}"));
    for folder in jobs.chain([1, 2].map(|slot| format!("htcondor/condor_execute_slot1_{slot}@n1"))) {
        site.files.write(&format!("root/c/{folder}/memory.stat"), "anon 5\n");
        site.files.write(&format!("root/c/{folder}/memory.events"), "oom_kill 1\n");
    }
    let slots = ("condor_status", r"printf 'slot1_1@n1\tap#81.0#1\tundefined\nslot1_2@n1\tap#82.0#1\tundefined\n'");
    _ = std::fs::remove_dir_all(site.files.path("bin"));
    for (name, script) in tools.iter().chain([&slots]) {
        let path = site.files.write(&format!("bin/{name}"), format!("#!/bin/sh\n{script}\n"));
        std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o755)).unwrap();
    }
    let mut agent = site.node_agent_with(&["jobs"], &format!("root = '{}'\n{settings}", site.files.path("root")));
    agent.arg("--once").env("PATH", site.files.path("bin"));
    agent
}

fn jobs_in(sent: &str) -> Vec<&'static str> {
    let tags = ["slurm:4711", "slurm:4712", "slurm:4713", "slurm:4714", "#81.0", "#82.0"];
    tags.into_iter().filter(|tag| sent.contains(tag)).collect()
}

const NODE_EXCLUSIONS: &str = "[slurm]\nexclude_users = ['doc']\nexclude_accounts = ['medical']\n[htcondor]\nexclude = 'AcctGroup == \"medical\"'";

#[test]
fn a_node_agent_leaves_out_excluded_jobs_and_those_that_it_cannot_look_up() {
    let bench = Bench::new();
    let gateway = Gateway::start(&bench, &["serve"]);
    let tap = Tap::before(&gateway);
    let site = Site::of(&bench, "a", &tap.url);
    let tools = [
        ("squeue", r"printf '4711|doc|phys|main\n4712|ada|medical|main\n4713|ada|phys|main\n'"),
        ("condor_q", r#"printf 'ClusterId = 81\nProcId = 0\nAcctGroup = "medical"\n\nClusterId = 82\nProcId = 0\n\n'"#),
    ];
    stdout(on_busy_node(&site, NODE_EXCLUSIONS, &tools).output().unwrap());
    assert_eq!(jobs_in(&tap.take()), ["slurm:4713", "#82.0"]);
    assert_mentions(&bench.run(&["nodes"]), &["left out 1 job that may be excluded"]);

    stdout(on_busy_node(&site, NODE_EXCLUSIONS, &[("squeue", "exit 1")]).output().unwrap());
    let sent = tap.take();
    assert!(jobs_in(&sent).is_empty() && sent.contains("left out 6 jobs"), "{sent}");
}

#[test]
fn a_node_agent_needs_its_schedulers_exclusions_and_its_spool_loses_its_jobs() {
    let (bench, _gateway, tap, _schedd) = strict_site();
    let node = Site::of(&bench, "a", &tap.url);
    tap.assert_held(|| on_busy_node(&node, "", &[]).output().unwrap(), "(htcondor.exclude)");
    assert!(!node.segments().is_empty());
    stdout(on_busy_node(&node, NODE_EXCLUSIONS, &[]).output().unwrap());
    assert!(jobs_in(&tap.take()).is_empty() && node.segments().is_empty());

    lose_state(&node);
    let only_htcondor = "[htcondor]\nexclude = 'AcctGroup == \"medical\"'";
    tap.assert_held(|| on_busy_node(&node, only_htcondor, &[]).output().unwrap(), "slurm.exclude_users");
    bench.run(&["agents", "--confirm-privacy", "a"]);
    stdout(on_busy_node(&node, only_htcondor, &[]).output().unwrap());
    assert_eq!(jobs_in(&tap.take()).len(), 4);
}
