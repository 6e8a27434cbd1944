//! Finds the numbers behind a pending job's reason, such as `QOSGrpCpuLimit`.
//!
//! The reason names the kind of limit, but not who has it. A limit is reported only if its numbers show that the job
//! exceeds it, which also rules out a reason that is out of date.

use std::collections::HashMap;

use gridscope_schema::queue::{LimitHolder, QueueLimit};

use super::associations::{Associations, Words};
use crate::sources::slurm::record::{Column, Record};
use crate::sources::slurm::values::{self, Tres};

pub const ASSOCIATION_ARGUMENTS: [&str; 4] = ["--oneliner", "show", "assoc_mgr", "flags=assoc,qos"];
pub const PARTITION_ARGUMENTS: [&str; 4] = ["--oneliner", "--all", "show", "partition"];

/// What a limit counts.
#[derive(Clone, Copy, PartialEq)]
enum Measure {
    Jobs,
    /// Minutes of wall time.
    Minutes,
    Tres,
    TresPerNode,
    TresMinutes,
}

/// A kind of limit, whose reasons are `{start}{resource}{end}`, after `QOS` or `Assoc` and before `Limit`.
struct Kind {
    start: &'static str,
    end: &'static str,
    /// The limit's key in `scontrol show assoc_mgr`.
    key: &'static str,
    /// The limit's name in `sacctmgr`.
    name: &'static str,
    measure: Measure,
}

const fn kind(start: &'static str, end: &'static str, key: &'static str, name: &'static str, measure: Measure) -> Kind {
    Kind { start, end, key, name, measure }
}

/// The first kind that fits a reason applies.
const KINDS: [Kind; 16] = [
    kind("GrpJobs", "", "GrpJobs", "GrpJobs", Measure::Jobs),
    kind("GrpWall", "", "GrpWall", "GrpWall", Measure::Minutes),
    kind("Grp", "RunMinutes", "GrpTRESRunMins", "GrpTRESRunMins", Measure::TresMinutes),
    kind("Grp", "Minutes", "GrpTRESMins", "GrpTRESMins", Measure::TresMinutes),
    kind("Grp", "", "GrpTRES", "GrpTRES", Measure::Tres),
    kind("MaxJobs", "PerUser", "MaxJobsPU", "MaxJobsPerUser", Measure::Jobs),
    kind("MaxJobs", "PerAccount", "MaxJobsPA", "MaxJobsPerAccount", Measure::Jobs),
    kind("MaxJobs", "", "MaxJobs", "MaxJobs", Measure::Jobs),
    kind("MaxWallDuration", "PerJob", "MaxWallPJ", "MaxWall", Measure::Minutes),
    kind("Max", "RunMinsPerUser", "MaxTRESRunMinsPU", "MaxTRESRunMinsPerUser", Measure::TresMinutes),
    kind("Max", "RunMinsPerAccount", "MaxTRESRunMinsPA", "MaxTRESRunMinsPerAccount", Measure::TresMinutes),
    kind("Max", "MinutesPerJob", "MaxTRESMinsPJ", "MaxTRESMinsPerJob", Measure::TresMinutes),
    kind("Max", "PerJob", "MaxTRESPJ", "MaxTRESPerJob", Measure::Tres),
    kind("Max", "PerNode", "MaxTRESPN", "MaxTRESPerNode", Measure::TresPerNode),
    kind("Max", "PerUser", "MaxTRESPU", "MaxTRESPerUser", Measure::Tres),
    kind("Max", "PerAccount", "MaxTRESPA", "MaxTRESPerAccount", Measure::Tres),
];

/// A reason that names a limit of a QOS or of an association.
struct Reason {
    kind: &'static Kind,
    is_of_association: bool,
    /// The beginning of the names of the TRES that the reason can mean.
    tres_start: String,
}

impl Reason {
    fn parse(reason: &str) -> Option<Reason> {
        let is_of_association = reason.starts_with("Assoc");
        let rest = reason.trim_start_matches("Assoc").trim_start_matches("QOS").trim_end_matches("Limit");
        let (kind, resource) =
            KINDS.iter().find_map(|kind| Some((kind, rest.strip_prefix(kind.start)?.strip_suffix(kind.end)?)))?;
        let tres_start = resource.to_lowercase().replace("memory", "mem").replace("unknown", "");
        Some(Reason { kind, is_of_association, tres_start })
    }

    /// Returns the limit in `words` that the job exceeds.
    fn exceeded(&self, words: Words, job: &Record) -> Option<Excess> {
        let value = words.get(self.kind.key)?;
        match self.kind.measure {
            Measure::Jobs => Excess::new("jobs".into(), value, 1),
            Measure::Minutes => Excess::new("minutes".into(), value, minutes(job).unwrap_or(1)),
            measure => Tres(value).entries().filter(|(name, _)| name.starts_with(&self.tres_start)).find_map(
                |(name, value)| {
                    let amount = requested(job, name)?;
                    match measure {
                        Measure::TresMinutes => {
                            Excess::new(format!("{name}-minutes"), value, amount.saturating_mul(minutes(job)?))
                        }
                        Measure::TresPerNode => {
                            Excess::new(name.into(), value, amount.checked_div(requested(job, "node")?)?)
                        }
                        _ => Excess::new(name.into(), value, amount),
                    }
                },
            ),
        }
    }
}

/// The numbers of a limit that a job exceeds.
struct Excess {
    resource: String,
    allowed: u64,
    used: Option<u64>,
    requested: u64,
}

