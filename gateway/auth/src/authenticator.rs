//! Checks credentials of every kind, and returns their holders' identities.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use gridscope_runtime::clock;
use gridscope_store::RecordStore;
use rustls_pki_types::CertificateDer;

use crate::credential::Credential;
use crate::error::{AuthError, Refusal};
use crate::grid;
use crate::http_client::HttpClient;
use crate::identity::Identity;
use crate::issuer_keys::IssuerKeys;
use crate::jwt::{UnverifiedToken, is_jwt};
use crate::ldap::Directory;
use crate::openid::Provider;
use crate::secrets::fingerprint;
use crate::sessions::Sessions;
use crate::settings::Settings;
use crate::tokens::Tokens;

/// The limit on the length of an unknown issuer's name in a message. The client chooses that name.
const MAX_ISSUER_CHARS: usize = 200;

/// A credential as a client presents it.
pub enum PresentedCredential<'a> {
    /// A token that the gateway issued, or an issuer's token.
    BearerToken(&'a str),
    Session {
        key: String,
    },
    /// A chain, leaf first. The TLS handshake must have proved that the client has the leaf's key.
    CertificateChain(&'a [CertificateDer<'static>]),
}

/// The parts of the gateway that an [`Authenticator`] uses.
pub struct AuthenticatorParts {
    pub store: Arc<dyn RecordStore>,
    pub http: Arc<dyn HttpClient>,
    pub tokens: Arc<Tokens>,
    pub sessions: Arc<Sessions>,
    /// `None` if the gateway does not serve HTTPS itself, and so receives no certificates.
    pub certificate_verifier: Option<Arc<grid::Verifier>>,
    /// The client for `auth.ldap`.
    pub directory: Option<Directory>,
}

pub struct Authenticator {
    settings: Settings,
    tokens: Arc<Tokens>,
    sessions: Arc<Sessions>,
    certificate_verifier: Option<Arc<grid::Verifier>>,
    issuers: Vec<Arc<IssuerKeys>>,
    /// The gateway's names in a token's `aud` claim, with its address first.
    audiences: Vec<String>,
    provider: Option<Provider>,
    directory: Option<Directory>,
}

impl Authenticator {
    /// Creates an authenticator for the gateway whose public address is `url`, and starts to fetch the issuers' keys.
    pub fn start(settings: &Settings, url: &str, parts: AuthenticatorParts) -> anyhow::Result<Authenticator> {
        let mut issuers = Vec::new();
        for issuer in &settings.issuers {
            issuers.push(IssuerKeys::start(issuer.clone(), parts.store.clone(), parts.http.clone())?);
        }
        let provider = match &settings.login {
            Some(login) => Some(Provider::new(login, &issuers, url, parts.http)?),
            None => None,
        };
        let mut audiences = vec![url.to_owned()];
        audiences.extend_from_slice(&settings.audiences);
        Ok(Authenticator {
            settings: settings.clone(),
            tokens: parts.tokens,
            sessions: parts.sessions,
            certificate_verifier: parts.certificate_verifier,
            issuers,
            audiences,
            provider,
            directory: parts.directory,
        })
    }

    /// Returns the OpenID Connect provider, if `auth.login` is set.
    pub fn provider(&self) -> Option<&Provider> {
        self.provider.as_ref()
    }

    /// Returns the LDAP directory, if `auth.ldap` is set.
    pub fn directory(&self) -> Option<&Directory> {
        self.directory.as_ref()
    }

    /// Returns the identity of the account `user` on the host of `voucher`, which is an agent or the data folder's owner.
    pub fn vouch(&self, voucher: &Identity, user: &str) -> Result<Identity, AuthError> {
        let mut identity = voucher.vouch_for(user)?;
        let with_user = |voucher: Credential| Credential::HostAccount { user: user.into(), voucher: voucher.into() };
        identity.credential = voucher.credential.clone().map(with_user);
        Ok(identity)
    }

    /// Checks the credential of a request, and returns the caller's identity. The grants can name origins and sites
    /// that have been renamed since.
    pub async fn authenticate(&self, presented: PresentedCredential<'_>) -> Result<Identity, AuthError> {
        let is_in_session = matches!(presented, PresentedCredential::Session { .. });
        let credential = match presented {
            PresentedCredential::BearerToken(token) if is_jwt(token) => self.verify_issuer_token(token).await?,
            PresentedCredential::BearerToken(token) => Credential::GatewayToken(fingerprint(token)),
            PresentedCredential::Session { key } => self.sessions.credential(&key).await?,
            PresentedCredential::CertificateChain(chain) => {
                Credential::Certificate(chain.iter().map(|der| STANDARD.encode(der)).collect())
            }
        };
        let mut identity = self.identify(&credential).await?;
        identity.credential = Some(credential);
        identity.is_in_session = is_in_session;
        Ok(identity)
    }

    /// Returns the identity that a credential has now. The credential can come from a session or a link, and can have
    /// expired or been revoked since it was stored.
    pub async fn identify(&self, credential: &Credential) -> Result<Identity, AuthError> {
        match credential {
            Credential::DataFolder => Ok(Identity::folder_owner()),
            Credential::GatewayToken(fingerprint) => self.tokens.authenticate(fingerprint).await,
            Credential::IssuerToken(token) => {
                if token.expires.is_some_and(|expires| expires <= clock::now()) {
                    return Err(session_ended("the token that began this session has expired"));
                }
                self.settings.identify_token(token).ok_or_else(|| session_ended("the issuer is no longer trusted"))
            }
            Credential::Certificate(chain) => self.identify_certificate(chain).await,
            Credential::HostAccount { user, voucher } => Ok(Box::pin(self.identify(voucher)).await?.vouch_for(user)?),
            Credential::Directory(entry) => self
                .settings
                .identify_directory_entry(entry)
                .ok_or_else(|| session_ended("the directory is no longer used")),
        }
    }

    async fn identify_certificate(&self, base64_chain: &[String]) -> Result<Identity, AuthError> {
        let Some(verifier) = &self.certificate_verifier else {
            return Err(session_ended("certificates are no longer accepted"));
        };
        let decoded = base64_chain.iter().filter_map(|base64| STANDARD.decode(base64).ok());
        let chain: Vec<CertificateDer> = decoded.map(CertificateDer::from).collect();
        let owner = tokio::task::block_in_place(|| verifier.verify(&chain, clock::now()))?;
        let mut identity = self.settings.identify_certificate(&owner);
        self.tokens.apply_invitation(&mut identity).await?;
        Ok(identity)
    }

    async fn verify_issuer_token(&self, text: &str) -> Result<Credential, AuthError> {
        let token = UnverifiedToken::parse(text)?;
        let Some(issuer) = self.issuers.iter().find(|issuer| issuer.settings.url == token.issuer()) else {
            let name: String = token.issuer().chars().take(MAX_ISSUER_CHARS).collect();
            let message = format!(
                "the token's issuer, {name:?}, is not in this gateway's auth.issuers: ask its admin, or use a proxy with no BEARER_TOKEN or BEARER_TOKEN_FILE set"
            );
            return Err(Refusal::new("token-issuer", message).into());
        };
        let keys = issuer.keys_for(&token).await?;
        let verified = token.verify(&issuer.settings, &keys, &self.audiences, clock::now())?;
        Ok(Credential::IssuerToken(verified))
    }
}

fn session_ended(reason: &str) -> AuthError {
    Refusal::new("session-ended", format!("{reason}: sign in again")).into()
}
