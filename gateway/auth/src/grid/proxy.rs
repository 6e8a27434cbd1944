//! RFC 3820 proxy chains. The identity is the subject of the first certificate that is no proxy, never a name with
//! its last CNs cut off by their looks.

use gridscope_runtime::format;
use gridscope_schema::UnixSeconds;
use x509_parser::prelude::{X509Certificate, X509Extension};

use super::der::{BadSignature, Element};
use super::{der, name};
use crate::Refusal;

/// 1.3.6.1.5.5.7.1.14
const PROXY_INFO: &[u8] = &[43, 6, 1, 5, 5, 7, 1, 14];
/// 1.3.6.1.5.5.7.21.1
const INHERIT_ALL: &[u8] = &[43, 6, 1, 5, 5, 7, 21, 1];
/// 1.3.6.1.4.1.3536.1.1.1.9
const LIMITED: &[u8] = &[43, 6, 1, 4, 1, 155, 80, 1, 1, 1, 9];
/// Key usage, basic constraints and extended key usage.
const UNDERSTOOD: [&[u8]; 4] = [PROXY_INFO, &[85, 29, 15], &[85, 29, 19], &[85, 29, 37]];
const ALTERNATIVE_NAMES: [&[u8]; 2] = [&[85, 29, 17], &[85, 29, 18]];
/// Clocks differ, and a proxy is used the moment that it is made.
pub const CLOCK_SKEW_SECONDS: i64 = 300;
const RENEW: &str = "run voms-proxy-init";

pub fn extension<'a>(certificate: &'a X509Certificate, oid: &[u8]) -> Option<&'a X509Extension<'a>> {
    certificate.extensions().iter().find(|extension| extension.oid.as_bytes() == oid)
}

pub fn is_proxy(certificate: &X509Certificate) -> bool {
    extension(certificate, PROXY_INFO).is_some()
}

pub fn check_dates(certificate: &X509Certificate, now: UnixSeconds) -> Result<(), Refusal> {
    let (from, until) = (certificate.validity().not_before.timestamp(), certificate.validity().not_after.timestamp());
    let (what, fix, skew) = if is_proxy(certificate) {
        ("proxy", RENEW, CLOCK_SKEW_SECONDS)
    } else {
        ("certificate", "ask your CA for a new one", 0)
    };
    if now > until {
        return Err(Refusal::new("expired", format!("{what} expired {} ago: {fix}", format::duration(now - until))));
    }
    if now + skew < from {
        return Err(Refusal::new(
            "not-yet-valid",
            format!("{what} is valid only in {}: check the clocks", format::duration(from - now)),
        ));
    }
    Ok(())
}

/// Checks a proxy, which has `below` more proxies after it, against its signer. Returns whether it is limited.
pub fn check(proxy: &X509Certificate, der: &[u8], signer: &X509Certificate, below: usize) -> Result<bool, Refusal> {
    let refuse = |code, problem: &str| Err(Refusal::new(code, format!("{problem}: {RENEW}")));
    let may_sign = signer.key_usage().is_ok_and(|usage| usage.is_none_or(|usage| usage.value.digital_signature()));
    if signer.is_ca() || !may_sign || proxy.issuer().as_raw() != signer.subject().as_raw() {
        return refuse("proxy-issuer", "the proxy's signer may not issue it");
    }
    match der::verify(der, signer.public_key().raw) {
        Ok(()) => {}
        Err(BadSignature::Weak) => return refuse("weak-crypto", "the proxy is signed with SHA-1 or the like"),
        Err(BadSignature::Wrong) => return refuse("bad-signature", "the proxy's signature is wrong"),
    }
    if !adds_one_common_name(proxy, signer).unwrap_or(false) {
        return refuse("proxy-subject", "the proxy's subject is not its signer's with one more CN");
    }
    let is_forbidden = |extension: &X509Extension| {
        let oid = extension.oid.as_bytes();
        ALTERNATIVE_NAMES.contains(&oid) || (extension.critical && !UNDERSTOOD.contains(&oid))
    };
    let is_well_formed =
        !proxy.is_ca() && proxy.extensions_map().is_ok() && !proxy.extensions().iter().any(is_forbidden);
    let info = extension(proxy, PROXY_INFO).filter(|info| info.critical && is_well_formed);
    let Some((path_length, language)) = info.and_then(|info| proxy_info(info.value)) else {
        return refuse("proxy-profile", "the proxy has an extension that a proxy may not have");
    };
    if path_length.is_some_and(|allowed| below as u64 > allowed) {
        return refuse("proxy-path-length", "the proxy was delegated more often than it allows");
    }
    match language {
        INHERIT_ALL | LIMITED => Ok(language == LIMITED),
        _ => refuse("proxy-policy", "the proxy is independent or restricted, and so does not stand for its owner"),
    }
}

/// Names are compared by their values: tools differ in the string types that they write them in.
fn adds_one_common_name(proxy: &X509Certificate, signer: &X509Certificate) -> Option<bool> {
    let subject = Element::parse(proxy.subject().as_raw())?;
    let added = *subject.children()?.last()?;
    let [attribute] = added.parts()?;
    let inherited = name::slash_form(subject.content.strip_suffix(added.whole)?)?;
    Some(attribute.descend(1)?.content == name::COMMON_NAME && inherited == name::of_der(signer.subject().as_raw())?)
}

/// `SEQUENCE { pathLength INTEGER OPTIONAL, SEQUENCE { language OID, policy OPTIONAL } }`
fn proxy_info(value: &[u8]) -> Option<(Option<u64>, &[u8])> {
    let (path_length, policy) = match Element::parse(value)?.children()?[..] {
        [policy] => (None, policy),
        [length, policy] if length.content.len() <= 8 && length.content.first()? < &0x80 => {
            (Some(length.content.iter().fold(0, |number, byte| number << 8 | u64::from(*byte))), policy)
        }
        _ => return None,
    };
    Some((path_length, policy.descend(1)?.content))
}
