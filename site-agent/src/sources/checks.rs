//! What `doctor` says of one thing.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Good,
    /// gridscope works, but sees less than it could.
    Limited,
    Broken,
}

#[derive(Clone, Debug)]
pub struct Check {
    pub subject: &'static str,
    pub health: Health,
    pub found: String,
    pub fix: Option<String>,
}

impl Check {
    pub fn good(subject: &'static str, found: impl ToString) -> Check {
        Check { subject, health: Health::Good, found: found.to_string(), fix: None }
    }

    pub fn bad(subject: &'static str, health: Health, found: impl ToString, fix: impl ToString) -> Check {
        Check { subject, health, found: found.to_string(), fix: Some(fix.to_string()) }
    }
}
