//! Pseudonyms, which are keyed hashes of names.

use std::path::Path;

use anyhow::Context;

const MIN_SECRET_BYTES: usize = 20;

/// The key that is derived from the secret in `privacy.pseudonym_key_file`.
#[derive(Clone)]
pub struct PseudonymKey([u8; 32]);

impl PseudonymKey {
    pub fn from_file(path: &Path) -> anyhow::Result<PseudonymKey> {
        let content =
            std::fs::read(path).with_context(|| format!("cannot read the pseudonym key {}", path.display()))?;
        let secret = content.trim_ascii();
        anyhow::ensure!(
            secret.len() >= MIN_SECRET_BYTES,
            "the pseudonym key {} has fewer than {MIN_SECRET_BYTES} characters: make one with `openssl rand -base64 32`",
            path.display()
        );
        Ok(PseudonymKey(blake3::derive_key("gridscope pseudonyms 1", secret)))
    }

    /// Returns the pseudonym for a name: `kind`, a hyphen, and 12 hexadecimal digits.
    pub fn pseudonym(&self, kind: &str, name: &str) -> String {
        let hash = blake3::keyed_hash(&self.0, format!("{kind}\0{name}").as_bytes());
        format!("{kind}-{}", &hash.to_hex()[..12])
    }

    /// Returns 24 hexadecimal digits that replace the task or the job in a job's key.
    pub fn hash_identifier(&self, identifier: &str) -> String {
        blake3::keyed_hash(&self.0, identifier.as_bytes()).to_hex()[..24].into()
    }

    /// Replaces a plain hash, which anyone could compare with the hash of a guessed name, with a keyed one.
    pub fn rehash(&self, hash: u64) -> u64 {
        let keyed = blake3::keyed_hash(&self.0, &hash.to_be_bytes());
        keyed.as_bytes().first_chunk().copied().map_or(0, u64::from_be_bytes)
    }

    /// Replaces each of `accounts` in `text` with its pseudonym, where it is a whole word. Case is ignored.
    pub fn replace_accounts(&self, text: &str, accounts: &[String]) -> String {
        let mut result = String::with_capacity(text.len());
        let mut rest = text;
        let mut is_word_start = true;
        while let Some(first_char) = rest.chars().next() {
            match accounts.iter().find(|account| is_word_start && starts_with_word(rest, account)) {
                Some(account) => {
                    result += &self.pseudonym("user", account);
                    rest = &rest[account.len()..];
                }
                None => {
                    result.push(first_char);
                    rest = &rest[first_char.len_utf8()..];
                }
            }
            is_word_start = !first_char.is_alphanumeric();
        }
        result
    }
}

/// Returns whether `text` starts with `word`, in any case, and no letter or digit follows.
fn starts_with_word(text: &str, word: &str) -> bool {
    let Some((start, after)) = text.split_at_checked(word.len()) else { return false };
    !word.is_empty() && start.eq_ignore_ascii_case(word) && !after.starts_with(char::is_alphanumeric)
}
