//! Plain-language explanations of exit codes, signals, hold codes and removal reasons.
//!
//! The texts are in the TOML files in `catalogue/`.

use std::sync::LazyLock;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr};

use crate::attempt::{Attempt, State};
use crate::batch::Resource;
use crate::facts::{Description, ErrorClass, Step, StopCause, TaskKind};

/// The amount that a shell adds to a signal's number, to make the exit code for a child that the signal killed.
pub const SHELL_SIGNAL_OFFSET: i64 = 128;
/// The signal that Slurm records for a job that it could not launch.
const SLURM_LAUNCH_FAILURE_SIGNAL: i64 = 53;
const MAX_KEYWORD_CHARS: usize = 80;

static EXIT_CODES: LazyLock<Catalogue> =
    LazyLock::new(|| Catalogue::load(include_str!("../catalogue/exit-codes.toml")));
static SIGNALS: LazyLock<Catalogue> = LazyLock::new(|| Catalogue::load(include_str!("../catalogue/signals.toml")));
static HOLDS: LazyLock<Catalogue> = LazyLock::new(|| Catalogue::load(include_str!("../catalogue/holds.toml")));
static REMOVALS: LazyLock<Catalogue> = LazyLock::new(|| Catalogue::load(include_str!("../catalogue/removals.toml")));
static STEPS: LazyLock<Catalogue> = LazyLock::new(|| Catalogue::load(include_str!("../catalogue/steps.toml")));
static SLURM: LazyLock<Catalogue> = LazyLock::new(|| Catalogue::load(include_str!("../catalogue/slurm.toml")));
static GENERAL_ADVICE: LazyLock<Vec<GeneralAdvice>> =
    LazyLock::new(|| CatalogueFile::parse(include_str!("../catalogue/general-advice.toml")).entries);

/// The entries for the exit codes that older Slurm releases also record when a common signal killed the program.
/// Other codes are left out, as programs return 1 or 2 far more often than a shell returns 129 or 130.
static AMBIGUOUS_CODES: LazyLock<[Entry; 8]> = LazyLock::new(|| [4, 6, 7, 8, 9, 11, 13, 15].map(ambiguous_code_entry));

/// The cause to which a problem is attributed.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, EnumString, IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Blame {
    Code,
    Input,
    /// The job requested too little, or requested what no slot has.
    Request,
    Site,
    Node,
    /// Preemption or policy.
    Scheduler,
    Unknown,
}

/// The kind of job that advice is written for. Each kind has its own commands and settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Audience {
    HtCondor,
    Slurm,
    Crab,
    /// CRAB with automatic splitting, which does not accept a time limit.
    #[serde(rename = "crab-automatic")]
    CrabAutomatic,
    WmAgent,
}

impl Audience {
    pub fn for_job(description: &Description) -> Audience {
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

    /// Whether this audience can follow advice about `resource` that is written for the audience `written_for`.
    fn can_follow(self, written_for: Option<Audience>, resource: Option<Resource>) -> bool {
        match written_for {
            None => true,
            Some(Audience::Crab) if self == Audience::CrabAutomatic => resource != Some(Resource::Time),
            Some(audience) => audience == self,
        }
    }
}

/// A fix that gridscope can write the commands for, and that needs no decision from the job's owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fix {
    /// Creates the folders for the job's output files.
    CreateFolders,
    MakeExecutable,
    /// Lowers a pending Slurm job's time limit to its partition's maximum.
    FitPartitionTime,
}

/// The explanation of one problem, with the conditions under which the explanation applies.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    pub meaning: String,
    pub blame: Blame,
    advice: String,
    /// The audience that `advice` is written for. `None` means every audience.
    audience: Option<Audience>,
    slurm_advice: Option<String>,
    fault: Option<bool>,
    /// The resource whose request the job exceeded.
    pub resource: Option<Resource>,
    /// A resource whose request may have been too small, although no record proves that.
    #[serde(rename = "may_lack")]
    pub suspected_resource: Option<Resource>,
    pub fix: Option<Fix>,
    /// The name of a signal.
    pub name: Option<String>,
    /// The first code or signal number that the entry matches.
    #[serde(rename = "from", alias = "code", alias = "number")]
    first_number: Option<i64>,
    /// The last number that the entry matches, if it matches more than one.
    #[serde(rename = "to")]
    last_number: Option<i64>,
    subcode: Option<i64>,
    #[serde(default, rename = "cms")]
    is_cms_only: bool,
    /// Whether the entry also matches the low bytes of its codes in CMS jobs.
    #[serde(default, rename = "low_byte")]
    matches_low_byte: bool,
    /// Phrases in lower case, of which the reason must contain at least one.
    #[serde(default, rename = "reason")]
    reason_phrases: Vec<String>,
    /// Wildcard patterns for Slurm's states and reasons.
    #[serde(default, rename = "keyword")]
    keyword_patterns: Vec<String>,
}

