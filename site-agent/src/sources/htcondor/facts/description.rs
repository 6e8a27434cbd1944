//! Reads what a job is and who it belongs to, as opposed to what happened to the job.
//!
//! The user, subjects, group, project and VO decide who may see the job, so they are read as ids.

use classad::Value;
use gridscope_schema::facts::{Description, Log, Role, TaskKind, UNKNOWN_USER};

use super::identity::{Identity, read_first_id, read_id, without_domain};
use super::job::{Job, runs_on_submit_host};
use super::{checkpoints, crab, resources, workflow};
use crate::sources::htcondor::attributes::{Attributes, decode_truncated, is_secret};

const MAX_EXTRA_ATTRIBUTES: usize = 100;
/// The maximum length of an extra attribute's name, and of its value.
const MAX_EXTRA_BYTES: usize = 1024;
/// What `condor_q -userlog` prints for a name that an event log does not have.
const UNKNOWN_NAME: &str = "???";

pub fn read(job: &Job, identity: &Identity) -> Description {
    let ad = &job.ad;
    let user = user(job, &identity.key.owner);
    let resubmission = resubmission(ad, identity);
    let is_crab = identity.task_kind == TaskKind::Crab;
    let is_cms = is_crab || identity.task_kind == TaskKind::WmAgent;
    Description {
        task: identity.task_name.clone(),
        task_kind: identity.task_kind,
        job: identity.job_name.clone(),
        role: identity.role,
        user,
        name: ad.first_text(&["JobDescription", "WMAgent_SubTaskName"]).or_else(|| program_name(ad)),
        resubmission,
        is_planned: is_planned(ad, identity),
        reruns_on_failure: reruns_on_failure(ad),
        success_code: ad.int("JobSuccessExitCode").unwrap_or(0),
        is_local: runs_on_submit_host(ad),
        request: resources::next_request(ad),
        group: accounting_group(ad),
        project: read_id(ad, "ProjectName"),
        vo: read_id(ad, "x509UserProxyVOName").or_else(|| is_cms.then(|| "cms".into())),
        subject: read_id(ad, "x509UserProxySubject"),
        token_subject: token_subject(ad),
        partition: ad.first_text(&["BatchQueue", "JobFlavour"]),
        raw_id: None,
        qos: None,
        application: None,
        software: ad.first_text(&["CRAB_JobSW", "CMSSW_Versions"]),
        dataset: ad.first_text(&["DESIRED_CMSDataset", "CRAB_InputData"]),
        logs: logs(ad, identity, resubmission),
        extra: extra_attributes(ad, &job.settings.extra_attributes),
        is_split_automatically: is_crab && crab::is_split_automatically(ad),
        crab_dag: match crab::dag(ad) {
            Some(dag) if is_crab => Some(dag),
            _ => None,
        },
        root_cluster: identity.root_cluster,
        program: ad.text("Cmd").filter(|path| path != UNKNOWN_NAME),
        working_folder: ad.text("Iwd").filter(|path| path != UNKNOWN_NAME),
        workflow: workflow::read(ad),
        retry_of: workflow::retry_of(ad),
    }
}

/// Returns the person behind a job: the owner, or whoever a service account has submitted the job for.
fn user(job: &Job, owner: &String) -> String {
    let user = if job.settings.service_accounts.contains(owner)
        && let Some(person) = read_first_id(&job.ad, &["CRAB_UserHN", "CMS_SubmissionUser", "AcctGroupUser"])
    {
        without_domain(person)
    } else {
        owner.clone()
    };
    if user == UNKNOWN_NAME { UNKNOWN_USER.into() } else { user }
}

/// Returns the workflow manager's count of the job's earlier submissions.
fn resubmission(ad: &Attributes, identity: &Identity) -> Option<u32> {
    match identity.task_kind {
        TaskKind::Crab if identity.role != Role::Manager => ad.count("CRAB_Retry"),
        TaskKind::WmAgent if ad.has("WMAgent_JobID") => ad.count("CMS_JobRetryCount"),
        TaskKind::Dag => ad.count("DAGManNodeRetry"),
        _ => None,
    }
}

