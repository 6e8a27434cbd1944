//! Trains a model on labelled runs.
//!
//! Each detector is fitted twice: first on all candidate features to find the useful ones, and then on those alone.

use crate::anomaly::Anomaly;
use crate::detector::{Detector, Input, Scale};
use crate::features::{Feature, FeatureSet, Windows};
use crate::model::Model;
use crate::resolution::Resolution;
use crate::signals::NodeSamples;
use crate::statistics::{percentile, sorted};
use crate::trees::{Ensemble, Fit};

/// A feature is selected if it has at least this share of the first fit's total gain.
const MIN_GAIN_SHARE: f64 = 0.002;
/// A detector needs this many windows with its anomaly, and as many healthy windows.
const MIN_WINDOWS: usize = 40;
/// The maximum number of values from a healthy run that a model stores for each input.
const MAX_HEALTHY_VALUES: usize = 70;
/// The shift between the coarse grids of one run. A run that was sampled at least this often gives several coarse
/// series, one for each shift.
const COARSE_OFFSET_SECONDS: f64 = 10.0;

/// A period in which a run is known to have an anomaly.
#[derive(Clone, Copy)]
pub struct Label {
    pub anomaly: Anomaly,
    pub start: f64,
    pub end: f64,
}

/// The windows of a run for one feature set, resolution and grid offset.
struct RunWindows {
    feature_set: FeatureSet,
    resolution: Resolution,
    windows: Vec<Windows>,
}

/// A labelled run on one node. All time outside its labels is healthy.
pub struct LabelledRun {
    pub application: Option<String>,
    /// The name of the run's group. Runs of one group are near copies, so cross-validation keeps them in the same fold.
    pub group: String,
    /// Whether the run was made by adding to the memory of its group's original run, whose CPU signals it repeats.
    pub is_variant: bool,
    pub labels: Vec<Label>,
    /// The time of the first sample.
    pub start: f64,
    /// The time of the last sample.
    pub end: f64,
    windows: Vec<RunWindows>,
}

/// Computes a feature set's windows at each resolution and grid offset that a run's sampling interval allows.
fn compute_windows(feature_set: FeatureSet, samples: &NodeSamples) -> Vec<RunWindows> {
    let Some(interval) = feature_set.interval_seconds(samples) else { return Vec::new() };
    let Some(sampled_resolution) = Resolution::from_interval(interval) else { return Vec::new() };
    let windows_at = |resolution, offset_seconds| RunWindows {
        feature_set,
        resolution,
        windows: feature_set.windows(samples, resolution, offset_seconds),
    };
    let mut all = Vec::new();
    if sampled_resolution == Resolution::Fine {
        all.push(windows_at(Resolution::Fine, 0.0));
    }
    if feature_set == FeatureSet::Memory {
        all.push(windows_at(Resolution::Coarse, 0.0));
        if interval <= COARSE_OFFSET_SECONDS {
            all.push(windows_at(Resolution::Coarse, COARSE_OFFSET_SECONDS));
            all.push(windows_at(Resolution::Coarse, 2.0 * COARSE_OFFSET_SECONDS));
        }
    }
    all
}

impl LabelledRun {
    pub fn new(
        samples: &NodeSamples,
        labels: Vec<Label>,
        application: Option<String>,
        group: String,
        is_variant: bool,
    ) -> LabelledRun {
        let mut windows = compute_windows(FeatureSet::Memory, samples);
        windows.extend(compute_windows(FeatureSet::Cpu, samples));
        let (start, end) = samples.span().unwrap_or_default();
        LabelledRun { application, group, is_variant, labels, start, end, windows }
    }

    /// Returns the run's windows for each grid offset, beginning with the offset 0.
    pub(crate) fn windows_by_offset(
        &self,
        feature_set: FeatureSet,
        resolution: Resolution,
    ) -> impl Iterator<Item = &[Windows]> {
        self.windows
            .iter()
            .filter(move |entry| entry.feature_set == feature_set && entry.resolution == resolution)
            .map(|entry| entry.windows.as_slice())
    }

    pub(crate) fn has_anomaly_at(&self, anomaly: Anomaly, time: f64) -> bool {
        self.labels.iter().any(|label| label.anomaly == anomaly && (label.start..=label.end).contains(&time))
    }
}

/// One window of a training run.
struct Example<'a> {
    run: &'a LabelledRun,
    time: f64,
    features: &'a [f64],
    guards: &'a [f64],
}

impl Example<'_> {
    fn is_healthy(&self) -> bool {
        !Anomaly::ALL.iter().any(|anomaly| self.run.has_anomaly_at(*anomaly, self.time))
    }
}

/// Returns the training examples, with one list for each contiguous series.
///
/// Windows that straddle a label's edge are included, because they teach the trees where an anomaly begins.
fn collect_examples<'a>(
    runs: &[&'a LabelledRun],
    feature_set: FeatureSet,
    resolution: Resolution,
) -> Vec<Vec<Example<'a>>> {
    let mut examples_by_series = Vec::new();
    for &run in runs {
        if run.is_variant && feature_set == FeatureSet::Cpu {
            continue;
        }
        for windows in run.windows_by_offset(feature_set, resolution).flatten() {
            let example = |index: usize| Example {
                run,
                time: windows.times[index],
                features: &windows.rows.features[index],
                guards: &windows.rows.guards[index],
            };
            let indexes = (0..windows.times.len()).step_by(resolution.sizes().training_stride);
            examples_by_series.push(indexes.map(example).collect());
        }
    }
    examples_by_series
}

