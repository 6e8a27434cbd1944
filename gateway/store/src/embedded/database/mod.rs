//! The SQLite file, which holds everything that cannot be computed again.
//!
//! Each submodule has the statements for one kind of data. The operations that span several kinds are here.
//! [`recent`] and [`job_ids`] say how the database avoids rewriting a page for each small change.

mod connection;
mod documents;
mod folding;
mod job_ids;
mod jobs;
mod key_values;
mod progress;
mod recent;
mod records;
mod reports;
mod series;
mod summaries;
mod tables;
mod upgrade;

use gridscope_schema::batch::Delivery;
use gridscope_schema::document::Provenance;

pub use self::connection::{Database, FILE_NAME, RESTORE_ADVICE, SharedDatabase};
pub use self::documents::Version;
pub use self::folding::Fold;
pub use self::reports::HeartbeatSnapshot;
use crate::damage::Damage;
use crate::error::Result;
use crate::export::{ExportPage, ExportPart};
use crate::jobs::Receipt;

impl Database {
    pub fn ingest(&mut self, Delivery { origin, import, batch }: Delivery) -> Result<Receipt> {
        let provenance = import.map(|import| import.id);
        let receipt = self.merge_jobs(&origin, &provenance, batch.jobs)?;
        for heartbeat in batch.heartbeats {
            reports::save_heartbeat(&self.connection, &origin, &provenance, heartbeat)?;
        }
        for analysis in &batch.queue_analyses {
            reports::save_analysis(&self.connection, &origin, &provenance, analysis)?;
        }
        for sample in &batch.capacity {
            reports::save_capacity(&self.connection, &origin, &provenance, sample)?;
        }
        Ok(receipt)
    }

    /// Deletes the heartbeats, queue analyses and capacity samples of one import, or of an origin's agents.
    pub fn withdraw_reports(&mut self, origin: &str, provenance: &Provenance) -> Result<()> {
        reports::withdraw(&self.connection, origin, provenance)
    }

    /// Adds a value to the list of damaged values, at the end of the transaction.
    pub fn report_damage(&mut self, damage: Damage) {
        self.found_damage.push(damage);
    }

    pub fn export(&mut self, part: ExportPart, after: Option<&str>) -> Result<ExportPage> {
        match part {
            ExportPart::Jobs => self.export_jobs(after),
            ExportPart::Capacity => self.export_capacity(after),
            ExportPart::Reports => self.export_reports(),
        }
    }
}