/// Returns whether the job counts towards a manager's plan. A DAG node counts once, however many jobs the node has.
fn is_planned(ad: &Attributes, identity: &Identity) -> bool {
    match identity.task_kind {
        TaskKind::Dag => ad.has("DAGNodeName") && identity.number.proc == 0,
        TaskKind::Crab => identity.role != Role::Manager,
        _ => identity.is_from_factory,
    }
}

fn reruns_on_failure(ad: &Attributes) -> bool {
    ad.has("JobMaxRetries")
        || (ad.mentions("OnExitRemove", "Exit") && !checkpoints::requeues_to_continue(ad))
        || ad.mentions("OnExitHold", "Exit")
}

fn program_name(ad: &Attributes) -> Option<String> {
    let path = ad.text("Cmd").filter(|path| path != UNKNOWN_NAME)?;
    path.rsplit(['/', '\\']).next().map(str::to_owned)
}

/// Returns `AcctGroup`, or else the group in `AccountingGroup`, which is `group.user@domain`.
fn accounting_group(ad: &Attributes) -> Option<String> {
    if let Some(group) = read_id(ad, "AcctGroup") {
        return Some(group);
    }
    let group_and_user = without_domain(read_id(ad, "AccountingGroup")?);
    let (group, _user) = group_and_user.rsplit_once('.')?;
    Some(group.into())
}

fn token_subject(ad: &Attributes) -> Option<String> {
    let issuer = read_id(ad, "AuthTokenIssuer");
    let subject = read_id(ad, "AuthTokenSubject");
    Some(format!("{},{}", issuer?, subject?))
}

/// Returns the paths and addresses of the job's logs.
fn logs(ad: &Attributes, identity: &Identity, retry: Option<u32>) -> Vec<Log> {
    let working_folder = ad.text("Iwd");
    let mut logs = Vec::new();
    for (kind, attribute) in [("stdout", "Out"), ("stderr", "Err"), ("events", "UserLog")] {
        let Some(path) = ad.text(attribute).filter(|path| path != "/dev/null" && !path.contains("://")) else {
            continue;
        };
        let location = match &working_folder {
            Some(folder) if !path.starts_with('/') => format!("{folder}/{path}"),
            _ => path,
        };
        logs.push(Log { kind: kind.into(), location });
    }

    // DAGMan's useful log is not in its ad, but lies beside its event log.
    let is_manager = identity.role == Role::Manager;
    if is_manager && let Some(stem) = logs.last().and_then(|events| events.location.strip_suffix(".dagman.log")) {
        logs = vec![Log { kind: "dagman".into(), location: format!("{stem}.dagman.out") }];
    }
    if identity.task_kind == TaskKind::Crab {
        if is_manager {
            logs.extend(crab::task_link(ad));
        } else {
            logs.extend(crab::job_links(ad, &identity.job_name, retry));
        }
    }
    logs
}

/// Returns the names and values of the attributes that match the `extra_attributes` setting.
fn extra_attributes(ad: &Attributes, patterns: &[String]) -> Vec<(String, String)> {
    if patterns.is_empty() {
        return Vec::new();
    }
    let is_allowed = |name: &&[u8]| patterns.iter().any(|pattern| matches_pattern(name, pattern)) && !is_secret(name);
    let mut names: Vec<&[u8]> = ad.ad.iter().map(|(name, _)| name).filter(is_allowed).collect();
    names.sort();
    names.into_iter().filter_map(|name| extra_attribute(ad, name)).take(MAX_EXTRA_ATTRIBUTES).collect()
}

/// Compares an attribute name with a pattern that may end in `*`, ignoring case.
fn matches_pattern(name: &[u8], pattern: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(prefix) => name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes())),
        None => name.eq_ignore_ascii_case(pattern.as_bytes()),
    }
}

fn extra_attribute(ad: &Attributes, name: &[u8]) -> Option<(String, String)> {
    // The name is not decoded, because decoding could turn a name that passed `is_secret` into a secret's name.
    let name = std::str::from_utf8(name).ok().filter(|name| name.len() <= MAX_EXTRA_BYTES)?;
    let value = ad.value(name);
    if matches!(value, Value::Undefined | Value::Error) {
        return None;
    }
    let mut text = Vec::new();
    if name.to_ascii_lowercase().ends_with("reason") {
        text = ad.reason(name)?.into_bytes();
    } else {
        value.write_to(&mut text);
    }
    Some((name.into(), decode_truncated(&text, MAX_EXTRA_BYTES)))
}
