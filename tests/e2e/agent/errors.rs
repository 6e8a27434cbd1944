//! An agent's excerpts of the files of failed jobs. These tests need root, to give files to other accounts.

use std::fs::{File, Permissions};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::process::Command;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::Compression;
use flate2::write::ZlibEncoder;
use gridscope_schema::wire;
use serde_json::json;

use crate::support::ad::{T, history};
use crate::support::agent::Site;
use crate::support::gateway::Gateway;
use crate::support::*;

const ALICE: u32 = 41_001;
const BOB: u32 = 41_002;
const DAEMON: u32 = 41;
const FORWARDING: &str = "[privacy]\nerror_excerpts = true\n";
const TOKEN: &str = "eyJhbGciOiJub25lIn0.eyJzdWIiOiJhbGljZSJ9.c2lnbmF0dXJl";
/// A time during the run of [`failed`].
const DURING_RUN: i64 = T + 69;

fn failed(cluster: u32, error_file: &str) -> Ad {
    Ad::completed(cluster, 60, 1).text("Err", error_file)
}

/// Writes a file that holds a Python exception with the given message.
fn error_file(site: &Site, name: &str, message: &str, uid: u32, modified: i64) -> String {
    let path = site.files.write(name, format!("  File \"fit.py\", line 8, in <module>\nValueError: {message}\n"));
    File::open(&path).unwrap().set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(modified as u64)).unwrap();
    chown(&path, Some(uid), None).unwrap();
    path
}

/// Returns the agent's command, with an `id` that knows the made-up accounts.
fn agent(site: &Site, action: &str) -> Command {
    let cases = format!("alice) echo {ALICE};; bob) echo {BOB};; condor) echo {DAEMON};; root) echo 0;; *) exit 1;;");
    let id = site.files.write("bin/id", format!("#!/bin/sh\ncase $3 in {cases} esac\n"));
    std::fs::set_permissions(id, Permissions::from_mode(0o755)).unwrap();
    let mut command = site.command(action, &[]);
    command.env("PATH", format!("{}:{}", site.files.path("bin"), std::env::var("PATH").unwrap()));
    command
}

fn preview(site: &Site) -> String {
    stdout(agent(site, "preview").output().unwrap())
}

/// Returns the address of a server that never answers.
fn silent_gateway() -> String {
    http::serve(|_, _| None)
}

fn offline_site(settings: &str) -> Site {
    let site = Site::new(&silent_gateway(), "token");
    site.configure(settings);
    site
}

#[test]
fn only_a_regular_file_of_the_jobs_owner_is_read() {
    let site = offline_site(FORWARDING);
    let own = error_file(&site, "own", "shown-own", ALICE, DURING_RUN);
    let bobs = error_file(&site, "bobs", "hidden-bob", BOB, DURING_RUN);
    let roots = error_file(&site, "roots", "hidden-root", 0, DURING_RUN);
    let daemons = error_file(&site, "daemons", "hidden-daemon", DAEMON, DURING_RUN);
    let shared = error_file(&site, "shared", "hidden-service", BOB, DURING_RUN);
    let [symbolic, hard, pipe] = ["symbolic", "hard", "pipe"].map(|name| site.files.path(name));
    symlink(&bobs, &symbolic).unwrap();
    std::fs::hard_link(&bobs, &hard).unwrap();
    stdout(command("mkfifo").arg(&pipe).output().unwrap());
    chown(&pipe, Some(ALICE), None).unwrap();
    site.configure(&format!("[htcondor]\nservice_accounts = ['bob']\n{FORWARDING}"));
    let ads = [
        failed(1, &own),
        failed(2, &bobs),
        failed(3, &symbolic),
        failed(4, &hard),
        failed(5, &pipe),
        failed(6, &roots).text("Owner", "root"),
        failed(7, &daemons).text("Owner", "condor"),
        failed(8, &shared).text("Owner", "bob").text("CRAB_UserHN", "alice"),
    ];
    site.append("history", &history(&ads));
    let shown = preview(&site);
    assert_mentions(&shown, &["ValueError: shown-own", "fit.py:8"]);
    assert!(!shown.contains("hidden-"), "{shown}");
}

#[test]
fn excerpts_are_off_by_default_and_with_any_drop_or_pseudonyms() {
    let site = offline_site("");
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(b"An exception of category 'Bad' occurred while\nException Message:\nfrom-the-ad\n").unwrap();
    let with_message = Ad::completed(2, 60, 65)
        .set("Chirp_WMCore_cmsRun_ExitCode", 8001)
        .text("Chirp_WMCore_cmsRun_Exception_Message", &STANDARD.encode(encoder.finish().unwrap()));
    let path = error_file(&site, "err", "from-the-file", ALICE, DURING_RUN);
    site.append("history", &history(&[failed(1, &path), with_message]));
    let shown_under = |settings: &str| {
        site.configure(settings);
        let shown = preview(&site);
        ["from-the-file", "from-the-ad"].map(|text| shown.contains(text))
    };
    assert_eq!(shown_under(FORWARDING), [true; 2]);
    assert_eq!(shown_under(""), [false; 2]);
    for field in ["errors", "logs", "host", "reasons", "dataset"] {
        assert_eq!(shown_under(&format!("{FORWARDING}drop = ['{field}']")), [false; 2], "{field}");
    }
    let key = site.files.write("key", "k".repeat(32));
    assert_eq!(shown_under(&format!("{FORWARDING}pseudonym_key_file = '{key}'")), [false; 2]);
}

