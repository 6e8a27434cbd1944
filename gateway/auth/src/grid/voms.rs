//! VOMS attribute certificates: a VO's signed word on a person's groups and roles.
//!
//! ```text
//! AC   ::= SEQUENCE { info, signatureAlgorithm, signature }
//! info ::= SEQUENCE { version, holder, issuer, signature, serial, validity, attributes, extensions }
//! ```

use gridscope_runtime::format;
use gridscope_schema::UnixSeconds;
use rustls_pki_types::CertificateDer;
use x509_parser::prelude::{ASN1Time, FromDer, X509Certificate};

use super::der::Element;
use super::proxy::{CLOCK_SKEW_SECONDS, extension};
use super::trust::{Purpose, Trust};
use super::{der, name};
use crate::Refusal;

/// 1.3.6.1.4.1.8005.100.100, and a last number.
const fn voms_oid(last: u8) -> [u8; 10] {
    [43, 6, 1, 4, 1, 190, 69, 100, 100, last]
}
const FQANS: [u8; 10] = voms_oid(4);
const ATTRIBUTE_CERTIFICATES: [u8; 10] = voms_oid(5);
const SIGNERS: [u8; 10] = voms_oid(10);
/// 2.5.29.55
const TARGETS: &[u8] = &[85, 29, 55];
const BOOLEAN: u8 = 1;
const MAX_VOS: usize = 10;

struct Parsed<'a> {
    signed: &'a [u8],
    holder_name: &'a [u8],
    holder_serial: &'a [u8],
    issuer: &'a [u8],
    validity: [UnixSeconds; 2],
    vo: &'a str,
    host: &'a str,
    fqans: Vec<&'a str>,
    signer: &'a [u8],
    is_restricted: bool,
}

