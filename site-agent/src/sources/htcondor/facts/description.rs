//! What a job is and asks for, as against what happened to it.

use classad::Value;
use gridscope_schema::attempt::State;
use gridscope_schema::facts::{
    Description, Granted, JobFacts, JobKey, Log, Phase, Plan, Resources, Role, Status, Submission, SubmissionKey,
    TaskKind, UNKNOWN_USER, Verdict,
};

use super::identity::{Identity, without_domain};
use super::{Job, Source, checkpoints, crab};
use crate::sources::files::input::lenient_text;
use crate::sources::htcondor::attributes::{Attributes, is_secret};

const KIB: i64 = 1 << 10;
const MIB: i64 = 1 << 20;
const MAX_EXTRA_ATTRIBUTES: usize = 100;
const EXTRA_VALUE_BYTES: usize = 1024;
/// What `condor_q -userlog` writes for a name that an event log does not have.
const PLACEHOLDER: &str = "???";

pub fn read(job: &Job, identity: &Identity) -> Description {
    let ad = &job.ad;
    let owner = &identity.key.owner;
    let submits_for_others = job.settings.service_accounts.contains(owner);
    let person = submits_for_others.then(|| ad.first_text(&["CRAB_UserHN", "CMS_SubmissionUser", "AcctGroupUser"]));
    let user = person.flatten().map_or_else(|| owner.clone(), without_domain);
    let is_crab = identity.task_kind == TaskKind::Crab;
    let is_cms = is_crab || identity.task_kind == TaskKind::WmAgent;
    let is_node = identity.task_kind == TaskKind::Dag && ad.has("DAGNodeName");
    let counter = match identity.task_kind {
        TaskKind::Crab if identity.role != Role::Manager => Some("CRAB_Retry"),
        TaskKind::WmAgent if ad.has("WMAgent_JobID") => Some("CMS_JobRetryCount"),
        TaskKind::Dag => Some("DAGManNodeRetry"),
        _ => None,
    };
    let resubmission = counter.and_then(|name| ad.count(name));
    Description {
        task: identity.task.clone(),
        task_kind: identity.task_kind,
        job: identity.job.clone(),
        role: identity.role,
        user: if user == PLACEHOLDER { UNKNOWN_USER.into() } else { user },
        name: ad.first_text(&["JobDescription", "WMAgent_SubTaskName"]).or_else(|| program_name(ad)),
        resubmission,
        planned: identity.is_from_factory
            || (is_node && identity.id.1 == 0)
            || (is_crab && identity.role != Role::Manager),
        reruns_on_failure: ad.has("JobMaxRetries")
            || (ad.mentions("OnExitRemove", "Exit") && !checkpoints::requeues_to_continue(ad))
            || ad.mentions("OnExitHold", "Exit"),
        success_code: ad.int("JobSuccessExitCode").unwrap_or(0),
        is_local: job.runs_on_submit_host(),
        request: next_request(ad),
        group: ad
            .text("AcctGroup")
            .or_else(|| Some(without_domain(ad.text("AccountingGroup")?).rsplit_once('.')?.0.into())),
        project: ad.text("ProjectName"),
        vo: ad.text("x509UserProxyVOName").or_else(|| is_cms.then(|| "cms".into())),
        subject: ad.text("x509UserProxySubject"),
        token_subject: ad
            .text("AuthTokenIssuer")
            .zip(ad.text("AuthTokenSubject"))
            .map(|(issuer, subject)| format!("{issuer},{subject}")),
        partition: ad.first_text(&["BatchQueue", "JobFlavour"]),
        raw_id: None,
        software: ad.first_text(&["CRAB_JobSW", "CMSSW_Versions"]),
        dataset: ad.first_text(&["DESIRED_CMSDataset", "CRAB_InputData"]),
        logs: logs(ad, identity, resubmission),
        extra: extra(ad, &job.settings.extra_attributes),
        is_split_automatically: is_crab && crab::is_split_automatically(ad),
        crab_dag: crab::dag(ad).filter(|_| is_crab),
        root_cluster: identity.root_cluster,
    }
}

