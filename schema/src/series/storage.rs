//! The keys and values of a store of time series.

use std::ops::Range;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::chunk::Chunk;
use crate::UnixSeconds;
use crate::encoding::{FormatError, decode, encode};

/// The version of a stored value, which is its first byte.
const FORMAT: u8 = 2;
const ZSTD_LEVEL: i32 = 3;

/// Encodes a value as a version byte, followed by MessagePack in a zstd frame.
pub fn to_bytes(value: &impl Serialize) -> Vec<u8> {
    let encoded = encode(FORMAT, value);
    let compressed = zstd::bulk::compress(&encoded[1..], ZSTD_LEVEL).expect("compressing into memory cannot fail");
    [&[FORMAT], &compressed[..]].concat()
}

/// Decodes a value that [`to_bytes`] wrote.
pub fn from_bytes<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, FormatError> {
    let mut decompressed = Vec::new();
    if let Some((&format, frame)) = bytes.split_first() {
        decompressed.push(format);
        // `decode` reports an unknown version.
        if (1..=FORMAT).contains(&format) {
            zstd::stream::copy_decode(frame, &mut decompressed)
                .map_err(|error| FormatError::Damaged(error.to_string()))?;
        }
    }
    decode(FORMAT, &decompressed)
}

/// One origin's samples of one host in one hour, as a store keeps them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HostHour {
    pub origin: String,
    pub site: String,
    pub host: String,
    pub start: UnixSeconds,
    /// Whether the origin's credential names the site. The samples then also count for other origins' jobs at the site.
    #[serde(rename = "is_granted")]
    pub is_site_granted: bool,
    pub chunk: Chunk,
}

impl HostHour {
    /// The first part of the key of every stored hour.
    pub const KIND: &str = "hour";
}

/// Joins the parts of a key. No part may contain a control character.
pub fn key(parts: &[&str]) -> String {
    parts.iter().flat_map(|part| [*part, "\t"]).collect()
}

/// Formats a time as a part of a key, so that keys sort by time.
pub fn time_key(at: UnixSeconds) -> String {
    format!("{:011}", at.clamp(0, 99_999_999_999))
}

/// Returns the range of the keys that begin with `parts`.
pub fn keys_under(parts: &[&str]) -> Range<String> {
    let prefix = key(parts);
    let end = format!("{prefix}\u{10ffff}");
    prefix..end
}