impl Excess {
    /// `value` is `ALLOWED(USED)` or `ALLOWED`, where `N` stands for no limit.
    fn new(resource: String, value: &str, requested: u64) -> Option<Excess> {
        let (allowed, used) = value.split_once('(').unwrap_or((value, ""));
        let allowed = allowed.parse().ok()?;
        let used = used.trim_end_matches(')').parse::<f64>().ok().map(|used| used as u64);
        (used.unwrap_or(0).saturating_add(requested) > allowed).then_some(Excess { resource, allowed, used, requested })
    }

    fn of(self, holder: LimitHolder, holder_name: &str, name: &str) -> QueueLimit {
        let Excess { resource, allowed, used, requested } = self;
        let requested = (resource != "jobs").then_some(requested);
        QueueLimit {
            name: name.into(),
            holder,
            holder_name: Some(holder_name.into()),
            resource,
            allowed,
            used,
            requested,
        }
    }
}

fn minutes(job: &Record) -> Option<u64> {
    whole_minutes(job.get(Column::Limit)?)
}

fn whole_minutes(duration: &str) -> Option<u64> {
    u64::try_from(values::parse_duration_seconds(duration)?).ok().map(|seconds| seconds.div_ceil(60))
}

/// Returns the amount of a TRES that a pending job asks for. Memory is in MiB, as in the limits.
fn requested(job: &Record, name: &str) -> Option<u64> {
    let tres = job.tres(Column::AllocTres)?;
    match name {
        "mem" => u64::try_from(tres.requested_memory_bytes()? / values::MIB).ok(),
        "gres/gpu" => tres.gpus().map(u64::from),
        _ => tres.count(name).map(u64::from),
    }
}

/// Whether the job's reason names a limit.
pub fn is_limited(job: &Record) -> bool {
    let reason = job.get(Column::Reason).unwrap_or_default();
    matches!(reason, "PartitionTimeLimit" | "PartitionNodeLimit") || Reason::parse(reason).is_some()
}

#[derive(Default)]
pub struct Limits {
    associations: Associations,
    lines_by_partition: HashMap<String, String>,
}

impl Limits {
    pub fn parse(associations: &str, partitions: &str) -> Limits {
        let named = partitions.lines().filter_map(|line| Some((Words(line).get("PartitionName")?.into(), line.into())));
        Limits { associations: Associations::parse(associations), lines_by_partition: named.collect() }
    }

    /// Returns the limit that the job's reason names.
    pub fn exceeded_by(&self, job: &Record) -> Option<QueueLimit> {
        let reason = job.get(Column::Reason)?;
        job.get(Column::Partition)?.split(',').find_map(|partition| match Reason::parse(reason) {
            Some(reason) if reason.is_of_association => self.of_association(&reason, job, partition),
            Some(reason) => self.of_qos(&reason, job, partition),
            None => self.of_partition(reason, job, partition),
        })
    }

    fn partition(&self, name: &str) -> Option<Words<'_>> {
        self.lines_by_partition.get(name).map(|line| Words(line))
    }

    fn of_partition(&self, reason: &str, job: &Record, partition: &str) -> Option<QueueLimit> {
        let words = self.partition(partition)?;
        let (name, excess) = match reason {
            "PartitionTimeLimit" => {
                let allowed = whole_minutes(words.get("MaxTime")?)?;
                ("MaxTime", Excess::new("minutes".into(), &allowed.to_string(), minutes(job)?))
            }
            "PartitionNodeLimit" => {
                ("MaxNodes", Excess::new("nodes".into(), words.get("MaxNodes")?, requested(job, "node")?))
            }
            _ => return None,
        };
        Some(excess?.of(LimitHolder::Partition, partition, name))
    }

    fn of_association(&self, reason: &Reason, job: &Record, partition: &str) -> Option<QueueLimit> {
        let account = job.get(Column::Account)?;
        let of_user = self.associations.of_user(account, job.get(Column::User)?, partition);
        let of_accounts = self.associations.of_accounts(account).map(|words| (LimitHolder::Account, words));
        of_user.map(|words| (LimitHolder::User, words)).into_iter().chain(of_accounts).find_map(|(holder, words)| {
            Some(reason.exceeded(words, job)?.of(holder, words.get("Account")?, reason.kind.name))
        })
    }

    /// A partition's QOS comes before the job's.
    fn of_qos(&self, reason: &Reason, job: &Record, partition: &str) -> Option<QueueLimit> {
        let names = [self.partition(partition).and_then(|words| words.get("QoS")), job.get(Column::Qos)];
        names.into_iter().flatten().find_map(|name| {
            let words = self.part_of_qos(self.associations.qos(name)?, reason.kind.key, job, partition)?;
            Some(reason.exceeded(words, job)?.of(LimitHolder::Qos, name, reason.kind.name))
        })
    }

    /// Returns the part of a QOS's line in which `key` applies to the job.
    fn part_of_qos<'a>(&self, qos: Words<'a>, key: &str, job: &Record, partition: &str) -> Option<Words<'a>> {
        let account = job.get(Column::Account)?;
        if key.ends_with("PA") {
            return qos.section("Account Limits=", |label| label == account);
        }
        if !key.ends_with("PU") {
            return Some(qos);
        }
        // A user is `ada(1005)`, or only `1005` in Slurm 22.05.
        let user = self.associations.of_user(account, job.get(Column::User)?, partition)?.get("UserName")?;
        let uid = user.split(['(', ')']).nth(1);
        qos.section("User Limits=", |label| label == user || Some(label) == uid)
    }
}
