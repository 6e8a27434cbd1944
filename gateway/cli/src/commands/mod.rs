//! One module for each command, and a few private modules that several commands share.

pub mod agents;
pub mod budgets;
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
pub mod logs;
pub mod migrate;
pub mod nodes;
pub mod notify;
pub mod open;
pub mod queue;
pub mod report;
pub mod sites;
pub mod status;
pub mod token;
pub mod train;
pub mod usage;
pub mod wait;
pub mod whoami;
pub mod why;

mod anomaly_files;
mod grouping;
mod lookup;
mod state_counts;
mod states;
mod subject;
