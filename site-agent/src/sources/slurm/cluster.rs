//! The cluster's settings that decide what this account sees, and what its figures mean.

use std::collections::HashMap;
use std::io;

use super::{SlurmSettings, tools};
use crate::sources::commands::CommandError;

pub const NO_ACCOUNTING: &str = "the cluster keeps no accounts, so jobs that end while no agent runs are missed";

/// What is known of how the accounting's figures were made. Of saved output, nothing is.
#[derive(Clone, Copy, Default)]
pub struct Measuring {
    pub memory_excludes_cache: bool,
    pub has_whole_exit_codes: bool,
}

/// The output of `scontrol show config` or `sacctmgr show config`.
pub struct Configuration(HashMap<String, String>);

/// The year and month of a release, from text such as `slurm-wlm 22.05.8`.
fn release(text: &str) -> Option<(u32, u32)> {
    let mut numbers = text.split_whitespace().last()?.split('.').map(|number| number.parse().ok());
    numbers.next()?.zip(numbers.next()?)
}

/// Whether Slurm's database makes this account an operator or an administrator.
fn is_operator(settings: &SlurmSettings) -> bool {
    let Ok(name) = tools::text("id", &["-un"], settings) else { return false };
    let user = format!("name={}", name.trim());
    let level = tools::text("sacctmgr", &["-n", "-P", "show", "user", &user, "format=AdminLevel"], settings);
    level.is_ok_and(|level| ["Operator", "Admin"].iter().any(|word| level.trim().starts_with(word)))
}

impl Configuration {
    fn parse(text: &str) -> Configuration {
        let members = text.lines().filter_map(|line| line.split_once('='));
        let mut values = HashMap::new();
        for (name, value) in members {
            // `sacctmgr` prints this host's slurm.conf first, and then slurmdbd's own settings.
            values.insert(name.trim().to_owned(), value.trim().to_owned());
        }
        Configuration(values)
    }

    pub fn of_controller(settings: &SlurmSettings) -> Result<Configuration, CommandError> {
        tools::show("config", settings).map(|text| Configuration::parse(&text))
    }

    fn of_database(settings: &SlurmSettings) -> Result<Configuration, CommandError> {
        tools::text("sacctmgr", &["show", "config"], settings).map(|text| Configuration::parse(&text))
    }

    /// Empty if it is not set.
    pub fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn has_accounting(&self) -> bool {
        self.get("AccountingStorageType").contains("slurmdbd")
    }

    pub fn measuring(&self, settings: &SlurmSettings) -> Measuring {
        let gatherer = self.get("JobAcctGatherType");
        // Since 23.11 the cgroup plugin reports the cgroup's whole charge. The other plugin adds up processes' RSS.
        let memory_excludes_cache = gatherer.contains("linux")
            || release(self.get("SLURM_VERSION")).is_some_and(|release| release < (23, 11))
            || self.get("JobAcctGatherParams").to_ascii_lowercase().contains("no_file_cache");
        // It is the client that drops 128, and it may be older than the controller.
        let client = || tools::run("squeue", &["--version"], settings, |output| io::read_to_string(output)).ok()?.ok();
        let has_whole_exit_codes = release(self.get("SLURM_VERSION")) >= Some((25, 11))
            && client().and_then(|text| release(&text)) >= Some((25, 11));
        Measuring { memory_excludes_cache, has_whole_exit_codes }
    }

    fn hides_jobs_from(&self, uid: u32) -> bool {
        self.get("PrivateData").contains("jobs") && !self.get("SlurmUser").ends_with(&format!("({uid})"))
    }

    /// Says so if the controller or slurmdbd leaves other people's jobs out of its answers, which both do silently.
    pub fn hidden_jobs(&self, settings: &SlurmSettings) -> Option<String> {
        let uid = rustix::process::geteuid();
        if uid.is_root() {
            return None;
        }
        let database = self.has_accounting().then(|| Configuration::of_database(settings).ok()).flatten();
        let in_database = database.is_some_and(|database| database.hides_jobs_from(uid.as_raw()));
        let files = match (self.hides_jobs_from(uid.as_raw()), in_database) {
            (false, false) => return None,
            (true, false) => "slurm.conf",
            (false, true) => "slurmdbd.conf",
            (true, true) => "slurm.conf and slurmdbd.conf",
        };
        (!is_operator(settings)).then(|| {
            format!("PrivateData in {files} hides other people's jobs from this account, which is no operator")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_page_cache_counts_under_the_cgroup_plugin_from_23_11() {
        let excludes_cache = |version: &str, plugin: &str, options: &str| {
            let text = format!(
                "SLURM_VERSION = {version}\nJobAcctGatherType = jobacct_gather/{plugin}\nJobAcctGatherParams = {options}"
            );
            Configuration::parse(&text).measuring(&SlurmSettings::default()).memory_excludes_cache
        };
        assert!(!excludes_cache("23.11.4", "cgroup", "(null)"));
        assert!(!excludes_cache("", "cgroup", "(null)"));
        assert!(excludes_cache("23.02.7", "cgroup", "(null)"));
        assert!(excludes_cache("24.05.1", "linux", "(null)"));
        assert!(excludes_cache("25.05.0", "cgroup", "no_file_cache"));
    }
}
