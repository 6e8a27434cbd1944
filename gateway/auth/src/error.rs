//! The reasons why authentication fails.

use gridscope_store::StoreError;

/// The reason why a credential is not accepted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// An error code from a short fixed list, for scripts and logs.
    pub code: &'static str,
    /// A message for a person, which says what is wrong and what to do.
    pub message: String,
}

impl Refusal {
    pub fn new(code: &'static str, message: impl Into<String>) -> Refusal {
        Refusal { code, message: message.into() }
    }
}

/// The reason why a caller is not authenticated.
#[derive(Debug)]
pub enum AuthError {
    /// The credential was checked, and is not accepted.
    Refused(Refusal),
    /// The credential cannot be checked now, because of this problem with its issuer or the directory.
    IssuerUnavailable(String),
    /// A password was not checked, because too many tries have failed.
    TooManyFailures { retry_after_seconds: u64 },
    /// The credential cannot be checked now, because the store failed.
    Store(StoreError),
}

impl From<Refusal> for AuthError {
    fn from(refusal: Refusal) -> AuthError {
        AuthError::Refused(refusal)
    }
}

impl From<StoreError> for AuthError {
    fn from(error: StoreError) -> AuthError {
        AuthError::Store(error)
    }
}
