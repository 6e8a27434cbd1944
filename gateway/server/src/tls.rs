//! HTTPS, with client certificates that may be grid proxies.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use gridscope_auth::grid::Verifier;
use gridscope_auth::{Settings, grid};
use gridscope_transport::listener;
use gridscope_transport::pin::{Pin, read_host_key};
use parking_lot::RwLock;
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

/// The gateway's own certificate, which is renewed while it runs.
#[derive(Debug)]
struct HostKey {
    files: [PathBuf; 2],
    /// With the stamp of the files when they were last tried.
    current: RwLock<(String, Arc<CertifiedKey>)>,
}

impl HostKey {
    /// A pair that is half replaced does not match, and the old one stays in use.
    fn reload(&self) {
        let stamp = gridscope_auth::stamp(self.files.clone());
        let (known, old) = self.current.read().clone();
        if stamp != known {
            let fresh = read_host_key(&self.files[0], &self.files[1])
                .inspect(|_| tracing::info!("read the new host certificate"));
            let fresh = fresh.inspect_err(|problem| tracing::warn!("{problem:#}; keeping the old one"));
            *self.current.write() = (stamp, fresh.unwrap_or(old));
        }
    }
}

impl ResolvesServerCert for HostKey {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        Some(self.current.read().1.clone())
    }
}

/// Proves only that the client has the key of its first certificate. The chain is judged with each request.
#[derive(Debug)]
struct KeyPossession(WebPkiSupportedAlgorithms);

fn public_key(certificate: &CertificateDer) -> Result<SubjectPublicKeyInfoDer<'static>, rustls::Error> {
    Ok(grid::public_key(certificate).ok_or(CertificateError::BadEncoding)?.into())
}

impl ClientCertVerifier for KeyPossession {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    /// Naming all of IGTF's CAs would add 7 kB to each handshake.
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
        let mut algorithms = self
            .0
            .mapping
            .iter()
            .filter(|(scheme, _)| *scheme == signed.scheme)
            .flat_map(|(_, algorithms)| *algorithms);
        let is_proven =
            algorithms.any(|algorithm| key.verify_signature(*algorithm, message, signed.signature()).is_ok());
        is_proven.then(HandshakeSignatureValid::assertion).ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls13_signature_with_raw_key(message, &public_key(certificate)?, signed, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}

pub struct Tls {
    config: Arc<ServerConfig>,
    host_key: Arc<HostKey>,
    pub verifier: Arc<Verifier>,
}

impl Tls {
    pub fn new(certificate: PathBuf, key: PathBuf, settings: &Settings) -> anyhow::Result<Tls> {
        let files = [certificate, key];
        let current = RwLock::new((gridscope_auth::stamp(files.clone()), read_host_key(&files[0], &files[1])?));
        let host_key = Arc::new(HostKey { current, files });
        let provider = aws_lc_rs::default_provider();
        let possession = Arc::new(KeyPossession(provider.signature_verification_algorithms));
        let config = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(possession)
            .with_cert_resolver(host_key.clone());
        Ok(Tls { config: config.into(), host_key, verifier: Verifier::new(settings).into() })
    }

    pub fn pin(&self) -> Option<Pin> {
        Pin::from_certificate(self.host_key.current.read().1.cert.first()?)
    }

    /// Serves, and follows the certificate files meanwhile.
    pub async fn serve(self, port: TcpListener, routes: Router, stop: CancellationToken) {
        let reload = async {
            loop {
                tokio::time::sleep(RELOAD_INTERVAL).await;
                let (host_key, verifier) = (self.host_key.clone(), self.verifier.clone());
                _ = tokio::task::spawn_blocking(move || (host_key.reload(), verifier.reload())).await;
            }
        };
        tokio::select! {
            () = listener::serve(port, Some(self.config.clone()), routes, stop) => {}
            () = reload => {}
        }
    }
}
