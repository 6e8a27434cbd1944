//! Suggests what resources a task should request, based on all of its attempts.
//!
//! An attempt that was killed for exceeding a request gives only a lower bound on what it needs.

mod advisor;
mod amounts;
mod attempt_group;
mod request;
mod shortages;
mod suggestion;
#[cfg(test)]
mod tests;

pub use self::advisor::suggest_requests;
pub(crate) use self::amounts::{format_amount, with_margin_after_kill};
pub use self::attempt_group::{AttemptGroup, Utilization};
pub(crate) use self::request::Occasion;
pub use self::request::ResourceRequest;
pub use self::shortages::{Overrun, Shortages};
pub use self::suggestion::{Leak, Suggestion};
