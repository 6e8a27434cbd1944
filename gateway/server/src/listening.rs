//! Where and how a gateway listens.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use clap::Args;
use gridscope_service::Gateway;
use gridscope_service::address::Address;
use gridscope_transport::{client, host_name, listener, pin};
use tokio::runtime::Handle;

use crate::data_folder::Server;
use crate::entrance::Authenticator;
use crate::settings::Settings;
use crate::tls::Tls;
use crate::{Assets, http};

#[derive(Args)]
#[command(group = clap::ArgGroup::new("tls").args(["cert", "self_signed", "behind_tls_proxy"]))]
pub struct Listening {
    /// Without HTTPS, a loopback address. Port 0 takes a free port.
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8470", value_parser = listener::parse_address)]
    listen: SocketAddr,
    /// The host's certificate, in PEM. With it the gateway speaks HTTPS, and accepts grid certificates and proxies.
    #[arg(long, value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,
    /// That certificate's key, unencrypted.
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
    /// Speak HTTPS with a certificate of the gateway's own making, which agents and clients pin.
    #[arg(long)]
    self_signed: bool,
    /// A proxy in front provides TLS: speak plain HTTP on any address. Only tokens can be used then.
    #[arg(long)]
    behind_tls_proxy: bool,
}

/// A gateway that is serving, until this is dropped.
pub struct Serving {
    _server: Server,
    /// Where it listens.
    pub url: String,
    pub address: Address,
}

impl Listening {
    /// Finds what is wrong with the options before anything is made or opened.
    pub fn check(&self, settings: &Settings) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.listen.ip().is_loopback() || self.cert.is_some() || self.self_signed || self.behind_tls_proxy,
            "plain HTTP is for loopback only: to listen on {}, give --cert and --key, --self-signed or --behind-tls-proxy",
            self.listen
        );
        if let Some((certificate, key)) = self.cert.as_ref().zip(self.key.as_ref()) {
            pin::read_host_key(certificate, key)?;
        }
        if let Some(url) = &settings.server.url {
            client::parse_url(url)
                .ok()
                .filter(|_| url.contains("://"))
                .context("server.url must be like https://gateway.example.org:8470")?;
        }
        settings.auth.check().map_err(anyhow::Error::msg)
    }

    fn tls(&self, folder: &Path, settings: &Settings) -> anyhow::Result<Option<Tls>> {
        let own = folder.join("self-signed.pem");
        if self.self_signed {
            pin::ensure_self_signed(&own)?;
        }
        let files = self.cert.clone().zip(self.key.clone()).or_else(|| self.self_signed.then(|| (own.clone(), own)));
        files.map(|(certificate, key)| Tls::new(certificate, key, &settings.auth)).transpose()
    }

    pub fn start(
        &self,
        gateway: &Arc<Gateway>,
        folder: &Path,
        settings: &Settings,
        assets: Assets,
    ) -> anyhow::Result<Serving> {
        let (runtime, tls) = (Handle::current(), self.tls(folder, settings)?);
        let port = runtime.block_on(listener::bind(self.listen)).context("--listen takes another address")?;
        let (scheme, bound) = (if tls.is_some() { "https" } else { "http" }, port.local_addr()?);
        let url = format!("{scheme}://{bound}");
        let by_name = || {
            if bound.ip().is_unspecified() {
                format!("{scheme}://{}:{}", host_name(), bound.port())
            } else {
                url.clone()
            }
        };
        let address = Address {
            url: settings.server.url.as_ref().map_or_else(by_name, |url| url.trim_end_matches('/').into()),
            pin: tls.as_ref().filter(|_| self.self_signed).and_then(Tls::pin).map(|pin| pin.to_string()),
        };
        // A gateway with a full disk can still answer.
        if let Err(error) = runtime.block_on(address.save(gateway.store())) {
            tracing::warn!(%error, "cannot record the gateway's address");
        }
        let verifier = tls.as_ref().map(|tls| tls.verifier.clone());
        _ = gateway.notifier.set(crate::channels::notifier(&settings.notify, verifier.clone())?);
        let routes = http::public(
            Authenticator::new(gateway.clone(), &address.url, &settings.server, &settings.auth, verifier)?,
            assets,
        );
        let server = Server::start(|stop| async move {
            match tls {
                Some(tls) => tls.serve(port, routes, stop).await,
                None => listener::serve(port, None, routes, stop).await,
            }
        });
        Ok(Serving { _server: server, url, address })
    }
}
