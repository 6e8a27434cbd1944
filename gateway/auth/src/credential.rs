//! A caller's credential, in a form that can be stored.

use serde::{Deserialize, Serialize};

use crate::jwt::TokenIdentity;
use crate::ldap::DirectoryEntry;

/// The credential that an identity comes from. It holds no secret. A session or a share link stores the credential and
/// not its roles, and the credential is checked again for each request.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Credential {
    /// Access to the data folder.
    #[serde(rename = "data-folder")]
    DataFolder,
    /// The fingerprint of a token that the gateway issued.
    #[serde(rename = "own-token")]
    GatewayToken(String),
    /// A certificate chain, with each certificate in Base64. The client proved possession of the key in the TLS
    /// handshake when it presented the chain.
    #[serde(rename = "certificate")]
    Certificate(Vec<String>),
    /// The verified claims of an issuer's bearer token or ID token.
    #[serde(rename = "issuer")]
    IssuerToken(TokenIdentity),
    /// An account of a host, as the kernel named it to `gridscope up` or to an agent.
    #[serde(rename = "host-account")]
    HostAccount {
        user: String,
        /// The agent's credential, or access to the data folder. It decides the account's origin.
        voucher: Box<Credential>,
    },
    /// What the LDAP directory said about a person when they gave their password.
    #[serde(rename = "directory")]
    Directory(DirectoryEntry),
}
