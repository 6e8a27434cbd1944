//! Gives an import its id and its label.
//!
//! Importing the same paths for the same origin again continues the same import. Standard input makes a new import each
//! time.

use std::path::{Path, PathBuf};

use anyhow::Context;
use gridscope_agent::sources::files::input::STANDARD_INPUT;
use gridscope_schema::batch::Import;
use gridscope_schema::document::digest;

/// The number of file names that a label or a message lists.
pub const MAX_LISTED_NAMES: usize = 3;

/// The canonical names of the paths on the command line, sorted and without repetitions.
pub struct ImportedPaths {
    names: Vec<String>,
}

impl ImportedPaths {
    pub fn new(paths: &[PathBuf]) -> anyhow::Result<ImportedPaths> {
        let mut names = paths.iter().map(|path| canonical_name(path)).collect::<anyhow::Result<Vec<_>>>()?;
        names.sort();
        names.dedup();
        Ok(ImportedPaths { names })
    }

    /// Returns the import to which an origin's records from these paths belong.
    pub fn import_for(&self, origin: &str) -> Import {
        let names = &self.names;
        let id = format!("{:012x}", digest(&[origin, &names.join("\0")]) >> 16);
        let mut label = names[..names.len().min(MAX_LISTED_NAMES)].join(", ");
        if names.len() > MAX_LISTED_NAMES {
            label += &format!(" and {} more", names.len() - MAX_LISTED_NAMES);
        }
        Import { id, label }
    }
}

fn canonical_name(path: &Path) -> anyhow::Result<String> {
    if path == Path::new(STANDARD_INPUT) || path.starts_with("/dev") {
        return Ok(format!("standard input at {}", jiff::Timestamp::now()));
    }
    let canonical = path.canonicalize().with_context(|| format!("cannot read {}", path.display()))?;
    Ok(canonical.display().to_string())
}
