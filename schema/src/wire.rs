//! What passes between an agent and a gateway, and lies in an agent's spool.
//!
//! ```text
//! parcel   version: 1 byte, then one zstd frame with a checksum, which holds records
//! record   kind: 1 byte, length: 4 bytes little-endian, then MessagePack with fields by position
//! ```
//!
//! Each record is framed alone, so that one can be refused, and a parcel split, without understanding the others.
//! A request is a parcel that begins with an [`AgentReport`]. Its answer is an [`Acknowledgement`] in JSON.
//!
//! An older gateway cannot read a field that was added, so adding one raises [`VERSION`].

use std::collections::BTreeSet;
use std::io;
use std::io::{Read, Write};

use serde::{Deserialize, Serialize};

use crate::UnixSeconds;
use crate::batch::{Batch, Capacity, Heartbeat, QueueAnalysis, QueueSnapshot};
use crate::facts::JobFacts;
use crate::series::{NodeList, Sample};

pub const VERSION: u8 = 2;
pub const MAX_PACKED_BYTES: usize = 8 << 20;
pub const MAX_UNPACKED_BYTES: usize = 16 << 20;
pub const MAX_RECORDS: usize = 10_000;
/// Of any record but those that cover a whole queue, cluster or node.
const RECORD_BYTES: usize = 512 << 10;
const QUEUE_RECORD_BYTES: usize = 4 << 20;
const HEAD_BYTES: usize = 5;

/// Names the origin that a relay sends for.
pub const ORIGIN_HEADER: &str = "gridscope-origin";
/// The refusal that says that the store lacks something which it once acknowledged.
pub const STORE_REPLACED: &str = "store-replaced";
/// The refusal that says that an admin must confirm the agent's privacy settings.
pub const PRIVACY_UNCONFIRMED: &str = "privacy";
/// How [`AgentReport::source`] names the node sampler. It comes last, after a comma.
pub const NODE_SOURCE: &str = "this node";
/// How far a date may be ahead of the gateway's clock.
pub const MAX_CLOCK_LEAD_SECONDS: i64 = 3600;

/// Declares the kinds of record. Their numbers never change.
macro_rules! records {
    ($($kind:literal => $name:ident($type:ty),)*) => {
        #[derive(Clone, Debug, PartialEq, Serialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Record {
            $($name($type),)*
        }

        impl Record {
            pub fn encode(&self) -> Encoded {
                match self {
                    $(Record::$name(value) => Encoded::new($kind, value),)*
                }
            }
        }

        impl Encoded {
            fn parse(&self) -> Result<Record, String> {
                match self.kind {
                    $($kind => rmp_serde::from_slice(&self.bytes).map(Record::$name),)*
                    other => return Err(format!("there is no record of kind {other}")),
                }
                .map_err(|error| format!("the record cannot be read: {error}"))
            }
        }
    };
}

records! {
    0 => Agent(AgentReport),
    1 => Job(JobFacts),
    2 => Capacity(Capacity),
    3 => Heartbeat(Heartbeat),
    4 => QueueAnalysis(QueueAnalysis),
    5 => QueueSnapshot(QueueSnapshot),
    6 => Sample(Sample),
    7 => NodeList(NodeList),
}

/// A record as it travels.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Encoded {
    kind: u8,
    bytes: Vec<u8>,
}

impl Encoded {
    fn new(kind: u8, value: &impl Serialize) -> Encoded {
        let mut bytes = Vec::with_capacity(1024);
        rmp_serde::encode::write(&mut bytes, value).expect("plain data always encodes");
        Encoded { kind, bytes }
    }

    /// What it adds to an unpacked parcel.
    pub fn size(&self) -> usize {
        HEAD_BYTES + self.bytes.len()
    }

    pub fn decode(&self) -> Result<Record, String> {
        let limit = if matches!(self.kind, 4..=7) { QUEUE_RECORD_BYTES } else { RECORD_BYTES };
        if self.bytes.len() > limit {
            return Err(format!("the record is larger than {} KiB", limit >> 10));
        }
        self.parse()
    }
}

