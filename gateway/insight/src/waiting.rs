//! Why a pending job has not started.

use gridscope_runtime::format::{bytes, count, counted, duration};
use gridscope_schema::UnixSeconds;
use gridscope_schema::attempt::Attempt;
use gridscope_schema::batch::{IdIndex, MatchClass, MatchVerdict, Resource, Shortfall};
use gridscope_schema::catalogue::{Audience, Blame};
use gridscope_schema::facts::TaskKind;

use crate::{Finding, Kind};

/// One scheduler's verdicts, by scheduler id.
pub struct Verdicts {
    classes: Vec<MatchClass>,
    positions: IdIndex<usize>,
}

impl Verdicts {
    pub fn new(mut classes: Vec<MatchClass>) -> Self {
        let ranges = (0..)
            .zip(&mut classes)
            .flat_map(|(position, class)| class.jobs.drain(..).map(move |range| (range, position)));
        Verdicts { positions: ranges.collect(), classes }
    }

    /// The latest, if an agent and an import have both judged the job.
    pub fn get(&self, scheduler_id: &str) -> Option<&MatchVerdict> {
        self.positions
            .get(scheduler_id)
            .map(|position| &self.classes[*position].verdict)
            .max_by_key(|verdict| verdict.at)
    }
}

pub(crate) fn explain(attempt: &Attempt, verdict: Option<&MatchVerdict>, as_of: Option<UnixSeconds>) -> Finding {
    let deferred =
        attempt.not_before.zip(as_of).map(|(start, now)| start.saturating_sub(now)).filter(|seconds| *seconds > 0);
    let finding = match (verdict, deferred) {
        _ if attempt.is_slurm() => {
            let details = deferred.map(|seconds| format!("It may start in {}.", duration(seconds)));
            Finding { details: details.into_iter().collect(), ..crate::finding::waiting_in_slurm(attempt) }
        }
        (_, Some(seconds)) => {
            let details = vec![format!("It may start in {}.", duration(seconds))];
            Finding { details, ..patient("its start is deferred, or it is cooling down after a failed start", "Wait.") }
        }
        _ if attempt.description.is_local => patient(
            "it runs on the submit host, which has not started it",
            "Check its `Requirements`, and the schedd's `START_LOCAL_UNIVERSE` or `START_SCHEDULER_UNIVERSE`.",
        ),
        (Some(verdict), None) if verdict.slots > 0 && verdict.willing == 0 => unmatched(attempt, verdict),
        (Some(verdict), None) => queued(attempt, verdict),
        (None, None) => {
            let advice = format!(
                "Ask again in a few seconds. If this stays, the job, the queue or the pool may be too large to \
                 compare: run `condor_q -better-analyze {}`. With imported files, import the output of \
                 `condor_status -long` in the same command.",
                attempt.scheduler_id
            );
            Finding { blame: Blame::Unknown, ..patient("it has not been compared with the pool's slots", &advice) }
        }
    };
    Finding { reason: attempt.reason.clone(), verdict: verdict.cloned(), at: attempt.queued, ..finding }
}

/// Nothing is wrong.
fn patient(meaning: &str, advice: &str) -> Finding {
    Finding { is_fault: false, ..Finding::new(Kind::Waiting, Blame::Scheduler, meaning, advice) }
}

fn queued(attempt: &Attempt, verdict: &MatchVerdict) -> Finding {
    let reason = attempt.reason.as_deref().unwrap_or_default().to_lowercase();
    let finding = if verdict.slots == 0 {
        return patient(
            "the pool has no slots at the moment",
            "In a glidein pool, wait for pilots to start. Otherwise tell the pool's admins.",
        );
    } else if reason.contains("concurrency limit") {
        patient("a concurrency limit is used up", "It starts when other jobs that share the limit end.")
    } else if reason.contains("quota") || reason.contains("ceiling") {
        patient(
            "its group's quota is used up",
            "It starts when other jobs of the group end. `condor_userprio -quotas` shows the quota.",
        )
    } else if verdict.free == 0 {
        patient(
            "every slot that suits it is busy",
            "It starts when other jobs end and its turn comes. A smaller request fits sooner; `condor_userprio` shows who is ahead.",
        )
    } else {
        patient(
            "a slot has room for it, and it waits for its turn in matchmaking",
            "Matchmaking runs every minute or so, and serves people with a better priority first (`condor_userprio`).",
        )
    };
    let detail = format!(
        "{} of {} could run it; {} with room now.",
        count(verdict.willing),
        counted(verdict.slots, "slot"),
        count(verdict.free)
    );
    Finding { details: vec![detail], ..finding }
}

