//! Exit codes, signals, hold codes and removal reasons in plain words. The words are data, in `catalogue/`.

use std::sync::LazyLock;

use serde::Deserialize;
use strum::{EnumString, IntoStaticStr};

use crate::attempt::{Attempt, State};
use crate::batch::Resource;
use crate::facts::{Cause, Description, Step, TaskKind};

/// A shell returns this much more than the number of the signal that killed its child.
pub const SHELL_SIGNAL_OFFSET: i64 = 128;

/// Whose fault something is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, EnumString, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Blame {
    Code,
    Input,
    /// It asked for too little, or for what no slot has.
    Request,
    Site,
    Node,
    /// Preemption or policy.
    Scheduler,
    Unknown,
}

/// The kind of job that advice is written for. Each has its own commands and settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Audience {
    HtCondor,
    Slurm,
    Crab,
    /// CRAB with automatic splitting, which refuses a time limit.
    #[serde(rename = "crab-automatic")]
    CrabAutomatic,
    WmAgent,
}

impl Audience {
    pub fn of(description: &Description) -> Audience {
        match description.task_kind {
            TaskKind::Cluster | TaskKind::Batch | TaskKind::Dag => Audience::HtCondor,
            TaskKind::Slurm => Audience::Slurm,
            TaskKind::Crab if description.is_split_automatically => Audience::CrabAutomatic,
            TaskKind::Crab => Audience::Crab,
            TaskKind::WmAgent => Audience::WmAgent,
        }
    }

    pub fn is_crab(self) -> bool {
        matches!(self, Audience::Crab | Audience::CrabAutomatic)
    }

