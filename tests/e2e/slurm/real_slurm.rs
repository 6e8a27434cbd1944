//! A real Slurm cluster on loopback, under `gridscope up`.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::gateway::Gateway;
use crate::support::slurm::Cluster;
use crate::support::*;

const MIB: f64 = 1_048_576.0;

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
    let burner = cluster.submit("-w n01 --mem=800M", "ln -s /usr/bin/python3 gmx_mpi; ./gmx_mpi ../../burn.py");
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
        assert_mentions(
            &bench.run(&["job", &burner]),
            &["job_cpus", "job_memory", "█", "BUSIEST PROCESSES CPU gmx_mpi"],
        );
        assert_eq!(pick(&bench.json(&["jobs", "--application", "GROMACS"]), "schedulerId"), json!([[&burner]]));
        assert!(!job(&burner)["footprint"].to_string().contains("burn.py"));
    }

    let listings = gateway.ask(&format!("{{ jobReport(id: \"{burner}\") {{ sections {{ listing }} }} }}"));
    assert_mentions(&listings.to_string(), &["./gmx_mpi ../../burn.py"]);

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
    cluster.as_account("hpcben", &["sbatch", "--wrap", "sleep 600"]);
    let job = cluster.submit("--mem-per-cpu=50M", "exit 137");
    let in_accounts = || json!(cluster.as_user(&["sacct", "-X", "-n", "-P", "-j", &job, "-o", "ExitCode"]).trim());
    eventually_equal(in_accounts, json!("137:0"));
    let shown = || serde_json::from_str(&cluster.as_user(&[&program, "job", &job, "--format", "json"])).unwrap();
    eventually_equal(|| pick(&shown(), "state exitCode stepCount"), json!(["failed", 137, 1]));

    let doctor = || cluster.as_user(&[&program, "doctor"]);
    let report = eventually(|| Some(doctor()).filter(|report| report.contains("PrivateData")).ok_or_else(doctor));
    assert_mentions(&report, &["limited access PrivateData in slurmdbd.conf"]);
    let mut promotion = cluster.inside(command("sacctmgr"));
    stdout(promotion.args(["-i", "modify", "user", "hpcada", "set", "adminlevel=operator"]).output().unwrap());
    assert!(!doctor().contains("PrivateData"));
}

