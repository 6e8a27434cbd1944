//! A real Slurm cluster on loopback, under `gridscope up`.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::gateway::Gateway;
use crate::support::*;

const MIB: f64 = 1_048_576.0;

/// Stopped when dropped.
struct Cluster(Bench);

impl Cluster {
    fn script() -> Command {
        command(repository().join("tests/slurm/start-cluster"))
    }

    fn start(settings: &[(&str, &str)]) -> Cluster {
        let cluster = Cluster(Bench::embedded());
        std::fs::copy(binary("gridscope"), cluster.0.path("gridscope")).unwrap();
        for name in ["", "gridscope"] {
            std::fs::set_permissions(cluster.0.path(name), std::fs::Permissions::from_mode(0o755)).unwrap();
        }
        let mut script = Cluster::script();
        stdout(script.arg(cluster.0.path("bed")).env("WAIT", "180").envs(settings.iter().copied()).output().unwrap());
        cluster
    }

    fn inside(&self, mut command: Command) -> Command {
        command.env("SLURM_CONF", self.0.path("bed/etc/slurm.conf")).env("PATH", "/usr/sbin:/usr/bin:/bin");
        command
    }

    fn as_user(&self, arguments: &[&str]) -> String {
        let mut command = self.inside(command("runuser"));
        stdout(
            command
                .args(["-u", "hpcada", "--"])
                .args(arguments)
                .current_dir(self.0.path("bed/home/hpcada"))
                .output()
                .unwrap(),
        )
    }

    fn submit(&self, options: &str, script: &str) -> String {
        self.as_user(&Vec::from_iter(["sbatch", "--parsable", "--wrap", script].into_iter().chain(options.split(' '))))
            .trim()
            .into()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        _ = Cluster::script().args(["--stop", &self.0.path("bed")]).status();
    }
}

