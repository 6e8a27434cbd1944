//! Recognises the application that a job runs, by the names of its processes, its Slurm steps and its program.
//!
//! Rows follow from facts alone, so only the built-in table is applied when a row is derived. A gateway's own table is
//! applied when facts arrive, and its result is stored with them.

use std::collections::HashMap;
use std::sync::LazyLock;

use serde::Deserialize;
use wildmatch::WildMatch;

use crate::attempt::Attempt;
use crate::facts::{Accounting, Description, Footprint, JobFacts};
use crate::merge::value_mut;

/// A process or a step says what a job runs only if it has this share of the job's time, in percent.
const MIN_SHARE_PERCENT: i64 = 10;
const MAX_NAME_BYTES: usize = 100;

static BUILT_IN: LazyLock<ApplicationTable> = LazyLock::new(|| {
    let file = toml::from_str(include_str!("../catalogue/applications.toml")).expect("the built-in table is valid");
    ApplicationTable::new(file).expect("the built-in table is valid")
});

/// The content of an `applications.toml`.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ApplicationFile {
    #[serde(default, rename = "application")]
    applications: Vec<Application>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Application {
    name: String,
    /// File names without folders, in which `*` and `?` are wildcards. Case does not matter.
    programs: Vec<String>,
    /// Whether the entry is a language, which counts only if nothing more specific is recognised.
    #[serde(default)]
    interpreter: bool,
}

#[derive(Default)]
pub struct ApplicationTable {
    applications: Vec<Application>,
    index_by_program: HashMap<String, usize>,
    patterns: Vec<(WildMatch, usize)>,
}

impl ApplicationTable {
    pub fn new(file: ApplicationFile) -> Result<ApplicationTable, String> {
        let mut table = ApplicationTable::default();
        for (index, Application { name, programs, .. }) in file.applications.iter().enumerate() {
            let number = index + 1;
            if !(1..=MAX_NAME_BYTES).contains(&name.trim().len()) || programs.is_empty() {
                return Err(format!("application {number} needs a name of 1 to {MAX_NAME_BYTES} bytes, and a program"));
            }
            for program in programs {
                if program.is_empty() || program.contains('/') {
                    return Err(format!(
                        "application {number}, {name:?}: {program:?} is not a file name without a folder"
                    ));
                }
                let program = program.to_lowercase();
                if program.contains(['*', '?']) {
                    table.patterns.push((WildMatch::new(&program), index));
                } else {
                    table.index_by_program.entry(program).or_insert(index);
                }
            }
        }
        Ok(ApplicationTable { applications: file.applications, ..table })
    }

    /// Returns the application of a program. An exact name wins over a pattern.
    fn find(&self, path: &str) -> Option<&Application> {
        let program = path.rsplit('/').next()?.to_lowercase();
        let by_pattern = || self.patterns.iter().find(|(pattern, _)| pattern.matches(&program)).map(|(_, index)| index);
        Some(&self.applications[*self.index_by_program.get(&program).or_else(by_pattern)?])
    }

    /// Returns the application of the first program that has one, and prefers any application to an interpreter.
    fn recognise<'a>(&self, programs: impl IntoIterator<Item = &'a str>) -> Option<&str> {
        let mut interpreter = None;
        for application in programs.into_iter().filter_map(|program| self.find(program)) {
            if !application.interpreter {
                return Some(&application.name);
            }
            interpreter.get_or_insert(application.name.as_str());
        }
        interpreter
    }

    /// Stores in a job's facts what this table recognises, in place of what the sender has put there.
    pub fn label_job(&self, job: &mut JobFacts) {
        for submission in job.submissions.values_mut() {
            if let Some(description) = value_mut(&mut submission.description) {
                description.application = self.recognise(program(description)).map(String::from);
            }
            for accounting in submission.runs.values_mut().filter_map(|run| value_mut(&mut run.accounting)) {
                accounting.application = self.recognise(main_steps(accounting)).map(String::from);
            }
        }
    }

    pub fn label_footprint(&self, footprint: &mut Footprint) {
        footprint.application = self.recognise(main_processes(footprint)).map(String::from);
    }
}

/// Returns the names that have a notable share of the total, with the largest first.
fn main_names(mut amounts: Vec<(&str, i64)>) -> Vec<&str> {
    let total: i128 = amounts.iter().map(|(_, amount)| i128::from(*amount)).sum();
    amounts.retain(|(_, amount)| i128::from(*amount) * 100 >= total * i128::from(MIN_SHARE_PERCENT));
    amounts.sort_by_key(|(_, amount)| std::cmp::Reverse(*amount));
    amounts.into_iter().map(|(name, _)| name).collect()
}

