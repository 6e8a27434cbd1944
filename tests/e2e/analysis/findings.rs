//! Rules: on the demo's stories, on scheduler records alone, and a site's own.

use serde_json::{Value, json};

use crate::support::gateway::Gateway;
use crate::support::*;

#[test]
fn the_demos_stories_get_their_findings_and_their_verdicts() {
    let bench = Bench::new();
    let (gateway, truth) = Gateway::demo(&bench, &["--scale", "0.3", "--seed", "11"]);
    let job = |story: &str| bench.json(&["job", truth["gpuCluster"]["jobs"][story]["id"].as_str().unwrap()]);
    let faults = |job: &Value| {
        let flagged =
            job["findings"].as_array().unwrap().iter().filter(|it| it["outcome"] == "flagged" && it["fault"] == true);
        Vec::from_iter(flagged.map(|it| it["rule"].as_str().unwrap())).join(" ")
    };
    for (story, expected) in [
        ("memoryLeak", "memory-at-limit memory-leak"),
        ("oneGpuOfFour", "low-gpu-use idle-gpu"),
        ("idleSms", "idle-sms"),
        ("throttled", "throttled-gpu"),
        ("unbalanced", "imbalance"),
        ("phases", ""),
    ] {
        let job = job(story);
        assert_eq!(faults(&job), expected, "{story}");
        let leak = &job["anomalies"]["verdicts"][0];
        assert_eq!(leak["share"].as_f64().unwrap() > 0.5, story == "memoryLeak", "{story}: {leak}");
        assert_eq!(leak["nodes"] != 0, story == "memoryLeak", "{story}: {leak}");
        assert_mentions(job["anomalies"]["verdicts"][3]["reason"].as_str().unwrap(), &["these metrics are missing"]);
    }
    let idle =
        gateway.ask("{ findings(rule: [\"idle GPU\"]) { taskCount wastedGpuHours tasks { task } } }")["findings"]
            .take();
    assert_eq!(pick(&idle, "taskCount tasks/0/task"), json!([1, job("oneGpuOfFour")["name"]]));
    assert!((15.0..15.3).contains(&idle["wastedGpuHours"].as_f64().unwrap()), "three GPUs for five hours: {idle}");
    let unbalanced = bench.json(&["findings", "--rule", "imbalance"])["wastedGpuHours"].as_f64().unwrap();
    assert!((60.0..72.0).contains(&unbalanced), "the idle time of 16 GPUs in seven hours: {unbalanced}");

    for (story, blame) in
        [("buggyTask", "code"), ("missingInput", "input"), ("tooLittleMemory", "request"), ("neverMatches", "request")]
    {
        assert_eq!(bench.json(&["why", truth["tasks"][story]["task"].as_str().unwrap()])["causes"][0]["blame"], blame);
    }
    let leaking = bench.run(&["why", truth["gpuCluster"]["jobs"]["memoryLeak"]["id"].as_str().unwrap()]);
    assert!(leaking.contains("memory leak") && !leaking.contains("--mem="), "{leaking}");
    let causes =
        |story: &str| bench.json(&["why", truth["gpuCluster"]["jobs"][story]["id"].as_str().unwrap()])["causes"].take();
    assert_eq!(pick(&causes("memoryLeak"), "kind blame"), json!([["failure", "code"]]));
    assert_eq!(pick(&causes("oneGpuOfFour"), "kind"), json!([["usage"]]));
    assert_eq!(causes("phases"), json!([]));
    assert_eq!(causes("unbalanced")[0]["wastedGpuHours"].as_f64().map(f64::round), Some(unbalanced.round()));
    let (hole, silent) = (&truth["blackHole"], &truth["silentAgent"]);
    let open = || {
        let mut open = pick(&bench.json(&["incidents"]), "kind place host");
        open.as_array_mut().unwrap().sort_by_key(Value::to_string);
        open
    };
    eventually_equal(open, json!([["node", hole["site"], hole["host"]], ["silence", silent["origin"], null]]));
    let eaten = format!(
        "{{ jobs(filter: {{host: [{}], state: failed}}, sort: [{{by: ended, descending: true}}], first: 1) {{ nodes {{ jobId }} }} }}",
        hole["host"]
    );
    let why = bench.run(&["why", gateway.ask(&eaten)["jobs"]["nodes"][0]["jobId"].as_str().unwrap()]);
    assert_mentions(&why, &[&format!("the machine {}", hole["host"].as_str().unwrap()), "It is not just you"]);
}

