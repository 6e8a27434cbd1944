//! The roles of jobs that pass through HTCondor's job router, as on a compute element.
//!
//! The job that arrives, its routed copy and the batch system's job are all one pilot, which must count only once.

use gridscope_schema::facts::Role;

use super::job::runs_on_submit_host;
use crate::sources::htcondor::attributes::Attributes;

/// Returns the role that routing gives a job, if any.
pub fn role(ad: &Attributes) -> Option<Role> {
    if ad.has("RoutedToJobId") && !has_run_here(ad) {
        Some(Role::Forwarded)
    } else if ad.has("RoutedFromJobId") && ad.mentions("RoutedBy", "htcondor-ce") {
        Some(Role::Pilot)
    } else {
        None
    }
}

/// Returns whether this schedd gave the job its current or last run.
///
/// Such a job is never hidden as forwarded, because any user can write the router's attributes. The router copies the
/// counters, dates and usage of the routed copy back to the original job, but neither the machine nor the lease.
pub fn has_run_here(ad: &Attributes) -> bool {
    let was_routed_since_last_lease = ad
        .date("LastJobLeaseRenewal")
        .is_some_and(|renewal| Some(renewal) < ad.date("JobCurrentStartDate") && ad.has("Managed"));
    let has_machine = ad.has("RemoteHost") || (ad.has("LastRemoteHost") && !was_routed_since_last_lease);
    (has_machine && ad.count("NumShadowStarts") != Some(0)) || runs_on_submit_host(ad)
}