fn main_processes(footprint: &Footprint) -> Vec<&str> {
    main_names(footprint.processes.iter().map(|process| (process.name.as_str(), process.cpu_millis)).collect())
}

/// Returns the names of the longest `srun` steps. Slurm names a step after its program.
fn main_steps(accounting: &Accounting) -> Vec<&str> {
    let mut seconds_by_name: Vec<(&str, i64)> = Vec::new();
    for step in accounting.steps.iter().filter(|step| step.id.starts_with(|first: char| first.is_ascii_digit())) {
        let Some(name) = step.name.as_deref() else { continue };
        let seconds = step.wall_seconds.unwrap_or(0);
        match seconds_by_name.iter_mut().find(|(other, _)| *other == name) {
            Some((_, total)) => *total = total.saturating_add(seconds),
            None => seconds_by_name.push((name, seconds)),
        }
    }
    main_names(seconds_by_name)
}

fn program(description: &Description) -> Option<&str> {
    description.program.as_deref()
}

/// Returns the application that an attempt ran, or `None` if no table recognises it.
pub fn of_attempt(attempt: &Attempt) -> Option<&str> {
    let footprint = attempt.footprint.as_ref();
    let by_own_table = footprint
        .and_then(|footprint| footprint.application.as_deref())
        .or(attempt.accounting.application.as_deref())
        .or(attempt.description.application.as_deref());
    by_own_table.or_else(|| {
        // CMS's workflow tools run `cmsRun` from a wrapper script.
        let is_cmssw = attempt.description.software.as_deref().is_some_and(|software| software.starts_with("CMSSW"));
        let programs = footprint.map(main_processes).into_iter().flatten().chain(main_steps(&attempt.accounting));
        BUILT_IN.recognise(programs.chain(program(&attempt.description)).chain(is_cmssw.then_some("cmsRun")))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::facts::{ProcessUsage, Step};

    fn running(program: &str, processes: &[(&str, i64)]) -> Attempt {
        let processes =
            processes.iter().map(|&(name, cpu_millis)| ProcessUsage { name: name.into(), cpu_millis }).collect();
        Attempt {
            description: Description { program: Some(program.into()), ..Description::default() },
            footprint: Some(Footprint { processes, ..Footprint::default() }),
            ..Attempt::default()
        }
    }

    #[test]
    fn the_busiest_specific_name_decides() {
        for (program, processes, expected) in [
            ("/opt/vasp/bin/vasp_std", &[][..], Some("VASP")),
            ("run.sh", &[("gmx_mpi", 900), ("bash", 5)], Some("GROMACS")),
            ("run.sh", &[("python3.11", 700), ("pt_data_worker", 300)], Some("PyTorch")),
            ("run.sh", &[("python3", 990), ("gmx", 10)], Some("Python")),
            ("run.sh", &[("my-solver", 990), ("gmx", 10)], None),
            ("/home/a/gromacs/run.sh", &[], None),
        ] {
            assert_eq!(of_attempt(&running(program, processes)), expected, "{program} {processes:?}");
        }
    }

    #[test]
    fn a_job_without_samples_is_recognised_by_its_longest_steps() {
        let step = |id: &str, name: &str, seconds| Step {
            id: id.into(),
            name: Some(name.into()),
            wall_seconds: Some(seconds),
            ..Step::default()
        };
        let steps = vec![step("batch", "batch", 1000), step("0", "gmx", 5), step("1", "lmp_mpi", 990)];
        let attempt = Attempt { accounting: Accounting { steps, ..Accounting::default() }, ..Attempt::default() };
        assert_eq!(of_attempt(&attempt), Some("LAMMPS"));
    }

    #[test]
    fn a_gateways_own_table_wins_over_the_built_in_table() {
        let file = toml::from_str("[[application]]\nname = 'Our MD'\nprograms = ['GMX_*']").unwrap();
        let mut attempt = running("run.sh", &[("gmx_mpi", 900)]);
        ApplicationTable::new(file).unwrap().label_footprint(attempt.footprint.as_mut().unwrap());
        assert_eq!(of_attempt(&attempt), Some("Our MD"));
    }

    #[test]
    fn no_built_in_name_is_longer_than_a_process_name_can_be_or_has_two_applications() {
        let programs = BUILT_IN.applications.iter().flat_map(|application| &application.programs);
        for program in programs.clone() {
            assert!(program.trim_end_matches('*').len() <= 15, "{program}");
            assert_eq!(programs.clone().filter(|other| other.eq_ignore_ascii_case(program)).count(), 1, "{program}");
        }
    }
}
