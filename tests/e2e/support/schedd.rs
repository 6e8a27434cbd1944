//! A made-up schedd, which keeps its own account of the wall time that it has given out.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::ad::{Ad, T, history};
use super::agent::{Site, on_schedd};

pub struct Schedd {
    name: String,
    pub submitted: u32,
    queue: BTreeMap<u32, Ad>,
    rotations: u32,
    pub wall_seconds: i64,
}

impl Schedd {
    pub fn new(name: &str) -> Schedd {
        Schedd { name: name.into(), submitted: 0, queue: BTreeMap::new(), rotations: 0, wall_seconds: 0 }
    }

    /// Submits some jobs, and moves some of the queued ones a step on.
    pub fn work(&mut self, site: &Site, random: &mut Rng, new_jobs: u32) {
        let (mut log, mut ended) = (String::new(), Vec::new());
        for (cluster, ad) in std::mem::take(&mut self.queue) {
            let next = match ad.get("JobStatus") {
                _ if new_jobs > 0 && random.bool() => {
                    self.queue.insert(cluster, ad);
                    continue;
                }
                "1" => Ad::running(cluster),
                _ => {
                    let seconds = random.i64(1..5000);
                    self.wall_seconds += seconds;
                    if random.u8(..5) == 0 {
                        Ad::removed(cluster, seconds)
                    } else {
                        Ad::completed(cluster, seconds, random.i64(0..3))
                    }
                }
            };
            log += &next.logged();
            if next.get("JobStatus") == "2" {
                self.queue.insert(cluster, next);
            } else {
                log += &format!("102 {cluster}.0\n");
                ended.push(next);
            }
        }
        for _ in 0..new_jobs {
            self.submitted += 1;
            // History alone tells of a third of them, so that a lost record of either source shows.
            if random.u8(..3) == 0 {
                self.wall_seconds += 7;
                ended.push(Ad::completed(self.submitted, 7, 0));
            } else {
                log += &self.queue.entry(self.submitted).or_insert(Ad::idle(self.submitted)).logged();
            }
        }
        site.append("job_queue.log", &on_schedd(&self.name, &log));
        site.append("history", &on_schedd(&self.name, &history(&ended)));
        if random.u8(..8) == 0 {
            self.rotations += 1;
            let rotated = format!("schedd/history.{}", T + i64::from(self.rotations));
            std::fs::rename(site.files.path("schedd/history"), site.files.path(&rotated)).unwrap();
        }
    }
}
