//! CRAB's policies: its limits, and which jobs it retries or removes.

/// The task worker's account, which owns every CRAB job.
pub const ACCOUNT: &str = "crabtw";
pub const MAX_RETRIES: usize = 2;
pub const MAX_WALL_SECONDS: i64 = 2750 * 60;
/// The removal reason of a job whose task was killed.
pub const KILL_REASON: &str = "Python-initiated action";

/// Returns the most memory that a job with this many cores may request.
pub fn max_mib(cores: u32) -> u32 {
    (2500 * cores).max(3000)
}

/// Whether the post-job treats the exit code as a fault of the site, and retries the job.
pub fn is_recoverable(exit_code: i64) -> bool {
    matches!(exit_code, 8021 | 8028 | 10034 | 60307 | 60311)
}

/// Returns the removal reason, if the exit code stands for a job that CRAB's own policy has removed.
pub fn removal_reason(exit_code: i64) -> Option<&'static str> {
    match exit_code {
        50660 => Some("Removed due to memory use"),
        50664 => Some("Removed due to wall clock limit"),
        _ => None,
    }
}
