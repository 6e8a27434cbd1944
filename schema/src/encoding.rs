//! The encoding of stored values: one byte for the format version, then MessagePack with fields by position.

use serde::{Deserialize, Serialize};

/// The reason why a value cannot be decoded.
#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    #[error("it has format {0}, which needs a newer gridscope")]
    Newer(u8),
    #[error("it is damaged: {0}")]
    Damaged(String),
}

/// Returns the version byte `format`, followed by `value` as MessagePack.
pub fn encode(format: u8, value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(1024);
    bytes.push(format);
    rmp_serde::encode::write(&mut bytes, value).expect("plain data always encodes");
    bytes
}

/// Decodes a value that [`encode`] wrote with a version of at most `max_format`.
pub fn decode<'a, T: Deserialize<'a>>(max_format: u8, bytes: &'a [u8]) -> Result<T, FormatError> {
    let Some((&format, body)) = bytes.split_first() else {
        return Err(FormatError::Damaged("it is empty".into()));
    };
    if format > max_format {
        return Err(FormatError::Newer(format));
    }
    rmp_serde::from_slice(body).map_err(|error| FormatError::Damaged(error.to_string()))
}
