//! The wire format between an agent and a gateway. The files in an agent's spool have the same format.
//!
//! ```text
//! segment  version: 1 byte, then one zstd frame with a checksum, which holds records
//! record   kind: 1 byte, length: 4 bytes little-endian, then MessagePack with fields by position
//! ```
//!
//! Each record has its own header, so one record can be refused, and a segment split, without decoding the others.
//! A request is a segment that begins with an [`AgentInfo`]. The response is an [`Acknowledgement`] in JSON.
//!
//! An older gateway cannot read a new field, so raise [`VERSION`] when adding a field.

use std::collections::BTreeSet;
use std::io;
use std::io::{Read, Write};

use serde::{Deserialize, Serialize};

use crate::UnixSeconds;
use crate::batch::{Batch, Capacity, Heartbeat, QueueAnalysis, QueueSnapshot};
use crate::facts::JobFacts;
use crate::series::{HostSamples, NodeList};

pub const VERSION: u8 = 2;
/// The size limit of a compressed segment.
pub const MAX_PACKED_BYTES: usize = 8 << 20;
/// The size limit of a decompressed segment.
pub const MAX_UNPACKED_BYTES: usize = 16 << 20;
/// The most records in one segment.
pub const MAX_RECORDS: usize = 10_000;
/// The size limit of an ordinary record.
const MAX_RECORD_BYTES: usize = 512 << 10;
/// The size limit of a record that covers a whole queue, cluster or node.
const MAX_LARGE_RECORD_BYTES: usize = 4 << 20;
const RECORD_HEADER_BYTES: usize = 5;
const ZSTD_LEVEL: i32 = 3;

/// The HTTP header that names the origin for which a relay sends a request.
pub const ORIGIN_HEADER: &str = "gridscope-origin";
/// The refusal code for a store that lacks records which it once acknowledged.
pub const STORE_REPLACED: &str = "store-replaced";
/// The refusal code for an agent whose privacy settings an admin must confirm.
pub const PRIVACY_UNCONFIRMED: &str = "privacy";
/// The name of the node sampler in [`AgentInfo::source`]. If the agent also reads a scheduler, this name comes last,
/// after a comma.
pub const NODE_SOURCE: &str = "this node";
/// How far a date may be ahead of the gateway's clock.
pub const MAX_CLOCK_LEAD_SECONDS: i64 = 3600;

