//! HTTPS between gridscope's programs. The gateway, an agent and a relay all listen, refuse and dial out alike.

pub mod client;
pub mod credentials;
pub mod listener;
pub mod pin;
mod refusal;

pub use self::refusal::{Refusal, read_body};

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

/// The token in an `Authorization` header.
pub fn bearer_token(headers: &axum::http::HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get("authorization")?.to_str().ok()?.split_once(' ')?;
    Some(token.trim()).filter(|token| scheme.eq_ignore_ascii_case("bearer") && !token.is_empty())
}
