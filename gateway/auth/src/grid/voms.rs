//! Checks VOMS attribute certificates, in which a VO certifies a person's groups and roles.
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
use super::files::VomsSigner;
use super::proxy::{CLOCK_SKEW_SECONDS, find_extension};
use super::trust::{Purpose, Trust};
use super::{der, name};
use crate::Refusal;

/// Returns the OID 1.3.6.1.4.1.8005.100.100.`last`.
const fn voms_oid(last: u8) -> [u8; 10] {
    [43, 6, 1, 4, 1, 190, 69, 100, 100, last]
}
/// The attribute that lists the FQANs.
const FQANS: [u8; 10] = voms_oid(4);
/// The extension of a proxy that holds its attribute certificates.
const ATTRIBUTE_CERTIFICATES: [u8; 10] = voms_oid(5);
/// The extension of an attribute certificate that holds its signer's certificate.
const SIGNERS: [u8; 10] = voms_oid(10);
/// The extension that restricts an attribute certificate to certain services, 2.5.29.55.
const TARGETS: &[u8] = &[85, 29, 55];
const BOOLEAN_TAG: u8 = 1;
/// The limit on the attribute certificates that are read from one proxy.
const MAX_VOS: usize = 10;

/// The result of checking a proxy's attribute certificates.
pub struct Attributes {
    pub fqans: Vec<String>,
    /// The first expiry of an accepted attribute certificate.
    pub until: UnixSeconds,
    /// The reason for each attribute certificate that is ignored. That does not affect the attributes of other VOs.
    pub refused: Vec<Refusal>,
}

/// Returns the attributes of the proxy nearest the leaf that has any. `holder` is the certificate of the proxies'
/// owner.
pub fn attributes(
    proxies: &[X509Certificate],
    holder: &X509Certificate,
    trust: &Trust,
    allow_missing_crl: bool,
    now: UnixSeconds,
) -> Attributes {
    let mut attributes = Attributes { fqans: Vec::new(), until: UnixSeconds::MAX, refused: Vec::new() };
    let Some(extension) = proxies.iter().find_map(|proxy| find_extension(proxy, &ATTRIBUTE_CERTIFICATES)) else {
        return attributes;
    };
    let Some(elements) = Element::parse(extension.value).and_then(|outer| outer.first_child()?.children()) else {
        attributes.refused.push(unreadable());
        return attributes;
    };
    for element in elements.into_iter().take(MAX_VOS) {
        match verify(element, holder, trust, allow_missing_crl, now) {
            Ok(certificate) => {
                attributes.fqans.extend(certificate.fqans.into_iter().map(str::to_owned));
                attributes.until = attributes.until.min(certificate.not_after);
            }
            Err(refusal) => attributes.refused.push(refusal),
        }
    }
    attributes
}

fn verify<'a>(
    element: Element<'a>,
    holder: &X509Certificate,
    trust: &Trust,
    allow_missing_crl: bool,
    now: UnixSeconds,
) -> Result<AttributeCertificate<'a>, Refusal> {
    let certificate = AttributeCertificate::parse(element).ok_or_else(unreadable)?;
    certificate.check_signer(trust, allow_missing_crl, now)?;
    certificate.check_content(holder, now)?;
    Ok(certificate)
}

fn refusal(code: &'static str, problem: &str) -> Refusal {
    Refusal::new(code, format!("the proxy's VOMS attributes are ignored, as {problem}"))
}

fn unreadable() -> Refusal {
    refusal("voms-format", "they cannot be read")
}

/// One VO's attribute certificate. The byte fields are in DER.
struct AttributeCertificate<'a> {
    encoded: &'a [u8],
    holder_name: &'a [u8],
    holder_serial: &'a [u8],
    issuer_name: &'a [u8],
    not_before: UnixSeconds,
    not_after: UnixSeconds,
    vo: &'a str,
    /// The host name of the VOMS server.
    host: &'a str,
    fqans: Vec<&'a str>,
    signer_certificate: &'a [u8],
    /// Whether the certificate has targets, or any critical extension.
    is_restricted: bool,
}

