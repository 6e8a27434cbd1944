//! An agent on stand-ins for Slurm's tools, which fail when they are told to.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::agent::Site;
use crate::support::gateway::Gateway;
use crate::support::*;

const QUEUE: &str = "JOBID|JOBID|USER|STATE|REASON|SUBMIT_TIME|START_TIME|TIME|TRES_ALLOC|NODELIST|NAME\n";
const ACCOUNTS: &str = "JobID|User|State|ExitCode|Submit|Start|End|NCPUS";
/// `sacct` prints the rows that ended within its window, as the real one does.
const TOOL: &str = r#"#!/bin/sh
cd "$(dirname "$0")"; tool=$(basename "$0")
[ ! -e "$tool.fails" ] || { echo "$tool: error: Unable to contact the daemon" >&2; exit 1; }
[ ! -e "$tool-$2.out" ] || exec cat "$tool-$2.out"
[ "$tool" = sacct ] || exec cat "$tool.out"
while [ "$1" != -S ]; do shift; done
range=$(($(date -d "$4" +%s) - $(date -d "$2" +%s)))
[ ! -e sacct.range ] || [ "$range" -le "$(cat sacct.range)" ] || { echo "sacct: error: Too wide of a date range in query" >&2; exit 95; }
awk -F'|' -v from="$(date -d "$2" +%s)" -v to="$(date -d "$4" +%s)" 'NR == 1 || ($7 >= from && $7 <= to)' sacct.out
"#;

struct Cluster {
    site: Site,
    bench: Bench,
    gateway: Gateway,
    now: i64,
}

impl Cluster {
    fn new(settings: &str) -> Cluster {
        let bench = Bench::new();
        let gateway = Gateway::start(&bench, &["serve"]);
        let site = Site::of(&bench, "hpc", &gateway.url);
        site.configure(&format!("[slurm]\npoll_seconds = 1\nhistory_days = 1\n{settings}"));
        let script = site.files.write("tool", TOOL);
        let cluster = Cluster { site, bench, gateway, now: jiff::Timestamp::now().as_second() };
        cluster.answer("scontrol", "ClusterName = alpha\nAccountingStorageType = accounting_storage/slurmdbd\n");
        cluster.answer("sinfo", "NODELIST|PARTITION|STATE|CPUS(A/I/O/T)|MEMORY|GRES|REASON\ng1|a*|mixed|2/2/0/4|10|gpu:4(S:0-1)|none\ng1|b|mixed|2/2/0/4|10|gpu:4(S:0-1)|none\ng2|a*|drained|0/0/4/4|10|gpu:l4:2(S:0,1),tmp:500G|bad DIMM | ticket 42\n");
        cluster.answer("squeue", QUEUE);
        cluster.book(&[]);
        for tool in ["squeue", "sacct", "sinfo", "scontrol"] {
            stdout(
                command("install").args([&script, &cluster.site.files.path(&format!("bin/{tool}"))]).output().unwrap(),
            );
        }
        cluster
    }

    fn answer(&self, tool: &str, text: &str) {
        std::fs::rename(self.site.files.write("bin/next", text), self.site.files.path(&format!("bin/{tool}.out")))
            .unwrap();
    }

    /// Each is an id, a state with its exit code, and how long ago it ended.
    fn book(&self, jobs: &[(u32, &str, i64)]) {
        let row = |(id, outcome, ago): &(u32, &str, i64)| {
            format!("\n{id}|ada|{outcome}|{}|{}|{}|1", self.now - 9000, self.now - ago - 7, self.now - ago)
        };
        self.answer("sacct", &format!("{ACCOUNTS}{}\n", jobs.iter().map(row).collect::<String>()));
    }

    fn queue(&self, jobs: &[(u32, &str)]) {
        let row = |(id, state): &(u32, &str)| {
            format!("{id}|{id}|ada|{state}|{}|{}|0:05|cpu=1,node=1|g1|fit\n", self.now - 9000, self.now - 3607)
        };
        self.answer("squeue", &(QUEUE.to_owned() + &jobs.iter().map(row).collect::<String>()));
    }

    fn agent(&self, action: &str) -> Command {
        let mut agent = command(binary("gridscope-agent"));
        agent
            .args([action, "--state", &self.site.files.path("state")])
            .env("PATH", format!("{}:/usr/bin:/bin", self.site.files.path("bin")));
        agent.env("GRIDSCOPE_URL", &self.site.url).env("BEARER_TOKEN", &self.site.token);
        agent
    }

    fn once(&self) -> std::process::Output {
        self.agent("run").arg("--once").output().unwrap()
    }

    fn jobs(&self, keys: &str) -> Value {
        pick(&self.bench.attempts(), keys)
    }
}

