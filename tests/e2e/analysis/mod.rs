//! What the gateway makes of jobs: totals, verdicts, advice, reports and notifications.

mod advice;
pub mod anomalies;
mod demo;
mod findings;
mod notifications;
mod reports;
mod site_health;
mod totals;
mod verdicts;
