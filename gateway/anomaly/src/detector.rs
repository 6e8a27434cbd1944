//! The classifier for one anomaly at one resolution. It turns windows into spans of time, and explains them.

use serde::{Deserialize, Serialize, Serializer};

use crate::anomaly::Anomaly;
use crate::features::{Feature, Windows, from_signed_log};
use crate::leaks;
use crate::resolution::Resolution;
use crate::signals::Sample;
use crate::statistics::window;
use crate::trees::Ensemble;

/// How far a guard may lie outside its range in training, as a fraction of that range. A guard is a value that
/// describes the machine's state, and shows whether a window resembles the training data.
const GUARD_MARGIN: f64 = 0.25;
const MIN_ANOMALOUS_PROBABILITY: f64 = 0.5;
const MAX_EVIDENCE_FEATURES: usize = 3;
const MAX_EVIDENCE_SAMPLES: usize = 400;

/// Maps a value's range in training to the range from 0 to 1. The model file stores it as `[min, width]`.
#[derive(Clone, Copy, Deserialize)]
pub struct Scale {
    min: f32,
    width: f32,
}

impl Serialize for Scale {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.min, self.width).serialize(serializer)
    }
}

impl Scale {
    pub fn fit(values: impl Iterator<Item = f64>) -> Scale {
        let mut min = f64::MAX;
        let mut max = f64::MIN;
        for value in values {
            min = min.min(value);
            max = max.max(value);
        }
        Scale { min: min as f32, width: (max - min).max(1e-6) as f32 }
    }

    pub fn apply(self, value: f64) -> f64 {
        (value - f64::from(self.min)) / f64::from(self.width)
    }
}

/// A feature that training selected as an input of the trees. Its values are signed logarithms.
#[derive(Clone, Serialize, Deserialize)]
pub struct Input {
    pub name: String,
    pub scale: Scale,
    /// The 5th and 95th percentiles of the healthy training windows.
    #[serde(rename = "usual")]
    pub healthy_range: [f32; 2],
    /// The feature's values in one healthy training run, [`Detector::healthy_step_seconds`] apart.
    #[serde(rename = "healthy")]
    pub healthy_values: Vec<f32>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Detector {
    pub anomaly: Anomaly,
    #[serde(rename = "pace")]
    pub resolution: Resolution,
    pub inputs: Vec<Input>,
    /// The range that each guard had in training. A guard is a value that shows whether a window resembles the training
    /// data.
    pub guards: Vec<Scale>,
    #[serde(rename = "healthy_seconds")]
    pub healthy_step_seconds: f64,
    pub trees: Ensemble,
}

/// A period in which a node shows an anomaly.
#[derive(Clone, Debug, Serialize)]
pub struct Span {
    pub anomaly: Anomaly,
    pub start: f64,
    pub end: f64,
    /// The mean probability of the span's windows.
    pub probability: f64,
    pub node: Option<String>,
}

/// A feature that contributed to a detection.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Evidence {
    pub name: String,
    /// The feature's description.
    #[serde(rename = "about")]
    pub description: String,
    pub unit: &'static str,
    /// The feature's share of all positive contributions.
    pub weight: f64,
    /// The feature's mean in the anomalous windows.
    pub value: f64,
    /// The range that holds nine in ten healthy windows of the training runs.
    pub healthy_range: [f64; 2],
    /// The feature over time on the diagnosed node.
    #[serde(skip)]
    pub series: Vec<Sample>,
    /// The feature over time in one healthy training run, with times from that run's start.
    #[serde(skip)]
    pub healthy_series: Vec<Sample>,
}

/// The result of looking for one anomaly on one node.
#[derive(Clone, Debug, Default)]
pub struct Detection {
    pub spans: Vec<Span>,
    /// How much of the node's time was classified.
    pub evaluated_seconds: f64,
    /// The reason why little or none of the node's time was classified.
    pub inconclusive_reason: Option<String>,
    pub evidence: Vec<Evidence>,
}

impl Detection {
    pub(crate) fn anomalous_seconds(&self) -> f64 {
        self.spans.iter().fold(0.0, |sum, span| sum + span.end - span.start)
    }
}

/// Which windows a detector classifies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WindowFilter {
    All,
    /// Only the windows whose guards resemble the training data.
    LikeTraining,
}

/// The rules by which anomalous windows are joined into spans.
struct SpanRules {
    max_gap_seconds: f64,
    min_seconds: f64,
}

/// An input of a detector, with the feature that its name refers to.
struct ResolvedInput<'a> {
    input: &'a Input,
    feature: Feature,
    /// The feature's position in a window's row.
    column: usize,
}