#[test]
#[ignore = "needs root and Slurm: run tests/run --all"]
fn a_live_clusters_jobs_are_measured() {
    let (cluster, bench) = (Cluster::start(&[]), Bench::new());
    let unseen = cluster.submit("-w n03", "exit 3");
    bench.write(
        "data/gridscope.toml",
        "[slurm]\npoll_seconds = 1\nhistory_days = 1\nscripts = true\n[node]\ninterval_seconds = 1",
    );
    // Beside the other tests, a busy job gets only a part of a core.
    bench.write(
        "data/rules/short.toml",
        "[[override]]\nrule = '*'\nparameters.least_seconds = 20\n\
        [[override]]\nrule = 'low-cpu-load'\nparameters.least_share = 0.1",
    );
    let gateway = Gateway::spawn(&bench, cluster.inside(bench.command(&["up"])));
    let burn = "import os, time\ntime.sleep(3)\nheld = bytes([1]) * (400 << 20)\nwhile time.process_time() < 10: pass\n\
        open('burnt', 'w').close()\n\
        while not os.path.exists('go'): time.sleep(0.5)";
    cluster.0.write("bed/burn.py", burn);
    std::fs::set_permissions(cluster.0.path("bed/burn.py"), std::fs::Permissions::from_mode(0o644)).unwrap();
    let burner = cluster.submit("-w n01 --mem=800M", "/usr/bin/python3 ../../burn.py");
    let glutton =
        cluster.submit("-w n01 --mem=50M", "sleep 3; /usr/bin/python3 -c 'bytes([1]) * (300 << 20)'; sleep 3");
    let python = |code: &str| {
        format!(
            "/usr/bin/python3 -c 'import time\nend, held = time.time() + 30, [bytes([1]) * (300 << 20)]\nwhile time.time() < end: {code}'"
        )
    };
    let [leaker, idler, worker] = [
        ("--mem=1200M", python("held.append(bytes([1]) * (20 << 20)); time.sleep(1)")),
        ("--mem=50M", "sleep 30".into()),
        ("--mem=500M", python("pass")),
    ]
    .map(|(memory, script)| cluster.submit(&format!("-w n02 {memory}"), &script));
    let with_gpu = cluster.submit("-p gpu --gres=gpu:1 --requeue -J a|b\x1f\n9", "sleep 600");
    let held = cluster.submit("--hold --array=0-297:3", "true");
    let job = |id: &str| {
        serde_json::from_slice::<Value>(&bench.try_run(&["job", id, "--format", "json"]).stdout).unwrap_or_default()
    };
    eventually_equal(|| pick(&job(&with_gpu), "state name allocation/0/gpus"), json!(["running", "a|b\x1f\n9", [0]]));
    cluster.as_user(&["scontrol", "requeue", &with_gpu]);

    // Without version 1 of cgroups, this Slurm runs its jobs in none.
    let has_cgroups = !std::fs::read(cluster.0.path("bed/run/cgroups")).unwrap().is_empty();
    let series = |job: &Value, metric: &str| {
        job["series"].as_array().into_iter().flatten().find(|it| it["metric"] == metric).cloned().unwrap_or_default()
    };
    let numbers = |list: &Value| Vec::from_iter(list.as_array().into_iter().flatten().map(Value::as_f64));
    let cpu_seconds = |job: &Value| {
        let cores = series(job, "job_cpus");
        let (times, means) = (numbers(&cores["times"]), numbers(&cores["mean"]));
        let read = Vec::from_iter(times.into_iter().zip(means).filter_map(|(at, mean)| at.zip(mean)));
        read.windows(2).map(|pair| (pair[1].0 - pair[0].0) * pair[1].1).sum::<f64>()
    };
    let is_near = |found: f64, expected: f64| (found / expected - 1.0).abs() < 0.1;
    eventually(|| std::fs::metadata(cluster.0.path("bed/home/hpcada/burnt")).map_err(|error| error.to_string()));
    let burnt_at = jiff::Timestamp::now().as_second() as f64;
    let is_sampled = |job: &Value| numbers(&series(job, "job_cpus")["times"]).last() > Some(&Some(burnt_at + 1.0));
    eventually(|| {
        Some(job(&burner))
            .filter(|job| !has_cgroups || (job["state"] == "running" && is_sampled(job)))
            .ok_or_else(|| job(&burner).to_string())
    });
    cluster.0.write("bed/home/hpcada/go", "");
    let ended = eventually(|| {
        Some(job(&burner))
            .filter(|job| job["stepCount"] == 1 && !job["cpuSeconds"].is_null())
            .ok_or_else(|| gateway.log())
    });
    assert!(
        is_near(ended["cpuSeconds"].as_f64().unwrap(), 10.0)
            && is_near(ended["memoryBytes"].as_f64().unwrap(), 400.0 * MIB),
        "{ended}"
    );
    if has_cgroups {
        let memory = |job: Value| {
            job["footprint"]["metrics"].as_array()?.iter().find(|it| it["metric"] == "job_memory").cloned()
        };
        let memory = eventually(|| memory(job(&burner)).ok_or_else(|| gateway.log()));
        println!(
            "sampled: {:.2} CPU seconds, {:.1} MiB",
            cpu_seconds(&job(&burner)),
            memory["max"].as_f64().unwrap() / MIB
        );
        // Samples are dated in whole seconds, so each change of the rate can count up to a second early or late.
        let cores = series(&job(&burner), "job_cpus");
        let rates = Vec::from_iter(numbers(&cores["mean"]).into_iter().flatten());
        let rounding: f64 = rates.windows(2).map(|pair| (pair[1] - pair[0]).abs()).sum();
        assert!((cpu_seconds(&job(&burner)) - 10.0).abs() < 0.5 + rounding.min(4.0), "{cores}");
        assert!(is_near(memory["max"].as_f64().unwrap(), 400.0 * MIB) && memory["limit"] == 800.0 * MIB, "{memory}");
        eventually_equal(
            || pick(&job(&glutton), "state events/0/kind events/1"),
            json!(["failed", "outOfMemory", null]),
        );
        assert_eq!(job(&burner)["events"], json!([]));
        let judged = |id: &String| {
            let job = job(id);
            let outcome = |rule: &str| {
                job["findings"].as_array()?.iter().find(|it| it["rule"] == rule).map(|it| it["outcome"].clone())
            };
            json!([job["state"], outcome("memory-leak"), outcome("low-cpu-load")])
        };
        eventually_equal(|| json!(judged(&leaker).as_array().unwrap()[..2]), json!(["succeeded", "flagged"]));
        eventually_equal(|| judged(&idler), json!(["succeeded", "passed", "flagged"]));
        eventually_equal(|| judged(&worker), json!(["succeeded", "passed", "passed"]));
        assert!(!job(&worker)["findings"].to_string().contains("flagged"), "{}", job(&worker)["findings"]);
        assert_mentions(&bench.run(&["job", &burner]), &["job_cpus", "job_memory", "█"]);
    }

    let listings = gateway.ask(&format!("{{ jobReport(id: \"{burner}\") {{ sections {{ listing }} }} }}"));
    assert_mentions(&listings.to_string(), &["/usr/bin/python3 ../../burn.py"]);

    let attempts = |task: &str| pick(&bench.json(&["jobs", "--all-retries", "--task", task]), "retry exitCode");
    eventually_equal(|| attempts(&with_gpu), json!([[0, null], [1, null]]));
    assert_eq!((attempts(&unseen), attempts(&held).as_array().unwrap().len()), (json!([[0, 3]]), 100));
    let dropped = cluster.submit("--hold --array=1-3", "true");
    cluster.as_user(&["scancel", &dropped]);
    eventually_equal(|| pick(&bench.json(&["jobs", "--state", "cancelled"]), "task"), json!(vec![[&dropped]; 3]));
    assert_eq!(bench.json(&["nodes", "gpu01"])[0]["gpus"], 2);
    assert!(!gateway.log().contains("WARN"), "{}", gateway.log());
    assert_mentions(
        &stdout(cluster.inside(bench.command(&["doctor"])).output().unwrap()),
        &["ok Slurm version", "ok accounting"],
    );
    // With no gateway, a person gets their own jobs from Slurm itself.
    assert_mentions(&cluster.as_user(&[&cluster.0.path("gridscope"), "why", &held]), &["100 jobs", "scontrol release"]);
}

