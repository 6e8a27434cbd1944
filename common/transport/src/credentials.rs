//! Finds a client's token or certificate in the places where grid tools keep them.

use std::env;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use gridscope_runtime::text;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use crate::client::ClientCredential;
use crate::pin::read_chain;

const MAX_TOKEN_FILE_BYTES: u64 = 64 << 10;

/// A token, or the files of a certificate that has not been loaded yet.
#[derive(Clone)]
pub enum CredentialSource {
    Token(String),
    /// For a proxy certificate or a PKCS#12 file, `chain` and `key` are the same file.
    Certificate {
        chain: PathBuf,
        key: PathBuf,
    },
}

impl CredentialSource {
    /// Reads a token from a file. An empty file is an error.
    pub fn from_token_file(path: &Path) -> anyhow::Result<CredentialSource> {
        let token = read_token(path)?;
        anyhow::ensure!(!token.is_empty(), "the token file {} is empty", path.display());
        Ok(CredentialSource::Token(token))
    }

    /// Returns the credential for a file that holds both a certificate and its key.
    fn from_combined_file(path: PathBuf) -> CredentialSource {
        CredentialSource::Certificate { chain: path.clone(), key: path }
    }

    /// Returns whether this is a certificate whose key cannot be read as plain PEM, usually because it needs a pass
    /// phrase.
    pub fn is_locked(&self) -> bool {
        matches!(self, CredentialSource::Certificate { key, .. } if read_unencrypted_key(key).is_err())
    }

    /// Loads the credential for use by a client. A certificate's key must be unencrypted.
    pub fn load(&self) -> anyhow::Result<ClientCredential> {
        match self {
            CredentialSource::Token(token) => Ok(ClientCredential::Token(token.clone())),
            CredentialSource::Certificate { chain, key } => {
                certificate_credential(read_chain(chain)?, read_unencrypted_key(key)?, key)
            }
        }
    }
}

/// Reads a token file, without the white space around the token.
pub fn read_token(path: &Path) -> anyhow::Result<String> {
    let content = File::open(path)
        .and_then(|file| std::io::read_to_string(text::utf8_reader(file).take(MAX_TOKEN_FILE_BYTES)))
        .with_context(|| format!("cannot read the token file {}", path.display()))?;
    Ok(content.trim().into())
}

fn read_unencrypted_key(path: &Path) -> anyhow::Result<PrivateKeyDer<'static>> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read the key {}", path.display()))?;
    // OpenSSL's traditional format marks an encrypted key only by this header.
    let is_encrypted = text::decode(&bytes).contains("DEK-Info:");
    match PrivateKeyDer::from_pem_slice(&bytes) {
        Ok(key) if !is_encrypted => Ok(key),
        _ => anyhow::bail!("{} holds no unencrypted PEM key", path.display()),
    }
}

/// Builds a client credential from a certificate chain and its key, and checks that the two belong together.
///
/// `chain` must not be empty. `key_file` is used only in error messages.
pub fn certificate_credential(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
    key_file: &Path,
) -> anyhow::Result<ClientCredential> {
    let signing_key = aws_lc_rs::default_provider().key_provider.load_private_key(key).with_context(|| {
        format!("the key in {} cannot be used; an RSA key needs 2048 bits or more", key_file.display())
    })?;
    if let Ok((_, certificate)) = x509_parser::parse_x509_certificate(&chain[0])
        && let Some(public_key) = signing_key.public_key()
    {
        let is_match = certificate.public_key().raw == public_key.as_ref();
        anyhow::ensure!(is_match, "the key in {} is not the certificate's", key_file.display());
    }
    Ok(ClientCredential::Certificate(Arc::new(CertifiedKey::new(chain, signing_key))))
}

