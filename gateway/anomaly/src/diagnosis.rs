//! Runs a model's detectors on the samples of one node.

use crate::anomaly::Anomaly;
use crate::detector::{Detection, Detector, WindowFilter};
use crate::features::{FeatureSet, Windows};
use crate::model::Model;
use crate::resolution::Resolution;
use crate::signals::NodeSamples;

/// A detection is inconclusive unless more than this share of the node's time was classified.
const MIN_EVALUATED_SHARE: f64 = 0.5;

/// The result of looking for every anomaly on one node.
#[derive(Clone)]
pub struct Diagnosis {
    pub node: Option<String>,
    /// The time from the node's first sample to its last.
    pub seconds: f64,
    /// The result for each anomaly, in the order of [`Anomaly::ALL`].
    pub detections: [Detection; 4],
}

/// The windows that were computed last. Anomalies with the same feature set follow each other, and can share them.
struct CachedWindows {
    feature_set: FeatureSet,
    resolution: Resolution,
    windows: Vec<Windows>,
}

fn windows_for<'a>(detector: &Detector, samples: &NodeSamples, cache: &'a mut Option<CachedWindows>) -> &'a [Windows] {
    let feature_set = detector.anomaly.feature_set();
    let resolution = detector.resolution;
    cache.take_if(|cached| cached.feature_set != feature_set || cached.resolution != resolution);
    let compute = || CachedWindows { feature_set, resolution, windows: feature_set.windows(samples, resolution, 0.0) };
    &cache.get_or_insert_with(compute).windows
}

/// Returns the sampling interval of a feature set's signals, or the reason why the features cannot be computed.
fn sampling_interval(feature_set: FeatureSet, samples: &NodeSamples) -> Result<f64, String> {
    let missing_signals = feature_set.signals().iter().filter(|signal| !samples.signals.contains_key(signal));
    let mut missing: Vec<&str> = missing_signals.map(|signal| signal.metric()).collect();
    if feature_set == FeatureSet::Cpu && samples.threads.is_none() {
        missing.push("threads");
    }
    if !missing.is_empty() {
        return Err(format!("these metrics are missing, or include other jobs: {}", missing.join(", ")));
    }
    feature_set.interval_seconds(samples).ok_or_else(|| "there are too few samples".into())
}

/// Returns the likely reason why a detector classified little of a node's time.
fn low_coverage_reason(all_windows: &[Windows]) -> &'static str {
    if all_windows.is_empty() {
        "the samples cover too short a time"
    } else if all_windows.iter().all(|windows| !windows.rows.can_show_anomalies) {
        "the node was never full, so an intruder would not show"
    } else if all_windows.len() > 1 {
        "the samples have gaps, or are unlike those that the model was trained on"
    } else {
        "the samples are unlike those that the model was trained on"
    }
}

impl Model {
    /// Returns the detector that suits a node's samples, or the reason why the model has none.
    fn choose_detector(&self, anomaly: Anomaly, samples: &NodeSamples) -> Result<&Detector, String> {
        let interval = sampling_interval(anomaly.feature_set(), samples)?;
        let Some(resolution) = Resolution::from_interval(interval) else {
            let max_interval = Resolution::MAX_INTERVAL_SECONDS;
            return Err(format!("samples are {interval:.0} s apart, and must be at most {max_interval} s apart"));
        };
        if !anomaly.is_detectable_at(resolution) {
            return Err(format!("samples are {interval:.0} s apart, and this needs one each second"));
        }
        let detector = self.detector(anomaly, resolution).or_else(|| self.detector(anomaly, Resolution::Coarse));
        detector.ok_or_else(|| "the model has not been trained for it".into())
    }

    /// Looks for every anomaly in the samples of one node.
    pub fn diagnose(&self, samples: &NodeSamples) -> Diagnosis {
        let seconds = samples.span().map_or(0.0, |(first, last)| last - first);
        let mut cache = None;
        let detections = Anomaly::ALL.map(|anomaly| {
            let detector = match self.choose_detector(anomaly, samples) {
                Ok(detector) => detector,
                Err(reason) => return Detection { inconclusive_reason: Some(reason), ..Detection::default() },
            };
            let windows = windows_for(detector, samples, &mut cache);
            let mut detection = detector.detect(windows, WindowFilter::LikeTraining);
            for span in &mut detection.spans {
                span.node = samples.node.clone();
            }
            if detection.evaluated_seconds <= MIN_EVALUATED_SHARE * seconds {
                detection.inconclusive_reason = Some(low_coverage_reason(windows).into());
            }
            detection
        });
        Diagnosis { node: samples.node.clone(), seconds, detections }
    }
}
