//! Tests that the privacy settings cover workflows, programs and folders.

use gridscope_schema::batch::Batch;
use gridscope_schema::document::digest;
use gridscope_schema::facts::JobFacts;

use super::Privacy;
use crate::settings::{JobField, PrivacySettings};
use crate::sources::test_support::{attempts, import, recording};

const NEXTFLOW_JOBS: &str = "JobID|User|State|JobName|WorkDir\n\
    1|ada|COMPLETED|nf-ALIGN_(ada)|/first/work/3f/0123456789abcdef0123456789abcd\n\
    2|ada|COMPLETED|nf-SORT_(ada)|/first/work/40/0123456789abcdef0123456789abcd\n\
    3|ada|COMPLETED|nf-ALIGN_(ada)|/second/work/3f/0123456789abcdef0123456789abcd\n";

fn redacted(text: &str, drop: &[JobField], has_key: bool) -> Vec<JobFacts> {
    let key_file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(key_file.path(), "a secret of twenty characters").unwrap();
    let pseudonym_key_file = has_key.then(|| key_file.path().into());
    let privacy = Privacy::new(&PrivacySettings {
        drop: drop.iter().copied().collect(),
        pseudonym_key_file,
        ..PrivacySettings::default()
    })
    .unwrap();
    let mut batch = Batch { jobs: import(&[text]), ..Batch::default() };
    privacy.apply(&mut batch);
    batch.jobs
}

#[test]
fn dropping_the_name_drops_steps_programs_and_the_paths_that_repeat_them() {
    let queue = recording("slurm.squeue");
    let unit = digest(&["count_wildcards_b"]).to_string();
    let leaving = |drop: &[JobField]| format!("{:?}", redacted(&queue, drop, false));
    for revealing in ["\"count\"", "rule_count", "dask-worker", "/tmp/tmp", &unit] {
        assert!(leaving(&[]).contains(revealing), "{revealing}");
        assert!(!leaving(&[JobField::Name]).contains(revealing), "{revealing}");
    }
    assert!(!leaving(&[JobField::Logs]).contains('/'));
}

#[test]
fn pseudonyms_keep_runs_apart_without_their_paths_or_names() {
    for drop in [&[][..], &[JobField::Task], &[JobField::Name]] {
        let jobs = redacted(NEXTFLOW_JOBS, drop, true);
        let leaving = format!("{jobs:?}");
        assert!(!leaving.contains("ada)") && !leaving.contains("first/"), "{leaving}");
        assert!(!leaving.contains(&digest(&["/first/work"]).to_string()));
        assert_eq!(leaving.contains("ALIGN"), drop.is_empty());

        let mut jobs = attempts(jobs);
        jobs.sort_by_key(|job| job.scheduler_id.clone());
        assert!(jobs[0].task_id() == jobs[1].task_id() && jobs[0].task_id() != jobs[2].task_id());
    }
}

#[test]
fn dropping_the_task_hashes_a_slurm_name_that_names_a_task() {
    let table = "JobID|User|State|JobName\n1|ada|FAILED|higgs\n2|ada|FAILED|higgs\n3|ada|FAILED|wrap\n";
    let mut jobs = attempts(redacted(table, &[JobField::Task], true));
    jobs.sort_by_key(|job| job.scheduler_id.clone());
    assert!(jobs[0].description.task.starts_with("task-") && jobs[0].task_id() == jobs[1].task_id());
    assert_eq!(jobs[2].description.task, "3");
}
