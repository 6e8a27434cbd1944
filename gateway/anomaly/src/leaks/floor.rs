//! Finds a rising floor: the memory that a job still holds each time that it has freed what it can.

use crate::signals::Sample;

const MIN_RISE_BYTES: f64 = (256 << 20) as f64;
/// The smallest rise that counts, as a share of the floor's first level.
const MIN_RISE_SHARE: f64 = 0.05;
/// The floor's second step must be at least this share of its first step, and the first this share of the second.
const MIN_STEP_RATIO: f64 = 0.4;
/// Samples miss the bottom of a brief trough by chance. Under level peaks, the floor must therefore rise by this share
/// of the swing between troughs and peaks, and the mean must follow.
const MIN_SWING_SHARE_ALONE: f64 = 0.5;
/// Under level peaks, the mean must rise by this share of the floor's rise.
const MIN_MEAN_SHARE: f64 = 0.25;
/// The share of the swing that is enough if the peaks rise too.
const MIN_SWING_SHARE_WITH_PEAKS: f64 = 0.1;
const MIN_SAMPLES: usize = 12;

/// The lowest, the mean and the highest memory in a part of a run.
struct Levels {
    floor: f64,
    mean: f64,
    peak: f64,
}

impl Levels {
    fn of(samples: &[Sample]) -> Levels {
        let values = samples.iter().map(|sample| sample.value);
        Levels {
            floor: values.clone().fold(f64::MAX, f64::min),
            mean: values.clone().sum::<f64>() / samples.len() as f64,
            peak: values.fold(f64::MIN, f64::max),
        }
    }
}

/// Whether the floor rises from each third of the samples to the next.
///
/// The first tenth is left out because a job loads its data then, and the last twentieth because the job exits then.
fn is_rising(samples: &[Sample]) -> bool {
    let inner = &samples[samples.len() / 10..samples.len() - samples.len() / 20];
    let [first, middle, last] =
        [0, 1, 2].map(|third| Levels::of(&inner[inner.len() * third / 3..inner.len() * (third + 1) / 3]));
    let first_step = middle.floor - first.floor;
    let second_step = last.floor - middle.floor;
    let is_steady = first_step.min(second_step) >= MIN_STEP_RATIO * first_step.max(second_step);

    let floor_rise = last.floor - first.floor;
    let swing = (first.peak - first.floor).max(middle.peak - middle.floor);
    let stands_out = (floor_rise >= MIN_SWING_SHARE_ALONE * swing
        && last.mean - first.mean >= MIN_MEAN_SHARE * floor_rise)
        || floor_rise.min(last.peak - first.peak) >= MIN_SWING_SHARE_WITH_PEAKS * swing;
    is_steady && stands_out && floor_rise >= MIN_RISE_BYTES.max(MIN_RISE_SHARE * first.floor)
}

/// Returns the time since which the floor has been rising: the start of the run, of its last half, of its last quarter,
/// and so on. A part of the run counts only if it lasts `min_seconds`.
pub fn rising_since(memory: &[Sample], min_seconds: f64) -> Option<f64> {
    let run_end = memory.last()?.time;
    let mut part = memory;
    while part.len() >= MIN_SAMPLES {
        if is_rising(part) {
            return Some(part[0].time);
        }
        part = &part[part.len() / 2..];
        if run_end - part[0].time < min_seconds {
            break;
        }
    }
    None
}
