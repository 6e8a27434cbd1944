//! Readings on a common grid of times, so that hosts which sample at their own moments can be compared.

use std::ops::RangeInclusive;

use gridscope_schema::UnixSeconds;
use gridscope_schema::series::{Point, TimeSeries};

/// Bins of one width, which is a whole number of a track's steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    pub start: UnixSeconds,
    pub end: UnixSeconds,
    pub width: i64,
    pub count: usize,
    /// A bin may hold several readings.
    pub is_thinned: bool,
}

/// The least, the mean and the greatest of a bin's readings. `None` is a gap.
pub type Figures = Option<[f64; 3]>;

/// The least value, the sum, the greatest and the count. A plain comparison is much quicker than `f64::min`.
pub fn totals(points: &[Point]) -> [f64; 4] {
    let add = |[least, sum, most, count]: [f64; 4], value: f64| {
        [if value < least { value } else { least }, sum + value, if value > most { value } else { most }, count + 1.0]
    };
    points.iter().filter_map(|(_, value)| *value).fold([f64::MAX, 0.0, f64::MIN, 0.0], add)
}

impl Grid {
    pub fn new(span: &RangeInclusive<UnixSeconds>, most: usize, model: &TimeSeries) -> Grid {
        let (start, end) = (*span.start(), *span.end().max(span.start()));
        let (length, step) = (end.abs_diff(start).max(1), model.step().unwrap_or(1).max(1).unsigned_abs());
        let width = length.div_ceil(most.max(1) as u64).next_multiple_of(step);
        Grid { start, end, width: width as i64, count: length.div_ceil(width) as usize, is_thinned: width > step }
    }

    /// Where each bin begins, and the last ends.
    pub fn edges(&self) -> impl Iterator<Item = UnixSeconds> {
        (0..=self.count as i64).map(|bin| (self.start + bin * self.width).min(self.end.max(self.start + 1)))
    }

    /// A bin between two readings that are as near as the track's usually are takes the later. Any other without a
    /// value is a gap.
    pub fn bin(&self, track: &TimeSeries) -> Vec<Figures> {
        let (points, mut bins, mut step) = (&track.points, Vec::with_capacity(self.count), None);
        let mut next = points.partition_point(|(at, _)| *at < self.start);
        for bin in 1..=self.count {
            let end = if bin == self.count { self.end + 1 } else { self.start + bin as i64 * self.width };
            let first = next;
            next += points[first..].iter().take_while(|(at, _)| *at < end).count();
            let [least, sum, most, count] = totals(&points[first..next]);
            bins.push(match (first.checked_sub(1).map(|before| points[before]), points.get(next)) {
                _ if next > first => (count > 0.0).then(|| [least, sum / count, most]),
                (Some((before, _)), Some(&(after, value))) => {
                    let step = *step.get_or_insert_with(|| track.step().unwrap_or(0));
                    value.filter(|_| 2 * (after - before) <= 3 * step).map(|value| [value; 3])
                }
                _ => None,
            });
        }
        bins
    }
}

/// The mean of many tracks over time.
pub struct Trend {
    pub grid: Grid,
    /// Each bin's sum and count.
    sums: Vec<(f64, f64)>,
}

impl Trend {
    pub fn new(span: &RangeInclusive<UnixSeconds>, most: usize, model: &TimeSeries) -> Trend {
        let grid = Grid::new(span, most, model);
        Trend { sums: vec![(0.0, 0.0); grid.count], grid }
    }

    pub fn add(&mut self, track: &TimeSeries) {
        for (sum, figures) in self.sums.iter_mut().zip(self.grid.bin(track)) {
            *sum = figures.map_or(*sum, |[_, mean, _]| (sum.0 + mean, sum.1 + 1.0));
        }
    }

    pub fn means(&self) -> impl Iterator<Item = Option<f64>> {
        self.sums.iter().map(|(sum, count)| (*count > 0.0).then(|| sum / count))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn track(points: &[(i64, Option<f64>)]) -> TimeSeries {
        TimeSeries { points: points.into(), ..TimeSeries::default() }
    }

    #[test]
    fn a_late_reading_is_no_gap_and_a_missing_one_is() {
        let readings = [(0, 1.0), (59, 2.0), (121, 3.0), (181, 4.0), (301, 6.0), (361, 7.0), (421, 8.0)];
        let mut points = readings.map(|(at, value)| (at, Some(value)));
        points[5].1 = None;
        let grid = Grid::new(&(0..=540), 100, &track(&points));
        let means = Vec::from_iter(grid.bin(&track(&points)).iter().map(|it| it.map(|[_, mean, _]| mean)));
        assert_eq!(means, [Some(1.5), Some(3.0), Some(3.0), Some(4.0), None, Some(6.0), None, Some(8.0), None]);
    }

    #[test]
    fn a_wide_bin_keeps_its_peak_and_the_last_has_the_end() {
        let readings = track(&Vec::from_iter((0..=10).map(|at| (at, Some(if at == 2 { 6.0 } else { 1.0 })))));
        let grid = Grid::new(&(0..=10), 2, &readings);
        assert_eq!(grid.bin(&readings), [Some([1.0, 2.0, 6.0]), Some([1.0; 3])]);
        assert_eq!(Vec::from_iter(grid.edges()), [0, 5, 10]);
    }
}
