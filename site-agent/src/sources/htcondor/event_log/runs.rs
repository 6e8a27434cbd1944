//! Turns a job's launches into runs.
//!
//! A run starts at its execute event, and not at the transfer of its input. `*.nodes.log` has no transfer events, and a
//! run must have the same key in every log.

use std::net::IpAddr;

use gridscope_schema::UnixSeconds;
use gridscope_schema::facts::{
    Checkpoints, Exit, GpuUsage, GrantedResources, Placement, Resources, Run, RunOutcome, RunUsage, Site, UNKNOWN_START,
};
use gridscope_schema::merge::MergeMap;

use super::event::{ResourceTable, scaled};
use super::facts::Versions;
use super::replay::{Ending, History, Launch};
use crate::sources::htcondor::facts::resources::is_default_memory;
use crate::sources::htcondor::facts::site::{host_name, own_site};
use crate::sources::htcondor::facts::{CANNOT_START_CODES, RESTART_EXIT_CODE};
use crate::sources::settings::HtcondorSettings;

/// The CPU time that the resource table must imply before a reported time of zero counts as missing.
const MIN_IMPLIED_CPU_SECONDS: f64 = 10.0;

pub struct RunReader<'a> {
    pub history: &'a History<'a>,
    pub scheduler: &'a str,
    pub settings: &'a HtcondorSettings,
    pub versions: &'a Versions,
}

impl RunReader<'_> {
    pub fn runs(&self) -> MergeMap<UnixSeconds, Run> {
        let launches = &self.history.launches;
        let has_checkpoints = launches.iter().any(|launch| launch.checkpointed_at.is_some());
        let last_requesting = launches.iter().rfind(|launch| requested_table(launch).is_some());
        let mut runs = MergeMap::default();
        let mut saved_seconds: i64 = 0;
        let mut previous_start = UNKNOWN_START;
        for (index, launch) in launches.iter().enumerate() {
            // A launch that may yet execute has no key so far. The job's status shows that the job is running.
            if !launch.has_executed && launch.ending.is_none() {
                continue;
            }
            let known_start = start_of(launch);
            let mut start = known_start.unwrap_or(if launches.len() == 1 { UNKNOWN_START } else { launch.began });
            // Two runs that start in one second need two keys.
            if launch.has_executed && start != UNKNOWN_START {
                start += i64::from(start == previous_start);
                previous_start = start;
            }
            let wall_seconds = launch.ending.and(known_start).map(|_| (launch.last_time - start).max(0));
            let mut run = self.run(launch, index, wall_seconds, last_requesting);

            // The total counts the whole of a run that exited by itself, as HTCondor's own total does.
            if requeued_to_continue(launch) {
                run.checkpoints = self.versions.of_run(launch, Checkpoints { saved_seconds: 0, ends_run: true });
            }
            if launch.exit().is_some() {
                saved_seconds += wall_seconds.unwrap_or(0);
            } else if has_checkpoints && launch.has_executed && wall_seconds.is_some() {
                saved_seconds += launch.checkpointed_at.map_or(0, |at| (at - start).max(0));
                run.checkpoints = self.versions.of_run(launch, Checkpoints { saved_seconds, ends_run: false });
            }
            runs.add(start, run);
        }
        runs
    }

    fn run(&self, launch: &Launch, index: usize, wall_seconds: Option<i64>, last_requesting: Option<&Launch>) -> Run {
        let versions = self.versions;
        let placement = Some(self.placement(launch)).filter(|placement| *placement != Placement::default());
        Run {
            placement: placement.and_then(|placement| versions.of_run(launch, placement)),
            request: self.request(launch, last_requesting).and_then(|request| versions.of_run(launch, request)),
            granted: granted(launch).and_then(|granted| versions.of_run(launch, granted)),
            usage: versions.of_run(launch, usage(launch, index, wall_seconds)),
            outcome: launch.ending.and_then(|_| versions.of_run(launch, outcome(launch))),
            gpu_usage: gpu_usage(launch).and_then(|usage| versions.of_run(launch, usage)),
            ..Run::default()
        }
    }

    fn placement(&self, launch: &Launch) -> Placement {
        let slot = launch.slot;
        let error_slot_name = || launch.error?.slot_name.as_deref();
        let slot_name = slot.and_then(|slot| slot.name.as_deref()).or_else(error_slot_name);
        let daemon_host = slot.and_then(|slot| slot.host.as_deref()).or(launch.transfer_host);
        let host = slot_name.map(host_name).or_else(|| daemon_host.map(Into::into));

        let named_site = slot.and_then(|slot| slot.site.as_deref()).or(launch.site);
        let is_glidein = slot_name.is_some_and(|name| name.contains("glidein_"));
        let is_own = !is_glidein && host.as_deref().is_some_and(|host| is_in_same_domain(host, self.scheduler));
        let site = named_site.map(|name| Site::Named(name.into())).or_else(|| is_own.then(|| own_site(self.settings)));
        Placement { site, host }
    }

    /// Returns what the launch requested. Only a resource table states a request, and many launches have no table.
    fn request(&self, launch: &Launch, last_requesting: Option<&Launch>) -> Option<Resources> {
        if let Some(request) = stated_request(launch) {
            return Some(request);
        }
        let other = last_requesting?;
        let request = stated_request(other)?;
        // A request for memory or disk is often raised between runs, mostly while the job is held.
        let is_unchanged = match launch.slot.and_then(|slot| slot.memory_megabytes) {
            Some(megabytes) => requested_table(other)?.memory_megabytes.allocated == Some(megabytes),
            None => self.history.holds.is_empty(),
        };
        Some(if is_unchanged { request } else { Resources { memory_bytes: None, disk_bytes: None, ..request } })
    }
}

