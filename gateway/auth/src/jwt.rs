//! Verifies WLCG tokens and SciTokens, given their issuer's keys.

use std::collections::BTreeMap;

use gridscope_runtime::format;
use gridscope_schema::UnixSeconds;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, DecodingKey};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::Refusal;

const MAX_TOKEN_BYTES: usize = 16 << 10;
/// How far in the future a token's start may be, to allow for clocks that differ.
const CLOCK_SKEW_SECONDS: f64 = 60.0;
/// The audiences that stand for any service, in a WLCG token and in a SciToken.
const WLCG_ANY_AUDIENCE: &str = "https://wlcg.cern.ch/jwt/v1/any";
const SCITOKENS_ANY_AUDIENCE: &str = "ANY";
const RENEWAL_ADVICE: &str = "get a new one with htgettoken or oidc-token";

/// One `[[auth.issuers]]` table.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct IssuerSettings {
    /// The issuer's URL, exactly as in the `iss` claim of its tokens, including any final slash.
    pub url: String,
    /// The VO that the issuer belongs to. Groups of other VOs in a token's `wlcg.groups` are ignored.
    pub vo: Option<String>,
    /// A scope that each token must have, such as `compute.read`.
    pub scope: Option<String>,
}

/// The claims of a verified token.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TokenIdentity {
    pub issuer: String,
    pub subject: String,
    /// All groups that the token lists, of any VO.
    pub groups: Vec<String>,
    /// `None` for an OpenID Connect login, which lasts as long as its session.
    pub expires: Option<UnixSeconds>,
    /// Whether the token's audience is any service. Such a token is read-only, because every service that has received
    /// it could present it here.
    pub is_for_any_service: bool,
    /// The values of the claims that `auth.login.accounts` names, by claim.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub account_claims: BTreeMap<String, Vec<String>>,
}

/// Tells an issuer's token from a token that the gateway issued, which has no dot.
pub fn is_jwt(token: &str) -> bool {
    token.contains('.')
}

struct SigningKey {
    id: Option<String>,
    key: DecodingKey,
    /// The key as the issuer published it.
    jwk: Value,
}

impl SigningKey {
    /// Returns `None` for a key of an unknown type, or a key that is not for signatures.
    fn parse(entry: &Value) -> Option<SigningKey> {
        let jwk: Jwk = serde_json::from_value(entry.clone()).ok()?;
        if jwk.common.public_key_use.as_ref().is_some_and(|key_use| *key_use != PublicKeyUse::Signature) {
            return None;
        }
        let key = DecodingKey::from_jwk(&jwk).ok()?;
        Some(SigningKey { id: jwk.common.key_id, key, jwk: entry.clone() })
    }
}

/// An issuer's signing keys.
#[derive(Default)]
pub struct KeySet {
    keys: Vec<SigningKey>,
}

impl KeySet {
    /// Parses a JSON Web Key Set. Keys that cannot be used are skipped.
    pub fn parse(jwks: &Value) -> KeySet {
        let entries = jwks["keys"].as_array().into_iter().flatten();
        KeySet { keys: entries.filter_map(SigningKey::parse).collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// Returns the keys with the token's key id, or all keys if the token names no key.
    fn candidates(&self, token: &UnverifiedToken) -> impl Iterator<Item = &SigningKey> {
        self.keys.iter().filter(move |key| token.key_id.is_none() || key.id == token.key_id)
    }

    /// Returns the keys that could have signed the token, as JSON Web Keys.
    pub(crate) fn jwks_for(&self, token: &UnverifiedToken) -> impl Iterator<Item = &Value> {
        self.candidates(token).map(|candidate| &candidate.jwk)
    }

    pub fn has_key_for(&self, token: &UnverifiedToken) -> bool {
        self.candidates(token).next().is_some()
    }
}

/// A token that has been parsed. None of its claims can be trusted yet.
pub struct UnverifiedToken<'a> {
    text: &'a str,
    algorithm: Algorithm,
    key_id: Option<String>,
    claims: Claims,
}

impl<'a> UnverifiedToken<'a> {
    /// Parses a token, and checks its length and its signature algorithm.
    pub fn parse(text: &'a str) -> Result<Self, Refusal> {
        if text.len() > MAX_TOKEN_BYTES {
            return Err(Refusal::new("token-invalid", "the token is longer than 16 KiB"));
        }
        let header = jsonwebtoken::decode_header(text).map_err(malformed)?;
        let claims = jsonwebtoken::dangerous::insecure_decode_claims(text).map_err(malformed)?;
        if !matches!(header.alg, Algorithm::RS256 | Algorithm::ES256) {
            let message = format!("the token is signed with {:?}, not RS256 or ES256", header.alg);
            return Err(Refusal::new("token-algorithm", message));
        }
        Ok(UnverifiedToken { text, algorithm: header.alg, key_id: header.kid, claims })
    }

    pub(crate) fn text(&self) -> &str {
        self.text
    }

    pub fn issuer(&self) -> &str {
        &self.claims.iss
    }

