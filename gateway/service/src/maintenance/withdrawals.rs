//! Withdraws an import or an origin, so that no restore brings it back.
//!
//! A withdrawal leaves a note, whose time is later than that of any note before it. The same supplier can deliver again
//! afterwards, so a backup is judged by its own notes: one that lacks the latest note is from before the withdrawal.

use std::collections::{BTreeMap, BTreeSet};

use gridscope_runtime::clock;
use gridscope_schema::UnixSeconds;
use gridscope_schema::document::Document;
use gridscope_store::renames::Renames;
use gridscope_store::{RecordTable, Result, Store, deletion_log};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::gateway::Gateway;
use crate::ingest::agents;
use crate::ingest::agents::naming;
use crate::query::QueryContext;
use crate::series;

const IMPORT: &str = "import ";
const ORIGIN: &str = "origin ";

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Supply {
    /// By its id.
    Import(String),
    /// The agents of an origin.
    Origin(String),
}

impl Supply {
    pub fn of(origin: &str, import: Option<&str>) -> Supply {
        import.map_or_else(|| Supply::Origin(origin.into()), |id| Supply::Import(id.into()))
    }

    pub(super) fn of_note(key: &str) -> Option<Supply> {
        let import = key.strip_prefix(IMPORT).map(|id| Supply::Import(id.into()));
        import.or_else(|| key.strip_prefix(ORIGIN).map(|origin| Supply::Origin(origin.into())))
    }

    pub(super) fn of_record(shelf: RecordTable, key: &str) -> Option<Supply> {
        match shelf {
            RecordTable::Imports => Some(Supply::Import(key.into())),
            RecordTable::Gateway => key.strip_prefix(naming::PREFIX).map(|origin| Supply::Origin(origin.into())),
            _ => None,
        }
    }

    fn note_key(&self) -> String {
        match self {
            Supply::Import(id) => format!("{IMPORT}{id}"),
            Supply::Origin(origin) => format!("{ORIGIN}{origin}"),
        }
    }

    /// Where the record is that a store has from the supplier's first delivery until its withdrawal.
    fn record_place(&self) -> (RecordTable, String) {
        match self {
            Supply::Import(id) => (RecordTable::Imports, id.clone()),
            Supply::Origin(origin) => (RecordTable::Gateway, naming::key(origin)),
        }
    }

    fn since_field(&self) -> &'static str {
        if matches!(self, Supply::Import(_)) { "first_imported" } else { "since" }
    }

    /// The time of the first delivery. 0 if the record does not say.
    fn since(&self, record: &Value) -> UnixSeconds {
        record[self.since_field()].as_i64().unwrap_or(0)
    }

    async fn record(&self, store: &dyn Store) -> Result<Option<Value>> {
        let (shelf, key) = self.record_place();
        Ok(store.get(shelf, &key).await?.map(|json| serde_json::from_str(&json).unwrap_or_default()))
    }
}

/// Deletes all that the supplier has delivered, and returns how many jobs that touched. `noted` is the time of a
/// withdrawal that was made in another store. The record goes last, so one that is cut off can be repeated.
pub(crate) async fn withdraw(gateway: &Gateway, supplier: &Supply, noted: Option<UnixSeconds>) -> Result<u64> {
    let store = gateway.store();
    let _no_agents_meanwhile = match supplier {
        Supply::Origin(_) => Some(gateway.agents.pause().await),
        Supply::Import(_) => None,
    };
    store.release_reserved_space().await?;
    let record = supplier.record(store).await?.unwrap_or_default();
    let jobs = match supplier {
        Supply::Import(id) => {
            let jobs = store.withdraw(record["origin"].as_str().unwrap_or_default(), &Some(id.clone())).await?;
            series::intake::withdraw_import(store, id).await?;
            jobs
        }
        Supply::Origin(origin) => {
            agents::forget_all(store, origin).await?;
            store.withdraw(origin, &None).await?
        }
    };
    let origin = match supplier {
        Supply::Import(_) => record["origin"].as_str().unwrap_or_default(),
        Supply::Origin(origin) => origin,
    };
    for name in gateway.metadata.renames().await?.all_names(origin) {
        gateway.ingest.duplicates.recheck(name).await?;
    }
    let after_last = deletion_log::until(store, &supplier.note_key()).await?.map_or(0, |last| last + 1);
    let until = noted.unwrap_or(clock::now().max(supplier.since(&record)).max(after_last));
    deletion_log::add(store, &supplier.note_key(), until).await?;
    let (shelf, key) = supplier.record_place();
    store.put(shelf, &key, None).await?;
    gateway.ingest.refresh().await.map(|()| jobs)
}

