//! WLCG tokens and SciTokens. Fetching an issuer's keys is the caller's job.

use gridscope_runtime::format;
use gridscope_schema::UnixSeconds;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, DecodingKey};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Login, Refusal};

const LONGEST_TOKEN: usize = 16 << 10;
/// For clocks that differ.
const LEEWAY_SECONDS: f64 = 60.0;
const ANY_AUDIENCE: [&str; 2] = ["https://wlcg.cern.ch/jwt/v1/any", "ANY"];
const RENEW: &str = "get a new one with htgettoken or oidc-token";

/// An entry of `auth.issuers`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Issuer {
    /// As in its tokens' `iss`, to the last slash.
    pub url: String,
    /// The VO that it speaks for. Only that VO's `wlcg.groups` count.
    pub vo: Option<String>,
    /// A scope that each token must have, such as `compute.read`.
    pub scope: Option<String>,
}

/// A token as it came. Nothing in it is to be believed yet.
pub struct Unverified<'a> {
    text: &'a str,
    algorithm: Algorithm,
    key_id: Option<String>,
    claims: Claims,
}

#[derive(Deserialize)]
struct Claims {
    iss: String,
    sub: Option<String>,
    #[serde(default)]
    aud: Value,
    exp: Option<f64>,
    nbf: Option<f64>,
    iat: Option<f64>,
    jti: Option<String>,
    #[serde(rename = "wlcg.ver")]
    wlcg_version: Option<String>,
    ver: Option<String>,
    #[serde(rename = "wlcg.groups", default)]
    groups: Vec<String>,
    #[serde(default)]
    scope: String,
    /// An ID token's.
    nonce: Option<String>,
    azp: Option<String>,
    #[serde(rename = "groups", default)]
    plain_groups: Value,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TokenIdentity {
    pub issuer: String,
    pub subject: String,
    /// As the token lists them, whichever VO they are of.
    pub groups: Vec<String>,
    /// `None` from a login, which lasts as long as its session.
    pub expires: Option<UnixSeconds>,
    /// Any service that was shown it could show it here, so it is good for reading only.
    pub is_for_any_service: bool,
}

/// The gateway's own tokens have no dot.
pub fn is_jwt(token: &str) -> bool {
    token.contains('.')
}

/// An issuer's signing keys.
#[derive(Default)]
pub struct KeySet(Vec<(Option<String>, DecodingKey)>);

impl KeySet {
    /// Passes over the keys that are of an unknown kind, or not for signing.
    pub fn parse(jwks: &Value) -> KeySet {
        let key = |entry: &Value| {
            let jwk: Jwk = serde_json::from_value(entry.clone()).ok()?;
            let signs = jwk.common.public_key_use.as_ref().is_none_or(|purpose| *purpose == PublicKeyUse::Signature);
            Some((jwk.common.key_id.clone(), DecodingKey::from_jwk(&jwk).ok().filter(|_| signs)?))
        };
        KeySet(jwks["keys"].as_array().into_iter().flatten().filter_map(key).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn candidates(&self, token: &Unverified) -> impl Iterator<Item = &DecodingKey> {
        let is_named = move |id: &Option<String>| token.key_id.is_none() || *id == token.key_id;
        self.0.iter().filter(move |(id, _)| is_named(id)).map(|(_, key)| key)
    }

    pub fn has_key_of(&self, token: &Unverified) -> bool {
        self.candidates(token).next().is_some()
    }
}

impl<'a> Unverified<'a> {
    pub fn parse(text: &'a str) -> Result<Self, Refusal> {
        if text.len() > LONGEST_TOKEN {
            return Err(Refusal::new("token-invalid", "the token is longer than 16 KiB"));
        }
        let unreadable =
            |error| Refusal::new("token-invalid", format!("the token is no signed JWT ({error}): {RENEW}"));
        let header = jsonwebtoken::decode_header(text).map_err(unreadable)?;
        let claims = jsonwebtoken::dangerous::insecure_decode_claims(text).map_err(unreadable)?;
        if !matches!(header.alg, Algorithm::RS256 | Algorithm::ES256) {
            return Err(Refusal::new(
                "token-algorithm",
                format!("the token is signed with {:?}, not RS256 or ES256", header.alg),
            ));
        }
        Ok(Unverified { text, algorithm: header.alg, key_id: header.kid, claims })
    }

    pub fn issuer(&self) -> &str {
        &self.claims.iss
    }

    /// `audiences` are the gateway's own names.
    pub fn verify(
        self,
        issuer: &Issuer,
        keys: &KeySet,
        audiences: &[String],
        now: UnixSeconds,
    ) -> Result<TokenIdentity, Refusal> {
        self.check_signature(keys)?;
        let claims = self.claims;
        claims.check_profile()?;
        claims.check_dates(now as f64)?;
        let named = claims.audiences();
        let is_for_us = audiences.iter().any(|own| named.contains(&own.as_str()));
        if !is_for_us && !ANY_AUDIENCE.iter().any(|any| named.contains(any)) {
            let wanted = audiences.first().map_or(ANY_AUDIENCE[0], String::as_str);
            return Err(Refusal::new(
                "token-audience",
                format!("the token is meant for another service: ask for one with the audience {wanted}"),
            ));
        }
        if let Some(scope) = issuer.scope.as_ref().filter(|scope| !claims.scope.split(' ').any(|had| had == *scope)) {
            return Err(Refusal::new(
                "token-scope",
                format!("the token lacks a scope: ask for one with the scope {scope}"),
            ));
        }
        Ok(TokenIdentity {
            issuer: claims.iss,
            subject: claims.sub.unwrap_or_default(),
            groups: claims.groups,
            expires: claims.exp.map(|seconds| seconds as i64),
            is_for_any_service: !is_for_us,
        })
    }

    /// For the ID token at the end of an OpenID Connect login.
    pub fn verify_login(
        self,
        login: &Login,
        keys: &KeySet,
        nonce: &str,
        now: UnixSeconds,
    ) -> Result<TokenIdentity, Refusal> {
        self.check_signature(keys)?;
        let claims = self.claims;
        claims.check_dates(now as f64)?;
        let is_for_us = claims.audiences().contains(&login.client_id.as_str())
            && claims.azp.iter().all(|party| *party == login.client_id);
        let fits = claims.iss == login.issuer && is_for_us && claims.nonce.as_deref() == Some(nonce);
        let subject = claims.sub.filter(|subject| fits && !subject.is_empty());
        let subject = subject
            .ok_or_else(|| Refusal::new("login", "the provider's answer is for another login: sign in again"))?;
        let plain = claims.plain_groups.as_array().into_iter().flatten().filter_map(Value::as_str);
        let groups =
            claims.groups.into_iter().chain(plain.map(|group| format!("/{}", group.trim_start_matches('/')))).collect();
        Ok(TokenIdentity { issuer: claims.iss, subject, groups, expires: None, is_for_any_service: false })
    }

    fn check_signature(&self, keys: &KeySet) -> Result<(), Refusal> {
        if !keys.has_key_of(self) {
            return Err(Refusal::new(
                "token-key",
                format!("the token's issuer does not publish the key that signed it: {RENEW}"),
            ));
        }
        let (message, signature) = self.text.rsplit_once('.').unwrap_or_default();
        let signed = |key: &DecodingKey| {
            key.family().algorithms().contains(&self.algorithm)
                && jsonwebtoken::crypto::verify(signature, message.as_bytes(), key, self.algorithm).unwrap_or(false)
        };
        let is_signed = keys.candidates(self).any(signed);
        is_signed
            .then_some(())
            .ok_or_else(|| Refusal::new("token-signature", format!("the token's signature is wrong: {RENEW}")))
    }
}

/// Of a group or an FQAN.
pub(crate) fn vo_of(name: &str) -> Option<&str> {
    name.strip_prefix('/')?.split('/').next()
}

impl Claims {
    fn audiences(&self) -> Vec<&str> {
        let all = self.aud.as_array().map_or(std::slice::from_ref(&self.aud), Vec::as_slice);
        all.iter().filter_map(Value::as_str).collect()
    }

    fn check_profile(&self) -> Result<(), Refusal> {
        let is_wlcg = self.wlcg_version.as_ref().is_some_and(|version| version.starts_with("1."));
        let is_scitoken =
            self.wlcg_version.is_none() && self.ver.as_ref().is_some_and(|version| version.starts_with("scitoken:2."));
        if !is_wlcg && !is_scitoken {
            return Err(Refusal::new(
                "token-profile",
                "the token is neither a WLCG token (wlcg.ver 1.x) nor a SciToken (ver scitoken:2.x)",
            ));
        }
        let has_subject = self.sub.as_ref().is_some_and(|subject| !subject.is_empty());
        let required = [
            ("sub", has_subject),
            ("exp", self.exp.is_some()),
            ("iat", self.iat.is_some()),
            ("jti", self.jti.is_some()),
        ];
        match required.iter().find(|(_, is_there)| !is_there) {
            Some((name, _)) => Err(Refusal::new("token-invalid", format!("the token lacks the claim {name}"))),
            None => Ok(()),
        }
    }

    fn check_dates(&self, now: f64) -> Result<(), Refusal> {
        let over_for = now - self.exp.unwrap_or(0.0);
        if over_for >= 0.0 {
            return Err(Refusal::new(
                "token-expired",
                format!("the token expired {} ago: {RENEW}", format::duration(over_for as i64)),
            ));
        }
        let early_by = self.nbf.into_iter().chain(self.iat).fold(0.0, f64::max) - now;
        if early_by > LEEWAY_SECONDS {
            let wait = format::duration(early_by as i64);
            return Err(Refusal::new(
                "token-not-yet-valid",
                format!("the token is valid only in {wait}: check the clocks"),
            ));
        }
        Ok(())
    }
}
