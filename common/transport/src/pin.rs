//! Certificate pinning: a client recognises a server by the digest of its public key, and needs no CA.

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

/// The SHA-256 digest of a public key. As text, it has the form that curl's `--pinnedpubkey` takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pin([u8; 32]);

impl Pin {
    /// Returns the pin of a certificate's key, or `None` if the certificate cannot be parsed.
    pub fn from_certificate(certificate: &CertificateDer) -> Option<Pin> {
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
        let bytes = text.trim().strip_prefix("sha256//").and_then(|encoded| STANDARD.decode(encoded).ok());
        bytes.and_then(|bytes| bytes.try_into().ok()).map(Pin).ok_or("a pin is sha256// and 44 characters of Base64")
    }
}

/// Writes a new self-signed certificate and its key to `path`, unless the file exists.
pub fn ensure_self_signed(path: &Path) -> anyhow::Result<()> {
    if path.exists() {
        return Ok(());
    }
    write_self_signed(path).with_context(|| format!("cannot make {}", path.display()))
}

fn write_self_signed(path: &Path) -> anyhow::Result<()> {
    let generated = rcgen::generate_simple_self_signed([crate::host_name(), "localhost".into()])?;
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
    write!(file, "{}{}", generated.cert.pem(), generated.signing_key.serialize_pem())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

/// Reads all certificates in a PEM file. A file without any is an error.
pub fn read_chain(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let chain = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let chain = chain.with_context(|| format!("cannot read the certificate {}", path.display()))?;
    anyhow::ensure!(!chain.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(chain)
}

/// Reads a server's certificate chain and its key, and checks that the two belong together.
pub fn read_host_key(certificate: &Path, key: &Path) -> anyhow::Result<Arc<CertifiedKey>> {
    let chain = read_chain(certificate)?;
    let private_key = PrivateKeyDer::from_pem_file(key)
        .with_context(|| format!("cannot read an unencrypted key from {}", key.display()))?;
    let pair = CertifiedKey::from_der(chain, private_key, &rustls::crypto::aws_lc_rs::default_provider());
    pair.map(Arc::new).with_context(|| format!("cannot use {} with {}", certificate.display(), key.display()))
}

/// Accepts any server certificate that has the pinned key. The certificate's names and dates are ignored.
#[derive(Debug)]
pub(crate) struct PinVerifier {
    pub pin: Pin,
    pub algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for PinVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        _intermediates: &[CertificateDer],
        _server_name: &ServerName,
        _ocsp_response: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if Pin::from_certificate(certificate) == Some(self.pin) {
            return Ok(ServerCertVerified::assertion());
        }
        let problem = std::io::Error::other("the server's key is not the pinned one");
        Err(CertificateError::Other(OtherError(Arc::new(problem))).into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