impl Entry {
    /// Whether anything went wrong. A job that was held by hand, for example, has no fault.
    pub fn is_fault(&self) -> bool {
        self.fault.unwrap_or(true)
    }

    /// Returns what the job's owner should do, in terms of the commands and settings that `audience` has.
    pub fn advice(&self, audience: Audience, scheduler_id: &str) -> String {
        self.advice_template(audience).replace("{id}", scheduler_id)
    }

    fn advice_template(&self, audience: Audience) -> &str {
        if audience == Audience::Slurm
            && let Some(slurm_advice) = &self.slurm_advice
        {
            return slurm_advice;
        }
        if audience.can_follow(self.audience, self.resource) {
            return &self.advice;
        }
        if !self.is_fault() {
            return "Nothing has gone wrong. If you did not expect this, ask whoever runs the task.";
        }
        general_advice(audience, self.blame, self.resource)
    }

    /// Returns an entry for the low byte of each of this entry's codes. A CMS job's ad may have only the low byte.
    fn low_byte_entries(&self) -> impl Iterator<Item = Entry> {
        let first = self.first_number.unwrap_or_default();
        let last = self.last_number.unwrap_or(first);
        (first..=last).map(|code| Entry {
            meaning: format!("probably {} ({code})", self.meaning),
            first_number: Some(code % 256),
            last_number: None,
            is_cms_only: true,
            ..self.clone()
        })
    }

    fn matches_number(&self, number: Option<i64>) -> bool {
        let Some(first) = self.first_number else { return true };
        let last = self.last_number.unwrap_or(first);
        number.is_some_and(|number| (first..=last).contains(&number))
    }

    fn matches_reason(&self, lowercase_reason: &str) -> bool {
        self.reason_phrases.is_empty() || self.reason_phrases.iter().any(|phrase| lowercase_reason.contains(phrase))
    }

    fn matches_keyword(&self, keyword: &str) -> bool {
        self.keyword_patterns.iter().any(|pattern| matches_wildcard(pattern, keyword))
    }

    /// Whether the entry describes something that the scheduler or the node did to the job. Such an entry explains a
    /// failure better than the exit code does.
    pub fn is_decisive(&self) -> bool {
        matches!(self.blame, Blame::Request | Blame::Scheduler | Blame::Node)
    }
}

/// Advice for a whole class of problems. A condition that is `None` matches anything.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GeneralAdvice {
    audience: Option<Audience>,
    resource: Option<Resource>,
    blame: Option<Blame>,
    advice: String,
}

/// The contents of one file in `catalogue/`.
#[derive(Deserialize)]
struct CatalogueFile<E> {
    /// The audience of the entries that name no audience.
    audience: Option<Audience>,
    #[serde(rename = "entry")]
    entries: Vec<E>,
}

impl<E: DeserializeOwned> CatalogueFile<E> {
    fn parse(text: &str) -> Self {
        toml::from_str(text).expect("a test loads every catalogue")
    }
}

/// The properties of a problem by which its entry is found.
#[derive(Default)]
struct Query<'a> {
    /// An exit code, a signal number or a hold code.
    number: Option<i64>,
    subcode: i64,
    is_cms: bool,
    reason: Option<&'a str>,
}

/// A list of entries, of which the first that matches applies. The last entry matches anything.
struct Catalogue {
    entries: Vec<Entry>,
}

impl Catalogue {
    fn load(text: &str) -> Catalogue {
        let mut file = CatalogueFile::<Entry>::parse(text);
        for entry in &mut file.entries {
            entry.audience = entry.audience.or(file.audience);
        }
        let with_low_bytes = file.entries.iter().filter(|entry| entry.matches_low_byte);
        let mut entries: Vec<Entry> = with_low_bytes.flat_map(Entry::low_byte_entries).collect();
        entries.append(&mut file.entries);
        Catalogue { entries }
    }

    fn fallback(&self) -> &Entry {
        &self.entries[self.entries.len() - 1]
    }

    /// Returns the entry for a Slurm state or reason. Any details after a comma or a colon are ignored.
    fn find_keyword(&self, keyword: &str) -> &Entry {
        let without_details = keyword.split([',', ':']).next().unwrap_or_default();
        let truncated: String = without_details.trim().chars().take(MAX_KEYWORD_CHARS).collect();
        let normalised = truncated.to_lowercase().replace(' ', "_");
        self.entries.iter().find(|entry| entry.matches_keyword(&normalised)).unwrap_or(self.fallback())
    }

