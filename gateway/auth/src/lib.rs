//! Authentication and authorization: who a caller is, and which jobs and actions the caller has access to.

mod authenticator;
mod credential;
mod error;
mod file_stamp;
mod grant;
pub mod grid;
mod http_client;
mod identity;
mod issuer_keys;
pub mod jwt;
mod ldap;
mod names;
mod openid;
mod renaming;
mod roles;
mod secrets;
mod sessions;
mod settings;
mod tokens;

pub use self::authenticator::{Authenticator, AuthenticatorParts, PresentedCredential};
pub use self::credential::Credential;
pub use self::error::{AuthError, Refusal};
pub use self::file_stamp::stamp;
pub use self::grant::{Grant, Role};
pub use self::http_client::{HttpClient, HttpError, HttpMethod, HttpRequest};
pub use self::identity::{Identity, Person};
pub use self::ldap::{Directory, LdapSettings};
pub use self::names::{FOLDER_OWNER, LOCAL_ORIGIN, account_name, check_origin, split_account_name};
pub use self::openid::{LoginStart, Provider};
pub use self::renaming::{rename_author, rename_grant};
pub use self::secrets::{fingerprint, new_id, new_token, token_id};
pub use self::sessions::{SessionSecret, Sessions, session_key};
pub use self::settings::Settings;
pub use self::tokens::{StoredToken, Tokens, issued_token_subjects, subject_key};
