//! The results of the checks that `gridscope doctor` runs.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Good,
    /// gridscope works, but sees less than it could.
    Limited,
    Broken,
}

/// The result of one check.
#[derive(Clone, Debug)]
pub struct Check {
    /// What was checked, such as "queue log".
    pub subject: &'static str,
    pub health: Health,
    /// What the check found.
    pub detail: String,
    /// What the admin can do about a problem.
    pub fix: Option<String>,
}

impl Check {
    pub fn good(subject: &'static str, detail: impl ToString) -> Check {
        Check { subject, health: Health::Good, detail: detail.to_string(), fix: None }
    }

    pub fn bad(subject: &'static str, health: Health, detail: impl ToString, fix: impl ToString) -> Check {
        Check { subject, health, detail: detail.to_string(), fix: Some(fix.to_string()) }
    }
}
