//! `gridscope rename`

use serde_json::{Value, json};

use crate::support::agent::{Site, finished};
use crate::support::gateway::Gateway;
use crate::support::node::lines;
use crate::support::{ad, *};

fn usage(bench: &Bench) -> Value {
    let mut rows = pick(&bench.json(&["usage", "--by", "origin,site"]), "origin site coreSeconds");
    rows.as_array_mut().unwrap().sort_by_key(Value::to_string);
    rows
}

#[track_caller]
fn refusal(bench: &Bench, arguments: &[&str]) -> String {
    let output = bench.try_run(arguments);
    assert_eq!(output.status.code(), Some(1));
    text(&output.stderr)
}

#[test]
fn an_origin_takes_its_history_tokens_series_notes_and_links_to_its_new_name() {
    let bench = Bench::new();
    let gateway = Gateway::start(&bench, &["serve"]);
    let site = Site::of(&bench, "old", &gateway.url);
    let ad = Ad::ended_days_ago(1, 1);
    let start: i64 = ad.get("JobCurrentStartDate").parse().unwrap();
    site.append("history", &ad::history(&[ad]));
    stdout(site.once(&[]));
    Site::new(&gateway.url, &site.token).send_lines(&lines("load_one", "node1", start + 60, [1.0; 12]), "");
    let [alice, admin] = ["user --user alice --origin old", "site-admin --site old"].map(|role| bench.token(role));
    let job = gateway.ask("{ job(id: \"1.0\") { id } }")["job"]["id"].take();
    let tag = format!("addRemark(job: {job}, remark: {{ kind: tag, text: \"mine\" }}) {{ id }}");
    let made = gateway.ask_as(&alice, &format!("mutation {{ {tag} shareJob(job: {job}) {{ path }} }}"));
    let code = made["data"]["shareJob"]["path"].as_str().unwrap().replace("/shared#", "");
    gateway.ask("mutation { postNotice(notice: { site: \"old\", kind: announcement, text: \"hello\" }) { id } }");
    let measured = || {
        let query = "{ attempts { nodes { series(choice: { metrics: \"load\" }) { host mean } footprint { metrics { mean } } } } }";
        gateway.ask(query)["attempts"]["nodes"][0].clone()
    };
    let before = measured();
    assert_eq!(before["footprint"]["metrics"][0]["mean"], 1.0, "{before}");
    bench.run(&["backup", &bench.path("backup")]);

    let check = |jobs: u64, seconds: f64| {
        assert_eq!(usage(&bench), json!([["new", "new", seconds]]));
        let own =
            gateway.ask_as(&alice, "{ jobs { totalCount } tagged: jobs(filter: { tag: \"mine\" }) { totalCount } }");
        assert_eq!(pick(&own["data"], "jobs/totalCount tagged/totalCount"), json!([jobs, 1]));
        assert_eq!(gateway.ask_as(&admin, "{ jobs { totalCount } }")["data"]["jobs"]["totalCount"], jobs);
        assert_eq!(gateway.http("POST /shared", None, &json!({ "code": code }).to_string()).0, 200);
        let names = gateway.ask("{ notices { site } freshness { sources { origin } } }");
        assert_eq!(names, json!({ "notices": [{ "site": "new" }], "freshness": { "sources": [{ "origin": "new" }] } }));
        assert_eq!(pick(&bench.json(&["nodes"]), "site"), json!([["new"]]));
    };
    assert_eq!(bench.json(&["rename", "old", "new"]), json!({ "jobs": 1, "tokens": 3, "problems": 0 }));
    check(1, 3600.0);
    assert_eq!(measured(), before);

    site.append("history", &finished(2..3));
    stdout(site.once(&["--resend"]));
    bench.run(&["restore", &bench.path("backup")]);
    check(2, 3660.0);
    assert_mentions(&refusal(&bench, &["invite", "old"]), &["old has been renamed to new"]);

    bench.run(&["rename", "new", "old"]);
    assert_eq!(usage(&bench), json!([["old", "old", 3660.0]]));
    bench.run(&["check"]);
}

