//! Marks a data folder and its store as the demo's, so that simulated and real jobs never mix.

use std::fs;
use std::fs::File;
use std::io::{BufReader, Read};

use anyhow::{Context, ensure};
use gridscope_store::query::Filter;
use gridscope_store::records::{Record, Records, Stored};
use gridscope_store::scope::Scope;
use gridscope_store::{RecordTable, Store};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::runtime::Handle;

use super::{DATABASE_FILE, DATABASE_SHM_FILE, DATABASE_WAL_FILE, DataFolder};
use crate::store_location::StoreLocation;

/// The file with the ground truth of the demo's jobs. A folder that has this file holds no real jobs.
const TRUTH_FILE: &str = "simulation.json";
const MAX_TRUTH_FILE_BYTES: u64 = 16 << 20;
/// The value of `madeBy` in that file, which tells it from another program's file of the same name.
const MADE_BY: &str = "gridscope up --demo";
/// The key of the record that marks a store as simulated. The mark is in the store so that every copy has it too.
pub const SIMULATION_KEY: &str = "simulation";

#[derive(Serialize, Deserialize)]
struct SimulationMark {
    /// The demo's guide, which the web pages show.
    guide: Value,
}

impl Record for SimulationMark {
    const TABLE: RecordTable = RecordTable::Gateway;
    const USES_NEWER_FORMATS: bool = true;
}

/// Returns the demo's description, or `None` if the store is not simulated. A mark that cannot be decoded still counts.
pub(super) async fn read_description(store: &dyn Store) -> gridscope_store::Result<Option<Value>> {
    let (stored, _) = Records::<SimulationMark>::new(store).load(SIMULATION_KEY).await?;
    let guide = match stored {
        Stored::Absent => return Ok(None),
        Stored::Valid(mark) => mark.guide,
        Stored::Newer | Stored::Damaged(_) => Value::Null,
    };
    Ok(Some(json!({ "guide": guide })))
}

impl DataFolder {
    /// Whether the folder belongs to the demo.
    pub fn is_simulated(&self) -> bool {
        let Ok(file) = File::open(self.file(TRUTH_FILE)) else { return false };
        let reader = BufReader::new(file.take(MAX_TRUTH_FILE_BYTES));
        serde_json::from_reader(reader).is_ok_and(|truth: Value| truth["madeBy"] == MADE_BY)
    }

    /// Deletes the embedded store of an earlier demo. Fails, and deletes nothing, if the folder holds any other store.
    pub(super) fn remove_old_simulation(&self) -> anyhow::Result<()> {
        let folder = self.0.display();
        if !self.is_simulated() {
            ensure!(
                !self.file(DATABASE_FILE).try_exists()?,
                "{folder} holds real jobs or tokens: give another --data folder for the demo"
            );
            ensure!(
                self.file(TRUTH_FILE).symlink_metadata().is_err(),
                "{folder} holds a {TRUTH_FILE} that is not the demo's: give another --data folder for the demo"
            );
        }
        for name in [DATABASE_WAL_FILE, DATABASE_SHM_FILE, DATABASE_FILE] {
            let path = self.file(name);
            if path.exists() {
                fs::remove_file(path).with_context(|| format!("cannot begin the demo in {folder}"))?;
            }
        }
        Ok(())
    }

    /// Marks the folder and its store as a new demo's. Fails if the store has any jobs.
    pub(super) fn mark_as_simulated(
        &self,
        store: &dyn Store,
        location: &StoreLocation,
        truth: &Value,
    ) -> anyhow::Result<()> {
        let runtime = Handle::current();
        let row_count = runtime.block_on(store.count(&Scope::everything(), Filter::EVERYTHING))?;
        ensure!(row_count == 0, "{location} holds real jobs, or an earlier demo's: give the demo another prefix");

        let mut truth = truth.clone();
        truth["madeBy"] = MADE_BY.into();
        fs::write(self.file(TRUTH_FILE), format!("{truth:#}\n")).with_context(|| self.unusable_message())?;
        let mark = SimulationMark { guide: truth["guide"].clone() };
        runtime.block_on(Records::new(store).put(SIMULATION_KEY, &mark))?;
        Ok(())
    }
}
