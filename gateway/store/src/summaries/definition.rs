//! The summaries that each block has.
//!
//! One summary by all fields would be as large as the rows, so there are several narrow ones. A query reads the first
//! summary in [`ALL`] that has its fields, so smaller summaries come first. Stored keys include a hash of this list,
//! so after a change here the summaries are computed again.

use std::sync::LazyLock;

use gridscope_schema::field::Field::{self, *};

use crate::query::Metric::{self, Count, Max, Min, Sum};

#[derive(Debug, PartialEq, Eq)]
pub enum Amounts {
    /// The number of rows, and then these metrics.
    Metrics(Vec<Metric>),
    /// The amounts of [`crate::query::UsageTotals`].
    Usage,
    /// The same for each hour. The start of the hour follows the other keys.
    HourlyUsage,
}

#[derive(Debug)]
pub struct Definition {
    pub name: &'static str,
    pub keys: &'static [Field],
    pub amounts: Amounts,
    /// Whether the summary can have nearly as many cells as its block has rows. Only short blocks get such a summary.
    pub is_large: bool,
}

impl Definition {
    pub fn key_position(&self, field: Field) -> Option<usize> {
        self.keys.iter().position(|key| *key == field)
    }
}

/// The fields of which each block knows the count, the minimum and the maximum. A filter on such a field needs no key
/// if it accepts all of a block's rows, or none.
pub const BOUNDED_FIELDS: [Field; 16] = [
    FinishedHour,
    Submitted,
    Begins,
    Started,
    Ended,
    Updated,
    Until,
    Timestamp,
    HoldTime,
    RunStart,
    RunEnd,
    FalseStart,
    FalseStartSeconds,
    IsOpen,
    IsImplausible,
    HasImpossibleRun,
];

/// The name of the summary with the count, the minimum and the maximum of each of [`BOUNDED_FIELDS`].
pub const BOUNDS: &str = "bounds";

const ACCOUNT_KEYS: &[Field] = &[Origin, Scheduler, User, Group, Project, Vo, Partition, Qos, Application, Role, State];
const ACCOUNT_ROW_KEYS: &[Field] =
    &[Table, IsLast, Origin, Scheduler, User, Group, Project, Vo, Partition, Role, State];
const SITE_KEYS: &[Field] = &[Site, Vo, Role, State];
/// A site admin's scope needs the origin, and the search for payloads needs the flag too.
const SITE_AND_ORIGIN_KEYS: &[Field] = &[Site, Origin, IsOnOwnMachines, Vo, Role, State];

pub static ALL: LazyLock<Vec<Definition>> = LazyLock::new(|| {
    let bounds = BOUNDED_FIELDS.map(|field| [Count(field), Min(field), Max(field)]);
    let times = [Min(Begins), Min(WaitStart), Min(RunStart), Min(FalseStart), Max(Updated), Max(Until)];
    let sums = [Sum(Succeeded), Sum(Failed), Sum(CoreSeconds), Sum(RatedCpuMillis), Sum(RatedCoreMillis)];
    let times_and_sums = [&times[..], &sums].concat();
    let counts = |name, keys, metrics: &[Metric]| Definition {
        name,
        keys,
        amounts: Amounts::Metrics(metrics.into()),
        is_large: false,
    };
    let outcomes = |name, keys, metrics: &[Metric]| Definition { is_large: true, ..counts(name, keys, metrics) };
    let usage = |name, keys| Definition { name, keys, amounts: Amounts::Usage, is_large: false };
    let hourly_usage = |name, keys| Definition { name, keys, amounts: Amounts::HourlyUsage, is_large: true };
    vec![
        counts(BOUNDS, &[], bounds.as_flattened()),
        counts("schedulers", &[Table, IsLast, Origin, Scheduler, Partition, Role, State], &times_and_sums),
        counts("sites", &[Table, IsLast, Site, Vo, Role, State], &times_and_sums),
        counts("accounts", ACCOUNT_ROW_KEYS, &times_and_sums),
        counts("schedulers-at-sites", &[Table, IsLast, Site, Origin, Scheduler, Role], &[Max(Updated)]),
        counts("sizes", &[Table, IsLast, Cpus, Gpus, Nodes], &[]),
        counts("hosts", &[Table, Site, Host], &[Max(Updated)]),
        outcomes("host-outcomes", &[Table, Role, State, Blame, Site, Host], &[Sum(Succeeded)]),
        outcomes(
            "site-outcomes",
            &[Table, Role, State, Blame, Site, User, TaskId, TaskKind],
            &[Sum(Succeeded), Sum(RatedCpuMillis), Sum(RatedCoreMillis)],
        ),
        usage("site-usage", SITE_KEYS),
        usage("account-usage", ACCOUNT_KEYS),
        usage("site-and-origin-usage", SITE_AND_ORIGIN_KEYS),
        hourly_usage("hourly-site-usage", SITE_KEYS),
        hourly_usage("hourly-account-usage", ACCOUNT_KEYS),
        hourly_usage("hourly-site-and-origin-usage", SITE_AND_ORIGIN_KEYS),
    ]
});

#[cfg(test)]
mod tests {
    use super::*;
    use crate::query::{Aggregation, Filter};
    use crate::validation::check_aggregation;

    #[test]
    fn every_key_can_be_grouped_by() {
        for definition in ALL.iter() {
            assert_eq!(check_aggregation(&Aggregation::new(Filter::EVERYTHING, definition.keys, &[])), Ok(()));
        }
    }
}