fn start_of(launch: &Launch) -> Option<UnixSeconds> {
    if !launch.has_executed {
        return Some(launch.began);
    }
    let execute_seconds = || scaled(launch.report?.resources.execute_seconds, 1);
    launch.executed_at.or_else(|| Some(launch.last_time - execute_seconds()?).filter(|start| *start > 0))
}

/// Whether two hosts are one, or have names in one domain. A log does not show whether a job has flocked to another
/// pool, so only such a machine counts as the pool's own.
fn is_in_same_domain(host: &str, submit_host: &str) -> bool {
    fn domain(name: &str) -> Option<&str> {
        name.split_once('.').filter(|_| name.parse::<IpAddr>().is_err()).map(|(_, domain)| domain)
    }
    host == submit_host || domain(host).is_some_and(|host_domain| domain(submit_host) == Some(host_domain))
}

fn requested_table<'a>(launch: &Launch<'a>) -> Option<&'a ResourceTable> {
    let table = &launch.report?.resources;
    table.cpus.requested.or(table.memory_megabytes.requested).map(|_| table)
}

/// Turns a number of cores or GPUs on each machine into a count for all of the launch's machines.
fn total_count(per_machine: Option<f64>, launch: &Launch) -> Option<u32> {
    let count = u32::try_from(scaled(per_machine.map(f64::ceil), 1)?).ok()?;
    count.checked_mul(launch.parallel_machines.max(1))
}

pub fn stated_request(launch: &Launch) -> Option<Resources> {
    let table = requested_table(launch)?;
    // The table has a row for GPUs whenever the slot has any.
    let has_no_gpus = table.gpus.allocated.is_none_or(|gpus| gpus == 0.0);
    let [requested_memory, allocated_memory] = [table.memory_megabytes.requested, table.memory_megabytes.allocated]
        .map(|megabytes| scaled(megabytes, 1 << 20));
    let is_default = requested_memory.is_some_and(is_default_memory);
    Some(Resources {
        cpus: total_count(table.cpus.requested, launch).map(|cpus| cpus.max(1)),
        gpus: total_count(table.gpus.requested, launch).or(has_no_gpus.then_some(0)),
        memory_bytes: allocated_memory.filter(|_| is_default).or(requested_memory),
        disk_bytes: scaled(table.disk_kilobytes.requested, 1 << 10),
        nodes: Some(launch.parallel_machines.max(1)),
        ..Resources::default()
    })
}

