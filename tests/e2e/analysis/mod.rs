//! What the gateway makes of jobs: totals, verdicts, advice, reports and notifications.

mod accounting;
mod advice;
pub mod anomalies;
mod demo;
mod errors;
mod findings;
mod notifications;
mod reports;
mod site_health;
mod tasks;
mod totals;
mod verdicts;