/// Returns the longest sequence of healthy examples. A sequence from an original run beats any from a variant.
fn longest_healthy_sequence<'a, 'r>(examples_by_series: &'a [Vec<Example<'r>>]) -> Option<&'a [Example<'r>]> {
    examples_by_series
        .iter()
        .flat_map(|examples| examples.chunk_by(|earlier, later| earlier.is_healthy() == later.is_healthy()))
        .filter(|sequence| sequence[0].is_healthy())
        .max_by_key(|sequence| (!sequence[0].run.is_variant, sequence.len()))
}

/// Returns whether a detector may use a feature.
///
/// A leak detector gets only the slope within the window and the sustained rise. Given the other shapes, its trees
/// would learn how the training programs start and end.
fn is_candidate(anomaly: Anomaly, feature: &Feature) -> bool {
    anomaly != Anomaly::Leak || feature.name.starts_with("slope_window") || feature.name.starts_with("sustained")
}

/// The examples for one detector. A column is a feature's position in an example.
struct TrainingSet<'a> {
    examples: Vec<&'a Example<'a>>,
    labels: Vec<bool>,
    scale_by_column: Vec<Scale>,
}

impl TrainingSet<'_> {
    fn fit(&self, columns: &[usize]) -> Fit {
        let scaled_row = |example: &&Example| {
            columns.iter().map(|&column| self.scale_by_column[column].apply(example.features[column])).collect()
        };
        let rows: Vec<Vec<f64>> = self.examples.iter().map(scaled_row).collect();
        Ensemble::fit(&rows, &self.labels)
    }

    /// Fits trees to the candidate columns, and returns the columns that those trees found useful.
    fn select_columns(&self, candidates: &[usize]) -> Vec<usize> {
        let gains = self.fit(candidates).gains;
        let min_gain = MIN_GAIN_SHARE * gains.iter().sum::<f64>();
        candidates.iter().zip(gains).filter(|(_, gain)| *gain >= min_gain).map(|(column, _)| *column).collect()
    }
}

fn round_to_thousandths(value: f64) -> f32 {
    ((value * 1e3).round() / 1e3) as f32
}

/// Returns `None` if the runs have too few windows with the anomaly, or too few healthy windows.
fn train_detector(runs: &[&LabelledRun], anomaly: Anomaly, resolution: Resolution) -> Option<Detector> {
    let feature_set = anomaly.feature_set();
    let examples_by_series = collect_examples(runs, feature_set, resolution);
    let examples: Vec<&Example> = examples_by_series.iter().flatten().collect();
    let labels: Vec<bool> = examples.iter().map(|example| example.run.has_anomaly_at(anomaly, example.time)).collect();
    let healthy_examples: Vec<&Example> = examples.iter().copied().filter(|example| example.is_healthy()).collect();
    let anomalous_count = labels.iter().filter(|label| **label).count();
    if anomalous_count < MIN_WINDOWS || healthy_examples.len() < MIN_WINDOWS {
        return None;
    }

    let features = feature_set.features();
    let feature_scale = |column: usize| Scale::fit(examples.iter().map(|example| example.features[column]));
    let guard_scale = |column: usize| Scale::fit(examples.iter().map(|example| example.guards[column]));
    let scale_by_column = (0..features.len()).map(feature_scale).collect();
    let guards = (0..feature_set.guard_count()).map(guard_scale).collect();
    let training_set = TrainingSet { examples, labels, scale_by_column };
    let candidates: Vec<usize> =
        (0..features.len()).filter(|column| is_candidate(anomaly, &features[*column])).collect();
    let selected = training_set.select_columns(&candidates);

    let healthy_sequence = longest_healthy_sequence(&examples_by_series)?;
    let healthy_stride = healthy_sequence.len().div_ceil(MAX_HEALTHY_VALUES);
    let mut inputs = Vec::new();
    for &column in &selected {
        let sorted_healthy = sorted(healthy_examples.iter().map(|example| example.features[column]));
        let stored_examples = healthy_sequence.iter().step_by(healthy_stride);
        inputs.push(Input {
            name: features[column].name.clone(),
            scale: training_set.scale_by_column[column],
            healthy_range: [5, 95].map(|percent| round_to_thousandths(percentile(&sorted_healthy, percent))),
            healthy_values: stored_examples.map(|example| round_to_thousandths(example.features[column])).collect(),
        });
    }
    let sizes = resolution.sizes();
    Some(Detector {
        anomaly,
        resolution,
        inputs,
        guards,
        healthy_step_seconds: (healthy_stride * sizes.training_stride * sizes.stride) as f64 * sizes.step_seconds,
        trees: training_set.fit(&selected).ensemble,
    })
}

/// Trains a model. An anomaly of which the runs have too few examples gets no detector.
pub fn train(runs: &[&LabelledRun], description: &str) -> Model {
    let mut detectors = Vec::new();
    for resolution in [Resolution::Fine, Resolution::Coarse] {
        for anomaly in Anomaly::ALL {
            if anomaly.is_detectable_at(resolution)
                && let Some(detector) = train_detector(runs, anomaly, resolution)
            {
                detectors.push(detector);
            }
        }
    }
    Model::new(description, detectors)
}
