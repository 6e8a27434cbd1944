//! Decides which of a backup's sources have been withdrawn since the backup was made.
//!
//! A source can deliver again after its withdrawal, so the times of the data do not tell. The backup's own deletion log
//! does: a backup that lacks a source's latest withdrawal is from before that withdrawal.

use std::collections::{BTreeMap, BTreeSet};

use gridscope_schema::UnixSeconds;
use gridscope_schema::document::Document;
use gridscope_store::renames::Renames;
use gridscope_store::{RecordTable, Result, Store, deletion_log};
use serde::{Deserialize, Serialize};

use crate::gateway::Gateway;
use crate::maintenance::withdrawals::{DataSource, withdraw};

/// What the backup's earlier lines have said about withdrawals. Each step of a restore passes this state to the next.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct RestoreState {
    /// The times of the withdrawals in the backup's deletion log, by key.
    #[serde(rename = "notes")]
    backup_withdrawals: BTreeMap<String, UnixSeconds>,
    /// The keys of this store's withdrawals that do not apply to the backup, because the source first delivered to the
    /// backup's store after the withdrawal.
    #[serde(rename = "unrelated")]
    unrelated_withdrawals: BTreeSet<String>,
    /// The runs whose series came from a withdrawn import, each as a document id and a start time.
    pub withdrawn_runs: BTreeSet<(String, UnixSeconds)>,
}

impl RestoreState {
    /// Restores a withdrawal from the backup's deletion log. A withdrawal that is new to this store is repeated here.
    /// Returns the number of jobs affected.
    pub async fn restore_withdrawal(
        &mut self,
        gateway: &Gateway,
        source: &DataSource,
        withdrawn_at: UnixSeconds,
    ) -> Result<u64> {
        let store = gateway.store();
        let log_key = source.deletion_log_key();
        self.backup_withdrawals.insert(log_key.clone(), withdrawn_at);
        let is_new = deletion_log::until(store, &log_key).await? < Some(withdrawn_at);
        if is_new
            && let Some(registration) = source.read_registration(store).await?
            && source.first_delivery(&registration) <= withdrawn_at
        {
            return withdraw(gateway, source, Some(withdrawn_at)).await;
        }
        deletion_log::add(store, &log_key, withdrawn_at).await?;
        Ok(0)
    }

    /// Restores a source's registration, unless the source has been withdrawn since the backup. If the store has a
    /// registration too, the earlier of the two first deliveries is kept.
    pub async fn restore_registration(&mut self, store: &dyn Store, source: &DataSource, json: String) -> Result<()> {
        let log_key = source.deletion_log_key();
        let first_delivery = source.first_delivery(&serde_json::from_str(&json).unwrap_or_default());
        let withdrawn_at = deletion_log::until(store, &log_key).await?;
        if self.backup_lacks(&log_key, withdrawn_at) {
            if Some(first_delivery) <= withdrawn_at {
                return Ok(());
            }
            self.unrelated_withdrawals.insert(log_key);
        }
        let (table, key) = source.registration_key();
        let Some(mut stored) = source.read_registration(store).await? else {
            store.swap(table, &key, None, Some(json)).await?;
            return Ok(());
        };
        if stored.is_object() && first_delivery < source.first_delivery(&stored) {
            stored[source.first_delivery_field()] = first_delivery.into();
            store.put(table, &key, Some(stored.to_string())).await?;
        }
        Ok(())
    }

    /// Whether this store's withdrawal with this key and time is later than any that the backup has for the key.
    fn backup_lacks(&self, log_key: &str, withdrawn_at: Option<UnixSeconds>) -> bool {
        withdrawn_at > self.backup_withdrawals.get(log_key).copied()
    }

    /// Returns the sources that have been withdrawn since the backup was made.
    pub async fn withdrawn_sources(&self, store: &dyn Store) -> Result<WithdrawnSources> {
        let log_entries = store.list(RecordTable::DeletionLog).await?;
        let renames = Renames::read(store).await?;
        let mut sources = BTreeSet::new();
        for (log_key, json) in &log_entries {
            let Some(source) = DataSource::from_deletion_log_key(log_key) else { continue };
            let withdrawn_at = deletion_log::parse(json);
            if !self.backup_lacks(log_key, withdrawn_at) || self.unrelated_withdrawals.contains(log_key) {
                continue;
            }
            if let DataSource::Origin(origin) = &source {
                // The withdrawal also covers each former name that was part of the origin by then.
                for name in renames.all_names(origin) {
                    if renames.renamed_at(name).is_some_and(|renamed_at| Some(renamed_at) <= withdrawn_at) {
                        sources.insert(DataSource::Origin(name.into()));
                    }
                }
            }
            sources.insert(source);
        }
        Ok(WithdrawnSources(sources))
    }
}

pub(super) struct WithdrawnSources(BTreeSet<DataSource>);

impl WithdrawnSources {
    pub fn contains(&self, source: &DataSource) -> bool {
        self.0.contains(source)
    }

    /// Removes the withdrawn sources' facts from a document. Returns whether the document had any such facts.
    pub fn remove_from(&self, document: &mut Document) -> bool {
        let of_layers = document.layers.entries().iter().map(|(provenance, _)| provenance);
        let of_tombstone = document.tombstone.iter().flat_map(|tombstone| &tombstone.provenances);
        let withdrawn: Vec<_> = of_layers
            .chain(of_tombstone)
            .filter(|provenance| self.contains(&DataSource::new(&document.origin, provenance.as_deref())))
            .cloned()
            .collect();
        for provenance in &withdrawn {
            document.withdraw(provenance);
        }
        !withdrawn.is_empty()
    }
}
