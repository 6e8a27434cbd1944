//! From windows to spans of time, with the features that decided.

use serde::Serialize;

use crate::features::{Family, Pace, Windows, in_unit, near};
use crate::{Anomaly, Detector, Model, Readings};

/// A scaled guard may lie this far outside what training saw.
const MARGIN: f64 = 0.25;
const SHOWN_FEATURES: usize = 3;
const MAX_POINTS: usize = 400;
/// With less of a node's time judged, that it shows nothing is no verdict.
const MIN_JUDGED: f64 = 0.5;

#[derive(Clone, Debug, Serialize)]
pub struct Span {
    pub anomaly: Anomaly,
    pub start: f64,
    pub end: f64,
    /// The mean over its windows.
    pub probability: f64,
    pub node: Option<String>,
}

/// Times and values.
pub type Course = Vec<(f64, f64)>;

/// A feature that spoke for an anomaly.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Evidence {
    pub name: String,
    pub about: String,
    pub unit: &'static str,
    /// Its share of all that spoke for it.
    pub weight: f64,
    /// Its mean in the anomalous windows.
    pub value: f64,
    /// Nine in ten healthy windows of the training runs lie between these.
    pub healthy_range: [f64; 2],
    #[serde(skip)]
    pub course: Course,
    /// In one healthy training run, from its start.
    #[serde(skip)]
    pub healthy_course: Course,
}

/// One anomaly on one node.
#[derive(Clone, Debug, Default)]
pub struct Finding {
    pub spans: Vec<Span>,
    pub judged_seconds: f64,
    /// Why little or none of its time was judged.
    pub doubt: Option<String>,
    pub evidence: Vec<Evidence>,
}

/// One node's.
#[derive(Clone)]
pub struct Diagnosis {
    pub node: Option<String>,
    pub seconds: f64,
    /// In the order of [`Anomaly::ALL`].
    pub findings: [Finding; 4],
}

/// One anomaly over all nodes.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub anomaly: Anomaly,
    /// `found`, `not found` or `cannot judge`.
    pub verdict: &'static str,
    /// Of the nodes' time that was judged.
    pub share: Option<f64>,
    /// The share of their time that was judged.
    pub judged: f64,
    pub nodes: usize,
    pub since: Option<f64>,
    pub reason: Option<String>,
    /// The node that shows it longest, whose features these are.
    pub node: Option<String>,
    pub features: Vec<Evidence>,
}

impl Finding {
    fn seconds(&self) -> f64 {
        self.spans.iter().fold(0.0, |sum, span| sum + span.end - span.start)
    }
}

impl Detector {
    fn is_familiar(&self, windows: &Windows, place: usize) -> bool {
        let is_within = |(scale, value): (&crate::Scale, &f64)| (-MARGIN..=1.0 + MARGIN).contains(&scale.apply(*value));
        windows.is_telling && self.guards.iter().zip(&windows.guards[place]).all(is_within)
    }

    /// A window that is not judged has no probability.
    fn spans(&self, times: &[f64], chances: &[Option<f64>]) -> Vec<Span> {
        let sizes = self.pace.sizes();
        let (step, (longest_gap, shortest)) = (
            sizes.stride as f64 * sizes.seconds,
            match (self.anomaly, self.pace) {
                (Anomaly::Memeater, _) => (60.0, 120.0),
                // Two readings a minute apart can differ by chance.
                (_, Pace::Coarse) => (30.0, 150.0),
                _ => (30.0, 45.0),
            },
        );
        let chances = Vec::from_iter(chances.iter().map(|chance| chance.unwrap_or(0.0)));
        let smooth = |place| {
            near(&chances, place, sizes.smoothing, sizes.smoothing, None).sum::<f64>()
                / (2 * sizes.smoothing + 1) as f64
        };
        let hits = Vec::from_iter((0..times.len()).filter(|place| smooth(*place) >= 0.5));
        let span = |hits: &[usize]| {
            let (first, last) = (hits[0], hits[hits.len() - 1]);
            // One in the first or the last window runs to that window's edge.
            let reach = |is_at_edge: bool| if is_at_edge { sizes.half as f64 * sizes.seconds } else { step / 2.0 };
            (times[last] - times[first] + step >= shortest).then(|| Span {
                anomaly: self.anomaly,
                start: times[first] - reach(first == 0),
                end: times[last] + reach(last + 1 == times.len()),
                probability: (chances[first..=last].iter().sum::<f64>() / (last + 1 - first) as f64 * 1000.0).round()
                    / 1000.0,
                node: None,
            })
        };
        hits.chunk_by(|a, b| times[*b] - times[*a] - step <= longest_gap).filter_map(span).collect()
    }

