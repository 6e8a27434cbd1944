//! The codes by which different users' failures are compared.

use gridscope_schema::catalogue::{self, Blame};
use gridscope_schema::facts::StopCause;

/// The part of a failure that can be compared between users.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FailureSignature {
    /// An exit code and a signal.
    Exit(Option<i64>, Option<i64>),
    /// A hold code and its subcode.
    Hold(Option<i64>, Option<i64>),
}

impl FailureSignature {
    /// Whether a site or a host can have caused the failure, as opposed to the job's request or a person.
    ///
    /// `exit_blame` is the catalogue's blame for a failed attempt. It is not used for a hold.
    pub fn may_be_caused_by_place(self, exit_blame: Option<Blame>) -> bool {
        let blame = match self {
            FailureSignature::Exit(..) => exit_blame,
            // These are holds by a policy. Only the text of the hold reason says what the policy objected to.
            FailureSignature::Hold(None | Some(3 | 21 | 26 | 34), _) => return false,
            FailureSignature::Hold(code, subcode) => {
                let entry =
                    catalogue::stop_cause(&StopCause { code, subcode: subcode.unwrap_or(0), ..StopCause::default() });
                if !entry.is_fault() {
                    return false;
                }
                Some(entry.blame)
            }
        };
        !matches!(blame, Some(Blame::Request | Blame::Scheduler))
    }

    /// Returns the words that complete "3 attempts ...". The verb agrees with `count`.
    pub(super) fn verb_phrase(self, count: f64) -> String {
        let were = if count == 1.0 { "was" } else { "were" };
        match self {
            FailureSignature::Exit(_, Some(signal)) => format!("died of signal {signal}"),
            FailureSignature::Exit(Some(code), _) if code != 0 => format!("failed with {code}"),
            FailureSignature::Exit(..) => "ended in this way".into(),
            FailureSignature::Hold(Some(code), subcode) => format!("{were} held with {code}/{}", subcode.unwrap_or(0)),
            FailureSignature::Hold(..) => format!("{were} held in this way"),
        }
    }
}
