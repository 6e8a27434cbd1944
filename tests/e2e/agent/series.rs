//! Nodes' readings, from other collectors to a job's series and footprint.

use gridscope_schema::facts::{
    Description, JobFacts, JobKey, Phase, Placement, Run, RunUsage, Status, Submission, SubmissionKey,
};
use gridscope_schema::merge::{FieldGroup, Version, Versioned};
use gridscope_schema::wire::{AgentInfo, Record};
use gridscope_schema::{facts, wire};
use serde_json::{Value, json};

use crate::support::agent::Site;
use crate::support::gateway::Gateway;
use crate::support::http::{Request, Response};
use crate::support::node::lines;
use crate::support::{http, *};

/// Two whole hours, some time ago.
fn start(days_ago: i64) -> i64 {
    jiff::Timestamp::now().as_second() / 3600 * 3600 - days_ago * 86_400 - 3 * 3600
}

/// `gpu` is the one that it has on each of its nodes.
fn job(id: u32, user: &str, start: i64, hosts: &str, nodes: u32, gpu: u32) -> String {
    format!(
        "JobId={id} JobName=fit UserId={user}(5) GroupId=g(5) JobState=COMPLETED ExitCode=0:0 SubmitTime={start} StartTime={start} \
         EndTime={} NodeList={hosts} TRES=cpu={nodes},node={nodes},gres/gpu={nodes} Nodes={hosts} CPU_IDs=0 GRES=gpu:1(IDX:{gpu})\n",
        start + 7200
    )
}

fn footprint(bench: &Bench, id: &str) -> Value {
    Some(pick(&bench.json(&["job", id])["footprint"]["metrics"], "metric min mean max hosts shared"))
        .filter(|it| it[0].is_array())
        .unwrap_or_default()
}

#[test]
fn a_job_gets_its_own_gpus_whichever_comes_first_and_late_samples_count() {
    let (bench, start) = (Bench::new(), start(0));
    let gateway = Gateway::start(&bench, &["serve"]);
    let site = Site::of(&bench, "local", &gateway.url);
    let gpu = |host: &str, index: u32, first, values: &[f64]| {
        lines("nv_util", &format!("{host}.example.org,type=accelerator,type-id={index}"), first, values.to_vec())
    };
    bench.import(&job(1, "ada", start, "g[1-2]", 2, 0));
    let before = gpu("g1", 0, start - 60, &[99.0, 99.0]);
    site.send_lines(
        &[
            before,
            gpu("g1", 0, start + 60, &[40.0, 4294967295.0, 60.0, 1500.0]),
            gpu("g1", 1, start + 60, &[0.0; 4]),
            lines("load_one", "g1", start + 60, [3.0]),
        ]
        .concat(),
        "",
    );
    assert_eq!(
        footprint(&bench, "1"),
        json!([["load", 3.0, 3.0, 3.0, 1, true], ["gpu_used", 40.0, 50.0, 60.0, 1, false]])
    );
    assert_mentions(&bench.run(&["nodes", "g1"]), &["dropped 4 readings that cannot be right"]);
    assert_mentions(&bench.run(&["job", "1"]), &["gpu_used 40 % 50 % 60 %", "whole node, 1 of 2 nodes"]);

    // An idle GPU shows, as it is the job's by the scheduler's word.
    bench.import(&job(2, "ben", start, "g1", 1, 1));
    assert_eq!(footprint(&bench, "2")[1], json!(["gpu_used", 0.0, 0.0, 0.0, 1, false]));
    site.send_lines(&gpu("g2", 0, start + 3540, &[80.0, 100.0]), "");
    assert_eq!(footprint(&bench, "1")[1], json!(["gpu_used", 40.0, 70.0, 100.0, 2, false]));

    let jobs = |arguments: &str| {
        pick(&gateway.ask(&format!("{{ jobs({arguments}) {{ nodes {{ job }} }} }}"))["jobs"]["nodes"], "job")
    };
    assert_eq!(jobs("filter: {gpuUsed: {max: 5}}"), json!([["2"]]));
    assert_eq!(jobs("sort: [{by: gpuUsed}]"), json!([["2"], ["1"]]));
    assert_eq!(jobs("filter: {load: {min: 0}}"), json!([]));
    let series = |choice: &str| {
        let query = format!(
            "{{ job(id: \"1\") {{ attempts {{ series(choice: {{metrics: \"gpu_used\", {choice}}}) {{ host part mean max }} }} }} }}"
        );
        pick(&gateway.ask(&query)["job"]["attempts"][0]["series"], "host part mean max")
    };
    assert_eq!(
        series("by: gpu, hosts: \"g1\""),
        json!([["g1", "0", [40.0, null, 60.0, null], [40.0, null, 60.0, null]]])
    );
    assert_eq!(series("by: job, points: 1"), json!([[null, null, [70.0], [100.0]]]));
    let documents = gateway.search("jobs", &json!({ "sort": ["job"] }));
    assert_eq!(pick(&documents["hits"]["hits"], "_source/gpu_used_percent"), json!([[70.0], [0.0]]));
}

