//! HTTPS, with client certificates that may be grid proxies.

use std::path::PathBuf;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use axum::Router;
use gridscope_auth::grid::{self, Refusal, Verifier};
use gridscope_auth::{Identity, Settings};
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, SignatureScheme};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;

const RELOAD_INTERVAL: Duration = Duration::from_secs(2);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// For a request's headers, and so also for an idle connection.
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);
const MOST_CONNECTIONS: usize = 900;

/// The gateway's own certificate, which is renewed while it runs.
#[derive(Debug)]
struct HostKey {
    files: [PathBuf; 2],
    /// With the stamp of the files when they were last tried.
    current: RwLock<(String, Arc<CertifiedKey>)>,
}

impl HostKey {
    fn read([certificate, key]: &[PathBuf; 2]) -> Result<Arc<CertifiedKey>, String> {
        let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let chain = chain.map_err(|error| format!("cannot read the certificate {}: {error}", certificate.display()))?;
        let secret = PrivateKeyDer::from_pem_file(key)
            .map_err(|error| format!("cannot read an unencrypted key from {}: {error}", key.display()))?;
        let pair = CertifiedKey::from_der(chain, secret, &aws_lc_rs::default_provider());
        pair.map(Arc::new)
            .map_err(|error| format!("cannot use {} with {}: {error}", certificate.display(), key.display()))
    }

    /// A pair that is half replaced does not match, and the old one stays in use.
    fn reload(&self) {
        let stamp = gridscope_auth::stamp(self.files.clone());
        let (known, old) = self.current.read().unwrap_or_else(PoisonError::into_inner).clone();
        if stamp != known {
            let fresh = HostKey::read(&self.files).inspect(|_| tracing::info!("read the new host certificate"));
            let fresh = fresh.inspect_err(|problem| tracing::warn!("{problem}; keeping the old one"));
            *self.current.write().unwrap_or_else(PoisonError::into_inner) = (stamp, fresh.unwrap_or(old));
        }
    }
}

impl ResolvesServerCert for HostKey {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        Some(self.current.read().unwrap_or_else(PoisonError::into_inner).1.clone())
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
    acceptor: TlsAcceptor,
    host_key: Arc<HostKey>,
    verifier: Verifier,
    settings: Settings,
}

/// The chain of a client that has proved its key. Each request of the connection carries it.
#[derive(Clone)]
pub(crate) struct ClientChain(Arc<Tls>, Arc<[CertificateDer<'static>]>);

impl ClientChain {
    pub fn identify(&self) -> Result<Identity, Refusal> {
        let ClientChain(tls, chain) = self;
        Ok(tls.settings.identify(&*tokio::task::block_in_place(|| tls.verifier.verify(chain, crate::now()))?))
    }
}

impl Tls {
    pub fn new(certificate: PathBuf, key: PathBuf, settings: &Settings) -> Result<Arc<Tls>, String> {
        let files = [certificate, key];
        let host_key = Arc::new(HostKey {
            current: RwLock::new((gridscope_auth::stamp(files.clone()), HostKey::read(&files)?)),
            files,
        });
        let provider = aws_lc_rs::default_provider();
        let possession = Arc::new(KeyPossession(provider.signature_verification_algorithms));
        let builder =
            rustls::ServerConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
        let config = builder
            .map_err(|error| error.to_string())?
            .with_client_cert_verifier(possession)
            .with_cert_resolver(host_key.clone());
        Ok(Arc::new(Tls {
            acceptor: Arc::new(config).into(),
            host_key,
            verifier: Verifier::new(settings),
            settings: settings.clone(),
        }))
    }

    /// Serves, and follows the certificate files, until the future is dropped.
    pub async fn serve(self: Arc<Self>, listener: TcpListener, routes: Router) {
        let reload = async {
            loop {
                tokio::time::sleep(RELOAD_INTERVAL).await;
                let tls = self.clone();
                _ = tokio::task::spawn_blocking(move || (tls.host_key.reload(), tls.verifier.reload())).await;
            }
        };
        let places = Arc::new(Semaphore::new(MOST_CONNECTIONS));
        let accept = async {
            while let Ok(place) = places.clone().acquire_owned().await {
                match listener.accept().await {
                    Ok((stream, _)) => {
                        let connection = self.clone().connection(stream, routes.clone());
                        tokio::spawn(async move { (connection.await, place) });
                    }
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a connection");
                        tokio::time::sleep(Duration::from_secs(1)).await;
                    }
                }
            }
        };
        tokio::join!(reload, accept);
    }

    async fn connection(self: Arc<Self>, stream: TcpStream, routes: Router) {
        _ = stream.set_nodelay(true);
        let Ok(Ok(stream)) = tokio::time::timeout(HANDSHAKE_TIMEOUT, self.acceptor.accept(stream)).await else {
            return;
        };
        let chain = stream.get_ref().1.peer_certificates().map(|chain| ClientChain(self.clone(), chain.into()));
        let routes = TowerToHyperService::new(routes);
        let service = service_fn(|mut request: hyper::Request<hyper::body::Incoming>| {
            chain.clone().map(|chain| request.extensions_mut().insert(chain));
            routes.call(request)
        });
        let mut http = hyper::server::conn::http1::Builder::new();
        _ = http
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .serve_connection(TokioIo::new(stream), service)
            .await;
    }
}