    /// With `is_guarded`, a window that is unlike those of the training is not judged.
    pub(crate) fn judge(&self, stretches: &[Windows], is_guarded: bool) -> Finding {
        let (known, sizes, mut finding) = (self.anomaly.family().features(), self.pace.sizes(), Finding::default());
        let columns =
            Vec::from_iter(self.inputs.iter().filter_map(|input| known.iter().position(|it| it.name == input.name)));
        let scaled = |row: &[f64]| {
            Vec::from_iter(self.inputs.iter().zip(&columns).map(|(input, at)| input.scale.apply(row[*at])))
        };
        // The trees see -1 where no task has arrived, which is no burst and no step.
        let shown = |column: usize, value: f64| {
            if known[column].name.starts_with("arrival") { in_unit(value).max(0.0) } else { in_unit(value) }
        };
        let (mut weights, mut sums, mut count) = (vec![0.0; columns.len()], vec![0.0; columns.len()], 0.0);
        for windows in stretches {
            let chance = |(place, row): (usize, &Vec<f64>)| {
                (!is_guarded || self.is_familiar(windows, place))
                    .then(|| self.trees.probability(&scaled(row), |_, _| {}))
            };
            let chances = Vec::from_iter(windows.features.iter().enumerate().map(chance));
            let seconds = ((chances.len() - 1) * sizes.stride + 2 * sizes.half) as f64 * sizes.seconds;
            finding.judged_seconds += seconds * chances.iter().flatten().count() as f64 / chances.len() as f64;
            for span in self.spans(&windows.times, &chances) {
                let [from, to] = [span.start, span.end].map(|end| windows.times.partition_point(|at| *at < end));
                for row in &windows.features[from..to] {
                    self.trees.probability(&scaled(row), |input, change| weights[input] += change);
                    sums.iter_mut().zip(&columns).for_each(|(sum, at)| *sum += shown(*at, row[*at]));
                    count += 1.0;
                }
                finding.spans.push(span);
            }
        }
        let mut ranked = Vec::from_iter((0..columns.len()).filter(|input| weights[*input] > 0.0));
        ranked.sort_by(|a, b| weights[*b].total_cmp(&weights[*a]));
        let all: f64 = ranked.iter().map(|input| weights[*input]).sum();
        let evidence = |place: &usize| {
            let (input, column) = (&self.inputs[*place], columns[*place]);
            let course = Course::from_iter(
                stretches
                    .iter()
                    .flat_map(|it| it.times.iter().zip(&it.features))
                    .map(|(at, row)| (*at, shown(column, row[column]))),
            );
            Evidence {
                name: input.name.clone(),
                about: known[column].about.clone(),
                unit: known[column].unit,
                weight: weights[*place] / all,
                value: sums[*place] / count,
                healthy_range: input.usual.map(|end| shown(column, end.into())),
                course: course.iter().copied().step_by(course.len().div_ceil(MAX_POINTS)).collect(),
                healthy_course: (0..)
                    .zip(&input.healthy)
                    .map(|(place, it)| (f64::from(place) * self.healthy_seconds, shown(column, (*it).into())))
                    .collect(),
            }
        };
        // A span can include the fall at a leak's end, which is no evidence that a person could follow.
        let is_telling =
            |place: &usize| sums[*place] / count > shown(columns[*place], self.inputs[*place].usual[1].into());
        if ranked.iter().any(is_telling) {
            ranked.retain(is_telling);
        }
        finding.evidence = ranked.iter().take(SHOWN_FEATURES).map(evidence).collect();
        finding
    }
}

fn pace_of(family: Family, readings: &Readings) -> Result<(Pace, f64), String> {
    let lacking =
        family.signals().iter().filter(|signal| !readings.signals.contains_key(signal)).map(|signal| signal.metric());
    let lacking =
        Vec::from_iter(lacking.chain((family == Family::Cpu && readings.threads.is_none()).then_some("threads")));
    if !lacking.is_empty() {
        return Err(format!("it has no readings of its own of {}", lacking.join(", ")));
    }
    let seconds = family.step_seconds(readings).ok_or("it has too few readings")?;
    let pace = Pace::of(seconds).ok_or_else(|| {
        format!("it was read every {seconds:.0} s, and that must be at most {} s", Pace::SLOWEST_SECONDS)
    });
    Ok((pace?, seconds))
}