#[test]
fn f5_f20_a_job_between_two_polls_counts_and_nodes_have_their_gpus() {
    let mut cluster = Cluster::new("");
    cluster.site.spawn(cluster.agent("run"));
    let nodes = || pick(&cluster.bench.json(&["nodes"]), "site name state reason gpus partitions");
    eventually_equal(
        nodes,
        json!([
            ["hpc", "g1", "mixed", null, 4, ["a", "b"]],
            ["hpc", "g2", "drained", "bad DIMM | ticket 42", 2, ["a"]]
        ]),
    );
    cluster.book(&[(1, "FAILED|2:0", 0)]);
    eventually_equal(|| cluster.jobs("state exitCode wallSeconds scheduler"), json!([["failed", 2, 7, "alpha"]]));
    assert_eq!(
        pick(
            &cluster.gateway.ask("{ capacity { total { gpus } claimed { cpus } unavailable { cpus } } }")["capacity"]
                [0],
            "total/gpus claimed/cpus unavailable/cpus"
        ),
        json!([6, 2, 4])
    );

    for (reason, state) in [("JobHeldUser", "held"), ("Priority", "pending"), ("JobHeldUser", "held")] {
        cluster.queue(&[(2, &format!("PENDING|{reason}"))]);
        eventually_equal(|| cluster.jobs("state started")[1].clone(), json!([state, null]));
    }
}

#[test]
fn expected_starts_and_switches_arrive_and_a_script_only_where_the_site_allows() {
    for (settings, has_script) in
        [("", false), ("scripts = true", true), ("scripts = true\n[privacy]\ndrop = ['vo']", false)]
    {
        let cluster = Cluster::new(settings);
        let (at, soon) = (cluster.now - 60, jiff::Timestamp::from_second(cluster.now + 600).unwrap());
        let queue = format!(
            "1|1|ada|RUNNING|None|{at}|{at}|0:05|cpu=1|g1|fit\n2_[4-5]|2|ada|PENDING|Resources|{at}|{}|0:00|cpu=1||a\n\
             3|3|ada|PENDING|Priority|{at}|N/A|0:00|cpu=1||a\n",
            soon.as_second()
        );
        cluster.answer("squeue", &format!("{QUEUE}{queue}"));
        cluster.answer("scontrol-topology", "SwitchName=s1 Level=0 LinkSpeed=1 Nodes=g[1,7]\nSwitchName=top Level=1 LinkSpeed=1 Nodes=g[1-7] Switches=s1\n");
        cluster.answer("scontrol-batch_script", &format!("#!/bin/sh\nsrun fit\n{}", "#".repeat(40_000)));
        stdout(cluster.once());
        let answer = cluster.gateway.ask(
            "{ jobs { nodes { job expectedStart } } nodes { switch } jobReport(id: \"1\") { sections { listing } } }",
        );
        assert_eq!(
            pick(&answer["jobs"]["nodes"], "job expectedStart"),
            json!([["2_4", soon.to_string()], ["2_5", null], ["3", null], ["1", null]])
        );
        assert_eq!(pick(&answer["nodes"], "switch"), json!([["s1"], [null]]));
        let has = ["srun fit", "#…"].map(|words| answer["jobReport"].to_string().contains(words));
        assert_eq!(has, [has_script; 2], "{settings}");
    }
}

#[test]
fn a_gpu_that_an_unreported_job_has_is_not_shown_as_free() {
    let cluster = Cluster::new("site = 'T2'");
    cluster.answer(
        "sinfo",
        "NODELIST|STATE|CPUS(A/I/O/T)|GRES|GRES_USED\ng1|mixed|2/2/0/4|gpu:2|gpu:1\ng2|idle|0/4/0/4|gpu:1|gpu:0\n",
    );
    stdout(cluster.once());
    Site::new(&cluster.site.url, &cluster.site.token).send_lines(&node::lines("load", "g1", cluster.now, [2.0]), "");
    let shown =
        cluster.gateway.ask("{ cluster(metric: \"load\") { sites nodes { value gpus { inUse } } } }")["cluster"].take();
    assert_eq!(
        (&shown["sites"], pick(&shown["nodes"], "value gpus/0/inUse")),
        (&json!(["T2"]), json!([[2.0, null], [null, false]]))
    );
}

#[test]
fn an_array_that_the_accounts_first_have_as_a_plain_job_is_no_further_job() {
    let cluster = Cluster::new("");
    let (at, later) = (cluster.now - 9, cluster.now + 3600);
    cluster.answer("squeue", &format!("{QUEUE}5_[1-2]|5|ada|CANCELLED|None|{at}|{at}|0:00|cpu=1||a\n"));
    let row = |id, submitted| format!("\n{id}|ada|CANCELLED by 0|0:0|{submitted}|None|{at}|1");
    // The last was submitted after the queue was read, which therefore cannot tell.
    cluster.answer("sacct", &format!("{ACCOUNTS}{}{}{}\n", row(5, at), row(6, at), row(7, later)));
    stdout(cluster.once());
    assert_eq!(cluster.jobs("job state"), json!([["6", "cancelled"], ["5_1", "cancelled"], ["5_2", "cancelled"]]));
}

