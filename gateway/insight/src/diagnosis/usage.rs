//! Turns the results of the rules and of the anomaly model, and the suggestions for a smaller request, into causes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use gridscope_runtime::format::{count, counted};
use gridscope_schema::attempt::Attempt;
use gridscope_schema::batch::Resource;
use gridscope_schema::catalogue::Blame;

use crate::cause::{AffectedJob, Cause};
use crate::finding::{Finding, FindingKind};
use crate::remedy;
use crate::rules::{Flag, LEAK_RULE, Rule, RuleResult};
use crate::sizing::Suggestion;
use crate::waste::WastedHours;

/// Something that the anomaly model has found in an attempt's samples.
pub struct Anomaly {
    /// The anomaly in a few words, starting in lower case.
    pub meaning: String,
    /// A sentence that says when and where the anomaly shows.
    pub detail: String,
    pub advice: String,
    pub blame: Blame,
    pub is_leak: bool,
}

/// The cause that one rule or one kind of anomaly gives.
struct UsageCause {
    cause: Cause,
    advises_less: Option<Resource>,
    advises_more: Option<Resource>,
    work_ids: HashSet<String>,
    /// The hours that the example wasted. The attempt that wasted most is the example.
    example_hours: f64,
}

/// The ways in which some attempts used their resources badly.
#[derive(Default)]
pub struct UsageFindings {
    /// The causes, by the rule's name or by the anomaly's meaning.
    causes: BTreeMap<String, UsageCause>,
    examined_attempts: u64,
    /// The number of attempts that could have been examined. The examined attempts are the largest of them.
    pub total_attempts: u64,
    /// The resources of which any examined attempt had too little.
    scarce_resources: Vec<Resource>,
    /// The task's latest successful attempt, if the suggestions for a smaller request are to become causes.
    pub latest_success: Option<Attempt>,
}

impl UsageFindings {
    /// Adds the rules' results for one attempt. A flagged rule is left out if another flagged rule replaces it.
    pub fn add_results(&mut self, attempt: &Attempt, results: &[(&Rule, RuleResult)]) {
        self.examined_attempts += 1;
        let mut flagged: Vec<(&Rule, &Flag)> = Vec::new();
        for (rule, result) in results {
            if let RuleResult::Flagged(flag) = result
                && rule.is_fault
            {
                flagged.push((rule, flag));
            }
        }
        for &(rule, flag) in &flagged {
            self.scarce_resources.extend(rule.advises_more);
            if flagged.iter().any(|(other, _)| other.name != rule.name && other.replaces.contains(&rule.name)) {
                continue;
            }
            let replaced = flagged.iter().filter(|(other, _)| rule.replaces.contains(&other.name));
            // A lost run is wasted as a whole, and its failure's cause counts that.
            let flags = replaced.map(|(_, flag)| *flag).chain([flag]).filter(|_| !attempt.state.is_wasted());
            let wasted = WastedHours::largest(flags);
            let advice = flag.advice.clone().unwrap_or_default();
            let finding = Finding {
                details: vec![flag.message.clone()],
                ..Finding::new(FindingKind::Usage, rule.blame, rule.meaning.clone(), advice)
            };
            let entry = self.add(&rule.name, attempt, finding, wasted);
            entry.advises_less = rule.advises_less;
            entry.advises_more = rule.advises_more;
            entry.cause.metrics.clone_from(&rule.metrics);
        }
    }

    /// Adds an anomaly. Call this after [`UsageFindings::add_results`], as a leak that a rule has found is not repeated.
    pub fn add_anomaly(&mut self, attempt: &Attempt, anomaly: Anomaly) {
        let key = if anomaly.is_leak { LEAK_RULE.to_owned() } else { anomaly.meaning.clone() };
        if self.causes.contains_key(&key) {
            return;
        }
        let finding = Finding {
            details: vec![anomaly.detail],
            ..Finding::new(FindingKind::Usage, anomaly.blame, anomaly.meaning, anomaly.advice)
        };
        self.add(&key, attempt, finding, WastedHours::default());
    }

