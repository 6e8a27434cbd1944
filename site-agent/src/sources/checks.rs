//! The results of the checks that `gridscope doctor` and `gridscope-agent doctor` run.

use std::process::ExitCode;

use gridscope_runtime::paragraph::wrapped;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Health {
    #[strum(serialize = "ok")]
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

    /// Returns the check's lines for a terminal.
    pub fn render(&self) -> String {
        let mut lines = wrapped(&format!("{:<9}{:<15}", <&str>::from(self.health), self.subject), &self.detail);
        if let Some(fix) = &self.fix {
            lines += &wrapped(&format!("{:24}fix: ", ""), fix);
        }
        lines
    }
}

/// Returns a failure if any check has found something broken.
pub fn exit_status(checks: &[Check]) -> ExitCode {
    if checks.iter().any(|check| check.health == Health::Broken) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
