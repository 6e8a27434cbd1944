//! Reads the pool's concurrency limits, and finds the jobs that need more of a limit than the pool has in all.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use classad::Ad;
use gridscope_runtime::text;
use gridscope_schema::batch::ConcurrencyLimit;

use super::attributes::Attributes;
use crate::sources::commands;

/// The job attribute that lists the job's limits.
pub const JOB_ATTRIBUTE: &str = "ConcurrencyLimits";
/// How long the limits are used before they are read again.
const CACHE_LIFETIME: Duration = Duration::from_secs(300);
const MAX_QUERY_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_OUTPUT_BYTES: u64 = 4 << 20;
/// The default of `CONCURRENCY_LIMIT_DEFAULT`, which stands for no limit.
const UNLIMITED: f64 = 2_308_032.0;

/// The configuration variables that have `LIMIT` in their names.
#[derive(Clone)]
pub struct PoolLimits {
    /// The values by name, in lower case. A value is `None` if it is not a plain number.
    values: HashMap<String, Option<f64>>,
    read_at: Instant,
}

impl PoolLimits {
    /// Reads the negotiator's configuration. If that fails for the local pool, reads this host's configuration, which
    /// most pools share among their hosts. If that fails too, no limit is known.
    pub fn read(pool: Option<&str>, timeout: Duration) -> PoolLimits {
        let timeout = timeout.min(MAX_QUERY_TIMEOUT);
        let dump = |source: &[&str]| {
            let arguments = [source, &["-expand", "-dump", "LIMIT"]].concat();
            commands::output("condor_config_val", &arguments, timeout, MAX_OUTPUT_BYTES)
        };
        let output = match pool {
            Some(pool) => {
                // With `-pool`, `condor_config_val` needs the negotiator's name.
                let name =
                    commands::first_line("condor_status", &["-pool", pool, "-negotiator", "-af", "Name"], timeout);
                name.ok().and_then(|name| dump(&["-pool", pool, "-name", &name, "-negotiator"]))
            }
            None => dump(&["-negotiator"]).or_else(|| dump(&[])),
        };
        PoolLimits::parse(&text::decode(&output.unwrap_or_default()))
    }

    pub fn parse(dump: &str) -> PoolLimits {
        let mut values = HashMap::new();
        for (name, value) in dump.lines().filter_map(|line| line.split_once('=')) {
            values.insert(name.trim().to_ascii_lowercase(), value.trim().parse().ok());
        }
        PoolLimits { values, read_at: Instant::now() }
    }

    pub fn is_fresh(&self) -> bool {
        self.read_at.elapsed() < CACHE_LIFETIME
    }

    /// Looks a limit up as the negotiator does: by its name, then by its group, and then the default for all.
    fn limit(&self, name: &str) -> Option<f64> {
        let group_default = name.rsplit_once('.').map(|(group, _)| format!("concurrency_limit_default_{group}"));
        let variables = [Some(format!("{name}_limit")), group_default, Some("concurrency_limit_default".into())];
        let value = variables
            .into_iter()
            .flatten()
            .find_map(|variable| self.values.get(&format!("negotiator.{variable}")).or(self.values.get(&variable)))?;
        value.filter(|limit| *limit != UNLIMITED)
    }

    /// Returns all of the job's limits if the job needs more of any limit than the pool has. Otherwise returns none.
    pub fn exceeded_by(&self, job: &Ad) -> Vec<ConcurrencyLimit> {
        let Some(list) = Attributes::new(job).raw_text(JOB_ATTRIBUTE) else { return Vec::new() };
        let list = text::decode(list.bytes()).to_ascii_lowercase();
        let to_permille = |amount: f64| (amount * 1000.0).round() as u64;
        let mut limits = Vec::new();
        for entry in list.split([',', ' ', '\t']) {
            let (name, amount) = entry.split_once(':').unwrap_or((entry, "1"));
            if is_valid_name(name) {
                limits.push(ConcurrencyLimit {
                    name: name.into(),
                    needed_permille: to_permille(amount.parse().ok().filter(|amount| *amount > 0.0).unwrap_or(1.0)),
                    limit_permille: self.limit(name).map(to_permille),
                });
            }
        }
        let is_exceeded =
            |entry: &ConcurrencyLimit| entry.limit_permille.is_some_and(|all| entry.needed_permille > all);
        if limits.iter().any(is_exceeded) { limits } else { Vec::new() }
    }
}

/// Whether the name is `NAME` or `GROUP.NAME`. The negotiator ignores any other entry.
fn is_valid_name(name: &str) -> bool {
    name.splitn(2, '.').all(|part| {
        part.starts_with(|first: char| !first.is_ascii_digit())
            && part.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONFIGURATION: &str = "# Parameters with names that match LIMIT:\nCONCURRENCY_LIMIT_DEFAULT = 2308032\n\
        Matlab_LIMIT = 2\nCONCURRENCY_LIMIT_DEFAULT_DB = 1\nDB.BIG_LIMIT = 9\nDB.SUM_LIMIT = 2 + 2\n\
        NET_LIMIT = 1\nNEGOTIATOR.NET_LIMIT = 8\n";

    fn exceeded(list: &str) -> Vec<ConcurrencyLimit> {
        let job = Ad::parse(format!("ConcurrencyLimits = \"{list}\"\n").as_bytes()).unwrap();
        PoolLimits::parse(CONFIGURATION).exceeded_by(&job)
    }

    #[test]
    fn a_job_that_exceeds_one_limit_lists_all_its_limits() {
        let expected = [
            ConcurrencyLimit { name: "matlab".into(), needed_permille: 5000, limit_permille: Some(2000) },
            ConcurrencyLimit { name: "other".into(), needed_permille: 500, limit_permille: None },
        ];
        assert_eq!(exceeded("MATLAB:5, other:0.5, bad-name"), expected);
        assert_eq!(exceeded("db.small:2")[0].limit_permille, Some(1000));
    }

    #[test]
    fn a_job_within_its_limits_or_with_unknown_limits_lists_none() {
        for list in ["matlab:2", "matlab:-5", "db.big:9", "db.sum:3", "net:8", "other:99999", ""] {
            assert_eq!(exceeded(list), [], "{list}");
        }
    }
}