#[test]
#[ignore = "needs root and Slurm: run tests/run --all"]
fn the_queue_equals_sprio_and_the_accounting_equals_sreport() {
    let (cluster, bench) = (Cluster::start(&[("PORT_BASE", "17810"), ("POLICY", "centre")]), Bench::new());
    bench.write("data/gridscope.toml", "[slurm]\npoll_seconds = 1\nhistory_days = 1");
    let gateway = Gateway::spawn(&bench, cluster.inside(bench.command(&["up"])));
    let resized = cluster.submit("-N2", "sleep 2; scontrol update jobid=$SLURM_JOB_ID numnodes=1; sleep 2; exit 3");
    let attempts =
        || pick(&bench.json(&["jobs", "--all-retries", "--task", &resized, "--sort", "started"]), "state cpus");
    eventually_equal(attempts, json!([["evicted", 2], ["failed", 1]]));
    let usage = bench.json(&["usage", "--task", &resized])[0].take();
    assert!(
        usage["checkpointedCoreSeconds"].as_f64() > Some(0.0)
            && usage["wastedCoreSeconds"] == usage["failedCoreSeconds"],
        "{usage}"
    );
    let truth: Value = serde_json::from_str(&cluster.run_script("record-queue")).unwrap();
    let id = |name: &str| truth["jobs"][name]["job_id"].to_string();
    let table = |arguments: &[&str]| {
        let output = cluster.as_user(&[&["env", "SLURM_TIME_FORMAT=%FT%TZ"], arguments].concat());
        Vec::from_iter(output.lines().map(|line| Vec::from_iter(line.split('|').map(|cell| cell.trim().to_owned()))))
    };
    let standing = |id: &str| {
        let fields = "expectedStart queue { priority fairShare factors { name value } places { partition jobsAhead } }";
        let ids = [id.to_owned(), format!("{id}_1")];
        gateway.ask(&format!("{{ jobs(filter: {{schedulerId: {ids:?}}}) {{ nodes {{ {fields} }} }} }}"))["jobs"]["nodes"]
.get(0).cloned().unwrap_or_default()
    };

    // Slurm recalculates priorities and start times as it runs, so the whole comparison is repeated until it holds.
    eventually(|| {
        let differs = |what: &str, found: &Value, expected: Value| {
            (*found == expected).then_some(()).ok_or_else(|| format!("{what}: {found} is not {expected}"))
        };
        let shares = table(&["sshare", "-a", "-n", "-P", "-o", "User,FairShare"]);
        let rows = table(&["sprio", "-h", "-p", "cpu", "--sort=-y,i", "-o", "%i|%Y|%Q|%u|%r"]);
        let mut jobs_ahead = 0;
        for row in rows.iter().filter(|row| row[4] == "cpu") {
            let (queue, number) = (&standing(&row[0])["queue"], |text: &str| json!(text.parse::<f64>().unwrap()));
            differs(&row[0], &queue["places"][0], json!({ "partition": "cpu", "jobsAhead": jobs_ahead }))?;
            jobs_ahead += if row[0] == id("behind-array") { 5 } else { 1 };
            differs(
                "fair share",
                &queue["fairShare"],
                number(&shares.iter().find(|share| share[0] == row[3]).unwrap()[1]),
            )?;
            let qos = queue["factors"].as_array().into_iter().flatten().find(|factor| factor["name"] == "QOS");
            differs("QOS", &qos.unwrap_or(&Value::Null)["value"], number(&row[2]))?;
            if row[0] != id("behind-two-partitions") {
                differs("priority", &queue["priority"], number(&row[1]))?;
            }
        }
        differs("jobs", &json!(jobs_ahead), json!(14))?;
        let starts = table(&["squeue", "--start", "-h", "-o", "%A|%S"]);
        let planned = Vec::from_iter(starts.iter().filter(|row| row[1] != "N/A"));
        planned.iter().try_for_each(|row| differs(&row[0], &standing(&row[0])["expectedStart"], json!(row[1])))?;
        differs("planned", &json!(planned.len() > 3), json!(true))
    });
    let limit = "The account bio has a limit of 3 CPUs (GrpTRES); 2 CPUs in use; the job needs 2 CPUs.";
    assert_mentions(&bench.run(&["why", &id("account-cpus")]), &[limit, "of 14 waiting jobs in the partition cpu"]);
    // With no gateway, a user gets the same from Slurm itself, and only for their own jobs.
    let direct = cluster.as_account("hpcben", &[&cluster.0.path("gridscope"), "queue"]);
    assert_mentions(&direct, &["of 14", "GrpTRES", &id("behind-bio")]);
    assert!(!direct.contains(&id("first-cpu")), "{direct}");
    let too_large = cluster.submit("--qos=small -c3", "true");
    eventually_equal(
        || {
            pick(
                &serde_json::from_slice(&bench.try_run(&["why", &too_large, "--format", "json"]).stdout)
                    .unwrap_or_default(),
                "causes/0/blame",
            )
        },
        json!(["request"]),
    );

    stdout(cluster.inside(command("scancel")).arg("--state=PENDING").output().unwrap());
    stdout(cluster.inside(command("scancel")).arg("--state=RUNNING").output().unwrap());
    eventually_equal(|| json!(cluster.as_user(&["squeue", "-h"])), json!(""));
    cluster.run_script("roll-up");
    let report =
        "sreport -nP cluster AccountUtilizationByUser -t seconds -T cpu,billing,gres/gpu start=now-1day end=now+1hour";
    let rows = table(&Vec::from_iter(report.split(' ')));
    let expected = [("bio", "hpcben"), ("physics", "hpcada")].map(|(account, user)| {
        let used =
            |tres: &str| rows.iter().find(|row| row[2] == user && row[4] == tres).unwrap()[5].parse::<f64>().unwrap();
        assert!(used("billing") > used("cpu"));
        json!([account, user, used("cpu"), used("billing"), used("gres/gpu")])
    });
    let usage = || {
        let rows =
            pick(&bench.json(&["usage", "--by", "account,user"]), "project user coreSeconds billingSeconds gpuSeconds");
        let mut rows = rows.as_array().unwrap().clone();
        rows.sort_by_key(Value::to_string);
        json!(rows)
    };
    eventually_equal(usage, json!(expected));
    assert!(!gateway.log().contains("WARN"), "{}", gateway.log());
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
