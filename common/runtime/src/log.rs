//! Logging to standard error.

use std::io;
use std::io::{IsTerminal, Write};

use tracing_subscriber::EnvFilter;

/// Starts logging. `GRIDSCOPE_LOG` replaces `default_filter`, and `GRIDSCOPE_LOG_FORMAT=json` gives one JSON object per
/// line.
pub fn start(default_filter: &str) {
    let filter = EnvFilter::try_from_env("GRIDSCOPE_LOG").unwrap_or_else(|_| default_filter.into());
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr).log_internal_errors(false);
    if is_json() {
        log.json().flatten_event(true).with_target(false).init();
    } else {
        log.with_ansi(io::stderr().is_terminal()).with_target(false).init();
    }
}

/// Whether the log is JSON. A server must then print nothing else to standard error.
pub fn is_json() -> bool {
    std::env::var("GRIDSCOPE_LOG_FORMAT").is_ok_and(|format| format.eq_ignore_ascii_case("json"))
}

/// Writes a message to standard error, or to the log if the log is in JSON.
pub fn note(text: impl AsRef<str>) {
    let lines: Vec<_> = text.as_ref().lines().map(crate::text::for_terminal).collect();
    let message = lines.join("\n");
    if is_json() && tracing::enabled!(tracing::Level::INFO) {
        tracing::info!("{message}");
    } else {
        _ = writeln!(io::stderr(), "{message}");
    }
}
