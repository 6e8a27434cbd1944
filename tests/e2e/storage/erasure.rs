//! `erase`

use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::ad::history;
use crate::support::archive::by_node;
use crate::support::gateway::Gateway;
use crate::support::*;

const SUBJECT: &str = "/DC=org/DC=example/CN=Quillon Zyxt";

#[test]
fn an_erased_person_is_in_no_file_and_neither_a_replay_nor_a_restore_brings_them_back() {
    let own =
        |ad: Ad| ad.text("Owner", "quillon").text("x509userproxysubject", SUBJECT).text("JobBatchName", "zyxt_fit");
    let mut ads = Vec::from_iter((10..400).map(|cluster| Ad::completed(cluster, 60, 0)));
    ads.extend([
        own(Ad::ended_days_ago(1, 90)),
        own(Ad::ended_days_ago(2, 1)).text("AcctGroup", "quillon"),
        own(Ad::running(3)),
    ]);
    let bench = Bench::with(&ads);
    let elsewhere = bench.write("elsewhere", history(&[own(Ad::ended_days_ago(4, 1)).text("Owner", "pool001")]));
    bench.run(&["import", &elsewhere, "--origin", "other"]);
    let series = json!({ "flops_any": by_node("GFLOP/s", [json!([1, 2])]) });
    let archive = || bench.import_archived(77_001, 1, 120, series.clone(), json!({ "user": "quillon" }));
    archive();

    let gateway = Gateway::start(&bench, &["serve"]);
    let token = bench.token("support --user quillon");
    let remark = |token: &str, job: &str| {
        let id = &gateway.ask(&format!("{{ job(id: \"{job}\") {{ id }} }}"))["job"]["id"];
        let added = format!("addRemark(job: {id}, remark: {{ kind: tag, text: \"seen\", shared: true }}) {{ id }}");
        let answer = gateway.ask_as(token, &format!("mutation {{ {added} shareJob(job: {id}) {{ id }} }}"));
        assert!(answer["errors"].is_null(), "{answer}");
    };
    remark(&token, "10.0");
    remark(&gateway.admin_token, "2.0");
    remark(&gateway.admin_token, "11.0");
    bench.run(&["backup", &bench.path("backup.gz")]);
    let total = || gateway.ask("{ usage { total { succeededCoreSeconds } } }");
    let (before, used) = (bench.attempts(), total());

    let planned = bench.try_run(&["erase", "--user", "quillon"]);
    assert_mentions(&(text(&planned.stdout) + &text(&planned.stderr)), &["With --yes", "4 jobs", SUBJECT]);
    let said = |subject: &str| text(&bench.try_run(&["erase", "--subject", subject]).stderr);
    assert_mentions(&said("CN=Quillon Zyxt,DC=example,DC=org"), &["not in slash form"]);
    assert_mentions(&said("/CN=Quillon Zyxt"), &["nothing is stored of /CN=Quillon Zyxt"]);
    assert!(bench.attempts() == before && bench.stores("quillon"));
    let erased = bench.json(&["erase", "--user", "quillon", "--subject", SUBJECT, "--yes"]);
    assert_eq!(pick(&erased, "jobs unfinishedJobs remarks tokens shareLinks"), json!([5, 1, 1, 1, 1]));

    let check = || {
        assert!(["quillon", "Quillon", "zyxt", "pool001"].iter().all(|word| !bench.stores(word)));
        assert_eq!((bench.attempts().as_array().unwrap().len(), total()), (390, used.clone()));
        let tagged = gateway.ask("{ jobs(filter: { tag: [\"seen\"] }) { nodes { schedulerId } } }");
        assert_eq!(tagged["jobs"]["nodes"], json!([{ "schedulerId": "11.0" }]));
        assert_eq!(pick(&bench.json(&["check"]), "series reindexedJobs"), json!([0, 0]));
        assert_eq!(bench.run(&["export"]).matches(r#""remarks\t"#).count(), 1);
        assert_eq!(gateway.ask_as(&token, "{ me { user } }")["data"], Value::Null);
    };
    check();
    bench.import(&history(&ads));
    archive();
    bench.run(&["restore", &bench.path("backup.gz"), "--with-tokens"]);
    check();

    let id =
        bench.json(&["import", "--list"]).as_array().unwrap().iter().find(|it| it["origin"] == "other").unwrap()["id"]
            .clone();
    bench.run(&["import", "--withdraw", id.as_str().unwrap()]);
    assert_eq!(bench.json(&["import", &elsewhere, "--origin", "other"])["newJobs"], 0);

    // A store that has them from the earlier backup loses them with a later one, and the order does not matter.
    bench.run(&["backup", &bench.path("later.gz")]);
    let (copy, early) = (Bench::new(), Bench::new());
    ["backup.gz", "later.gz"].iter().for_each(|name| _ = copy.run(&["restore", &bench.path(name), "--with-tokens"]));
    early.token("admin");
    early.run(&["erase", "--user", "quillon", "--subject", SUBJECT, "--yes"]);
    early.run(&["restore", &bench.path("backup.gz"), "--with-tokens"]);
    assert!(!copy.stores("quillon") && !early.stores("quillon") && !early.stores("Quillon"));

    // An old job that the store has never seen is refused too, and one that they submit later is new.
    let later = own(Ad::idle(6)).submitted(jiff::Timestamp::now().as_second() + 2);
    bench.import(&history(&[own(Ad::ended_days_ago(5, 3)), later]));
    assert_eq!(bench.json(&["jobs", "--user", "quillon"]).as_array().unwrap().len(), 1);
}

#[test]
fn a_restore_that_was_killed_repeats_its_erasures_when_it_is_run_again() {
    let bench = Bench::with(&[Ad::ended_days_ago(1, 1)]);
    bench.run(&["erase", "--user", "quillon", "--yes"]);
    let export = bench.run(&["export"]);
    let copy = Bench::with(&[Ad::ended_days_ago(2, 1).text("Owner", "quillon")]);
    let users = || pick(&copy.attempts(), "user");

    // A step has 4 MiB, so the first is over once all this is read. The input stays open, so the last never comes.
    let mut restore = copy.command(&["restore", "-"]).stdin(Stdio::piped()).spawn().unwrap();
    let padded = export.clone() + &"\n".repeat(7 << 20);
    restore.stdin.as_mut().unwrap().write_all(padded.as_bytes()).unwrap();
    restore.kill().unwrap();
    restore.wait().unwrap();
    assert!(copy.run(&["export"]).contains("\"key\":\"person ") && users().to_string().contains("quillon"));

    let file = copy.write("export.jsonl", export);
    copy.run(&["restore", &file]);
    assert_eq!(users(), json!([["alice"]]));
    assert!(!copy.stores("quillon"));

    // Nothing is pending any more.
    let gateway = Gateway::start(&copy, &["serve"]);
    copy.run(&["restore", &file]);
    assert!(!gateway.log().contains("erased a person"));
}