fn unmatched(attempt: &Attempt, verdict: &MatchVerdict) -> Finding {
    let id = &attempt.scheduler_id;
    let unmet: Vec<&str> =
        verdict.clauses.iter().filter(|clause| clause.slots == 0).map(|clause| clause.text.as_str()).collect();
    let mut details: Vec<String> =
        unmet.iter().map(|clause| format!("`{clause}` holds for 0 of {}.", counted(verdict.slots, "slot"))).collect();
    let request = |meaning: String, advice: String| Finding::new(Kind::Waiting, Blame::Request, meaning, advice);
    let finding = if verdict.shortfalls.iter().any(|gap| gap.resource == Resource::Gpus && gap.largest == 0) {
        request(
            "it asks for a GPU, and no suitable slot has one".into(),
            "Submit it to a pool with GPUs, or drop `request_gpus`.".into(),
        )
    } else if !verdict.shortfalls.is_empty() {
        let wordings: Vec<Wording> = verdict.shortfalls.iter().map(Wording::of).collect();
        let list = |part: &dyn Fn(&Wording) -> String| wordings.iter().map(part).collect::<Vec<_>>().join(" and ");
        details.extend(
            wordings.iter().map(|w| {
                format!("It asks for {}; the largest request that would match is {}.", w.requested, w.largest)
            }),
        );
        let advice = match Audience::of(&attempt.description) {
            Audience::HtCondor => format!(
                "Ask for less. If the job can do with the largest, run {}.",
                list(&|w| format!("`condor_qedit {id} {}`", w.edit))
            ),
            _ => "Wait for a larger pilot, allow more sites, or ask for less in a new submission.".into(),
        };
        request(format!("it asks for more {} than any suitable slot has", list(&|w| w.noun.into())), advice)
    } else if let Some(clause) = unmet.first() {
        let is_glidein = attempt.description.task_kind == TaskKind::Crab || clause.to_lowercase().contains("glidein");
        let pilots = if is_glidein {
            " In a glidein pool such a slot may still come, once a pilot starts at a site that you asked for."
        } else {
            ""
        };
        request(format!("no slot meets `{clause}`"), format!("Loosen or drop that requirement.{pilots}"))
    } else if verdict.suitable == 0 {
        request(
            "each requirement is met somewhere, but no slot meets them all".into(),
            "Loosen the clause that the fewest slots meet.".into(),
        )
    } else {
        details.push(format!("The job accepts {} of {}.", count(verdict.suitable), counted(verdict.slots, "slot")));
        let advice =
            format!("Run `condor_q -better-analyze:reverse {id}` to see the policy, or ask the pool's admins.");
        Finding::new(Kind::Waiting, Blame::Scheduler, "the slots that suit it refuse it by their own policy", advice)
    };
    Finding { details, ..finding }
}

struct Wording {
    noun: &'static str,
    requested: String,
    largest: String,
    /// The attribute, and the largest value in its unit.
    edit: String,
}

impl Wording {
    fn of(&Shortfall { resource, requested, largest }: &Shortfall) -> Wording {
        let (noun, edit) = match resource {
            Resource::Cpus => ("cores", format!("RequestCpus {largest}")),
            Resource::Gpus => ("GPUs", format!("RequestGPUs {largest}")),
            Resource::Memory => ("memory", format!("RequestMemory {}", largest >> 20)),
            Resource::Disk => ("disk", format!("RequestDisk {}", largest >> 10)),
            Resource::Time => ("time", format!("MaxRuntime {largest}")),
        };
        let amount = |amount: u64| match resource {
            Resource::Cpus => counted(amount, "core"),
            Resource::Gpus => counted(amount, "GPU"),
            Resource::Memory | Resource::Disk => bytes(amount as f64),
            Resource::Time => duration(amount as i64),
        };
        Wording { noun, requested: amount(requested), largest: amount(largest), edit }
    }
}