/// Returns the path in an environment variable. An empty variable counts as unset.
fn path_from_env(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Returns `path` if it is a file that belongs to the current user.
///
/// Anyone can write to /tmp, so a file in a default location counts only if it passes this check.
fn file_owned_by_user(path: PathBuf) -> Option<PathBuf> {
    let metadata = path.metadata().ok()?;
    (metadata.is_file() && metadata.uid() == rustix::process::geteuid().as_raw()).then_some(path)
}

/// Returns the token in `BEARER_TOKEN`, or else the token in the file that `BEARER_TOKEN_FILE` names.
fn token_from_env() -> anyhow::Result<Option<String>> {
    if let Ok(token) = env::var("BEARER_TOKEN")
        && !token.trim().is_empty()
    {
        return Ok(Some(token.trim().to_owned()));
    }
    let Some(path) = path_from_env("BEARER_TOKEN_FILE") else { return Ok(None) };
    let token = read_token(&path)?;
    Ok((!token.is_empty()).then_some(token))
}

/// Whether `BEARER_TOKEN` or `BEARER_TOKEN_FILE` is set.
pub fn is_token_in_environment() -> bool {
    ["BEARER_TOKEN", "BEARER_TOKEN_FILE"].into_iter().any(|name| path_from_env(name).is_some())
}

/// Returns the token that the environment names, or else the proxy certificate in `X509_USER_PROXY`.
fn token_or_proxy_from_env(with_certificates: bool) -> anyhow::Result<Option<CredentialSource>> {
    if let Some(token) = token_from_env()? {
        return Ok(Some(CredentialSource::Token(token)));
    }
    if !with_certificates {
        return Ok(None);
    }
    Ok(path_from_env("X509_USER_PROXY").map(CredentialSource::from_combined_file))
}

/// Returns the certificate in `X509_USER_CERT`.
///
/// The key is in `X509_USER_KEY`, or else in a `userkey.pem` next to a `usercert.pem`, or else in the same file.
fn certificate_from_env() -> Option<CredentialSource> {
    let chain = path_from_env("X509_USER_CERT")?;
    let key = path_from_env("X509_USER_KEY").unwrap_or_else(|| {
        let sibling = chain.with_file_name("userkey.pem");
        if chain.ends_with("usercert.pem") && sibling.exists() { sibling } else { chain.clone() }
    });
    Some(CredentialSource::Certificate { chain, key })
}

/// Returns the token in the file `bt_uUID`, in `XDG_RUNTIME_DIR` or else in /tmp.
fn token_in_default_location(uid: u32) -> Option<CredentialSource> {
    let mut folders = path_from_env("XDG_RUNTIME_DIR").into_iter().chain([PathBuf::from("/tmp")]);
    folders.find_map(|folder| {
        let file = file_owned_by_user(folder.join(format!("bt_u{uid}")))?;
        CredentialSource::from_token_file(&file).ok()
    })
}

/// Returns the user's certificate in `~/.globus`: a pair of PEM files, or else a PKCS#12 file.
fn certificate_in_home() -> Option<CredentialSource> {
    let folder = env::home_dir()?.join(".globus");
    if let Some(chain) = file_owned_by_user(folder.join("usercert.pem"))
        && let Some(key) = file_owned_by_user(folder.join("userkey.pem"))
    {
        return Some(CredentialSource::Certificate { chain, key });
    }
    file_owned_by_user(folder.join("usercred.p12")).map(CredentialSource::from_combined_file)
}

fn host_certificate() -> Option<CredentialSource> {
    let folder = Path::new("/etc/grid-security");
    let chain = folder.join("hostcert.pem");
    chain.exists().then(|| CredentialSource::Certificate { chain, key: folder.join("hostkey.pem") })
}

/// Finds the credentials that a person might present, the most likely first. Keys that need a pass phrase come last.
pub fn discover_for_person(with_certificates: bool) -> anyhow::Result<Vec<CredentialSource>> {
    if let Some(credential) = token_or_proxy_from_env(with_certificates)? {
        return Ok(vec![credential]);
    }
    let uid = rustix::process::geteuid().as_raw();
    let token = token_in_default_location(uid);
    if !with_certificates {
        return Ok(token.into_iter().collect());
    }
    let proxy = file_owned_by_user(format!("/tmp/x509up_u{uid}").into()).map(CredentialSource::from_combined_file);
    let candidates = match certificate_from_env() {
        Some(certificate) => [Some(certificate), proxy, token],
        None => [proxy, token, certificate_in_home()],
    };
    let mut credentials: Vec<CredentialSource> = candidates.into_iter().flatten().collect();
    credentials.sort_by_cached_key(CredentialSource::is_locked);
    Ok(credentials)
}

/// Finds an agent's credential: one that the environment names, or else the host certificate.
///
/// The default locations are not searched, so that an agent never uses a person's proxy or token by accident.
pub fn discover_for_agent(with_certificates: bool) -> anyhow::Result<CredentialSource> {
    let mut credential = token_or_proxy_from_env(with_certificates)?;
    if credential.is_none() && with_certificates {
        credential = certificate_from_env().or_else(host_certificate);
    }
    credential.context(
        "the agent has no credential: set BEARER_TOKEN or --token-file to what `gridscope invite` printed, or for \
         https set X509_USER_CERT and X509_USER_KEY",
    )
}
