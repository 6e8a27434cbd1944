//! Reads tables of attempts' outcomes. A name becomes a number that is the same in all tables, so that no text is
//! compared or copied for each group.

use std::str::FromStr;

use gridscope_insight::health::AttemptCounts;
use gridscope_schema::catalogue::Blame;
use gridscope_schema::facts::TaskKind;
use gridscope_schema::field::Field;
use gridscope_store::query::Metric;
use gridscope_store::table::GroupTable;

/// The names in some tables. Each list is sorted, and a name's number is its position.
pub(super) struct Names<'a> {
    pub sites: Vec<&'a str>,
    pub hosts: Vec<&'a str>,
    pub tasks: Vec<&'a str>,
    users: Vec<&'a str>,
}

impl<'a> Names<'a> {
    pub fn of(tables: impl IntoIterator<Item = &'a GroupTable> + Clone) -> Names<'a> {
        let names_of = |field| {
            let values =
                tables.clone().into_iter().filter_map(|table| table.find_key(field)).flat_map(|key| &key.values);
            let mut names: Vec<&str> = values.filter_map(|value| value.as_ref()?.text()).collect();
            names.sort_unstable();
            names.dedup();
            names
        };
        let [sites, hosts, tasks, users] = [Field::Site, Field::Host, Field::TaskId, Field::User].map(names_of);
        Names { sites, hosts, tasks, users }
    }
}

/// One group. What the table is not grouped by is `None`, and a metric that it lacks is 0.
#[derive(Clone, Copy)]
pub(super) struct Outcome {
    pub site: u32,
    pub user: u32,
    pub host: Option<u32>,
    pub task: Option<u32>,
    pub task_kind: Option<TaskKind>,
    pub counts: AttemptCounts,
    pub cpu_millis: f64,
    pub core_millis: f64,
}

/// A part of the key, with each of its values converted once.
struct Converted<'a, T> {
    /// Empty if the table is not grouped by the field.
    codes: &'a [u32],
    values: Vec<Option<T>>,
}

impl<'a, T: Copy> Converted<'a, T> {
    fn new(table: &'a GroupTable, field: Field, convert: impl Fn(&str) -> Option<T>) -> Self {
        let Some(key) = table.find_key(field) else { return Converted { codes: &[], values: Vec::new() } };
        Converted {
            codes: &key.codes,
            values: key.values.iter().map(|value| convert(value.as_ref()?.text()?)).collect(),
        }
    }

    fn get(&self, group: usize) -> Option<T> {
        self.values[*self.codes.get(group)? as usize]
    }
}

fn numbered<'a>(table: &'a GroupTable, field: Field, names: &[&str]) -> Converted<'a, u32> {
    Converted::new(table, field, |name| names.binary_search(&name).ok().map(|position| position as u32))
}

fn parsed<T: FromStr + Copy>(table: &GroupTable, field: Field) -> Converted<'_, T> {
    Converted::new(table, field, |name| name.parse().ok())
}

/// Returns the groups of a table that is grouped by site and blame, and has the number of successes.
pub(super) fn read<'a>(table: &'a GroupTable, names: &Names) -> impl Iterator<Item = Outcome> + use<'a> {
    let sites = numbered(table, Field::Site, &names.sites);
    let users = numbered(table, Field::User, &names.users);
    let hosts = numbered(table, Field::Host, &names.hosts);
    let tasks = numbered(table, Field::TaskId, &names.tasks);
    let task_kinds = parsed::<TaskKind>(table, Field::TaskKind);
    let blames = parsed::<Blame>(table, Field::Blame);
    let [successes, cpu_millis, core_millis] = [Field::Succeeded, Field::RatedCpuMillis, Field::RatedCoreMillis]
        .map(|field| table.find_metric(Metric::Sum(field)).unwrap_or_default());

    table.counts.iter().enumerate().filter_map(move |(group, count)| {
        let sum = |values: &[Option<f64>]| values.get(group).copied().flatten().unwrap_or(0.0);
        let mut counts = AttemptCounts::default();
        counts.succeeded = sum(successes) as u64;
        counts.add_failures(blames.get(group), count - counts.succeeded);
        Some(Outcome {
            site: sites.get(group)?,
            user: users.get(group).unwrap_or(u32::MAX),
            host: hosts.get(group),
            task: tasks.get(group),
            task_kind: task_kinds.get(group),
            counts,
            cpu_millis: sum(cpu_millis),
            core_millis: sum(core_millis),
        })
    })
}
