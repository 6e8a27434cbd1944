//! One module for each command that asks or changes a gateway.

pub mod agents;
pub mod diagnose;
pub mod doctor;
pub mod findings;
pub mod grafana;
pub mod holds;
pub mod import;
pub mod incidents;
pub mod indexes;
pub mod invite;
pub mod job;
pub mod jobs;
pub mod migrate;
pub mod nodes;
pub mod notify;
pub mod open;
pub mod report;
pub mod sites;
pub mod status;
pub mod token;
pub mod train;
pub mod usage;
pub mod whoami;
pub mod why;

use clap::ValueEnum;

use crate::output::{Column, cell};

/// What holds and usage can be grouped by.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub enum By {
    /// A hold's code and subcode, or for usage the exit code and signal.
    Code,
    Site,
    User,
    Host,
    Task,
    Group,
    Project,
    Vo,
    Origin,
    State,
}

impl By {
    /// The GraphQL keys of some groupings. `code` stands for `code_keys`.
    fn keys(groupings: &[By], code_keys: [&str; 2]) -> Vec<String> {
        let keys = |by: &By| {
            if *by == By::Code { code_keys.map(String::from).into() } else { vec![cell::text(&serde_json::json!(by))] }
        };
        groupings.iter().flat_map(keys).collect()
    }

    fn column(self, code: fn(&serde_json::Value) -> String) -> Column {
        let (header, pointer) = match self {
            By::Code => return Column::text("CODE", "", code),
            By::Site => return Column::text("SITE", "/site", cell::site),
            By::User => ("USER", "/user"),
            By::Host => ("MACHINE", "/host"),
            By::Task => ("TASK", "/task"),
            By::Group => ("GROUP", "/group"),
            By::Project => ("PROJECT", "/project"),
            By::Vo => ("VO", "/vo"),
            By::Origin => ("ORIGIN", "/origin"),
            By::State => ("STATE", "/state"),
        };
        Column::text(header, pointer, cell::text)
    }
}

/// Moves the members of each row's `key` to the front of the row.
fn with_keys_inline(groups: &serde_json::Value) -> Vec<serde_json::Value> {
    let inline = |group: &serde_json::Value| {
        let members = |object: &serde_json::Value| object.as_object().cloned().unwrap_or_default();
        members(&group["key"]).into_iter().chain(members(group).into_iter().filter(|(name, _)| name != "key")).collect()
    };
    cell::items(groups).iter().map(inline).collect()
}

const STATE_COUNTS: &str =
    "total pending running held transferring succeeded failed cancelled evicted retrying probesCutOff unknown";

/// A column for each state of the counts at `pointer`. Those that no row has are left out.
fn state_columns(pointer: &str) -> Vec<Column> {
    let states = [
        ("PENDING", "pending"),
        ("RUNNING", "running"),
        ("HELD", "held"),
        ("TRANSFERRING", "transferring"),
        ("SUCCEEDED", "succeeded"),
        ("FAILED", "failed"),
        ("RETRYING", "retrying"),
        ("EVICTED", "evicted"),
        ("CANCELLED", "cancelled"),
        ("UNKNOWN", "unknown"),
        ("PROBES CUT OFF", "probesCutOff"),
    ];
    states.map(|(header, state)| Column::number(header, &format!("{pointer}/{state}"), cell::count).optional()).into()
}