/// Declares the kinds of record. The number of a kind must never change.
macro_rules! record_kinds {
    ($($(#[$attribute:meta])* $kind:literal => $name:ident($type:ty),)*) => {
        /// A decoded record. `gridscope-agent preview` prints records as JSON, under their serialised names.
        #[derive(Clone, Debug, PartialEq, Serialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Record {
            $($(#[$attribute])* $name($type),)*
        }

        fn encode_record(record: &Record) -> EncodedRecord {
            match record {
                $(Record::$name(value) => EncodedRecord::new($kind, value),)*
            }
        }

        fn decode_record(kind: u8, bytes: &[u8]) -> Result<Record, String> {
            let decoded = match kind {
                $($kind => rmp_serde::from_slice(bytes).map(Record::$name),)*
                unknown => return Err(format!("there is no record of kind {unknown}")),
            };
            decoded.map_err(|error| format!("the record cannot be read: {error}"))
        }
    };
}

record_kinds! {
    0 => Agent(AgentInfo),
    1 => Job(JobFacts),
    2 => Capacity(Capacity),
    3 => Heartbeat(Heartbeat),
    4 => QueueAnalysis(QueueAnalysis),
    #[serde(rename = "census")]
    5 => QueueSnapshot(QueueSnapshot),
    6 => Sample(HostSamples),
    7 => NodeList(NodeList),
}

impl Record {
    pub fn encode(&self) -> EncodedRecord {
        encode_record(self)
    }
}

/// A record as it is sent: its kind and its MessagePack bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EncodedRecord {
    kind: u8,
    bytes: Vec<u8>,
}

impl EncodedRecord {
    fn new(kind: u8, value: &impl Serialize) -> Self {
        let mut bytes = Vec::with_capacity(1024);
        rmp_serde::encode::write(&mut bytes, value).expect("plain data always encodes");
        Self { kind, bytes }
    }

    /// Returns the number of bytes that the record takes in a decompressed segment.
    pub fn size(&self) -> usize {
        RECORD_HEADER_BYTES + self.bytes.len()
    }

    /// Decodes the record, unless it is over the size limit of its kind.
    pub fn decode(&self) -> Result<Record, String> {
        // These kinds are queue analyses, queue snapshots, samples and node lists.
        let is_large_kind = matches!(self.kind, 4..=7);
        let max_bytes = if is_large_kind { MAX_LARGE_RECORD_BYTES } else { MAX_RECORD_BYTES };
        if self.bytes.len() > max_bytes {
            return Err(format!("the record is larger than {} KiB", max_bytes >> 10));
        }
        decode_record(self.kind, &self.bytes)
    }
}

impl Batch {
    /// Returns the records in the order of sending. Archived series are left out, as no agent sends any.
    pub fn into_records(self) -> impl Iterator<Item = Record> {
        let job_records = self.jobs.into_iter().map(Record::Job);
        job_records
            .chain(self.capacity.into_iter().map(Record::Capacity))
            .chain(self.heartbeats.into_iter().map(Record::Heartbeat))
            .chain(self.queue_analyses.into_iter().map(Record::QueueAnalysis))
            .chain(self.queue_snapshots.into_iter().map(Record::QueueSnapshot))
            .chain(self.samples.into_iter().map(Record::Sample))
            .chain(self.node_lists.into_iter().map(Record::NodeList))
    }
}

/// The reason why a segment cannot be unpacked.
#[derive(Debug, thiserror::Error)]
pub enum SegmentError {
    #[error("it has wire version {0}, and this gridscope reads up to {VERSION}")]
    Newer(u8),
    #[error("it is larger than {} MiB once decompressed", MAX_UNPACKED_BYTES >> 20)]
    TooLarge,
    #[error("it has more than {MAX_RECORDS} records")]
    TooLong,
    #[error("it is damaged: {0}")]
    Damaged(String),
}

/// Compresses records into a segment.
pub fn pack<'a>(records: impl IntoIterator<Item = &'a EncodedRecord>) -> Vec<u8> {
    compress(records).expect("compressing into memory cannot fail")
}

fn compress<'a>(records: impl IntoIterator<Item = &'a EncodedRecord>) -> io::Result<Vec<u8>> {
    let mut encoder = zstd::Encoder::new(vec![VERSION], ZSTD_LEVEL)?;
    encoder.include_checksum(true)?;
    for record in records {
        encoder.write_all(&[record.kind])?;
        encoder.write_all(&(record.bytes.len() as u32).to_le_bytes())?;
        encoder.write_all(&record.bytes)?;
    }
    encoder.finish()
}

/// Splits a segment into its records, without decoding them.
pub fn unpack(segment: &[u8]) -> Result<Vec<EncodedRecord>, SegmentError> {
    let frame = match segment.split_first() {
        Some((&version, _)) if version > VERSION => return Err(SegmentError::Newer(version)),
        Some((1.., frame)) if !frame.is_empty() => frame,
        _ => return Err(SegmentError::Damaged("it is empty, or has no version".into())),
    };
    let decompressed = decompress(frame).map_err(|error| SegmentError::Damaged(error.to_string()))?;
    if decompressed.len() > MAX_UNPACKED_BYTES {
        return Err(SegmentError::TooLarge);
    }
    let mut unread = &decompressed[..];
    let mut records = Vec::new();
    while !unread.is_empty() {
        if records.len() == MAX_RECORDS {
            return Err(SegmentError::TooLong);
        }
        let Some(record) = take_record(&mut unread) else {
            return Err(SegmentError::Damaged("its last record is cut off".into()));
        };
        records.push(record);
    }
    Ok(records)
}

/// Decompresses a zstd frame, and stops one byte past [`MAX_UNPACKED_BYTES`].
fn decompress(frame: &[u8]) -> io::Result<Vec<u8>> {
    let mut decoder = zstd::Decoder::with_buffer(frame)?;
    decoder.window_log_max(MAX_UNPACKED_BYTES.ilog2())?;
    let mut decompressed = Vec::new();
    decoder.take(MAX_UNPACKED_BYTES as u64 + 1).read_to_end(&mut decompressed)?;
    Ok(decompressed)
}