#[test]
fn too_long_a_host_list_is_no_damaged_record() {
    let cluster = Cluster::new("");
    let (at, hosts) = (cluster.now - 60, Vec::from_iter((0..2000).map(|n| format!("n{}", 2 * n))).join(","));
    cluster.answer("squeue", &format!("{QUEUE}1|1|ada|RUNNING|None|{at}|{at}|0:05|cpu=1|{hosts}|fit\n"));
    let output = cluster.once();
    assert_mentions(&text(&output.stderr), &["the hosts of job 1 are not kept"]);
    assert_eq!((output.status.code(), cluster.jobs("job state")), (Some(0), json!([["1", "running"]])));
}

#[test]
fn f14_a_failed_query_is_no_idle_site_and_its_window_is_read_later() {
    let cluster = Cluster::new("");
    cluster.queue(&[1, 2, 3, 4].map(|id| (id, "RUNNING|None")));
    stdout(cluster.once());
    let as_of = || cluster.gateway.ask("{ freshness { sources { asOf problems } } }")["freshness"]["sources"][0].take();
    let (before, failures) =
        (as_of(), ["squeue", "sacct"].map(|tool| cluster.site.files.write(&format!("bin/{tool}.fails"), "")));
    cluster.queue(&[(4, "RUNNING|None")]);
    cluster.book(&[(1, "COMPLETED|0:0", 3600), (2, "NODE_FAIL|0:0", 3600)]);
    let failed = cluster.once();
    assert!(!failed.status.success());
    assert_mentions(&text(&failed.stderr), &["sacct failed", "squeue failed"]);
    assert_eq!((cluster.jobs("state"), &as_of()["asOf"]), (json!(vec![["running"]; 4]), &before["asOf"]));
    assert_mentions(&as_of()["problems"].to_string(), &["Unable to contact"]);

    // While slurmdbd is away, a job that has left the queue may yet be in its accounts.
    std::fs::remove_file(&failures[0]).unwrap();
    assert!(!cluster.once().status.success());
    assert_eq!(cluster.jobs("state"), json!(vec![["running"]; 4]));
    std::fs::remove_file(&failures[1]).unwrap();
    stdout(cluster.once());
    assert_eq!(
        cluster.jobs("state lost"),
        json!([["succeeded", false], ["failed", false], ["unknown", true], ["running", false]])
    );
}

#[test]
fn what_a_site_keeps_back_of_slurm_stays_there() {
    let key = Bench::embedded();
    let settings = format!(
        "[privacy]\ndrop = ['host', 'name']\npseudonym_key_file = '{}'",
        key.write("key", "a key of twenty characters")
    );
    let cluster = Cluster::new(&settings);
    cluster.queue(&[(1, "RUNNING|None"), (2, "PENDING|ReqNodeNotAvail, UnavailableNodes:g2")]);
    let shown = stdout(cluster.agent("preview").output().unwrap());
    assert!(
        shown.contains("ReqNodeNotAvail")
            && ["\"ada\"", "g1", "g2", "\"fit\"", "DIMM"].iter().all(|word| !shown.contains(word)),
        "{shown}"
    );
    cluster.site.configure("[slurm]\nhistory_days = 0\nexclude_users = ['ada']");
    assert!(!stdout(cluster.agent("preview").output().unwrap()).contains("\"job\""));
}

#[test]
fn the_accounts_are_read_in_parts_under_max_query_time_range() {
    let cluster = Cluster::new("");
    cluster.site.files.write("bin/sacct.range", "3600");
    cluster.book(&[(1, "COMPLETED|0:0", 0), (2, "COMPLETED|0:0", 4000), (3, "COMPLETED|0:0", 8000)]);
    stdout(cluster.once());
    assert_eq!(cluster.jobs("job"), json!([["1"], ["2"], ["3"]]));
}

#[test]
fn a_checkpoint_from_a_clock_that_was_ahead_hides_no_job_and_no_change() {
    let cluster = Cluster::new("");
    cluster.queue(&[(1, "PENDING|JobHeldUser")]);
    stdout(cluster.once());
    let file = cluster.site.files.path("state/slurm-checkpoint.json");
    let mut checkpoint: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    for key in ["read_until", "serial"] {
        checkpoint[key] = json!(cluster.now + 30 * 86_400);
    }
    std::fs::write(&file, checkpoint.to_string()).unwrap();
    stdout(cluster.once());

    cluster.queue(&[(1, "PENDING|Priority")]);
    cluster.book(&[(2, "COMPLETED|0:0", 8000)]);
    stdout(cluster.once());
    assert_eq!(cluster.jobs("job state"), json!([["2", "succeeded"], ["1", "pending"]]));
}

#[test]
fn gpus_that_the_accounts_do_not_count_come_from_the_controller() {
    let cluster = Cluster::new("");
    cluster.queue(&[(1, "RUNNING|None")]);
    cluster.answer(
        "scontrol---local",
        "JobId=1 JobName=fit\n UserId=ada(5) GroupId=g(5)\n JobState=RUNNING\n Nodes=g1 CPU_IDs=0 GRES=gpu:2(IDX:0-1)\n",
    );
    stdout(cluster.once());
    assert_eq!(cluster.jobs("state gpus"), json!([["running", 2]]));
}
