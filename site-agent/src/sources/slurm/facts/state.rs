//! Translates Slurm's states, reasons and exit codes into gridscope's model.

use gridscope_schema::facts::{Exit, Phase};

use crate::sources::slurm::record::{Column, Record, Tool};
use crate::sources::slurm::values;

const MAX_STATE_CHARS: usize = 40;

/// The full name and the abbreviation of each state.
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

/// Returns the full name of the record's state, which may be abbreviated or truncated. An unknown state is kept.
pub fn full_name(record: &Record) -> Option<String> {
    if !record.has_column(Column::State) && record.get(Column::ExitCode) == Some("0:125") {
        return Some("OUT_OF_MEMORY".into());
    }
    let state = record.get(Column::State)?.split_whitespace().next()?.to_ascii_uppercase();
    let truncated_name = state.strip_suffix('+');
    for (name, abbreviation) in STATES {
        if state == abbreviation || truncated_name.is_some_and(|prefix| name.starts_with(prefix)) {
            return Some(name.into());
        }
    }
    Some(state.chars().take(MAX_STATE_CHARS).collect())
}

/// Returns the phase for a state, or `None` for a transient state, which hides whether the job ended or was requeued.
pub fn phase(state_name: &str, record: &Record) -> Option<Phase> {
    Some(match state_name {
        "COMPLETING" | "STAGE_OUT" => return None,
        "REQUEUED" | "RESIZING" if record.tool == Tool::Controller => return None,
        "REQUEUE_HOLD" | "SPECIAL_EXIT" | "RESV_DEL_HOLD" => Phase::Held,
        "PENDING" if reason(record).is_some_and(is_hold_reason) => Phase::Held,
        "PENDING" | "REQUEUE_FED" | "EXPEDITING" => Phase::Pending,
        "RUNNING" | "CONFIGURING" | "SIGNALING" => Phase::Running,
        "SUSPENDED" | "STOPPED" => Phase::Suspended,
        "CANCELLED" | "PREEMPTED" | "REVOKED" => Phase::Removed,
        "COMPLETED" | "FAILED" | "TIMEOUT" | "NODE_FAIL" | "BOOT_FAIL" | "DEADLINE" | "OUT_OF_MEMORY" | "REQUEUED"
        | "RESIZING" => Phase::Completed,
        _ => Phase::Lost,
    })
}

/// Whether the job was cancelled before it had any node.
pub fn is_cancelled_before_start(record: &Record) -> bool {
    record.hosts().is_none() && full_name(record).as_deref() == Some("CANCELLED")
}

/// Returns Slurm's reason for the job's state, from its own column or from the parentheses in `NODELIST(REASON)`.
pub fn reason(record: &Record) -> Option<&str> {
    let in_parentheses = || record.get(Column::NodesOrReason)?.strip_prefix('(')?.strip_suffix(')');
    record.get(Column::Reason).or_else(in_parentheses)
}

/// Whether a pending job's reason is a hold, such as `JobHeldUser` or `launch failed requeued held`.
fn is_hold_reason(reason: &str) -> bool {
    let reason = reason.to_ascii_lowercase().replace('_', " ");
    reason.starts_with("jobh") || reason.starts_with("job requeued in") || reason.ends_with("held")
}

/// Shortens a pending job's reason to a keyword. Slurm's longer reasons go on to name users, groups and nodes.
pub fn reason_keyword(reason: &str) -> &str {
    if reason.starts_with("uid") && reason.replace('_', " ").contains("not in group") {
        return "GroupNotAllowed";
    }
    reason.split([',', ':', '(']).next().unwrap_or_default().trim_end_matches([' ', '_'])
}

/// Returns a keyword for who cancelled the job, from a state such as `CANCELLED by 1000`. The uid stays at the site.
pub fn cancellation_keyword(record: &Record) -> &'static str {
    let cancelled_by = record.get(Column::State).and_then(|state| state.split_whitespace().nth(2));
    match (cancelled_by, record.get(Column::Uid)) {
        (Some(truncated_uid), _) if truncated_uid.ends_with('+') => "CANCELLED",
        (Some(uid), Some(owner_uid)) if uid == owner_uid => "CANCELLED_BY_OWNER",
        (Some("0"), _) => "CANCELLED_BY_ROOT",
        (Some(_), Some(_)) => "CANCELLED_BY_OTHER",
        _ => "CANCELLED",
    }
}

/// Returns how the program exited. Returns `Ok(None)` unless the program ended by itself.
pub fn exit(record: &Record, state_name: Option<&str>) -> Result<Option<Exit>, String> {
    let Some(text) = record.get(Column::ExitCode) else {
        return Ok((state_name == Some("COMPLETED")).then_some(Exit::Code(0)));
    };
    let status = ExitStatus::parse(text, record.tool).ok_or_else(|| format!("ExitCode: {text:?} is not like 0:0"))?;
    Ok(match (state_name, status) {
        (Some("COMPLETED"), ExitStatus { code: 0, .. }) => Some(Exit::Code(0)),
        // The signal 125 stands for out of memory.
        (Some("FAILED") | None, ExitStatus { signal: signal @ 1..125, .. }) => Some(Exit::Signal(signal.into())),
        (Some("COMPLETED" | "FAILED") | None, ExitStatus { code: code @ 1..=255, .. }) => Some(Exit::Code(code.into())),
        _ => None,
    })
}

struct ExitStatus {
    code: u32,
    signal: u32,
}

impl ExitStatus {
    /// Parses `code:signal`, a plain exit code, or a status from `wait`, which `squeue` prints and the database keeps.
    fn parse(text: &str, tool: Tool) -> Option<ExitStatus> {
        if text.contains(':') {
            return ExitStatus::parse_code_and_signal(text);
        }
        let number = u32::try_from(values::parse_integer(text)?).ok()?;
        if tool == Tool::Accounting && number < 256 {
            Some(ExitStatus { code: number, signal: 0 })
        } else {
            Some(ExitStatus { code: number >> 8, signal: number & 0x7f })
        }
    }

    /// Parses `code:signal`, even if a spreadsheet took it for a time of day, and saved `137:0` as `137:00:00` or `0:0`
    /// as `12:00:00 AM`.
    fn parse_code_and_signal(text: &str) -> Option<ExitStatus> {
        let (text, am_or_pm) = text.split_once(' ').unwrap_or((text, ""));
        let numbers: Vec<u32> = text.split(':').map(|number| number.parse().ok()).collect::<Option<_>>()?;
        let (&[code, signal] | &[code, signal, 0]) = &numbers[..] else { return None };
        let code = match am_or_pm {
            "" => code,
            "AM" => code % 12,
            "PM" => code % 12 + 12,
            _ => return None,
        };
        Some(ExitStatus { code, signal })
    }
}
