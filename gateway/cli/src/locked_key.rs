//! Loads private keys that a pass phrase protects: PKCS#12 files, encrypted PKCS#8, and OpenSSL's legacy PEM
//! encryption, which most grid keys have.

use std::path::Path;

use anyhow::{Context, anyhow, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockCipherDecrypt, BlockModeDecrypt, KeyInit, KeyIvInit};
use gridscope_runtime::text;
use gridscope_transport::client::ClientCredential;
use gridscope_transport::credentials::{CredentialSource, certificate_credential};
use gridscope_transport::pin::read_chain;
use md5::{Digest, Md5};
use p12_keystore::{KeyStore, Pkcs12ImportPolicy};
use pkcs8::der::Decode;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// The environment variable that names a file whose first line is the pass phrase.
const PASS_PHRASE_FILE: &str = "GRIDSCOPE_PASSPHRASE_FILE";
/// The ways that a PKCS#12 file can start: an ASN.1 sequence whose length does not fit in one byte.
const PKCS12_PREFIXES: [&[u8]; 3] = [b"\x30\x80", b"\x30\x82", b"\x30\x83"];
const MD5_BYTES: usize = 16;
const SALT_BYTES: usize = 8;

/// Loads a credential for an HTTP client. Prompts for the pass phrase if the credential's key needs one.
pub fn unlock(credential: &CredentialSource) -> anyhow::Result<ClientCredential> {
    let CredentialSource::Certificate { chain: chain_path, key: key_path } = credential else {
        return credential.load();
    };
    let bytes = std::fs::read(key_path)
        .map_err(|error| anyhow!("cannot read {}: {error}; voms-proxy-init makes a proxy", key_path.display()))?;
    let cannot_open =
        || format!("cannot open {}: the pass phrase is wrong, or the file is damaged", key_path.display());

    if PKCS12_PREFIXES.iter().any(|prefix| bytes.starts_with(prefix)) {
        let (chain, key) = match open_pkcs12(&bytes, "") {
            Some(contents) => contents,
            None => open_pkcs12(&bytes, &read_pass_phrase(key_path)?).with_context(cannot_open)?,
        };
        return certificate_credential(chain, key, key_path);
    }

    let Some(pem_key) = PemKey::parse(&text::decode(&bytes)).filter(PemKey::is_encrypted) else {
        return credential.load();
    };
    let chain = read_chain(chain_path)?;
    let key = pem_key.decrypt(&read_pass_phrase(key_path)?)?.with_context(cannot_open)?;
    certificate_credential(chain, key, key_path)
}

fn read_pass_phrase(key_path: &Path) -> anyhow::Result<String> {
    if let Some(file) = std::env::var_os(PASS_PHRASE_FILE) {
        let contents = text::read_file(&file).with_context(|| format!("cannot read {}", file.display()))?;
        return Ok(contents.lines().next().unwrap_or_default().into());
    }
    rpassword::prompt_password(format!("Pass phrase for {}: ", key_path.display())).ok().with_context(|| {
        format!(
            "{} needs a pass phrase, and there is no terminal: run voms-proxy-init, or set {PASS_PHRASE_FILE}",
            key_path.display()
        )
    })
}

/// Returns the certificate chain and the key, or `None` if the pass phrase is wrong or the file lacks either.
fn open_pkcs12(bytes: &[u8], pass_phrase: &str) -> Option<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
    let store = KeyStore::from_pkcs12(bytes, pass_phrase, Pkcs12ImportPolicy::Strict).ok()?;
    let (_alias, entry) = store.private_key_chain()?;
    if entry.certs().is_empty() {
        return None;
    }
    let chain = entry.certs().iter().map(|certificate| certificate.as_der().to_vec().into()).collect();
    let key = entry.key().as_der().to_vec().try_into().ok()?;
    Some((chain, key))
}

/// A PEM block that holds a private key.
struct PemKey {
    /// Whether the block is labelled `ENCRYPTED PRIVATE KEY`.
    is_encrypted_pkcs8: bool,
    dek_info: Option<DekInfo>,
    content: Vec<u8>,
}

