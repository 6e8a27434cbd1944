//! Stories: the problems that the demo scripts on purpose.
//!
//! Times are in seconds from the anchor, which is the time at which the simulation was started.

use std::ops::Range;

use fastrand::Rng;
use gridscope_schema::UnixSeconds;
use serde_json::{Value, json};

use crate::workload::{Task, TaskStory};
use crate::world::{ORIGINS, SITES};
use crate::{DAY, HISTORY_SECONDS, HOUR};

/// The origin and the account with which the demo's visitor is signed in.
pub const VISITOR_ACCOUNT: (&str, &str) = ("grid-east", "alice");

/// The site whose first node is a black hole, which fails every job.
pub const BLACK_HOLE_SITE: usize = 2;
pub const BLACK_HOLE_START: i64 = -20 * HOUR;
/// The site with a storage outage. Most runs that end there during the outage cannot store their output.
pub const OUTAGE_SITE: usize = 5;
pub const OUTAGE_PERIOD: Range<i64> = -44 * HOUR..-24 * HOUR;
/// The origin whose agent stops reporting.
pub const SILENT_ORIGIN: usize = 4;
pub const SILENCE_START: i64 = -3 * HOUR;

/// Returns the period of the storage outage.
pub fn outage_period(anchor: UnixSeconds) -> Range<UnixSeconds> {
    anchor + OUTAGE_PERIOD.start..anchor + OUTAGE_PERIOD.end
}

/// Returns the scripted tasks, the earliest last.
pub fn tasks(random: &mut Rng, anchor: UnixSeconds, scale: f64) -> Vec<Task> {
    // Returns a well-behaved task that avoids the site of the black hole.
    let mut task = |label: &str, account: usize, age_seconds: i64, job_count: usize, median_seconds: i64| Task {
        label: label.into(),
        account,
        job_count,
        median_seconds: median_seconds as f64,
        is_crab: false,
        killed: None,
        cores_per_node: 1,
        requested_mib: 2000,
        median_mib: 1200.0,
        cpu_efficiency: 0.88,
        failure_rate: 0.0,
        failure_code: 1,
        site_mask: !(1 << BLACK_HOLE_SITE),
        max_running: 120,
        ..Task::random(random, 0, anchor - age_seconds)
    };
    let scan_job_count = (100_000.0 * scale.min(1.0)).ceil() as usize;
    let mut tasks = vec![
        Task {
            story: Some(TaskStory::BuggyTask),
            is_crab: true,
            failure_rate: 1.0,
            failure_code: 8002,
            ..task("Higgs4l_newCuts", 0, 6 * HOUR, 240, 500)
        },
        Task {
            story: Some(TaskStory::TooLittleMemory),
            median_mib: 2150.0,
            ..task("unfolding_toys", 0, 11 * HOUR, 150, 3000)
        },
        Task { story: Some(TaskStory::MissingInput), ..task("merge_ntuples", 1, 7 * HOUR, 60, 1500) },
        Task {
            story: Some(TaskStory::NeverMatches),
            requested_mib: 1 << 20,
            ..task("global_fit", 2, 5 * HOUR, 4, HOUR)
        },
        Task { story: Some(TaskStory::Healthy), is_crab: true, ..task("Higgs4l_Run3_skim", 0, 8 * HOUR, 2400, 2400) },
        Task {
            story: Some(TaskStory::AtSilentAgent),
            origin: SILENT_ORIGIN,
            ..task("cosmic_rays", 188, 4 * HOUR, 24, 5 * HOUR)
        },
        // These two tasks give the black hole jobs to fail, even if the random workload is quiet.
        Task { site_mask: u32::MAX, ..task("trigger_rates", 4, 2 * HOUR, 90, 1200) },
        Task { site_mask: u32::MAX, ..task("pileup_weights", 5, HOUR, 90, 1200) },
        // This task makes the smallest origin known from the start of the month.
        Task { origin: ORIGINS.len() - 1, ..task("first_steps", 198, HISTORY_SECONDS - HOUR, 2, 600) },
        Task { is_crab: true, ..task("Higgs4l_MC_ntuple", 0, 3 * DAY, 500, 2 * HOUR) },
        Task {
            max_running: 300,
            failure_rate: 0.002,
            failure_code: 139,
            ..task("toy_mc_scan", 3, 6 * DAY, scan_job_count, 280)
        },
    ];
    tasks.sort_by_key(|task| -task.submitted);
    tasks
}

/// Returns the arguments of the `postNotice` mutation for each notice.
pub fn notices(anchor: UnixSeconds) -> [Value; 3] {
    let downtime = |site: usize, text: &str, period: Range<i64>| {
        json!({
            "site": SITES[site].name,
            "kind": "downtime",
            "text": text,
            "since": anchor + period.start,
            "until": anchor + period.end,
        })
    };
    let announced_outage = OUTAGE_PERIOD.start + 2 * HOUR..OUTAGE_PERIOD.end;
    [
        downtime(OUTAGE_SITE, "The storage element is down after a power cut.", announced_outage),
        downtime(1, "Network upgrade: the site will be drained.", 3 * DAY..3 * DAY + 8 * HOUR),
        json!({
            "site": SITES[16].name,
            "kind": "announcement",
            "text": "The GPU nodes have a new driver.",
            "since": anchor - 2 * DAY,
        }),
    ]
}
