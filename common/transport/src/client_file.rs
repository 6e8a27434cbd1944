//! The system-wide client file, which tells every command and agent on a host where the gateway is.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};
use clap::Args;
use gridscope_runtime::settings;
use serde::Deserialize;

use crate::client::{Trust, Url, parse_url};
use crate::pin::Pin;

const DEFAULT_PATH: &str = "/etc/gridscope/client.toml";
const PATH_VARIABLE: &str = "GRIDSCOPE_CLIENT_CONFIG";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ClientFile {
    url: Option<String>,
    pin: Option<String>,
    ca_file: Option<PathBuf>,
}

/// A gateway's address, and how to recognise the gateway.
#[derive(Clone)]
pub struct Endpoint {
    pub url: Url,
    pub trust: Trust,
}

/// The options that say how to recognise the gateway.
#[derive(Args, Clone, Default)]
pub struct TrustOptions {
    /// Verify the gateway by this hash of its public key instead of by a CA. `gridscope invite` prints the hash.
    #[arg(long, value_name = "sha256//...", env = "GRIDSCOPE_PIN")]
    pin: Option<Pin>,
    /// Verify the gateway by the CA in this PEM file.
    #[arg(long, value_name = "FILE", env = "GRIDSCOPE_CA_FILE")]
    ca_file: Option<PathBuf>,
}

impl TrustOptions {
    fn trust(&self) -> Option<Trust> {
        self.pin.map(Trust::Pin).or_else(|| self.ca_file.clone().map(Trust::CaFile))
    }

    /// Returns the gateway at `url`, or else the client file's gateway. The file's pin or CA applies only to the
    /// gateway that the file names.
    pub fn endpoint(&self, url: Option<&str>) -> anyhow::Result<Option<Endpoint>> {
        let url = url.map(parse_url).transpose()?;
        let (url, trust) = match (url, self.trust()) {
            (Some(url), Some(trust)) => (url, trust),
            (Some(url), None) => {
                let in_file = read_client_file()?.filter(|endpoint| endpoint.url.origin() == url.origin());
                (url, in_file.map(|endpoint| endpoint.trust).unwrap_or_default())
            }
            (None, trust) => match read_client_file()? {
                Some(endpoint) => (endpoint.url, trust.unwrap_or(endpoint.trust)),
                None => return Ok(None),
            },
        };
        Ok(Some(Endpoint { url, trust }))
    }
}

pub fn path() -> PathBuf {
    env::var_os(PATH_VARIABLE).filter(|path| !path.is_empty()).map_or(DEFAULT_PATH.into(), PathBuf::from)
}

/// Returns the client file's gateway, or `None` if there is no file or the file names no gateway.
fn read_client_file() -> anyhow::Result<Option<Endpoint>> {
    let path = path();
    if !path.exists() {
        return Ok(None);
    }
    let ClientFile { url, pin, ca_file } = settings::load(&path)?;
    let Some(url) = url else { return Ok(None) };
    let name = path.display();
    let url = parse_url(&url).with_context(|| format!("{name}: url"))?;
    ensure!(pin.is_none() || ca_file.is_none(), "{name}: give either `pin` or `ca_file`");
    let trust = match (pin, ca_file) {
        (Some(pin), _) => Trust::Pin(pin.parse().map_err(|problem| anyhow!("{name}: {problem}"))?),
        (None, Some(file)) => Trust::CaFile(path.with_file_name("").join(file)),
        (None, None) => Trust::KnownCas,
    };
    Ok(Some(Endpoint { url, trust }))
}
