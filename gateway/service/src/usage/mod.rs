//! What was used and what was wasted, over time.

pub(crate) mod coverage;
mod emissions;
mod intervals;
mod report;
pub mod timeline;

pub use self::intervals::{Interval, Intervals, time_zone};
pub use self::report::{Usage, UsageReport, UsageRow, report};
pub(crate) use self::report::{extent, report_in, totals_scope};
