//! The `[store]` settings. Each field's doc comment is its description in the settings reference.

use std::num::NonZeroU16;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// The credential and the CAs for a store in OpenSearch or Elasticsearch, and the number of its shards and replicas.
#[derive(Clone, Debug, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The user name for HTTP basic authentication to the cluster. Set it together with `password_file`.
    pub user: Option<String>,
    /// The file that holds the password of `user`, and nothing else.
    pub password_file: Option<PathBuf>,
    /// The file that holds an API key, to use instead of `user` and `password_file`. The key is either in the encoded
    /// form that Elasticsearch gives, or in the form `ID:KEY`.
    pub api_key_file: Option<PathBuf>,
    /// A PEM file with the CAs to trust for the cluster's certificate, in addition to the public CAs.
    pub ca_file: Option<PathBuf>,
    /// The number of primary shards of each new index of jobs or series. Existing indexes keep their number.
    /// By default 1.
    pub shards: Option<NonZeroU16>,
    /// The number of replicas of each new index, as far as the cluster has nodes for them. Existing indexes keep their
    /// number. By default 1, or the fewest that a cluster accepts which enforces the same number of copies in each zone.
    pub replicas: Option<u16>,
}

impl Settings {
    /// Resolves each relative path against `folder`.
    pub fn resolve_paths(&mut self, folder: &Path) {
        for path in [&mut self.password_file, &mut self.api_key_file, &mut self.ca_file].into_iter().flatten() {
            *path = folder.join(&*path);
        }
    }
}
