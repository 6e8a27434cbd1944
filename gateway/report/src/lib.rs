//! Builds reports of jobs, nodes and periods.
//!
//! A [`description`] holds everything that a report shows, and no layout. The web pages and [`pdf`] each lay it out.
//! [`resampling`] reduces the samples of a job or a cluster to charts and statistics, one host at a time, and [`job`]
//! builds a job's description from the result.

pub mod anomalies;
pub mod categories;
pub mod choice;
pub mod description;
pub mod export;
pub mod job;
pub mod pdf;
pub mod plots;
pub mod resampling;
pub mod sections;
pub mod table;
mod text;
pub mod thresholds;
