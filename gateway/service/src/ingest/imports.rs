//! The list of imports, from which an admin can withdraw one.

use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::Import;
use gridscope_store::records::{Record, Records};
use gridscope_store::{RecordStore, RecordTable};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::query::QueryContext;

/// An entry in the list of imports. Stored under the import's id.
#[derive(Serialize, Deserialize)]
pub struct ImportRecord {
    pub origin: String,
    /// The paths that were imported.
    pub label: String,
    pub first_imported: UnixSeconds,
}

impl Record for ImportRecord {
    const TABLE: RecordTable = RecordTable::Imports;
}

/// Adds an import to the list, unless it is there.
pub(super) async fn register(store: &dyn RecordStore, origin: &str, import: &Import) -> gridscope_store::Result<()> {
    let new = || ImportRecord { origin: origin.into(), label: import.label.clone(), first_imported: clock::now() };
    Records::new(store).update(&import.id, |stored| Ok(stored.or_else(|| Some(new())))).await
}

/// Returns all imports with their ids. For admins.
pub async fn list(context: &QueryContext) -> Result<Vec<(String, ImportRecord)>> {
    context.require_admin("imports")?;
    Ok(Records::new(context.records()).list().await?)
}
