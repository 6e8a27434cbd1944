//! A damaged stored value, or a full disk, harms only itself.

use serde_json::json;

use crate::support::ad::T;
use crate::support::agent::Site;
use crate::support::gateway::Gateway;
use crate::support::{ad, *};

fn change_database(bench: &Bench, statement: &str) {
    rusqlite::Connection::open(bench.path("data/store.sqlite")).unwrap().execute_batch(statement).unwrap();
}

#[test]
fn a_damaged_job_is_set_aside_and_shown_ingest_goes_on_and_check_clears_it() {
    for damage in ["substr(document, 1, 40)", "x'ff00'", "x''"] {
        let bench = Bench::embedded();
        let gateway = Gateway::start(&bench, &["serve"]);
        let mut site = Site::of(&bench, "site", &gateway.url);
        site.append("history", &ad::history(&[Ad::completed(2, 60, 0)]));
        site.append("job_queue.log", &Ad::running(1).logged());
        stdout(site.once(&[]));
        gateway.terminate();
        change_database(&bench, &format!("UPDATE jobs SET document = {damage}; UPDATE heartbeats SET value = x'01c1'"));

        let gateway = Gateway::start(&bench, &["serve"]);
        site.url.clone_from(&gateway.url);
        site.append("job_queue.log", "105 \n102 1.0\n106 \n");
        site.append("history", &ad::history(&[Ad::completed(1, 60, 0), Ad::completed(3, 60, 0)]));
        stdout(site.once(&[]));
        let succeeded = pick(&bench.json(&["jobs", "--state", "succeeded"]), "schedulerId");
        assert_eq!(succeeded, json!([["1.0"], ["2.0"], ["3.0"]]));
        assert_eq!(gateway.http("GET /healthz", None, "").0, 200);
        assert_mentions(&text(&bench.try_run(&["jobs"]).stderr), &["stored records cannot be read", "gridscope check"]);

        let check = bench.try_run(&["check"]);
        assert_eq!(check.status.code(), Some(3));
        assert_eq!(text(&check.stderr).matches("the job ").count(), 2, "{}", text(&check.stderr));
        assert_mentions(&bench.run(&["check"]), &["The store is sound."]);
        assert_eq!(gateway.ask("{ freshness { damagedRecords } }")["freshness"]["damagedRecords"], 0);
        stdout(site.once(&["--resend"]));
        assert_eq!(bench.attempts().as_array().unwrap().len(), 3);
    }
}

#[test]
fn a_job_that_the_indexer_cannot_read_is_counted() {
    let bench = Bench::embedded();
    bench.import(&ad::history(&[Ad::completed(1, 60, 0), Ad::completed(2, 60, 0)]));
    change_database(&bench, "UPDATE jobs SET document = x'02c1' WHERE number = 1");
    std::fs::remove_dir_all(bench.path("data/index")).unwrap();
    let gateway = Gateway::start(&bench, &["serve"]);
    let look = || {
        pick(
            &gateway.ask("{ jobs { totalCount } freshness { damagedRecords } }"),
            "jobs/totalCount freshness/damagedRecords",
        )
    };
    eventually_equal(look, json!([1, 1]));
    assert_mentions(&gateway.http("GET /metrics", None, "").1, &["gridscope_damaged_records 1"]);
}

/// Unmounted when it is dropped.
pub struct SmallDisk(String);

impl SmallDisk {
    /// Mounts 64 MiB as the data folder.
    pub fn mount(bench: &Bench) -> SmallDisk {
        let disk = SmallDisk(bench.path("data"));
        std::fs::create_dir(&disk.0).unwrap();
        stdout(command("mount").args(["-t", "tmpfs", "-o", "size=64m,mode=700", "tmpfs", &disk.0]).output().unwrap());
        disk
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        _ = command("umount").args(["--lazy", &self.0]).status();
    }
}

#[test]
#[ignore = "needs root, to mount a small file system"]
fn on_a_real_full_disk_expire_makes_room() {
    let bench = Bench::embedded();
    let _disk = SmallDisk::mount(&bench);
    let table = |ids: std::ops::Range<i64>, start: i64| {
        let rows = String::from_iter(ids.map(|id| format!("{id}|ada|COMPLETED|{start}|60|1|{id:0>200}\n")));
        bench.write("table", format!("JobID|User|State|Start|ElapsedRaw|NCPUS|JobName\n{rows}"))
    };
    bench.run(&["import", &table(0..20_000, T)]);
    bench.write("data/gridscope.toml", "[retention]\nusage_days = 30\n");
    assert!(std::fs::write(bench.path("data/filler"), vec![1; 64 << 20]).is_err());

    assert_eq!(bench.json(&["expire"])["jobs"], 20_000);
    let now = jiff::Timestamp::now().as_second();
    bench.run(&["import", &table(30_000..30_100, now - 600)]);
    assert_eq!(bench.json(&["jobs"]).as_array().unwrap().len(), 100);
}