fn granted(launch: &Launch) -> Option<GrantedResources> {
    let table = launch.report.map(|report| report.resources).unwrap_or_default();
    let cpus = launch.slot.and_then(|slot| slot.cpus).or(table.cpus.allocated);
    let gpus = launch.slot.and_then(|slot| slot.gpus).or(table.gpus.allocated);
    let granted =
        GrantedResources { cpus: total_count(cpus, launch).filter(|cpus| *cpus > 0), gpus: total_count(gpus, launch) };
    (granted != GrantedResources::default()).then_some(granted)
}

fn usage(launch: &Launch, index: usize, wall_seconds: Option<i64>) -> RunUsage {
    let mut usage = RunUsage {
        launch: u32::try_from(index + 1).unwrap_or(u32::MAX),
        executed: launch.has_executed,
        wall_seconds,
        is_wall_time_final: launch.ending.is_some(),
        ended_unobserved: launch.ending == Some(Ending::Unobserved),
        ..RunUsage::default()
    };
    // The table of a launch that did not execute has an earlier run's usage.
    if launch.has_executed {
        let table = launch.report.map(|report| report.resources).unwrap_or_default();
        let memory_bytes = scaled(table.memory_megabytes.used, 1 << 20).max(launch.peak_memory_bytes);
        usage.memory_bytes = memory_bytes.filter(|bytes| *bytes > 0);
        usage.disk_bytes = scaled(table.disk_kilobytes.used, 1 << 10);
        usage.cpu_millis = cpu_seconds(launch, wall_seconds).and_then(|seconds| seconds.checked_mul(1000));
    }
    usage
}

/// Returns the run's CPU time. HTCondor also writes zero when it has no measurement.
fn cpu_seconds(launch: &Launch, wall_seconds: Option<i64>) -> Option<i64> {
    let report = launch.report?;
    let implied_seconds = report.resources.cpus.used.unwrap_or(0.0) * wall_seconds.unwrap_or(0) as f64;
    let may_be_unmeasured = report.exit.is_none()
        || launch.slot.is_some_and(|slot| slot.is_schedd)
        || implied_seconds >= MIN_IMPLIED_CPU_SECONDS;
    report.cpu_seconds.filter(|seconds| *seconds > 0 || !may_be_unmeasured)
}

fn gpu_usage(launch: &Launch) -> Option<GpuUsage> {
    let table = launch.report.filter(|_| launch.has_executed)?.resources;
    let usage = GpuUsage {
        busy_permille: scaled(table.gpus.used, 1000).and_then(|permille| permille.try_into().ok()),
        memory_bytes: scaled(table.gpu_memory_megabytes, 1 << 20),
    };
    (usage != GpuUsage::default()).then_some(usage)
}

fn outcome(launch: &Launch) -> RunOutcome {
    let stop_code = launch.stop_cause.as_ref().and_then(|cause| cause.code);
    RunOutcome {
        exit: launch.exit(),
        stop_cause: launch.stop_cause.clone(),
        false_start: stop_code.is_some_and(|code| CANNOT_START_CODES.contains(&code)),
        exit_code_is_ambiguous: false,
    }
}

/// Whether the program saved its work and exited, and its `on_exit_remove` requeued it by that exit code.
pub fn requeued_to_continue(launch: &Launch) -> bool {
    let names_restart_code = |reason: &str| {
        let mut numbers = reason.split(|character: char| !character.is_ascii_digit());
        reason.contains("OnExitRemove")
            && !reason.contains("JobMaxRetries")
            && numbers.any(|number| number.parse() == Ok(RESTART_EXIT_CODE))
    };
    launch.exit() == Some(Exit::Code(RESTART_EXIT_CODE))
        && launch.report.and_then(|report| report.cause.reason.as_deref()).is_some_and(names_restart_code)
}
