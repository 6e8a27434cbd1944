//! Keys under a pass phrase: PKCS#12 files, PKCS#8, and OpenSSL's older PEM encryption, which most grid keys have.

use std::path::Path;

use anyhow::{Context, anyhow, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockCipherDecrypt, BlockModeDecrypt, KeyInit, KeyIvInit};
use gridscope_transport::client::ClientCredential;
use gridscope_transport::credentials::{Credential, certificate_proof};
use gridscope_transport::pin::read_chain;
use md5::{Digest, Md5};
use p12_keystore::{KeyStore, Pkcs12ImportPolicy};
use pkcs8::der::Decode;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

const PASS_PHRASE_FILE: &str = "GRIDSCOPE_PASSPHRASE_FILE";
/// An ASN.1 sequence with a length of more than one byte.
const PKCS12_START: [&[u8]; 3] = [b"\x30\x80", b"\x30\x82", b"\x30\x83"];

/// Asks for the pass phrase if the key needs one.
pub fn proof(credential: &Credential) -> anyhow::Result<ClientCredential> {
    let Credential::Certificate { chain, key: path } = credential else { return credential.proof() };
    let bytes = std::fs::read(path)
        .map_err(|error| anyhow!("cannot read {}: {error}; voms-proxy-init makes a proxy", path.display()))?;
    let wrong = || format!("cannot open {}: the pass phrase is wrong, or the file is damaged", path.display());
    if PKCS12_START.iter().any(|start| bytes.starts_with(start)) {
        let (chain, key) = match open_pkcs12(&bytes, "") {
            Some(opened) => opened,
            None => open_pkcs12(&bytes, &pass_phrase(path)?).with_context(wrong)?,
        };
        return certificate_proof(chain, key, path);
    }
    match Block::of_key(&String::from_utf8_lossy(&bytes)).filter(|block| block.is_pkcs8 || block.cipher.is_some()) {
        Some(block) => {
            certificate_proof(read_chain(chain)?, block.decrypt(&pass_phrase(path)?)?.with_context(wrong)?, path)
        }
        None => credential.proof(),
    }
}

fn pass_phrase(key: &Path) -> anyhow::Result<String> {
    if let Some(file) = std::env::var_os(PASS_PHRASE_FILE) {
        let text = std::fs::read_to_string(&file).with_context(|| format!("cannot read {}", file.display()))?;
        return Ok(text.lines().next().unwrap_or_default().into());
    }
    rpassword::prompt_password(format!("Pass phrase for {}: ", key.display())).ok().with_context(|| {
        format!(
            "{} needs a pass phrase, and there is no terminal: run voms-proxy-init, or set {PASS_PHRASE_FILE}",
            key.display()
        )
    })
}

fn open_pkcs12(bytes: &[u8], phrase: &str) -> Option<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
    let store = KeyStore::from_pkcs12(bytes, phrase, Pkcs12ImportPolicy::Strict).ok()?;
    let (_, own) = store.private_key_chain().filter(|(_, own)| !own.certs().is_empty())?;
    let chain = own.certs().iter().map(|certificate| certificate.as_der().to_vec().into()).collect();
    Some((chain, own.key().as_der().to_vec().try_into().ok()?))
}

/// A PEM block with a private key.
struct Block {
    /// Whether it is an `ENCRYPTED PRIVATE KEY`.
    is_pkcs8: bool,
    /// From `DEK-Info`: the cipher's name and its initial vector.
    cipher: Option<(String, Vec<u8>)>,
    content: Vec<u8>,
}

impl Block {
    fn of_key(text: &str) -> Option<Block> {
        let mut lines = text
            .lines()
            .map(str::trim)
            .skip_while(|line| !(line.contains("-----BEGIN") && line.contains("PRIVATE KEY")));
        let is_pkcs8 = lines.next()?.contains("ENCRYPTED");
        let (headers, body): (Vec<_>, Vec<_>) =
            lines.take_while(|line| !line.starts_with("-----")).partition(|line| line.contains(':'));
        let cipher = headers.iter().find_map(|line| {
            let (name, vector) = line.strip_prefix("DEK-Info:")?.trim().split_once(',')?;
            Some((name.to_owned(), hex::decode(vector).ok()?))
        });
        Some(Block { is_pkcs8, cipher, content: STANDARD.decode(body.concat()).ok()? })
    }

    /// `None` for a wrong pass phrase.
    fn decrypt(&self, phrase: &str) -> anyhow::Result<Option<PrivateKeyDer<'static>>> {
        let unsupported =
            |name: &str| format!("the key is encrypted with {name}: encrypt it anew with `openssl pkey -aes256`");
        let plain = match &self.cipher {
            None => {
                let locked = pkcs8::EncryptedPrivateKeyInfoRef::from_der(&self.content).ok();
                locked
                    .with_context(|| unsupported("an unknown scheme"))?
                    .decrypt(phrase)
                    .ok()
                    .map(|key| key.as_bytes().to_vec())
            }
            Some((name, vector)) => match name.as_str() {
                "DES-EDE3-CBC" => self.decrypt_cbc::<des::TdesEde3>(phrase, vector),
                "AES-128-CBC" => self.decrypt_cbc::<aes::Aes128>(phrase, vector),
                "AES-192-CBC" => self.decrypt_cbc::<aes::Aes192>(phrase, vector),
                "AES-256-CBC" => self.decrypt_cbc::<aes::Aes256>(phrase, vector),
                other => bail!(unsupported(other)),
            },
        };
        Ok(plain.and_then(|der| der.try_into().ok()))
    }

    /// The key is a chain of MD5 digests of the pass phrase and the vector's first eight bytes.
    fn decrypt_cbc<C: BlockCipherDecrypt + KeyInit>(&self, phrase: &str, vector: &[u8]) -> Option<Vec<u8>> {
        let mut key: Vec<u8> = Vec::new();
        while key.len() < C::key_size() {
            let last = &key[key.len().saturating_sub(16)..];
            key.extend(Md5::new().chain_update(last).chain_update(phrase).chain_update(vector.get(..8)?).finalize());
        }
        let cipher = cbc::Decryptor::<C>::new_from_slices(&key[..C::key_size()], vector).ok()?;
        cipher.decrypt_padded_vec::<Pkcs7>(&self.content).ok()
    }
}