#[test]
fn a_run_gets_its_footprint_while_the_next_goes_on_and_again_if_its_end_is_corrected() {
    fn group<T>(step: i64, value: T) -> FieldGroup<T> {
        Some(Versioned { version: Version { progress: vec![step], ..Version::default() }, value })
    }
    let (bench, start) = (Bench::new(), start(0));
    let gateway = Gateway::start(&bench, &["serve"]);
    Site::of(&bench, "local", &gateway.url).send_lines(&lines("load_one", "g1", start + 60, [1.0, 3.0, 8.0]), "");
    let token = bench.token("agent --origin local");
    let mean_load = |seconds: i64| {
        let run = |launch, wall_seconds| Run {
            placement: group(0, Placement { site: Some(facts::Site::Local), host: Some("g1".into()) }),
            usage: group(
                seconds,
                RunUsage { launch, executed: true, is_wall_time_final: true, wall_seconds, ..RunUsage::default() },
            ),
            ..Run::default()
        };
        let (phase, since) = (Phase::Running, Some(start + 900));
        let status = Status {
            phase,
            since,
            launches: 2,
            reason: None,
            not_before: None,
            verdict: None,
            keyword: None,
            last_seen: None,
        };
        let submission = Submission {
            description: group(0, Description { job: "1.0".into(), user: "ada".into(), ..Description::default() }),
            status: group(0, status),
            runs: vec![(start, run(1, Some(seconds))), (start + 900, run(2, None))].into(),
            ..Submission::default()
        };
        let key = SubmissionKey { submitted: start, scheduler: "s".into(), scheduler_id: "1.0".into() };
        let job = JobKey { owner: "ada".into(), task: "t".into(), job: "1.0".into() };
        let sent = jiff::Timestamp::now().as_second();
        let records = [
            Record::Agent(AgentInfo { id: "1".into(), sent, await_searchable: true, ..AgentInfo::default() }),
            Record::Job(JobFacts { key: job, submissions: vec![(key, submission)].into() }),
        ];
        let segment = wire::pack(&records.map(|record| record.encode()));
        assert_eq!(Request::new("POST /ingest", Some(&token), segment).send(&gateway.url).json()["refused"], json!([]));
        let found = gateway.ask("{ job(id: \"1.0\") { attempts { footprint { metrics { mean } } } } }");
        found["job"]["attempts"][0]["footprint"]["metrics"][0]["mean"].clone()
    };
    assert_eq!([130, 130, 190].map(mean_load), [2.0, 2.0, 4.0]);
}

