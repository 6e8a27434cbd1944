//! Checks RFC 3820 proxy certificates.
//!
//! The identity of a chain is the subject of its first certificate that is not a proxy. It is never derived by removing
//! CNs that look like a proxy's from the end of a name.

use gridscope_runtime::format;
use gridscope_schema::UnixSeconds;
use x509_parser::prelude::{X509Certificate, X509Extension};

use super::der::{Element, SignatureError};
use super::{der, name};
use crate::Refusal;

/// The ProxyCertInfo extension, 1.3.6.1.5.5.7.1.14.
const PROXY_INFO: &[u8] = &[43, 6, 1, 5, 5, 7, 1, 14];
/// The policy language of a full proxy, 1.3.6.1.5.5.7.21.1.
const INHERIT_ALL: &[u8] = &[43, 6, 1, 5, 5, 7, 21, 1];
/// The policy language of a limited proxy, 1.3.6.1.4.1.3536.1.1.1.9.
const LIMITED: &[u8] = &[43, 6, 1, 4, 1, 155, 80, 1, 1, 1, 9];
/// The extensions that may be critical: ProxyCertInfo, key usage, basic constraints and extended key usage.
const KNOWN_EXTENSIONS: [&[u8]; 4] = [PROXY_INFO, &[85, 29, 15], &[85, 29, 19], &[85, 29, 37]];
/// The subject's and the issuer's alternative names, which a proxy may not have.
const ALTERNATIVE_NAMES: [&[u8]; 2] = [&[85, 29, 17], &[85, 29, 18]];
/// How far in the future a proxy's start may be. Clocks differ, and a proxy is used the moment that it is made.
pub const CLOCK_SKEW_SECONDS: i64 = 300;
const RENEWAL_ADVICE: &str = "run voms-proxy-init";

/// The content of the ProxyCertInfo extension.
struct ProxyInfo<'a> {
    /// The maximum number of proxies that may be delegated below this proxy.
    max_depth: Option<u64>,
    policy_language: &'a [u8],
}

pub fn find_extension<'a>(certificate: &'a X509Certificate, oid: &[u8]) -> Option<&'a X509Extension<'a>> {
    certificate.extensions().iter().find(|extension| extension.oid.as_bytes() == oid)
}

pub fn is_proxy(certificate: &X509Certificate) -> bool {
    find_extension(certificate, PROXY_INFO).is_some()
}

/// Checks the validity period of a proxy or of its owner's certificate.
pub fn check_dates(certificate: &X509Certificate, now: UnixSeconds) -> Result<(), Refusal> {
    let not_before = certificate.validity().not_before.timestamp();
    let not_after = certificate.validity().not_after.timestamp();
    let is_proxy = is_proxy(certificate);
    let kind = if is_proxy { "proxy" } else { "certificate" };
    if now > not_after {
        let elapsed = format::duration(now - not_after);
        let advice = if is_proxy { RENEWAL_ADVICE } else { "ask your CA for a new one" };
        return Err(Refusal::new("expired", format!("{kind} expired {elapsed} ago: {advice}")));
    }
    let allowed_skew = if is_proxy { CLOCK_SKEW_SECONDS } else { 0 };
    if now + allowed_skew < not_before {
        let wait = format::duration(not_before - now);
        return Err(Refusal::new("not-yet-valid", format!("{kind} is valid only in {wait}: check the clocks")));
    }
    Ok(())
}

/// Checks a proxy against its signer, and returns whether the proxy is limited. `der` is the proxy's encoding, and
/// `depth` is the number of proxies in the chain that were delegated below it.
pub fn check(proxy: &X509Certificate, der: &[u8], signer: &X509Certificate, depth: usize) -> Result<bool, Refusal> {
    let refuse = |code, problem: &str| Err(Refusal::new(code, format!("{problem}: {RENEWAL_ADVICE}")));
    let may_sign = signer.key_usage().is_ok_and(|usage| usage.is_none_or(|usage| usage.value.digital_signature()));
    if signer.is_ca() || !may_sign || proxy.issuer().as_raw() != signer.subject().as_raw() {
        return refuse("proxy-issuer", "the proxy's signer may not issue it");
    }
    match der::verify_signature(der, signer.public_key().raw) {
        Ok(()) => {}
        Err(SignatureError::WeakAlgorithm) => {
            return refuse("weak-crypto", "the proxy is signed with a weak algorithm, such as SHA-1");
        }
        Err(SignatureError::Invalid) => return refuse("bad-signature", "the proxy's signature is wrong"),
    }
    if !adds_one_common_name(proxy, signer).unwrap_or(false) {
        return refuse("proxy-subject", "the proxy's subject is not its signer's with one more CN");
    }
    let Some(info) = check_extensions(proxy) else {
        return refuse("proxy-profile", "the proxy has an extension that a proxy may not have");
    };
    if info.max_depth.is_some_and(|max_depth| depth as u64 > max_depth) {
        return refuse("proxy-path-length", "the proxy was delegated more often than it allows");
    }
    match info.policy_language {
        INHERIT_ALL => Ok(false),
        LIMITED => Ok(true),
        _ => refuse("proxy-policy", "the proxy is independent or restricted, so it does not have its owner's rights"),
    }
}

/// Whether a proxy's subject is its signer's subject with one more CN. Returns `None` if a name cannot be parsed. Names
/// are compared by their values, because tools differ in the ASN.1 string types that they write.
fn adds_one_common_name(proxy: &X509Certificate, signer: &X509Certificate) -> Option<bool> {
    let subject = Element::parse(proxy.subject().as_raw())?;
    let added_set = *subject.children()?.last()?;
    let [added_attribute] = added_set.fields()?;
    let inherited = name::slash_form(subject.content.strip_suffix(added_set.encoded)?)?;
    let is_common_name = added_attribute.first_child()?.content == name::COMMON_NAME;
    Some(is_common_name && inherited == name::of_der(signer.subject().as_raw())?)
}

/// Returns a proxy's ProxyCertInfo, or `None` if its extensions do not follow RFC 3820.
fn check_extensions<'a>(proxy: &'a X509Certificate) -> Option<ProxyInfo<'a>> {
    let is_forbidden = |extension: &X509Extension| {
        let oid = extension.oid.as_bytes();
        ALTERNATIVE_NAMES.contains(&oid) || (extension.critical && !KNOWN_EXTENSIONS.contains(&oid))
    };
    let has_duplicates = proxy.extensions_map().is_err();
    if proxy.is_ca() || has_duplicates || proxy.extensions().iter().any(is_forbidden) {
        return None;
    }
    let extension = find_extension(proxy, PROXY_INFO).filter(|extension| extension.critical)?;
    parse_proxy_info(extension.value)
}

/// Parses `SEQUENCE { pathLength INTEGER OPTIONAL, SEQUENCE { language OID, policy OPTIONAL } }`.
fn parse_proxy_info(value: &[u8]) -> Option<ProxyInfo<'_>> {
    let (max_depth, policy) = match Element::parse(value)?.children()?[..] {
        [policy] => (None, policy),
        [path_length, policy] => (Some(parse_unsigned(path_length.content)?), policy),
        _ => return None,
    };
    Some(ProxyInfo { max_depth, policy_language: policy.first_child()?.content })
}

/// Parses the content of an INTEGER. Returns `None` if it is empty, negative or longer than 8 bytes.
fn parse_unsigned(bytes: &[u8]) -> Option<u64> {
    let is_negative = *bytes.first()? >= 0x80;
    if is_negative || bytes.len() > 8 {
        return None;
    }
    Some(bytes.iter().fold(0, |number, byte| (number << 8) | u64::from(*byte)))
}
