//! The service's errors. The message of each is fit to show to the caller.

use gridscope_store::StoreError;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The request is invalid, or the caller may not make it.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Store(#[from] StoreError),
}

pub type Result<T> = std::result::Result<T, Error>;

impl From<String> for Error {
    fn from(message: String) -> Self {
        Error::Refused(message)
    }
}

impl From<&str> for Error {
    fn from(message: &str) -> Self {
        Error::Refused(message.into())
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Error::Store(error.into())
    }
}