    fn find(&self, query: Query) -> &Entry {
        let lowercase_reason = query.reason.unwrap_or_default().to_lowercase();
        let matches = |entry: &&Entry| {
            entry.matches_number(query.number)
                && entry.subcode.is_none_or(|subcode| subcode == query.subcode)
                && (query.is_cms || !entry.is_cms_only)
                && entry.matches_reason(&lowercase_reason)
        };
        self.entries.iter().find(matches).unwrap_or(self.fallback())
    }
}

/// Whether `text` matches `pattern`, in which `*` stands for any characters.
fn matches_wildcard(pattern: &str, text: &str) -> bool {
    let Some((prefix, remaining_pattern)) = pattern.split_once('*') else { return pattern == text };
    let Some(remaining_text) = text.strip_prefix(prefix) else { return false };
    let mut suffixes = (0..=remaining_text.len()).filter_map(|start| remaining_text.get(start..));
    suffixes.any(|suffix| matches_wildcard(remaining_pattern, suffix))
}

/// Builds an entry which explains that the recorded `code` may really be `code` + 128, a shell's exit code after a
/// signal.
fn ambiguous_code_entry(code: i64) -> Entry {
    let shell_code = code + SHELL_SIGNAL_OFFSET;
    let shell_entry = exit_code(shell_code, false);
    let meaning = format!(
        "Slurm records the program's own code {code} and {shell_code} alike, and {shell_code} is the {}",
        shell_entry.meaning
    );
    let blame = if shell_entry.blame == Blame::Code { Blame::Code } else { Blame::Unknown };
    Entry { meaning, blame, first_number: Some(code), ..shell_entry.clone() }
}

/// Returns the entry for a Slurm state, or for the reason why a Slurm job is pending.
pub fn slurm(keyword: &str) -> &'static Entry {
    SLURM.find_keyword(keyword)
}

/// Returns the entry for the attempt's Slurm state or reason, if the attempt has either.
pub(crate) fn slurm_keyword(attempt: &Attempt) -> Option<&'static Entry> {
    attempt.keyword.as_deref().map(slurm)
}

/// Returns the entry for a Slurm step that has failed.
pub fn step(step: &Step) -> &'static Entry {
    let keyword =
        if step.has_own_memory_limit { "own_memory_limit" } else { step.state.as_deref().unwrap_or_default() };
    STEPS.find_keyword(keyword)
}

/// Returns advice that names no particular error, and no command of another scheduler.
pub fn general_advice(audience: Audience, blame: Blame, resource: Option<Resource>) -> &'static str {
    let matches = |entry: &&GeneralAdvice| {
        audience.can_follow(entry.audience, entry.resource)
            && (entry.resource.is_none() || entry.resource == resource)
            && (entry.blame.is_none() || entry.blame == Some(blame))
    };
    GENERAL_ADVICE.iter().find(matches).map_or("", |entry| &entry.advice)
}

/// Returns the entry for an exit code other than 0. In a CMS job, a small code may be the low byte of a larger code.
pub fn exit_code(code: i64, is_cms: bool) -> &'static Entry {
    EXIT_CODES.find(Query { number: Some(code), is_cms, ..Query::default() })
}

pub fn signal(number: i64) -> &'static Entry {
    SIGNALS.find(Query { number: Some(number), ..Query::default() })
}

/// Returns the entry for an exit code or else for a signal. `None` for success.
pub fn exit(code: Option<i64>, signal_number: Option<i64>, is_cms: bool) -> Option<&'static Entry> {
    match code {
        Some(code) if code != 0 => Some(exit_code(code, is_cms)),
        _ => signal_number.map(signal),
    }
}

/// Returns the entry for the attempt's exit code, if the true code may well be [`SHELL_SIGNAL_OFFSET`] higher.
pub fn ambiguous_exit(attempt: &Attempt) -> Option<&'static Entry> {
    if !attempt.exit_code_is_ambiguous {
        return None;
    }
    let code = attempt.exit_code?;
    AMBIGUOUS_CODES.iter().find(|entry| entry.first_number == Some(code))
}

/// Returns the entry for the attempt's exit code or signal, whatever the scheduler did. `None` for success.
pub fn attempt_exit(attempt: &Attempt) -> Option<&'static Entry> {
    ambiguous_exit(attempt).or_else(|| exit(attempt.exit_code, attempt.signal, attempt.is_cms()))
}

/// Returns the entry that explains why an attempt failed, or `None` if the attempt did not fail.
///
/// What the scheduler did to the job takes precedence over the exit code, which is then only an effect.
pub fn failure(attempt: &Attempt) -> Option<&'static Entry> {
    if !matches!(attempt.state, State::Failed | State::Retrying) {
        return None;
    }
    if attempt.is_slurm() { Some(slurm_failure(attempt)) } else { htcondor_failure(attempt) }
}

