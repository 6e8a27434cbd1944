//! Slurm's states and exit codes, in the model's words.

use gridscope_schema::facts::{Exit, Phase};

use crate::sources::slurm::record::{Column, Record, Tool};
use crate::sources::slurm::values;

const STATES: [(&str, &str); 24] = [
    ("PENDING", "PD"),
    ("RUNNING", "R"),
    ("SUSPENDED", "S"),
    ("COMPLETED", "CD"),
    ("CANCELLED", "CA"),
    ("FAILED", "F"),
    ("TIMEOUT", "TO"),
    ("NODE_FAIL", "NF"),
    ("PREEMPTED", "PR"),
    ("BOOT_FAIL", "BF"),
    ("DEADLINE", "DL"),
    ("OUT_OF_MEMORY", "OOM"),
    ("REQUEUED", "RQ"),
    ("RESIZING", "RS"),
    ("REVOKED", "RV"),
    ("COMPLETING", "CG"),
    ("CONFIGURING", "CF"),
    ("REQUEUE_HOLD", "RH"),
    ("REQUEUE_FED", "RF"),
    ("RESV_DEL_HOLD", "RD"),
    ("SPECIAL_EXIT", "SE"),
    ("STOPPED", "ST"),
    ("SIGNALING", "SI"),
    ("STAGE_OUT", "SO"),
];

/// The state's full name. One that is not known is kept as it is.
pub fn word(record: &Record) -> Option<String> {
    if record.written(Column::State).is_none() && record.get(Column::ExitCode) == Some("0:125") {
        return Some("OUT_OF_MEMORY".into());
    }
    let written = record.get(Column::State)?.split_whitespace().next()?.to_ascii_uppercase();
    let is_it = |(name, short): &&(&str, &str)| {
        *short == written || written.strip_suffix('+').is_some_and(|start| name.starts_with(start))
    };
    Some(STATES.iter().find(is_it).map_or(written.chars().take(40).collect(), |(name, _)| (*name).into()))
}

/// The state that a job is left in. A passing state hides whether it has ended or been requeued, and is `None`.
pub fn phase(word: &str, is_controller: bool, reason: Option<&str>) -> Option<Phase> {
    let reason = reason.unwrap_or_default().to_ascii_lowercase().replace('_', " ");
    let is_held = reason.starts_with("jobh") || reason.starts_with("job requeued in") || reason.ends_with("held");
    Some(match word {
        "COMPLETING" | "STAGE_OUT" => return None,
        "REQUEUED" | "RESIZING" if is_controller => return None,
        "REQUEUE_HOLD" | "SPECIAL_EXIT" | "RESV_DEL_HOLD" => Phase::Held,
        "PENDING" if is_held => Phase::Held,
        "PENDING" | "REQUEUE_FED" | "EXPEDITING" => Phase::Pending,
        "RUNNING" | "CONFIGURING" | "SIGNALING" => Phase::Running,
        "SUSPENDED" | "STOPPED" => Phase::Suspended,
        "CANCELLED" | "PREEMPTED" | "REVOKED" => Phase::Removed,
        "COMPLETED" | "FAILED" | "TIMEOUT" | "NODE_FAIL" | "BOOT_FAIL" | "DEADLINE" | "OUT_OF_MEMORY" | "REQUEUED"
        | "RESIZING" => Phase::Completed,
        _ => Phase::Lost,
    })
}

/// A pending job's reason as a short label. Slurm's sentences go on to name users, groups and nodes.
pub fn reason_keyword(reason: &str) -> &str {
    if reason.starts_with("uid") && reason.replace('_', " ").contains("not in group") {
        return "GroupNotAllowed";
    }
    reason.split([',', ':', '(']).next().unwrap_or_default().trim_end_matches([' ', '_'])
}

/// Says who, and keeps their id at the site.
pub fn cancellation(record: &Record) -> &'static str {
    match (record.get(Column::State).and_then(|state| state.split_whitespace().nth(2)), record.get(Column::Uid)) {
        (Some(by), _) if by.ends_with('+') => "CANCELLED",
        (Some(by), Some(owner)) if by == owner => "CANCELLED_BY_OWNER",
        (Some("0"), _) => "CANCELLED_BY_ROOT",
        (Some(_), Some(_)) => "CANCELLED_BY_OTHER",
        _ => "CANCELLED",
    }
}

/// `status:signal`. A spreadsheet takes that for a time, and saves `137:0` as `137:00:00` or `0:0` as `12:00:00 AM`.
fn code_and_signal(text: &str) -> Option<(u32, u32)> {
    let (text, half_of_day) = text.split_once(' ').unwrap_or((text, ""));
    let numbers: Vec<u32> = text.split(':').map(|number| number.parse().ok()).collect::<Option<_>>()?;
    let (&[code, signal] | &[code, signal, 0]) = &numbers[..] else { return None };
    match half_of_day {
        "" => Some((code, signal)),
        "AM" => Some((code % 12, signal)),
        "PM" => Some((code % 12 + 12, signal)),
        _ => None,
    }
}

/// `status:signal`, or from `squeue` what `wait` gave. Only a program that ended by itself has one.
pub fn exit(record: &Record, word: Option<&str>) -> Result<Option<Exit>, String> {
    let read = |text: &str| {
        if text.contains(':') {
            return code_and_signal(text);
        }
        let number = u32::try_from(values::whole(text)?).ok()?;
        // The database itself keeps what `wait` gave.
        let is_code = record.tool == Tool::Accounting && number < 256;
        Some(if is_code { (number, 0) } else { (number >> 8, number & 0x7f) })
    };
    let written = record
        .get(Column::ExitCode)
        .map(|text| read(text).ok_or_else(|| format!("ExitCode: {text:?} is not like 0:0")));
    Ok(match (word, written.transpose()?) {
        (Some("COMPLETED"), None | Some((0, _))) => Some(Exit::Code(0)),
        // 125 stands for out of memory.
        (Some("FAILED") | None, Some((_, signal @ 1..125))) => Some(Exit::Signal(signal.into())),
        (Some("COMPLETED" | "FAILED") | None, Some((code @ 1..=255, _))) => Some(Exit::Code(code.into())),
        _ => None,
    })
}