fn program_name(ad: &Attributes) -> Option<String> {
    Some(ad.text("Cmd").filter(|path| path != PLACEHOLDER)?.rsplit(['/', '\\']).next()?.into())
}

fn next_request(ad: &Attributes) -> Resources {
    resources(ad, requested_cpus(ad), |request, _, scale| ad.amount(request, scale))
}

/// What the current or last run asked for. A request that is an expression may by now give the next run's.
pub fn run_request(ad: &Attributes) -> Resources {
    let provisioned = |request: &str, granted: &str, scale| {
        let granted = if ad.is_literal(request) { None } else { ad.amount(granted, scale) };
        granted.or_else(|| ad.amount(request, scale))
    };
    let granted_cpus = if ad.is_literal("RequestCpus") { None } else { ad.count("CpusProvisioned") };
    resources(ad, granted_cpus.or_else(|| requested_cpus(ad)).or_else(|| ad.count("MachineAttrCpus0")), provisioned)
}

/// The cores and GPUs of the last slot, which a static slot or a site's rounding can make more than were requested.
pub fn granted(ad: &Attributes) -> Option<Granted> {
    // For a dynamic slot, such as `slot1_7`, the recorded attributes can be those of its parent.
    let is_static = || {
        let slot = ad.first_text(&["RemoteHost", "LastRemoteHost"]);
        slot.is_some_and(|slot| slot.split_once('@').is_some_and(|(name, _)| !name.contains('_')))
    };
    let of_static_slot = || ad.count("MachineAttrCpus0").filter(|_| ad.is_literal("RequestCpus") && is_static());
    let cpus = ad.count("CpusProvisioned").or_else(of_static_slot).filter(|cpus| *cpus > 0);
    let in_all = |each: Option<u32>| each?.checked_mul(machines(ad));
    let granted = Granted { cpus: in_all(cpus), gpus: in_all(ad.count("GPUsProvisioned")) };
    (granted != Granted::default()).then_some(granted)
}

/// Whether a request that the ad lacks was not made. Otherwise the ad is a projection or comes from an event log.
fn has_all_requests(ad: &Attributes) -> bool {
    ad.has("RequestCpus") || ad.has("Requirements")
}

fn requested_cpus(ad: &Attributes) -> Option<u32> {
    match ad.has("RequestCpus") {
        true => ad.count("RequestCpus").map(|cpus| cpus.max(1)),
        false => has_all_requests(ad).then_some(1),
    }
}

/// A job of the parallel universe has its request on each of several machines.
fn machines(ad: &Attributes) -> u32 {
    if ad.int("JobUniverse") == Some(11) { ad.count("MaxHosts").unwrap_or(1).max(1) } else { 1 }
}

/// `size` reads a request, given also the attribute that holds what the slot granted.
fn resources(ad: &Attributes, cpus: Option<u32>, size: impl Fn(&str, &str, i64) -> Option<i64>) -> Resources {
    let time_limits = [
        // CRAB removes a job after this. `MaxWallTimeMins` only picks its slot, and is tuned while it waits.
        ("MaxWallTimeMinsRun", 60),
        ("MaxWallTimeMins", 60),
        ("MaxRuntime", 1),
        ("AllowedExecuteDuration", 1),
        ("AllowedJobDuration", 1),
        ("JOB_EXPECTED_MAX_LIFETIME", 1),
    ];
    let machines = machines(ad);
    let gpus = if ad.has("RequestGPUs") { ad.count("RequestGPUs") } else { has_all_requests(ad).then_some(0) };
    Resources {
        cpus: cpus.and_then(|cpus| cpus.checked_mul(machines)),
        gpus: gpus.and_then(|gpus| gpus.checked_mul(machines)),
        nodes: Some(machines),
        memory_bytes: size("RequestMemory", "MemoryProvisioned", MIB),
        disk_bytes: size("RequestDisk", "DiskProvisioned", KIB),
        wall_seconds: time_limits
            .iter()
            .find_map(|(name, scale)| ad.amount(name, *scale))
            .filter(|seconds| *seconds > 0),
        asked_cpus: None,
        memory_per: None,
    }
}

