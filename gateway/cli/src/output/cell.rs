//! Formats single values for people to read.

use gridscope_runtime::format;
pub use gridscope_runtime::text::for_terminal as safe;
use serde::Serialize;
use serde_json::Value;

use crate::queries::{Role, State, Time};

/// Stands for a value that is not known.
pub const UNKNOWN: &str = "-";

pub fn or_unknown<T>(value: Option<T>, render: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| UNKNOWN.into(), render)
}

/// Formats a string, a number, an enum value or a list of them, with [`safe`] applied. `None` gives [`UNKNOWN`].
pub fn text(value: &impl Serialize) -> String {
    json_text(&serde_json::to_value(value).unwrap_or_default())
}

fn json_text(value: &Value) -> String {
    match value {
        Value::Null => UNKNOWN.into(),
        Value::String(text) => safe(text).into(),
        Value::Array(items) => items.iter().map(json_text).collect::<Vec<_>>().join(", "),
        other => other.to_string(),
    }
}

/// Like [`text`], for a value whose `None` means absent rather than unknown.
pub fn or_blank(value: &Option<impl Serialize>) -> String {
    value.as_ref().map(text).unwrap_or_default()
}

/// Formats a role as the options and the settings spell it.
pub fn role(role: &Role) -> String {
    if *role == Role::SiteAdmin { "site-admin".into() } else { text(role) }
}

pub fn site(site: &Option<String>) -> String {
    site.as_ref().map_or_else(|| "(no site)".into(), text)
}

pub fn count(count: impl Into<Option<i64>>) -> String {
    let count = count.into().and_then(|count| u64::try_from(count).ok());
    or_unknown(count, format::count)
}

pub fn bytes(bytes: Option<f64>) -> String {
    or_unknown(bytes, format::bytes)
}

pub fn duration(seconds: Option<i64>) -> String {
    or_unknown(seconds, format::duration)
}

pub fn rounded_duration(seconds: Option<f64>) -> String {
    duration(seconds.map(|seconds| seconds.round() as i64))
}

/// Formats a share from 0 to 1. Only exactly 0 and 1 show as 0 % and 100 %.
pub fn percent(share: impl Into<Option<f64>>) -> String {
    or_unknown(share.into(), |share| match share * 100.0 {
        percent if percent > 0.0 && percent < 1.0 => "<1 %".into(),
        percent if percent > 99.0 && percent < 100.0 => format!("{:.1} %", (percent * 10.0).floor() / 10.0),
        percent => format!("{} %", percent.round()),
    })
}

/// Formats seconds as a number of hours.
pub fn hours(seconds: f64) -> String {
    amount(seconds / 3600.0)
}

/// Formats a number with three or more digits. A tiny amount is never shown as 0.
pub fn amount(value: f64) -> String {
    match value {
        0.0 => "0".into(),
        ..0.0 => format!("-{}", amount(-value)),
        ..0.01 => "<0.01".into(),
        ..10.0 => format!("{value:.2}"),
        ..1000.0 => format!("{value:.1}"),
        _ => format::count(value.round() as u64),
    }
}

/// Formats a time in the local time zone.
pub fn time(time: impl Into<Option<Time>>) -> String {
    or_unknown(time.into(), |Time(timestamp)| {
        timestamp.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%Y-%m-%d %H:%M").to_string()
    })
}

/// Formats how a program ended: the signal if there is one, or else the exit code.
pub fn exit(exit_code: Option<i64>, signal: Option<i64>) -> String {
    match signal {
        Some(signal) => format!("signal {signal}"),
        None => text(&exit_code),
    }
}

pub fn hold_code(code: Option<i64>, subcode: Option<i64>) -> String {
    or_unknown(code, |code| format!("{code}/{}", text(&subcode)))
}

/// The caveats that are shown after a state.
#[derive(Default)]
pub struct Caveats {
    pub stale: bool,
    pub estimated: bool,
    pub probe: bool,
    pub implausible: bool,
}

/// Formats the state of an attempt.
pub fn attempt_state(state: &State, caveats: Caveats) -> String {
    let suffixes = [
        (caveats.stale, " (stale)"),
        (caveats.estimated, " (estimated)"),
        (caveats.probe, " (probe)"),
        (caveats.implausible, " (impossible values)"),
    ];
    let mut out = text(state);
    for (applies, suffix) in suffixes {
        if applies {
            out += suffix;
        }
    }
    out
}

/// Formats the state of a task or a job.
pub fn state(state: &State, stale: bool) -> String {
    attempt_state(state, Caveats { stale, ..Caveats::default() })
}
