//! Reads the cluster's configuration, which decides which jobs the agent can see and what the accounting's values mean.

use std::collections::HashMap;

use gridscope_runtime::clock;

use super::settings::SlurmSettings;
use super::tools;
use crate::sources::commands::CommandError;

pub const NO_ACCOUNTING_WARNING: &str =
    "the cluster keeps no accounts, so jobs that end while no agent runs are missed";

/// The time within which a working slurmdbd has a job that has started.
const ACCOUNTING_DELAY_SECONDS: i64 = 10;
/// The first release whose cgroup plug-in reports the cgroup's whole memory charge, with the page cache.
const FIRST_RELEASE_COUNTING_CACHE: Release = Release { year: 23, month: 11 };
/// The first release whose `sacct` prints exit codes above 127 unchanged.
const FIRST_RELEASE_WITH_FULL_EXIT_CODES: Release = Release { year: 25, month: 11 };

/// What is known about how the accounting measures and prints its values. For saved output, nothing is known.
#[derive(Clone, Copy, Default)]
pub struct AccountingBehavior {
    pub memory_excludes_cache: bool,
    pub has_full_exit_codes: bool,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
struct Release {
    year: u32,
    month: u32,
}

impl Release {
    /// Parses text such as `slurm-wlm 22.05.8`.
    fn parse(text: &str) -> Option<Release> {
        let mut numbers = text.split_whitespace().last()?.split('.');
        let year = numbers.next()?.parse().ok()?;
        let month = numbers.next()?.parse().ok()?;
        Some(Release { year, month })
    }
}

/// The output of `scontrol show config` or `sacctmgr show config`.
pub struct Configuration {
    values: HashMap<String, String>,
}

impl Configuration {
    fn parse(text: &str) -> Configuration {
        let mut values = HashMap::new();
        for (name, value) in text.lines().filter_map(|line| line.split_once('=')) {
            // The last value wins: `sacctmgr` prints this host's slurm.conf first, and then slurmdbd's own settings.
            values.insert(name.trim().to_owned(), value.trim().to_owned());
        }
        Configuration { values }
    }

    pub fn from_controller(settings: &SlurmSettings) -> Result<Configuration, CommandError> {
        tools::scontrol_show("config", settings).map(|text| Configuration::parse(&text))
    }

    fn from_database(settings: &SlurmSettings) -> Result<Configuration, CommandError> {
        tools::read_text("sacctmgr", &["show", "config"], settings).map(|text| Configuration::parse(&text))
    }

    /// Returns a parameter's value, or an empty string if the parameter is not set.
    pub fn get(&self, name: &str) -> &str {
        self.values.get(name).map_or("", String::as_str)
    }

    pub fn has_accounting(&self) -> bool {
        self.get("AccountingStorageType").contains("slurmdbd")
    }

    pub fn accounting_behavior(&self, settings: &SlurmSettings) -> AccountingBehavior {
        let controller_release = Release::parse(self.get("SLURM_VERSION"));
        // The `linux` plug-in adds up the processes' RSS.
        let memory_excludes_cache = self.get("JobAcctGatherType").contains("linux")
            || controller_release.is_some_and(|release| release < FIRST_RELEASE_COUNTING_CACHE)
            || self.get("JobAcctGatherParams").to_ascii_lowercase().contains("no_file_cache");
        // The client tools are what subtracts 128 from an exit code, and they may be older than the controller.
        let keeps_exit_codes = |release: Release| release >= FIRST_RELEASE_WITH_FULL_EXIT_CODES;
        let has_full_exit_codes =
            controller_release.is_some_and(keeps_exit_codes) && client_release(settings).is_some_and(keeps_exit_codes);
        AccountingBehavior { memory_excludes_cache, has_full_exit_codes }
    }

    fn hides_jobs_from(&self, uid: u32) -> bool {
        let is_slurm_user = self.get("SlurmUser").ends_with(&format!("({uid})"));
        self.get("PrivateData").contains("jobs") && !is_slurm_user
    }

