//! Reads the pending jobs' priorities from `sprio`, and the associations' fair-share factors from `sshare`.

use std::collections::HashMap;

use gridscope_schema::facts::HashableFloat;

use crate::sources::slurm::record::{Column, Record};
use crate::sources::slurm::values::Tres;

pub const SPRIO_ARGUMENTS: [&str; 3] = ["--local", "--noheader", "--format=%i|%r|%Y|%A|%B|%F|%J|%P|%Q|%N|%S|%T"];
/// The factors in the order of `sprio`'s columns, each with its sign.
const FACTORS: [(&str, f64); 8] = [
    ("age", 1.0),
    ("association", 1.0),
    ("fair share", 1.0),
    ("job size", 1.0),
    ("partition", 1.0),
    ("QOS", 1.0),
    ("nice", -1.0),
    ("site", 1.0),
];
pub const SSHARE_ARGUMENTS: [&str; 4] =
    ["--all", "--noheader", "--parsable2", "--format=Account,User,NormShares,EffectvUsage,FairShare"];

pub struct Priority {
    pub total: u64,
    /// The weighted factors that are not zero. `sprio` rounds each, so their sum can differ from the total by a few.
    pub factors: Vec<(String, HashableFloat)>,
}

/// The priorities by raw job id and partition.
#[derive(Default)]
pub struct Priorities(HashMap<(String, String), Priority>);

impl Priorities {
    pub fn parse(output: &str) -> Priorities {
        Priorities(output.lines().filter_map(parse_priority).collect())
    }

    pub fn get(&self, job: &Record, partition: &str) -> Option<&Priority> {
        let raw_id = job.get(Column::RawId).or(job.id())?;
        self.0.get(&(raw_id.into(), partition.into()))
    }
}

fn parse_priority(line: &str) -> Option<((String, String), Priority)> {
    let fields = Vec::from_iter(line.split('|').map(str::trim));
    let [id, partition, total, weighted @ .., tres] = &fields[..] else { return None };
    let number = |text: &str| text.parse::<f64>().ok().filter(|number| number.is_finite());
    let named = FACTORS.iter().zip(weighted).filter_map(|((name, sign), text)| Some((*name, sign * number(text)?)));
    let tres_sum = Tres(tres).entries().filter_map(|(_, text)| number(text)).sum();
    let factors = named.chain([("TRES", tres_sum)]).filter(|(_, value)| *value != 0.0);
    let factors = factors.map(|(name, value)| (name.to_owned(), value.into())).collect();
    Some(((id.to_string(), partition.to_string()), Priority { total: total.parse().ok()?, factors }))
}

/// The fair-share factors by account and user. A factor is `None` if the user's partitions have different ones.
#[derive(Default)]
pub struct FairShares(HashMap<(String, String), Option<f64>>);

impl FairShares {
    pub fn parse(output: &str) -> FairShares {
        let mut shares = HashMap::new();
        for line in output.lines() {
            let [account, user, _, _, factor] = Vec::from_iter(line.split('|').map(str::trim))[..] else { continue };
            let factor = factor.parse().ok().filter(|factor| (0.0..=1.0).contains(factor));
            let known = shares.entry((account.to_owned(), user.to_owned())).or_insert(factor);
            *known = factor.filter(|_| *known == factor);
        }
        FairShares(shares)
    }

    pub fn get(&self, job: &Record) -> Option<f64> {
        *self.0.get(&(job.get(Column::Account)?.into(), job.get(Column::User)?.into()))?
    }
}
