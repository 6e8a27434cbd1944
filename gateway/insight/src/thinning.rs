//! Fewer points for a chart. Each keeps the least and the greatest of the readings that it stands for.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use gridscope_schema::UnixSeconds;
use gridscope_schema::series::TimeSeries;

/// With no figures, it is a gap.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bin {
    /// Of its first reading.
    pub at: UnixSeconds,
    /// The least, the mean and the greatest.
    pub figures: Option<[f64; 3]>,
}

pub struct Downsampler {
    start: UnixSeconds,
    width: i64,
    step: i64,
    /// Each with its count of readings. The mean is a sum until the end.
    bins: BTreeMap<i64, (Bin, f64)>,
}

impl Downsampler {
    /// Gives at most `most` bins, and a gap between two that are far apart.
    pub fn new(span: &RangeInclusive<UnixSeconds>, most: usize) -> Downsampler {
        let width = span.end().saturating_sub(*span.start()).max(0) / most.max(1) as i64 + 1;
        Downsampler { start: *span.start(), width, step: 0, bins: BTreeMap::new() }
    }

    /// For several hosts in one: each samples at its own moment, so a bin must be wide enough for all to be in it.
    pub fn add_among_others(&mut self, track: &TimeSeries) {
        if self.bins.is_empty() {
            self.width = self.width.max(track.step().unwrap_or(1));
        }
        self.add(track);
    }

    pub fn add(&mut self, track: &TimeSeries) {
        self.step = self.step.max(track.step().unwrap_or(0));
        for &(at, value) in &track.points {
            let (bin, count) =
                self.bins.entry(at.saturating_sub(self.start) / self.width).or_insert((Bin { at, figures: None }, 0.0));
            bin.at = bin.at.min(at);
            if let Some(value) = value {
                bin.figures = Some(
                    bin.figures
                        .map_or([value; 3], |[least, sum, most]| [least.min(value), sum + value, most.max(value)]),
                );
                *count += 1.0;
            }
        }
    }

    pub fn finish(self) -> Vec<Bin> {
        let (usual, mut all) = (self.width.max(self.step), Vec::<Bin>::new());
        for (Bin { at, figures }, count) in self.bins.into_values() {
            let silence = all.last().filter(|last| last.figures.is_some() && 2 * (at - last.at) > 5 * usual);
            all.extend(silence.map(|last| Bin { at: last.at + usual, figures: None }));
            all.push(Bin { at, figures: figures.map(|[least, sum, most]| [least, sum / count, most]) });
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peak_survives_and_a_silence_is_a_gap() {
        let times = (0..400).chain(800..1000);
        let track = TimeSeries {
            points: times.map(|at| (at, Some(if at == 123 { 101.0 } else { 1.0 }))).collect(),
            ..TimeSeries::default()
        };
        let mut thinner = Downsampler::new(&(0..=999), 10);
        thinner.add(&track);
        let bins = thinner.finish();
        assert_eq!(bins[1], Bin { at: 100, figures: Some([1.0, 2.0, 101.0]) });
        assert_eq!((bins.len(), bins[4]), (7, Bin { at: 400, figures: None }));
    }
}
