//! The tables of what an origin reports besides its jobs: heartbeats, queue analyses and capacity samples.

use std::ops::Range;

use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;
use gridscope_schema::batch::{Capacity, Heartbeat, MatchClass, QueueAnalysis};
use gridscope_schema::document::{Provenance, decode, encode};
use rusqlite::{Connection, OptionalExtension, params};
use serde::de::DeserializeOwned;

use super::connection::Database;
use super::documents::last_sequence;
use crate::damage::Damage;
use crate::error::Result;
use crate::export::{EXPORT_BATCH_SIZE, ExportPage, provenance_from_key, provenance_key};
use crate::heartbeats::{SchedulerStatus, StoredHeartbeat};
use crate::jobs::CAPACITY_STEP_SECONDS;

/// The format of the `value` column in all three tables.
const VALUE_FORMAT: u8 = 1;

// The words for each kind of value in the list of damaged values.
const HEARTBEAT: &str = "a heartbeat";
const ANALYSIS: &str = "an analysis of the queue";
const CAPACITY_SAMPLE: &str = "a reading of capacity";

/// All heartbeats, and the state of the documents at the same moment.
pub struct HeartbeatSnapshot {
    pub schedulers: Vec<SchedulerStatus>,
    /// The heartbeats may be published once the documents are indexed up to this sequence number.
    pub last_sequence: i64,
}

impl Database {
    pub fn heartbeats(&mut self) -> Result<HeartbeatSnapshot> {
        let rows: Vec<(String, String, Vec<u8>)> = self
            .connection
            .prepare_cached("SELECT origin, supplier, value FROM heartbeats ORDER BY 1, 2, scheduler")?
            .query_map([], |row| row.try_into())?
            .collect::<rusqlite::Result<_>>()?;
        let last_sequence = last_sequence(&self.connection)?;

        let mut schedulers = Vec::with_capacity(rows.len());
        for (origin, provenance, bytes) in rows {
            if let Some(heartbeat) = decode_value::<StoredHeartbeat>(&mut self.found_damage, HEARTBEAT, &origin, bytes)
            {
                schedulers.push(heartbeat.into_status(origin, provenance_from_key(provenance)));
            }
        }
        Ok(HeartbeatSnapshot { schedulers, last_sequence })
    }

    /// Returns each origin's last sample of each site in each step within `range`, oldest first.
    pub fn capacity(&mut self, range: Range<UnixSeconds>) -> Result<Vec<(String, Capacity)>> {
        self.last_samples_by("step, origin, site", range)
    }

    /// Returns each origin's last sample of each site within `range`, oldest first.
    pub fn latest_capacity(&mut self, range: Range<UnixSeconds>) -> Result<Vec<(String, Capacity)>> {
        self.last_samples_by("origin, site", range)
    }

    fn last_samples_by(&mut self, group_by: &str, range: Range<UnixSeconds>) -> Result<Vec<(String, Capacity)>> {
        // In a query with `max`, SQLite takes the other columns from the row that has the maximum.
        let mut statement = self.connection.prepare_cached(&format!(
            "SELECT origin, value, max(at) FROM capacity WHERE step BETWEEN ?1 / ?3 AND ?2 / ?3 AND at >= ?1 AND at < ?2
             GROUP BY {group_by} ORDER BY 3, origin, site"
        ))?;
        let mut rows = statement.query([range.start, range.end, CAPACITY_STEP_SECONDS])?;
        let mut samples = Vec::new();
        while let Some(row) = rows.next()? {
            let origin: String = row.get(0)?;
            if let Some(sample) = decode_value(&mut self.found_damage, CAPACITY_SAMPLE, &origin, row.get(1)?) {
                samples.push((origin, sample));
            }
        }
        Ok(samples)
    }

