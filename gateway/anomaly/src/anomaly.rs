//! The kinds of anomaly that the model detects.

use serde::{Deserialize, Serialize};

use crate::features::FeatureSet;
use crate::resolution::Resolution;

/// A kind of anomaly, named after the HPAS program that injects it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Anomaly {
    /// Memory that is allocated and never freed.
    Leak,
    /// Memory that is repeatedly allocated, held and freed.
    Memeater,
    /// Another task that fills a CPU cache.
    Dcopy,
    /// Another task that occupies a core.
    Dial,
}

impl Anomaly {
    pub const ALL: [Anomaly; 4] = [Anomaly::Leak, Anomaly::Memeater, Anomaly::Dcopy, Anomaly::Dial];

    /// Returns the name that JSON output and `labels.csv` use.
    pub fn name(self) -> &'static str {
        match self {
            Anomaly::Leak => "leak",
            Anomaly::Memeater => "memeater",
            Anomaly::Dcopy => "dcopy",
            Anomaly::Dial => "dial",
        }
    }

    /// Returns the heading that reports show.
    pub fn title(self) -> &'static str {
        match self {
            Anomaly::Leak => "Memory leak",
            Anomaly::Memeater => "Memory eater",
            Anomaly::Dcopy => "Cache contention (dcopy)",
            Anomaly::Dial => "CPU contention (dial)",
        }
    }

    pub(crate) fn feature_set(self) -> FeatureSet {
        match self {
            Anomaly::Leak | Anomaly::Memeater => FeatureSet::Memory,
            Anomaly::Dcopy | Anomaly::Dial => FeatureSet::Cpu,
        }
    }

    /// Whether the anomaly is looked for at a resolution. At coarse resolution only leaks are, because the other
    /// anomalies give too many false alarms.
    pub(crate) fn is_detectable_at(self, resolution: Resolution) -> bool {
        resolution == Resolution::Fine || self == Anomaly::Leak
    }
}
