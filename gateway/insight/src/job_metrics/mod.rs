//! Selects the samples on a host that belong to one job, and summarises them into the job's footprint.

mod allocation;
mod footprint;
#[cfg(test)]
mod tests;
mod units;

pub use self::allocation::{Allocation, END_GRACE_SECONDS, shareable_series};
pub use self::footprint::FootprintBuilder;
pub use self::units::unit_series;
