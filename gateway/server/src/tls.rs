//! HTTPS, with client certificates that may be grid proxies.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use gridscope_auth::grid::Verifier;
use gridscope_auth::{Settings, grid};
use gridscope_transport::listener;
use gridscope_transport::pin::{Pin, read_host_key};
use parking_lot::{Mutex, RwLock};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::pki_types::{CertificateDer, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

const RELOAD_INTERVAL: Duration = Duration::from_secs(2);

/// The gateway's own certificate and key. They can be renewed while the gateway runs.
#[derive(Debug)]
struct HostKey {
    certificate_file: PathBuf,
    key_file: PathBuf,
    /// The stamp of the two files when they were last read, whether that succeeded or not.
    stamp: Mutex<String>,
    current: RwLock<Arc<CertifiedKey>>,
}

impl HostKey {
    fn load(certificate_file: PathBuf, key_file: PathBuf) -> anyhow::Result<HostKey> {
        let stamp = gridscope_auth::stamp([certificate_file.clone(), key_file.clone()]);
        let current = read_host_key(&certificate_file, &key_file)?;
        Ok(HostKey { certificate_file, key_file, stamp: Mutex::new(stamp), current: RwLock::new(current) })
    }

    /// Reads the files again if they have changed. While only one file has been replaced, the certificate and the key
    /// do not match, and the old pair stays in use.
    fn reload(&self) {
        let stamp = gridscope_auth::stamp([self.certificate_file.clone(), self.key_file.clone()]);
        let mut last_stamp = self.stamp.lock();
        if stamp == *last_stamp {
            return;
        }
        *last_stamp = stamp;
        match read_host_key(&self.certificate_file, &self.key_file) {
            Ok(renewed) => {
                *self.current.write() = renewed;
                tracing::info!("read the new host certificate");
            }
            Err(problem) => tracing::warn!("{problem:#}; keeping the old one"),
        }
    }
}

impl ResolvesServerCert for HostKey {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        Some(self.current.read().clone())
    }
}

/// Checks only that the client has the key of its first certificate. The chain is verified with each request.
#[derive(Debug)]
struct KeyPossessionVerifier {
    algorithms: WebPkiSupportedAlgorithms,
}

fn public_key(certificate: &CertificateDer) -> Result<SubjectPublicKeyInfoDer<'static>, rustls::Error> {
    let key = grid::public_key(certificate).ok_or(CertificateError::BadEncoding)?;
    Ok(key.into())
}

impl ClientCertVerifier for KeyPossessionVerifier {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    /// Names no CAs, because the names of all of IGTF's CAs would add 7 kB to each handshake.
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let public_key = public_key(certificate)?;
        let key = webpki::RawPublicKeyEntity::try_from(&public_key).map_err(|_| CertificateError::BadEncoding)?;
        let of_scheme = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        for algorithm in of_scheme.flat_map(|(_, algorithms)| *algorithms) {
            if key.verify_signature(*algorithm, message, signed.signature()).is_ok() {
                return Ok(HandshakeSignatureValid::assertion());
            }
        }
        Err(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let public_key = public_key(certificate)?;
        rustls::crypto::verify_tls13_signature_with_raw_key(message, &public_key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// The gateway's TLS setup.
pub struct Tls {
    config: Arc<ServerConfig>,
    host_key: Arc<HostKey>,
    /// Verifies clients' certificate chains.
    pub verifier: Arc<Verifier>,
}

impl Tls {
    pub fn new(certificate_file: PathBuf, key_file: PathBuf, settings: &Settings) -> anyhow::Result<Tls> {
        let host_key = Arc::new(HostKey::load(certificate_file, key_file)?);
        let provider = aws_lc_rs::default_provider();
        let client_verifier = KeyPossessionVerifier { algorithms: provider.signature_verification_algorithms };
        let config = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(Arc::new(client_verifier))
            .with_cert_resolver(host_key.clone());
        Ok(Tls { config: Arc::new(config), host_key, verifier: Arc::new(Verifier::new(settings)) })
    }

    /// Returns the pin of the gateway's certificate.
    pub fn pin(&self) -> Option<Pin> {
        Pin::from_certificate(self.host_key.current.read().cert.first()?)
    }

    /// Serves until `stop` is cancelled. Meanwhile, reloads the host's key and the trust files when they change.
    pub async fn serve(self, socket: TcpListener, router: Router, stop: CancellationToken) {
        tokio::select! {
            () = listener::serve(socket, Some(self.config.clone()), router, stop) => {}
            () = self.reload_forever() => {}
        }
    }

    async fn reload_forever(&self) {
        loop {
            tokio::time::sleep(RELOAD_INTERVAL).await;
            let host_key = self.host_key.clone();
            let verifier = self.verifier.clone();
            let reload = move || {
                host_key.reload();
                verifier.reload();
            };
            _ = tokio::task::spawn_blocking(reload).await;
        }
    }
}
