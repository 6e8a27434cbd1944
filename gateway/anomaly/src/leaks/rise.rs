//! Divides a span into rises of memory, and compares those rises.

use crate::signals::Sample;

/// A change of less than this share of a span's or a rise's height counts as noise.
const NOISE_SHARE: f64 = 0.05;
/// A rise levels off if each third of its time adds less than this share of what the third before it added.
const MAX_SLOWING_RATIO: f64 = 0.75;
/// Two peaks are alike if they differ by at most this share of the earlier rise's height.
const PEAK_TOLERANCE: f64 = 0.25;
/// A rise that is this many times as long, as fast or as slow as an earlier rise does not repeat that rise.
const MAX_REPEAT_RATIO: f64 = 3.0;

/// A period in which memory rises from a trough to a peak.
pub struct Rise {
    /// The position of the span that holds the rise.
    pub span_index: usize,
    pub start: f64,
    pub end: f64,
    /// Whether the rise keeps slowing down, as when a cache fills. A leak keeps its rate.
    pub levels_off: bool,
    trough_bytes: f64,
    peak_bytes: f64,
}

impl Rise {
    /// `samples` must begin at the trough and end at the peak. Level time at either end is left out.
    fn new(span_index: usize, samples: &[Sample]) -> Option<Rise> {
        let trough_bytes = samples.first()?.value;
        let peak_bytes = samples.last()?.value;
        let noise = NOISE_SHARE * (peak_bytes - trough_bytes);
        let last = samples.iter().position(|sample| sample.value >= peak_bytes - noise)?;
        let first = samples[..last].iter().rposition(|sample| sample.value <= trough_bytes + noise)?;

        let after_thirds = |thirds: usize| samples[first + (last - first) * thirds / 3];
        let rates = [0, 1, 2].map(|third| {
            let from = after_thirds(third);
            let to = after_thirds(third + 1);
            (to.value - from.value) / (to.time - from.time).max(1.0)
        });
        let levels_off = rates.windows(2).all(|pair| pair[1] < MAX_SLOWING_RATIO * pair[0]);
        Some(Rise {
            span_index,
            start: samples[first].time,
            end: samples[last].time,
            levels_off,
            trough_bytes,
            peak_bytes,
        })
    }

    pub fn seconds(&self) -> f64 {
        self.end - self.start
    }

    fn height(&self) -> f64 {
        self.peak_bytes - self.trough_bytes
    }

    fn bytes_per_second(&self) -> f64 {
        self.height() / self.seconds()
    }

    pub fn peaks_like(&self, earlier: &Rise) -> bool {
        (self.peak_bytes - earlier.peak_bytes).abs() <= PEAK_TOLERANCE * earlier.height()
    }

    /// Whether the rise neither goes much higher than an earlier rise nor lasts much longer. A much longer rise may be a
    /// leak after a peak at start-up.
    pub fn stays_within(&self, earlier: &Rise) -> bool {
        (self.peak_bytes < earlier.peak_bytes || self.peaks_like(earlier))
            && self.seconds() <= MAX_REPEAT_RATIO * earlier.seconds()
    }

    /// Whether the rise takes memory again that an earlier rise had taken, at a similar rate. A much faster rise is
    /// the end of a brief dip.
    pub fn repeats(&self, earlier: &Rise) -> bool {
        let shared_bytes = self.peak_bytes.min(earlier.peak_bytes) - self.trough_bytes.max(earlier.trough_bytes);
        self.stays_within(earlier)
            && shared_bytes >= self.height().min(earlier.height()) / 2.0
            && (1.0 / MAX_REPEAT_RATIO..=MAX_REPEAT_RATIO)
                .contains(&(self.bytes_per_second() / earlier.bytes_per_second()))
    }
}

/// Returns the smallest fall that ends a rise: half of the deepest dip between two peaks, unless that is noise.
fn min_fall(samples: &[Sample]) -> f64 {
    let mut later_peaks = vec![f64::MIN; samples.len() + 1];
    for (index, sample) in samples.iter().enumerate().rev() {
        later_peaks[index] = later_peaks[index + 1].max(sample.value);
    }
    let mut earlier_peak = f64::MIN;
    let mut lowest = f64::MAX;
    let mut deepest_dip: f64 = 0.0;
    for (sample, later_peak) in samples.iter().zip(later_peaks) {
        earlier_peak = earlier_peak.max(sample.value);
        lowest = lowest.min(sample.value);
        deepest_dip = deepest_dip.max(earlier_peak.min(later_peak) - sample.value);
    }
    (deepest_dip / 2.0).max(NOISE_SHARE * (earlier_peak - lowest))
}

/// Returns the rises in the samples of one span, in order of time.
pub fn find(span_index: usize, samples: &[Sample]) -> Vec<Rise> {
    let min_fall = min_fall(samples);

    let mut rises = Vec::new();
    let mut trough = 0;
    let mut peak = 0;
    for (index, sample) in samples.iter().enumerate() {
        if sample.value > samples[peak].value {
            peak = index;
        }
        let has_fallen = samples[peak].value - sample.value > min_fall || sample.value < samples[trough].value;
        if has_fallen || index + 1 == samples.len() {
            if samples[peak].value - samples[trough].value > min_fall {
                rises.extend(Rise::new(span_index, &samples[trough..=peak]));
            }
            trough = index;
            peak = index;
        }
    }
    rises
}
