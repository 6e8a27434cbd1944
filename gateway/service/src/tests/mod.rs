//! Tests of the service's logic, on a store in memory and with no process.

mod annotations;
mod diagnosis;
mod ingest;
mod jobs;
mod site_health;
mod support;
mod tasks;
mod timeline;
mod usage;
