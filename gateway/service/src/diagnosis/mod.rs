//! Why jobs failed or wait, what they should request, and what they wasted.
//!
//! These modules fetch the evidence. [`gridscope_insight`] and [`gridscope_anomaly`] draw the conclusions.

pub mod advice;
pub mod anomalies;
pub mod errors;
mod failures;
pub mod findings;
mod scan;
mod usage;
pub mod waste;
pub mod why;
