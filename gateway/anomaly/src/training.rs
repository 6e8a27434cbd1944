//! Builds a model from labelled runs: scaling, a first fit to select features by, and a second on those.

use crate::features::{Family, Pace, Windows, percentile};
use crate::trees::Ensemble;
use crate::{Anomaly, Detector, FORMAT, Input, Model, Readings, Scale};

/// A feature stays if it has this share of the first fit's gain.
const MIN_GAIN: f64 = 0.002;
/// Of each kind, with and without the anomaly.
const MIN_WINDOWS: usize = 40;
const MAX_HEALTHY_POINTS: usize = 70;

#[derive(Clone, Copy)]
pub struct Label {
    pub anomaly: Anomaly,
    pub start: f64,
    pub end: f64,
}

/// One node's run. Time outside its labels is healthy.
pub struct Run {
    pub application: Option<String>,
    /// Runs of one group are near copies, and are never trained on and scored on together.
    pub group: String,
    /// It was made from its group's own run by adding to the memory, and so repeats that run's CPU signals.
    pub is_variant: bool,
    pub labels: Vec<Label>,
    pub span: (f64, f64),
    /// A fine run gives coarse windows at several phases.
    views: Vec<(Family, Pace, Vec<Windows>)>,
}

impl Run {
    pub fn new(
        readings: &Readings,
        labels: Vec<Label>,
        application: Option<String>,
        group: String,
        is_variant: bool,
    ) -> Run {
        let mut views = Vec::new();
        for family in [Family::Memory, Family::Cpu] {
            let Some(step) = family.step_seconds(readings).filter(|step| Pace::of(*step).is_some()) else { continue };
            let fine = (Pace::of(step) == Some(Pace::Fine)).then_some((Pace::Fine, 0.0));
            let coarse = [0.0, 10.0, 20.0]
                .into_iter()
                .filter(|phase| family == Family::Memory && (*phase == 0.0 || step <= 10.0));
            for (pace, phase) in fine.into_iter().chain(coarse.map(|phase| (Pace::Coarse, phase))) {
                views.push((family, pace, family.windows(readings, pace, phase)));
            }
        }
        Run { application, group, is_variant, labels, span: readings.span().unwrap_or_default(), views }
    }

    pub(crate) fn views(&self, family: Family, pace: Pace) -> impl Iterator<Item = &Vec<Windows>> {
        self.views.iter().filter(move |view| (view.0, view.1) == (family, pace)).map(|view| &view.2)
    }

    pub(crate) fn has(&self, anomaly: Anomaly, at: f64) -> bool {
        self.labels.iter().any(|it| it.anomaly == anomaly && (it.start..=it.end).contains(&at))
    }

    fn is_healthy(&self, at: f64) -> bool {
        !Anomaly::ALL.iter().any(|anomaly| self.has(*anomaly, at))
    }
}

struct Example<'a> {
    run: &'a Run,
    at: f64,
    features: &'a [f64],
    guards: &'a [f64],
}

fn scale(values: impl Iterator<Item = f64>) -> Scale {
    let (least, most) = values.fold((f64::MAX, f64::MIN), |(least, most), value| (least.min(value), most.max(value)));
    Scale(least as f32, (most - least).max(1e-6) as f32)
}

fn brief(value: f64) -> f32 {
    ((value * 1e3).round() / 1e3) as f32
}

fn detector(runs: &[&Run], anomaly: Anomaly, pace: Pace) -> Option<Detector> {
    let (family, sizes) = (anomaly.family(), pace.sizes());
    let mut stretches: Vec<Vec<Example>> = Vec::new();
    for run in runs.iter().filter(|run| family == Family::Memory || !run.is_variant) {
        for it in run.views(family, pace).flatten() {
            let example = |place: usize| Example {
                run,
                at: it.times[place],
                features: &it.features[place],
                guards: &it.guards[place],
            };
            stretches.push((0..it.times.len()).step_by(sizes.thinning).map(example).collect());
        }
    }
    // Windows across a label's edge are kept, as they teach where an anomaly begins.
    let all = Vec::from_iter(stretches.iter().flatten());
    let labels = Vec::from_iter(all.iter().map(|it| it.run.has(anomaly, it.at)));
    let healthy = Vec::from_iter(all.iter().filter(|it| it.run.is_healthy(it.at)));
    if labels.iter().filter(|it| **it).count().min(healthy.len()) < MIN_WINDOWS {
        return None;
    }
    let features = family.features();
    let scales = Vec::from_iter((0..features.len()).map(|column| scale(all.iter().map(|it| it.features[column]))));
    let fit = |columns: &[usize]| {
        let row = |it: &&Example| columns.iter().map(|column| scales[*column].apply(it.features[*column])).collect();
        Ensemble::fit(&Vec::from_iter(all.iter().map(row)), &labels)
    };
    // With the shapes around a window too, a leak's trees learn how the training programs start and end.
    let is_offered =
        |name: &str| anomaly != Anomaly::Leak || name.starts_with("slope_window") || name.starts_with("sustained");
    let offered = Vec::from_iter((0..features.len()).filter(|column| is_offered(&features[*column].name)));
    let (_, gains) = fit(&offered);
    let least = MIN_GAIN * gains.iter().sum::<f64>();
    let selected =
        Vec::from_iter(offered.iter().zip(&gains).filter(|(_, gain)| **gain >= least).map(|(column, _)| *column));

    let calm = stretches.iter().flat_map(|it| it.chunk_by(|a, b| a.run.is_healthy(a.at) == b.run.is_healthy(b.at)));
    let calm = calm.filter(|it| it[0].run.is_healthy(it[0].at)).max_by_key(|it| (!it[0].run.is_variant, it.len()))?;
    let every = calm.len().div_ceil(MAX_HEALTHY_POINTS);
    let input = |column: &usize| {
        let mut values = Vec::from_iter(healthy.iter().map(|it| it.features[*column]));
        values.sort_unstable_by(f64::total_cmp);
        Input {
            name: features[*column].name.clone(),
            scale: scales[*column],
            usual: [5, 95].map(|percent| brief(percentile(&values, percent))),
            healthy: calm.iter().step_by(every).map(|it| brief(it.features[*column])).collect(),
        }
    };
    Some(Detector {
        anomaly,
        pace,
        inputs: selected.iter().map(input).collect(),
        guards: (0..family.guard_count()).map(|column| scale(all.iter().map(|it| it.guards[column]))).collect(),
        healthy_seconds: (every * sizes.thinning * sizes.stride) as f64 * sizes.seconds,
        trees: fit(&selected).0,
    })
}

/// An anomaly of which the runs have too little is left out, and is then not judged.
pub fn train(runs: &[&Run], about: &str) -> Model {
    let wanted = [Pace::Fine, Pace::Coarse].into_iter().flat_map(|pace| Anomaly::ALL.map(|anomaly| (anomaly, pace)));
    let detectors = wanted
        .filter(|(anomaly, pace)| anomaly.shows_at(*pace))
        .filter_map(|(anomaly, pace)| detector(runs, anomaly, pace));
    Model { format: FORMAT, about: about.into(), detectors: detectors.collect() }
}

impl Model {
    pub fn anomalies(&self) -> Vec<Anomaly> {
        Anomaly::ALL.into_iter().filter(|anomaly| self.detectors.iter().any(|it| it.anomaly == *anomaly)).collect()
    }
}
