//! A client's credentials and trusted CAs, from where grid tools keep them.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore};

pub enum Credential {
    Token(String),
    /// A proxy has both in one file.
    Certificate {
        chain: PathBuf,
        key: PathBuf,
    },
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Anyone can write to /tmp, so a file that is only found there has to be the caller's own.
fn own_file(path: PathBuf) -> Option<PathBuf> {
    use std::os::unix::fs::MetadataExt;
    path.metadata().is_ok_and(|file| file.uid() == rustix::process::geteuid().as_raw()).then_some(path)
}

/// What the environment names, a token first, and otherwise the default proxy.
pub fn find() -> anyhow::Result<Option<Credential>> {
    if let Some(token) = env::var("BEARER_TOKEN").ok().filter(|token| !token.trim().is_empty()) {
        return Ok(Some(Credential::Token(token.trim().into())));
    }
    if let Some(path) = variable("BEARER_TOKEN_FILE") {
        let token = std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        if !token.trim().is_empty() {
            return Ok(Some(Credential::Token(token.trim().into())));
        }
    }
    let proxy = |path: PathBuf| Credential::Certificate { chain: path.clone(), key: path };
    let pair = || {
        variable("X509_USER_CERT")
            .zip(variable("X509_USER_KEY"))
            .map(|(chain, key)| Credential::Certificate { chain, key })
    };
    let default = || own_file(format!("/tmp/x509up_u{}", rustix::process::geteuid().as_raw()).into()).map(proxy);
    // People export the pair that they make their proxy from, and its key is encrypted.
    let is_usable = |pair: &Credential| matches!(pair, Credential::Certificate { key, .. } if PrivateKeyDer::from_pem_file(key).is_ok());
    Ok(variable("X509_USER_PROXY").map(proxy).or_else(|| pair().filter(is_usable)).or_else(default).or_else(pair))
}

/// The grid's CAs and the system's.
fn roots() -> RootCertStore {
    let own = || Some(env::home_dir()?.join(".globus/certificates")).filter(|folder| folder.is_dir());
    let folder = variable("X509_CERT_DIR").or_else(own).unwrap_or_else(|| "/etc/grid-security/certificates".into());
    let files = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let grid = files
        .filter(|path| path.extension().is_some_and(|ending| ending == "0"))
        .filter_map(|path| CertificateDer::from_pem_file(path).ok());
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(grid.chain(rustls_native_certs::load_native_certs().certs));
    roots
}

pub fn tls_config(credential: &Credential) -> anyhow::Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions()?.with_root_certificates(roots());
    Ok(match credential {
        Credential::Token(_) => builder.with_no_client_auth(),
        // rustls's usual way parses the certificate, and refuses a proxy.
        Credential::Certificate { chain, key } => {
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(certified_key(chain, key)?)))
        }
    })
}

fn certified_key(chain: &Path, key: &Path) -> anyhow::Result<CertifiedKey> {
    let certificates = CertificateDer::pem_file_iter(chain).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let certificates = certificates.with_context(|| format!("cannot read the certificate {}", chain.display()))?;
    anyhow::ensure!(!certificates.is_empty(), "{} holds no PEM certificate", chain.display());
    let unusable = || {
        format!(
            "{} has no key that is unencrypted and, if RSA, of 2048 bits or more: run voms-proxy-init",
            key.display()
        )
    };
    let secret = PrivateKeyDer::from_pem_file(key).with_context(unusable)?;
    Ok(CertifiedKey::new(
        certificates,
        aws_lc_rs::default_provider().key_provider.load_private_key(secret).with_context(unusable)?,
    ))
}