/// The `DEK-Info` header of OpenSSL's legacy encryption.
struct DekInfo {
    cipher_name: String,
    /// The initialisation vector. Its first bytes are also the salt.
    iv: Vec<u8>,
}

impl DekInfo {
    fn parse(line: &str) -> Option<DekInfo> {
        let (cipher_name, iv) = line.strip_prefix("DEK-Info:")?.trim().split_once(',')?;
        Some(DekInfo { cipher_name: cipher_name.to_owned(), iv: hex::decode(iv).ok()? })
    }
}

impl PemKey {
    /// Parses the first private key in a PEM file.
    fn parse(pem: &str) -> Option<PemKey> {
        let mut lines = pem.lines().map(str::trim);
        let begin_line = lines.find(|line| line.contains("-----BEGIN") && line.contains("PRIVATE KEY"))?;
        let (headers, body): (Vec<_>, Vec<_>) =
            lines.take_while(|line| !line.starts_with("-----")).partition(|line| line.contains(':'));
        Some(PemKey {
            is_encrypted_pkcs8: begin_line.contains("ENCRYPTED"),
            dek_info: headers.into_iter().find_map(DekInfo::parse),
            content: STANDARD.decode(body.concat()).ok()?,
        })
    }

    fn is_encrypted(&self) -> bool {
        self.is_encrypted_pkcs8 || self.dek_info.is_some()
    }

    /// Returns `None` if the pass phrase is wrong, and an error if the cipher is not supported.
    fn decrypt(&self, pass_phrase: &str) -> anyhow::Result<Option<PrivateKeyDer<'static>>> {
        let unsupported =
            |name: &str| format!("the key is encrypted with {name}: encrypt it anew with `openssl pkey -aes256`");
        let der = match &self.dek_info {
            None => {
                let encrypted = pkcs8::EncryptedPrivateKeyInfoRef::from_der(&self.content)
                    .ok()
                    .with_context(|| unsupported("an unknown scheme"))?;
                encrypted.decrypt(pass_phrase).ok().map(|key| key.as_bytes().to_vec())
            }
            Some(DekInfo { cipher_name, iv }) => match cipher_name.as_str() {
                "DES-EDE3-CBC" => self.decrypt_cbc::<des::TdesEde3>(pass_phrase, iv),
                "AES-128-CBC" => self.decrypt_cbc::<aes::Aes128>(pass_phrase, iv),
                "AES-192-CBC" => self.decrypt_cbc::<aes::Aes192>(pass_phrase, iv),
                "AES-256-CBC" => self.decrypt_cbc::<aes::Aes256>(pass_phrase, iv),
                other => bail!(unsupported(other)),
            },
        };
        Ok(der.and_then(|der| der.try_into().ok()))
    }

    fn decrypt_cbc<C: BlockCipherDecrypt + KeyInit>(&self, pass_phrase: &str, iv: &[u8]) -> Option<Vec<u8>> {
        let key = derive_key(pass_phrase, iv.get(..SALT_BYTES)?, C::key_size());
        let cipher = cbc::Decryptor::<C>::new_from_slices(&key, iv).ok()?;
        cipher.decrypt_padded_vec::<Pkcs7>(&self.content).ok()
    }
}

/// Derives a cipher's key as OpenSSL's `EVP_BytesToKey` does: the key is a series of MD5 digests, each over the
/// previous digest, the pass phrase and the salt.
fn derive_key(pass_phrase: &str, salt: &[u8], key_bytes: usize) -> Vec<u8> {
    let mut key: Vec<u8> = Vec::new();
    while key.len() < key_bytes {
        let previous_digest = &key[key.len().saturating_sub(MD5_BYTES)..];
        let digest = Md5::new().chain_update(previous_digest).chain_update(pass_phrase).chain_update(salt).finalize();
        key.extend(digest);
    }
    key.truncate(key_bytes);
    key
}
