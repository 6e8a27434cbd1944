//! Cross-validation: scores models on runs that they were not trained on.
//!
//! A run is scored in windows of 60 s, one every 15 s. Its first and last 30 s are skipped, as is any window within 3 s
//! of a label's edge. A window counts as detected if its centre lies in a span that `diagnose` would report. The guards
//! are not applied, so that the verdict "cannot judge" hides no mistake.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::anomaly::Anomaly;
use crate::detector::{Span, WindowFilter};
use crate::model::Model;
use crate::resolution::Resolution;
use crate::training::{LabelledRun, train};

const FOLD_COUNT: usize = 5;
const WINDOW_SECONDS: f64 = 60.0;
const WINDOW_STRIDE_SECONDS: f64 = 15.0;
const RUN_MARGIN_SECONDS: f64 = 30.0;
const LABEL_MARGIN_SECONDS: f64 = 3.0;
/// The name of the class of windows without any anomaly.
const HEALTHY: &str = "healthy";

/// How well one class of windows was recognised.
#[derive(Clone, Copy, Default, Serialize)]
pub struct ClassScore {
    #[serde(rename = "found")]
    pub true_positives: u64,
    #[serde(rename = "missed")]
    pub false_negatives: u64,
    #[serde(rename = "wronglyFound")]
    pub false_positives: u64,
    /// `None` if no window belongs to the class.
    pub f1: Option<f64>,
}

impl ClassScore {
    fn count(&mut self, is_labelled: bool, is_detected: bool) {
        self.true_positives += u64::from(is_labelled && is_detected);
        self.false_negatives += u64::from(is_labelled && !is_detected);
        self.false_positives += u64::from(!is_labelled && is_detected);
    }

    fn labelled_windows(&self) -> u64 {
        self.true_positives + self.false_negatives
    }
}

/// The scores of one validation method, at one resolution, on either the original runs or the variants.
#[derive(Serialize)]
pub struct Scores {
    /// `5-fold by run`, or the application that was held out.
    pub method: String,
    #[serde(rename = "pace")]
    pub resolution: Resolution,
    /// Whether the scored runs are the variants, which were made from other runs.
    #[serde(rename = "variants")]
    pub is_for_variants: bool,
    #[serde(rename = "windows")]
    pub window_count: u64,
    /// The score for each anomaly's name, and for `healthy`.
    pub classes: BTreeMap<&'static str, ClassScore>,
    /// The share of healthy windows in which any anomaly was detected.
    #[serde(rename = "falseAlarms")]
    pub false_alarm_rate: Option<f64>,
    /// The share of the time that the guards would exclude from a diagnosis.
    #[serde(rename = "declined")]
    pub excluded_share: f64,
    #[serde(skip)]
    excluded_seconds: f64,
    #[serde(skip)]
    total_seconds: f64,
}

/// Returns the centres of the windows in which a run is scored.
fn window_centres(run: &LabelledRun) -> Vec<f64> {
    let label_edges: Vec<f64> = run.labels.iter().flat_map(|label| [label.start, label.end]).collect();
    let is_near_label_edge = |start: f64| {
        let with_margins = start - LABEL_MARGIN_SECONDS..=start + (WINDOW_SECONDS + LABEL_MARGIN_SECONDS);
        label_edges.iter().any(|edge| with_margins.contains(edge))
    };
    (0..)
        .map(|index| run.start + RUN_MARGIN_SECONDS + WINDOW_STRIDE_SECONDS * f64::from(index))
        .take_while(|start| start + (WINDOW_SECONDS + RUN_MARGIN_SECONDS) <= run.end)
        .filter(|start| !is_near_label_edge(*start))
        .map(|start| start + WINDOW_SECONDS / 2.0)
        .collect()
}

impl Scores {
    fn new(method: &str, resolution: Resolution, is_for_variants: bool) -> Scores {
        Scores {
            method: method.into(),
            resolution,
            is_for_variants,
            window_count: 0,
            classes: BTreeMap::new(),
            false_alarm_rate: None,
            excluded_share: 0.0,
            excluded_seconds: 0.0,
            total_seconds: 0.0,
        }
    }