    /// Whether these jobs can follow advice on `resource` that is written for `written_for`.
    fn can_follow(self, written_for: Option<Audience>, resource: Option<Resource>) -> bool {
        match (self, written_for) {
            (Audience::CrabAutomatic, Some(Audience::Crab)) => resource != Some(Resource::Time),
            _ => written_for.is_none_or(|audience| audience == self),
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    pub meaning: String,
    pub blame: Blame,
    advice: String,
    audience: Option<Audience>,
    slurm_advice: Option<String>,
    fault: Option<bool>,
    /// The request that the job ran over.
    pub resource: Option<Resource>,
    /// A request that may have been too small, though nothing on record proves it.
    pub may_lack: Option<Resource>,
    /// A signal's name.
    pub name: Option<String>,
    #[serde(alias = "code", alias = "number")]
    from: Option<i64>,
    to: Option<i64>,
    subcode: Option<i64>,
    #[serde(default)]
    cms: bool,
    #[serde(default)]
    low_byte: bool,
    #[serde(default)]
    reason: Vec<String>,
    #[serde(default)]
    keyword: Vec<String>,
}

impl Entry {
    /// False where nothing went wrong, as when a job is held by hand.
    pub fn is_fault(&self) -> bool {
        self.fault.unwrap_or(true)
    }

    /// What to do, in the commands and settings that the job's owner has.
    pub fn advice(&self, audience: Audience, scheduler_id: &str) -> String {
        let advice = match &self.slurm_advice {
            Some(advice) if audience == Audience::Slurm => advice,
            _ if audience.can_follow(self.audience, self.resource) => &self.advice,
            _ if !self.is_fault() => "Nothing has gone wrong. If you did not expect this, ask whoever runs the task.",
            _ => general_advice(audience, self.blame, self.resource),
        };
        advice.replace("{id}", scheduler_id)
    }

    /// The entries for the low bytes of its codes, which are all that a CMS job's ad may have.
    fn low_bytes(&self) -> impl Iterator<Item = Entry> {
        let first = self.from.unwrap_or_default();
        (first..=self.to.unwrap_or(first)).map(|code| Entry {
            meaning: format!("probably {} ({code})", self.meaning),
            from: Some(code % 256),
            to: None,
            cms: true,
            ..self.clone()
        })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GeneralAdvice {
    audience: Option<Audience>,
    resource: Option<Resource>,
    blame: Option<Blame>,
    advice: String,
}

#[derive(Deserialize)]
struct Catalogue<E = Entry> {
    /// For the entries that name none.
    audience: Option<Audience>,
    entry: Vec<E>,
}

#[derive(Default)]
struct Question<'a> {
    number: Option<i64>,
    subcode: i64,
    is_cms: bool,
    reason: Option<&'a str>,
}

fn parse<E: serde::de::DeserializeOwned>(text: &str) -> Catalogue<E> {
    toml::from_str(text).expect("a test loads every catalogue")
}

impl Catalogue {
    fn load(text: &str) -> Catalogue {
        let Catalogue { audience, entry: mut entries } = parse::<Entry>(text);
        for entry in &mut entries {
            entry.audience = entry.audience.or(audience);
        }
        let low_bytes = Vec::from_iter(entries.iter().filter(|entry| entry.low_byte).flat_map(Entry::low_bytes));
        Catalogue { audience, entry: [low_bytes, entries].concat() }
    }

    fn last(&self) -> &Entry {
        &self.entry[self.entry.len() - 1]
    }

    fn find_keyword(&self, keyword: &str) -> &Entry {
        let word = keyword.split([',', ':']).next().unwrap_or_default().trim().chars().take(80).collect::<String>();
        let word = word.to_lowercase().replace(' ', "_");
        let found = self.entry.iter().find(|entry| entry.keyword.iter().any(|pattern| fits(pattern, &word)));
        found.unwrap_or(self.last())
    }

    /// The first entry that matches. The last matches anything.
    fn find(&self, question: Question) -> &Entry {
        let reason = question.reason.unwrap_or_default().to_lowercase();
        let matches = |entry: &&Entry| {
            entry
                .from
                .is_none_or(|from| question.number.is_some_and(|n| (from..=entry.to.unwrap_or(from)).contains(&n)))
                && entry.subcode.is_none_or(|subcode| subcode == question.subcode)
                && (question.is_cms || !entry.cms)
                && (entry.reason.is_empty() || entry.reason.iter().any(|phrase| reason.contains(phrase)))
        };
        self.entry.iter().find(matches).unwrap_or(self.last())
    }
}

static EXIT_CODES: LazyLock<Catalogue> =
    LazyLock::new(|| Catalogue::load(include_str!("../catalogue/exit-codes.toml")));
static SIGNALS: LazyLock<Catalogue> = LazyLock::new(|| Catalogue::load(include_str!("../catalogue/signals.toml")));
static HOLDS: LazyLock<Catalogue> = LazyLock::new(|| Catalogue::load(include_str!("../catalogue/holds.toml")));
static REMOVALS: LazyLock<Catalogue> = LazyLock::new(|| Catalogue::load(include_str!("../catalogue/removals.toml")));
static STEPS: LazyLock<Catalogue> = LazyLock::new(|| Catalogue::load(include_str!("../catalogue/steps.toml")));
static SLURM: LazyLock<Catalogue> = LazyLock::new(|| Catalogue::load(include_str!("../catalogue/slurm.toml")));
static GENERAL_ADVICE: LazyLock<Catalogue<GeneralAdvice>> =
    LazyLock::new(|| parse(include_str!("../catalogue/general-advice.toml")));

/// For the codes that older Slurm releases also record for a program that a common signal killed. Others are left out:
/// programs return 1 or 2 far more often than a shell returns 129 or 130.
static AMBIGUOUS_CODES: LazyLock<Vec<Entry>> = LazyLock::new(|| {
    let either = |code: i64| {
        let other = code + SHELL_SIGNAL_OFFSET;
        let of_shell = exit_code(other, false);
        let meaning = format!(
            "Slurm records the program's own code {code} and {other} alike, and {other} is the {}",
            of_shell.meaning
        );
        let blame = if of_shell.blame == Blame::Code { Blame::Code } else { Blame::Unknown };
        Entry { meaning, blame, from: Some(code), ..of_shell.clone() }
    };
    [4, 6, 7, 8, 9, 11, 13, 15].map(either).into()
});

/// `*` stands for any characters.
fn fits(pattern: &str, word: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == word };
    word.strip_prefix(start)
        .is_some_and(|word| (0..=word.len()).filter_map(|at| word.get(at..)).any(|end| fits(rest, end)))
}

/// For a state or a pending job's reason.
pub fn slurm(keyword: &str) -> &'static Entry {
    SLURM.find_keyword(keyword)
}

/// For a Slurm step that has failed.
pub fn step(step: &Step) -> &'static Entry {
    STEPS.find_keyword(if step.has_own_memory_limit {
        "own_memory_limit"
    } else {
        step.state.as_deref().unwrap_or_default()
    })
}