#[test]
fn a_gpu_that_turns_out_to_be_anothers_is_taken_back_and_a_node_without_readings_says_why() {
    let (bench, start) = (Bench::new(), start(0));
    let gateway = Gateway::start(&bench, &["serve"]);
    let site = Site::of(&bench, "local", &gateway.url);
    let gpu =
        |index: u32, used| lines("nv_util", &format!("g1,type=accelerator,type-id={index}"), start + 60, [used; 2]);
    let assigned = job(1, "ada", start, "g1", 1, 1);
    bench.import(&format!("{}\n", assigned.split(" Nodes=").next().unwrap()));
    site.send_lines(&gpu(0, 90.0), "");
    assert_eq!(footprint(&bench, "1"), json!([["gpu_used", 90.0, 90.0, 90.0, 1, false]]));
    site.send_lines(&gpu(1, 10.0), "");
    bench.import(&assigned);
    assert_eq!(footprint(&bench, "1"), json!([["gpu_used", 10.0, 10.0, 10.0, 1, false]]));

    site.send_lines("garbage", "name = 'silent'");
    assert_mentions(&bench.run(&["nodes", "silent"]), &["it is not line protocol"]);
}

#[test]
fn readings_join_another_origins_jobs_only_at_a_granted_site_and_nodes_are_for_their_admins() {
    let (bench, start) = (Bench::new(), start(0));
    bench.write("data/gridscope.toml", "[slurm]\nsite = 'T2'");
    bench.import(&job(1, "ada", start, "n1", 1, 0));
    let gateway = Gateway::start(&bench, &["serve"]);
    let token =
        |options: &str| bench.run(&Vec::from_iter(format!("token --role {options}").split(' '))).trim().to_owned();
    let reading = |value| lines("load", "n1", start + 60, [value]);
    Site::new(&gateway.url, &token("agent --origin stranger")).send_lines(&reading(9.0), "site = 'T2'");
    assert_eq!(footprint(&bench, "1"), Value::Null);
    Site::new(&gateway.url, &token("agent --origin centre --site T2")).send_lines(&reading(2.0), "");
    assert_eq!(footprint(&bench, "1"), json!([["load", 2.0, 2.0, 2.0, 1, true]]));

    for (role, nodes, jobs) in [
        ("site-admin --site T2", json!([["n1", [2.0]]]), 1),
        ("site-admin --site T3 --allow-unknown", json!([]), 0),
        ("user --user ada", json!([]), 1),
        ("user --user ben", json!([]), 0),
        ("manager", json!([]), 0),
    ] {
        let token = token(role);
        let answer =
            gateway.ask_as(&token, "{ nodes { name series { max } } jobs { nodes { series { max } } } }")["data"]
                .take();
        assert_eq!(pick(&answer["nodes"], "name series/0/max"), nodes, "{role}");
        assert_eq!(pick(&answer["jobs"]["nodes"], "series/0/max"), json!(vec![[[2.0]]; jobs]), "{role}");
        let in_grafana = gateway.search_as(&token, "nodes", &json!({}));
        assert_eq!(in_grafana["hits"]["total"]["value"], nodes.as_array().unwrap().len(), "{role}");
    }
}

#[test]
fn a_jobs_series_outlive_its_nodes_raw_readings() {
    let (bench, start) = (Bench::new(), start(3));
    bench.import(&job(1, "ada", start, "n1", 1, 0));
    let gateway = Gateway::start(&bench, &["serve"]);
    Site::of(&bench, "local", &gateway.url).send_lines(&lines("load", "n1", start + 60, [1.0, 3.0]), "");
    let raw = |gateway: &Gateway| gateway.search("nodes", &json!({}))["hits"]["total"]["value"].take();
    assert_eq!(raw(&gateway), 1);
    drop(gateway);
    bench.write("data/gridscope.toml", "[retention]\nnode_days = 2");
    let gateway = Gateway::start(&bench, &["serve"]);
    eventually_equal(|| raw(&gateway), json!(0));
    // Reading the job again computes its footprint again.
    bench.import(&job(1, "ada", start, "n1", 1, 0).replace("fit", "fit2"));
    assert_eq!(pick(&bench.json(&["job", "1"]), "series/0/mean footprint/metrics/0/mean"), json!([[1.0, 3.0], 2.0]));
}

