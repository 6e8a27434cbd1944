//! Selects the samples on a host that belong to one job, and summarises them into the job's footprint.

mod allocation;
mod footprint;
#[cfg(test)]
mod tests;
mod units;

pub use self::allocation::{AFTERMATH_SECONDS, Allotment};
pub use self::footprint::FootprintBuilder;
pub use self::units::units_of;