#[test]
fn a_file_goes_only_to_the_run_that_wrote_it() {
    let site = offline_site(FORWARDING);
    let older = error_file(&site, "older", "hidden-older", ALICE, T - 100);
    let newer = error_file(&site, "newer", "hidden-newer", ALICE, T + 500);
    let succeeded = error_file(&site, "succeeded", "hidden-succeeded", ALICE, DURING_RUN);
    let reused = error_file(&site, "reused", "shown-reused", ALICE, T + 73);
    let next_job = Ad::completed(5, 2, 1).set("JobCurrentStartDate", T + 71).set("CompletionDate", T + 73);
    let ads = [
        failed(1, &older),
        failed(2, &newer),
        Ad::completed(3, 60, 0).text("Err", &succeeded),
        failed(4, &reused),
        next_job.set("EnteredCurrentStatus", T + 73).text("Err", &reused),
    ];
    site.append("history", &history(&ads));
    let shown = preview(&site);
    let with_error: Vec<&str> = shown.lines().filter(|line| line.contains("ValueError")).collect();
    assert_eq!(with_error.len(), 1, "{shown}");
    assert_mentions(with_error[0], &["shown-reused", "\"5.0\""]);
}

#[test]
fn a_token_in_an_error_is_in_neither_the_preview_nor_the_spool_nor_the_store() {
    let bench = Bench::new();
    let gateway = Gateway::start(&bench, &["serve"]);
    let mut site = Site::of(&bench, "a", &silent_gateway());
    site.configure(FORWARDING);
    let path = error_file(&site, "err", &format!("the server refused {TOKEN}\n+ echo {TOKEN}"), ALICE, DURING_RUN);
    site.append("history", &history(&[failed(1, &path)]));
    let assert_redacted = |text: &str| {
        assert_mentions(text, &["the server refused [redacted]"]);
        assert!(TOKEN.split('.').all(|part| !text.contains(part)), "{text}");
    };
    assert_redacted(&preview(&site));

    site.spawn(agent(&site, "run"));
    site.await_spooled(2);
    site.kill();
    let records = site.segments().into_iter().flat_map(|path| wire::unpack(&std::fs::read(path).unwrap()).unwrap());
    assert_redacted(&records.map(|record| json!(record.decode().unwrap()).to_string()).collect::<String>());

    site.url.clone_from(&gateway.url);
    stdout(agent(&site, "run").arg("--once").output().unwrap());
    assert_redacted(&bench.run(&["export"]));
    assert!(TOKEN.split('.').all(|part| !bench.stores(part)));
}

#[test]
fn a_forwarded_error_is_for_its_owner_and_admins_until_the_owner_is_erased() {
    const MESSAGE: &str = "only-for-the-owner";
    let bench = Bench::new();
    let gateway = Gateway::start(&bench, &["serve"]);
    let site = Site::of(&bench, "a", &gateway.url);
    site.configure(FORWARDING);
    let ad = failed(1, &error_file(&site, "err", MESSAGE, ALICE, DURING_RUN));
    site.append("history", &history(&[ad.text("MachineAttrGLIDEIN_Site0", "north").text("AcctGroup", "p")]));
    stdout(agent(&site, "run").arg("--once").output().unwrap());

    let query = "{ jobs(first: 1) { nodes { jobId error { line excerpt } why { script causes { error errorExcerpt advice } } } } }";
    eventually_equal(|| json!(gateway.ask(query).to_string().contains(MESSAGE)), json!(true));
    let sees_error = |role: &str| {
        let answer = gateway.ask_as(&bench.token(role), query);
        assert!(answer["data"]["jobs"]["nodes"][0].is_object(), "{role}: {answer}");
        answer.to_string().contains(MESSAGE)
    };
    let roles = ["user --user alice --origin a", "support", "site-admin --site north", "lead --project p --origin a"];
    assert_eq!(roles.map(sees_error), [true, true, true, false]);

    let indexed = gateway.search("attempts", &json!({ "size": 10 })).to_string();
    assert!(indexed.contains("alice") && !indexed.contains(MESSAGE), "{indexed}");
    let id = &gateway.ask(query)["jobs"]["nodes"][0]["jobId"];
    let link = gateway.ask(&format!("mutation {{ shareJob(job: {id}) {{ path }} }}"))["shareJob"]["path"].take();
    let code = link.as_str().unwrap().strip_prefix("/shared#").unwrap();
    let (status, shared) = gateway.http("POST /shared", None, &json!({ "code": code }).to_string());
    assert!(status == 200 && !shared.contains(MESSAGE), "{shared}");

    assert_mentions(&bench.run(&["export"]), &[MESSAGE]);
    bench.run(&["erase", "--user", "alice", "--origin", "a", "--yes"]);
    assert!(!bench.run(&["export"]).contains(MESSAGE) && !bench.stores(MESSAGE));
}