/// Advice that names no particular error, and none of another scheduler's commands.
pub fn general_advice(audience: Audience, blame: Blame, resource: Option<Resource>) -> &'static str {
    let matches = |entry: &&GeneralAdvice| {
        audience.can_follow(entry.audience, entry.resource)
            && entry.resource.is_none_or(|own| Some(own) == resource)
            && entry.blame.is_none_or(|own| own == blame)
    };
    GENERAL_ADVICE.entry.iter().find(matches).map_or("", |entry| &entry.advice)
}

/// For a code other than 0. In a CMS job, a small code may be the low byte of a larger one.
pub fn exit_code(code: i64, is_cms: bool) -> &'static Entry {
    EXIT_CODES.find(Question { number: Some(code), is_cms, ..Question::default() })
}

pub fn signal(number: i64) -> &'static Entry {
    SIGNALS.find(Question { number: Some(number), ..Question::default() })
}

/// `None` for success.
pub fn exit(code: Option<i64>, signal_number: Option<i64>, is_cms: bool) -> Option<&'static Entry> {
    code.filter(|code| *code != 0).map(|code| exit_code(code, is_cms)).or(signal_number.map(signal))
}

/// For an exit code that may well stand for one that is [`SHELL_SIGNAL_OFFSET`] higher.
pub fn ambiguous_exit(attempt: &Attempt) -> Option<&'static Entry> {
    let code = attempt.exit_code.filter(|_| attempt.exit_code_is_ambiguous)?;
    AMBIGUOUS_CODES.iter().find(|entry| entry.from == Some(code))
}

/// The attempt's exit code or signal alone. `None` for success.
pub fn exit_of(attempt: &Attempt) -> Option<&'static Entry> {
    ambiguous_exit(attempt).or_else(|| exit(attempt.exit_code, attempt.signal, attempt.is_cms()))
}

/// Why a failed attempt failed. What the scheduler did to the job outranks the exit code, which is then only its effect.
pub fn failure(attempt: &Attempt) -> Option<&'static Entry> {
    if !matches!(attempt.state, State::Failed | State::Retrying) {
        return None;
    }
    let by_exit = exit_of(attempt);
    let is_decisive = |entry: &&Entry| matches!(entry.blame, Blame::Request | Blame::Scheduler | Blame::Node);
    if attempt.is_slurm() {
        let by_state = attempt.slurm_entry();
        let failed_steps = attempt.accounts.steps.iter().filter(|own| own.has_failed());
        let by_step = failed_steps.map(step).filter(is_decisive).min_by_key(|entry| entry.resource.is_none());
        let never_started = (attempt.signal == Some(53)).then(|| slurm("SIGNAL_53"));
        return never_started
            // Slurm gives a job this state also when only a step has run out.
            .or(by_step.filter(|entry| entry.may_lack.is_some() && attempt.keyword.as_deref() == Some("OUT_OF_MEMORY")))
            .or(by_state.filter(is_decisive))
            .or(by_step)
            .or(by_exit)
            .or(Some(by_state.unwrap_or(slurm("FAILED"))));
    }
    let by_removal = attempt.reason.as_deref().map(|reason| removal(Some(reason)));
    let (Some(by_exit), Some(by_removal)) = (by_exit, by_removal) else { return by_exit.or(by_removal) };
    let says_the_same = (by_exit.blame, by_exit.resource) == (by_removal.blame, by_removal.resource);
    let is_explained = by_removal.is_fault() && !by_removal.reason.is_empty();
    let outranks = (is_decisive(&by_removal) && !says_the_same) || (is_explained && by_exit.blame == Blame::Unknown);
    Some(if outranks { by_removal } else { by_exit })
}

/// For a hold or an eviction.
pub fn stop(cause: &Cause) -> &'static Entry {
    if let Some(keyword) = &cause.keyword {
        return slurm(keyword);
    }
    HOLDS.find(Question { number: cause.code, subcode: cause.subcode, reason: cause.reason.as_deref(), is_cms: false })
}

