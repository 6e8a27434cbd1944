//! A mock token issuer.

use std::sync::{Arc, Mutex, OnceLock};

use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};

use super::gateway::Gateway;
use super::http::{Request, Response};
use super::{Bench, http};

/// The address of the gateway that [`Issuer::gateway`] starts, which is the audience of its tokens.
pub const AUDIENCE: &str = "https://monitor.example.org";

/// The length of the PKCS#8 header before an RSA key in PKCS#1.
const PKCS8_RSA_HEADER_BYTES: usize = 26;

/// A signing key: its key id, its algorithm and the private key.
pub struct Key(pub &'static str, pub Algorithm, pub EncodingKey);

impl Key {
    pub fn elliptic(id: &'static str) -> Key {
        let pkcs8 = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap().serialize_der();
        Key(id, Algorithm::ES256, EncodingKey::from_ec_der(&pkcs8))
    }

    pub fn rsa(id: &'static str) -> Key {
        let pkcs8 = rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap().serialize_der();
        Key(id, Algorithm::RS256, EncodingKey::from_rsa_der(&pkcs8[PKCS8_RSA_HEADER_BYTES..]))
    }

    /// Returns the public key as a JSON Web Key.
    pub fn public(&self) -> Value {
        let Key(id, algorithm, private_key) = self;
        let mut jwk = json!(Jwk::from_encoding_key(private_key, *algorithm).unwrap());
        jwk["kid"] = json!(id);
        jwk
    }

    pub fn sign(&self, claims: &Value) -> String {
        let Key(id, algorithm, private_key) = self;
        let header = Header { kid: Some(id.to_string()), ..Header::new(*algorithm) };
        jsonwebtoken::encode(&header, claims, private_key).unwrap()
    }
}

pub struct Issuer {
    pub url: String,
    /// The published keys. `None` simulates an outage, in which the issuer closes every connection.
    pub keys: Arc<Mutex<Option<Vec<Value>>>>,
}

impl Issuer {
    /// Starts an issuer that only publishes its keys.
    pub fn start(keys: &[&Key]) -> Issuer {
        Issuer::with_login(keys, |_, _| Response::new(404, "", ""))
    }

    /// Starts an issuer that is also an OpenID Connect provider. `login` is given the issuer's URL, and handles the
    /// requests to `/authorize` and `/token` below that URL.
    pub fn with_login(keys: &[&Key], login: impl Fn(&str, Request) -> Response + Send + Sync + 'static) -> Issuer {
        let published_keys = Arc::new(Mutex::new(None::<Vec<Value>>));
        // The URL is known only once the server has its port.
        let issuer_url = Arc::new(OnceLock::<String>::new());
        let server_url = http::serve({
            let published_keys = published_keys.clone();
            let issuer_url = issuer_url.clone();
            move |request, _| {
                let keys = published_keys.lock().unwrap().clone()?;
                let url = issuer_url.get()?;
                Some(match request.line.as_str() {
                    "GET /vo/.well-known/openid-configuration" => Response::new(200, "", discovery_document(url)),
                    "GET /vo/keys" => Response::new(200, "", json!({ "keys": keys })),
                    _ => login(url, request),
                })
            }
        });
        let url = format!("{server_url}/vo");
        issuer_url.set(url.clone()).unwrap();
        let issuer = Issuer { url, keys: published_keys };
        issuer.publish(keys);
        issuer
    }

    /// Replaces the published keys. A key of an unknown type is added, which the gateway must skip.
    pub fn publish(&self, keys: &[&Key]) {
        let mut jwks: Vec<Value> = keys.iter().map(|key| key.public()).collect();
        jwks.push(json!({ "kty": "new kind" }));
        *self.keys.lock().unwrap() = Some(jwks);
    }

    /// Returns the claims of a valid WLCG token, with `changes` applied. A null in `changes` removes a claim.
    pub fn claims(&self, changes: Value) -> Value {
        let now = jsonwebtoken::get_current_timestamp();
        let claims = json!({
            "iss": self.url, "sub": "1f3a", "aud": AUDIENCE, "exp": now + 3600, "iat": now, "jti": "1", "wlcg.ver": "1.0",
        });
        with_changes(claims, &changes)
    }

    /// Starts a gateway that trusts this issuer. `auth_settings` are more lines for its `[auth]` table.
    pub fn gateway(&self, bench: &Bench, auth_settings: &str) -> Gateway {
        let url = &self.url;
        let settings =
            format!("server.url = '{AUDIENCE}'\n[auth]\nissuers = [{{ url = '{url}', vo = 'cms' }}]\n{auth_settings}");
        bench.write("data/gridscope.toml", settings);
        Gateway::start(bench, &["serve"])
    }
}

fn discovery_document(issuer_url: &str) -> Value {
    json!({
        "issuer": issuer_url,
        "jwks_uri": format!("{issuer_url}/keys"),
        "authorization_endpoint": format!("{issuer_url}/authorize"),
        "token_endpoint": format!("{issuer_url}/token"),
    })
}

/// Adds or replaces claims. A null in `changes` removes a claim.
pub fn with_changes(mut claims: Value, changes: &Value) -> Value {
    let fields = claims.as_object_mut().unwrap();
    fields.extend(changes.as_object().unwrap().clone());
    fields.retain(|_, value| !value.is_null());
    claims
}