fn logs(ad: &Attributes, identity: &Identity, retry: Option<u32>) -> Vec<Log> {
    let folder = ad.text("Iwd");
    let on_disk = |(kind, name): (&str, &str)| {
        let path = ad.text(name).filter(|path| path != "/dev/null" && !path.contains("://"))?;
        let location = match &folder {
            Some(folder) if !path.starts_with('/') => format!("{folder}/{path}"),
            _ => path,
        };
        Some(Log { kind: kind.into(), location })
    };
    let mut logs: Vec<Log> =
        [("stdout", "Out"), ("stderr", "Err"), ("events", "UserLog")].into_iter().filter_map(on_disk).collect();
    let events = logs.last().filter(|_| identity.role == Role::Manager);
    if let Some(stem) = events.and_then(|log| log.location.strip_suffix(".dagman.log")) {
        logs = vec![Log { kind: "dagman".into(), location: format!("{stem}.dagman.out") }];
    }
    if identity.task_kind == TaskKind::Crab {
        logs.extend(crab::links(ad, identity, retry));
    }
    logs
}

fn extra(ad: &Attributes, patterns: &[String]) -> Vec<(String, String)> {
    if patterns.is_empty() {
        return Vec::new();
    }
    let is_allowed = |name: &[u8]| {
        patterns.iter().any(|pattern| match pattern.strip_suffix('*') {
            Some(prefix) => name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes())),
            None => name.eq_ignore_ascii_case(pattern.as_bytes()),
        })
    };
    let mut names: Vec<_> =
        ad.ad.iter().map(|(name, _)| name).filter(|name| is_allowed(name) && !is_secret(name)).collect();
    names.sort();
    let read = |name: &[u8]| {
        let name = lenient_text(name, EXTRA_VALUE_BYTES);
        let mut text = Vec::new();
        match ad.value(&name) {
            Value::Undefined | Value::Error => return None,
            _ if name.to_ascii_lowercase().ends_with("reason") => text = ad.sentence(&name)?.into(),
            value => value.write_to(&mut text),
        }
        Some((name, lenient_text(&text, EXTRA_VALUE_BYTES)))
    };
    names.into_iter().filter_map(read).take(MAX_EXTRA_ATTRIBUTES).collect()
}

/// The job factory behind a job, as a manager whose plan is the whole cluster.
pub fn factory(job: &Job, identity: &Identity, of_job: &Description, is_closed: bool) -> Option<JobFacts> {
    let total = u64::from(job.ad.count("TotalSubmitProcs")?);
    let made = job.ad.count("JobMaterializeNextProcId").map_or(identity.id.1 + 1, u64::from);
    // A finished job's ad cannot tell whether its factory still runs, so any ad from the queue outranks it.
    let is_current = is_closed || matches!(job.source, Source::QueueLog { .. }) || job.ad.has("ServerTime");
    let progress = vec![is_current.into(), is_closed.into(), made as i64];
    let scheduler_id = identity.id.0.to_string();
    let description = Description {
        task: of_job.task.clone(),
        task_kind: of_job.task_kind,
        user: of_job.user.clone(),
        job: scheduler_id.clone(),
        role: Role::Manager,
        root_cluster: of_job.root_cluster,
        ..Description::default()
    };
    let phase = if is_current && !is_closed && made < total { Phase::Running } else { Phase::Completed };
    // A factory has no exit code, and cannot fail by itself.
    let verdict = (phase == Phase::Completed).then_some(Verdict { state: State::Succeeded, exit_code: None });
    let status = Status {
        phase,
        since: None,
        launches: 0,
        reason: None,
        not_before: None,
        verdict,
        keyword: None,
        last_seen: None,
    };
    let plan = Plan { total, waiting: is_current.then(|| total.saturating_sub(made)), futile: 0, failed: None };
    let submission = Submission {
        description: job.group(progress.clone(), description),
        status: job.group(progress.clone(), status),
        plan: job.group(progress, plan),
        ..Submission::default()
    };
    let key =
        JobKey { job: format!("factory:{}#{scheduler_id}", identity.submission.scheduler), ..identity.key.clone() };
    let submission_key = SubmissionKey { scheduler_id, ..identity.submission.clone() };
    Some(JobFacts { key, submissions: vec![(submission_key, submission)].into() })
}
