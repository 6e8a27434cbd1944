//! A minimal DER reader, for the structures that x509-parser has no type for.

use rustls_pki_types::SubjectPublicKeyInfoDer;
use x509_parser::asn1_rs::{Any, FromDer};

#[derive(Clone, Copy)]
pub struct Element<'a> {
    /// The element's whole encoding: its tag, its length and its content.
    pub encoded: &'a [u8],
    pub content: &'a [u8],
}

/// Parses the elements that follow one another in `input`.
pub fn elements(mut input: &[u8]) -> Option<Vec<Element<'_>>> {
    let mut elements = Vec::new();
    while !input.is_empty() {
        let (rest, parsed) = Any::from_der(input).ok()?;
        let encoded = &input[..input.len() - rest.len()];
        elements.push(Element { encoded, content: parsed.data });
        input = rest;
    }
    Some(elements)
}

impl<'a> Element<'a> {
    /// Parses input that holds exactly one element.
    pub fn parse(input: &'a [u8]) -> Option<Self> {
        match elements(input)?[..] {
            [element] => Some(element),
            _ => None,
        }
    }

    pub fn tag(&self) -> u8 {
        self.encoded[0]
    }

    pub fn children(&self) -> Option<Vec<Element<'a>>> {
        elements(self.content)
    }

    /// Returns the element's children, if it has exactly `N`.
    pub fn fields<const N: usize>(&self) -> Option<[Element<'a>; N]> {
        self.children()?.try_into().ok()
    }

    pub fn first_child(self) -> Option<Element<'a>> {
        self.children()?.first().copied()
    }

    /// Follows the first child `levels` times.
    pub fn descend(self, levels: usize) -> Option<Element<'a>> {
        let mut element = self;
        for _ in 0..levels {
            element = element.first_child()?;
        }
        Some(element)
    }
}

pub enum SignatureError {
    /// The algorithm is SHA-1, or another algorithm that is not accepted.
    WeakAlgorithm,
    Invalid,
}

/// Verifies the signature of a certificate or an attribute certificate. Only webpki's algorithms are accepted, because
/// x509-parser's include SHA-1.
pub fn verify_signature(certificate: &[u8], public_key: &[u8]) -> Result<(), SignatureError> {
    let fields = Element::parse(certificate).and_then(|certificate| certificate.fields());
    let [body, algorithm, bit_string] = fields.ok_or(SignatureError::Invalid)?;
    // The first byte of a BIT STRING is its number of unused bits.
    let signature = bit_string.content.strip_prefix(&[0]).ok_or(SignatureError::Invalid)?;
    let public_key = SubjectPublicKeyInfoDer::from(public_key);
    let key = webpki::RawPublicKeyEntity::try_from(&public_key).map_err(|_| SignatureError::Invalid)?;

    let mut error = SignatureError::WeakAlgorithm;
    for accepted in webpki::ALL_VERIFICATION_ALGS {
        if accepted.signature_alg_id().as_ref() != algorithm.content {
            continue;
        }
        if key.verify_signature(*accepted, body.encoded, signature).is_ok() {
            return Ok(());
        }
        error = SignatureError::Invalid;
    }
    Err(error)
}
