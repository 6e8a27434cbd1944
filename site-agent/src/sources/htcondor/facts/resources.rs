//! Reads the resources that a job requests, and the resources that its slot provided.

use gridscope_schema::facts::{GrantedResources, Resources};

use super::job::universe;
use crate::sources::htcondor::attributes::Attributes;

/// A size that a job requests.
struct Size {
    request_attribute: &'static str,
    /// The attribute that holds how much the slot provided.
    provisioned_attribute: &'static str,
    unit_bytes: i64,
}

const MEMORY: Size =
    Size { request_attribute: "RequestMemory", provisioned_attribute: "MemoryProvisioned", unit_bytes: 1 << 20 };
const DISK: Size =
    Size { request_attribute: "RequestDisk", provisioned_attribute: "DiskProvisioned", unit_bytes: 1 << 10 };

/// The attributes that limit a job's wall time, in order of preference, each with its unit in seconds.
const TIME_LIMITS: [(&str, i64); 6] = [
    // CRAB removes a job after this time. `MaxWallTimeMins` only selects the slot, and is tuned while the job waits.
    ("MaxWallTimeMinsRun", 60),
    ("MaxWallTimeMins", 60),
    ("MaxRuntime", 1),
    ("AllowedExecuteDuration", 1),
    ("AllowedJobDuration", 1),
    ("JOB_EXPECTED_MAX_LIFETIME", 1),
];

/// Returns what the job's next run will request.
pub fn next_request(ad: &Attributes) -> Resources {
    request(ad, requested_cpus(ad), |size| ad.amount(size.request_attribute, size.unit_bytes))
}

/// Returns what the current or last run requested.
///
/// A request that is an expression may by now give the value for the next run, so what the slot provided is preferred.
pub fn run_request(ad: &Attributes) -> Resources {
    let provisioned_cpus = if ad.is_literal("RequestCpus") { None } else { ad.count("CpusProvisioned") };
    let cpus = provisioned_cpus.or_else(|| requested_cpus(ad)).or_else(|| ad.count("MachineAttrCpus0"));
    request(ad, cpus, |size| {
        let requested = ad.amount(size.request_attribute, size.unit_bytes);
        let is_default = size.request_attribute == MEMORY.request_attribute && requested.is_some_and(is_default_memory);
        let provisioned = || ad.amount(size.provisioned_attribute, size.unit_bytes);
        if is_default || !ad.is_literal(size.request_attribute) { provisioned().or(requested) } else { requested }
    })
}

/// Whether a request is so small that it must come from HTCondor's default expression, which starts at the size of the
/// executable. Epochs and event logs have only the expression's value. The slot's memory is then the limit.
pub fn is_default_memory(bytes: i64) -> bool {
    bytes < 8 << 20
}

fn request(ad: &Attributes, cpus_per_machine: Option<u32>, read_bytes: impl Fn(&Size) -> Option<i64>) -> Resources {
    let machines = machine_count(ad);
    let gpus_per_machine =
        if ad.has("RequestGPUs") { ad.count("RequestGPUs") } else { has_all_requests(ad).then_some(0) };
    Resources {
        cpus: cpus_per_machine.and_then(|cpus| cpus.checked_mul(machines)),
        gpus: gpus_per_machine.and_then(|gpus| gpus.checked_mul(machines)),
        nodes: Some(machines),
        memory_bytes: read_bytes(&MEMORY),
        disk_bytes: read_bytes(&DISK),
        wall_seconds: time_limit_seconds(ad),
        requested_cpus: None,
        memory_per: None,
        billing: None,
    }
}

/// Returns the cores and GPUs of the last slot. A static slot or a site's rounding can give more than was requested.
pub fn granted(ad: &Attributes) -> Option<GrantedResources> {
    let cpus = ad.count("CpusProvisioned").or_else(|| static_slot_cpus(ad)).filter(|cpus| *cpus > 0);
    let on_all_machines = |per_machine: Option<u32>| per_machine?.checked_mul(machine_count(ad));
    let granted = GrantedResources { cpus: on_all_machines(cpus), gpus: on_all_machines(ad.count("GPUsProvisioned")) };
    (granted != GrantedResources::default()).then_some(granted)
}

/// Returns the cores that the ad recorded at the match, if the slot was static.
///
/// For a dynamic slot, such as `slot1_7`, the recorded attributes may be those of the partitionable slot.
fn static_slot_cpus(ad: &Attributes) -> Option<u32> {
    let cpus = ad.count("MachineAttrCpus0")?;
    if !ad.is_literal("RequestCpus") {
        return None;
    }
    let slot = ad.first_text(&["RemoteHost", "LastRemoteHost"])?;
    let (slot_name, _host) = slot.split_once('@')?;
    (!slot_name.contains('_')).then_some(cpus)
}

/// Returns whether the ad has every request that the job made. A projection or an ad from an event log does not.
fn has_all_requests(ad: &Attributes) -> bool {
    ad.has("RequestCpus") || ad.has("Requirements")
}

fn requested_cpus(ad: &Attributes) -> Option<u32> {
    if ad.has("RequestCpus") {
        ad.count("RequestCpus").map(|cpus| cpus.max(1))
    } else {
        has_all_requests(ad).then_some(1)
    }
}

/// Returns the number of machines that the job needs. In the parallel universe, a request applies to each machine.
fn machine_count(ad: &Attributes) -> u32 {
    if ad.int("JobUniverse") == Some(universe::PARALLEL) { ad.count("MaxHosts").unwrap_or(1).max(1) } else { 1 }
}

fn time_limit_seconds(ad: &Attributes) -> Option<i64> {
    let seconds = TIME_LIMITS.iter().find_map(|(name, unit_seconds)| ad.amount(name, *unit_seconds))?;
    (seconds > 0).then_some(seconds)
}