pub fn removal(reason: Option<&str>) -> &'static Entry {
    REMOVALS.find(Question { reason, ..Question::default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_specific_entry_answers() {
        let hold = |code, subcode, reason: &str| {
            stop(&Cause { code: Some(code), subcode, reason: Some(reason.into()), keyword: None })
        };
        assert_eq!(hold(13, 2, "").blame, Blame::Input);
        assert_eq!(hold(21, 102, "").resource, Some(Resource::Memory));
        assert_eq!(hold(3, 77, "Ran longer than 6 s").resource, Some(Resource::Time));
        assert_eq!(hold(3, 77, "because").blame, Blame::Code);
        assert_eq!(hold(9999, 0, "").blame, Blame::Unknown);
        assert!(!hold(1, 0, "").is_fault());
        assert_eq!(exit_code(8021, false).blame, Blame::Input);
        assert_eq!((exit_code(85, true).blame, exit_code(85, false).blame), (Blame::Input, Blame::Code));
        assert_eq!(signal(11).name.as_deref(), Some("SIGSEGV"));
        assert_eq!(removal(Some("Removed due to wall clock limit")).blame, Blame::Request);
        assert_eq!((slurm("OUT_OF_MEMORY").resource, slurm("NODE_FAIL").blame), (Some(Resource::Memory), Blame::Node));
        assert!(!slurm("AssocGrpCpuLimit").is_fault() && slurm("QOSMaxWallDurationPerJobLimit").is_fault());
        assert_ne!(slurm("ReqNodeNotAvail, UnavailableNodes:n1").meaning, slurm("SomethingNew").meaning);
    }

    #[test]
    fn a_cms_jobs_low_byte_stands_for_one_full_code() {
        for (byte, code) in [(228, 50660), (232, 50664), (251, 11003), (155, 60315), (147, 60307), (71, 8007)] {
            let [found, full] = [byte, code].map(|code| exit_code(code, true));
            assert_eq!(found.meaning, format!("probably {} ({code})", full.meaning));
            assert_eq!((found.blame, found.resource), (full.blame, full.resource));
        }
        let mut bytes = Vec::from_iter(EXIT_CODES.entry.iter().filter(|entry| entry.cms).map(|entry| entry.from));
        bytes.sort();
        assert_eq!(bytes.windows(2).find(|pair| pair[0] == pair[1]), None);
        for code in (126..=143).chain([152, 153]) {
            assert_eq!(exit_code(code, true).meaning, exit_code(code, false).meaning);
        }
    }

    #[test]
    fn no_job_gets_the_commands_or_settings_of_another_kind_of_job() {
        let htcondor = ["condor_", "request_", "transfer_", "requirements =", "submit file"];
        let slurm = ["sbatch", "sacct", "scontrol", "srun", "`--mem", "`--time"];
        let crab = ["crab ", "CRAB", "JobType.", "Site.", "Data."];
        let of_htcondor = [&*EXIT_CODES, &*SIGNALS, &*HOLDS, &*REMOVALS];
        let time_limit = ["maxJobRuntimeMin", "--maxjobruntime"];
        for (audience, catalogues, foreign) in [
            (Audience::Slurm, vec![&*EXIT_CODES, &*SIGNALS, &*SLURM, &*STEPS], [&htcondor[..], &crab].concat()),
            (Audience::HtCondor, of_htcondor.into(), [&slurm[..], &crab].concat()),
            (Audience::Crab, of_htcondor.into(), [&htcondor[..], &slurm].concat()),
            (Audience::CrabAutomatic, of_htcondor.into(), [&htcondor[..], &slurm, &time_limit].concat()),
            (Audience::WmAgent, of_htcondor.into(), [&htcondor[1..], &slurm, &crab].concat()),
        ] {
            for entry in catalogues.iter().flat_map(|catalogue| &catalogue.entry) {
                let advice = entry.advice(audience, "1");
                assert!(
                    !advice.is_empty() && !foreign.iter().any(|word| advice.contains(word)),
                    "{audience:?}: {advice}"
                );
            }
        }
    }
}