/// Removes one record from the start of `unread`. Returns `None` if the record is cut off.
fn take_record(unread: &mut &[u8]) -> Option<EncodedRecord> {
    let (&[kind, length @ ..], after_header) = unread.split_first_chunk::<RECORD_HEADER_BYTES>()?;
    let (body, after_body) = after_header.split_at_checked(u32::from_le_bytes(length) as usize)?;
    *unread = after_body;
    Some(EncodedRecord { kind, bytes: body.into() })
}

/// The identity and status of an agent, which it sends with each request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentInfo {
    /// A random id, which the agent keeps in its state folder.
    pub id: String,
    pub host: String,
    /// What the agent reads, such as the path of a queue log.
    pub source: String,
    pub version: String,
    /// When the request was sent, by the agent's clock.
    pub sent: UnixSeconds,
    /// A number that rises with each request.
    pub serial: u64,
    /// The serial of the last acknowledged request, or 0. A store that knows only lower serials has been restored or
    /// replaced.
    pub acknowledged: u64,
    /// Whether the gateway is to delay its acknowledgement until the records are searchable.
    pub await_searchable: bool,
    /// A fingerprint of the agent's pseudonym key. `None` if the agent sends the accounts' real names.
    pub pseudonyms: Option<String>,
    pub spool: SpoolStatus,
    pub problems: Vec<String>,
    /// `None` from an agent that is too old to report its privacy settings.
    pub privacy: Option<PrivacyStatus>,
    /// The names of the agent's schedulers, from the first heartbeat on. A scheduler that has had no job has an empty
    /// name.
    pub schedulers: Vec<String>,
    /// The `node.name` setting.
    pub node_name: Option<String>,
}

impl AgentInfo {
    /// Whether the agent samples a node and reads no scheduler.
    pub fn is_node_only(&self) -> bool {
        self.source == NODE_SOURCE
    }
}

/// The privacy settings of an agent, as restrictions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PrivacyStatus {
    pub restrictions: Restrictions,
    /// The restrictions that the agent had in an earlier run, and no longer has.
    pub lifted: Restrictions,
}

/// The settings by which an agent withholds data. Each is a setting's name, a space, and the value or its hash.
pub type Restrictions = BTreeSet<String>;

/// The setting names in [`Restrictions`]. These names are stored, and must not change.
pub mod restriction {
    pub const DROP: &str = "privacy.drop";
    pub const PSEUDONYMS: &str = "privacy.pseudonym_key_file";
    pub const HTCONDOR_EXCLUDE: &str = "htcondor.exclude";
    pub const SLURM_USERS: &str = "slurm.exclude_users";
    pub const SLURM_ACCOUNTS: &str = "slurm.exclude_accounts";
    pub const SLURM_PARTITIONS: &str = "slurm.exclude_partitions";
    /// A placeholder for whatever an agent withheld before it began to report its privacy settings.
    pub const UNKNOWN: &str = "unknown";

    /// Returns the name of the setting in `restriction`.
    pub fn setting(restriction: &str) -> &str {
        restriction.split(' ').next().unwrap_or_default()
    }

    /// Whether `restriction` withholds whole jobs.
    pub fn is_exclusion(restriction: &str) -> bool {
        [HTCONDOR_EXCLUDE, SLURM_USERS, SLURM_ACCOUNTS, SLURM_PARTITIONS].contains(&setting(restriction))
    }
}

/// The state that an agent's spool will have once the request is acknowledged.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SpoolStatus {
    pub records: u64,
    pub bytes: u64,
    pub limit_bytes: u64,
    /// The number of records that the gateway has refused.
    #[serde(rename = "set_aside")]
    pub refused_records: u64,
    /// The number of samples that were dropped for lack of room, or because they were damaged or misdated.
    pub dropped_samples: u64,
}

/// The gateway's confirmation that all records of a request are durable, except the refused records.
///
/// Nothing in an acknowledgement can make an agent send more data than its settings allow.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Acknowledgement {
    /// The serial of the request, so that a 200 response from another server cannot pass for an acknowledgement.
    pub serial: u64,
    pub origin: String,
    pub refused: Vec<RefusedRecord>,
    /// The time by the gateway's clock.
    #[serde(default, rename = "clock")]
    pub gateway_time: Option<UnixSeconds>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RefusedRecord {
    /// The record's index among the records that follow the [`AgentInfo`], from 0.
    pub position: usize,
    pub reason: String,
}