    /// Verifies a bearer token. `audiences` are the gateway's own names.
    pub fn verify(
        self,
        issuer: &IssuerSettings,
        keys: &KeySet,
        audiences: &[String],
        now: UnixSeconds,
    ) -> Result<TokenIdentity, Refusal> {
        self.check_signature(keys)?;
        let claims = self.claims;
        claims.check_profile()?;
        claims.check_dates(now)?;
        let is_for_gateway = audiences.iter().any(|audience| claims.has_audience(audience));
        if !is_for_gateway && !claims.has_audience(WLCG_ANY_AUDIENCE) && !claims.has_audience(SCITOKENS_ANY_AUDIENCE) {
            let expected = audiences.first().map_or(WLCG_ANY_AUDIENCE, String::as_str);
            let message = format!("the token is meant for another service: ask for one with the audience {expected}");
            return Err(Refusal::new("token-audience", message));
        }
        if let Some(required) = &issuer.scope
            && !claims.scope.split(' ').any(|scope| scope == required)
        {
            let message = format!("the token lacks a scope: ask for one with the scope {required}");
            return Err(Refusal::new("token-scope", message));
        }
        Ok(TokenIdentity {
            issuer: claims.iss,
            subject: claims.sub.unwrap_or_default(),
            groups: claims.wlcg_groups,
            expires: claims.exp.map(|seconds| seconds as i64),
            is_for_any_service: !is_for_gateway,
            account_claims: BTreeMap::new(),
        })
    }

    /// Checks `exp`, `nbf` and `iat`. This says nothing about the signature.
    pub(crate) fn check_dates(&self, now: UnixSeconds) -> Result<(), Refusal> {
        self.claims.check_dates(now)
    }

    fn check_signature(&self, keys: &KeySet) -> Result<(), Refusal> {
        if !keys.has_key_for(self) {
            return Err(unknown_key());
        }
        if !keys.candidates(self).any(|candidate| self.is_signed_by(&candidate.key)) {
            return Err(wrong_signature());
        }
        Ok(())
    }

    fn is_signed_by(&self, key: &DecodingKey) -> bool {
        let (message, signature) = self.text.rsplit_once('.').unwrap_or_default();
        key.family().algorithms().contains(&self.algorithm)
            && jsonwebtoken::crypto::verify(signature, message.as_bytes(), key, self.algorithm).unwrap_or(false)
    }
}

pub(crate) fn malformed(error: impl std::fmt::Display) -> Refusal {
    Refusal::new("token-invalid", format!("the token is no signed JWT ({error}): {RENEWAL_ADVICE}"))
}

pub(crate) fn unknown_key() -> Refusal {
    Refusal::new("token-key", format!("the token's issuer does not publish the key that signed it: {RENEWAL_ADVICE}"))
}

pub(crate) fn wrong_signature() -> Refusal {
    Refusal::new("token-signature", format!("the token's signature is wrong: {RENEWAL_ADVICE}"))
}

#[derive(Deserialize)]
struct Claims {
    iss: String,
    sub: Option<String>,
    /// One audience, or a list of audiences.
    #[serde(default)]
    aud: Value,
    exp: Option<f64>,
    nbf: Option<f64>,
    iat: Option<f64>,
    jti: Option<String>,
    #[serde(rename = "wlcg.ver")]
    wlcg_version: Option<String>,
    #[serde(rename = "ver")]
    scitoken_version: Option<String>,
    #[serde(rename = "wlcg.groups", default)]
    wlcg_groups: Vec<String>,
    /// The scopes, separated by spaces.
    #[serde(default)]
    scope: String,
}

impl Claims {
    fn has_audience(&self, name: &str) -> bool {
        match &self.aud {
            Value::Array(audiences) => audiences.iter().any(|audience| audience.as_str() == Some(name)),
            audience => audience.as_str() == Some(name),
        }
    }

    /// Checks that the token is a WLCG token or a SciToken, and has the claims that both profiles require.
    fn check_profile(&self) -> Result<(), Refusal> {
        let has_known_profile = match (&self.wlcg_version, &self.scitoken_version) {
            (Some(wlcg_version), _) => wlcg_version.starts_with("1."),
            (None, Some(scitoken_version)) => scitoken_version.starts_with("scitoken:2."),
            (None, None) => false,
        };
        if !has_known_profile {
            let message = "the token is neither a WLCG token (wlcg.ver 1.x) nor a SciToken (ver scitoken:2.x)";
            return Err(Refusal::new("token-profile", message));
        }
        let required_claims = [
            ("sub", self.sub.as_ref().is_some_and(|subject| !subject.is_empty())),
            ("exp", self.exp.is_some()),
            ("iat", self.iat.is_some()),
            ("jti", self.jti.is_some()),
        ];
        for (name, is_present) in required_claims {
            if !is_present {
                return Err(Refusal::new("token-invalid", format!("the token lacks the claim {name}")));
            }
        }
        Ok(())
    }

    /// Checks `exp`, `nbf` and `iat`. A token without `exp` counts as expired.
    fn check_dates(&self, now: UnixSeconds) -> Result<(), Refusal> {
        let now = now as f64;
        let seconds_since_expiry = now - self.exp.unwrap_or(0.0);
        if seconds_since_expiry >= 0.0 {
            let elapsed = format::duration(seconds_since_expiry as i64);
            return Err(Refusal::new("token-expired", format!("the token expired {elapsed} ago: {RENEWAL_ADVICE}")));
        }
        let valid_from = self.nbf.into_iter().chain(self.iat).fold(0.0, f64::max);
        let seconds_until_valid = valid_from - now;
        if seconds_until_valid > CLOCK_SKEW_SECONDS {
            let wait = format::duration(seconds_until_valid as i64);
            let message = format!("the token is valid only in {wait}: check the clocks");
            return Err(Refusal::new("token-not-yet-valid", message));
        }
        Ok(())
    }
}
