//! The tasks that people submit on an ordinary day.

use std::collections::VecDeque;
use std::ops::Range;

use fastrand::Rng;
use gridscope_schema::UnixSeconds;

use crate::stories::Story;
use crate::world::{ORIGINS, SITES};
use crate::{HOUR, crab, world};

const STUDIES: [&str; 10] =
    ["Higgs4l", "TopMass", "DiMuon", "JetCalib", "TauID", "SusyScan", "BsMixing", "WMass", "TrackAlign", "HeavyIon"];
const STAGES: [&str; 6] = ["skim", "ntuple", "reco", "fit", "gensim", "syst"];
const CODES: [&str; 6] = ["lattice", "hydro", "nbody", "train", "dft", "scan"];

#[derive(Clone, Default)]
pub struct Task {
    pub origin: usize,
    pub account: usize,
    pub label: String,
    pub is_crab: bool,
    pub story: Option<Story>,
    pub submitted: UnixSeconds,
    /// When its owner removes what is left of it.
    pub killed: Option<UnixSeconds>,
    pub size: usize,
    /// On each of its nodes.
    pub cores: u32,
    pub gpus: u32,
    pub nodes: usize,
    pub requested_mib: u32,
    pub usual_mib: f64,
    pub usual_seconds: f64,
    pub cpu_share: f64,
    /// The share of its runs that fail by themselves, and with what.
    pub flaw: (f64, i64),
    /// A bit for each site that has its data.
    pub sites: u32,
    pub most_running: usize,

    pub cluster: usize,
    pub jobs: Range<usize>,
    pub waiting: VecDeque<usize>,
    pub running: usize,
    /// The last thing that is already due to happen to it.
    pub last_event: UnixSeconds,
}

/// Around `median`, by a factor whose logarithm has the deviation `spread`.
pub fn around(random: &mut Rng, median: f64, spread: f64) -> f64 {
    median * ((random.f64() + random.f64() + random.f64() - 1.5) * 2.0 * spread).exp()
}

fn one_of<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

impl Task {
    pub fn ordinary(random: &mut Rng, origin: usize, submitted: UnixSeconds) -> Task {
        let about = &ORIGINS[origin];
        // A few people submit most of the work.
        let rank = (random.f64().powf(1.8) * about.accounts.len() as f64) as usize;
        let account = about.accounts.start + (rank + 9) % about.accounts.len();
        let is_crab = about.is_grid() && account % 5 != 4;
        let has_gpus = SITES[about.sites.start].gpus_a_node > 0;
        let gpus = u32::from(has_gpus && random.bool());
        let cores = one_of(random, if has_gpus { &[4, 4, 8, 8] } else { &[1, 1, 1, 2, 4, 4, 8] });
        let requested_mib = cores * one_of(random, &[2000, 2000, 2500, 4000]);
        let requested_mib = if is_crab { requested_mib.min(crab::max_mib(cores)) } else { requested_mib };
        let study = if about.is_grid() {
            format!("{}_{}", STUDIES[account % STUDIES.len()], one_of(random, &STAGES))
        } else {
            CODES[account % CODES.len()].into()
        };
        let own_codes: &[i64] = if is_crab { &[8001, 8002, 8021, 8028, 50660, 50664] } else { &[1, 2, 134, 139] };
        Task {
            origin,
            account,
            label: study,
            is_crab,
            submitted,
            killed: (random.f64() < 0.04).then(|| submitted + random.i64(HOUR / 3..4 * HOUR)),
            size: around(random, about.usual_task_size, 1.0).ceil() as usize,
            cores,
            gpus,
            nodes: if has_gpus && gpus == 0 { one_of(random, &[1, 1, 1, 2, 4]) } else { 1 },
            requested_mib,
            usual_mib: f64::from(requested_mib) * (0.25 + random.f64() * 0.5),
            usual_seconds: around(random, 2.1 * HOUR as f64, 0.7),
            cpu_share: if random.f64() < 0.12 { 0.2 + random.f64() * 0.3 } else { 0.72 + random.f64() * 0.24 },
            flaw: (one_of(random, &[0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.005, 0.01, 0.03, 0.25]), one_of(random, own_codes)),
            sites: if about.is_grid() { random.u32(..) | 1 << random.u32(..2) } else { u32::MAX },
            most_running: random.usize(30..200),
            ..Task::default()
        }
    }

    pub fn name(&self) -> String {
        if !self.is_crab {
            return self.label.clone();
        }
        let time = jiff::Timestamp::from_second(self.submitted).unwrap_or_default();
        format!("{}:{}_crab_{}", time.strftime("%y%m%d_%H%M%S"), world::account(self.account), self.label)
    }

    /// Nothing happens to it after this.
    pub fn busy_until(&self) -> UnixSeconds {
        if self.waiting.is_empty() { self.last_event } else { i64::MAX }
    }
}