    pub fn match_classes(&mut self, origin: &str, scheduler: &str) -> Result<Vec<MatchClass>> {
        let sql = "SELECT value FROM analyses WHERE origin = ? AND scheduler = ?";
        let mut all_classes = Vec::new();
        for bytes in self.connection.prepare_cached(sql)?.query_map([origin, scheduler], |row| row.get(0))? {
            if let Some(classes) = decode_value::<Vec<MatchClass>>(&mut self.found_damage, ANALYSIS, origin, bytes?) {
                all_classes.extend(classes);
            }
        }
        Ok(all_classes)
    }

    /// Deletes an origin's heartbeats and queue analyses, and the capacity samples of the origin or site `name`.
    pub fn remove_reports(&mut self, name: &str) -> Result<()> {
        let connection = &self.connection;
        connection.execute("DELETE FROM heartbeats WHERE origin = ?1", [name])?;
        connection.execute("DELETE FROM analyses WHERE origin = ?1", [name])?;
        connection.execute("DELETE FROM capacity WHERE ?1 IN (origin, site)", [name])?;
        Ok(())
    }

    /// Deletes the heartbeats, queue analyses and capacity samples that cannot be decoded, and reports them as damaged.
    pub fn remove_damaged_reports(&mut self) -> Result<()> {
        self.remove_damaged::<StoredHeartbeat>("heartbeats", HEARTBEAT)?;
        self.remove_damaged::<Vec<MatchClass>>("analyses", ANALYSIS)?;
        self.remove_damaged::<Capacity>("capacity", CAPACITY_SAMPLE)
    }

    fn remove_damaged<T: DeserializeOwned>(&mut self, table: &str, what: &str) -> Result<()> {
        let mut damaged = Vec::new();
        let mut statement = self.connection.prepare(&format!("SELECT origin, value FROM {table}"))?;
        for row in statement.query_map([], |row| <(String, Vec<u8>)>::try_from(row))? {
            let (origin, bytes) = row?;
            if let Err(problem) = decode::<T>(VALUE_FORMAT, &bytes) {
                damaged.push((origin, bytes, problem));
            }
        }
        for (origin, bytes, problem) in damaged {
            self.connection.execute(&format!("DELETE FROM {table} WHERE value = ?"), [&bytes])?;
            self.found_damage.push(damaged_value(what, &origin, problem));
        }
        Ok(())
    }

    /// Exports the next capacity samples. The cursor is the last row's primary key, as a JSON array.
    pub(super) fn export_capacity(&mut self, after: Option<&str>) -> Result<ExportPage> {
        let cursor: Option<(i64, String, String, String)> = after.and_then(|json| serde_json::from_str(json).ok());
        let (step, origin, site, provenance) =
            cursor.unwrap_or((i64::MIN, String::new(), String::new(), String::new()));
        let mut statement = self.connection.prepare(
            "SELECT json_array(step, origin, site, supplier), origin, supplier, value FROM capacity
             WHERE (step, origin, site, supplier) > (?, ?, ?, ?) ORDER BY step, origin, site, supplier LIMIT ?",
        )?;
        let mut rows = statement.query(params![step, origin, site, provenance, EXPORT_BATCH_SIZE as i64])?;
        let mut page = ExportPage::default();
        while let Some(row) = rows.next()? {
            let origin: String = row.get(1)?;
            let sample = decode_value::<Capacity>(&mut self.found_damage, CAPACITY_SAMPLE, &origin, row.get(3)?);
            page.batch_mut(&origin, provenance_from_key(row.get(2)?)).capacity.extend(sample);
            page.next = row.get(0)?;
        }
        Ok(page)
    }

    /// Exports all heartbeats and queue analyses in one page.
    pub(super) fn export_reports(&mut self) -> Result<ExportPage> {
        let mut page = ExportPage::default();
        for status in self.heartbeats()?.schedulers {
            page.batch_mut(&status.origin, status.provenance).heartbeats.push(status.heartbeat);
        }
        let mut statement = self.connection.prepare("SELECT origin, scheduler, supplier, value FROM analyses")?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            let origin: String = row.get(0)?;
            let Some(classes) = decode_value(&mut self.found_damage, ANALYSIS, &origin, row.get(3)?) else { continue };
            let analysis = QueueAnalysis { scheduler: row.get(1)?, classes };
            page.batch_mut(&origin, provenance_from_key(row.get(2)?)).queue_analyses.push(analysis);
        }
        Ok(page)
    }
}