impl<'a> AttributeCertificate<'a> {
    fn parse(certificate: Element<'a>) -> Option<Self> {
        let [_, holder, issuer, _, _, validity, attributes, extensions] = certificate.first_child()?.fields()?;
        let [holder_names, holder_serial] = holder.first_child()?.fields()?;
        let [not_before, not_after] = validity.fields()?;

        let fqan_attribute = attributes.children()?.into_iter().find(|attribute| has_oid(attribute, &FQANS))?;
        let [_, values] = fqan_attribute.fields()?;
        let [authority, fqans] = values.first_child()?.fields()?;
        // The authority is written `VO://HOST:PORT`.
        let (vo, address) = parse_string(authority.first_child()?)?.split_once("://")?;

        let extensions = extensions.children()?;
        let signers_extension = extensions.iter().find(|extension| has_oid(extension, &SIGNERS))?;
        let signers = *signers_extension.children()?.last()?;

        Some(AttributeCertificate {
            encoded: certificate.encoded,
            holder_name: holder_names.descend(2)?.encoded,
            holder_serial: holder_serial.content,
            issuer_name: issuer.descend(3)?.encoded,
            not_before: parse_time(not_before)?,
            not_after: parse_time(not_after)?,
            vo,
            host: address.split(':').next()?,
            fqans: fqans.children()?.into_iter().map(parse_string).collect::<Option<_>>()?,
            signer_certificate: signers.descend(3)?.encoded,
            is_restricted: extensions.iter().any(|extension| is_critical(extension) || has_oid(extension, TARGETS)),
        })
    }

    /// Checks that a trusted VOMS server of the VO signed the certificate.
    fn check_signer(&self, trust: &Trust, allow_missing_crl: bool, now: UnixSeconds) -> Result<(), Refusal> {
        let Ok((_, signer)) = X509Certificate::from_der(self.signer_certificate) else {
            return Err(refusal("voms-format", "their signer cannot be read"));
        };
        let is_listed = match (name::of_der(signer.subject().as_raw()), name::of_der(signer.issuer().as_raw())) {
            (Some(subject), Some(issuer)) => trust.is_voms_signer(self.vo, self.host, &VomsSigner { subject, issuer }),
            _ => false,
        };
        if !is_listed {
            let problem = "no .lsc file of the gateway's lists their signer for that VO and host";
            return Err(refusal("voms-signer", problem));
        }
        let signer_der = CertificateDer::from(self.signer_certificate);
        if let Err(cause) = trust.verify(&signer_der, Purpose::Any, allow_missing_crl, now) {
            return Err(refusal("voms-signer", &format!("their signer is refused ({})", cause.code)));
        }
        let names_signer = self.issuer_name == signer.subject().as_raw();
        if !names_signer || der::verify_signature(self.encoded, signer.public_key().raw).is_err() {
            return Err(refusal("voms-signature", "their signature is wrong, or too weak"));
        }
        Ok(())
    }

    /// Checks that the certificate belongs to `holder`, is valid now, and applies to this service.
    fn check_content(&self, holder: &X509Certificate, now: UnixSeconds) -> Result<(), Refusal> {
        // VOMS names the holder by serial number, and by either subject or issuer.
        let names_holder =
            self.holder_name == holder.subject().as_raw() || self.holder_name == holder.issuer().as_raw();
        if !names_holder || self.holder_serial != holder.raw_serial() {
            return Err(refusal("voms-holder", "they are someone else's"));
        }
        if now > self.not_after {
            let elapsed = format::duration(now - self.not_after);
            return Err(refusal("voms-expired", &format!("they expired {elapsed} ago: run voms-proxy-init")));
        }
        if now + CLOCK_SKEW_SECONDS < self.not_before {
            return Err(refusal("voms-expired", "they are not valid yet: check the clocks"));
        }
        let is_of_vo = |fqan: &&str| fqan.strip_prefix('/').and_then(|rest| rest.split('/').next()) == Some(self.vo);
        if !self.fqans.iter().all(is_of_vo) {
            return Err(refusal("voms-fqan", "one of them lies outside its signer's VO"));
        }
        if self.is_restricted {
            let problem = "they are limited to certain services: make the proxy without --target";
            return Err(refusal("voms-target", problem));
        }
        Ok(())
    }
}

/// Whether an attribute or an extension has this OID.
fn has_oid(element: &Element, oid: &[u8]) -> bool {
    element.first_child().is_some_and(|first| first.content == oid)
}

/// Whether an extension is marked as critical. An extension that cannot be parsed counts as critical.
fn is_critical(extension: &Element) -> bool {
    let Some(fields) = extension.children() else { return true };
    fields.iter().any(|field| field.tag() == BOOLEAN_TAG && field.content != [0])
}

/// Returns signed text exactly as it was signed, or `None` if it is not UTF-8.
fn parse_string(element: Element<'_>) -> Option<&str> {
    std::str::from_utf8(element.content).ok()
}

fn parse_time(element: Element) -> Option<UnixSeconds> {
    let (_, time) = ASN1Time::from_der(element.encoded).ok()?;
    Some(time.timestamp())
}
