//! Made-up job ads.

use std::fmt;
use std::fmt::Display;

/// When the made-up jobs are submitted: 2026-05-28 20:26:40 UTC.
pub const T: i64 = 1_780_000_000;

/// Names and values in the old syntax.
#[derive(Clone)]
pub struct Ad(Vec<(String, String)>);

impl Ad {
    pub fn idle(cluster: u32) -> Ad {
        let ad = Ad(Vec::new()).set("ProcId", 0).text("Owner", "alice").set("JobStatus", 1).set("JobUniverse", 5);
        ad.set("ClusterId", cluster)
            .set("RequestCpus", 1)
            .set("RequestMemory", 1000)
            .set("NumJobStarts", 0)
            .submitted(T)
    }

    pub fn running(cluster: u32) -> Ad {
        let ad = Ad::idle(cluster).set("JobStatus", 2).set("NumJobStarts", 1).set("NumShadowStarts", 1);
        ad.set("JobCurrentStartDate", T + 10).set("EnteredCurrentStatus", T + 10).text("RemoteHost", "slot1@node1")
    }

    pub fn completed(cluster: u32, wall_seconds: i64, exit_code: i64) -> Ad {
        Ad::removed(cluster, wall_seconds)
            .set("JobStatus", 4)
            .set("CompletionDate", T + 10 + wall_seconds)
            .set("ExitCode", exit_code)
    }

    pub fn removed(cluster: u32, wall_seconds: i64) -> Ad {
        let ad = Ad::running(cluster)
            .without("RemoteHost")
            .text("LastRemoteHost", "slot1@node1")
            .set("JobStatus", 3)
            .set("LastJobStatus", 2);
        ad.set("EnteredCurrentStatus", T + 10 + wall_seconds)
            .set("RemoteWallClockTime", wall_seconds)
            .set("LastRemoteWallClockTime", wall_seconds)
    }

    /// It ran for an hour, and ended this many days ago.
    pub fn ended_days_ago(cluster: u32, days: i64) -> Ad {
        let end = jiff::Timestamp::now().as_second() / 3600 * 3600 - days * 86_400;
        let ad = Ad::completed(cluster, 3600, 0).submitted(end - 4000).set("JobCurrentStartDate", end - 3600);
        ad.set("CompletionDate", end).set("EnteredCurrentStatus", end).set("RemoteUserCpu", 1800)
    }

    pub fn submitted(self, at: i64) -> Ad {
        let global = format!("schedd#{}.{}#{at}", self.get("ClusterId"), self.get("ProcId"));
        self.set("QDate", at).text("GlobalJobId", &global)
    }

    pub fn crab(self, id: &str, retry: u32, post_job: &str) -> Ad {
        self.text("CRAB_ReqName", "260528_000000:alice_crab_x")
            .text("CRAB_Id", id)
            .set("CRAB_Retry", retry)
            .text("CRAB_PostJobStatus", post_job)
    }

    pub fn get(&self, name: &str) -> &str {
        &self.0.iter().find(|(known, _)| known == name).unwrap().1
    }

    pub fn without(mut self, name: &str) -> Ad {
        self.0.retain(|(known, _)| known != name);
        self
    }

    pub fn set(self, name: &str, value: impl Display) -> Ad {
        let mut ad = self.without(name);
        ad.0.push((name.into(), value.to_string()));
        ad
    }

    pub fn text(self, name: &str, value: &str) -> Ad {
        self.set(name, format!("\"{value}\""))
    }

    /// The transaction that puts this ad in a queue log, in place of any before.
    pub fn logged(&self) -> String {
        let key = format!("{}.{}", self.get("ClusterId"), self.get("ProcId"));
        let lines: String = self.0.iter().map(|(name, value)| format!("103 {key} {name} {value}\n")).collect();
        format!("105 \n101 {key} Job Machine\n{lines}106 \n")
    }
}

impl Display for Ad {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().try_for_each(|(name, value)| writeln!(f, "{name} = {value}"))
    }
}

pub fn history(ads: &[Ad]) -> String {
    ads.iter().map(|ad| format!("{ad}*** Offset = 0 ClusterId = {}\n", ad.get("ClusterId"))).collect()
}

/// As `condor_q -long` prints them.
pub fn listing(ads: &[Ad]) -> String {
    ads.iter().map(|ad| format!("{ad}\n")).collect()
}