fn parse(certificate: Element<'_>) -> Option<Parsed<'_>> {
    let [_, holder, issuer, _, _, validity, attributes, extensions] = certificate.descend(1)?.parts()?;
    let [holder_names, holder_serial] = holder.descend(1)?.parts()?;
    let [from, until] = validity.parts()?.map(|time| Some(ASN1Time::from_der(time.whole).ok()?.1.timestamp()));
    let has_oid = |element: &Element, oid: &[u8]| element.descend(1).is_some_and(|first| first.content == oid);
    let [_, values] = attributes.children()?.into_iter().find(|attribute| has_oid(attribute, &FQANS))?.parts()?;
    let [authority, fqans] = values.descend(1)?.parts()?;
    let (vo, address) = std::str::from_utf8(authority.descend(1)?.content).ok()?.split_once("://")?;
    let extensions = extensions.children()?;
    let signers = *extensions.iter().find(|extension| has_oid(extension, &SIGNERS))?.children()?.last()?;
    let is_critical = |extension: &Element| {
        extension.children().is_none_or(|parts| parts.iter().any(|part| part.tag() == BOOLEAN && part.content != [0]))
    };
    Some(Parsed {
        signed: certificate.whole,
        holder_name: holder_names.descend(2)?.whole,
        holder_serial: holder_serial.content,
        issuer: issuer.descend(3)?.whole,
        validity: [from?, until?],
        vo,
        host: address.split(':').next()?,
        fqans: fqans.children()?.iter().map(|fqan| std::str::from_utf8(fqan.content).ok()).collect::<Option<_>>()?,
        signer: signers.descend(3)?.whole,
        is_restricted: extensions.iter().any(|extension| is_critical(extension) || has_oid(extension, TARGETS)),
    })
}

pub struct Attributes {
    pub fqans: Vec<String>,
    pub until: UnixSeconds,
    /// One VO's that do not count spoil no other's.
    pub refused: Vec<Refusal>,
}

/// Those of the proxy nearest the leaf that has any.
pub fn attributes(
    proxies: &[X509Certificate],
    holder: &X509Certificate,
    trust: &Trust,
    allow_missing_crl: bool,
    now: UnixSeconds,
) -> Attributes {
    let mut attributes = Attributes { fqans: Vec::new(), until: UnixSeconds::MAX, refused: Vec::new() };
    let Some(found) = proxies.iter().find_map(|proxy| extension(proxy, &ATTRIBUTE_CERTIFICATES)) else {
        return attributes;
    };
    let all = Element::parse(found.value).and_then(|outer| outer.descend(1)?.children());
    for parsed in all.map_or_else(|| vec![None], |all| all.into_iter().take(MAX_VOS).map(parse).collect()) {
        let checked = parsed.ok_or_else(|| refusal("voms-format", "they cannot be read")).and_then(|parsed| {
            check_signer(&parsed, trust, allow_missing_crl, now)
                .and_then(|()| check_content(&parsed, holder, now))
                .map(|()| parsed)
        });
        match checked {
            Ok(parsed) => {
                attributes.fqans.extend(parsed.fqans.iter().map(|fqan| fqan.to_string()));
                attributes.until = attributes.until.min(parsed.validity[1]);
            }
            Err(refusal) => attributes.refused.push(refusal),
        }
    }
    attributes
}

fn refusal(code: &'static str, problem: &str) -> Refusal {
    Refusal::new(code, format!("the proxy's VOMS attributes are ignored, as {problem}"))
}

fn check_signer(parsed: &Parsed, trust: &Trust, allow_missing_crl: bool, now: UnixSeconds) -> Result<(), Refusal> {
    let (_, signer) =
        X509Certificate::from_der(parsed.signer).map_err(|_| refusal("voms-format", "their signer cannot be read"))?;
    let names = name::of_der(signer.subject().as_raw()).zip(name::of_der(signer.issuer().as_raw()));
    // The VO and the host are the sender's words, so they are looked up and never made into a path.
    let listed = trust.voms_signers.get(&(parsed.vo.into(), parsed.host.into()));
    if !listed.zip(names).is_some_and(|(listed, names)| listed.contains(&names)) {
        return Err(refusal("voms-signer", "no .lsc file of the gateway's lists their signer for that VO and host"));
    }
    let verified = trust.verify(&CertificateDer::from(parsed.signer), Purpose::Any, allow_missing_crl, now);
    verified.map_err(|problem| refusal("voms-signer", &format!("their signer is refused ({})", problem.code)))?;
    if parsed.issuer != signer.subject().as_raw() || der::verify(parsed.signed, signer.public_key().raw).is_err() {
        return Err(refusal("voms-signature", "their signature is wrong, or too weak"));
    }
    Ok(())
}

fn check_content(parsed: &Parsed, holder: &X509Certificate, now: UnixSeconds) -> Result<(), Refusal> {
    let [from, until] = parsed.validity;
    let is_of_vo = |fqan: &&str| fqan.strip_prefix('/').and_then(|rest| rest.split('/').next()) == Some(parsed.vo);
    // VOMS names the holder by serial and either subject or issuer.
    let names_holder = [holder.subject(), holder.issuer()].iter().any(|name| name.as_raw() == parsed.holder_name);
    if !names_holder || parsed.holder_serial != holder.raw_serial() {
        Err(refusal("voms-holder", "they are someone else's"))
    } else if now > until {
        Err(refusal(
            "voms-expired",
            &format!("they expired {} ago: run voms-proxy-init", format::duration(now - until)),
        ))
    } else if now + CLOCK_SKEW_SECONDS < from {
        Err(refusal("voms-expired", "they are not valid yet: check the clocks"))
    } else if !parsed.fqans.iter().all(is_of_vo) {
        Err(refusal("voms-fqan", "one of them lies outside its signer's VO"))
    } else if parsed.is_restricted {
        Err(refusal("voms-target", "they are limited to certain services: make the proxy without --target"))
    } else {
        Ok(())
    }
}
