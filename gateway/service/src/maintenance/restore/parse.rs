//! Parses and checks the lines of an export.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use gridscope_auth::check_origin;
use gridscope_schema::batch::Delivery;
use gridscope_schema::document::{Document, JobId};
use gridscope_store::RecordTable;
use serde_json::Value;

use crate::maintenance::export::{BACKUP_ONLY_TABLES, EXPORTED_TABLES, Line, is_exported};
use crate::remarks::Remark;
use crate::{remarks, series};

pub(super) struct ExportedRecord {
    pub table: RecordTable,
    pub key: String,
    pub json: String,
}

/// The content of some lines of an export, by kind.
#[derive(Default)]
pub(super) struct ParsedLines {
    pub deletion_log: Vec<ExportedRecord>,
    /// The records of all tables but the deletion log.
    pub records: Vec<ExportedRecord>,
    pub reports: Vec<Delivery>,
    pub documents: Vec<(JobId, Document)>,
    pub series: BTreeMap<String, Vec<u8>>,
    /// One list of tags and notes for each job.
    pub remarks: Vec<Vec<Remark>>,
}

impl ParsedLines {
    /// Parses lines, of which the first has the number `first_line`. Adds a message to `problems` for each invalid
    /// line.
    pub fn parse(lines: &str, first_line: u64, problems: &mut Vec<String>) -> ParsedLines {
        let mut parsed = ParsedLines::default();
        for (number, text) in (first_line..).zip(lines.lines()) {
            if text.trim().is_empty() {
                continue;
            }
            if let Err(problem) = parsed.add_line(text) {
                problems.push(format!("line {number}: {problem}"));
            }
        }
        parsed
    }

    fn add_line(&mut self, text: &str) -> Result<(), String> {
        let line =
            serde_json::from_str(text).map_err(|error| error.to_string().replace("at line 1 column", "at column"))?;
        match line {
            Line::Record { table, key, json } => self.add_record(&table, key, json),
            Line::Reports(delivery) => {
                check_origin(&delivery.origin)?;
                self.reports.push(delivery);
                Ok(())
            }
            Line::Job { id, document } => self.add_job(&id, document),
            Line::Series { key, base64 } => self.add_series(key, &base64),
        }
    }

    fn add_record(&mut self, table_name: &str, key: String, json: String) -> Result<(), String> {
        serde_json::from_str::<Value>(&json).map_err(|error| format!("its record is not JSON: {error}"))?;
        let mut tables = EXPORTED_TABLES.into_iter().chain(BACKUP_ONLY_TABLES);
        let Some(table) = tables.find(|table| table.name() == table_name && is_exported(*table, &key)) else {
            return Err(format!("{table_name:?} is no kind of record that is exported"));
        };
        let record = ExportedRecord { table, key, json };
        if table == RecordTable::DeletionLog {
            self.deletion_log.push(record);
        } else {
            self.records.push(record);
        }
        Ok(())
    }

    fn add_job(&mut self, hex_id: &str, document: Document) -> Result<(), String> {
        check_origin(&document.origin)?;
        // An expired job has lost the key from which its id is made, so its id cannot be checked.
        let is_expired = document.layers.entries().is_empty();
        let id = JobId::from_hex(hex_id)
            .filter(|id| is_expired || *id == JobId::new(&document.origin, &document.key))
            .ok_or("its id is not that of its origin and key")?;
        self.documents.push((id, document));
        Ok(())
    }

    /// Adds a `series` line, which holds either a series value or the tags and notes of one job.
    fn add_series(&mut self, key: String, base64: &str) -> Result<(), String> {
        let value = STANDARD.decode(base64).map_err(|error| format!("its value is not Base64: {error}"))?;
        if let Some(job_remarks) = remarks::parse_exported(&key, &value) {
            self.remarks.push(job_remarks.map_err(|error| format!("its value cannot be read: {error}"))?);
            return Ok(());
        }
        series::restoring::validate_value(&key, &value)
            .map_err(|error| format!("its value cannot be read: {error}"))?;
        self.series.insert(key, value);
        Ok(())
    }
}
