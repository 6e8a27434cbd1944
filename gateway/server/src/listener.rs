//! Opens the gateway's public port, with or without TLS.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use clap::Args;
use gridscope_auth::{Authenticator, AuthenticatorParts, Directory, LdapSettings};
use gridscope_service::Gateway;
use gridscope_service::address::Address;
use gridscope_transport::client::Trust;
use gridscope_transport::{client, host_name, listener, pin};
use tokio::runtime::Handle;

use crate::admission::Admission;
use crate::issuer_client::IssuerClient;
use crate::routes::Assets;
use crate::server_task::ServerTask;
use crate::settings::Settings;
use crate::tls::Tls;
use crate::{notification_channels, routes};

/// The file in the data folder that holds the self-signed certificate and its key.
const SELF_SIGNED_FILE: &str = "self-signed.pem";

#[derive(Args)]
#[command(group = clap::ArgGroup::new("tls").args(["cert", "self_signed", "behind_tls_proxy"]))]
pub struct ListenOptions {
    /// The address to listen on. Without HTTPS or --behind-tls-proxy, it must be a loopback address. Port 0 picks a
    /// free port.
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8470", value_parser = listener::parse_address)]
    listen: SocketAddr,
    /// Serve HTTPS with this host certificate, in PEM. The gateway then accepts grid certificates and proxies.
    #[arg(long, value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,
    /// The unencrypted private key for --cert.
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
    /// Serve HTTPS with a self-signed certificate, which agents and clients verify by its public-key pin.
    #[arg(long)]
    self_signed: bool,
    /// Serve plain HTTP on any address, because a reverse proxy provides TLS. Clients can then authenticate only with
    /// tokens.
    #[arg(long)]
    behind_tls_proxy: bool,
}

/// The server on the public port. Dropping it stops the server.
pub struct PublicServer {
    _task: ServerTask,
    /// The URL of the address that the server listens on.
    pub bound_url: String,
    /// The address under which others reach the gateway.
    pub public_address: Address,
    pub admission: Arc<Admission>,
}

impl ListenOptions {
    /// Checks the options and the settings that go with them, before anything is created or opened.
    pub fn check(&self, settings: &Settings) -> anyhow::Result<()> {
        let has_tls = self.cert.is_some() || self.self_signed || self.behind_tls_proxy;
        ensure!(
            has_tls || self.listen.ip().is_loopback(),
            "plain HTTP is for loopback only: to listen on {}, give --cert and --key, --self-signed or --behind-tls-proxy",
            self.listen
        );
        if let (Some(certificate), Some(key)) = (&self.cert, &self.key) {
            pin::read_host_key(certificate, key)?;
        }
        if let Some(url) = &settings.server.url {
            let is_valid = url.contains("://") && client::parse_url(url).is_ok();
            ensure!(is_valid, "server.url must be like https://gateway.example.org:8470");
        }
        settings.auth.check().map_err(anyhow::Error::msg)
    }

    /// Returns the TLS setup, or `None` for plain HTTP. Creates the self-signed certificate if it is needed.
    fn tls(&self, folder: &Path, settings: &Settings) -> anyhow::Result<Option<Tls>> {
        if let (Some(certificate), Some(key)) = (&self.cert, &self.key) {
            return Tls::new(certificate.clone(), key.clone(), &settings.auth).map(Some);
        }
        if !self.self_signed {
            return Ok(None);
        }
        let file = folder.join(SELF_SIGNED_FILE);
        pin::ensure_self_signed(&file)?;
        Tls::new(file.clone(), file, &settings.auth).map(Some)
    }

    /// Starts serving. Also records the gateway's public address in the store, and gives the gateway its notifier.
    pub fn start(
        &self,
        gateway: &Arc<Gateway>,
        folder: &Path,
        settings: &Settings,
        assets: Assets,
    ) -> anyhow::Result<PublicServer> {
        let runtime = Handle::current();
        let tls = self.tls(folder, settings)?;
        let socket = runtime
            .block_on(listener::bind(self.listen))
            .context("the address is not available; choose another with --listen")?;
        let scheme = if tls.is_some() { "https" } else { "http" };
        let bound = socket.local_addr()?;
        let bound_url = format!("{scheme}://{bound}");

        let url = match &settings.server.url {
            Some(url) => url.trim_end_matches('/').to_owned(),
            None if bound.ip().is_unspecified() => format!("{scheme}://{}:{}", host_name(), bound.port()),
            None => bound_url.clone(),
        };
        let pin = if self.self_signed { tls.as_ref().and_then(Tls::pin) } else { None };
        let public_address = Address { url, pin: pin.map(|pin| pin.to_string()) };
        // A gateway with a full disk can still serve queries.
        if let Err(error) = runtime.block_on(public_address.save(gateway.store())) {
            tracing::warn!(%error, "cannot record the gateway's address");
        }

        let certificate_verifier = tls.as_ref().map(|tls| tls.verifier.clone());
        _ = gateway.notifier.set(notification_channels::notifier(&settings.notify, certificate_verifier.clone())?);
        let parts = AuthenticatorParts {
            store: gateway.shared_store(),
            http: Arc::new(IssuerClient),
            tokens: gateway.tokens.clone(),
            sessions: gateway.sessions.clone(),
            certificate_verifier,
            directory: settings.auth.ldap.as_ref().map(directory).transpose().context("auth.ldap")?,
        };
        let authenticator = Authenticator::start(&settings.auth, &public_address.url, parts)?;
        let admission = Arc::new(Admission::new(gateway.clone(), authenticator, &public_address.url, settings));
        let router = routes::public(admission.clone(), assets);
        let task = ServerTask::spawn(|stop| async move {
            match tls {
                Some(tls) => tls.serve(socket, router, stop).await,
                None => listener::serve(socket, None, router, stop).await,
            }
        });
        Ok(PublicServer { _task: task, bound_url, public_address, admission })
    }
}

fn directory(settings: &LdapSettings) -> anyhow::Result<Directory> {
    let trust = settings.ca_file.clone().map_or(Trust::KnownCas, Trust::CaFile);
    Directory::new(settings, client::anonymous_tls_config(&trust)?)
}