    fn add(&mut self, key: &str, attempt: &Attempt, finding: Finding, wasted: WastedHours) -> &mut UsageCause {
        let finding = Finding { host: attempt.host.clone(), at: attempt.ended.or(attempt.started), ..finding };
        let hours = wasted.cores + wasted.gpus;
        let entry = self.causes.entry(key.into()).or_insert_with(|| UsageCause {
            cause: Cause::new(attempt, finding.clone()),
            advises_less: None,
            advises_more: None,
            work_ids: HashSet::new(),
            example_hours: hours,
        });
        let cause = &mut entry.cause;
        cause.attempts += 1;
        *cause.attempts_by_site.entry(attempt.site.clone()).or_default() += 1;
        *cause.attempts_by_host.entry(attempt.host.clone()).or_default() += 1;
        *cause.wasted.get_or_insert_default() += wasted;
        if entry.work_ids.insert(attempt.work_id().into()) {
            cause.jobs += 1;
            cause.current_jobs += 1;
            cause.affected_jobs.push(AffectedJob::of(attempt));
        }
        if hours > entry.example_hours {
            entry.example_hours = hours;
            cause.example = finding;
            *cause.attempt = attempt.clone();
        }
        entry
    }

    /// Returns the causes that say more than `failures` do, the most wasteful first.
    pub(super) fn into_causes(mut self, failures: &[Cause], suggestions: &[Suggestion]) -> Vec<Cause> {
        let exceeded: Vec<Resource> = failures.iter().filter_map(|cause| cause.example.exceeded_resource).collect();
        let has_stated_leak =
            exceeded.contains(&Resource::Memory) && suggestions.iter().any(|advice| advice.leak.is_some());
        if has_stated_leak {
            self.causes.remove(LEAK_RULE);
        }
        self.causes.retain(|_, entry| entry.advises_more.is_none_or(|resource| !exceeded.contains(&resource)));
        self.scarce_resources.extend(failures.iter().filter_map(|cause| cause.example.scarce_resource()));

        let mut decreases: Vec<&Suggestion> =
            suggestions.iter().filter(|suggestion| suggestion.is_decrease()).collect();
        if self.latest_success.is_none() {
            decreases.clear();
        }
        let mut causes = Vec::new();
        for UsageCause { mut cause, advises_less, .. } in std::mem::take(&mut self.causes).into_values() {
            self.note_sample(&mut cause);
            if let Some(index) = decreases.iter().position(|suggestion| Some(suggestion.resource) == advises_less) {
                apply_suggestion(&mut cause, decreases.remove(index));
            } else if advises_less.is_some_and(|resource| self.scarce_resources.contains(&resource)) {
                if cause.example.blame == Blame::Request {
                    continue;
                }
                cause.example.advice =
                    "Other jobs of this task need more, so do not cut the request that they share.".into();
            }
            causes.push(cause);
        }
        if let Some(attempt) = &self.latest_success {
            causes.extend(decreases.into_iter().map(|suggestion| oversized_request(attempt, suggestion)));
        }
        causes.sort_by_key(|cause| {
            let wasted = cause.wasted.unwrap_or_default();
            Reverse((wasted.gpus.round() as u64, wasted.cores.round() as u64, cause.attempts))
        });
        causes
    }

    /// Says which job a rule's message is about, and that the counts are of a sample.
    fn note_sample(&self, cause: &mut Cause) {
        if self.examined_attempts > 1
            && let Some(message) = cause.example.details.first_mut()
        {
            *message = format!("Job {}: {message}", cause.attempt.description.job);
        }
        if self.examined_attempts < self.total_attempts {
            let total = counted(self.total_attempts, "attempt");
            let detail =
                format!("Only the largest {} of the task's {total} were examined.", count(self.examined_attempts));
            cause.example.details.push(detail);
        }
    }
}

/// Makes a suggestion the cause's action.
fn apply_suggestion(cause: &mut Cause, suggestion: &Suggestion) {
    let sentences = [Some(suggestion.text()), Some(suggestion.rationale.clone()), suggestion.saving()];
    cause.example.advice = sentences.into_iter().flatten().collect::<Vec<_>>().join(" ");
    // The suggestion's saving covers the whole task, and would contradict the rule's figure.
    cause.wasted = None;
    cause.remedies.extend(remedy::for_smaller_request(&cause.attempt, suggestion));
}

/// Returns the cause for a suggestion that no rule has a finding for.
fn oversized_request(attempt: &Attempt, suggestion: &Suggestion) -> Cause {
    let meaning = match suggestion.resource {
        Resource::Cpus => "it asks for more cores than it uses",
        Resource::Gpus => "it asks for more GPUs than it uses",
        Resource::Memory => "it asks for more memory than it uses",
        Resource::Disk => "it asks for more disk than it uses",
        Resource::Time => "it asks for more time than it takes",
    };
    let mut cause = Cause::new(attempt, Finding::new(FindingKind::Usage, Blame::Request, meaning, ""));
    cause.attempts = suggestion.successes;
    cause.jobs = suggestion.successes;
    cause.current_jobs = suggestion.successes;
    cause.affected_jobs.push(AffectedJob::of(attempt));
    apply_suggestion(&mut cause, suggestion);
    cause
}
