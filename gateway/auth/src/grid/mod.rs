//! From a certificate chain to a grid identity.
//!
//! webpki checks up to the certificate that a CA issued; [`proxy`] and [`voms`] check what its owner added. The
//! handshake only proves that the client has the key, so that a bad chain can be told why it is refused.

mod der;
mod files;
pub(crate) mod name;
mod proxy;
mod trust;
mod voms;

use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use gridscope_schema::UnixSeconds;
use moka::sync::Cache;
use rustls_pki_types::CertificateDer;
use x509_parser::prelude::{FromDer, X509Certificate};

use self::trust::{Purpose, Trust};
use crate::{Refusal, Settings};

const LONGEST_CHAIN: usize = 10;
/// A CRL or a CA that merely passes its date takes effect within this.
const CACHED_FOR: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct GridIdentity {
    /// In slash form.
    pub subject: String,
    /// The primary one first.
    pub fqans: Vec<String>,
    /// From the grid-mapfile.
    pub accounts: Vec<String>,
    /// Jobs hold limited proxies, so one is good for reading only.
    pub is_limited: bool,
    /// Why the proxy's attributes do not count, though its identity does.
    pub refused_attributes: Vec<Refusal>,
    until: UnixSeconds,
}

/// Files as they were at one time, and the verdicts that rest on them.
struct Generation {
    stamp: String,
    trust: Trust,
    verdicts: Cache<[u8; 32], Result<Arc<GridIdentity>, Refusal>>,
}

pub struct Verifier {
    settings: Settings,
    paths: trust::Paths,
    current: RwLock<Arc<Generation>>,
}

impl Generation {
    fn load(paths: &trust::Paths) -> Arc<Generation> {
        // Taken first, so that a change during the reading is seen at the next look.
        let stamp = paths.stamp();
        let trust = Trust::load(paths);
        let (authorities, with_namespace) = trust.authority_counts();
        tracing::info!(folder = %paths.certificates.display(), authorities, with_namespace, "read the trusted CAs");
        trust.problems.iter().for_each(|problem| tracing::warn!("{problem}"));
        Arc::new(Generation {
            stamp,
            trust,
            verdicts: Cache::builder().max_capacity(20_000).time_to_live(CACHED_FOR).build(),
        })
    }
}

impl Verifier {
    pub fn new(settings: &Settings) -> Verifier {
        let path = |variable, default: &str| {
            std::env::var_os(variable)
                .filter(|value| !value.is_empty())
                .map_or_else(|| format!("/etc/grid-security/{default}").into(), Into::into)
        };
        let paths = trust::Paths {
            certificates: path("X509_CERT_DIR", "certificates"),
            voms: path("X509_VOMS_DIR", "vomsdir"),
            grid_map: path("GRIDMAP", "grid-mapfile"),
            is_grid_map_named: std::env::var_os("GRIDMAP").is_some_and(|value| !value.is_empty()),
        };
        Verifier { current: RwLock::new(Generation::load(&paths)), settings: settings.clone(), paths }
    }

