//! Formats and rounds amounts of a resource. Memory and disk are in bytes, and time is in seconds.

use gridscope_runtime::format::{bytes, counted, duration};
use gridscope_schema::batch::Resource;

pub(super) const MIB: i64 = 1 << 20;
const MIN_INCREASE_BYTES: i64 = 512 * MIB;
/// Larger amounts are clamped to this value before a margin is added, which prevents an overflow.
const MAX_AMOUNT: i64 = 1 << 55;

pub(crate) fn format_amount(resource: Resource, amount: i64) -> String {
    match resource {
        Resource::Memory | Resource::Disk => bytes(amount as f64),
        Resource::Time => duration(amount),
        Resource::Cpus => counted(amount as u64, "core"),
        Resource::Gpus => counted(amount as u64, "GPU"),
    }
}

/// Returns a round request that leaves some room above a measured peak.
pub(super) fn with_margin(resource: Resource, peak: i64) -> i64 {
    let percent = if resource == Resource::Time { 150 } else { 120 };
    scale_and_round_up(resource, peak, percent)
}

/// Returns a round request for a job that was killed at `reached`.
///
/// A kill shows only a lower bound. The request therefore doubles, which covers four times the amount within two tries.
/// A small request grows by more, as the extra costs little.
pub(crate) fn with_margin_after_kill(resource: Resource, reached: i64) -> i64 {
    let doubled = scale_and_round_up(resource, reached, 200);
    if resource == Resource::Time {
        return doubled;
    }
    doubled.max(scale_and_round_up(resource, reached.saturating_add(MIN_INCREASE_BYTES), 100))
}

fn scale_and_round_up(resource: Resource, amount: i64, percent: u64) -> i64 {
    let step = match resource {
        Resource::Time if amount < 7200 => 300,
        Resource::Time => 1800,
        _ => 128 * MIB as u64,
    };
    let scaled = (amount.clamp(1, MAX_AMOUNT) as u64 * percent).div_ceil(100);
    scaled.next_multiple_of(step) as i64
}
