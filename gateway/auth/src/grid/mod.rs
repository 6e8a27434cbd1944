//! Verifies grid certificates and proxies.
//!
//! webpki checks the chain from the CA down to the owner's certificate. [`proxy`] and [`voms`] check the proxies and
//! attributes that the owner added. The TLS handshake proves only that the client has the key, so that a client with a
//! bad chain can be told why the chain is refused.
//!
//! `tests/fuzz/targets/voms.rs` includes the files of this folder by path, apart from `chain` and `verifier`. Those
//! files can use each other, and only `Refusal` and `stamp` from the rest of this crate.

mod chain;
mod der;
mod files;
pub(crate) mod name;
mod proxy;
mod trust;
mod verifier;
mod voms;

pub use self::chain::{CertificatePolicy, GridIdentity, public_key};
pub use self::verifier::Verifier;