impl ResolvedInput<'_> {
    /// Converts a signed logarithm to the value that a person is shown.
    fn display_value(&self, signed_log: f64) -> f64 {
        let value = from_signed_log(signed_log);
        // The value -1 means that no extra task has arrived. It is shown as 0.
        if self.feature.name.starts_with("arrival") { value.max(0.0) } else { value }
    }

    fn healthy_range(&self) -> [f64; 2] {
        self.input.healthy_range.map(|bound| self.display_value(bound.into()))
    }

    /// Returns the feature over time, thinned to at most [`MAX_EVIDENCE_SAMPLES`] samples.
    fn series(&self, all_windows: &[Windows]) -> Vec<Sample> {
        let window_count: usize = all_windows.iter().map(|windows| windows.times.len()).sum();
        all_windows
            .iter()
            .flat_map(|windows| windows.times.iter().zip(&windows.rows.features))
            .step_by(window_count.div_ceil(MAX_EVIDENCE_SAMPLES))
            .map(|(time, row)| Sample { time: *time, value: self.display_value(row[self.column]) })
            .collect()
    }

    fn healthy_series(&self, step_seconds: f64) -> Vec<Sample> {
        let sample = |(index, value): (usize, &f32)| Sample {
            time: index as f64 * step_seconds,
            value: self.display_value((*value).into()),
        };
        self.input.healthy_values.iter().enumerate().map(sample).collect()
    }
}

/// Returns the values that the trees take for one window.
fn scaled_row(inputs: &[ResolvedInput], row: &[f64]) -> Vec<f64> {
    inputs.iter().map(|resolved| resolved.input.scale.apply(row[resolved.column])).collect()
}

/// Sums over the anomalous windows, with an entry for each input.
struct InputTotals {
    /// The contributions to the log-odds.
    contributions: Vec<f64>,
    /// The values, in the features' units.
    values: Vec<f64>,
    window_count: f64,
}

impl InputTotals {
    fn new(input_count: usize) -> InputTotals {
        InputTotals { contributions: vec![0.0; input_count], values: vec![0.0; input_count], window_count: 0.0 }
    }

    fn add_window(&mut self, trees: &Ensemble, inputs: &[ResolvedInput], row: &[f64]) {
        trees.add_contributions(&scaled_row(inputs, row), &mut self.contributions);
        for (sum, input) in self.values.iter_mut().zip(inputs) {
            *sum += input.display_value(row[input.column]);
        }
        self.window_count += 1.0;
    }

    fn mean_value(&self, input: usize) -> f64 {
        self.values[input] / self.window_count
    }
}

impl Detector {
    /// Returns whether the detector's inputs, guards and trees agree with the features that this version computes.
    pub fn is_valid(&self) -> bool {
        self.resolve_inputs().len() == self.inputs.len()
            && self.trees.is_valid_for(self.inputs.len())
            && self.guards.len() == self.anomaly.feature_set().guard_count()
    }

    /// Classifies the windows of a node's contiguous series, and joins the anomalous ones into spans.
    pub fn detect(&self, all_windows: &[Windows], filter: WindowFilter) -> Detection {
        let sizes = self.resolution.sizes();
        let inputs = self.resolve_inputs();
        let mut detection = Detection::default();
        for windows in all_windows {
            let probabilities = self.probabilities(&inputs, windows, filter);
            let window_count = probabilities.len();
            let evaluated_count = probabilities.iter().flatten().count();
            let seconds = ((window_count - 1) * sizes.stride + 2 * sizes.radius) as f64 * sizes.step_seconds;
            detection.evaluated_seconds += seconds * evaluated_count as f64 / window_count as f64;
            detection.spans.extend(self.spans(&windows.times, &probabilities));
        }
        let memory: Vec<Sample> = all_windows.iter().flat_map(|windows| &windows.memory).copied().collect();
        detection.spans = match self.anomaly {
            Anomaly::Leak => leaks::confirm(detection.spans, &memory),
            Anomaly::Memeater => leaks::without_sawteeth(detection.spans, &memory),
            Anomaly::Dcopy | Anomaly::Dial => detection.spans,
        };

        let mut totals = InputTotals::new(inputs.len());
        for windows in all_windows {
            for (time, row) in windows.times.iter().zip(&windows.rows.features) {
                let next_span = detection.spans.get(detection.spans.partition_point(|span| span.end <= *time));
                if next_span.is_some_and(|span| span.start <= *time) {
                    totals.add_window(&self.trees, &inputs, row);
                }
            }
        }
        detection.evidence = self.evidence(&inputs, &totals, all_windows);
        detection
    }

