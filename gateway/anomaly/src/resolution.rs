//! The two sampling resolutions that the model has detectors for, and the window sizes of each.

use serde::{Deserialize, Serialize};

/// How often a node was sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Resolution {
    /// About once a second.
    Fine,
    /// Less often, down to once in two minutes.
    Coarse,
}

/// The sizes of the windows and filters at one resolution. They count samples, unless a field says otherwise.
pub struct WindowSizes {
    /// The step of the even grid that the series are resampled to.
    pub step_seconds: f64,
    /// How far a window reaches to each side of its centre.
    pub radius: usize,
    /// The distance between the centres of two neighbouring windows.
    pub stride: usize,
    /// The distance, in windows, between two windows that training uses.
    pub training_stride: usize,
    /// The radius, in windows, of the moving average over probabilities.
    pub smoothing_radius: usize,
    /// The radius of the median filter that removes spikes from the memory series.
    pub despike_radius: usize,
    /// The distance to each side over which the short-term slope of memory is taken.
    pub slope_radius: usize,
    /// The radius of the median filter and of the slope that give the long-term trend of memory.
    pub trend_radius: usize,
    /// Half the length of the longest fall in memory that counts as a dip.
    pub dip_radius: usize,
    /// Half the length of the longest rise in memory that counts as a plateau.
    pub plateau_radius: usize,
    /// How far the "before" and "after" features reach from a window's centre.
    pub context: usize,
    /// Half the time for which a rise must last, for the features `sustained_short` and `sustained_long`.
    pub sustained_radii: [usize; 2],
}

const FINE_SIZES: WindowSizes = WindowSizes {
    step_seconds: 1.0,
    radius: 30,
    stride: 5,
    training_stride: 3,
    smoothing_radius: 2,
    despike_radius: 2,
    slope_radius: 5,
    trend_radius: 30,
    dip_radius: 25,
    plateau_radius: 90,
    context: 150,
    sustained_radii: [30, 150],
};

const COARSE_SIZES: WindowSizes = WindowSizes {
    step_seconds: 30.0,
    radius: 2,
    stride: 1,
    training_stride: 1,
    smoothing_radius: 0,
    despike_radius: 0,
    slope_radius: 1,
    trend_radius: 1,
    dip_radius: 1,
    plateau_radius: 3,
    context: 5,
    sustained_radii: [1, 5],
};

impl Resolution {
    const MAX_FINE_INTERVAL_SECONDS: f64 = 1.5;
    pub const MAX_INTERVAL_SECONDS: f64 = 120.0;

    /// Returns the resolution of a sampling interval, or `None` if the interval is too long for any detector.
    pub fn from_interval(interval_seconds: f64) -> Option<Resolution> {
        if interval_seconds <= Resolution::MAX_FINE_INTERVAL_SECONDS {
            Some(Resolution::Fine)
        } else if interval_seconds <= Resolution::MAX_INTERVAL_SECONDS {
            Some(Resolution::Coarse)
        } else {
            None
        }
    }

    /// Returns the name that tables and JSON show.
    pub fn name(self) -> &'static str {
        match self {
            Resolution::Fine => "fine",
            Resolution::Coarse => "coarse",
        }
    }

    pub(crate) fn sizes(self) -> &'static WindowSizes {
        match self {
            Resolution::Fine => &FINE_SIZES,
            Resolution::Coarse => &COARSE_SIZES,
        }
    }
}
