//! Finds change points, where a series moves from one level to another.
//!
//! Optimal partitioning cuts the series into segments of constant level, with a penalty for each cut that grows with
//! the noise. A cut is kept only if it is a jump, as opposed to part of a slope, and is large enough to matter.

/// The fewest values in a segment.
const MIN_SEGMENT_LENGTH: usize = 4;
/// The penalty for a segment, as a multiple of the noise variance times the logarithm of the series' length.
const PENALTY_FACTOR: f64 = 6.0;
/// The smallest change that matters, as a fraction of the series' highest level.
const MIN_RELATIVE_CHANGE: f64 = 0.15;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ChangePoint {
    /// The index of the first value at the new level.
    pub index: usize,
    /// The size of the change, as a fraction of the series' highest level.
    pub relative_size: f64,
}

/// Returns the median, or NaN if there are no values.
pub fn median(values: &[f64]) -> f64 {
    if values.is_empty() {
        return f64::NAN;
    }
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let lower = sorted[(sorted.len() - 1) / 2];
    let upper = sorted[sorted.len() / 2];
    (upper + lower) / 2.0
}

/// Returns the largest absolute value. The result is never zero, so it is safe as a divisor.
fn max_magnitude(values: &[f64]) -> f64 {
    values.iter().fold(f64::MIN_POSITIVE, |max, value| max.max(value.abs()))
}

/// Estimates the standard deviation of the noise from the differences between neighbouring values.
///
/// The largest tenth of the differences is left out, because it contains the steps.
fn noise_deviation(values: &[f64]) -> f64 {
    let mut squares: Vec<f64> = values.windows(2).map(|pair| (pair[1] - pair[0]).powi(2)).collect();
    squares.sort_by(f64::total_cmp);
    squares.truncate(squares.len() - squares.len().div_ceil(10));
    let mean_square = squares.iter().sum::<f64>() / squares.len() as f64;
    // A difference has twice the variance of one value.
    // The inner 90 % of a normal distribution has 0.62 of its variance.
    (mean_square / 2.0 / 0.62).sqrt()
}

/// The cheapest way to partition the values before some index.
#[derive(Clone, Copy)]
struct BestPartition {
    cost: f64,
    last_segment_start: usize,
}

/// Finds the segments that minimise the squared error plus the penalties.
///
/// Returns the start of each segment, followed by the end of the last segment.
fn segment_boundaries(values: &[f64], penalty: f64) -> Vec<usize> {
    let mut prefix_sums = vec![0.0];
    let mut sum = 0.0;
    for value in values {
        sum += value;
        prefix_sums.push(sum);
    }

    let mut best = vec![BestPartition { cost: f64::INFINITY, last_segment_start: 0 }; values.len() + 1];
    best[0].cost = 0.0;
    for end in MIN_SEGMENT_LENGTH..=values.len() {
        for start in 0..=end - MIN_SEGMENT_LENGTH {
            // The sum of the squared values is the same for every partition, so the cost leaves it out.
            let segment_sum = prefix_sums[end] - prefix_sums[start];
            let cost = best[start].cost + penalty - segment_sum.powi(2) / (end - start) as f64;
            if cost < best[end].cost {
                best[end] = BestPartition { cost, last_segment_start: start };
            }
        }
    }

    let mut boundaries = vec![values.len()];
    let mut end = values.len();
    while end > 0 {
        end = best[end].last_segment_start;
        boundaries.push(end);
    }
    boundaries.reverse();
    boundaries
}