#[test]
fn the_schedulers_records_alone_show_idle_gpus_and_more_cores_than_asked() {
    for (file, rule, words) in [
        ("htcondor/gpu-average-zero.history", "idle-gpu", "It left its GPU idle"),
        ("slurm/gpuutil-zero.sacct", "idle-gpu", "Slurm also reports 0 where it cannot measure"),
        ("htcondor/more-cores-than-asked.history", "more-cores-than-asked", "23.9 cores busy on a request for 8"),
    ] {
        assert_mentions(&Bench::of_cases(&[file]).json(&["findings", "--rule", rule])["tasks"].to_string(), &[words]);
    }
    for file in ["htcondor/provisioned-cores.history", "slurm/smt-one-core.sacct", "slurm/impossible-cpu.sacct"] {
        let findings = Bench::of_cases(&[file]).json(&["findings", "--rule", "more-cores-than-asked"]);
        assert_eq!(findings["rules"][0]["flagged"], 0, "{file}");
    }
}

const OWN: &str = r#"
[[rule]]
name = "long"
tag = "long job"
parameters = { most_hours = 1.5 }
condition = "hours > most_hours"
message = "It ran for {seconds:duration}."
wasted_core_hours = "1000 * cores"
"#;

#[test]
fn rules_are_ranked_by_waste_and_a_sites_own_are_tried_and_taken_up_without_a_restart() {
    let job = |cluster, task: &str, user: &str, hours: i64, busy: i64| {
        let ad = Ad::completed(cluster, hours * 3600, 0)
            .text("JobBatchName", task)
            .text("Owner", user)
            .set("RequestCpus", 8);
        ad.set("RemoteUserCpu", busy * hours * 3600).set("RemoteSysCpu", 0)
    };
    let bench = Bench::with(&[
        job(1, "small", "alice", 1, 1),
        job(2, "large", "bob", 2, 2),
        job(3, "large", "bob", 1, 3),
        job(4, "good", "bob", 2, 8),
    ]);
    let (token, gateway) = (bench.token("user --user alice"), Gateway::start(&bench, &["serve"]));
    let tasks = |arguments: &[&str]| pick(&bench.json(arguments)["tasks"], "task wastedCoreHours findings/0/attempts");
    assert_eq!(tasks(&["findings"]), json!([["large", 17.0, 2], ["small", 7.0, 1]]));
    assert_eq!(
        pick(&bench.json(&["findings", "--most", "2"]), "attempts examined wastedCoreHours"),
        json!([4, 2, 12.0])
    );
    let leak = bench.json(&["findings", "--rule", "memory-leak"])["rules"][0].take();
    assert_eq!(pick(&leak, "passed notJudged reason"), json!([0, 4, "not known: job_memory or memory_used"]));
    assert_eq!(
        gateway.ask_as(&token, "{ findings { tasks { task } } }")["data"]["findings"]["tasks"],
        json!([{ "task": "small" }])
    );

    // Waste is never more than the job had, and a trial changes nothing.
    let mut tried = tasks(&["rules", "test", &bench.write("own.toml", OWN.replace('\n', "\r\n"))]);
    tried.as_array_mut().unwrap().sort_by_key(Value::to_string);
    assert_eq!(tried, json!([["good", 16.0, 1], ["large", 16.0, 1]]));
    assert_mentions(&text(&bench.try_run(&["findings", "--rule", "long"]).stderr), &["there is no rule"]);
    let trial = format!("{{ findings(trial: {{name: \"f\", text: {}}}) {{ examined }} }}", json!(OWN));
    assert_mentions(&gateway.ask_as(&token, &trial).to_string(), &["may try rules"]);

    let flagged = || bench.json(&["findings", "--rule", "long"])["rules"][0]["flagged"].take();
    bench.write("data/rules/own.toml", OWN);
    assert_eq!(flagged(), 2);
    let bad = bench.write("data/rules/own.toml", OWN.replace("hours >", "huors >"));
    let refusal = "own.toml:6: `huors` is no input, parameter or earlier term; the nearest is `hours`";
    assert_eq!(flagged(), 2);
    assert_mentions(&text(&bench.try_run(&["rules", "list"]).stderr), &[refusal]);
    let check = command(binary("gridscope")).args(["rules", "check", &bad]).output().unwrap();
    assert!(!check.status.success() && text(&check.stderr).contains(refusal) && gateway.log().contains("huors"));
    bench.write(
        "data/rules/own.toml",
        format!("{OWN}[[override]]\nrule = 'long'\nsite = 'local'\nparameters.most_hours = 0.5"),
    );
    assert_eq!(flagged(), 4);
}
