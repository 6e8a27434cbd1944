//! Restores the gateway's own records, such as the deletion log, notices, tokens and subscriptions.
//!
//! Records are copied as untyped JSON, so that each is stored exactly as the backup has it.

use gridscope_schema::UnixSeconds;
use gridscope_store::renames::Renames;
use gridscope_store::{RecordTable, Result, Store, deletion_log};
use serde_json::Value;

use super::parse::ExportedRecord;
use super::state::RestoreState;
use crate::erased::ErasedPeople;
use crate::gateway::Gateway;
use crate::ingest::agents::privacy;
use crate::maintenance::pending_erasures;
use crate::maintenance::step::StepOutcome;
use crate::maintenance::withdrawals::DataSource;
use crate::remarks;

/// A kind of record that grants access, and that can be revoked.
struct RevocableKind {
    table: RecordTable,
    /// The text that precedes the record's key in the deletion log.
    log_prefix: &'static str,
    /// The field that holds the time at which the record was created.
    created_field: &'static str,
    count_name: &'static str,
}

const REVOCABLE_KINDS: [RevocableKind; 2] = [
    RevocableKind {
        table: RecordTable::Tokens,
        log_prefix: deletion_log::TOKEN,
        created_field: "created",
        count_name: "tokens",
    },
    RevocableKind {
        table: RecordTable::Subscriptions,
        log_prefix: deletion_log::SUBSCRIPTION,
        created_field: "since",
        count_name: "subscriptions",
    },
];

/// Merges entries of the backup's deletion log into the store's log, and deletes what those entries cover.
pub(super) async fn restore_deletion_log(
    gateway: &Gateway,
    entries: Vec<ExportedRecord>,
    state: &mut RestoreState,
    outcome: &mut StepOutcome,
) -> Result<()> {
    for ExportedRecord { key, json, .. } in entries {
        let Some(deleted_at) = deletion_log::parse(&json) else { continue };
        if let Some(source) = DataSource::from_deletion_log_key(&key) {
            let job_count = state.restore_withdrawal(gateway, &source, deleted_at).await?;
            outcome.add_count("withdrawnJobs", job_count as usize);
        } else {
            restore_deletion(gateway.store(), &key, deleted_at).await?;
        }
    }
    Ok(())
}

/// Restores an entry of the deletion log that is not a withdrawal.
async fn restore_deletion(store: &dyn Store, log_key: &str, deleted_at: UnixSeconds) -> Result<()> {
    let is_new = deletion_log::until(store, log_key).await? < Some(deleted_at);
    // An older backup may have brought a token or a subscription that was revoked later.
    for kind in &REVOCABLE_KINDS {
        let Some(key) = log_key.strip_prefix(kind.log_prefix) else { continue };
        let Some(json) = store.get(kind.table, key).await? else { continue };
        let record: Value = serde_json::from_str(&json).unwrap_or_default();
        let created = record[kind.created_field].as_i64();
        // If the store has both the record and a revocation from the same second, the record was created again after
        // the revocation.
        if created < Some(deleted_at) || (created == Some(deleted_at) && is_new) {
            store.put(kind.table, key, None).await?;
        }
    }
    if is_new && let Some(notice_id) = log_key.strip_prefix(deletion_log::NOTICE) {
        store.put(RecordTable::Notices, notice_id, None).await?;
    }
    if let Some(ids) = log_key.strip_prefix(deletion_log::REMARK)
        && let Some((job_id, remark_id)) = ids.split_once(' ')
    {
        remarks::remove_by_id(store, job_id, remark_id).await?;
    }
    if is_new && log_key.starts_with(deletion_log::PERSON) {
        // The marker is written first. Once the erasure is in the log, a repeated restore would not see it as new.
        pending_erasures::mark(store).await?;
    }
    deletion_log::add(store, log_key, deleted_at).await
}

/// Restores records of any table but the deletion log.
pub(super) async fn restore_records(
    store: &dyn Store,
    records: Vec<ExportedRecord>,
    erased: &ErasedPeople,
    with_tokens: bool,
    state: &mut RestoreState,
    outcome: &mut StepOutcome,
) -> Result<()> {
    for record in records {
        if let Some(source) = DataSource::from_registration_key(record.table, &record.key) {
            state.restore_registration(store, &source, record.json).await?;
        } else if record.table == RecordTable::Gateway && record.key.starts_with(privacy::PREFIX) {
            privacy::merge(store, &record.key, &record.json).await?;
        } else if record.table == RecordTable::Renames {
            Renames::merge(store, &record.key, record.json).await?;
        } else {
            restore_if_absent(store, record, erased, with_tokens, outcome).await?;
        }
    }
    Ok(())
}

/// Restores a record unless it has been deleted on purpose. A record that the store has already is newer, and is kept.
async fn restore_if_absent(
    store: &dyn Store,
    record: ExportedRecord,
    erased: &ErasedPeople,
    with_tokens: bool,
    outcome: &mut StepOutcome,
) -> Result<()> {
    if record.table == RecordTable::Notices
        && deletion_log::until(store, &deletion_log::notice(&record.key)).await?.is_some()
    {
        return Ok(());
    }
    if let Some(kind) = REVOCABLE_KINDS.iter().find(|kind| kind.table == record.table)
        && store.get(record.table, &record.key).await?.is_none()
    {
        if is_erased_or_revoked(store, kind, &record, erased).await? {
            return Ok(());
        }
        if !with_tokens {
            outcome.add_count(&format!("{}LeftOut", kind.count_name), 1);
            return Ok(());
        }
        outcome.add_count(kind.count_name, 1);
    }
    store.swap(record.table, &record.key, None, Some(record.json)).await?;
    Ok(())
}

/// Whether a token or a subscription belongs to an erased person, or has been revoked since it was created.
async fn is_erased_or_revoked(
    store: &dyn Store,
    kind: &RevocableKind,
    record: &ExportedRecord,
    erased: &ErasedPeople,
) -> Result<bool> {
    let fields: Value = serde_json::from_str(&record.json).unwrap_or_default();
    if erased.owns_record(&fields) || serde_json::from_str(&record.json).is_ok_and(|token| erased.owns_token(&token)) {
        return Ok(true);
    }
    let created = fields[kind.created_field].as_i64();
    let revoked_at = deletion_log::until(store, &format!("{}{}", kind.log_prefix, record.key)).await?;
    Ok(revoked_at.is_some_and(|revoked_at| created <= Some(revoked_at)))
}
