//! Counts what an import had to assume or leave out, and words the warnings about it.

use gridscope_runtime::format::counted;

use super::facts;

#[derive(Default)]
pub struct ImportWarnings {
    /// The `file:line` of each table that stops within a value.
    pub unterminated_lines: Vec<String>,
    /// Whether an ended job came from a table without a State column.
    pub has_unknown_outcome: bool,
    /// The number of ended runs that lack a start, a duration or a CPU count.
    pub runs_without_usage: u64,
    /// The number of values such as `NO_VAL`, which were left out.
    pub placeholders: u64,
    /// The number of rows that have the id of an earlier row in their table, but are other jobs.
    pub siblings: u64,
    /// The number of rows that repeat an earlier row in their table.
    pub copies: u64,
    overlong_host_lists: Option<OverlongHostLists>,
}

/// The jobs whose host lists were too long to keep.
struct OverlongHostLists {
    first_job_id: String,
    other_count: u64,
}

impl ImportWarnings {
    pub fn add_overlong_host_list(&mut self, job_id: &str) {
        match &mut self.overlong_host_lists {
            Some(lists) => lists.other_count += 1,
            None => self.overlong_host_lists = Some(OverlongHostLists { first_job_id: job_id.into(), other_count: 0 }),
        }
    }

    pub fn messages(&self) -> Vec<String> {
        let mut messages = Vec::new();
        for location in &self.unterminated_lines {
            messages.push(format!("{location}: the line has no end, so its last value may be cut off"));
        }
        if self.has_unknown_outcome {
            messages
                .push("without a State column, how a job ended is unknown; its hours count, and not as waste".into());
        }
        if let Some(OverlongHostLists { first_job_id, other_count }) = &self.overlong_host_lists {
            let others = if *other_count > 0 { format!(" and {other_count} more") } else { String::new() };
            messages.push(facts::overlong_host_list_warning(&format!("job {first_job_id}{others}")));
        }
        let counters = [
            (
                self.runs_without_usage,
                "run",
                "usage is too low, as a start, a duration or a count of CPUs is missing for",
            ),
            (self.placeholders, "value", "a placeholder such as NO_VAL is no figure, and counts as unknown in"),
            (self.siblings, "row", "an earlier row's id with another run counts as a further job in"),
            (self.copies, "row", "an earlier row's id with the very same run counts only once in"),
        ];
        for (count, noun, text) in counters {
            if count > 0 {
                messages.push(format!("{text} {}", counted(count, noun)));
            }
        }
        messages
    }
}
