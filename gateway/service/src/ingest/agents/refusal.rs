//! The errors for an agent's request that was not stored.

use gridscope_store::StoreError;

/// The class of a refusal, which decides the HTTP status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalKind {
    Invalid,
    TooLarge,
    Forbidden,
    /// The agent's state disagrees with the store's.
    Conflict,
}

/// The reason why the gateway refuses a whole request.
#[derive(Debug)]
pub struct Refusal {
    pub kind: RefusalKind,
    /// A stable identifier, from which the agent decides what to do next.
    pub code: &'static str,
    pub message: String,
}

impl Refusal {
    pub(super) fn new(kind: RefusalKind, code: &'static str, message: impl Into<String>) -> Refusal {
        Refusal { kind, code, message: message.into() }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum IntakeError {
    #[error("{}", .0.message)]
    Refused(Refusal),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl From<Refusal> for IntakeError {
    fn from(refusal: Refusal) -> Self {
        IntakeError::Refused(refusal)
    }
}
