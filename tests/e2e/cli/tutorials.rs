//! The tutorials for users and for a federation, followed as written on a real HTCondor pool and a real Slurm cluster.

use std::process::Command;

use serde_json::json;

use crate::support::agent::Site;
use crate::support::manual::Reader;
use crate::support::pool::Pool;
use crate::support::slurm::Cluster;
use crate::support::*;

/// Makes the pool's machine an ordinary one, which names no site.
const NO_SITE: &str = "STARTD_ATTRS =";
const WITH_NOTES: &str = "2>&1";
/// `gridscope wait` exits with 4 if the task has failed.
const WITH_NOTES_AND_FAILING: &str = "2>&1 || test $? = 4";
/// The lines of `gridscope job` that show measurements.
const MEASUREMENTS: [&str; 3] = ["time", "cores, mean", "memory, peak"];

fn on_the_login_node(page: &'static str, cluster: &Cluster) -> Reader {
    let mut reader = Reader::of(page);
    reader.export("PATH", &format!("{}:{}:/usr/bin:/bin", cluster.0.path(""), cluster.0.path("bed/bin")));
    reader.export("SLURM_CONF", &cluster.0.path("bed/etc/slurm.conf"));
    reader.work_as("hpcada");
    reader
}

#[test]
#[ignore = "needs root and HTCondor's daemons: run tests/run --all"]
fn a_user_of_a_real_pool_finds_and_fixes_a_missing_input() {
    let pool = Pool::start(NO_SITE);
    let mut reader = Reader::of("docs/tutorial-htcondor.md");
    reader.export("PATH", &format!("{}:{}/bin:/usr/bin:/bin", pool.bench.path(""), pool.daemons));
    reader.export("CONDOR_CONFIG", &pool.bench.path("pool/condor_config"));
    reader.work_as("alice");
    for (name, language) in [("fit.py", "python"), ("fit.sub", "ini")] {
        let content = reader.block(language);
        reader.enter(&format!("cat >{name} <<'END'\n{content}END"));
    }
    reader.let_vary(&MEASUREMENTS);
    reader.let_vary(&["File \""]);

    for example in ["seq *", "chmod *", "condor_submit fit.sub"] {
        reader.run(example);
    }
    reader.run_with("gridscope wait fit", WITH_NOTES_AND_FAILING);
    // The rest, in the page's order.
    reader.run("*");
    assert_eq!(reader.enter("cat fit.2.0.out"), "mean: 50.5\n");
}

#[test]
#[ignore = "needs root and Slurm: run tests/run --all"]
fn a_user_of_a_real_slurm_cluster_finds_and_fixes_a_small_memory_request() {
    let cluster = Cluster::start(&[("PORT_BASE", "19010")]);
    if std::fs::read(cluster.0.path("bed/run/cgroups")).unwrap().is_empty() {
        println!("not run: without version 1 of cgroups, this Slurm enforces no memory request");
        return;
    }
    let mut reader = on_the_login_node("docs/tutorial-slurm.md", &cluster);
    let script = reader.block("bash");
    reader.enter(&format!("cat >matrix.sh <<'END'\n{script}END"));
    reader.replace("/var/spool/slurmd", &cluster.0.path("bed/spool/n01"));
    reader.let_vary(&MEASUREMENTS);
    reader.let_vary(&["MiB; the true need may be higher.", "/var/spool/slurmd/job01001/slurm_script: line 10:"]);

    reader.run("sbatch matrix.sh");
    reader.run_with("gridscope wait 1001", WITH_NOTES_AND_FAILING);
    on_the_login_node("README.md", &cluster).run("gridscope why matrix");
    // The rest, in the page's order.
    reader.run("*");
}

#[test]
#[ignore = "needs root, HTCondor's daemons and Slurm: run tests/run --all"]
fn a_real_pool_and_a_real_slurm_cluster_join_a_federation() {
    let (pool, cluster) = (Pool::start(NO_SITE), Cluster::start(&[("PORT_BASE", "19210")]));
    cluster.submit("-J matrix --array=0-2", "test $SLURM_ARRAY_TASK_ID != 2");
    eventually_equal(|| json!(cluster.as_user(&["squeue", "-h"])), json!(""));
    let jobs = pool.bench.write("fit.sub", "executable = /bin/false\nbatch_name = fit\nqueue 3\n");
    let mut submit = pool.inside(command("/usr/sbin/runuser"));
    stdout(submit.args(["-u", "alice", "condor_submit", &jobs]).current_dir(pool.bench.path("")).output().unwrap());

    let mut reader = Reader::of("docs/tutorial-federation.md");
    reader.leave_out("sudo install *", "the agents' folders are in the test's own");
    reader.replace("--listen 0.0.0.0:8470", "");
    let gateway = reader.start_gateway("gridscope serve *", &[]);
    reader.replace("https://gateway.example.org:8470", &gateway.url);

    let mut join = |origin: &str, on_its_host: &dyn Fn(Command) -> Command| {
        let invitation = reader.run_with(&format!("gridscope invite {origin} *"), WITH_NOTES);
        let line = invitation.lines().find(|line| line.starts_with("BEARER_TOKEN=")).unwrap();
        // The host's PATH has only its scheduler's commands.
        let line = line.replace("/var/lib/gridscope-agent", origin).replace("gridscope-agent", "bin/gridscope-agent");
        reader.files.write(&format!("{origin}/agent.toml"), "[spool]\nkeep_free_mib = 1\n");
        let mut site = Site::new(&gateway.url, "");
        site.spawn(on_its_host(reader.lasting(&line)));
        site.logged("the gateway accepts this agent");
        let pin = line.split(' ').find(|word| word.starts_with("sha256//")).unwrap();
        (site, pin.to_owned())
    };
    let (_north, pin) = join("T2_North", &|agent| pool.inside(agent));
    let _south = join("T2_South", &|agent| cluster.inside(agent));

    let admin_sees = |list: &str, keys: &str| pick(&reader.json(&format!("gridscope {list} --data gateway")), keys);
    eventually_equal(|| admin_sees("agents", "state"), json!([["ok"], ["ok"]]));
    eventually_equal(
        || admin_sees("sites", "site attempts/succeeded attempts/failed capacity/total/cpus"),
        json!([["T2_North", 0, 3, 16], ["T2_South", 2, 1, 16]]),
    );
    reader.let_vary(&["T2_North ok", "T2_South ok", "T2_North 0 3 0 %", "T2_South 2 1 67 %"]);
    reader.run("gridscope agents *");
    reader.run("gridscope status --data gateway");

    let token_for = |role: &str| {
        let printed = reader.run_with(&format!("gridscope token --role {role} *"), WITH_NOTES);
        printed.lines().last().unwrap().to_owned()
    };
    let [alice, site_admin, manager] = ["user", "site-admin", "manager"].map(token_for);
    reader.replace("=sha256//…", &format!("={pin}"));
    reader.replace("TOKEN=gridscope_…", &format!("TOKEN={alice}"));
    reader.run_with("export GRIDSCOPE_URL=*", WITH_NOTES);

    reader.export("GRIDSCOPE_URL", &gateway.url);
    reader.export("GRIDSCOPE_PIN", &pin);
    for (token, tasks) in [(site_admin, json!([["matrix"]])), (manager, json!([])), (alice, json!([["fit"]]))] {
        reader.export("BEARER_TOKEN", &token);
        assert_eq!(pick(&reader.json("gridscope status"), "task"), tasks);
    }
    reader.run("gridscope sites");
    reader.run("gridscope open --print");
    reader.finish();
}