/// Decodes a `value` column. A damaged value is added to `found_damage`, and gives `None`.
fn decode_value<T: DeserializeOwned>(
    found_damage: &mut Vec<Damage>,
    what: &str,
    origin: &str,
    bytes: Vec<u8>,
) -> Option<T> {
    decode(VALUE_FORMAT, &bytes).map_err(|problem| found_damage.push(damaged_value(what, origin, problem))).ok()
}

fn damaged_value(what: &str, origin: &str, problem: impl std::fmt::Display) -> Damage {
    Damage::new(format!("{what} from {origin}"), problem, None)
}

pub fn save_heartbeat(
    connection: &Connection,
    origin: &str,
    provenance: &Provenance,
    heartbeat: Heartbeat,
) -> Result<()> {
    let provenance = provenance_key(provenance);
    let scheduler = heartbeat.scheduler.clone();
    let select = "SELECT value FROM heartbeats WHERE origin = ? AND supplier = ? AND scheduler = ?";
    let stored: Option<Vec<u8>> =
        connection.query_row(select, [origin, provenance, &scheduler], |row| row.get(0)).optional()?;
    let previous: Option<StoredHeartbeat> = stored.and_then(|bytes| decode(VALUE_FORMAT, &bytes).ok());
    let updated = StoredHeartbeat::updated(previous.as_ref(), heartbeat, clock::now());
    let is_from_agent = provenance.is_empty();
    if is_from_agent {
        // An agent reports under an empty scheduler name until it has learned the real name.
        let delete = "DELETE FROM heartbeats WHERE origin = ? AND supplier = ? AND scheduler = ?";
        connection.execute(delete, [origin, "", ""])?;
    }
    let upsert = "INSERT INTO heartbeats VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET value = excluded.value";
    connection.prepare_cached(upsert)?.execute(params![
        origin,
        provenance,
        scheduler,
        encode(VALUE_FORMAT, &updated)
    ])?;
    Ok(())
}

pub fn save_analysis(
    connection: &Connection,
    origin: &str,
    provenance: &Provenance,
    analysis: &QueueAnalysis,
) -> Result<()> {
    let classes = encode(VALUE_FORMAT, &analysis.classes);
    let values = params![origin, analysis.scheduler, provenance_key(provenance), classes];
    connection.execute("REPLACE INTO analyses VALUES (?, ?, ?, ?)", values)?;
    Ok(())
}

/// Saves a capacity sample, unless its step already has a later sample with the same origin, site and provenance.
pub fn save_capacity(connection: &Connection, origin: &str, provenance: &Provenance, sample: &Capacity) -> Result<()> {
    let sql = "INSERT INTO capacity VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
               SET at = excluded.at, value = excluded.value WHERE (excluded.at, excluded.value) > (at, value)";
    let step = sample.at / CAPACITY_STEP_SECONDS;
    let site = sample.site_name(origin).unwrap_or_default();
    let values = params![step, origin, site, provenance_key(provenance), sample.at, encode(VALUE_FORMAT, sample)];
    connection.prepare_cached(sql)?.execute(values)?;
    Ok(())
}

/// Deletes the reports of one provenance. The agents' capacity samples stay, as they cannot be collected again.
pub fn withdraw(connection: &Connection, origin: &str, provenance: &Provenance) -> Result<()> {
    let key = [origin, provenance_key(provenance)];
    connection.execute("DELETE FROM heartbeats WHERE origin = ? AND supplier = ?", key)?;
    connection.execute("DELETE FROM analyses WHERE origin = ? AND supplier = ?", key)?;
    let is_import = provenance.is_some();
    if is_import {
        connection.execute("DELETE FROM capacity WHERE origin = ? AND supplier = ?", key)?;
    }
    Ok(())
}
