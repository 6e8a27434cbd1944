//! The keys and values of a store of time series.

use std::cell::RefCell;
use std::io::Read;
use std::ops::Range;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use zstd::bulk::Compressor;
use zstd::zstd_safe::{DCtx, ResetDirective};

use super::chunk::Chunk;
use crate::UnixSeconds;
use crate::encoding::{FormatError, decode, encode};

/// The version of a stored value, which is its first byte.
const FORMAT: u8 = 2;
const ZSTD_LEVEL: i32 = 3;

thread_local! {
    // Creating a context takes longer than compressing a typical value.
    static COMPRESSOR: RefCell<Compressor<'static>> =
        RefCell::new(Compressor::new(ZSTD_LEVEL).expect("the level is valid"));
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

/// Encodes a value as a version byte, followed by MessagePack in a zstd frame.
pub fn to_bytes(value: &impl Serialize) -> Vec<u8> {
    let encoded = encode(FORMAT, value);
    let compressed = COMPRESSOR
        .with_borrow_mut(|compressor| compressor.compress(&encoded[1..]))
        .expect("compressing into memory cannot fail");
    [&[FORMAT], &compressed[..]].concat()
}

/// Decodes a value that [`to_bytes`] wrote.
pub fn from_bytes<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, FormatError> {
    let mut decompressed = Vec::new();
    if let Some((&format, frame)) = bytes.split_first() {
        decompressed.push(format);
        // `decode` reports an unknown version.
        if (1..=FORMAT).contains(&format) {
            decompress(frame, &mut decompressed).map_err(|error| FormatError::Damaged(error.to_string()))?;
        }
    }
    decode(FORMAT, &decompressed)
}

fn decompress(frame: &[u8], output: &mut Vec<u8>) -> std::io::Result<usize> {
    DECOMPRESSOR.with_borrow_mut(|context| {
        // A damaged frame may have left the context in the middle of its work.
        _ = context.reset(ResetDirective::SessionOnly);
        zstd::Decoder::with_context(frame, context).read_to_end(output)
    })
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_that_is_cut_off_is_damaged_and_does_not_harm_the_next() {
        let value = Vec::from_iter(0..10_000);
        let bytes = to_bytes(&value);
        assert!(matches!(from_bytes::<Vec<u32>>(&bytes[..bytes.len() / 2]), Err(FormatError::Damaged(_))));
        assert_eq!(from_bytes::<Vec<u32>>(&bytes).unwrap(), value);
    }
}
