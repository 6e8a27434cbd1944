//! The identifiers of jobs and of the sources of facts.

use crate::facts::JobKey;

/// Where some facts came from: the origin's agents (`None`), or the import with this id.
pub type Provenance = Option<String>;

/// The globally unique id of a job. The first half is the task's id, which keeps a task's jobs together in a store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(pub [u8; 16]);

impl JobId {
    pub fn new(origin: &str, key: &JobKey) -> Self {
        let task_digest = digest(&[origin, &key.owner, &key.task]);
        let job_digest = digest(&[origin, &key.owner, &key.task, &key.job]);
        let bits = u128::from(task_digest) << 64 | u128::from(job_digest);
        JobId(bits.to_be_bytes())
    }

    pub fn from_hex(text: &str) -> Option<Self> {
        let bits = u128::from_str_radix(text, 16).ok()?;
        Some(JobId(bits.to_be_bytes()))
    }

    pub fn to_hex(self) -> String {
        let hex_digit = |nibble: u8| char::from(b"0123456789abcdef"[usize::from(nibble)]);
        self.0.iter().flat_map(|byte| [hex_digit(byte >> 4), hex_digit(byte & 15)]).collect()
    }
}

/// Returns a 64-bit hash of the parts. Their lengths are hashed too, so `["ab", "c"]` differs from `["a", "bc"]`.
pub fn digest(parts: &[&str]) -> u64 {
    let mut bytes = Vec::with_capacity(256);
    for part in parts {
        bytes.extend((part.len() as u32).to_le_bytes());
        bytes.extend(part.as_bytes());
    }
    let hash = blake3::hash(&bytes);
    hash.as_bytes().first_chunk().copied().map_or(0, u64::from_be_bytes)
}
