//! `export` and its import, `backup` and `restore`.

use std::io::Read;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::agent::{Site, finished};
use crate::support::archive::by_node;
use crate::support::gateway::Gateway;
use crate::support::node::lines;
use crate::support::schedd::Schedd;
use crate::support::*;

fn unpacked(path: &str) -> String {
    let mut text = String::new();
    flate2::read::GzDecoder::new(std::fs::File::open(path).unwrap()).read_to_string(&mut text).unwrap();
    text
}

/// Both schedulers, slots, and a job with series.
fn varied() -> Bench {
    let bench = Bench::of_capture(VERSIONS[0]);
    let sacct = format!("{}/tests/slurm/captures/final/sacct-duplicates.txt", repository().display());
    bench.run(&["import", &sacct, "--origin", "hpc"]);
    bench.import_archived(
        77_001,
        2,
        120,
        json!({ "flops_any": by_node("GFLOP/s", [json!([1.1, 2]), json!([3, 4])]) }),
        json!({}),
    );
    bench
}

fn answers(bench: &Bench) -> Vec<Value> {
    let series = pick(&bench.json(&["job", "77001"]), "series footprint");
    vec![bench.attempts(), bench.usage(), bench.json(&["holds"]), bench.json(&["import", "--list"]), series]
}

#[test]
fn an_export_reads_back_whole_and_has_no_credential() {
    let (bench, copy) = (varied(), Bench::new());
    bench.token("admin");
    let export = bench.run(&["export"]);
    assert!(export.lines().all(|line| serde_json::from_str::<Value>(line).is_ok()) && !export.contains("\"tokens\""));

    // As it is after a visit to Windows.
    let file = copy.write("export.jsonl", format!("\u{feff}{}\r\n", export.replace('\n', "\r\n")));
    let first = copy.json(&["import", &file]);
    assert!(first["newJobs"].as_u64() > Some(50) && first["skipped"] == 0, "{first}");
    assert_eq!(answers(&copy), answers(&bench));
    assert_eq!(copy.run(&["export"]).split_once('\n').unwrap().1, export.split_once('\n').unwrap().1);

    bench.run(&["export", "--output", &bench.path("export.gz")]);
    let piped = copy.command(&["import", "-"]).stdin(std::fs::File::open(bench.path("export.gz")).unwrap()).output();
    assert_mentions(&stdout(piped.unwrap()), &["nothing new"]);
}

#[test]
fn a_damaged_export_is_named_by_line_and_the_rest_is_read() {
    let (bench, copy) = (Bench::new(), Bench::new());
    bench.import(&finished(1..11));
    let mut export = Vec::from_iter(bench.run(&["export"]).lines().map(String::from));
    let first_job = export.iter().position(|line| line.starts_with("{\"job\"")).unwrap();
    export[first_job].truncate(200);
    export[first_job + 1] = export[first_job + 1].replace("\"owner\":\"alice\"", "\"owner\":\"bob\"");
    export.pop();
    let file = copy.write("cut.jsonl", export.join("\n"));
    let output = copy.try_run(&["import", &file]);
    let places = [1, 2].map(|line| format!("{file}: line {}:", first_job + line));
    assert_mentions(&text(&output.stderr), &[&places[0], &places[1], "its id is not that of", "cut off"]);
    assert_eq!((output.status.code(), copy.attempts().as_array().unwrap().len()), (Some(3), 8));

    let refusal = |content: &str| text(&copy.try_run(&["restore", &copy.write("other", content)]).stderr);
    assert_mentions(&refusal(&export[0].replace("\"format\":1", "\"format\":2")), &["format 2", "newer gridscope"]);
    assert_mentions(&refusal(&export[0].replace("false", "true")), &["simulated"]);
    assert_mentions(&refusal(&finished(1..2)), &["line 1 is not that of a gridscope backup"]);
    let escape = json!({ "file": { "name": "rules/../../outside.toml", "base64": "" } });
    assert_mentions(&refusal(&format!("{}\n{escape}\n", export[0])), &["line 2: it names no file that a backup has"]);
}