    /// Looks up each input's feature by name. An input with an unknown name is left out.
    fn resolve_inputs(&self) -> Vec<ResolvedInput<'_>> {
        let features = self.anomaly.feature_set().features();
        let mut resolved = Vec::new();
        for input in &self.inputs {
            if let Some(column) = features.iter().position(|feature| feature.name == input.name) {
                resolved.push(ResolvedInput { input, feature: features[column].clone(), column });
            }
        }
        resolved
    }

    fn is_like_training(&self, windows: &Windows, index: usize) -> bool {
        let allowed = -GUARD_MARGIN..=1.0 + GUARD_MARGIN;
        let mut guards = self.guards.iter().zip(&windows.rows.guards[index]);
        windows.rows.can_show_anomalies && guards.all(|(scale, value)| allowed.contains(&scale.apply(*value)))
    }

    /// Returns each window's probability of the anomaly, or `None` for a window that the filter excludes.
    fn probabilities(&self, inputs: &[ResolvedInput], windows: &Windows, filter: WindowFilter) -> Vec<Option<f64>> {
        let probability = |(index, row): (usize, &Vec<f64>)| {
            let is_included = filter == WindowFilter::All || self.is_like_training(windows, index);
            is_included.then(|| self.trees.probability(&scaled_row(inputs, row)))
        };
        windows.rows.features.iter().enumerate().map(probability).collect()
    }

    fn span_rules(&self) -> SpanRules {
        match (self.anomaly, self.resolution) {
            (Anomaly::Memeater, _) => SpanRules { max_gap_seconds: 60.0, min_seconds: 120.0 },
            // A coarse span must be long, because two samples a minute apart can differ by chance.
            (_, Resolution::Coarse) => SpanRules { max_gap_seconds: 30.0, min_seconds: 150.0 },
            (_, Resolution::Fine) => SpanRules { max_gap_seconds: 30.0, min_seconds: 45.0 },
        }
    }

    /// Joins the anomalous windows of one contiguous series into spans. An excluded window counts as healthy.
    fn spans(&self, times: &[f64], probabilities: &[Option<f64>]) -> Vec<Span> {
        let sizes = self.resolution.sizes();
        let rules = self.span_rules();
        let stride_seconds = sizes.stride as f64 * sizes.step_seconds;
        let probabilities: Vec<f64> = probabilities.iter().map(|probability| probability.unwrap_or(0.0)).collect();
        let smoothed = |index: usize| {
            let sum: f64 = window(&probabilities, index, sizes.smoothing_radius).sum();
            sum / (2 * sizes.smoothing_radius + 1) as f64
        };
        let anomalous: Vec<usize> =
            (0..times.len()).filter(|index| smoothed(*index) >= MIN_ANOMALOUS_PROBABILITY).collect();

        // A span that includes the series' first or last window reaches to that window's outer edge.
        let radius_seconds = sizes.radius as f64 * sizes.step_seconds;
        let margin = |is_outermost: bool| if is_outermost { radius_seconds } else { stride_seconds / 2.0 };
        let is_same_span =
            |earlier: &usize, later: &usize| times[*later] - times[*earlier] - stride_seconds <= rules.max_gap_seconds;
        let mut spans = Vec::new();
        for group in anomalous.chunk_by(is_same_span) {
            let first = group[0];
            let last = group[group.len() - 1];
            if times[last] - times[first] + stride_seconds >= rules.min_seconds {
                let mean = probabilities[first..=last].iter().sum::<f64>() / (last + 1 - first) as f64;
                spans.push(Span {
                    anomaly: self.anomaly,
                    start: times[first] - margin(first == 0),
                    end: times[last] + margin(last + 1 == times.len()),
                    probability: (mean * 1000.0).round() / 1000.0,
                    node: None,
                });
            }
        }
        spans
    }

    /// Returns the features that contributed most to the spans, the greatest contribution first.
    fn evidence(&self, inputs: &[ResolvedInput], totals: &InputTotals, all_windows: &[Windows]) -> Vec<Evidence> {
        let contributions = &totals.contributions;
        let mut ranked: Vec<usize> = (0..inputs.len()).filter(|index| contributions[*index] > 0.0).collect();
        ranked.sort_by(|a, b| contributions[*b].total_cmp(&contributions[*a]));
        let total_contribution: f64 = ranked.iter().map(|index| contributions[*index]).sum();

        // A span can include the fall in memory at a leak's end, which a person would not recognise as evidence.
        // Features above their healthy range are therefore preferred.
        let is_above_healthy = |index: &usize| {
            let [_, max_healthy] = inputs[*index].healthy_range();
            totals.mean_value(*index) > max_healthy
        };
        if ranked.iter().any(is_above_healthy) {
            ranked.retain(is_above_healthy);
        }

        let evidence_of = |index: usize| {
            let input = &inputs[index];
            Evidence {
                name: input.feature.name.clone(),
                description: input.feature.description.clone(),
                unit: input.feature.unit,
                weight: contributions[index] / total_contribution,
                value: totals.mean_value(index),
                healthy_range: input.healthy_range(),
                series: input.series(all_windows),
                healthy_series: input.healthy_series(self.healthy_step_seconds),
            }
        };
        ranked.into_iter().take(MAX_EVIDENCE_FEATURES).map(evidence_of).collect()
    }
}
