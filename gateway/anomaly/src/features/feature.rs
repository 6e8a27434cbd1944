//! The types that the memory features and the CPU features share.

/// The description of one value that is computed for each window.
#[derive(Clone)]
pub struct Feature {
    /// The name by which a stored model refers to the feature. A changed formula therefore needs a new name.
    pub name: String,
    pub description: String,
    pub unit: &'static str,
}

impl Feature {
    pub fn new(name: impl Into<String>, description: impl Into<String>, unit: &'static str) -> Feature {
        Feature { name: name.into(), description: description.into(), unit }
    }
}

/// The values of the windows of one contiguous series, with a row for each window.
pub struct WindowRows {
    pub features: Vec<Vec<f64>>,
    /// Values that describe the machine's state. The trees never see them: they only show whether a window resembles
    /// the training data.
    pub guards: Vec<Vec<f64>>,
    /// False if no anomaly could show in these windows. On a node that is never full, an intruding task takes no CPU
    /// time from the job.
    pub can_show_anomalies: bool,
}

/// Returns the words for a quartile in a feature's description.
pub fn quartile_words(percent: u32) -> &'static str {
    match percent / 25 {
        0 => "least",
        1 => "lower quartile of the",
        2 => "median",
        3 => "upper quartile of the",
        _ => "greatest",
    }
}
