//! Just enough DER to take apart what x509-parser has no type for.

use rustls_pki_types::SubjectPublicKeyInfoDer;
use x509_parser::asn1_rs::{Any, FromDer};

#[derive(Clone, Copy)]
pub struct Element<'a> {
    /// With its tag and length.
    pub whole: &'a [u8],
    pub content: &'a [u8],
}

/// The elements that follow one another in `input`.
pub fn elements(mut input: &[u8]) -> Option<Vec<Element<'_>>> {
    let mut found = Vec::new();
    while !input.is_empty() {
        let (rest, any) = Any::from_der(input).ok()?;
        found.push(Element { whole: &input[..input.len() - rest.len()], content: any.data });
        input = rest;
    }
    Some(found)
}

impl<'a> Element<'a> {
    pub fn parse(input: &'a [u8]) -> Option<Self> {
        Element { whole: input, content: input }.parts().map(|[only]| only)
    }

    pub fn tag(&self) -> u8 {
        self.whole[0]
    }

    pub fn children(&self) -> Option<Vec<Element<'a>>> {
        elements(self.content)
    }

    /// Its children, if it has exactly `N`.
    pub fn parts<const N: usize>(&self) -> Option<[Element<'a>; N]> {
        self.children()?.try_into().ok()
    }

    /// The first child of the first child, and so on, `levels` deep.
    pub fn descend(self, levels: usize) -> Option<Element<'a>> {
        (0..levels).try_fold(self, |element, _| element.children()?.first().copied())
    }
}

pub enum BadSignature {
    /// The algorithm is SHA-1, or another that is not accepted.
    Weak,
    Wrong,
}

/// Checks a certificate or an attribute certificate. Only webpki's algorithms count: x509-parser's include SHA-1.
pub fn verify(signed: &[u8], public_key: &[u8]) -> Result<(), BadSignature> {
    let [body, algorithm, bits] = Element::parse(signed).and_then(|all| all.parts()).ok_or(BadSignature::Wrong)?;
    let signature = bits.content.strip_prefix(&[0]).ok_or(BadSignature::Wrong)?;
    let public_key = SubjectPublicKeyInfoDer::from(public_key);
    let key = webpki::RawPublicKeyEntity::try_from(&public_key).map_err(|_| BadSignature::Wrong)?;
    let mut candidates = webpki::ALL_VERIFICATION_ALGS
        .iter()
        .filter(|known| known.signature_alg_id().as_ref() == algorithm.content)
        .peekable();
    candidates.peek().ok_or(BadSignature::Weak)?;
    candidates
        .any(|known| key.verify_signature(*known, body.whole, signature).is_ok())
        .then_some(())
        .ok_or(BadSignature::Wrong)
}