impl Batch {
    pub fn into_records(self) -> impl Iterator<Item = Record> {
        let Batch { jobs, heartbeats, capacity, analyses, censuses, samples, node_lists, archived: _ } = self;
        (jobs.into_iter().map(Record::Job))
            .chain(capacity.into_iter().map(Record::Capacity))
            .chain(heartbeats.into_iter().map(Record::Heartbeat))
            .chain(analyses.into_iter().map(Record::QueueAnalysis))
            .chain(censuses.into_iter().map(Record::QueueSnapshot))
            .chain(samples.into_iter().map(Record::Sample))
            .chain(node_lists.into_iter().map(Record::NodeList))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ParcelError {
    #[error("it has wire version {0}, and this gridscope reads up to {VERSION}")]
    Newer(u8),
    #[error("it is larger than {} MiB once decompressed", MAX_UNPACKED_BYTES >> 20)]
    TooLarge,
    #[error("it has more than {MAX_RECORDS} records")]
    TooLong,
    #[error("it is damaged: {0}")]
    Damaged(String),
}

pub fn pack<'a>(records: impl IntoIterator<Item = &'a Encoded>) -> Vec<u8> {
    let write = || -> io::Result<Vec<u8>> {
        let mut frame = zstd::Encoder::new(vec![VERSION], 3)?;
        frame.include_checksum(true)?;
        for record in records {
            frame.write_all(&[record.kind])?;
            frame.write_all(&(record.bytes.len() as u32).to_le_bytes())?;
            frame.write_all(&record.bytes)?;
        }
        frame.finish()
    };
    write().expect("compressing into memory cannot fail")
}

pub fn unpack(parcel: &[u8]) -> Result<Vec<Encoded>, ParcelError> {
    let frame = match parcel.split_first() {
        Some((&version, _)) if version > VERSION => return Err(ParcelError::Newer(version)),
        Some((1.., frame)) if !frame.is_empty() => frame,
        _ => return Err(ParcelError::Damaged("it is empty, or has no version".into())),
    };
    let mut plain = Vec::new();
    let inflate = |mut frame: zstd::Decoder<&[u8]>| {
        frame.window_log_max(MAX_UNPACKED_BYTES.ilog2())?;
        frame.take(MAX_UNPACKED_BYTES as u64 + 1).read_to_end(&mut plain)
    };
    zstd::Decoder::with_buffer(frame).and_then(inflate).map_err(|error| ParcelError::Damaged(error.to_string()))?;
    if plain.len() > MAX_UNPACKED_BYTES {
        return Err(ParcelError::TooLarge);
    }
    let (mut rest, mut records) = (&plain[..], Vec::new());
    while !rest.is_empty() {
        if records.len() == MAX_RECORDS {
            return Err(ParcelError::TooLong);
        }
        let next = rest.split_first_chunk::<HEAD_BYTES>().and_then(|(&[kind, length @ ..], after)| {
            Some((kind, after.split_at_checked(u32::from_le_bytes(length) as usize)?))
        });
        let (kind, (bytes, after)) = next.ok_or_else(|| ParcelError::Damaged("its last record is cut off".into()))?;
        records.push(Encoded { kind, bytes: bytes.into() });
        rest = after;
    }
    Ok(records)
}

/// What an agent says of itself with each request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentReport {
    /// Random, and kept in its state folder.
    pub id: String,
    pub host: String,
    /// What it reads, such as a queue log's path.
    pub source: String,
    pub version: String,
    /// By its own clock.
    pub sent: UnixSeconds,
    /// Rises with each request.
    pub serial: u64,
    /// The serial of the last request that was acknowledged, or 0. A store that knows only lower ones has gone back.
    pub acknowledged: u64,
    /// The acknowledgement is to wait until the records are searchable.
    pub await_searchable: bool,
    /// Tells one key for pseudonyms from another. `None` where accounts go by their names.
    pub pseudonyms: Option<String>,
    pub spool: SpoolReport,
    pub problems: Vec<String>,
    /// `None` from an agent that is too old to report its privacy settings.
    pub privacy: Option<PrivacyReport>,
    /// Empty until the first heartbeat. A scheduler that has had no job has an empty name.
    pub schedulers: Vec<String>,
    /// The `node.name` setting.
    pub node_name: Option<String>,
}

impl AgentReport {
    /// Whether the agent samples a node and reads no scheduler.
    pub fn is_node_only(&self) -> bool {
        self.source == NODE_SOURCE
    }
}

/// The privacy settings of an agent, as restrictions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PrivacyReport {
    pub restrictions: Restrictions,
    /// Those that the agent remembers from an earlier run, and no longer has.
    pub lifted: Restrictions,
}

/// Each thing that an agent keeps back: a setting's name, and after a space its value or a hash of its value.
pub type Restrictions = BTreeSet<String>;

/// The names in [`Restrictions`]. They are stored, and must not change.
pub mod restriction {
    pub const DROP: &str = "privacy.drop";
    pub const PSEUDONYMS: &str = "privacy.pseudonym_key_file";
    pub const HTCONDOR_EXCLUDE: &str = "htcondor.exclude";
    pub const SLURM_USERS: &str = "slurm.exclude_users";
    pub const SLURM_ACCOUNTS: &str = "slurm.exclude_accounts";
    pub const SLURM_PARTITIONS: &str = "slurm.exclude_partitions";
    /// Stands for whatever an agent kept back before it reported its privacy settings.
    pub const UNKNOWN: &str = "unknown";

    pub fn setting(restriction: &str) -> &str {
        restriction.split(' ').next().unwrap_or_default()
    }

    pub fn is_exclusion(restriction: &str) -> bool {
        [HTCONDOR_EXCLUDE, SLURM_USERS, SLURM_ACCOUNTS, SLURM_PARTITIONS].contains(&setting(restriction))
    }
}

/// What is left in the spool once the request is acknowledged.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SpoolReport {
    pub records: u64,
    pub bytes: u64,
    pub limit_bytes: u64,
    /// Records that the gateway has refused.
    pub set_aside: u64,
    /// Samples that were dropped: for lack of room, or because they were damaged or misdated.
    pub dropped_samples: u64,
}

/// All of a request is durable, but for what is listed. Nothing in it can make an agent send more.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Acknowledgement {
    /// The request's, so that no other server's 200 passes for an acknowledgement.
    pub serial: u64,
    pub origin: String,
    pub refused: Vec<RefusedRecord>,
    /// The gateway's clock.
    #[serde(default)]
    pub clock: Option<UnixSeconds>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RefusedRecord {
    /// Among the records that follow the agent's report, from 0.
    pub position: usize,
    pub reason: String,
}