#[test]
fn a_merge_must_be_asked_for_and_counts_each_job_once() {
    for (old, new) in [("a", "b"), ("b", "a")] {
        let bench = Bench::new();
        bench.run(&["import", &bench.write("a", finished(1..11)), "--origin", "a"]);
        let second = bench.json(&["import", &bench.write("b", finished(6..14)), "--origin", "b"]);
        assert_mentions(&refusal(&bench, &["rename", old, new]), &["exists", "--merge"]);
        assert_mentions(&refusal(&bench, &["rename", "c", new]), &["no origin or site named \"c\""]);
        bench.run(&["rename", old, new, "--merge"]);
        assert_eq!(usage(&bench), json!([[new, new, 13.0 * 60.0]]));
        assert!(!text(&bench.try_run(&["jobs"]).stderr).contains("count under"));
        bench.run(&["import", "--withdraw", second["id"].as_str().unwrap()]);
        assert_eq!(usage(&bench), json!([[new, new, 10.0 * 60.0]]));
    }
}

#[test]
fn backups_from_between_renames_give_the_last_name_in_either_order() {
    let bench = Bench::with(&[Ad::completed(1, 60, 0)]);
    let backups = [("local", "a"), ("a", "b"), ("b", "c"), ("c", "a")].map(|(old, new)| {
        bench.run(&["rename", old, new]);
        bench.run(&["backup", &bench.path(old)]);
        bench.path(old)
    });
    for order in [[0, 1, 2, 3], [3, 1, 2, 0]] {
        let restored = Bench::new();
        for place in order {
            restored.run(&["restore", &backups[place]]);
        }
        assert_eq!(usage(&restored), json!([["a", "a", 60.0]]), "{order:?}");
    }
}

#[test]
fn a_site_keeps_its_new_name_while_ads_still_have_the_old() {
    let at_site = |cluster, site| Ad::completed(cluster, 60, 0).text("MATCH_EXP_JOBGLIDEIN_CMSSite", site);
    let bench = Bench::with(&[at_site(1, "T2_Old"), at_site(2, "T2_New"), at_site(3, "T3_Other")]);
    bench.run(&["rename", "T2_Old", "T2_New", "--merge"]);
    bench.import(&ad::history(&[at_site(1, "T2_Old"), at_site(4, "T2_Old")]));
    assert_eq!(usage(&bench), json!([["local", "T2_New", 180.0], ["local", "T3_Other", 60.0]]));
}

#[test]
fn expired_and_erased_jobs_do_not_come_back_under_the_new_name() {
    let ads = [Ad::ended_days_ago(1, 100), Ad::ended_days_ago(2, 1).text("Owner", "bob"), Ad::ended_days_ago(3, 1)];
    let bench = Bench::with(&ads);
    bench.write("data/gridscope.toml", "[retention]\njob_days = 30");
    bench.run(&["expire"]);
    bench.run(&["erase", "--user", "bob", "--yes"]);
    bench.run(&["rename", "local", "lab"]);
    bench.import(&ad::history(&ads));
    assert_eq!(usage(&bench), json!([["lab", "lab", 3.0 * 3600.0]]));
    assert_eq!(pick(&bench.attempts(), "job"), json!([["3.0"]]));
    assert!(!text(&bench.try_run(&["jobs"]).stderr).contains("count under"));
}

#[test]
fn a_restore_counts_an_erased_job_once_whenever_its_origin_was_renamed() {
    for renames_before_erasure in 0..=2 {
        let bench = Bench::with(&[Ad::completed(1, 3600, 0), Ad::completed(2, 3600, 0).text("Owner", "bob")]);
        bench.run(&["backup", &bench.path("backup.gz")]);
        let names = ["local", "lab", "centre"];
        for (step, name) in names.into_iter().enumerate() {
            if step > 0 {
                bench.run(&["rename", names[step - 1], name]);
            }
            if step == renames_before_erasure {
                bench.run(&["erase", "--user", "bob", "--origin", name, "--yes"]);
            }
        }
        let before = bench.usage();
        assert_eq!(pick(&before, "coreSeconds"), json!([[3600.0], [3600.0]]));
        bench.run(&["restore", &bench.path("backup.gz")]);
        assert_eq!(bench.usage(), before, "{renames_before_erasure}");
    }
}
