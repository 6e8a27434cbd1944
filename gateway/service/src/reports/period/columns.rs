//! The columns of a period report's tables of usage.

use gridscope_report::table::TableBuilder;
use gridscope_schema::field::Field;

use crate::jobs::groups::GroupKey;
use crate::usage::Usage;

/// The fields by which a report can divide usage, with their columns' headings.
pub(super) const KEYS: [(Field, &str); 10] = [
    (Field::Site, "Site"),
    (Field::Vo, "VO"),
    (Field::Project, "Project"),
    (Field::Group, "Group"),
    (Field::Partition, "Partition"),
    (Field::Qos, "QOS"),
    (Field::Application, "Application"),
    (Field::User, "User"),
    (Field::Origin, "Origin"),
    (Field::Scheduler, "Scheduler"),
];

pub(super) fn heading(field: Field) -> Option<&'static str> {
    KEYS.iter().find(|(key, _)| *key == field).map(|(_, heading)| *heading)
}

/// Returns a heading as it is written within a sentence.
pub(super) fn in_sentence(heading: &str) -> String {
    if heading == heading.to_uppercase() { heading.into() } else { heading.to_lowercase() }
}

pub(super) fn value_of(key: &GroupKey, field: Field) -> Option<&str> {
    let value = match field {
        Field::Site => &key.site,
        Field::Vo => &key.vo,
        Field::Project => &key.project,
        Field::Group => &key.group,
        Field::Partition => &key.partition,
        Field::Qos => &key.qos,
        Field::Application => &key.application,
        Field::User => &key.user,
        Field::Origin => &key.origin,
        Field::Scheduler => &key.scheduler,
        _ => &None,
    };
    value.as_deref()
}

pub(super) fn hours(seconds: i128) -> f64 {
    seconds as f64 / 3600.0
}

pub(super) fn kilowatt_hours(joules: f64) -> f64 {
    joules / 3_600_000.0
}

pub(super) fn wasted_percent(usage: &Usage) -> Option<f64> {
    usage.wasted_share().map(|share| 100.0 * share)
}

/// Adds the columns that every table of usage has.
pub(super) fn with_usage<R>(table: TableBuilder<'_, R>, usage: fn(&R) -> &Usage) -> TableBuilder<'_, R> {
    table
        .number("Core-hours", "", |row| Some(hours(usage(row).total().core_seconds)))
        .number("GPU-hours", "", |row| Some(hours(usage(row).total().gpu_seconds)))
        .number("Wasted core-hours", "", |row| Some(hours(usage(row).wasted_core_seconds())))
        .number("Wasted", "%", |row| wasted_percent(usage(row)))
        .number("CPU efficiency", "%", |row| Some(100.0 * usage(row).total().cpu_efficiency()?))
}

pub(super) fn with_billing<R>(table: TableBuilder<'_, R>, usage: fn(&R) -> &Usage) -> TableBuilder<'_, R> {
    table.number("Billing-hours", "", |row| Some(usage(row).billing_seconds()? / 3600.0))
}

/// Adds the measured energy and its CO2, each beside the amount that it leaves out.
pub(super) fn with_energy<R>(table: TableBuilder<'_, R>, usage: fn(&R) -> &Usage) -> TableBuilder<'_, R> {
    table
        .number("Measured kWh", "", |row| usage(row).energy_joules().map(kilowatt_hours))
        .number("Unmeasured core-hours", "", |row| Some(hours(usage(row).unmetered_core_seconds())))
        .number("kg CO2", "", |row| Some(usage(row).co2_grams()? / 1000.0))
        .number("kWh without CO2 factor", "", |row| usage(row).joules_without_factor().map(kilowatt_hours))
}