impl Model {
    pub(crate) fn detector(&self, anomaly: Anomaly, pace: Pace) -> Option<&Detector> {
        self.detectors.iter().find(|it| (it.anomaly, it.pace) == (anomaly, pace))
    }

    pub fn diagnose(&self, readings: &Readings) -> Diagnosis {
        let seconds = readings.span().map_or(0.0, |(first, last)| last - first);
        let mut known: Vec<((Family, Pace), Vec<Windows>)> = Vec::new();
        let mut judge = |anomaly: Anomaly| {
            let (family, (pace, step)) = (anomaly.family(), pace_of(anomaly.family(), readings)?);
            if !anomaly.shows_at(pace) {
                return Err(format!("it was read every {step:.0} s, and this shows only in a reading a second"));
            }
            let detector = self.detector(anomaly, pace).or_else(|| self.detector(anomaly, Pace::Coarse));
            let detector = detector.ok_or("the model has not been trained for it")?;
            if known.last().is_none_or(|(last, _)| *last != (family, detector.pace)) {
                known.push(((family, detector.pace), family.windows(readings, detector.pace, 0.0)));
            }
            let stretches = known.last().map_or(&[][..], |(_, stretches)| stretches);
            let mut finding = detector.judge(stretches, true);
            finding.spans.iter_mut().for_each(|span| span.node = readings.node.clone());
            let doubt = match () {
                () if stretches.is_empty() => "it was read for too short a time",
                () if stretches.iter().all(|it| !it.is_telling) => {
                    "the node was never full, so an intruder would not show"
                }
                () if stretches.len() > 1 => {
                    "its readings have gaps, or are unlike those that the model was trained on"
                }
                () => "its readings are unlike those that the model was trained on",
            };
            finding.doubt = (finding.judged_seconds <= MIN_JUDGED * seconds).then(|| doubt.into());
            Ok(finding)
        };
        let findings = Anomaly::ALL
            .map(|it| judge(it).unwrap_or_else(|doubt: String| Finding { doubt: Some(doubt), ..Finding::default() }));
        Diagnosis { node: readings.node.clone(), seconds, findings }
    }
}

/// In the order of [`Anomaly::ALL`].
pub fn summarize(nodes: &[Diagnosis]) -> [Summary; 4] {
    Anomaly::ALL.map(|anomaly| {
        let all = Vec::from_iter(nodes.iter().map(|node| &node.findings[anomaly as usize]));
        let (seconds, judged) =
            all.iter().fold((0.0, 0.0), |sum, it| (sum.0 + it.seconds(), sum.1 + it.judged_seconds));
        let worst = all.iter().filter(|it| !it.spans.is_empty()).max_by(|a, b| a.seconds().total_cmp(&b.seconds()));
        let is_doubtful = 2 * all.iter().filter(|it| it.doubt.is_some()).count() >= all.len();
        let is_judged = worst.is_some() || !is_doubtful;
        Summary {
            anomaly,
            verdict: if worst.is_some() {
                "found"
            } else if is_judged {
                "not found"
            } else {
                "cannot judge"
            },
            share: is_judged.then(|| (seconds / judged).min(1.0)),
            judged: (judged / nodes.iter().map(|node| node.seconds).sum::<f64>().max(1.0)).min(1.0),
            nodes: all.iter().filter(|it| !it.spans.is_empty()).count(),
            since: all.iter().filter_map(|it| Some(it.spans.first()?.start)).reduce(f64::min),
            reason: all.iter().find_map(|it| it.doubt.clone()).filter(|_| !is_judged),
            node: worst.and_then(|it| it.spans[0].node.clone()),
            features: worst.map(|it| it.evidence.clone()).unwrap_or_default(),
        }
    })
}

/// What `gridscope diagnose` prints of one file.
pub fn to_json(nodes: &[Diagnosis], notes: &[String]) -> serde_json::Value {
    let (summaries, mut spans) =
        (summarize(nodes), Vec::from_iter(nodes.iter().flat_map(|it| &it.findings).flat_map(|it| &it.spans)));
    spans.sort_by(|a, b| a.start.total_cmp(&b.start));
    let verdict = match summaries.iter().filter(|it| it.share.is_none()).count() {
        _ if !spans.is_empty() => "anomalous",
        0 => "healthy",
        unjudged if unjudged < summaries.len() => "healthy as far as judged",
        _ => "cannot judge",
    };
    serde_json::json!({ "verdict": verdict, "spans": spans, "anomalies": summaries, "nodes": nodes.len(), "notes": notes })
}