/// Deletes everything that an import supplied, and returns the number of jobs affected. For admins.
pub async fn withdraw_import(gateway: &Gateway, context: &QueryContext, id: &str) -> crate::Result<u64> {
    context.require_admin("withdrawImport")?;
    if gateway.store().get(RecordTable::Imports, id).await?.is_none() {
        return Err(format!("there is no import with the id {id:?}").into());
    }
    let jobs = withdraw(gateway, &Supply::Import(id.into()), None).await?;
    tracing::info!(id, jobs, by = context.identity.subject, "withdrew an import");
    Ok(jobs)
}

/// Deletes every job that an origin's agents have reported, and returns their number. For admins.
pub async fn withdraw_origin(gateway: &Gateway, context: &QueryContext, origin: &str) -> crate::Result<u64> {
    context.require_admin("withdrawOrigin")?;
    if !gateway.agents.prepare_withdrawal(origin).await? {
        return Err(format!("no agent has reported as {origin:?}").into());
    }
    let jobs = withdraw(gateway, &Supply::Origin(origin.into()), None).await?;
    tracing::info!(origin, jobs, by = context.identity.subject, "withdrew an origin");
    Ok(jobs)
}

/// What the earlier lines of a backup have said. It is handed from each step of a restore to the next.
#[derive(Default, Serialize, Deserialize)]
pub struct BackupState {
    /// The backup's own notes of withdrawals, by key.
    notes: BTreeMap<String, UnixSeconds>,
    /// The keys of this store's notes whose suppliers began to deliver to the backup's store only afterwards.
    unrelated: BTreeSet<String>,
    /// The runs whose series came from a withdrawn import: a document's id and a start.
    pub withdrawn_runs: BTreeSet<(String, UnixSeconds)>,
}

impl BackupState {
    /// Takes a backup's note. If it is news, repeats the withdrawal here, and returns how many jobs that touched.
    pub(super) async fn take_note(&mut self, gateway: &Gateway, supplier: &Supply, until: UnixSeconds) -> Result<u64> {
        let store = gateway.store();
        self.notes.insert(supplier.note_key(), until);
        let is_news = deletion_log::until(store, &supplier.note_key()).await? < Some(until);
        if is_news && supplier.record(store).await?.is_some_and(|record| supplier.since(&record) <= until) {
            return withdraw(gateway, supplier, Some(until)).await;
        }
        deletion_log::add(store, &supplier.note_key(), until).await.map(|()| 0)
    }

    /// Takes a backup's record of a supplier, unless that has been withdrawn since. The earlier first delivery stays.
    pub(super) async fn take_record(&mut self, store: &dyn Store, supplier: &Supply, json: String) -> Result<()> {
        let note_key = supplier.note_key();
        let since = supplier.since(&serde_json::from_str(&json).unwrap_or_default());
        let withdrawn = deletion_log::until(store, &note_key).await?;
        if withdrawn > self.notes.get(&note_key).copied() {
            if Some(since) <= withdrawn {
                return Ok(());
            }
            self.unrelated.insert(note_key);
        }
        let (shelf, key) = supplier.record_place();
        match supplier.record(store).await? {
            None => store.swap(shelf, &key, None, Some(json)).await.map(drop),
            Some(mut own) if own.is_object() && since < supplier.since(&own) => {
                own[supplier.since_field()] = since.into();
                store.put(shelf, &key, Some(own.to_string())).await
            }
            Some(_) => Ok(()),
        }
    }

    /// The suppliers that have been withdrawn since the backup was made.
    pub(super) async fn withdrawn(&self, store: &dyn Store) -> Result<Withdrawn> {
        let mut notes = store.list(RecordTable::DeletionLog).await?;
        notes.retain(|(key, json)| {
            deletion_log::parse(json) > self.notes.get(key).copied() && !self.unrelated.contains(key)
        });
        let renames = Renames::read(store).await?;
        let mut withdrawn = BTreeSet::new();
        for (key, json) in &notes {
            let Some(supplier) = Supply::of_note(key) else { continue };
            if let Supply::Origin(origin) = &supplier {
                let was_part =
                    |name: &&str| renames.renamed_at(name).is_some_and(|at| Some(at) <= deletion_log::parse(json));
                withdrawn.extend(renames.all_names(origin).filter(was_part).map(|name| Supply::Origin(name.into())));
            }
            withdrawn.insert(supplier);
        }
        Ok(Withdrawn(withdrawn))
    }
}

pub struct Withdrawn(BTreeSet<Supply>);

impl Withdrawn {
    pub fn has(&self, supplier: &Supply) -> bool {
        self.0.contains(supplier)
    }

    /// Takes their facts out of a document. Returns whether it had any.
    pub(super) fn remove_from(&self, document: &mut Document) -> bool {
        let of_layers = document.layers.entries().iter().map(|(import, _)| import);
        let of_remains = document.tombstone.iter().flat_map(|remains| &remains.provenances);
        let all = of_layers.chain(of_remains);
        let withdrawn =
            Vec::from_iter(all.filter(|import| self.has(&Supply::of(&document.origin, import.as_deref()))).cloned());
        for import in &withdrawn {
            document.withdraw(import);
        }
        !withdrawn.is_empty()
    }
}
