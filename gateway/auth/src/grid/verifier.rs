//! Keeps the trust files loaded, and caches the results of verifying chains against them.

use std::env;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use gridscope_schema::UnixSeconds;
use moka::sync::Cache;
use parking_lot::RwLock;
use rustls_pki_types::CertificateDer;
use x509_parser::prelude::{FromDer, X509Certificate};

use super::chain::{CertificatePolicy, GridIdentity};
use super::trust::{Paths, Purpose, Trust};
use super::{chain, proxy};
use crate::error::Refusal;

/// How long a result is cached. The expiry of a CRL or a CA, which changes no file, takes effect within this time.
const CACHE_TTL: Duration = Duration::from_secs(60);
const MAX_CACHED_CHAINS: u64 = 20_000;

/// The trust files as they were at one time, and the results that were computed from them.
struct TrustSnapshot {
    stamp: String,
    trust: Trust,
    results: Cache<blake3::Hash, Result<Arc<GridIdentity>, Refusal>>,
}

impl TrustSnapshot {
    fn load(paths: &Paths) -> Arc<TrustSnapshot> {
        // The stamp is taken first, so that a change while the files are read causes another reload.
        let stamp = paths.stamp();
        let trust = Trust::load(paths);
        let authorities = trust.ca_count();
        let with_namespace = trust.cas_with_rules_count();
        tracing::info!(folder = %paths.certificates.display(), authorities, with_namespace, "read the trusted CAs");
        for problem in &trust.problems {
            tracing::warn!("{problem}");
        }
        let results = Cache::builder().max_capacity(MAX_CACHED_CHAINS).time_to_live(CACHE_TTL).build();
        Arc::new(TrustSnapshot { stamp, trust, results })
    }
}

/// Verifies certificate chains against the host's trust files.
pub struct Verifier {
    policy: CertificatePolicy,
    paths: Paths,
    current: RwLock<Arc<TrustSnapshot>>,
}

impl Verifier {
    /// Loads the trust files from the places that grid tools use. `policy` is usually the `[auth]` settings.
    pub fn new(policy: impl Into<CertificatePolicy>) -> Verifier {
        let paths = paths_from_environment();
        let current = RwLock::new(TrustSnapshot::load(&paths));
        Verifier { policy: policy.into(), paths, current }
    }

    fn snapshot(&self) -> Arc<TrustSnapshot> {
        self.current.read().clone()
    }

    /// Reads the trust files again if any of them has changed. That also empties the cache.
    pub fn reload(&self) {
        if self.paths.stamp() != self.snapshot().stamp {
            let reloaded = TrustSnapshot::load(&self.paths);
            *self.current.write() = reloaded;
        }
    }

    /// Whether the CA has revoked the certificate of the chain's owner. This also works after the proxies have expired.
    pub fn is_revoked(&self, chain: &[CertificateDer], now: UnixSeconds) -> bool {
        let is_proxy =
            |der: &CertificateDer| X509Certificate::from_der(der).is_ok_and(|(_, parsed)| proxy::is_proxy(&parsed));
        let Some(owner) = chain.iter().find(|der| !is_proxy(der)) else { return false };
        let allow_missing_crl = true;
        let result = self.snapshot().trust.verify(owner, Purpose::Any, allow_missing_crl, now);
        result.is_err_and(|refusal| refusal.code == "revoked")
    }

    /// Verifies a chain, leaf first. Call this for each request: a connection can outlive its proxy, and a resumed TLS
    /// session has no certificate check in its handshake.
    pub fn verify(&self, chain: &[CertificateDer], now: UnixSeconds) -> Result<Arc<GridIdentity>, Refusal> {
        let snapshot = self.snapshot();
        let key = cache_key(chain);
        if let Some(Ok(cached)) = snapshot.results.get(&key)
            && now > cached.valid_until
        {
            snapshot.results.invalidate(&key);
        }
        snapshot.results.get_with(key, || chain::verify(chain, &snapshot.trust, &self.policy, now).map(Arc::new))
    }
}

fn paths_from_environment() -> Paths {
    let from_variable = |name: &str| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let grid_map = from_variable("GRIDMAP");
    Paths {
        certificates: from_variable("X509_CERT_DIR").unwrap_or_else(|| "/etc/grid-security/certificates".into()),
        voms: from_variable("X509_VOMS_DIR").unwrap_or_else(|| "/etc/grid-security/vomsdir".into()),
        is_grid_map_named: grid_map.is_some(),
        grid_map: grid_map.unwrap_or_else(|| "/etc/grid-security/grid-mapfile".into()),
    }
}

fn cache_key(chain: &[CertificateDer]) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new();
    for der in chain {
        hasher.update(&der.len().to_le_bytes());
        hasher.update(der);
    }
    hasher.finalize()
}