#[test]
fn a_backup_of_a_running_gateway_restores_its_answers_files_and_nodes() {
    let (bench, copy) = (varied(), Bench::new());
    bench.write("data/rules/own.toml", "# none yet\n");
    let (gateway, hour) = (Gateway::start(&bench, &["serve"]), jiff::Timestamp::now().as_second() / 3600 * 3600 - 7200);
    Site::of(&bench, "local", &gateway.url).send_lines(&lines("load", "n1", hour, [1.0, 3.0]), "");
    let file = bench.path("backup.gz");
    assert_eq!(bench.json(&["backup", &file])["problems"], 0);

    // The new gateway is at work before the restore, and has later readings of the same hour.
    let other = Gateway::start(&copy, &["serve"]);
    Site::of(&copy, "local", &other.url).send_lines(&lines("load", "n1", hour + 120, [8.0]), "");
    assert_eq!(pick(&copy.json(&["restore", &file]), "files tokens tokensLeftOut"), json!([2, 0, 1]));
    assert_eq!(answers(&copy), answers(&bench));
    assert_eq!(std::fs::read_to_string(copy.path("data/rules/own.toml")).unwrap(), "# none yet\n");
    assert_eq!(pick(&other.search("nodes", &json!({}))["hits"]["hits"], "_source/load"), json!([[4.0]]));
}

#[test]
fn a_backup_counts_as_the_lists_do_and_harms_neither_its_own_folder_nor_one_in_use() {
    let (bench, copy, in_use) = (Bench::of_capture(VERSIONS[0]), Bench::new(), Bench::new());
    let (settings, file) = (bench.write("data/gridscope.toml", "[retention]\njob_days = 2"), bench.path("backup.gz"));
    assert_mentions(&text(&bench.try_run(&["backup", &settings]).stderr), &["belongs to the data folder"]);
    let jobs = json!(bench.json(&["jobs"]).as_array().unwrap().len());
    let counted = [bench.json(&["backup", &file]), bench.json(&["check"]), copy.json(&["restore", &file])];
    assert_eq!(counted.each_ref().map(|it| &it["jobs"]), [&jobs; 3]);

    in_use.import(&finished(9000..9001));
    assert_mentions(&text(&in_use.try_run(&["restore", &file]).stderr), &["gridscope.toml.restored"]);
    let has_retention =
        |it: &Bench| std::fs::read_to_string(it.path("data/gridscope.toml")).is_ok_and(|it| it.contains("job_days"));
    assert_eq!([&copy, &in_use].map(has_retention), [true, false]);
}

