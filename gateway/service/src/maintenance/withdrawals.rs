//! Withdraws an import or an origin: deletes all data from that source, so that no restore brings the data back.
//!
//! A withdrawal leaves an entry in the deletion log, whose time is later than that of any earlier withdrawal of the
//! same source.

use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;
use gridscope_store::summaries::SummaryPass;
use gridscope_store::{RecordTable, Result, Store, deletion_log};
use serde_json::Value;

use crate::gateway::Gateway;
use crate::ingest::agents;
use crate::ingest::agents::pseudonyms;
use crate::query::QueryContext;
use crate::series;

// The prefixes of the withdrawals' keys in the deletion log.
const IMPORT_PREFIX: &str = "import ";
const ORIGIN_PREFIX: &str = "origin ";

/// Deletes everything that an import supplied, and returns the number of jobs affected. For admins.
pub async fn withdraw_import(gateway: &Gateway, context: &QueryContext, id: &str) -> crate::Result<u64> {
    context.require_admin("withdrawImport")?;
    if gateway.store().get(RecordTable::Imports, id).await?.is_none() {
        return Err(format!("there is no import with the id {id:?}").into());
    }
    let jobs = withdraw(gateway, &DataSource::Import(id.into()), None).await?;
    tracing::info!(id, jobs, by = context.identity.subject, "withdrew an import");
    Ok(jobs)
}

/// Deletes every job that an origin's agents have reported, and returns the number of those jobs. For admins.
pub async fn withdraw_origin(gateway: &Gateway, context: &QueryContext, origin: &str) -> crate::Result<u64> {
    context.require_admin("withdrawOrigin")?;
    if !gateway.agents.prepare_withdrawal(origin).await? {
        return Err(format!("no agent has reported as {origin:?}").into());
    }
    let jobs = withdraw(gateway, &DataSource::Origin(origin.into()), None).await?;
    tracing::info!(origin, jobs, by = context.identity.subject, "withdrew an origin");
    Ok(jobs)
}

/// Deletes everything that a source has delivered, and returns the number of jobs affected.
///
/// `withdrawn_at` is the time of the withdrawal, if that was first made in another store. The source's registration is
/// deleted last, so that an interrupted withdrawal can be repeated.
pub(super) async fn withdraw(gateway: &Gateway, source: &DataSource, withdrawn_at: Option<UnixSeconds>) -> Result<u64> {
    let store = gateway.store();
    let _origin_paused = match source {
        DataSource::Origin(origin) => Some(gateway.agents.pause_origin(origin).await),
        DataSource::Import(_) => None,
    };
    store.release_reserved_space().await?;
    let registration = source.read_registration(store).await?.unwrap_or_default();
    let origin = match source {
        DataSource::Import(_) => registration["origin"].as_str().unwrap_or_default(),
        DataSource::Origin(origin) => origin,
    };
    let job_count = match source {
        DataSource::Import(id) => {
            let job_count = store.withdraw(origin, &Some(id.clone())).await?;
            series::intake::withdraw_import(store, id).await?;
            job_count
        }
        DataSource::Origin(_) => {
            agents::forget_origin(store, origin).await?;
            store.withdraw(origin, &None).await?
        }
    };
    for name in gateway.metadata.renames().await?.all_names(origin) {
        gateway.ingest.duplicates.recheck(name).await?;
    }

    let log_key = source.deletion_log_key();
    let after_previous = deletion_log::until(store, &log_key).await?.map_or(0, |previous| previous + 1);
    let first_delivery = source.first_delivery(&registration);
    let withdrawn_at = withdrawn_at.unwrap_or_else(|| clock::now().max(first_delivery).max(after_previous));
    deletion_log::add(store, &log_key, withdrawn_at).await?;

    let (table, key) = source.registration_key();
    store.put(table, &key, None).await?;
    gateway.ingest.refresh().await?;
    store.update_summaries(SummaryPass::RemoveOutdated).await?;
    Ok(job_count)
}

/// A source of data that can be withdrawn.
///
/// From its first delivery until its withdrawal, each source has one record in the store, called its registration.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum DataSource {
    /// The import with this id.
    Import(String),
    /// The agents of this origin.
    Origin(String),
}

impl DataSource {
    pub fn new(origin: &str, import_id: Option<&str>) -> DataSource {
        match import_id {
            Some(id) => DataSource::Import(id.into()),
            None => DataSource::Origin(origin.into()),
        }
    }

    /// Returns the withdrawn source, if `key` is the key of a withdrawal in the deletion log.
    pub fn from_deletion_log_key(key: &str) -> Option<DataSource> {
        if let Some(id) = key.strip_prefix(IMPORT_PREFIX) {
            return Some(DataSource::Import(id.into()));
        }
        key.strip_prefix(ORIGIN_PREFIX).map(|origin| DataSource::Origin(origin.into()))
    }

    /// Returns the registered source, if the record with this table and key is a registration.
    pub fn from_registration_key(table: RecordTable, key: &str) -> Option<DataSource> {
        match table {
            RecordTable::Imports => Some(DataSource::Import(key.into())),
            RecordTable::Gateway => {
                key.strip_prefix(pseudonyms::PREFIX).map(|origin| DataSource::Origin(origin.into()))
            }
            _ => None,
        }
    }

    pub fn deletion_log_key(&self) -> String {
        match self {
            DataSource::Import(id) => format!("{IMPORT_PREFIX}{id}"),
            DataSource::Origin(origin) => format!("{ORIGIN_PREFIX}{origin}"),
        }
    }

    /// Returns the table and the key of the source's registration.
    pub fn registration_key(&self) -> (RecordTable, String) {
        match self {
            DataSource::Import(id) => (RecordTable::Imports, id.clone()),
            DataSource::Origin(origin) => (RecordTable::Gateway, pseudonyms::key(origin)),
        }
    }

    /// Returns the source's registration as untyped JSON. A registration that is not JSON reads as null.
    pub async fn read_registration(&self, store: &dyn Store) -> Result<Option<Value>> {
        let (table, key) = self.registration_key();
        let json = store.get(table, &key).await?;
        Ok(json.map(|json| serde_json::from_str(&json).unwrap_or_default()))
    }

    /// Returns the name of the registration's field that holds the time of the first delivery.
    pub fn first_delivery_field(&self) -> &'static str {
        match self {
            DataSource::Import(_) => "first_imported",
            DataSource::Origin(_) => "since",
        }
    }

    /// Returns the time of the source's first delivery, or 0 if the registration does not say.
    pub fn first_delivery(&self, registration: &Value) -> UnixSeconds {
        registration[self.first_delivery_field()].as_i64().unwrap_or(0)
    }
}
