//! Dials out. HTTPS goes through `HTTPS_PROXY`; plain HTTP goes to loopback alone, and through no proxy.

use std::env;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
pub use reqwest::{RequestBuilder, StatusCode, Url};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore};

use crate::Refusal;
use crate::pin::{Pin, Pinned};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// Shorter than a listener's patience with an idle connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(20);

/// A credential that is ready to be shown.
#[derive(Clone)]
pub enum ClientCredential {
    Nothing,
    Token(String),
    Certificate(Arc<CertifiedKey>),
}

#[derive(Debug)]
pub enum Failure {
    /// No whole answer came, so the request may or may not have taken effect.
    Unreachable(String),
    /// The server is not the one that we know, so nothing was sent.
    Untrusted(String),
    Refused(Refusal),
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (Failure::Unreachable(message) | Failure::Untrusted(message) | Failure::Refused(Refusal { message, .. })) =
            self;
        f.write_str(message)
    }
}

impl std::error::Error for Failure {}

/// Without a scheme, it is plain HTTP.
pub fn parse_url(text: &str) -> anyhow::Result<Url> {
    let full = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
    let is_web = |url: &Url| url.has_host() && matches!(url.scheme(), "http" | "https");
    full.parse().ok().filter(is_web).with_context(|| format!("{text:?} is not an http(s) address"))
}

pub fn loopback_addresses(url: &Url) -> anyhow::Result<Vec<SocketAddr>> {
    let addresses = url.socket_addrs(|| None).with_context(|| format!("cannot find {url}"))?;
    let is_local = addresses.iter().all(|address| address.ip().is_loopback());
    anyhow::ensure!(
        is_local,
        "{url} is not on loopback, and plain HTTP could be read or changed on the way: use https"
    );
    Ok(addresses)
}

/// The grid's CAs and the system's.
fn roots() -> RootCertStore {
    let named = env::var_os("X509_CERT_DIR").filter(|value| !value.is_empty()).map(PathBuf::from);
    let own = || Some(env::home_dir()?.join(".globus/certificates")).filter(|folder| folder.is_dir());
    let folder = named.or_else(own).unwrap_or_else(|| "/etc/grid-security/certificates".into());
    let files = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let grid = files
        .filter(|path| path.extension().is_some_and(|ending| ending == "0"))
        .filter_map(|path| CertificateDer::from_pem_file(path).ok());
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(grid.chain(rustls_native_certs::load_native_certs().certs));
    roots
}

fn tls_config(url: &Url, pin: Option<Pin>, proof: &ClientCredential) -> anyhow::Result<ClientConfig> {
    let provider = aws_lc_rs::default_provider();
    let algorithms = provider.signature_verification_algorithms;
    let builder = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
    let builder = match pin {
        Some(pin) => builder.dangerous().with_custom_certificate_verifier(Arc::new(Pinned(pin, algorithms))),
        None if url.scheme() == "https" => builder.with_root_certificates(roots()),
        None => builder.with_root_certificates(RootCertStore::empty()),
    };
    Ok(match proof {
        // rustls's usual way parses the certificate, and refuses a proxy.
        ClientCredential::Certificate(key) => {
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key.clone())))
        }
        ClientCredential::Nothing | ClientCredential::Token(_) => builder.with_no_client_auth(),
    })
}

/// One server, and who we are to it. It follows no redirect.
#[derive(Clone)]
pub struct Client {
    url: Url,
    http: reqwest::Client,
    token: Option<String>,
}

impl Client {
    pub fn new(url: &Url, pin: Option<Pin>, proof: ClientCredential) -> anyhow::Result<Client> {
        let builder = reqwest::Client::builder()
            .user_agent(concat!("gridscope/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .no_gzip()
            .use_preconfigured_tls(tls_config(url, pin, &proof)?)
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT);
        let builder = if url.scheme() == "https" {
            builder
        } else {
            anyhow::ensure!(pin.is_none(), "a pin needs an https address, not {url}");
            builder.no_proxy().resolve_to_addrs(url.host_str().unwrap_or_default(), &loopback_addresses(url)?)
        };
        let token = if let ClientCredential::Token(token) = proof { Some(token) } else { None };
        let is_printable = token.iter().flat_map(|token| token.bytes()).all(|byte| byte.is_ascii_graphic());
        anyhow::ensure!(is_printable, "the token has a space, a line break or another character that no token has");
        Ok(Client { url: url.clone(), http: builder.build()?, token })
    }

    /// `route` is taken below the server's address.
    pub fn post(&self, route: &str) -> RequestBuilder {
        let mut url = self.url.clone();
        url.set_path(&format!("{}/{route}", self.url.path().trim_end_matches('/').trim_end_matches("/graphql")));
        self.authorized(self.http.post(url))
    }

    pub fn post_form(&self, fields: &[(&str, &str)]) -> RequestBuilder {
        self.authorized(self.http.post(self.url.clone()).form(fields))
    }

    pub fn post_json(&self, body: &serde_json::Value) -> RequestBuilder {
        let request = self.http.post(self.url.clone()).header("content-type", "application/json");
        self.authorized(request.body(body.to_string()))
    }

    /// Fetches the address itself.
    pub fn get(&self) -> RequestBuilder {
        self.authorized(self.http.get(self.url.clone()))
    }

    fn authorized(&self, request: RequestBuilder) -> RequestBuilder {
        self.token.iter().fold(request, RequestBuilder::bearer_auth)
    }

    /// Returns the body of a successful answer.
    pub async fn send(&self, request: RequestBuilder, time: Duration, most_bytes: usize) -> Result<Vec<u8>, Failure> {
        let exchange = async {
            let mut response = request.timeout(time).send().await?;
            let mut body = Vec::new();
            while let Some(chunk) = response.chunk().await? {
                body.extend(chunk);
                if body.len() > most_bytes {
                    return Err(anyhow!("the answer is larger than {most_bytes} bytes"));
                }
            }
            Ok((response, body))
        };
        let (response, body) = exchange.await.map_err(|error| self.explain(&error))?;
        if response.status().is_success() {
            return Ok(body);
        }
        let wait = response.headers().get("retry-after").and_then(|value| retry_after(value.to_str().ok()?));
        Err(Failure::Refused(Refusal::of_answer(response.status(), wait, &body)))
    }

    fn explain(&self, error: &anyhow::Error) -> Failure {
        let cause = error.root_cause().to_string();
        let failure =
            if cause.contains("invalid peer certificate") { Failure::Untrusted } else { Failure::Unreachable };
        let cause = match &cause {
            _ if cause.contains("not the pinned one") => "its key is not the pinned one; ask its admin for the pin",
            _ if cause.contains("UnknownIssuer") => {
                "its certificate is not trusted; put its CA in X509_CERT_DIR, or give its pin"
            }
            _ if cause.contains("InvalidContentType") => "it does not speak HTTPS",
            _ if cause.contains("invalid HTTP version") => "it does not speak plain HTTP; try https://",
            _ => &cause,
        };
        failure(format!("cannot reach {}: {cause}", self.url.as_str().trim_end_matches('/')))
    }
}

/// Seconds, or a date.
fn retry_after(value: &str) -> Option<Duration> {
    let until_date = || httpdate::parse_http_date(value).ok()?.duration_since(std::time::SystemTime::now()).ok();
    value.trim().parse().ok().map(Duration::from_secs).or_else(until_date)
}