#[test]
fn a_restore_revives_no_revoked_token() {
    let (bench, copy) = (Bench::new(), Bench::new());
    let tokens = ["user --user kept", "user --user revoked"].map(|role| bench.token(role));
    let [earlier, later] = ["earlier.gz", "later.gz"].map(|name| bench.path(name));
    bench.run(&["backup", &earlier]);
    let listed = bench.json(&["token", "--list"]);
    let revoked = listed.as_array().unwrap().iter().find(|token| token["user"] == "revoked").unwrap();
    bench.run(&["token", "--revoke", revoked["id"].as_str().unwrap()]);
    bench.run(&["backup", &later]);
    assert!(tokens.iter().all(|token| !unpacked(&earlier).contains(token)));

    let after = |bench: &Bench, arguments: &[&str]| {
        bench.run(&[&["restore"], arguments].concat());
        let gateway = Gateway::start(bench, &["serve"]);
        tokens.each_ref().map(|token| gateway.http("POST /graphql", Some(token), r#"{"query":"{ me { user } }"}"#).0)
    };
    assert_eq!(after(&bench, &[&earlier, "--with-tokens"]), [200, 401]);
    assert_eq!(after(&copy, &[&earlier]), [401, 401]);
    assert_eq!(after(&copy, &[&earlier, "--with-tokens"]), [200, 200]);
    assert_eq!(after(&copy, &[&later]), [200, 401]);
    assert_eq!(after(&copy, &[&earlier, "--with-tokens"]), [200, 401]);
}

#[test]
fn a_later_backup_ends_a_cancelled_subscription_that_an_earlier_one_brought() {
    let (bench, copy) = (Bench::new(), Bench::new());
    // An admin's subscriptions need no code, so no mail comes here.
    let mail = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let server = format!("host = '127.0.0.1'\nport = {}\nsecurity = 'none'", mail.local_addr().unwrap().port());
    bench.write("data/gridscope.toml", format!("[notify.mail]\n{server}\nfrom = 'monitor@example.org'"));
    let _gateway = Gateway::start(&bench, &["serve"]);
    let subscribe = |user: &str| bench.json(&["notify", "--mail", "someone@example.org", "--user", user]);
    let cancelled = subscribe("cancelled");
    subscribe("kept");
    let [earlier, later] = ["earlier.gz", "later.gz"].map(|name| bench.path(name));
    bench.run(&["backup", &earlier]);
    bench.run(&["notify", "--off", cancelled[0]["id"].as_str().unwrap()]);
    bench.run(&["backup", &later]);

    let after = |bench: &Bench, arguments: &[&str]| {
        bench.run(&[&["restore"], arguments].concat());
        let listed = bench.json(&["notify"]).to_string();
        ["kept at local", "cancelled at local"].map(|owner| listed.contains(owner))
    };
    assert_eq!(after(&copy, &[&earlier, "--with-tokens"]), [true, true]);
    assert_eq!(after(&copy, &[&later]), [true, false]);
    assert_eq!(after(&copy, &[&earlier, "--with-tokens"]), [true, false]);
    subscribe("cancelled");
    assert_eq!(after(&bench, &[&later]), [true, true]);
}

#[test]
fn a_restore_during_ingest_loses_nothing_that_the_agent_or_the_backup_has() {
    let (bench, copy, mut random) = (Bench::new(), Bench::new(), fastrand::Rng::with_seed(4));
    let gateway = Gateway::start(&bench, &["serve"]);
    let (mut site, mut schedd) = (Site::of(&bench, "lab", &gateway.url), Schedd::new("schedd"));
    site.append("history.1", &finished(9000..9100));
    schedd.work(&site, &mut random, 300);
    stdout(site.once(&[]));
    // The schedd has let these go, so only the backup has them.
    std::fs::remove_file(site.files.path("schedd/history.1")).unwrap();
    site.start(&[]);
    schedd.work(&site, &mut random, 300);
    bench.run(&["backup", &bench.path("backup.gz")]);
    schedd.work(&site, &mut random, 300);
    stdout({
        site.kill();
        site.once(&[])
    });

    let other = Gateway::start(&copy, &["serve"]);
    site.url.clone_from(&other.url);
    site.start(&[]);
    let mut restore = copy.command(&["restore", &bench.path("backup.gz"), "--with-tokens"]);
    let restore = restore.stdout(Stdio::piped()).spawn().unwrap();
    [300, 0, 0].into_iter().for_each(|new_jobs| schedd.work(&site, &mut random, new_jobs));
    stdout(restore.wait_with_output().unwrap());
    site.kill();
    stdout(site.once(&[]));
    let totals = other.ask("{ jobs { totalCount } usage { total { coreSeconds } } }");
    let expected = json!([schedd.submitted + 100, (schedd.wall_seconds + 6000) as f64]);
    assert_eq!(pick(&totals, "jobs/totalCount usage/total/coreSeconds"), expected);
}

#[test]
fn up_reads_the_schedd_again_when_its_store_is_gone() {
    let bench = Bench::embedded();
    bench.write("spool/history", finished(1..11));
    bench.write("data/gridscope.toml", format!("[htcondor]\nspool = '{}'", bench.path("spool")));
    for _ in 0..2 {
        let gateway = Gateway::start(&bench, &["up"]);
        eventually_equal(|| gateway.ask("{ jobs { totalCount } }")["jobs"]["totalCount"].take(), json!(10));
        eventually(|| std::fs::read(bench.path("data/htcondor-checkpoint.json")).map_err(|error| error.to_string()));
        drop(gateway);
        let files = bench.stored_files().into_iter().filter(|path| path.to_str().unwrap().contains("store.sqlite"));
        files.for_each(|path| std::fs::remove_file(path).unwrap());
    }
}

fn jobs(bench: &Bench) -> Vec<String> {
    let mut jobs =
        Vec::from_iter(bench.attempts().as_array().unwrap().iter().map(|row| row["job"].as_str().unwrap().to_owned()));
    jobs.sort();
    jobs
}

fn backup(bench: &Bench, name: &str) -> String {
    let file = bench.path(name);
    bench.run(&["backup", &file]);
    file
}

fn restored(files: &[&String]) -> Bench {
    let copy = Bench::new();
    for file in files {
        copy.run(&["restore", file]);
    }
    copy
}

#[test]
fn a_withdrawn_import_stays_gone_in_any_order_of_backups_and_can_be_imported_again() {
    let bench = Bench::new();
    bench.import(&finished(1..2));
    let import = |content: String| bench.json(&["import", &bench.write("wrong", content)])["id"].take();
    // The jobs fill more than one step of a restore.
    let id = import(finished(2..4000));
    let monday = backup(&bench, "monday.gz");
    bench.run(&["import", "--withdraw", id.as_str().unwrap()]);
    let tuesday = backup(&bench, "tuesday.gz");
    assert_mentions(&text(&bench.try_run(&["restore", &monday]).stderr), &["left out 3,998 jobs"]);
    for store in [&bench, &restored(&[&monday, &tuesday]), &restored(&[&tuesday, &monday])] {
        assert_eq!((jobs(store), store.json(&["import", "--list"]).as_array().unwrap().len()), (vec!["1.0".into()], 1));
    }

    assert_eq!(import(finished(2..3)), id);
    let wednesday = backup(&bench, "wednesday.gz");
    bench.run(&["restore", &monday]);
    bench.run(&["restore", &tuesday]);
    for store in [&bench, &restored(&[&monday, &wednesday, &tuesday]), &restored(&[&tuesday, &wednesday, &monday])] {
        assert_eq!(jobs(store), ["1.0", "2.0"]);
    }
    bench.run(&["import", "--withdraw", id.as_str().unwrap()]);
    bench.run(&["restore", &wednesday]);
    assert_eq!(jobs(&bench), ["1.0"]);
}

#[test]
fn a_withdrawn_archives_series_stay_gone() {
    let bench = Bench::new();
    bench.import_archived(7, 1, 120, json!({ "flops_any": by_node("GFLOP/s", [json!([1, 2])]) }), json!({}));
    let earlier = backup(&bench, "earlier.gz");
    bench.run(&["import", "--withdraw", bench.json(&["import", "--list"])[0]["id"].as_str().unwrap()]);
    bench.run(&["restore", &earlier]);
    let export = bench.run(&["export"]);
    assert!(unpacked(&earlier).contains("\"run\\t") && !export.contains("run\\t"), "{export}");
}

#[test]
fn a_withdrawn_origin_stays_gone_and_what_its_agent_sent_since_stays() {
    let bench = Bench::new();
    let gateway = Gateway::start(&bench, &["serve"]);
    let site = Site::of(&bench, "lab", &gateway.url);
    site.append("history", &finished(1..4));
    stdout(site.once(&[]));
    let earlier = backup(&bench, "earlier.gz");
    site.configure("[htcondor]\nexclude = 'ClusterId > 1'");
    bench.run(&["agents", "--withdraw", "lab"]);
    stdout(site.once(&[]));
    let later = backup(&bench, "later.gz");
    bench.run(&["restore", &earlier]);
    for store in [&bench, &restored(&[&earlier, &later]), &restored(&[&later, &earlier])] {
        assert_eq!(jobs(store), ["1.0"]);
    }
}

#[test]
fn removed_tags_notes_and_notices_stay_gone() {
    let bench = Bench::new();
    bench.import(&finished(1..2));
    let gateway = Gateway::start(&bench, &["serve"]);
    let job = gateway.ask("{ job(id: \"1.0\") { id } }")["job"]["id"].take();
    let make =
        |mutation: String| gateway.ask(&format!("mutation {{ made: {mutation} {{ id }} }}"))["made"]["id"].take();
    let remark =
        |kind: &str, text: &str| make(format!("addRemark(job: {job}, remark: {{ kind: {kind}, text: {text:?} }})"));
    let notice = |text: &str| make(format!("postNotice(notice: {{ kind: announcement, text: {text:?} }})"));
    let [note, _, _] = [remark("note", "gone"), remark("tag", "gone"), remark("tag", "kept")];
    let [removed_notice, _] = ["gone", "kept"].map(notice);
    let earlier = backup(&bench, "earlier.gz");
    // Setting a tag again gives it another id.
    for id in [note, remark("tag", "gone")] {
        gateway.ask(&format!("mutation {{ removeRemark(job: {job}, id: {id}) }}"));
    }
    gateway.ask(&format!("mutation {{ removeNotice(id: {removed_notice}) }}"));
    let later = backup(&bench, "later.gz");
    bench.run(&["restore", &earlier]);
    drop(gateway);
    for store in [&bench, &restored(&[&earlier, &later]), &restored(&[&later, &earlier])] {
        let query =
            "{ notices { text } job(id: \"1.0\") { remarks { text } } jobs(filter: { tag: \"gone\" }) { totalCount } }";
        let found = Gateway::start(store, &["serve"]).ask(query);
        assert_eq!(
            pick(&found, "notices job/remarks jobs/totalCount"),
            json!([[{ "text": "kept" }], [{ "text": "kept" }], 0])
        );
    }
}
