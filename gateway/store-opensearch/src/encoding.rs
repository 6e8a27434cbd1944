//! The encoding of binary values, which the cluster stores as Base64 text and never searches.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use gridscope_schema::document::{FormatError, decode, encode};
use gridscope_store::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

const VALUE_FORMAT: u8 = 1;

/// Encodes a value as a format byte and MessagePack, in Base64.
pub fn encode_value(value: &impl Serialize) -> String {
    encode_bytes(&encode(VALUE_FORMAT, value))
}

/// The inverse of [`encode_value`].
pub fn decode_value<T: DeserializeOwned>(text: &str) -> Result<T> {
    let bytes = STANDARD.decode(text).map_err(|error| FormatError::Damaged(error.to_string()))?;
    Ok(decode(VALUE_FORMAT, &bytes)?)
}

pub fn encode_bytes(bytes: &[u8]) -> String {
    STANDARD.encode(bytes)
}

/// The inverse of [`encode_bytes`]. Text that is not Base64 is returned unchanged, so that the caller fails to decode
/// the bytes and reports them as damaged.
pub fn decode_bytes(text: &str) -> Vec<u8> {
    STANDARD.decode(text).unwrap_or_else(|_| text.into())
}

/// Returns a document id of 32 hexadecimal digits for a key, which may itself be too long for an id.
pub fn hashed_id(key: &str) -> String {
    blake3::hash(key.as_bytes()).to_hex()[..32].into()
}