#[test]
fn posted_lines_and_dcgm_arrive_beside_a_collector_that_hangs_and_one_that_fails() {
    let (bench, now) = (Bench::new(), jiff::Timestamp::now().as_second());
    let gateway = Gateway::start(&bench, &["serve"]);
    let mut site = Site::of(&bench, "local", &gateway.url);
    let page = "# TYPE DCGM_FI_PROF_SM_ACTIVE gauge\nDCGM_FI_PROF_SM_ACTIVE{gpu=\"0\",UUID=\"GPU-a\",modelName=\"A, B\"} 0.25\n\
        DCGM_FI_DEV_GPU_UTIL{gpu=\"0\",UUID=\"GPU-a\"} 9223372036854775794\nDCGM_FI_DEV_POWER_USAGE{gpu=\"0\",UUID=\"GPU-a\"} 90\n";
    let settings = format!(
        "name = 'own'\ninterval_seconds = 1\nlisten = '127.0.0.1:0'\ntoken_file = '{}'\ndcgm_url = '{}'\n\
         commands = [['tail', '-f', '--pid={}', '/dev/null'], ['false']]\nmetrics.flops_any.unit = 'GFLOP/s'\n\
         [[node.types]]\nname = 'fat'\nhosts = 'n[1-9]'\npeaks.flops = 4e12",
        site.files.write("token", "a token for collectors"),
        http::serve(move |_, _| Some(Response::new(200, "", page))),
        gateway.process.id(),
    );
    site.spawn(site.node_agent(&settings));
    let address = site.logged_value("taking line protocol", "address");
    let body = format!(
        "flops_any,cluster=a,hostname=n1,type=hwthread,type-id=0 value=1.5 {now}\nnonsense\n\
         flops_any,host=n1,type=hwthread,type-id=1 value=2i {now}000000000\nmem_bw,hostname=n1,type=socket,type-id=0 value=7 {now}\n"
    );
    let post = |token| Request::new("POST /api/write?cluster=a", token, body.clone()).send(&address);
    let answer = post(Some("a token for collectors"));
    assert_eq!(
        (post(None).status, answer.status, &*answer.body),
        (401, 200, "skipped 1 line; line 2: it is not line protocol")
    );

    let nodes = || {
        gateway
            .ask("{ nodes { name kind notes latest { metric value } series(choice: {metrics: \"flops\"}) { limit } } }")
            ["nodes"]
            .take()
    };
    eventually_equal(|| pick(&nodes(), "name kind series/0/limit"), json!([["n1", "fat", 4e12], ["own", null, null]]));
    assert_eq!(pick(&nodes()[0]["latest"], "metric value"), json!([["flops", 3.5e9], ["mem_bw", 7.0]]));
    assert_eq!(pick(&nodes()[1]["latest"], "metric value"), json!([["gpu_sm_active", 25.0], ["gpu_power", 90.0]]));
    assert_mentions(&nodes()[0]["notes"].to_string(), &["set mem_bw.unit", "skipped 1 line"]);
    eventually(|| {
        Some(nodes()[1]["notes"].to_string())
            .filter(|it| it.contains("tail: it is slow or hangs") && it.contains("false: the command failed"))
            .ok_or_else(|| site.log())
    });
}