#[test]
#[ignore = "needs root and Slurm: run tests/run --all"]
fn an_ordinary_account_works_under_a_centres_limits() {
    let cluster =
        Cluster::start(&[("PORT_BASE", "17010"), ("DBD_SETTINGS", "MaxQueryTimeRange=1-00:00:00\nPrivateData=jobs")]);
    let program = cluster.0.path("gridscope");
    let job = cluster.submit("--mem-per-cpu=50M", "exit 137");
    let in_accounts = || json!(cluster.as_user(&["sacct", "-X", "-n", "-P", "-j", &job, "-o", "ExitCode"]).trim());
    eventually_equal(in_accounts, json!("9:0"));
    let shown = || serde_json::from_str(&cluster.as_user(&[&program, "job", &job, "--format", "json"])).unwrap();
    eventually_equal(|| pick(&shown(), "state exitCode stepCount"), json!(["failed", 137, 1]));

    assert_mentions(&cluster.as_user(&[&program, "doctor"]), &["limited access PrivateData in slurmdbd.conf"]);
    let mut promotion = cluster.inside(command("sacctmgr"));
    stdout(promotion.args(["-i", "modify", "user", "hpcada", "set", "adminlevel=operator"]).output().unwrap());
    assert!(!cluster.as_user(&[&program, "doctor"]).contains("PrivateData"));
}

#[test]
#[ignore = "needs root, Slurm, Snakemake and Dask: run tests/run --all"]
fn a_snakemake_workflow_and_a_dask_workflow_are_one_task_each() {
    let cluster = Cluster::start(&[("PORT_BASE", "17210")]);
    let tools = std::env::var("GRIDSCOPE_TEST_WORKFLOWS").expect("tests/run --all sets it");
    let bench = Bench::new();
    bench.write("data/gridscope.toml", "[slurm]\npoll_seconds = 1\nhistory_days = 1");
    let gateway = Gateway::spawn(&bench, cluster.inside(bench.command(&["up"])));
    for name in ["run-snakemake", "run-dask"] {
        // The checkout may be where ordinary accounts cannot reach it.
        let script = cluster.0.path(name);
        std::fs::copy(repository().join("tests/workflows").join(name), &script).unwrap();
        std::fs::set_permissions(&script, std::fs::Permissions::from_mode(0o755)).unwrap();
        cluster.as_user(&["mkdir", name]);
        cluster.as_user(&["env", "-C", name, &script, &tools, "slurm"]);
    }

    let tasks = || pick(&gateway.ask("{ tasks { nodes { state size } } }")["tasks"]["nodes"], "state size");
    eventually_equal(tasks, json!([["succeeded", 2], ["succeeded", 2]]));
    // Each job has one core, so the failed try's seconds are the only wasted core-seconds.
    eventually(|| {
        let attempts = bench.attempts();
        let failed: Vec<&Value> = attempts.as_array().unwrap().iter().filter(|row| row["state"] == "failed").collect();
        let wasted = bench.json(&["usage"])[0]["wastedCoreSeconds"].as_f64();
        let is_right = failed.len() == 1 && wasted > Some(0.0) && wasted == failed[0]["wallSeconds"].as_f64();
        if is_right { Ok(()) } else { Err(format!("{wasted:?} core-seconds are wasted by {attempts}")) }
    });
    assert_eq!(bench.json(&["usage", "--task", "dask-worker"])[0]["wastedCoreSeconds"], 0.0);
}

#[test]
#[ignore = "needs root and Slurm: run tests/run --all"]
fn planted_faults_are_named_and_fixed_by_following_the_advice() {
    let cluster = Cluster::start(&[("PORT_BASE", "17410")]);
    remedies::follow_advice(&cluster.0, "slurm", "hpcada", || cluster.inside(command("runuser")));
}