    fn generation(&self) -> Arc<Generation> {
        self.current.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Reads the files again if any has changed, which also forgets every verdict.
    pub fn reload(&self) {
        if self.paths.stamp() != self.generation().stamp {
            let fresh = Generation::load(&self.paths);
            *self.current.write().unwrap_or_else(PoisonError::into_inner) = fresh;
        }
    }

    /// Whether the CA has revoked the certificate of the chain's owner. It can tell also once the proxies have expired.
    pub fn is_revoked(&self, chain: &[CertificateDer], now: UnixSeconds) -> bool {
        let is_proxy =
            |der: &CertificateDer| X509Certificate::from_der(der).is_ok_and(|(_, parsed)| proxy::is_proxy(&parsed));
        let Some(owner) = chain.iter().find(|der| !is_proxy(der)) else { return false };
        self.generation().trust.verify(owner, Purpose::Any, true, now).is_err_and(|refusal| refusal.code == "revoked")
    }

    /// To be called for each request: a connection can outlive its proxy, and a resumed one has no handshake.
    pub fn verify(&self, chain: &[CertificateDer], now: UnixSeconds) -> Result<Arc<GridIdentity>, Refusal> {
        let generation = self.generation();
        let mut hasher = blake3::Hasher::new();
        chain.iter().for_each(|der| _ = hasher.update(&der.len().to_le_bytes()).update(der));
        let key = *hasher.finalize().as_bytes();
        if generation.verdicts.get(&key).is_some_and(|verdict| verdict.is_ok_and(|identity| now > identity.until)) {
            generation.verdicts.invalidate(&key);
        }
        generation.verdicts.get_with(key, || judge(chain, &generation.trust, &self.settings, now).map(Arc::new))
    }
}

/// The key that the handshake has to prove. webpki's own parser refuses proxies.
pub fn public_key(certificate: &[u8]) -> Option<Vec<u8>> {
    Some(X509Certificate::from_der(certificate).ok()?.1.public_key().raw.to_vec())
}

fn judge(
    chain: &[CertificateDer],
    trust: &Trust,
    settings: &Settings,
    now: UnixSeconds,
) -> Result<GridIdentity, Refusal> {
    if chain.len() > LONGEST_CHAIN {
        return Err(Refusal::new(
            "chain-length",
            format!("the chain has more than {LONGEST_CHAIN} certificates: make a fresh proxy"),
        ));
    }
    let unreadable = || Refusal::new("invalid", "a certificate of the chain cannot be read");
    let parsed: Vec<X509Certificate> = chain
        .iter()
        .map(|der| X509Certificate::from_der(der).map(|(_, it)| it))
        .collect::<Result<_, _>>()
        .map_err(|_| unreadable())?;
    let (proxies, rest) = parsed.split_at(parsed.iter().take_while(|certificate| proxy::is_proxy(certificate)).count());
    // curl adds the CAs that it knows to a chain.
    let Some((owner, above)) = rest.split_first().filter(|(owner, _)| proxies.is_empty() || !owner.is_ca()) else {
        return Err(match proxies.last().and_then(|last| name::of_der(last.issuer().as_raw())) {
            Some(issuer) if trust.is_authority(&issuer) => Refusal::new("proxy-issuer", "a CA may not issue a proxy"),
            _ => Refusal::new(
                "incomplete-chain",
                "the proxy came without its owner's certificate: send the whole proxy file",
            ),
        });
    };
    if above.first().is_some_and(|signer| signer.subject().as_raw() == owner.issuer().as_raw() && !signer.is_ca()) {
        return Err(Refusal::new(
            "not-a-proxy",
            "the certificate is signed by a person, but is no RFC 3820 proxy: run voms-proxy-init --rfc",
        ));
    }
    let subject =
        name::of_der(owner.subject().as_raw()).filter(|subject| !subject.is_empty()).ok_or_else(unreadable)?;
    proxy::check_dates(owner, now)?;
    let is_excused = settings.server_only_subjects.iter().any(|listed| name::normalized(listed) == subject);
    trust.verify(
        &chain[proxies.len()],
        if is_excused { Purpose::Any } else { Purpose::Client },
        settings.allow_missing_crl,
        now,
    )?;

    let mut is_limited = false;
    for (below, certificate) in proxies.iter().enumerate().rev() {
        proxy::check_dates(certificate, now)?;
        let was_limited =
            std::mem::replace(&mut is_limited, proxy::check(certificate, &chain[below], &parsed[below + 1], below)?);
        if was_limited && !is_limited {
            return Err(Refusal::new(
                "full-after-limited",
                "a limited proxy can only make limited ones: run voms-proxy-init",
            ));
        }
    }
    let expiry = parsed[..=proxies.len()]
        .iter()
        .map(|certificate| certificate.validity().not_after.timestamp())
        .min()
        .unwrap_or(now);
    let voms::Attributes { fqans, until, refused } =
        voms::attributes(proxies, owner, trust, settings.allow_missing_crl, now);
    Ok(GridIdentity {
        accounts: trust.accounts_of(&subject),
        subject,
        fqans,
        is_limited,
        refused_attributes: refused,
        until: expiry.min(until),
    })
}
