//! The states of an attempt.

use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr, VariantArray};

/// The state of an attempt. A job is in the state of its last attempt.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum State {
    #[default]
    Pending,
    Running,
    Held,
    Transferring,
    Succeeded,
    Failed,
    Cancelled,
    Evicted,
    /// The attempt failed, and a retry is due. Once the retry exists, the attempt is `Failed`.
    Retrying,
    /// The attempt has ended, and there is no record of how.
    Unknown,
}

impl State {
    /// Whether the run time of an attempt in this state has produced nothing.
    pub fn is_wasted(self) -> bool {
        matches!(self, State::Failed | State::Retrying | State::Cancelled | State::Evicted | State::Held)
    }

    /// Whether a job in this state may still change.
    pub fn is_active(self) -> bool {
        !matches!(self, State::Succeeded | State::Failed | State::Cancelled | State::Unknown)
    }
}
