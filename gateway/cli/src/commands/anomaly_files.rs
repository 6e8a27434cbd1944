//! Reads the input files of `diagnose` and `train`.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use gridscope_agent::sources::files::input;
use gridscope_anomaly::telemetry;

use crate::output;

const MAX_FILE_BYTES: u64 = 512 << 20;

/// Reads a text file, which may be gzipped.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let read = || {
        let mut bytes = Vec::new();
        input::decoded(input::open(path)?)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is larger than 512 MiB");
        Ok(telemetry::decode(&bytes).map_err(anyhow::Error::msg)?.into_owned())
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Reads a CSV file of node samples. Problems that leave the file usable are printed as notes.
pub fn read_samples(path: &Path) -> anyhow::Result<telemetry::Telemetry> {
    let samples = telemetry::parse(&read_text(path)?).map_err(|problem| anyhow!("{}: {problem}", path.display()))?;
    for note in &samples.notes {
        output::note(format!("note: {}: {note}", path.display()));
    }
    Ok(samples)
}
