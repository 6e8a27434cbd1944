//! Which cluster, which indexes in it, and how to be let in.

use std::fmt;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use elasticsearch::http::Url;
use serde::{Deserialize, Serialize};

const DEFAULT_PREFIX: &str = "gridscope";

/// Written as `URL[,URL...][?prefix=NAME]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub(crate) nodes: Vec<Url>,
    /// What the names of the store's indexes begin with.
    prefix: String,
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Address, String> {
        let (nodes, options) = text.trim().split_once('?').unwrap_or((text.trim(), ""));
        let prefix = if options.is_empty() { Some(DEFAULT_PREFIX) } else { options.strip_prefix("prefix=") };
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_".contains(c);
        let is_name =
            |name: &&str| name.len() <= 100 && name.starts_with(char::is_alphanumeric) && name.chars().all(is_plain);
        let prefix = prefix.filter(is_name).ok_or(
            "the address may end in ?prefix=NAME, of lower-case letters, digits, - and _, and in nothing else",
        )?;
        Ok(Address { nodes: nodes.split(',').map(node).collect::<Result<_, _>>()?, prefix: prefix.into() })
    }
}

fn node(text: &str) -> Result<Url, String> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url = url.ok_or("a cluster's address is like https://search.example.org:9200")?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(
            "anyone on this host can read a password in an address: set store.user and store.password_file".into()
        );
    }
    url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
    Ok(url)
}

impl Address {
    pub fn prefix(&self) -> &str {
        &self.prefix
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let nodes: Vec<&str> = self.nodes.iter().map(|url| url.as_str().trim_end_matches('/')).collect();
        write!(out, "{}", nodes.join(","))?;
        if self.prefix == DEFAULT_PREFIX { Ok(()) } else { write!(out, "?prefix={}", self.prefix) }
    }
}

/// The `[store]` settings.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The account for basic authentication.
    pub user: Option<String>,
    /// Holds its password.
    pub password_file: Option<PathBuf>,
    /// Holds an API key to use instead, as Elasticsearch encodes it or as `ID:KEY`.
    pub api_key_file: Option<PathBuf>,
    /// CAs to trust beside the public ones, in PEM.
    pub ca_file: Option<PathBuf>,
    /// The shards of each index of jobs that is made from now on. By default 1.
    pub shards: Option<NonZeroU16>,
}

impl Settings {
    /// Takes the names of its files to be relative to `folder`.
    pub fn anchor_at(&mut self, folder: &Path) {
        for file in [&mut self.password_file, &mut self.api_key_file, &mut self.ca_file].into_iter().flatten() {
            *file = folder.join(&*file);
        }
    }
}
