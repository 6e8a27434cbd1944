//! The SQLite file, which holds everything that cannot be computed again.
//!
//! Each submodule has the statements for one kind of data. The operations that span several kinds are here.

mod connection;
mod jobs;
mod records;
mod reports;
mod series;
mod summaries;
mod tables;

use gridscope_schema::batch::Delivery;
use gridscope_schema::document::Provenance;

pub use self::connection::{Database, FILE_NAME, RESTORE_ADVICE, SharedDatabase};
pub use self::jobs::ChangedDocument;
pub use self::reports::HeartbeatSnapshot;
use crate::error::Result;
use crate::export::{ExportPage, ExportPart};
use crate::jobs::Receipt;

impl Database {
    /// Stores a whole delivery in one transaction.
    pub fn ingest(&mut self, Delivery { origin, import, batch }: Delivery) -> Result<Receipt> {
        let provenance = import.map(|import| import.id);
        let transaction = self.write_transaction()?;
        let receipt = jobs::merge(&transaction, &origin, &provenance, batch.jobs)?;
        for heartbeat in batch.heartbeats {
            reports::save_heartbeat(&transaction, &origin, &provenance, heartbeat)?;
        }
        for analysis in &batch.queue_analyses {
            reports::save_analysis(&transaction, &origin, &provenance, analysis)?;
        }
        for sample in &batch.capacity {
            reports::save_capacity(&transaction, &origin, &provenance, sample)?;
        }
        transaction.commit()?;
        Ok(receipt)
    }

    /// Deletes the heartbeats, queue analyses and capacity samples of one import, or of an origin's agents.
    pub fn withdraw_reports(&mut self, origin: &str, provenance: &Provenance) -> Result<()> {
        let transaction = self.write_transaction()?;
        reports::withdraw(&transaction, origin, provenance)?;
        Ok(transaction.commit()?)
    }

    pub fn export(&mut self, part: ExportPart, after: Option<&str>) -> Result<ExportPage> {
        match part {
            ExportPart::Jobs => self.export_jobs(after),
            ExportPart::Capacity => self.export_capacity(after),
            ExportPart::Reports => self.export_reports(),
        }
    }
}
