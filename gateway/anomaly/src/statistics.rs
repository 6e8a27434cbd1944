//! Percentiles and sliding-window filters over evenly spaced values.

/// What stands in for the values beyond either end of a series.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Padding {
    /// The first or the last value.
    Edge,
    Zero,
}

/// Returns the values from `before` positions before `centre` to `after` positions after it, both included.
pub fn neighbours(
    values: &[f64],
    centre: usize,
    before: usize,
    after: usize,
    padding: Padding,
) -> impl Iterator<Item = f64> {
    let first = centre as isize - before as isize;
    let last = (centre + after) as isize;
    (first..=last).map(move |index| {
        let clamped = index.clamp(0, values.len() as isize - 1);
        if clamped != index && padding == Padding::Zero { 0.0 } else { values[clamped as usize] }
    })
}

/// Returns the values within `radius` positions of `centre`, with the series' edge values as padding.
pub fn window(values: &[f64], centre: usize, radius: usize) -> impl Iterator<Item = f64> {
    neighbours(values, centre, radius, radius, Padding::Edge)
}

pub fn sorted(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<f64> = values.collect();
    values.sort_unstable_by(f64::total_cmp);
    values
}

/// Returns a percentile of sorted values, with linear interpolation between ranks.
pub fn percentile(sorted: &[f64], percent: u32) -> f64 {
    let rank = f64::from(percent) / 100.0 * (sorted.len() - 1) as f64;
    let below = sorted[rank as usize];
    let above = sorted[rank.ceil() as usize];
    below + rank.fract() * (above - below)
}

/// Returns the mean of sorted values without their largest tenth.
pub fn trimmed_mean(sorted: &[f64]) -> f64 {
    let trimmed = &sorted[..sorted.len() - sorted.len() / 10];
    trimmed.iter().sum::<f64>() / trimmed.len() as f64
}

pub fn window_median(values: &[f64], centre: usize, radius: usize) -> f64 {
    percentile(&sorted(window(values, centre, radius)), 50)
}

pub fn moving_median(values: &[f64], radius: usize) -> Vec<f64> {
    (0..values.len()).map(|centre| window_median(values, centre, radius)).collect()
}

pub fn moving_min(values: &[f64], radius: usize, padding: Padding) -> Vec<f64> {
    let min_at = |centre| neighbours(values, centre, radius, radius, padding).reduce(f64::min);
    (0..values.len()).filter_map(min_at).collect()
}

pub fn moving_max(values: &[f64], radius: usize) -> Vec<f64> {
    (0..values.len()).filter_map(|centre| window(values, centre, radius).reduce(f64::max)).collect()
}

/// Returns the change per second at each position, between the values `radius` positions before and after it.
pub fn slopes(values: &[f64], radius: usize, step_seconds: f64) -> Vec<f64> {
    let seconds = 2.0 * radius as f64 * step_seconds;
    let slope_at = |centre: usize| {
        let earlier = values[centre.saturating_sub(radius)];
        let later = values[(centre + radius).min(values.len() - 1)];
        (later - earlier) / seconds
    };
    (0..values.len()).map(slope_at).collect()
}