/// Returns the change points of a series. Gaps are skipped. The run time is quadratic in the series' length.
pub fn change_points(series: &[Option<f64>]) -> Vec<ChangePoint> {
    let (indexes, raw_values): (Vec<usize>, Vec<f64>) =
        series.iter().enumerate().filter_map(|(index, value)| Some((index, (*value)?))).unzip();
    if raw_values.len() < 3 * MIN_SEGMENT_LENGTH {
        return Vec::new();
    }
    let scale = max_magnitude(&raw_values);
    let values: Vec<f64> = raw_values.iter().map(|value| value / scale).collect();
    let deviation = noise_deviation(&values).max(1e-4);
    let penalty = PENALTY_FACTOR * deviation.powi(2) * (values.len() as f64).ln();
    let boundaries = segment_boundaries(&values, penalty);
    // The levels are medians, so that a single outlier does not create a phase.
    let levels: Vec<f64> = boundaries.windows(2).map(|ends| median(&values[ends[0]..ends[1]])).collect();
    let highest_level = max_magnitude(&levels);

    let mut change_points = Vec::new();
    for segment in 1..levels.len() {
        let cut = boundaries[segment];
        let length_before = (cut - boundaries[segment - 1]) as f64;
        let length_after = (boundaries[segment + 1] - cut) as f64;
        let standard_error = deviation * (1.0 / length_before + 1.0 / length_after).sqrt();
        let rise = levels[segment] - levels[segment - 1];
        let is_large = rise.abs() >= (MIN_RELATIVE_CHANGE * highest_level).max(6.0 * standard_error);

        let just_before = median(&values[cut - MIN_SEGMENT_LENGTH..cut]);
        let just_after = median(&values[cut..cut + MIN_SEGMENT_LENGTH]);
        let is_abrupt = (just_after - just_before) / rise >= 0.6;
        if is_large && is_abrupt {
            change_points.push(ChangePoint { index: indexes[cut], relative_size: rise.abs() / highest_level });
        }
    }
    change_points
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Adds Gaussian noise to `level`. `correlation` is the fraction of each value's noise that stays in the next.
    fn noisy(
        seed: u64,
        length: usize,
        deviation: f64,
        correlation: f64,
        level: impl Fn(usize) -> f64,
    ) -> Vec<Option<f64>> {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut noise = 0.0;
        let value = |at| {
            let fresh = (0..12).map(|_| random.f64()).sum::<f64>() - 6.0;
            noise = correlation * noise + (1.0 - correlation * correlation).sqrt() * fresh * deviation;
            Some(level(at) + noise)
        };
        (0..length).map(value).collect()
    }

    fn change_indexes(series: &[Option<f64>]) -> Vec<usize> {
        change_points(series).iter().map(|change| change.index).collect()
    }

    #[test]
    fn known_steps_are_found_where_they_are() {
        let level = |at| {
            let steps = [(30, 10.0), (150, 90.0), (160, 20.0), (200, 90.0)];
            steps.iter().find(|(end, _)| at < *end).map_or(55.0, |(_, level)| *level)
        };
        for seed in 0..200 {
            let mut series = noisy(seed, 240, (seed % 6) as f64, 0.0, level);
            series[70..90].fill(None);
            assert_eq!(change_indexes(&series), [30, 150, 160, 200], "seed {seed}");
        }
    }

    #[test]
    fn steady_noise_has_no_change_points() {
        for seed in 0..1000 {
            let length = [24, 60, 240][seed as usize % 3];
            let deviation = [0.0, 0.5, 5.0, 25.0][seed as usize % 4];
            assert_eq!(change_indexes(&noisy(seed, length, deviation, 0.0, |_| 50.0)), [0; 0], "seed {seed}");
        }
    }

    #[test]
    fn a_slope_a_wandering_level_and_an_outlier_are_no_steps() {
        for seed in 0..100 {
            assert_eq!(change_indexes(&noisy(seed, 240, 1.0, 0.0, |at| at as f64)), [0; 0], "seed {seed}");
            assert_eq!(change_indexes(&noisy(seed, 240, 2.0, 0.9, |_| 80.0)), [0; 0], "seed {seed}");
            assert_eq!(change_indexes(&noisy(seed, 240, 1.0, 0.0, |at| if at == 99 { 900.0 } else { 50.0 })), [0; 0]);
        }
    }
}
