//! Change points: where a series moves from one level to another.
//!
//! The series is cut into level stretches by optimal partitioning, with a penalty that grows with its noise. A cut stays
//! only if it is a jump, as against part of a slope, and is large enough to matter.

/// The fewest values in a phase.
const SHORTEST: usize = 4;
/// Of the noise's variance times the logarithm of the length.
const PENALTY: f64 = 6.0;
/// The least change that matters, as a share of the series' highest level.
const MIN_CHANGE: f64 = 0.15;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Change {
    /// The place of the first value at the new level.
    pub at: usize,
    /// As a share of the highest level.
    pub size: f64,
}

pub fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.get(sorted.len() / 2).map_or(f64::NAN, |upper| (upper + sorted[(sorted.len() - 1) / 2]) / 2.0)
}

/// The noise's deviation, from neighbours' differences without the largest few, which are the steps.
fn noise(values: &[f64]) -> f64 {
    let mut squares = Vec::from_iter(values.windows(2).map(|pair| (pair[1] - pair[0]).powi(2)));
    squares.sort_by(f64::total_cmp);
    squares.truncate(squares.len() - squares.len().div_ceil(10));
    // That much of a normal distribution has 0.62 of its variance.
    (squares.iter().sum::<f64>() / squares.len() as f64 / 2.0 / 0.62).sqrt()
}

/// Where the stretches begin, and the last ends, that leave the least squared error and penalties.
fn partition(values: &[f64], penalty: f64) -> Vec<usize> {
    let mut sums = vec![0.0];
    values.iter().for_each(|value| sums.push(sums[sums.len() - 1] + value));
    // The sum of the squares is the same for every partition, and is left out.
    let mut best = vec![(f64::INFINITY, 0); values.len() + 1];
    best[0].0 = 0.0;
    for end in SHORTEST..=values.len() {
        for start in 0..=end - SHORTEST {
            let cost = best[start].0 + penalty - (sums[end] - sums[start]).powi(2) / (end - start) as f64;
            best[end] = if cost < best[end].0 { (cost, start) } else { best[end] };
        }
    }
    let mut cuts = Vec::from_iter(std::iter::successors(Some(values.len()), |end| (*end > 0).then(|| best[*end].1)));
    cuts.reverse();
    cuts
}

/// It takes time by the square of the length. Gaps are passed over.
pub fn changes(series: &[Option<f64>]) -> Vec<Change> {
    let (places, values): (Vec<usize>, Vec<f64>) =
        series.iter().enumerate().filter_map(|(place, value)| Some((place, (*value)?))).unzip();
    if values.len() < 3 * SHORTEST {
        return Vec::new();
    }
    let scale = values.iter().fold(f64::MIN_POSITIVE, |most, value| most.max(value.abs()));
    let values = Vec::from_iter(values.iter().map(|value| value / scale));
    let deviation = noise(&values).max(1e-4);
    let cuts = partition(&values, PENALTY * deviation.powi(2) * (values.len() as f64).ln());
    // Medians, so that one wild reading makes no phase.
    let levels = Vec::from_iter(cuts.windows(2).map(|ends| median(&values[ends[0]..ends[1]])));
    let highest = levels.iter().fold(f64::MIN_POSITIVE, |most, level| most.max(level.abs()));
    let change = |(ends, levels): (&[usize], &[f64])| {
        let (cut, rise) = (ends[1], levels[1] - levels[0]);
        let jump = median(&values[cut..cut + SHORTEST]) - median(&values[cut - SHORTEST..cut]);
        let doubt = deviation * (1.0 / (cut - ends[0]) as f64 + 1.0 / (ends[2] - cut) as f64).sqrt();
        let is_clear = rise.abs() >= (MIN_CHANGE * highest).max(6.0 * doubt) && jump / rise >= 0.6;
        is_clear.then(|| Change { at: places[cut], size: rise.abs() / highest })
    };
    cuts.windows(3).zip(levels.windows(2)).filter_map(change).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `memory` is how much of each value's noise stays in the next.
    fn noisy(seed: u64, length: usize, deviation: f64, memory: f64, level: impl Fn(usize) -> f64) -> Vec<Option<f64>> {
        let (mut random, mut noise) = (fastrand::Rng::with_seed(seed), 0.0);
        let value = |at| {
            let fresh = (0..12).map(|_| random.f64()).sum::<f64>() - 6.0;
            noise = memory * noise + (1.0 - memory * memory).sqrt() * fresh * deviation;
            Some(level(at) + noise)
        };
        (0..length).map(value).collect()
    }

    fn places(series: &[Option<f64>]) -> Vec<usize> {
        changes(series).iter().map(|change| change.at).collect()
    }

    #[test]
    fn known_steps_are_found_where_they_are() {
        let level = |at| {
            [(30, 10.0), (150, 90.0), (160, 20.0), (200, 90.0)].iter().find(|it| at < it.0).map_or(55.0, |it| it.1)
        };
        for seed in 0..200 {
            let mut series = noisy(seed, 240, (seed % 6) as f64, 0.0, level);
            series[70..90].fill(None);
            assert_eq!(places(&series), [30, 150, 160, 200], "seed {seed}");
        }
    }

    #[test]
    fn steady_noise_has_none() {
        for seed in 0..1000 {
            let (length, deviation) = ([24, 60, 240][seed as usize % 3], [0.0, 0.5, 5.0, 25.0][seed as usize % 4]);
            assert_eq!(places(&noisy(seed, length, deviation, 0.0, |_| 50.0)), [0; 0], "seed {seed}");
        }
    }

    #[test]
    fn a_slope_a_wandering_level_and_a_wild_reading_are_no_steps() {
        for seed in 0..100 {
            assert_eq!(places(&noisy(seed, 240, 1.0, 0.0, |at| at as f64)), [0; 0], "seed {seed}");
            assert_eq!(places(&noisy(seed, 240, 2.0, 0.9, |_| 80.0)), [0; 0], "seed {seed}");
            assert_eq!(places(&noisy(seed, 240, 1.0, 0.0, |at| if at == 99 { 900.0 } else { 50.0 })), [0; 0]);
        }
    }
}
