//! Verifies one certificate chain, and finds out whose it is.

use gridscope_schema::UnixSeconds;
use rustls_pki_types::CertificateDer;
use x509_parser::prelude::{FromDer, X509Certificate};

use super::trust::{Purpose, Trust};
use super::{name, proxy, voms};
use crate::error::Refusal;

const MAX_CHAIN_CERTIFICATES: usize = 10;

/// The exceptions to certificate checks that the settings allow.
pub struct CertificatePolicy {
    pub(crate) allow_missing_crl: bool,
    pub(crate) server_only_subjects: Vec<String>,
}

/// The owner of a verified chain.
#[derive(Clone, Debug)]
pub struct GridIdentity {
    /// The subject of the owner's certificate, in slash form.
    pub subject: String,
    /// The VOMS attributes, with the primary attribute first.
    pub fqans: Vec<String>,
    /// The owner's accounts in the grid-mapfile.
    pub accounts: Vec<String>,
    /// Whether the proxy is limited. Jobs hold limited proxies, so a limited proxy is read-only.
    pub is_limited: bool,
    /// The reasons why VOMS attributes are ignored. The subject is accepted all the same.
    pub refused_attributes: Vec<Refusal>,
    /// The first expiry of the owner's certificate, a proxy or the accepted attributes.
    pub(super) valid_until: UnixSeconds,
}

/// Returns a certificate's public key, for the TLS handshake. webpki's own parser refuses proxies.
pub fn public_key(certificate: &[u8]) -> Option<Vec<u8>> {
    let (_, parsed) = X509Certificate::from_der(certificate).ok()?;
    Some(parsed.public_key().raw.to_vec())
}

/// Verifies a chain: any number of proxies, leaf first, then their owner's certificate, and then optionally CAs.
pub fn verify(
    chain: &[CertificateDer],
    trust: &Trust,
    policy: &CertificatePolicy,
    now: UnixSeconds,
) -> Result<GridIdentity, Refusal> {
    let certificates = parse(chain)?;
    let proxy_count = certificates.iter().take_while(|certificate| proxy::is_proxy(certificate)).count();
    let (proxies, rest) = certificates.split_at(proxy_count);
    let owner = find_owner(proxies, rest, trust)?;
    let subject = name::of_der(owner.subject().as_raw()).filter(|subject| !subject.is_empty());
    let subject = subject.ok_or_else(unreadable)?;

    proxy::check_dates(owner, now)?;
    let may_be_server_only = policy.server_only_subjects.iter().any(|listed| name::normalized(listed) == subject);
    let purpose = if may_be_server_only { Purpose::Any } else { Purpose::Client };
    trust.verify(&chain[proxy_count], purpose, policy.allow_missing_crl, now)?;

    // The proxies are checked from the owner's first proxy down to the leaf.
    let mut is_limited = false;
    for (index, certificate) in proxies.iter().enumerate().rev() {
        proxy::check_dates(certificate, now)?;
        let is_signer_limited = is_limited;
        is_limited = proxy::check(certificate, &chain[index], &certificates[index + 1], index)?;
        if is_signer_limited && !is_limited {
            let message = "a limited proxy can only make limited ones: run voms-proxy-init";
            return Err(Refusal::new("full-after-limited", message));
        }
    }

    let attributes = voms::attributes(proxies, owner, trust, policy.allow_missing_crl, now);
    let mut valid_until = attributes.until;
    for certificate in proxies.iter().chain([owner]) {
        valid_until = valid_until.min(certificate.validity().not_after.timestamp());
    }
    Ok(GridIdentity {
        accounts: trust.accounts_of(&subject),
        subject,
        fqans: attributes.fqans,
        is_limited,
        refused_attributes: attributes.refused,
        valid_until,
    })
}

fn unreadable() -> Refusal {
    Refusal::new("invalid", "a certificate in the chain cannot be parsed")
}

fn parse<'a>(chain: &'a [CertificateDer]) -> Result<Vec<X509Certificate<'a>>, Refusal> {
    if chain.len() > MAX_CHAIN_CERTIFICATES {
        let message = format!("the chain has more than {MAX_CHAIN_CERTIFICATES} certificates: make a fresh proxy");
        return Err(Refusal::new("chain-length", message));
    }
    let mut certificates = Vec::new();
    for der in chain {
        let (_, certificate) = X509Certificate::from_der(der).map_err(|_| unreadable())?;
        certificates.push(certificate);
    }
    Ok(certificates)
}

/// Returns the owner's certificate, which is the first of the certificates that follow the proxies.
fn find_owner<'a>(
    proxies: &[X509Certificate],
    rest: &'a [X509Certificate<'a>],
    trust: &Trust,
) -> Result<&'a X509Certificate<'a>, Refusal> {
    // curl adds the CAs that it knows to a chain, so a proxy that was sent without its owner can be followed by a CA.
    let owner = match rest.first() {
        Some(owner) if proxies.is_empty() || !owner.is_ca() => owner,
        _ => return Err(missing_owner(proxies, trust)),
    };
    if let Some(signer) = rest.get(1)
        && signer.subject().as_raw() == owner.issuer().as_raw()
        && !signer.is_ca()
    {
        let message = "the certificate is signed by a person, but is no RFC 3820 proxy: run voms-proxy-init --rfc";
        return Err(Refusal::new("not-a-proxy", message));
    }
    Ok(owner)
}

fn missing_owner(proxies: &[X509Certificate], trust: &Trust) -> Refusal {
    let issuer = proxies.last().and_then(|first_proxy| name::of_der(first_proxy.issuer().as_raw()));
    if issuer.is_some_and(|issuer| trust.is_ca(&issuer)) {
        Refusal::new("proxy-issuer", "a CA may not issue a proxy")
    } else {
        Refusal::new("incomplete-chain", "the proxy came without its owner's certificate: send the whole proxy file")
    }
}