#[test]
fn an_archived_job_has_the_statistics_of_its_series_and_can_be_withdrawn() {
    let (bench, folder) = (Bench::new(), "archive/alpha/1/234/1700000000");
    let meta = json!({
        "jobId": 1234, "user": "ada", "project": "p", "cluster": "alpha", "shared": "none", "startTime": 1_700_000_000, "duration": 180,
        "jobState": "timeout", "resources": [{ "hostname": "e01" }, { "hostname": "e02" }], "statistics": { "mem_bw": { "avg": 999 } },
        "metaData": null,
    });
    let metric = |unit: Value, data: [Value; 2]| json!({ "node": { "unit": unit, "timestep": 60, "series": [{ "hostname": "e01", "data": data[0] }, { "hostname": "e02", "data": data[1] }] } });
    let data = json!({
        "mem_bw": metric(json!({ "base": "B/s", "prefix": "G" }), [json!([1.5, null, 2.5]), json!([5, 5, 1])]),
        "rapl_power": metric(json!({ "base": "W" }), [json!([100, 100, 100, null, 0]), json!([300, 300, 300])]),
        "odd": metric(json!(7), [json!([1]), json!([1])]),
    });
    bench.write("archive/version.txt", "3");
    let kind = |nodes: &str, value: u32| {
        let peak = |base: &str| json!({ "unit": { "base": base, "prefix": "G" }, "value": value });
        json!({ "nodes": nodes, "flopRateSimd": peak("F/s"), "memoryBandwidth": peak("B/s") })
    };
    bench.write(
        "archive/alpha/cluster.json",
        json!({ "subClusters": [kind("e[01-09]", 8), kind("w1", 99)] }).to_string(),
    );
    bench.write(&format!("{folder}/meta.json"), meta.to_string());
    bench.write(&format!("{folder}/data.json"), data.to_string());
    let import = bench.try_run(&["import", "--format", "json", &bench.path("archive")]);
    assert_mentions(&text(&import.stderr), &["the metric \"odd\" is left out: its unit is neither"]);
    let import: Value = serde_json::from_slice(&import.stdout).unwrap();
    assert_eq!(
        footprint(&bench, "1234"),
        json!([["memory_bandwidth", 1e9, 3e9, 5e9, 2, false], ["cpu_power", 100.0, 200.0, 300.0, 2, false]])
    );
    assert_eq!(
        pick(&bench.attempts(), "state host nodes cpus energyJoules"),
        json!([["failed", "e[01-02]", 2, null, 72_000.0]])
    );

    assert_eq!(pick(&bench.json(&["job", "1234"])["footprint"]["metrics"], "limit"), json!([[8e9], [null]]));

    bench.run(&["import", "--withdraw", import["id"].as_str().unwrap()]);
    let vast = format!("{{\"ipc\": {{\"node\": {{\"series\": [{{\"data\": [{}1]}}]}}}},", "1,".repeat(30_000_001));
    bench.write(&format!("{folder}/data.json"), vast + &data.to_string()[1..]);
    let import = bench.try_run(&["import", "--format", "json", &bench.path("archive")]);
    assert_mentions(&text(&import.stderr), &["\"ipc\" is left out", "30,000,000 readings"]);
    assert_eq!(footprint(&bench, "1234").as_array().unwrap().len(), 2);

    let import: Value = serde_json::from_slice(&import.stdout).unwrap();
    bench.run(&["import", "--withdraw", import["id"].as_str().unwrap()]);
    bench.write(&format!("{folder}/data.json"), "{\"mem_bw\": {");
    assert_mentions(
        &text(&bench.try_run(&["import", &bench.path("archive")]).stderr),
        &["data.json: the job is imported without its series"],
    );
    assert_eq!(pick(&bench.json(&["job", "1234"]), "series footprint"), json!([[], null]));
}

#[test]
fn an_archived_jobs_series_beyond_the_limit_are_named() {
    let bench = Bench::new();
    let folder = bench.import_archived(5, 1, 120, json!({}), json!({}));
    let many = crate::support::archive::metric("hwthread", "", (0..5002).map(|id| (1, Some(id), json!([1]))));
    bench.write("archive/5/data.json", json!({ "cpu_user": many }).to_string());
    let output = bench.try_run(&["import", &folder]);
    assert_mentions(&text(&output.stderr), &["data.json", "at most 5,000 series, so 2 are left out"]);
    assert_eq!(output.status.code(), Some(3));
}

