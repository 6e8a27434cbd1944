//! The features of memory use: its slope, its dips, its plateaus and its sustained rise.

use super::feature::{Feature, WindowRows, quartile_words};
use crate::resolution::WindowSizes;
use crate::statistics::{
    Padding, moving_max, moving_median, moving_min, neighbours, percentile, slopes, sorted, window,
};

pub const GUARD_COUNT: usize = 2;
const BYTES_PER_MIB: f64 = (1 << 20) as f64;
/// The positions of `slope_window_p25` and `slope_window_p75` in a window's row.
const SLOPE_LOWER_QUARTILE: usize = 1;
const SLOPE_UPPER_QUARTILE: usize = 3;

/// A series that is derived from memory use, and the percentiles of it that are features.
struct Shape {
    name: &'static str,
    description: &'static str,
    unit: &'static str,
    percentiles: &'static [u32],
    derive: fn(&[f64], &WindowSizes) -> Vec<f64>,
}

const SHAPES: [Shape; 3] = [
    Shape {
        name: "slope",
        description: "rise of memory",
        unit: "MiB/s",
        percentiles: &[0, 25, 50, 75, 100],
        derive: short_term_slopes,
    },
    Shape {
        name: "dip",
        description: "depth of brief dips in memory",
        unit: "MiB",
        percentiles: &[50, 100],
        derive: dip_depths,
    },
    Shape {
        name: "plateau",
        description: "height of passing plateaus in memory",
        unit: "MiB",
        percentiles: &[50, 100],
        derive: plateau_heights,
    },
];

/// The part of a series, relative to a window's centre, over which a percentile is taken.
#[derive(Clone, Copy)]
enum Region {
    Window,
    Before,
    After,
}

impl Region {
    const ALL: [Region; 3] = [Region::Window, Region::Before, Region::After];

    fn name(self) -> &'static str {
        match self {
            Region::Window => "window",
            Region::Before => "before",
            Region::After => "after",
        }
    }

    fn description(self) -> &'static str {
        match self {
            Region::Window => "in the window",
            Region::Before => "just before",
            Region::After => "just after",
        }
    }

    fn values(self, series: &[f64], centre: usize, sizes: &WindowSizes) -> impl Iterator<Item = f64> {
        match self {
            Region::Window => neighbours(series, centre, sizes.radius, sizes.radius, Padding::Zero),
            Region::Before => neighbours(series, centre, sizes.context, 0, Padding::Zero),
            Region::After => neighbours(series, centre, 0, sizes.context, Padding::Zero),
        }
    }
}

fn differences(upper: &[f64], lower: &[f64]) -> Vec<f64> {
    upper.iter().zip(lower).map(|(upper, lower)| upper - lower).collect()
}

fn short_term_slopes(memory: &[f64], sizes: &WindowSizes) -> Vec<f64> {
    slopes(memory, sizes.slope_radius, sizes.step_seconds)
}

/// Returns how far each value lies below the series with its dips filled in (a morphological closing).
fn dip_depths(memory: &[f64], sizes: &WindowSizes) -> Vec<f64> {
    let filled = moving_min(&moving_max(memory, sizes.dip_radius), sizes.dip_radius, Padding::Edge);
    differences(&filled, memory)
}

/// Returns how far each value lies above the series with its plateaus cut off (a morphological opening).
fn plateau_heights(memory: &[f64], sizes: &WindowSizes) -> Vec<f64> {
    let flattened = moving_max(&moving_min(memory, sizes.plateau_radius, Padding::Edge), sizes.plateau_radius);
    differences(memory, &flattened)
}

/// Returns the features in the order of the values that [`rows`] computes.
pub fn features() -> Vec<Feature> {
    let mut features = Vec::new();
    for shape in &SHAPES {
        for region in Region::ALL {
            for &percent in shape.percentiles {
                let name = format!("{}_{}_p{percent}", shape.name, region.name());
                let description = format!("{} {} {}", quartile_words(percent), shape.description, region.description());
                features.push(Feature::new(name, description, shape.unit));
            }
        }
    }
    features.push(Feature::new("sustained_short", "rise of memory that is kept up for a minute", "MiB/s"));
    features.push(Feature::new("sustained_long", "rise of memory that is kept up for five minutes", "MiB/s"));
    features
}

/// Computes the features and guards of the windows around `centres`.
pub fn rows(bytes: &[f64], centres: &[usize], sizes: &WindowSizes) -> WindowRows {
    let mebibytes: Vec<f64> = bytes.iter().map(|bytes| bytes / BYTES_PER_MIB).collect();
    let memory = moving_median(&mebibytes, sizes.despike_radius);
    let shape_series = SHAPES.map(|shape| (shape.derive)(&memory, sizes));
    let trend = slopes(&moving_median(&memory, sizes.trend_radius), sizes.trend_radius, sizes.step_seconds);
    let sustained_slopes = sizes.sustained_radii.map(|radius| moving_min(&trend, radius, Padding::Zero));

    let mut features = Vec::with_capacity(centres.len());
    let mut guards = Vec::with_capacity(centres.len());
    for &centre in centres {
        let mut row = Vec::new();
        for (shape, series) in SHAPES.iter().zip(&shape_series) {
            for region in Region::ALL {
                let values = sorted(region.values(series, centre, sizes));
                row.extend(shape.percentiles.iter().map(|percent| percentile(&values, *percent)));
            }
        }
        for (series, radius) in sustained_slopes.iter().zip(sizes.sustained_radii) {
            let fastest_rise = window(series, centre, radius).reduce(f64::max);
            row.push(fastest_rise.expect("a window holds at least its centre"));
        }
        let typical_fall = (-row[SLOPE_LOWER_QUARTILE]).max(0.0);
        let typical_rise = row[SLOPE_UPPER_QUARTILE].max(0.0);
        guards.push(vec![typical_fall, typical_rise]);
        features.push(row);
    }
    WindowRows { features, guards, can_show_anomalies: true }
}