    /// Whether `squeue` shows other users' jobs to this account.
    pub fn shows_whole_queue(&self, settings: &SlurmSettings) -> bool {
        let uid = rustix::process::geteuid();
        uid.is_root() || !self.hides_jobs_from(uid.as_raw()) || is_operator(settings)
    }

    /// Returns a warning if the controller or slurmdbd hides other users' jobs from the agent. Both do that silently.
    pub fn hidden_jobs_warning(&self, settings: &SlurmSettings) -> Option<String> {
        let uid = rustix::process::geteuid();
        if uid.is_root() {
            return None;
        }
        let controller_hides_jobs = self.hides_jobs_from(uid.as_raw());
        let says_so =
            || Configuration::from_database(settings).is_ok_and(|database| database.hides_jobs_from(uid.as_raw()));
        let database_hides_jobs =
            self.has_accounting() && (says_so() || lacks_others_job(uid.as_raw(), settings) == Some(true));
        let files = match (controller_hides_jobs, database_hides_jobs) {
            (false, false) => return None,
            (true, false) => "slurm.conf",
            (false, true) => "slurmdbd.conf",
            (true, true) => "slurm.conf and slurmdbd.conf",
        };
        if is_operator(settings) {
            return None;
        }
        Some(format!("PrivateData in {files} hides other people's jobs from this account, which is no operator"))
    }
}

/// Returns whether `sacct` lacks the oldest running job of another user, or `None` if there is no such job to try.
///
/// In 26.05, `sacctmgr show config` prints `PrivateData = none` whatever slurmdbd's setting is.
fn lacks_others_job(own_uid: u32, settings: &SlurmSettings) -> Option<bool> {
    let arguments = ["--local", "--noheader", "--states=RUNNING", "--sort=S", "--format=%A %U %S"];
    let running = tools::read_text("squeue", &arguments, settings).ok()?;
    let latest_start = clock::now() - ACCOUNTING_DELAY_SECONDS;
    let id = running.lines().find_map(|line| {
        let [id, uid, start] = Vec::from_iter(line.split(' ').filter_map(|word| word.parse::<i64>().ok()))[..] else {
            return None;
        };
        (uid != i64::from(own_uid) && start <= latest_start).then_some(id)
    })?;
    let arguments = ["--local", "--allusers", "--noheader", "--allocations", "--format=JobID", &format!("--jobs={id}")];
    Some(tools::read_text("sacct", &arguments, settings).ok()?.trim().is_empty())
}

/// Returns the release of the Slurm tools on this host.
fn client_release(settings: &SlurmSettings) -> Option<Release> {
    Release::parse(&tools::read_text("squeue", &["--version"], settings).ok()?)
}

/// Whether Slurm's database lists the agent's user as an operator or an administrator.
fn is_operator(settings: &SlurmSettings) -> bool {
    let Ok(user_name) = tools::read_text("id", &["-un"], settings) else { return false };
    let condition = format!("name={}", user_name.trim());
    let arguments = ["-n", "-P", "show", "user", &condition, "format=AdminLevel"];
    let Ok(admin_level) = tools::read_text("sacctmgr", &arguments, settings) else { return false };
    ["Operator", "Admin"].iter().any(|level| admin_level.trim().starts_with(level))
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
            Configuration::parse(&text).accounting_behavior(&SlurmSettings::default()).memory_excludes_cache
        };
        assert!(!excludes_cache("23.11.4", "cgroup", "(null)"));
        assert!(!excludes_cache("", "cgroup", "(null)"));
        assert!(excludes_cache("23.02.7", "cgroup", "(null)"));
        assert!(excludes_cache("24.05.1", "linux", "(null)"));
        assert!(excludes_cache("25.05.0", "cgroup", "no_file_cache"));
    }
}
