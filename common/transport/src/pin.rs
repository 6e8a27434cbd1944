//! Certificates that no CA vouches for. A client knows one by the digest of its public key.

use std::fmt;
use std::io::Write;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::Context;
use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, DigitallySignedStruct, OtherError, SignatureScheme};

/// Written as curl's `--pinnedpubkey` takes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pin([u8; 32]);

impl Pin {
    pub fn of(certificate: &CertificateDer) -> Option<Pin> {
        let key = webpki::EndEntityCert::try_from(certificate).ok()?.subject_public_key_info();
        digest(&SHA256, &key).as_ref().try_into().ok().map(Pin)
    }
}

impl fmt::Display for Pin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "sha256//{}", STANDARD.encode(self.0))
    }
}

impl FromStr for Pin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Pin, Self::Err> {
        let bytes = text.trim().strip_prefix("sha256//").and_then(|digits| STANDARD.decode(digits).ok());
        bytes.and_then(|bytes| bytes.try_into().ok()).map(Pin).ok_or("a pin is sha256// and 44 characters of Base64")
    }
}

/// Makes a key and a certificate for it, both in one file, unless that exists.
pub fn ensure_self_signed(path: &Path) -> anyhow::Result<()> {
    let make = || {
        let made = rcgen::generate_simple_self_signed([crate::host_name(), "localhost".into()])?;
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
        write!(file, "{}{}", made.cert.pem(), made.signing_key.serialize_pem())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        anyhow::Ok(())
    };
    if path.exists() { Ok(()) } else { make().with_context(|| format!("cannot make {}", path.display())) }
}

pub fn read_chain(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let chain = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let chain = chain.with_context(|| format!("cannot read the certificate {}", path.display()))?;
    anyhow::ensure!(!chain.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(chain)
}

/// A server's certificate and its key, checked against each other.
pub fn read_host_key(certificate: &Path, key: &Path) -> anyhow::Result<Arc<CertifiedKey>> {
    let chain = read_chain(certificate)?;
    let secret = PrivateKeyDer::from_pem_file(key)
        .with_context(|| format!("cannot read an unencrypted key from {}", key.display()))?;
    let pair = CertifiedKey::from_der(chain, secret, &rustls::crypto::aws_lc_rs::default_provider());
    pair.map(Arc::new).with_context(|| format!("cannot use {} with {}", certificate.display(), key.display()))
}

/// Accepts one key, under any name and at any date.
#[derive(Debug)]
pub(crate) struct Pinned(pub Pin, pub WebPkiSupportedAlgorithms);

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if Pin::of(certificate) == Some(self.0) {
            return Ok(ServerCertVerified::assertion());
        }
        let problem = std::io::Error::other("the server's key is not the pinned one");
        Err(CertificateError::Other(OtherError(Arc::new(problem))).into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls12_signature(message, certificate, signed, &self.1)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls13_signature(message, certificate, signed, &self.1)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.1.supported_schemes()
    }
}