    /// Counts a run's windows, unless it lacks the signals that one of the model's detectors needs.
    fn add_run(&mut self, model: &Model, run: &LabelledRun) {
        let mut anomalies = Vec::new();
        let mut spans = Vec::new();
        for anomaly in Anomaly::ALL {
            if !anomaly.is_detectable_at(self.resolution) {
                continue;
            }
            let Some(detector) = model.detector(anomaly, self.resolution) else { continue };
            let Some(windows) = run.windows_by_offset(anomaly.feature_set(), self.resolution).next() else { return };
            let unguarded = detector.detect(windows, WindowFilter::All);
            let guarded = detector.detect(windows, WindowFilter::LikeTraining);
            self.excluded_seconds = self.excluded_seconds + unguarded.evaluated_seconds - guarded.evaluated_seconds;
            self.total_seconds += unguarded.evaluated_seconds;
            anomalies.push(anomaly);
            spans.extend(unguarded.spans);
        }
        if anomalies.is_empty() {
            return;
        }
        for centre in window_centres(run) {
            self.add_window(run, centre, &anomalies, &spans);
        }
    }

    fn add_window(&mut self, run: &LabelledRun, centre: f64, anomalies: &[Anomaly], spans: &[Span]) {
        let mut is_any_labelled = false;
        let mut is_any_detected = false;
        for &anomaly in anomalies {
            let is_labelled = run.has_anomaly_at(anomaly, centre);
            let is_detected =
                spans.iter().any(|span| span.anomaly == anomaly && (span.start..=span.end).contains(&centre));
            self.classes.entry(anomaly.name()).or_default().count(is_labelled, is_detected);
            is_any_labelled |= is_labelled;
            is_any_detected |= is_detected;
        }
        self.classes.entry(HEALTHY).or_default().count(!is_any_labelled, !is_any_detected);
        self.window_count += 1;
    }

    /// Computes the ratios from the counts. Returns `None` if no window was scored.
    fn finish(mut self) -> Option<Scores> {
        for class in self.classes.values_mut().filter(|class| class.labelled_windows() > 0) {
            let denominator = 2 * class.true_positives + class.false_negatives + class.false_positives;
            class.f1 = Some(2.0 * class.true_positives as f64 / denominator as f64);
        }
        let healthy = self.classes.get(HEALTHY)?;
        if healthy.labelled_windows() > 0 {
            self.false_alarm_rate = Some(healthy.false_negatives as f64 / healthy.labelled_windows() as f64);
        }
        self.excluded_share = self.excluded_seconds / self.total_seconds.max(1.0);
        Some(self)
    }
}

/// Scores each fold, which is a set of groups, with a model that is trained on all other runs.
fn score_folds(runs: &[LabelledRun], method: &str, folds: &[BTreeSet<&str>]) -> Vec<Scores> {
    let mut all_scores = [
        Scores::new(method, Resolution::Fine, false),
        Scores::new(method, Resolution::Fine, true),
        Scores::new(method, Resolution::Coarse, false),
        Scores::new(method, Resolution::Coarse, true),
    ];
    for fold in folds {
        let (test_runs, training_runs): (Vec<&LabelledRun>, Vec<&LabelledRun>) =
            runs.iter().partition(|run| fold.contains(run.group.as_str()));
        let model = train(&training_runs, "");
        for run in test_runs {
            for scores in all_scores.iter_mut().filter(|scores| scores.is_for_variants == run.is_variant) {
                scores.add_run(&model, run);
            }
        }
    }
    all_scores.into_iter().filter_map(Scores::finish).collect()
}

/// Shuffles the runs' groups, and deals them into folds.
fn random_folds(runs: &[LabelledRun], seed: u64) -> Vec<BTreeSet<&str>> {
    let distinct_groups: BTreeSet<&str> = runs.iter().map(|run| run.group.as_str()).collect();
    let mut groups: Vec<&str> = distinct_groups.into_iter().collect();
    fastrand::Rng::with_seed(seed).shuffle(&mut groups);
    let fold_count = FOLD_COUNT.min(groups.len());
    (0..fold_count).map(|fold| groups.iter().copied().skip(fold).step_by(FOLD_COUNT).collect()).collect()
}

/// Scores training by k-fold cross-validation over whole groups, and then with each application held out.
/// `seed` decides which groups share a fold.
pub fn cross_validate(runs: &[LabelledRun], seed: u64) -> Vec<Scores> {
    let folds = random_folds(runs, seed);
    let mut scores = score_folds(runs, &format!("{}-fold by run", folds.len()), &folds);
    let applications: BTreeSet<&String> = runs.iter().filter_map(|run| run.application.as_ref()).collect();
    if applications.len() > 1 {
        for application in applications {
            let held_out_runs = runs.iter().filter(|run| run.application.as_ref() == Some(application));
            let fold = held_out_runs.map(|run| run.group.as_str()).collect();
            scores.extend(score_folds(runs, &format!("{application} held out"), &[fold]));
        }
    }
    scores
}
