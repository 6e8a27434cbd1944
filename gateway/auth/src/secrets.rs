//! Random secrets, and the hashes under which they are stored.

use std::io;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

const ID_DIGITS: usize = 12;

/// Returns a new secret of 256 random bits.
pub fn new_token() -> io::Result<String> {
    let mut secret = [0; 32];
    getrandom::fill(&mut secret).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(format!("gridscope_{}", URL_SAFE_NO_PAD.encode(secret)))
}

/// Returns a random id of 12 hexadecimal digits.
pub fn new_id() -> io::Result<String> {
    let random_digits = fingerprint(&new_token()?);
    Ok(token_id(&random_digits).into())
}

/// Returns the hash of a token. A fast hash is enough, because a token is too random to guess.
pub fn fingerprint(token: &str) -> String {
    blake3::hash(token.as_bytes()).to_hex().to_string()
}

/// Returns the id by which people name a token, which is the start of its fingerprint.
pub fn token_id(fingerprint: &str) -> &str {
    fingerprint.get(..ID_DIGITS).unwrap_or(fingerprint)
}
