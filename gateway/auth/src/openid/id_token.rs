//! Verifies the ID token at the end of a login.
//!
//! `openidconnect` checks the header, the signature, the issuer, the audience, the expiry and the nonce. This module
//! adds the checks that it lacks: the size of RSA keys, `nbf`, an `iat` in the future, `azp`, and an empty subject.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use gridscope_runtime::clock;
use openidconnect::core::{
    CoreGenderClaim, CoreIdTokenVerifier, CoreJsonWebKey, CoreJsonWebKeySet, CoreJweContentEncryptionAlgorithm,
    CoreJwsSigningAlgorithm,
};
use openidconnect::{AdditionalClaims, ClaimsVerificationError, ClientId, IssuerUrl, Nonce};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::Refusal;
use crate::jwt;
use crate::jwt::{KeySet, TokenIdentity, UnverifiedToken};

/// RS256 and ES256, as for bearer tokens.
const ALGORITHMS: [CoreJwsSigningAlgorithm; 2] =
    [CoreJwsSigningAlgorithm::RsaSsaPkcs1V15Sha256, CoreJwsSigningAlgorithm::EcdsaP256Sha256];
const MIN_RSA_KEY_BITS: usize = 2048;

type IdToken =
    openidconnect::IdToken<GroupClaims, CoreGenderClaim, CoreJweContentEncryptionAlgorithm, CoreJwsSigningAlgorithm>;

/// The claims that list a person's groups.
#[derive(Debug, Serialize, Deserialize)]
struct GroupClaims {
    #[serde(rename = "wlcg.groups", default)]
    wlcg_groups: Vec<String>,
    /// This claim is not standardised. Only the strings in a list are used.
    #[serde(default)]
    groups: Value,
}

impl AdditionalClaims for GroupClaims {}

impl GroupClaims {
    /// Returns the groups of both claims. A name from `groups` is given the leading slash of a WLCG group.
    fn all(&self) -> Vec<String> {
        let mut all = self.wlcg_groups.clone();
        for group in self.groups.as_array().into_iter().flatten().filter_map(Value::as_str) {
            all.push(format!("/{}", group.trim_start_matches('/')));
        }
        all
    }
}

/// What the ID token of one login must say.
pub struct ExpectedClaims<'a> {
    pub issuer: &'a IssuerUrl,
    pub client_id: &'a ClientId,
    pub nonce: Nonce,
    /// The claims that name the person's accounts.
    pub account_claims: Vec<&'a str>,
}

impl ExpectedClaims<'_> {
    /// Verifies an ID token: first its signature, then its dates, and then that it belongs to this login.
    pub fn verify(&self, token: &UnverifiedToken, keys: &KeySet) -> Result<TokenIdentity, Refusal> {
        let id_token: IdToken = token.text().parse().map_err(jwt::malformed)?;
        if !keys.has_key_for(token) {
            return Err(jwt::unknown_key());
        }
        // Each key is tried by itself, because `openidconnect` refuses a token without a key id if several keys fit.
        let mut candidates = keys.jwks_for(token).filter_map(parse_key);
        let key = candidates.find(|key| !self.has_wrong_signature(&id_token, key)).ok_or_else(jwt::wrong_signature)?;
        token.check_dates(clock::now())?;

        let claims = match id_token.into_claims(&self.verifier(key), &self.nonce) {
            Ok(claims) => claims,
            Err(ClaimsVerificationError::Unsupported(problem)) => return Err(jwt::malformed(problem)),
            Err(_) => return Err(other_login()),
        };
        let is_for_other_client = claims.authorized_party().is_some_and(|party| party != self.client_id);
        if is_for_other_client || claims.subject().is_empty() {
            return Err(other_login());
        }
        Ok(TokenIdentity {
            issuer: claims.issuer().as_str().into(),
            subject: claims.subject().as_str().into(),
            groups: claims.additional_claims().all(),
            expires: None,
            is_for_any_service: false,
            account_claims: self.account_claims_of(token),
        })
    }

    /// Returns the values of the account claims in a verified token. A claim holds one name, or a list of names.
    fn account_claims_of(&self, token: &UnverifiedToken) -> BTreeMap<String, Vec<String>> {
        let payload = token.text().split('.').nth(1).and_then(|part| URL_SAFE_NO_PAD.decode(part).ok());
        let claims: Value = serde_json::from_slice(&payload.unwrap_or_default()).unwrap_or_default();
        let names_in = |claim: &str| {
            let values = claims[claim].as_array().map_or(std::slice::from_ref(&claims[claim]), Vec::as_slice);
            values.iter().filter_map(Value::as_str).filter(|name| !name.is_empty()).map(String::from).collect()
        };
        self.account_claims.iter().map(|claim| (claim.to_string(), names_in(claim))).collect()
    }

    /// Returns a verifier that has no client secret, and so could not accept a symmetric signature.
    fn verifier(&self, key: CoreJsonWebKey) -> CoreIdTokenVerifier<'static> {
        let keys = CoreJsonWebKeySet::new(vec![key]);
        CoreIdTokenVerifier::new_public_client(self.client_id.clone(), self.issuer.clone(), keys)
            .set_allowed_algs(ALGORITHMS)
            // A token may name other audiences besides this client, as long as its `azp` names no other client.
            .set_other_audience_verifier_fn(|_| true)
    }

    /// Whether the token's signature does not match this key. Other faults of the token are ignored here.
    fn has_wrong_signature(&self, id_token: &IdToken, key: &CoreJsonWebKey) -> bool {
        let verifier = self.verifier(key.clone()).require_issuer_match(false).require_audience_match(false);
        matches!(id_token.claims(&verifier, &self.nonce), Err(ClaimsVerificationError::SignatureVerification(_)))
    }
}

fn other_login() -> Refusal {
    Refusal::new("login", "the provider's answer is for another login: sign in again")
}

/// Returns `None` for a key that cannot be parsed, and for an RSA key that is too short.
fn parse_key(jwk: &Value) -> Option<CoreJsonWebKey> {
    if jwk["kty"] == "RSA" {
        let modulus = URL_SAFE_NO_PAD.decode(jwk["n"].as_str()?).ok()?;
        if bit_length(&modulus) < MIN_RSA_KEY_BITS {
            return None;
        }
    }
    serde_json::from_value(jwk.clone()).ok()
}

/// Returns the number of significant bits in a big-endian number.
fn bit_length(bytes: &[u8]) -> usize {
    match bytes.iter().position(|byte| *byte != 0) {
        Some(first) => 8 * (bytes.len() - first) - bytes[first].leading_zeros() as usize,
        None => 0,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_rsa_key_needs_2048_bits() {
        let is_accepted = |leading_bytes: &[u8]| {
            let modulus = [leading_bytes, &[0xff; 255][..]].concat();
            parse_key(&json!({ "kty": "RSA", "n": URL_SAFE_NO_PAD.encode(modulus), "e": "AQAB" })).is_some()
        };
        assert!(is_accepted(&[0x80]));
        assert!(!is_accepted(&[0x7f]));
        assert!(!is_accepted(&[0, 0]));
    }
}
