//! Detects memory leaks, memory eaters, cache contention and CPU contention in a node's time series.
//!
//! The series are cut into windows, each window is reduced to features, and gradient-boosted trees classify it.
//! `docs/anomalies.md` describes the method, its scores and its limits.

mod anomaly;
mod detector;
mod diagnosis;
mod features;
mod leaks;
mod model;
mod resolution;
pub mod scores;
mod signals;
mod statistics;
mod summary;
pub mod telemetry;
pub mod training;
mod trees;

pub use self::anomaly::Anomaly;
pub use self::detector::{Detection, Evidence, Span};
pub use self::diagnosis::Diagnosis;
pub use self::model::Model;
pub use self::resolution::Resolution;
pub use self::signals::{NodeSamples, Sample, Signal};
pub use self::summary::{AnomalySummary, summarize, to_json};
