//! The address of a store: the cluster's nodes, and the prefix of the store's indexes.

use std::fmt;
use std::str::FromStr;

use elasticsearch::http::Url;

const DEFAULT_PREFIX: &str = "gridscope";
const MAX_PREFIX_BYTES: usize = 100;

/// Written as `URL[,URL...][?prefix=NAME]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub(crate) nodes: Vec<Url>,
    prefix: String,
}

impl Address {
    /// Returns the text that the names of all the store's indexes start with.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Address, String> {
        let text = text.trim();
        let (urls, options) = text.split_once('?').unwrap_or((text, ""));
        let prefix = if options.is_empty() { Some(DEFAULT_PREFIX) } else { options.strip_prefix("prefix=") };
        let prefix = prefix.filter(|prefix| is_valid_prefix(prefix)).ok_or(
            "the address may end in ?prefix=NAME, of lower-case letters, digits, - and _, and in nothing else",
        )?;
        let nodes = urls.split(',').map(parse_node_url).collect::<Result<_, _>>()?;
        Ok(Address { nodes, prefix: prefix.into() })
    }
}

fn is_valid_prefix(prefix: &str) -> bool {
    let is_allowed = |character: char| matches!(character, 'a'..='z' | '0'..='9' | '-' | '_');
    prefix.len() <= MAX_PREFIX_BYTES && prefix.starts_with(char::is_alphanumeric) && prefix.chars().all(is_allowed)
}

/// Parses a node's URL, and makes its path end in one slash.
fn parse_node_url(text: &str) -> Result<Url, String> {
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

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let urls: Vec<&str> = self.nodes.iter().map(|url| url.as_str().trim_end_matches('/')).collect();
        write!(formatter, "{}", urls.join(","))?;
        if self.prefix != DEFAULT_PREFIX {
            write!(formatter, "?prefix={}", self.prefix)?;
        }
        Ok(())
    }
}
