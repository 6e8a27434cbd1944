//! What goes wrong on purpose. Times are counted from the anchor, which is when the simulation was started.

use std::ops::Range;

use fastrand::Rng;
use gridscope_schema::UnixSeconds;
use serde_json::{Value, json};

use crate::workload::Task;
use crate::world::{ORIGINS, SITES};
use crate::{DAY, HISTORY, HOUR};

/// The origin and the account as which the demo's visitor is signed in.
pub const GUIDE: (&str, &str) = ("grid-east", "alice");

/// A site's first machine fails every job from then on.
pub const BLACK_HOLE: (usize, i64) = (2, -20 * HOUR);
/// Most runs that end at a site meanwhile cannot store their output.
pub const STORAGE_OUTAGE: (usize, Range<i64>) = (5, -44 * HOUR..-24 * HOUR);
/// An origin's agent is not heard from after then.
pub const SILENT_AGENT: (usize, i64) = (4, -3 * HOUR);

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Story {
    BuggyTask,
    MissingInput,
    TooLittleMemory,
    /// It asks for more memory than any machine has.
    NeverMatches,
    /// Under way, with nothing wrong.
    Healthy,
    /// It keeps the silent agent's site busy.
    Unheard,
}

/// The tasks that are not left to chance, the earliest last.
pub fn tasks(random: &mut Rng, anchor: UnixSeconds, scale: f64) -> Vec<Task> {
    let mut task = |story, label: &str, account, age: i64, size, seconds: i64| Task {
        story,
        label: label.into(),
        account,
        size,
        usual_seconds: seconds as f64,
        is_crab: false,
        killed: None,
        cores: 1,
        requested_mib: 2000,
        usual_mib: 1200.0,
        cpu_share: 0.88,
        flaw: (0.0, 1),
        sites: !(1 << BLACK_HOLE.0),
        most_running: 120,
        ..Task::ordinary(random, 0, anchor - age)
    };
    let mut tasks = vec![
        Task {
            is_crab: true,
            flaw: (1.0, 8002),
            ..task(Some(Story::BuggyTask), "Higgs4l_newCuts", 0, 6 * HOUR, 240, 500)
        },
        Task { usual_mib: 2150.0, ..task(Some(Story::TooLittleMemory), "unfolding_toys", 0, 11 * HOUR, 150, 3000) },
        task(Some(Story::MissingInput), "merge_ntuples", 1, 7 * HOUR, 60, 1500),
        Task { requested_mib: 1 << 20, ..task(Some(Story::NeverMatches), "global_fit", 2, 5 * HOUR, 4, HOUR) },
        Task { is_crab: true, ..task(Some(Story::Healthy), "Higgs4l_Run3_skim", 0, 8 * HOUR, 2400, 2400) },
        Task { origin: SILENT_AGENT.0, ..task(Some(Story::Unheard), "cosmic_rays", 188, 4 * HOUR, 24, 5 * HOUR) },
        // These run on the black hole too, however quiet the grid is by chance.
        Task { sites: !0, ..task(None, "trigger_rates", 4, 2 * HOUR, 90, 1200) },
        Task { sites: !0, ..task(None, "pileup_weights", 5, HOUR, 90, 1200) },
        // The smallest origin is known for the whole month.
        Task { origin: ORIGINS.len() - 1, ..task(None, "first_steps", 198, HISTORY - HOUR, 2, 600) },
        Task { is_crab: true, ..task(None, "Higgs4l_MC_ntuple", 0, 3 * DAY, 500, 2 * HOUR) },
        Task {
            most_running: 300,
            flaw: (0.002, 139),
            ..task(None, "toy_mc_scan", 3, 6 * DAY, (100_000.0 * scale.min(1.0)).ceil() as usize, 280)
        },
    ];
    tasks.sort_by_key(|task| -task.submitted);
    tasks
}

/// The arguments of `postNotice`.
pub fn notices(anchor: UnixSeconds) -> [Value; 3] {
    let (site, outage) = STORAGE_OUTAGE;
    let downtime = |site: usize, text: &str, time: Range<i64>| json!({ "site": SITES[site].name, "kind": "downtime", "text": text, "since": anchor + time.start, "until": anchor + time.end });
    [
        downtime(site, "The storage element is down after a power cut.", outage.start + 2 * HOUR..outage.end),
        downtime(1, "Network upgrade: the site will be drained.", 3 * DAY..3 * DAY + 8 * HOUR),
        json!({ "site": SITES[16].name, "kind": "announcement", "text": "The GPU nodes have a new driver.", "since": anchor - 2 * DAY }),
    ]
}
