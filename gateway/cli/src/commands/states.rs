//! The option `--state`, which takes gridscope's names of states and the schedulers' own.

use clap::builder::{PossibleValue, PossibleValuesParser};

use crate::queries::{JobFilter, State, any_of, enum_from_name};

/// Each state, with its names in HTCondor and Slurm.
const STATES: [(&str, &[&str]); 10] = [
    ("pending", &["idle", "queued", "i", "pd"]),
    ("running", &["run", "r"]),
    ("held", &["hold", "h"]),
    ("transferring", &["transferring_output"]),
    ("succeeded", &["completed", "done", "cd"]),
    ("failed", &["f"]),
    ("cancelled", &["canceled", "removed", "ca", "x"]),
    ("evicted", &["vacated"]),
    ("retrying", &[]),
    ("unknown", &[]),
];

/// Slurm's states that are only a part of one of gridscope's states, with their short names.
const SLURM_STATES: [(&str, &[&str]); 7] = [
    ("timeout", &["to"]),
    ("out_of_memory", &["oom"]),
    ("node_fail", &["nf"]),
    ("boot_fail", &["bf"]),
    ("deadline", &["dl"]),
    ("preempted", &["pr"]),
    ("requeued", &["rq"]),
];

pub fn parser() -> PossibleValuesParser {
    let value = |(name, aliases): &(&'static str, &'static [&'static str])| PossibleValue::new(name).aliases(*aliases);
    PossibleValuesParser::new(STATES.iter().chain(&SLURM_STATES).map(value))
}

/// Returns the names in `table` that any of `words` stands for.
fn named_in(table: &[(&'static str, &[&str])], words: &[String]) -> Vec<&'static str> {
    let is_given = |name: &&str| words.iter().any(|word| word.eq_ignore_ascii_case(name));
    table
        .iter()
        .filter(|(name, aliases)| is_given(name) || aliases.iter().any(is_given))
        .map(|(name, _)| *name)
        .collect()
}

pub fn add_to(filter: &mut JobFilter, words: &[String]) {
    filter.state = any_of(&Vec::from_iter(named_in(&STATES, words).into_iter().map(enum_from_name::<State>)));
    filter.slurm_state = any_of(&Vec::from_iter(named_in(&SLURM_STATES, words).into_iter().map(str::to_uppercase)));
}
