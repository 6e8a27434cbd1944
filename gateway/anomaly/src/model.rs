//! The model, which is a set of detectors, and its JSON file.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

use crate::anomaly::Anomaly;
use crate::detector::Detector;
use crate::resolution::Resolution;

const FORMAT_VERSION: u32 = 1;
const MAX_FILE_BYTES: u64 = 16 << 20;

/// A trained detector for each anomaly and resolution that the training runs had enough examples of.
#[derive(Clone, Serialize, Deserialize)]
pub struct Model {
    format: u32,
    /// A description of the training data, with the credit for it.
    #[serde(rename = "about")]
    pub description: String,
    detectors: Vec<Detector>,
}

/// The part of a model file that every version of the format has.
#[derive(Deserialize)]
struct FileHeader {
    format: u32,
}

impl Model {
    pub(crate) fn new(description: &str, detectors: Vec<Detector>) -> Model {
        Model { format: FORMAT_VERSION, description: description.into(), detectors }
    }

    fn parse(json: &[u8]) -> anyhow::Result<Model> {
        let header: FileHeader = serde_json::from_slice(json).context("it is no model of `gridscope train`")?;
        ensure!(header.format <= FORMAT_VERSION, "it is from a newer gridscope");
        let model: Model = serde_json::from_slice(json).context("it is damaged")?;
        ensure!(model.detectors.iter().all(Detector::is_valid), "it is damaged");
        Ok(model)
    }

    /// Returns the model that is compiled into the program.
    pub fn built_in() -> Model {
        Model::parse(include_bytes!("../default.model")).expect("a test loads the model")
    }

    /// Reads a model file that `gridscope train` wrote.
    pub fn read(path: &Path) -> anyhow::Result<Model> {
        let read_and_parse = || {
            let mut json = Vec::new();
            File::open(path)?.take(MAX_FILE_BYTES).read_to_end(&mut json)?;
            Model::parse(&json)
        };
        read_and_parse().with_context(|| format!("cannot use the model {}", path.display()))
    }

    /// Returns the contents of the model's file.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default() + "\n"
    }

    /// Returns the anomalies that the model has a detector for.
    pub fn anomalies(&self) -> Vec<Anomaly> {
        let has_detector = |anomaly: &Anomaly| self.detectors.iter().any(|detector| detector.anomaly == *anomaly);
        Anomaly::ALL.into_iter().filter(has_detector).collect()
    }

    pub(crate) fn detector(&self, anomaly: Anomaly, resolution: Resolution) -> Option<&Detector> {
        self.detectors.iter().find(|detector| detector.anomaly == anomaly && detector.resolution == resolution)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_built_in_model_is_written_as_it_was_read() {
        assert!(Model::built_in().to_json() == include_str!("../default.model"));
    }
}