/// Returns the class of the attempt's error, unless the scheduler has recorded a better explanation than the error.
pub fn error_class(attempt: &Attempt) -> Option<&ErrorClass> {
    let class = attempt.error.as_ref()?.class.as_ref()?;
    (!failure(attempt).is_some_and(Entry::is_decisive)).then_some(class)
}

/// Returns whose fault a failed attempt is by its own record and error, before any comparison with other jobs.
pub fn failure_blame(attempt: &Attempt) -> Option<Blame> {
    let recorded = failure(attempt)?.blame;
    let by_error = error_class(attempt).map(|class| class.blame).filter(|blame| *blame != Blame::Unknown);
    Some(by_error.unwrap_or(recorded))
}

fn slurm_failure(attempt: &Attempt) -> &'static Entry {
    if attempt.signal == Some(SLURM_LAUNCH_FAILURE_SIGNAL) {
        return slurm("SIGNAL_53");
    }
    let failed_steps = attempt.accounting.steps.iter().filter(|step| step.has_failed());
    let decisive_steps = failed_steps.map(step).filter(|entry| entry.is_decisive());
    let step_entry = decisive_steps.min_by_key(|entry| entry.resource.is_none());
    // Slurm gives a job this state even if only one step ran out of memory.
    if attempt.keyword.as_deref() == Some("OUT_OF_MEMORY")
        && let Some(entry) = step_entry
        && entry.suspected_resource.is_some()
    {
        return entry;
    }
    let state_entry = slurm_keyword(attempt);
    state_entry
        .filter(|entry| entry.is_decisive())
        .or(step_entry)
        .or_else(|| attempt_exit(attempt))
        .or(state_entry)
        .unwrap_or_else(|| slurm("FAILED"))
}

fn htcondor_failure(attempt: &Attempt) -> Option<&'static Entry> {
    let exit_entry = attempt_exit(attempt);
    let Some(reason) = &attempt.reason else { return exit_entry };
    let removal_entry = removal(Some(reason));
    let Some(exit_entry) = exit_entry else { return Some(removal_entry) };

    let entries_agree = exit_entry.blame == removal_entry.blame && exit_entry.resource == removal_entry.resource;
    let is_known_fault = removal_entry.is_fault() && !removal_entry.reason_phrases.is_empty();
    let removal_explains_more =
        (removal_entry.is_decisive() && !entries_agree) || (is_known_fault && exit_entry.blame == Blame::Unknown);
    Some(if removal_explains_more { removal_entry } else { exit_entry })
}

/// Returns the entry for a hold or an eviction.
pub fn stop_cause(cause: &StopCause) -> &'static Entry {
    if let Some(keyword) = &cause.keyword {
        return slurm(keyword);
    }
    HOLDS.find(Query { number: cause.code, subcode: cause.subcode, reason: cause.reason.as_deref(), is_cms: false })
}

/// Returns the entry for the reason why a job was removed.
pub fn removal(reason: Option<&str>) -> &'static Entry {
    REMOVALS.find(Query { reason, ..Query::default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_specific_entry_is_found() {
        let hold = |code, subcode, reason: &str| {
            stop_cause(&StopCause { code: Some(code), subcode, reason: Some(reason.into()), keyword: None })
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
            let by_byte = exit_code(byte, true);
            let by_code = exit_code(code, true);
            assert_eq!(by_byte.meaning, format!("probably {} ({code})", by_code.meaning));
            assert_eq!((by_byte.blame, by_byte.resource), (by_code.blame, by_code.resource));
        }
        let mut bytes =
            Vec::from_iter(EXIT_CODES.entries.iter().filter(|entry| entry.is_cms_only).map(|entry| entry.first_number));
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
        let htcondor_catalogues = [&*EXIT_CODES, &*SIGNALS, &*HOLDS, &*REMOVALS];
        let time_limit = ["maxJobRuntimeMin", "--maxjobruntime"];
        for (audience, catalogues, foreign_words) in [
            (Audience::Slurm, vec![&*EXIT_CODES, &*SIGNALS, &*SLURM, &*STEPS], [&htcondor[..], &crab].concat()),
            (Audience::HtCondor, htcondor_catalogues.into(), [&slurm[..], &crab].concat()),
            (Audience::Crab, htcondor_catalogues.into(), [&htcondor[..], &slurm].concat()),
            (Audience::CrabAutomatic, htcondor_catalogues.into(), [&htcondor[..], &slurm, &time_limit].concat()),
            (Audience::WmAgent, htcondor_catalogues.into(), [&htcondor[1..], &slurm, &crab].concat()),
        ] {
            for entry in catalogues.iter().flat_map(|catalogue| &catalogue.entries) {
                let advice = entry.advice(audience, "1");
                assert!(
                    !advice.is_empty() && !foreign_words.iter().any(|word| advice.contains(word)),
                    "{audience:?}: {advice}"
                );
            }
        }
    }
}