#[test]
fn jobs_share_one_copy_of_their_nodes_series_which_lasts_until_the_last_of_them_expires() {
    let (bench, start) = (Bench::embedded(), start(6));
    let gateway = Gateway::start(&bench, &["serve"]);
    let later = start + 3 * 86_400;
    bench.import(
        &[job(1, "ada", start, "g1", 1, 0), job(2, "ben", start + 600, "g1", 1, 1), job(3, "ben", later, "g1", 1, 0)]
            .concat(),
    );
    let load = |first| lines("load_one", "g1", first, (0..200).map(f64::from));
    let site = Site::of(&bench, "local", &gateway.url);
    for first in [start, later] {
        site.send_lines(&load(first), "");
    }
    let series = |job: &str| pick(&bench.json(&["job", job])["series"], "metric times mean");
    let before = ["1", "2", "3"].map(series);
    assert!(before.iter().all(|series| series[0][0] == "load" && series[0][2][0].is_number()), "{before:?}");
    assert_eq!(footprint(&bench, "2"), json!([["load", 11.0, 70.5, 130.0, 1, true]]));
    gateway.terminate();

    let stored = |kind: &str| -> u32 {
        let database = rusqlite::Connection::open(bench.path("data/store.sqlite")).unwrap();
        database
            .query_row("SELECT count(*) FROM series WHERE key LIKE ? || char(9) || '%'", [kind], |row| row.get(0))
            .unwrap()
    };
    bench.write("data/gridscope.toml", "[retention]\nnode_days = 2");
    bench.run(&["expire"]);
    assert_eq!(["hour", "shared", "run"].map(stored), [0, 6, 3]);
    assert_eq!(["1", "2", "3"].map(series), before);

    let restored = Bench::new();
    bench.run(&["backup", &bench.path("backup.gz")]);
    restored.run(&["restore", &bench.path("backup.gz")]);
    restored.run(&["rename", "local", "centre"]);
    assert_eq!(pick(&restored.json(&["job", "2"])["series"], "metric times mean"), before[1]);

    bench.write("data/gridscope.toml", "[retention]\nnode_days = 2\njob_days = 5");
    bench.run(&["expire"]);
    assert_eq!(["shared", "run"].map(stored), [3, 1]);
    assert_eq!(series("3"), before[2]);
}

#[test]
fn a_large_running_jobs_report_is_prepared_in_the_background_and_is_the_same() {
    let (bench, now) = (Bench::embedded(), jiff::Timestamp::now().as_second());
    let start = now - 5 * 3600;
    let gateway = Gateway::start(&bench, &["serve"]);
    let load =
        |node: u32| lines("load_one", &format!("n{node:03}"), start + 60, (0..100).map(|at| f64::from(at + node)));
    Site::of(&bench, "local", &gateway.url).send_lines(&String::from_iter((0..100).map(load)), "");
    let table = |state: &str, end: &str| {
        format!(
            "JobID|User|State|Start|End|ElapsedRaw|NCPUS|NNodes|NodeList\n1|ada|{state}|{start}|{end}|18000|100|100|n[000-099]\n"
        )
    };
    bench.import(&table("RUNNING", "Unknown"));
    let database = rusqlite::Connection::open(bench.path("data/store.sqlite")).unwrap();
    let all_series =
        "SELECT key FROM series UNION SELECT key FROM series_changes_0 UNION SELECT key FROM series_changes_1";
    let has_figures = || {
        database
            .prepare(&format!("SELECT 1 FROM ({all_series}) WHERE key LIKE 'running%'"))
            .unwrap()
            .exists([])
            .unwrap()
    };
    eventually_equal(|| has_figures().into(), json!(true));

    let charts = |choice: &str| {
        gateway.ask(&format!("{{ jobReport(id: \"1\"{choice}) {{ sections {{ charts {{ lines {{ values }} }} }} }} }}"))
    };
    assert_mentions(&charts("").to_string(), &["values"]);
    assert_eq!(charts(""), charts(", choice: {hosts: \"n[000-099]\"}"));

    bench.import(&table("COMPLETED", &now.to_string()));
    gateway.terminate();
    assert!(!has_figures());
}
