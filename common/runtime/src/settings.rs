//! Reads TOML settings files. An error names the line, the key and, for a misspelt key, the nearest valid one.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use serde::de::DeserializeOwned;

use crate::text;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Reads a settings file.
pub fn load<T: DeserializeOwned>(path: &Path) -> anyhow::Result<T> {
    let text = read(path).with_context(|| format!("cannot read the settings file {}", path.display()))?;
    parse(&text).map_err(|problem| anyhow!("{}:{problem}", path.display()))
}

fn read(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is larger than 1 MiB");
    Ok(text::decode_strictly(&bytes)?.into_owned())
}

/// Parses settings. An error message starts with the line number.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    let describe = |error: &toml::de::Error, key: &str| {
        let offset = error.span().map_or(0, |span| span.start);
        let line = 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
        let message = suggest_key(error.message()).unwrap_or_else(|| error.message().into());
        format!("{line}: {key}{message}")
    };
    let document = toml::Deserializer::parse(text).map_err(|error| describe(&error, ""))?;
    serde_path_to_error::deserialize(document).map_err(|error| describe(error.inner(), &format!("{}: ", error.path())))
}

/// Rewrites serde's "unknown field `a`, expected one of `b`, `c`" to name only the nearest key.
fn suggest_key(message: &str) -> Option<String> {
    let mut names = message.strip_prefix("unknown field ")?.split('`').skip(1).step_by(2);
    let unknown = names.next()?;
    let nearest = names.max_by(|a, b| strsim::jaro_winkler(unknown, a).total_cmp(&strsim::jaro_winkler(unknown, b)))?;
    Some(format!("no such setting; the nearest is `{nearest}`"))
}
