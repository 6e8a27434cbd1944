//! Values of an answer, as people read them.

use std::borrow::Cow;

use gridscope_runtime::format as words;
use serde_json::Value;

pub const UNKNOWN: &str = "-";

/// Users write their own ads, so nothing in them may steer the terminal or reorder what it shows.
pub fn safe(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars().map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn known<T>(value: Option<T>, render: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| UNKNOWN.into(), render)
}

pub fn text(value: &Value) -> String {
    match value {
        Value::Null => UNKNOWN.into(),
        Value::String(text) => safe(text).into(),
        Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join(", "),
        other => other.to_string(),
    }
}

/// For a value that is more often absent than unknown.
pub fn or_blank(value: &Value) -> String {
    if value.is_null() { String::new() } else { text(value) }
}

/// As the options and the settings spell it.
pub fn role(value: &Value) -> String {
    text(value).replace("siteAdmin", "site-admin")
}

pub fn site(value: &Value) -> String {
    if value.is_null() { "(no site)".into() } else { text(value) }
}

pub fn count(value: &Value) -> String {
    known(value.as_u64(), words::count)
}

pub fn bytes(value: &Value) -> String {
    known(value.as_f64(), words::bytes)
}

pub fn duration(value: &Value) -> String {
    known(value.as_f64(), |seconds| words::duration(seconds.round() as i64))
}

/// A share that is not quite none or all never shows as either.
pub fn percent(value: &Value) -> String {
    known(value.as_f64(), |share| match share * 100.0 {
        percent if percent > 0.0 && percent < 1.0 => "<1 %".into(),
        percent if percent > 99.0 && percent < 100.0 => format!("{:.1} %", (percent * 10.0).floor() / 10.0),
        percent => format!("{percent:.0} %"),
    })
}

/// Seconds, as hours.
pub fn hours(value: &Value) -> String {
    known(value.as_f64(), |seconds| match seconds / 3600.0 {
        0.0 => "0".into(),
        ..0.01 => "<0.01".into(),
        hours @ ..10.0 => format!("{hours:.2}"),
        hours @ ..1000.0 => format!("{hours:.1}"),
        hours => words::count(hours.round() as u64),
    })
}

/// In local time.
pub fn time(value: &Value) -> String {
    let timestamp = value.as_str().and_then(|text| text.parse::<jiff::Timestamp>().ok());
    known(timestamp, |timestamp| {
        timestamp.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%Y-%m-%d %H:%M").to_string()
    })
}

/// Of an attempt, or of a group's key.
pub fn exit(row: &Value) -> String {
    match (row["signal"].as_i64(), row["alternativeExitCode"].as_i64()) {
        (Some(signal), _) => format!("signal {signal}"),
        (None, Some(alternative)) => format!("{} or {alternative}", text(&row["exitCode"])),
        (None, None) => text(&row["exitCode"]),
    }
}

/// Of a hold, or of a group's key.
pub fn hold_code(row: &Value) -> String {
    known(row["code"].as_i64(), |code| format!("{code}/{}", text(&row["subcode"])))
}

/// Of an attempt or a task.
pub fn state(row: &Value) -> String {
    let marks = [
        ("stale", " (stale)"),
        ("estimated", " (estimated)"),
        ("probe", " (probe)"),
        ("implausible", " (impossible values)"),
    ];
    marks.iter().filter(|(key, _)| row[key] == true).fold(text(&row["state"]), |state, (_, mark)| state + mark)
}
