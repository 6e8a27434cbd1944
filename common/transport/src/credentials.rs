//! A client's credentials, from where grid tools keep them.

use std::env;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use gridscope_runtime::text;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use crate::client::ClientCredential;
use crate::pin::read_chain;

const LARGEST_TOKEN_FILE: u64 = 64 << 10;

#[derive(Clone)]
pub enum Credential {
    Token(String),
    /// A proxy or a PKCS#12 file has both in one.
    Certificate {
        chain: PathBuf,
        key: PathBuf,
    },
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Anyone can write to /tmp, so a file that is only found has to be the caller's own.
fn own_file(path: PathBuf) -> Option<PathBuf> {
    path.metadata()
        .is_ok_and(|file| file.is_file() && file.uid() == rustix::process::geteuid().as_raw())
        .then_some(path)
}

pub fn read_token(path: &Path) -> anyhow::Result<String> {
    let read = || std::io::read_to_string(text::utf8_reader(std::fs::File::open(path)?).take(LARGEST_TOKEN_FILE));
    Ok(read().with_context(|| format!("cannot read the token file {}", path.display()))?.trim().into())
}

impl Credential {
    pub fn token_in(path: &Path) -> anyhow::Result<Credential> {
        let token = read_token(path)?;
        anyhow::ensure!(!token.is_empty(), "the token file {} is empty", path.display());
        Ok(Credential::Token(token))
    }

    fn in_one_file(path: PathBuf) -> Credential {
        Credential::Certificate { chain: path.clone(), key: path }
    }

    /// Whether its key cannot be read as it is, as when it needs a pass phrase.
    pub fn is_locked(&self) -> bool {
        matches!(self, Credential::Certificate { key, .. } if plain_key(key).is_err())
    }

    pub fn proof(&self) -> anyhow::Result<ClientCredential> {
        match self {
            Credential::Token(token) => Ok(ClientCredential::Token(token.clone())),
            Credential::Certificate { chain, key } => certificate_proof(read_chain(chain)?, plain_key(key)?, key),
        }
    }
}

fn plain_key(path: &Path) -> anyhow::Result<PrivateKeyDer<'static>> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read the key {}", path.display()))?;
    let key = PrivateKeyDer::from_pem_slice(&bytes).ok().filter(|_| !text::decode(&bytes).contains("DEK-Info:"));
    key.with_context(|| format!("{} holds no unencrypted PEM key", path.display()))
}

pub fn certificate_proof(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
    file: &Path,
) -> anyhow::Result<ClientCredential> {
    let signer = aws_lc_rs::default_provider()
        .key_provider
        .load_private_key(key)
        .with_context(|| format!("the key in {} cannot be used; an RSA key needs 2048 bits or more", file.display()))?;
    let certified = x509_parser::parse_x509_certificate(&chain[0]).ok().map(|(_, it)| it.public_key().raw.to_vec());
    let is_other = certified.zip(signer.public_key()).is_some_and(|(certified, own)| certified != own.as_ref());
    anyhow::ensure!(!is_other, "the key in {} is not the certificate's", file.display());
    Ok(ClientCredential::Certificate(Arc::new(CertifiedKey::new(chain, signer))))
}

/// What the environment names outright: a token, or else a proxy.
fn named(with_certificates: bool) -> anyhow::Result<Option<Credential>> {
    let in_variable =
        env::var("BEARER_TOKEN").ok().map(|token| token.trim().to_owned()).filter(|token| !token.is_empty());
    let token = match in_variable {
        None => variable("BEARER_TOKEN_FILE").map(|path| read_token(&path)).transpose()?,
        token => token,
    };
    let proxy = || variable("X509_USER_PROXY").filter(|_| with_certificates).map(Credential::in_one_file);
    Ok(token.filter(|token| !token.is_empty()).map(Credential::Token).or_else(proxy))
}

fn named_pair() -> Option<Credential> {
    let chain = variable("X509_USER_CERT")?;
    let beside =
        || Some(chain.with_file_name("userkey.pem")).filter(|key| chain.ends_with("usercert.pem") && key.exists());
    Some(Credential::Certificate {
        key: variable("X509_USER_KEY").or_else(beside).unwrap_or_else(|| chain.clone()),
        chain,
    })
}

/// What a person might show, the likeliest first, and last what needs a pass phrase.
pub fn for_person(with_certificates: bool) -> anyhow::Result<Vec<Credential>> {
    if let Some(credential) = named(with_certificates)? {
        return Ok(vec![credential]);
    }
    let uid = rustix::process::geteuid().as_raw();
    let token = variable("XDG_RUNTIME_DIR")
        .into_iter()
        .chain(["/tmp".into()])
        .find_map(|folder| Credential::token_in(&own_file(folder.join(format!("bt_u{uid}")))?).ok());
    if !with_certificates {
        return Ok(token.into_iter().collect());
    }
    let in_home = |name: &str| own_file(env::home_dir()?.join(".globus").join(name));
    let own_pair = || Some(Credential::Certificate { chain: in_home("usercert.pem")?, key: in_home("userkey.pem")? });
    let proxy = own_file(format!("/tmp/x509up_u{uid}").into()).map(Credential::in_one_file);
    let mut found: Vec<Credential> = match named_pair() {
        Some(pair) => [Some(pair), proxy, token],
        None => [proxy, token, own_pair().or_else(|| in_home("usercred.p12").map(Credential::in_one_file))],
    }
    .into_iter()
    .flatten()
    .collect();
    found.sort_by_cached_key(Credential::is_locked);
    Ok(found)
}

/// An agent never picks up a person's proxy or token by chance.
pub fn for_agent(with_certificates: bool) -> anyhow::Result<Credential> {
    let of_host = || {
        let [chain, key] = ["hostcert.pem", "hostkey.pem"].map(|name| Path::new("/etc/grid-security").join(name));
        chain.exists().then_some(Credential::Certificate { chain, key })
    };
    named(with_certificates)?.or_else(|| named_pair().or_else(of_host).filter(|_| with_certificates)).context(
        "the agent has no credential: set BEARER_TOKEN or --token-file to what `gridscope invite` printed, or for \
         https set X509_USER_CERT and X509_USER_KEY",
    )
}
