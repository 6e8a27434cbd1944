//! A stand-in token issuer.

use std::sync::{Arc, Mutex, OnceLock};

use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};

use super::gateway::Gateway;
use super::http::{Request, Response};
use super::{Bench, http};

pub const AUDIENCE: &str = "https://monitor.example.org";

pub struct Key(pub &'static str, pub Algorithm, pub EncodingKey);

impl Key {
    pub fn elliptic(id: &'static str) -> Key {
        Key(
            id,
            Algorithm::ES256,
            EncodingKey::from_ec_der(
                &rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap().serialize_der(),
            ),
        )
    }

    pub fn rsa(id: &'static str) -> Key {
        let pkcs8 = rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap().serialize_der();
        // What PKCS#8 wraps begins after a header of fixed length.
        Key(id, Algorithm::RS256, EncodingKey::from_rsa_der(&pkcs8[26..]))
    }

    pub fn public(&self) -> Value {
        let mut jwk = json!(Jwk::from_encoding_key(&self.2, self.1).unwrap());
        jwk["kid"] = self.0.into();
        jwk
    }

    pub fn sign(&self, claims: &Value) -> String {
        jsonwebtoken::encode(&Header { kid: Some(self.0.into()), ..Header::new(self.1) }, claims, &self.2).unwrap()
    }
}

pub struct Issuer {
    pub url: String,
    /// `None` in an outage.
    pub keys: Arc<Mutex<Option<Vec<Value>>>>,
}

impl Issuer {
    pub fn start(keys: &[&Key]) -> Issuer {
        Issuer::with_login(keys, |_, _| Response::new(404, "", ""))
    }

    /// `login` is given the issuer's address, and answers at `/authorize` and `/token` below it.
    pub fn with_login(keys: &[&Key], login: impl Fn(&str, Request) -> Response + Send + Sync + 'static) -> Issuer {
        let (published, own) = (Arc::new(Mutex::new(None)), Arc::new(OnceLock::<String>::new()));
        let (current, address) = (published.clone(), own.clone());
        let url = http::serve(move |request, _| {
            let (keys, url): (Vec<Value>, _) = (current.lock().unwrap().clone()?, address.get()?);
            Some(match request.line.as_str() {
                "GET /vo/.well-known/openid-configuration" => Response::new(
                    200,
                    "",
                    json!({ "issuer": url, "jwks_uri": format!("{url}/keys"),
                        "authorization_endpoint": format!("{url}/authorize"), "token_endpoint": format!("{url}/token") }),
                ),
                "GET /vo/keys" => Response::new(200, "", json!({ "keys": keys })),
                _ => login(url, request),
            })
        });
        let issuer = Issuer { url: own.get_or_init(|| format!("{url}/vo")).clone(), keys: published };
        issuer.publish(keys);
        issuer
    }

    pub fn publish(&self, keys: &[&Key]) {
        *self.keys.lock().unwrap() =
            Some(keys.iter().map(|key| key.public()).chain([json!({ "kty": "new kind" })]).collect());
    }

    /// A WLCG token's claims. A null in `changes` takes one away.
    pub fn claims(&self, changes: Value) -> Value {
        let now = jsonwebtoken::get_current_timestamp();
        let mut claims = json!({ "iss": self.url, "sub": "1f3a", "aud": AUDIENCE, "exp": now + 3600, "iat": now, "jti": "1", "wlcg.ver": "1.0" });
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        claims
    }

    pub fn gateway(&self, bench: &Bench, more: &str) -> Gateway {
        let url = &self.url;
        bench.write(
            "data/gridscope.toml",
            format!("server.url = '{AUDIENCE}'\n[auth]\nissuers = [{{ url = '{url}', vo = 'cms' }}]\n{more}"),
        );
        Gateway::start(bench, &["serve"])
    }
}
